/* The module's functions for rows of any length. Those that go through all rows release the GIL. */
#include "binding.h"

PyObject *make_ragged(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *values;
    void *offsets;
    unsigned long long rows;
    if (!PyArg_ParseTuple(args, "O!O&K", array_type, &values, convert_pointer, &offsets, &rows))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_array_ragged(&view, array_of(values), offsets, rows, &err);
    PyEval_RestoreThread(thread);
    return wrap_view(values, rc, view, &err);
}

PyObject *split_tokens(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tokens;
    long long token;
    int before;
    if (!PyArg_ParseTuple(args, "O!Lp", array_type, &tokens, &token, &before))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_array_split(&view, array_of(tokens), token,
                             before ? STL_SPLIT_BEFORE : STL_SPLIT_AFTER, &err);
    PyEval_RestoreThread(thread);
    return wrap_view(tokens, rc, view, &err);
}

PyObject *write_lengths(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array;
    void *lengths;
    if (!PyArg_ParseTuple(args, "O!O&", array_type, &array, convert_pointer, &lengths))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_array_lengths(array_of(array), lengths, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}

PyObject *slice_each(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array;
    long long start, stop;
    if (!PyArg_ParseTuple(args, "O!LL", array_type, &array, &start, &stop))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_slice_each(&view, array_of(array), start, stop, &err);
    return wrap_view(array, rc, view, &err);
}

PyObject *flatten_rows(PyObject *Py_UNUSED(module), PyObject *args)
{
    return make_view_without_gil(args, stl_array_flatten);
}

/* Calls stl_array_pad or stl_array_pack. */
static PyObject *make_dense(PyObject *args, int (*make)(stl_array **, const stl_array *,
                                                        const stl_pad_options *, stl_error *))
{
    PyObject *array, *value;
    uint32_t dtype;
    stl_pad_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O!KSO&|KI", array_type, &array, &options.length, &value,
                          convert_dtype, &dtype, &options.multiple, &options.left))
        return NULL;
    options.value = PyBytes_AsString(value);
    options.value_dtype = dtype;
    stl_error err;
    stl_array *view = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = make(&view, array_of(array), &options, &err);
    PyEval_RestoreThread(thread);
    return wrap_view(array, rc, view, &err);
}

PyObject *pad_rows(PyObject *Py_UNUSED(module), PyObject *args)
{
    return make_dense(args, stl_array_pad);
}

PyObject *pack_rows(PyObject *Py_UNUSED(module), PyObject *args)
{
    return make_dense(args, stl_array_pack);
}

PyObject *make_companion(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array;
    unsigned kind;
    if (!PyArg_ParseTuple(args, "O!I", array_type, &array, &kind))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_companion(&view, array_of(array), (stl_companion)kind, &err);
    return wrap_view(array, rc, view, &err);
}

PyObject *length_batches(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *ids, *ends, *lengths;
    unsigned long long rows, max_items, seed, epoch;
    if (!PyArg_ParseTuple(args, "O&O&O&KKKK", convert_pointer, &ids, convert_pointer, &ends,
                          convert_pointer, &lengths, &rows, &max_items, &seed, &epoch))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int64_t count = stl_length_batches(ids, ends, lengths, rows, max_items, seed, epoch, &err);
    PyEval_RestoreThread(thread);
    return count < 0 ? raise_error(&err) : PyLong_FromLongLong(count);
}
