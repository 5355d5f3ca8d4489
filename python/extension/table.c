/* _core.Table: an stl_table. It has no close: it lives while any call or view refers to it. */
#include "table.h"

#include <errno.h>

typedef int (*row_call)(stl_table *table, const stl_buffer *ids, const stl_buffer *rows,
                        void *stream, stl_error *err);

static int32_t gpu_of(const stl_table_info *info)
{
    return info->device == STL_DEVICE_CUDA ? (int32_t)info->device_index : -1;
}

/* Destroys a table without the GIL, because that waits for the pending calls. */
static void destroy(stl_table *table)
{
    PyThreadState *thread = PyEval_SaveThread();
    stl_table_destroy(table);
    PyEval_RestoreThread(thread);
}

static void table_dealloc(PyObject *self)
{
    destroy(table_of(self)->table);
    free_object(self);
}

/* Makes a _core.Table from an array, or from the options alone if `array` is NULL. */
static PyObject *create(const stl_array *array, const stl_table_options *options)
{
    stl_error err;
    stl_table *table = NULL;
    stl_table_info info = {.size = sizeof info};
    PyThreadState *thread = PyEval_SaveThread();
    int rc = array ? stl_table_from_array(&table, array, options, &err)
                   : stl_table_create(&table, options, &err);
    if (rc >= 0)
        rc = stl_table_get_info(table, &info, &err);
    PyEval_RestoreThread(thread);
    struct table_object *self = rc < 0 ? NULL : PyObject_New(struct table_object, table_type);
    if (!self) {
        destroy(table);
        return rc < 0 ? raise_error(&err) : NULL;
    }
    self->table = table;
    self->info = info;
    return (PyObject *)self;
}

/* `source` is an array, or a shape. */
PyObject *create_table(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {"source",        "dtype",     "init",       "seed",      "device",
                            "device_number", "on_device", "gpu_memory", "init_rows", NULL};
    stl_table_options options = {.size = sizeof options};
    PyObject *source;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "OO&|(Idd)KIIKK(KK)", names, &source, convert_dtype, &options.dtype,
            &options.init, &options.parameters[0], &options.parameters[1], &options.seed,
            &options.device, &options.device_number, &options.on_device, &options.gpu_memory,
            &options.init_first_row, &options.init_row_step))
        return NULL;
    if (Py_IS_TYPE(source, array_type))
        return create(array_of(source), &options);
    size_t rank;
    uint64_t *shape = numbers_from_tuple(source, &rank);
    if (!shape)
        return NULL;
    options.shape = shape;
    options.rank = (uint32_t)rank;
    PyObject *table = create(NULL, &options);
    PyMem_Free(shape);
    return table;
}

/* Parses (ids, rows, stream), and makes a gather or scatter call without the GIL. */
static PyObject *call_with_rows(PyObject *self, PyObject *args, row_call call)
{
    stl_buffer ids, rows;
    void *stream;
    if (!PyArg_ParseTuple(args, "O&O&O&", convert_buffer, &ids, convert_buffer, &rows,
                          convert_pointer, &stream))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = call(table_of(self)->table, &ids, &rows, stream, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}

static PyObject *table_gather(PyObject *self, PyObject *args)
{
    return call_with_rows(self, args, stl_table_gather);
}

static PyObject *table_scatter(PyObject *self, PyObject *args)
{
    return call_with_rows(self, args, stl_table_scatter);
}

static PyObject *table_scatter_add(PyObject *self, PyObject *args)
{
    return call_with_rows(self, args, stl_table_scatter_add);
}

/* Gathers into a tensor of the given shape, which must have as many elements as the rows. */
static PyObject *table_fetch(PyObject *self, PyObject *args)
{
    stl_buffer ids;
    uint32_t dtype;
    PyObject *shape;
    void *stream;
    lease_collect();
    if (!PyArg_ParseTuple(args, "O&O&O!O&", convert_buffer, &ids, convert_dtype, &dtype,
                          &PyTuple_Type, &shape, convert_pointer, &stream))
        return NULL;
    static const stl_error too_deep = {-EINVAL, STL_ERROR_VALUE,
                                       "the result would have too many axes: flatten the ids"};
    if (PyTuple_Size(shape) > STL_MAX_RANK)
        return raise_error(&too_deep);
    struct tensor_layout layout = {.gpu = gpu_of(&table_of(self)->info),
                                   .dtype = dtype,
                                   .rank = (uint32_t)PyTuple_Size(shape)};
    uint64_t bytes = stl_dtype_bytes(dtype);
    for (uint32_t axis = 0; axis < layout.rank; axis++) {
        if (!PyArg_Parse(PyTuple_GetItem(shape, axis), "K", &layout.shape[axis]))
            return NULL;
        bytes *= layout.shape[axis];
    }

    stl_error err;
    stl_batch *batch;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_fetch(table_of(self)->table, &ids, dtype, &batch, stream, &err);
    PyEval_RestoreThread(thread);
    if (rc < 0)
        return raise_error(&err);
    struct lease *lease = lease_create(batch, 1, Py_None);
    if (!lease)
        return NULL;
    layout.data = stl_batch_data(batch, 0);
    lease_cover(lease, 0, layout.data, bytes);
    PyObject *tensor = tensor_create(lease, &layout);
    lease_release(lease);
    return tensor;
}

static PyObject *wait_with(PyObject *self, int (*wait)(stl_table *table, stl_error *err))
{
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = wait(table_of(self)->table, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}

static PyObject *table_wait(PyObject *self, PyObject *Py_UNUSED(args))
{
    return wait_with(self, stl_table_wait);
}

static PyObject *table_synchronize(PyObject *self, PyObject *Py_UNUSED(args))
{
    return wait_with(self, stl_table_synchronize);
}

static PyObject *table_set_gpu_memory(PyObject *self, PyObject *args)
{
    unsigned long long bytes;
    if (!PyArg_ParseTuple(args, "K", &bytes))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_set_gpu_memory(table_of(self)->table, bytes, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}

static PyObject *table_stats(PyObject *self, PyObject *Py_UNUSED(args))
{
    stl_error err;
    stl_table_stats stats = {.size = sizeof stats};
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_get_stats(table_of(self)->table, &stats, &err);
    PyEval_RestoreThread(thread);
    return rc < 0 ? raise_error(&err)
                  : Py_BuildValue("{sKsKsK}", "gpu_memory_used", stats.gpu_memory_used, "gpu_hits",
                                  stats.gpu_hits, "misses", stats.misses);
}

static PyObject *table_copy_from_array(PyObject *self, PyObject *args)
{
    struct array_object *source;
    if (!PyArg_ParseTuple(args, "O!", array_type, &source))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_copy_from_array(table_of(self)->table, source->array, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}

static PyObject *table_save(PyObject *self, PyObject *args)
{
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_save(table_of(self)->table, path, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}

/* The shape, the dtype, the GPU or -1, and the address of the rows. */
static PyObject *table_describe(PyObject *self, PyObject *Py_UNUSED(args))
{
    const stl_table_info *info = &table_of(self)->info;
    return Py_BuildValue("NsiN", tuple_from_numbers(info->shape, info->rank),
                         stl_dtype_name(info->dtype), gpu_of(info), PyLong_FromVoidPtr(info->data));
}

bool add_table_constants(PyObject *module)
{
#define CONSTANT(name)                                                                             \
    {                                                                                              \
#name, STL_##name                                                                          \
    }
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        CONSTANT(INIT_ZEROS),
        CONSTANT(INIT_UNIFORM),
        CONSTANT(INIT_NORMAL),
        CONSTANT(POOLING_NONE),
        CONSTANT(POOLING_SUM),
        CONSTANT(POOLING_MEAN),
        CONSTANT(OPTIMIZER_SGD),
        CONSTANT(OPTIMIZER_ADAGRAD),
        CONSTANT(OPTIMIZER_ROWWISE_ADAGRAD),
        CONSTANT(OPTIMIZER_ADAM),
        CONSTANT(OPTIMIZER_ADAMW),
        CONSTANT(OPTIMIZER_SPARSE_ADAM),
        CONSTANT(MAX_STATE_TABLES),
        CONSTANT(TABLE_CACHE_ROW_OVERHEAD),
    };
#undef CONSTANT
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    return true;
}

static PyMethodDef methods[] = {
    {"copy_from_array", table_copy_from_array, METH_VARARGS, NULL},
    {"describe", table_describe, METH_NOARGS, NULL},
    {"fetch", table_fetch, METH_VARARGS, NULL},
    {"gather", table_gather, METH_VARARGS, NULL},
    {"lookup", table_lookup, METH_VARARGS, NULL},
    {"prefetch", table_prefetch, METH_VARARGS, NULL},
    {"save", table_save, METH_VARARGS, NULL},
    {"scatter", table_scatter, METH_VARARGS, NULL},
    {"scatter_add", table_scatter_add, METH_VARARGS, NULL},
    {"set_gpu_memory", table_set_gpu_memory, METH_VARARGS, NULL},
    {"stats", table_stats, METH_NOARGS, NULL},
    {"synchronize", table_synchronize, METH_NOARGS, NULL},
    {"update", table_update, METH_VARARGS, NULL},
    {"wait", table_wait, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, table_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec table_spec = {"stloader._core.Table", sizeof(struct table_object), 0, TYPE_FLAGS,
                          slots};
