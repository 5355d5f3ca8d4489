/* _core.Array: an stl_array, and whatever owns the memory that it describes. */
#include "binding.h"

PyObject *wrap_array(int rc, stl_array *array, PyObject *owner, const stl_error *err)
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

PyObject *wrap_view(PyObject *base, int rc, stl_array *view, const stl_error *err)
{
    return wrap_array(rc, view, ((struct array_object *)base)->owner, err);
}

PyObject *make_view_without_gil(PyObject *args,
                                int (*make)(stl_array **, const stl_array *, stl_error *))
{
    PyObject *array;
    if (!PyArg_ParseTuple(args, "O!", array_type, &array))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = make(&view, array_of(array), &err);
    PyEval_RestoreThread(thread);
    return wrap_view(array, rc, view, &err);
}

static void array_dealloc(PyObject *self)
{
    stl_array_destroy(array_of(self));
    Py_DECREF(((struct array_object *)self)->owner);
    free_object(self);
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

static PyObject *array_transpose(PyObject *self, PyObject *tuple)
{
    size_t count;
    uint64_t *numbers = numbers_from_tuple(tuple, &count);
    if (!numbers)
        return NULL;
    uint32_t axes[STL_MAX_RANK]; /* the library refuses a longer list before it reads any */
    for (size_t i = 0; i < count && i < STL_MAX_RANK; i++)
        axes[i] = (uint32_t)numbers[i];
    PyMem_Free(numbers);
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_transpose(&view, array_of(self), axes, (uint32_t)count, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_windows(PyObject *self, PyObject *args)
{
    unsigned long long length, stride, count = 0;
    void *boundaries = NULL;
    if (!PyArg_ParseTuple(args, "KK|O&K", &length, &stride, convert_pointer, &boundaries, &count))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc =
        stl_array_windows_within(&view, array_of(self), length, stride, boundaries, count, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_take(PyObject *self, PyObject *description)
{
    stl_buffer ids;
    if (!convert_buffer(description, &ids))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_take(&view, array_of(self), &ids, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_filter(PyObject *self, PyObject *args)
{
    void *mask;
    unsigned long long count;
    if (!PyArg_ParseTuple(args, "O&K", convert_pointer, &mask, &count))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_filter(&view, array_of(self), mask, count, &err);
    return wrap_view(self, rc, view, &err);
}

static PyObject *array_random_split(PyObject *self, PyObject *args)
{
    PyObject *tuple;
    unsigned long long part, seed;
    size_t count;
    if (!PyArg_ParseTuple(args, "OKK", &tuple, &part, &seed))
        return NULL;
    uint64_t *sizes = numbers_from_tuple(tuple, &count);
    if (!sizes)
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_random_split(&view, array_of(self), sizes, count, part, seed, &err);
    PyMem_Free(sizes);
    return wrap_view(self, rc, view, &err);
}

/* Joins this array and a tuple of others. The result keeps them all alive, and so their memory. */
static PyObject *array_concatenate(PyObject *self, PyObject *others)
{
    const Py_ssize_t count = PyTuple_Size(others) + 1;
    PyObject *owner = count ? PyTuple_Pack(2, self, others) : NULL;
    if (!owner)
        return NULL;
    PyObject *result = NULL;
    stl_array **arrays = (stl_array **)PyMem_Calloc((size_t)count, sizeof(stl_array *));
    if (arrays) {
        for (Py_ssize_t i = 0; i < count; i++) {
            PyObject *item = i ? PyTuple_GetItem(others, i - 1) : self;
            arrays[i] = PyObject_TypeCheck(item, array_type) ? array_of(item) : NULL;
        }
        stl_error err;
        stl_array *joined = NULL;
        int rc = stl_array_concatenate(&joined, arrays, (size_t)count, &err);
        result = wrap_array(rc, joined, owner, &err);
    }
    PyMem_Free((void *)arrays);
    Py_DECREF(owner);
    return arrays ? result : PyErr_NoMemory();
}

/* Calls stl_array_astype or stl_array_view with the dtype of this name. */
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

static PyObject *array_warning(PyObject *self, PyObject *position)
{
    size_t index = PyLong_AsSize_t(position);
    if (PyErr_Occurred())
        return NULL;
    return Py_BuildValue("z", stl_array_warning(array_of(self), index));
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

static PyObject *array_is_ragged(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(stl_array_is_ragged(array_of(self)));
}

static PyMethodDef methods[] = {
    {"astype", array_astype, METH_O, NULL},
    {"concatenate", array_concatenate, METH_O, NULL},
    {"filter", array_filter, METH_VARARGS, NULL},
    {"member", array_member, METH_O, NULL},
    {"member_name", array_member_name, METH_O, NULL},
    {"normalize", array_normalize, METH_VARARGS, NULL},
    {"random_split", array_random_split, METH_VARARGS, NULL},
    {"reshape", array_reshape, METH_O, NULL},
    {"select", array_select, METH_VARARGS, NULL},
    {"slice", array_slice, METH_VARARGS, NULL},
    {"take", array_take, METH_O, NULL},
    {"transpose", array_transpose, METH_O, NULL},
    {"view", array_view, METH_O, NULL},
    {"warning", array_warning, METH_O, NULL},
    {"windows", array_windows, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "dtype", .get = array_dtype},
    {.name = "is_ragged", .get = array_is_ragged},
    {.name = "item_bytes", .get = array_item_bytes},
    {.name = "shape", .get = array_shape},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, array_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec array_spec = {"stloader._core.Array", sizeof(struct array_object), 0, TYPE_FLAGS,
                          slots};
