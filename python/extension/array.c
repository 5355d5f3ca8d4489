/* _core.Array: an stl_array, and whatever owns the memory that it describes. */
#include "binding.h"

static stl_array *array_of(PyObject *self)
{
    return ((struct array_object *)self)->array;
}

static PyObject *wrap(int rc, stl_array *array, PyObject *owner, const stl_error *err)
{
    if (rc < 0)
        return raise_error(err);
    struct array_object *object = PyObject_New(struct array_object, array_type);
    if (!object) {
        stl_array_destroy(array);
        return NULL;
    }
    object->array = array;
    object->owner = Py_NewRef(owner);
    return (PyObject *)object;
}

static PyObject *wrap_view(PyObject *base, int rc, stl_array *view, const stl_error *err)
{
    return wrap(rc, view, ((struct array_object *)base)->owner, err);
}

static void array_dealloc(PyObject *self)
{
    stl_array_destroy(array_of(self));
    Py_DECREF(((struct array_object *)self)->owner);
    free_object(self);
}

/* `source` is a pattern, or a tuple of paths. */
static PyObject *open_source(PyObject *source, const stl_open_options *options)
{
    const bool listed = PyTuple_Check(source);
    const Py_ssize_t count = listed ? PyTuple_Size(source) : 1;
    const char **paths = (const char **)PyMem_Malloc((size_t)count * sizeof *paths);
    if (!paths)
        return PyErr_NoMemory();
    PyObject *result = NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        paths[i] = PyBytes_AsString(listed ? PyTuple_GetItem(source, i) : source);
        if (!paths[i])
            goto done;
    }
    stl_error err;
    stl_array *array = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = listed ? stl_array_open_shards(&array, paths, (size_t)count, options, &err)
                    : stl_array_open(&array, paths[0], options, &err);
    PyEval_RestoreThread(thread);
    result = wrap(rc, array, Py_None, &err);
done:
    PyMem_Free((void *)paths);
    return result;
}

/* Bytes, or None for NULL. */
static int convert_text(PyObject *bytes, void *text)
{
    const char *value = bytes == Py_None ? NULL : PyBytes_AsString(bytes);
    *(const char **)text = value;
    return value || bytes == Py_None;
}

PyObject *open_files(PyObject *Py_UNUSED(module), PyObject *args)
{
    stl_open_options options = {.size = sizeof options};
    PyObject *source, *row_shape, *offset, *rows;
    if (!PyArg_ParseTuple(args, "OO&O&O&O&OOO", &source, convert_dtype, &options.dtype,
                          convert_text, &options.descr, convert_text, &options.format, convert_text,
                          &options.key, &row_shape, &offset, &rows))
        return NULL;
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
        result = open_source(source, &options);
    }
    PyMem_Free(lengths);
    PyMem_Free(counts);
    return result;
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
        result = wrap(rc, array, owner, &err);
    }
    PyMem_Free(lengths);
    PyMem_Free(steps);
    return result;
}

static PyObject *array_slice(PyObject *self, PyObject *args)
{
    unsigned axis;
    unsigned long long start, count;
    long long step;
    if (!PyArg_ParseTuple(args, "IKKL", &axis, &start, &count, &step))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_slice(&view, array_of(self), axis, start, count, step, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_select(PyObject *self, PyObject *args)
{
    unsigned axis;
    unsigned long long index;
    if (!PyArg_ParseTuple(args, "IK", &axis, &index))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_select(&view, array_of(self), axis, index, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_member(PyObject *self, PyObject *encoded)
{
    const char *name = PyBytes_AsString(encoded);
    if (!name)
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_member(&view, array_of(self), name, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_reshape(PyObject *self, PyObject *shape)
{
    size_t rank;
    uint64_t *lengths = numbers_from_tuple(shape, &rank);
    if (!lengths)
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_reshape(&view, array_of(self), (int64_t *)lengths, (uint32_t)rank, &err);
    PyMem_Free(lengths);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_windows(PyObject *self, PyObject *args)
{
    unsigned long long length, stride;
    if (!PyArg_ParseTuple(args, "KK", &length, &stride))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_windows(&view, array_of(self), length, stride, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *retype(PyObject *self, PyObject *name,
                        int (*make)(stl_array **, const stl_array *, stl_dtype, stl_error *))
{
    uint32_t dtype;
    if (!convert_dtype(name, &dtype))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = make(&view, array_of(self), (stl_dtype)dtype, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_astype(PyObject *self, PyObject *name)
{
    return retype(self, name, stl_array_astype);
}

static PyObject *array_view(PyObject *self, PyObject *name)
{
    return retype(self, name, stl_array_view);
}

static PyObject *array_normalize(PyObject *self, PyObject *args)
{
    stl_normalize_options options = {.size = sizeof options};
    void *mean, *std;
    if (!PyArg_ParseTuple(args, "O&O&KIfO&", convert_pointer, &mean, convert_pointer, &std,
                          &options.count, &options.axis, &options.scale, convert_dtype,
                          &options.dtype))
        return NULL;
    options.mean = mean;
    options.std = std;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_normalize(&view, array_of(self), &options, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_member_name(PyObject *self, PyObject *position)
{
    size_t index = PyLong_AsSize_t(position);
    if (PyErr_Occurred())
        return NULL;
    return Py_BuildValue("y", stl_array_member_name(array_of(self), index));
}

static PyObject *array_shape(PyObject *self, void *Py_UNUSED(closure))
{
    return tuple_from_numbers(stl_array_shape(array_of(self)), stl_array_rank(array_of(self)));
}

static PyObject *array_dtype(PyObject *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromString(stl_dtype_name(stl_array_dtype(array_of(self))));
}

static PyObject *array_item_bytes(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(stl_array_item_bytes(array_of(self)));
}

static PyMethodDef methods[] = {
    {"astype", array_astype, METH_O, NULL},
    {"member", array_member, METH_O, NULL},
    {"member_name", array_member_name, METH_O, NULL},
    {"normalize", array_normalize, METH_VARARGS, NULL},
    {"reshape", array_reshape, METH_O, NULL},
    {"select", array_select, METH_VARARGS, NULL},
    {"slice", array_slice, METH_VARARGS, NULL},
    {"view", array_view, METH_O, NULL},
    {"windows", array_windows, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "dtype", .get = array_dtype},
    {.name = "item_bytes", .get = array_item_bytes},
    {.name = "shape", .get = array_shape},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, array_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec array_spec = {"stloader._core.Array", sizeof(struct array_object), 0, TYPE_FLAGS,
                          slots};
