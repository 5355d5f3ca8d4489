/* The module itself, errors, and conversions of arguments. */
#include "binding.h"

PyTypeObject *array_type, *loader_type, *table_type, *tensor_type;

static PyTypeObject *iterator_type;
static PyObject *make_error; /* stloader.errors.from_library */

PyObject *raise_error(const stl_error *err)
{
    static const char *const kinds[] = {
        [STL_ERROR_VALUE] = "value",   [STL_ERROR_INDEX] = "index",   [STL_ERROR_IO] = "io",
        [STL_ERROR_DEVICE] = "device", [STL_ERROR_MEMORY] = "memory", [STL_ERROR_STATE] = "state"};
    const char *kind = err->kind < sizeof kinds / sizeof *kinds ? kinds[err->kind] : NULL;
    PyObject *error = PyObject_CallFunction(make_error, "ziy", kind, -err->code, err->message);
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

PyObject *none_or_error(int rc, const stl_error *err)
{
    return rc < 0 ? raise_error(err) : Py_NewRef(Py_None);
}

uint64_t *numbers_from_tuple(PyObject *tuple, size_t *count)
{
    Py_ssize_t length = PyTuple_Size(tuple);
    if (length < 0)
        return NULL;
    uint64_t *numbers = PyMem_Malloc((size_t)length * sizeof *numbers);
    if (!numbers) {
        PyErr_NoMemory();
        return NULL;
    }
    for (Py_ssize_t i = 0; i < length; i++) {
        numbers[i] = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(tuple, i));
        if (PyErr_Occurred()) {
            PyMem_Free(numbers);
            return NULL;
        }
    }
    *count = (size_t)length;
    return numbers;
}

PyObject *tuple_from_numbers(const uint64_t *numbers, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *number = numbers[i] == STL_ANY_LENGTH ? Py_NewRef(Py_None)
                                                        : PyLong_FromUnsignedLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, (Py_ssize_t)i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

int convert_dtype(PyObject *name, void *dtype)
{
    const char *text = name == Py_None ? "" : PyUnicode_AsUTF8AndSize(name, NULL);
    if (text)
        *(uint32_t *)dtype = stl_dtype_from_name(text);
    return text != NULL;
}

int convert_pointer(PyObject *address, void *pointer)
{
    void *value = PyLong_AsVoidPtr(address);
    *(void **)pointer = value;
    return value || !PyErr_Occurred();
}

int convert_buffer(PyObject *description, void *buffer)
{
    stl_buffer *out = buffer;
    *out = (stl_buffer){.size = sizeof *out};
    return PyArg_ParseTuple(description, "O&KO&K", convert_pointer, &out->data, &out->count,
                            convert_dtype, &out->dtype, &out->on_device);
}

void free_object(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyUnicode_FromString(stl_version());
}

static PyObject *dtype_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    PyObject *names = PyList_New(0);
    for (stl_dtype dtype = STL_BOOL; names && stl_dtype_name(dtype); dtype++) {
        if (!stl_dtype_bytes(dtype))
            continue;
        PyObject *name = PyUnicode_FromString(stl_dtype_name(dtype));
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *dtype_bytes(PyObject *Py_UNUSED(module), PyObject *name)
{
    uint32_t dtype;
    return convert_dtype(name, &dtype) ? PyLong_FromSize_t(stl_dtype_bytes(dtype)) : NULL;
}

static PyObject *io_name(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned io;
    if (!PyArg_ParseTuple(args, "I", &io))
        return NULL;
    return Py_BuildValue("z", stl_io_name((stl_io)io));
}

static PyObject *gpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int count = stl_cuda_device_count(&err);
    PyEval_RestoreThread(thread);
    return count < 0 ? raise_error(&err) : PyLong_FromLong(count);
}

static PyObject *current_gpu(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int index = stl_cuda_current_device(&err);
    PyEval_RestoreThread(thread);
    return index < 0 ? raise_error(&err) : PyLong_FromLong(index);
}

static PyObject *parse_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    stl_error err;
    uint64_t bytes;
    int rc = stl_parse_bytes(text, &bytes, &err);
    return rc < 0 ? raise_error(&err) : PyLong_FromUnsignedLongLong(bytes);
}

static PyMethodDef functions[] = {
    {"add_image_step", add_image_step, METH_VARARGS, NULL},
    {"create_draws", create_draws, METH_VARARGS, NULL},
    {"create_loader", (PyCFunction)(void (*)(void))create_loader, METH_VARARGS | METH_KEYWORDS,
     NULL},
    {"create_memory_file", create_memory_file, METH_NOARGS, NULL},
    {"create_remote", (PyCFunction)(void (*)(void))create_remote, METH_VARARGS | METH_KEYWORDS,
     NULL},
    {"create_table", (PyCFunction)(void (*)(void))create_table, METH_VARARGS | METH_KEYWORDS, NULL},
    {"current_gpu", current_gpu, METH_NOARGS, NULL},
    {"decode_image", decode_image, METH_VARARGS, NULL},
    {"describe_capsule", describe_capsule, METH_O, NULL},
    {"dtype_bytes", dtype_bytes, METH_O, NULL},
    {"dtype_names", dtype_names, METH_NOARGS, NULL},
    {"find_files", find_files, METH_VARARGS, NULL},
    {"flatten_rows", flatten_rows, METH_VARARGS, NULL},
    {"from_chunks", (PyCFunction)(void (*)(void))from_chunks, METH_VARARGS | METH_KEYWORDS, NULL},
    {"from_sparse", from_sparse, METH_VARARGS, NULL},
    {"gpu_count", gpu_count, METH_NOARGS, NULL},
    {"image_folder_array", image_folder_array, METH_VARARGS, NULL},
    {"image_folder_texts", image_folder_texts, METH_VARARGS, NULL},
    {"io_name", io_name, METH_VARARGS, NULL},
    {"length_batches", length_batches, METH_VARARGS, NULL},
    {"list_keys", list_keys, METH_VARARGS, NULL},
    {"make_companion", make_companion, METH_VARARGS, NULL},
    {"make_ragged", make_ragged, METH_VARARGS, NULL},
    {"open_each_file", open_each_file, METH_VARARGS, NULL},
    {"open_files", open_files, METH_VARARGS, NULL},
    {"open_image_folder", open_image_folder, METH_VARARGS, NULL},
    {"open_memory", open_memory, METH_VARARGS, NULL},
    {"open_raw_file", open_raw_file, METH_VARARGS, NULL},
    {"pack_rows", pack_rows, METH_VARARGS, NULL},
    {"pad_rows", pad_rows, METH_VARARGS, NULL},
    {"parse_bytes", parse_bytes, METH_VARARGS, NULL},
    {"read_raw_file", read_raw_file, METH_VARARGS, NULL},
    {"record_stream", record_stream, METH_VARARGS, NULL},
    {"set_credentials", set_credentials, METH_VARARGS, NULL},
    {"settle_image_size", settle_image_size, METH_VARARGS, NULL},
    {"slice_each", slice_each, METH_VARARGS, NULL},
    {"split_tokens", split_tokens, METH_VARARGS, NULL},
    {"stack_columns", stack_columns, METH_VARARGS, NULL},
    {"stop_reading_chunks", stop_reading_chunks, METH_NOARGS, NULL},
    {"version", version, METH_NOARGS, NULL},
    {"write_lengths", write_lengths, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stloader._core", .m_size = -1,
                                 .m_methods = functions};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool add_constants(PyObject *module)
{
    return add_codec_constants(module) && PyModule_AddIntMacro(module, STL_SHUFFLE_NONE) == 0 &&
           PyModule_AddIntMacro(module, STL_SHUFFLE_FULL) == 0 &&
           PyModule_AddIntMacro(module, STL_SHUFFLE_BLOCK) == 0 &&
           PyModule_AddIntMacro(module, STL_SHARE_AUTO) == 0 &&
           PyModule_AddIntMacro(module, STL_SHARE_ALWAYS) == 0 &&
           PyModule_AddIntMacro(module, STL_SHARE_NEVER) == 0 &&
           PyModule_AddIntMacro(module, STL_MASK) == 0 &&
           PyModule_AddIntMacro(module, STL_POSITIONS) == 0 &&
           PyModule_AddIntMacro(module, STL_SEGMENTS) == 0 &&
           PyModule_AddIntMacro(module, STL_DEVICE_AUTO) == 0 &&
           PyModule_AddIntMacro(module, STL_DEVICE_CPU) == 0 &&
           PyModule_AddIntMacro(module, STL_DEVICE_CUDA) == 0;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *errors = PyImport_ImportModule("stloader.errors");
    make_error = errors ? PyObject_GetAttrString(errors, "from_library") : NULL;
    Py_XDECREF(errors);
    PyObject *module = make_error ? PyModule_Create(&definition) : NULL;
    if (module && !(add_constants(module) && add_type(module, &iterator_spec, &iterator_type) &&
                    add_type(module, &array_spec, &array_type) &&
                    add_type(module, &loader_spec, &loader_type) &&
                    add_type(module, &table_spec, &table_type) && add_table_constants(module) &&
                    add_type(module, &tensor_spec, &tensor_type)))
        Py_CLEAR(module);
    return module;
}
