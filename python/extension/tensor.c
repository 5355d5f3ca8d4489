/* _core.Tensor: one field of a batch. It and each capsule made from it hold the batch's lease. */
#include "binding.h"

#include "dlpack.h"

struct tensor_object {
    PyObject ob_base;
    struct lease *lease;
    struct tensor_layout layout;
};

/* What a capsule points to. From malloc, since the deleter cannot use Python's allocator. */
struct exported {
    union {
        struct dlpack_legacy legacy;
        struct dlpack_versioned versioned;
    };
    int64_t shape_and_strides[];
};

static const uint8_t dlpack_codes[] = {
    [STL_BOOL] = DLPACK_BOOL,
    [STL_UINT8] = DLPACK_UINT,
    [STL_INT8] = DLPACK_INT,
    [STL_UINT16] = DLPACK_UINT,
    [STL_INT16] = DLPACK_INT,
    [STL_UINT32] = DLPACK_UINT,
    [STL_INT32] = DLPACK_INT,
    [STL_UINT64] = DLPACK_UINT,
    [STL_INT64] = DLPACK_INT,
    [STL_FLOAT16] = DLPACK_FLOAT,
    [STL_BFLOAT16] = DLPACK_BFLOAT,
    [STL_FLOAT32] = DLPACK_FLOAT,
    [STL_FLOAT64] = DLPACK_FLOAT,
    [STL_COMPLEX64] = DLPACK_COMPLEX,
    [STL_COMPLEX128] = DLPACK_COMPLEX,
    [STL_FLOAT8_E4M3FN] = DLPACK_FLOAT8_E4M3FN,
    [STL_FLOAT8_E5M2] = DLPACK_FLOAT8_E5M2,
};

static struct tensor_object *tensor_of(PyObject *self)
{
    return (struct tensor_object *)self;
}

PyObject *tensor_create(struct lease *lease, const struct tensor_layout *layout)
{
    struct tensor_object *tensor = PyObject_New(struct tensor_object, tensor_type);
    if (tensor) {
        lease_retain(lease);
        tensor->lease = lease;
        tensor->layout = *layout;
    }
    return (PyObject *)tensor;
}

static void tensor_dealloc(PyObject *self)
{
    lease_release(tensor_of(self)->lease);
    free_object(self);
}

static void delete_legacy(struct dlpack_legacy *managed)
{
    lease_release(managed->context);
    free(managed);
}

static void delete_versioned(struct dlpack_versioned *managed)
{
    lease_release(managed->context);
    free(managed);
}

/* Frees a capsule that nobody consumed. A consumer renames it, and calls the deleter itself. */
static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, DLPACK_LEGACY_NAME))
        delete_legacy(PyCapsule_GetPointer(capsule, DLPACK_LEGACY_NAME));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED_NAME))
        delete_versioned(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_NAME));
}

/* DLPack's description of a contiguous tensor. `shape_and_strides` has room for both. */
static struct dlpack_tensor to_dlpack(const struct tensor_layout *layout, stl_dtype dtype,
                                      int64_t *shape_and_strides)
{
    const struct dlpack_tensor tensor = {
        .data = layout->data,
        .device_type = layout->gpu < 0 ? DLPACK_CPU : DLPACK_CUDA,
        .device_id = layout->gpu < 0 ? 0 : layout->gpu,
        .rank = (int32_t)layout->rank,
        .code = dlpack_codes[dtype],
        .bits = (uint8_t)(8 * stl_dtype_bytes(dtype)),
        .lanes = 1,
        .shape = shape_and_strides,
        .strides = shape_and_strides + layout->rank,
    };
    uint64_t stride = 1;
    for (uint32_t axis = layout->rank; axis-- > 0;) {
        tensor.shape[axis] = (int64_t)layout->shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= layout->shape[axis] ? layout->shape[axis] : 1;
    }
    return tensor;
}

static PyObject *make_capsule(const struct tensor_object *self, stl_dtype dtype, bool versioned)
{
    struct exported *out = malloc(sizeof *out + 2 * sizeof(int64_t) * self->layout.rank);
    if (!out)
        return PyErr_NoMemory();
    const struct dlpack_tensor tensor = to_dlpack(&self->layout, dtype, out->shape_and_strides);
    if (versioned)
        out->versioned = (struct dlpack_versioned){.major = 1,
                                                   .minor = 1,
                                                   .context = self->lease,
                                                   .deleter = delete_versioned,
                                                   .tensor = tensor};
    else
        out->legacy = (struct dlpack_legacy){tensor, self->lease, delete_legacy};
    PyObject *capsule =
        PyCapsule_New(out, versioned ? DLPACK_VERSIONED_NAME : DLPACK_LEGACY_NAME, destroy_capsule);
    if (capsule)
        lease_retain(self->lease);
    else
        free(out);
    return capsule;
}

/* NULL if stloader has no such dtype, or cannot reach that kind of device. */
static const char *dtype_name_of(const struct dlpack_tensor *tensor)
{
    const bool reachable = tensor->device_type == DLPACK_CPU ||
                           tensor->device_type == DLPACK_CUDA ||
                           tensor->device_type == DLPACK_CUDA_HOST;
    for (stl_dtype dtype = STL_BOOL; reachable && dtype < sizeof dlpack_codes; dtype++)
        if (tensor->code == dlpack_codes[dtype] && tensor->bits == 8 * stl_dtype_bytes(dtype) &&
            tensor->lanes == 1)
            return stl_dtype_name(dtype);
    return NULL;
}

PyObject *describe_capsule(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct dlpack_legacy *managed = PyCapsule_GetPointer(capsule, DLPACK_LEGACY_NAME);
    if (!managed)
        return NULL;
    const struct dlpack_tensor *tensor = &managed->tensor;
    const uint64_t *shape = (const uint64_t *)tensor->shape;
    bool contiguous = true;
    uint64_t elements = 1;
    for (int32_t axis = tensor->rank; axis-- > 0; elements *= shape[axis])
        if (tensor->strides && shape[axis] > 1 && (uint64_t)tensor->strides[axis] != elements)
            contiguous = false;
    return Py_BuildValue("KNzO", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         tuple_from_numbers(shape, (size_t)tensor->rank), dtype_name_of(tensor),
                         contiguous || !elements ? Py_True : Py_False);
}

static PyObject *tensor_capsule(PyObject *self, PyObject *Py_UNUSED(args))
{
    return make_capsule(tensor_of(self), tensor_of(self)->layout.dtype, false);
}

static PyObject *tensor_versioned_capsule(PyObject *self, PyObject *Py_UNUSED(args))
{
    return make_capsule(tensor_of(self), tensor_of(self)->layout.dtype, true);
}

/* One-byte elements as uint8, for a consumer that may not know the codes of the 8-bit floats. */
static PyObject *tensor_byte_capsule(PyObject *self, PyObject *Py_UNUSED(args))
{
    return make_capsule(tensor_of(self), STL_UINT8, false);
}

static PyObject *tensor_use_stream(PyObject *self, PyObject *args)
{
    void *stream;
    PyObject *stream_owner;
    if (!PyArg_ParseTuple(args, "O&O", convert_pointer, &stream, &stream_owner))
        return NULL;
    return lease_use_stream(tensor_of(self)->lease, stream, stream_owner);
}

static PyObject *tensor_use_temporary_stream(PyObject *self, PyObject *handle)
{
    void *stream;
    if (!convert_pointer(handle, (void *)&stream))
        return NULL;
    return lease_use_temporary_stream(tensor_of(self)->lease, stream);
}

static PyObject *tensor_address(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromVoidPtr(tensor_of(self)->layout.data);
}

static PyObject *tensor_dtype(PyObject *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromString(stl_dtype_name(tensor_of(self)->layout.dtype));
}

static PyObject *tensor_gpu(PyObject *self, void *Py_UNUSED(closure))
{
    const int32_t gpu = tensor_of(self)->layout.gpu;
    return gpu < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(gpu);
}

static PyObject *tensor_longest_row(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(tensor_of(self)->layout.longest_row);
}

static PyObject *tensor_shape(PyObject *self, void *Py_UNUSED(closure))
{
    return tuple_from_numbers(tensor_of(self)->layout.shape, tensor_of(self)->layout.rank);
}

static PyMethodDef methods[] = {
    {"byte_capsule", tensor_byte_capsule, METH_NOARGS, NULL},
    {"capsule", tensor_capsule, METH_NOARGS, NULL},
    {"use_stream", tensor_use_stream, METH_VARARGS, NULL},
    {"use_temporary_stream", tensor_use_temporary_stream, METH_O, NULL},
    {"versioned_capsule", tensor_versioned_capsule, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "address", .get = tensor_address}, {.name = "dtype", .get = tensor_dtype},
    {.name = "gpu", .get = tensor_gpu},         {.name = "longest_row", .get = tensor_longest_row},
    {.name = "shape", .get = tensor_shape},     {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, tensor_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec tensor_spec = {"stloader._core.Tensor", sizeof(struct tensor_object), 0, TYPE_FLAGS,
                           slots};
