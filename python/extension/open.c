/* The functions that make a _core.Array from files or from memory, and that list keys. */
#include "binding.h"

const char **texts_from_bytes(PyObject *source, size_t *count)
{
    const bool listed = PyTuple_Check(source);
    *count = listed ? (size_t)PyTuple_Size(source) : 1;
    const char **texts = (const char **)PyMem_Malloc(*count * sizeof *texts);
    if (!texts)
        return (const char **)PyErr_NoMemory();
    for (size_t i = 0; i < *count; i++)
        if (!(texts[i] =
                  PyBytes_AsString(listed ? PyTuple_GetItem(source, (Py_ssize_t)i) : source))) {
            PyMem_Free((void *)texts);
            return NULL;
        }
    return texts;
}

/* `source` is a pattern, or a tuple of paths. */
static PyObject *open_source(PyObject *source, const stl_open_options *options, PyObject *owner)
{
    size_t count;
    const char **paths = texts_from_bytes(source, &count);
    if (!paths)
        return NULL;
    stl_error err;
    stl_array *array = NULL;
    const bool listed = PyTuple_Check(source);
    PyThreadState *thread = PyEval_SaveThread();
    int rc = listed ? stl_array_open_shards(&array, paths, count, options, &err)
                    : stl_array_open(&array, paths[0], options, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)paths);
    return wrap_array(rc, array, owner, &err);
}

int convert_text(PyObject *bytes, void *text)
{
    const char *value = bytes == Py_None ? NULL : PyBytes_AsString(bytes);
    *(const char **)text = value;
    return value || bytes == Py_None;
}

PyObject *open_files(PyObject *Py_UNUSED(module), PyObject *args)
{
    stl_open_options options = {.size = sizeof options};
    PyObject *source, *row_shape, *offset, *rows, *owner;
    const char *fill;
    uint32_t fill_dtype;
    if (!PyArg_ParseTuple(args, "OO&O&O&O&OOOKO&O&O&O", &source, convert_dtype, &options.dtype,
                          convert_text, &options.descr, convert_text, &options.format, convert_text,
                          &options.key, &row_shape, &offset, &rows, &options.dtype_only_if_raw,
                          convert_text, &fill, convert_dtype, &fill_dtype, convert_remote,
                          &options.remote, &owner))
        return NULL;
    options.fill = fill;
    options.fill_dtype = fill_dtype;
    options.has_offset = offset != Py_None;
    if (options.has_offset && !PyArg_Parse(offset, "K", &options.offset))
        return NULL;

    PyObject *result = NULL;
    size_t row_rank = 0, count = 0;
    uint64_t *lengths = row_shape == Py_None ? NULL : numbers_from_tuple(row_shape, &row_rank);
    uint64_t *counts =
        PyErr_Occurred() || rows == Py_None ? NULL : numbers_from_tuple(rows, &count);
    if (!PyErr_Occurred()) {
        options.row_shape = lengths;
        options.row_rank = (uint32_t)row_rank;
        options.rows = counts;
        options.rows_count = count;
        result = open_source(source, &options, owner);
    }
    PyMem_Free(lengths);
    PyMem_Free(counts);
    return result;
}

/* What note_tensor needs. It runs without the GIL, which it takes through `thread`. */
struct listing {
    PyObject *entries;
    PyThreadState *thread;
};

static int note_tensor(void *context, const stl_tensor_info *tensor)
{
    struct listing *listing = context;
    PyEval_RestoreThread(listing->thread);
    PyObject *entry = Py_BuildValue("yy", tensor->key, tensor->refusal);
    const bool failed = !entry || PyList_Append(listing->entries, entry) < 0;
    Py_XDECREF(entry);
    listing->thread = PyEval_SaveThread();
    return failed;
}

PyObject *list_keys(PyObject *Py_UNUSED(module), PyObject *args)
{
    /* With no rows, no index is read, and only a type can be refused. */
    const uint64_t no_rows = 0;
    stl_open_options options = {.size = sizeof options, .rows = &no_rows, .rows_count = 1};
    const char *pattern;
    if (!PyArg_ParseTuple(args, "yO&O&", &pattern, convert_text, &options.format, convert_remote,
                          &options.remote))
        return NULL;
    struct listing listing = {.entries = PyList_New(0)};
    if (!listing.entries)
        return NULL;
    stl_error err;
    listing.thread = PyEval_SaveThread();
    const int rc = stl_inspect(pattern, &options, note_tensor, &listing, &err);
    PyEval_RestoreThread(listing.thread);
    if (rc == 0)
        return listing.entries;
    Py_DECREF(listing.entries);
    return rc < 0 ? raise_error(&err) : NULL;
}

PyObject *open_memory(PyObject *Py_UNUSED(module), PyObject *args)
{
    stl_memory_options options = {.size = sizeof options};
    PyObject *owner, *shape, *strides;
    void *data;
    if (!PyArg_ParseTuple(args, "OO&O&OO", &owner, convert_pointer, &data, convert_text,
                          &options.descr, &shape, &strides))
        return NULL;

    PyObject *result = NULL;
    size_t rank = 0;
    uint64_t *lengths = numbers_from_tuple(shape, &rank);
    uint64_t *steps = lengths ? numbers_from_tuple(strides, &rank) : NULL;
    if (steps) {
        options.shape = lengths;
        options.strides = (const int64_t *)steps;
        options.rank = rank;
        stl_error err;
        stl_array *array = NULL;
        int rc = stl_array_from_memory(&array, data, &options, &err);
        result = wrap_array(rc, array, owner, &err);
    }
    PyMem_Free(lengths);
    PyMem_Free(steps);
    return result;
}
