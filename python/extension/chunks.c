/* The functions that make a _core.Array of chunks, and the calls from the library's threads to the
 * Python functions that read chunks. */
#include "binding.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

/* A thread that asks for the GIL while the interpreter ends is never heard of again. So at exit
 * Python closes this gate, and then waits for the calls that have passed it. */
static atomic_bool gate_is_closed;
static atomic_long calls;
static _Thread_local bool is_in_call;

static void forget_other_threads(void)
{
    calls = is_in_call;
}

__attribute__((constructor)) static void forget_other_threads_at_fork(void)
{
    pthread_atfork(NULL, NULL, forget_other_threads);
}

bool is_reading_chunk(void)
{
    return is_in_call;
}

PyObject *stop_reading_chunks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    gate_is_closed = true;
    return PyLong_FromLong(calls);
}

/* The function returns None, or the message of its failure. Returns whether it worked. */
static bool call_reader(PyObject *function, uint64_t chunk, void *out, uint64_t bytes,
                        stl_error *err)
{
    PyObject *result =
        PyObject_CallFunction(function, "KKK", (unsigned long long)chunk,
                              (unsigned long long)(uintptr_t)out, (unsigned long long)bytes);
    const bool worked = result == Py_None;
    const char *message = result && !worked ? PyBytes_AsString(result) : NULL;
    if (message)
        snprintf(err->message, sizeof err->message, "%s", message);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    return worked;
}

/* An stl_chunk_reader, whose context is a Python function. */
static int read_chunk(void *function, uint64_t chunk, void *out, uint64_t bytes, stl_error *err)
{
    bool worked = false;
    calls++;
    if (gate_is_closed) {
        *err = (stl_error){-ECANCELED, STL_ERROR_STATE, "no chunk can be read while Python exits"};
    } else {
        is_in_call = true;
        const PyGILState_STATE state = PyGILState_Ensure();
        worked = call_reader(function, chunk, out, bytes, err);
        PyGILState_Release(state);
        is_in_call = false;
    }
    calls--;
    return worked ? 0 : -ECANCELED;
}

static int convert_address(PyObject *address, void *pointer)
{
    *(void **)pointer = NULL;
    return address == Py_None || convert_pointer(address, pointer);
}

PyObject *from_chunks(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {
        "descr",         "shape",  "rank",        "chunk_shape",   "chunk_rows", "chunk_count",
        "chunk_axes",    "chunks", "prefix",      "separator",     "read",       "paths",
        "remote",        "codecs", "codec_count", "shuffle_bytes", "fill",       "name",
        "key",           "note",   "unpacked",    "scale",         "offset",     "missing",
        "missing_count", NULL};
    stl_chunk_options options = {.size = sizeof options};
    stl_unpack_options unpack = {.size = sizeof unpack};
    const char *fill = NULL;
    PyObject *read = Py_None, *paths = NULL;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "|$O&O&KO&O&KO&O&O&O&OO!O&O&KKO&O&O&O&O&ddO&K", names, convert_text,
            &options.descr, convert_address, &options.shape, &options.rank, convert_address,
            &options.chunk_shape, convert_address, &options.chunk_rows, &options.chunk_count,
            convert_address, &options.chunk_axes, convert_address, &options.chunks, convert_text,
            &options.prefix, convert_text, &options.separator, &read, &PyTuple_Type, &paths,
            convert_remote, &options.remote, convert_address, &options.codecs, &options.codec_count,
            &options.shuffle_bytes, convert_text, &fill, convert_text, &options.name, convert_text,
            &options.key, convert_text, &options.note, convert_dtype, &unpack.dtype, &unpack.scale,
            &unpack.offset, convert_address, &unpack.missing, &unpack.missing_count))
        return NULL;
    options.unpack = unpack.dtype ? &unpack : NULL;
    options.read = read == Py_None ? NULL : read_chunk;
    options.context = read;
    options.fill = fill;
    if (paths && !(options.paths = texts_from_bytes(paths, &options.path_count)))
        return NULL;
    stl_error err;
    stl_array *array = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const int rc = stl_array_from_chunks(&array, &options, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)options.paths);
    return wrap_array(rc, array, read, &err);
}

PyObject *from_sparse(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *values, *columns;
    const int64_t *offsets;
    unsigned long long rows, width;
    if (!PyArg_ParseTuple(args, "O!O!O&KK", array_type, &values, array_type, &columns,
                          convert_pointer, &offsets, &rows, &width))
        return NULL;
    stl_error err;
    stl_array *array = NULL;
    const int rc = stl_array_from_sparse(&array, array_of(values), array_of(columns), offsets, rows,
                                         width, &err);
    return wrap_array(rc, array, args, &err);
}

/* So many rows of the output stay in the nearest cache. */
#define STACKED_AT_ONCE 64

static inline __attribute__((always_inline)) void
interleave(char *out, const uint64_t *columns, size_t count, uint64_t rows, size_t bytes)
{
    for (uint64_t first = 0; first < rows; first += STACKED_AT_ONCE) {
        const uint64_t end = rows - first < STACKED_AT_ONCE ? rows : first + STACKED_AT_ONCE;
        for (size_t i = 0; i < count; i++) {
            const char *column = (const char *)(uintptr_t)columns[i];
            for (uint64_t row = first; row < end; row++)
                memcpy(out + (row * count + i) * bytes, column + row * bytes, bytes);
        }
    }
}

/* NumPy would go through the output once for each column, or through a copy of all of them. */
PyObject *stack_columns(PyObject *Py_UNUSED(module), PyObject *args)
{
    char *out;
    PyObject *addresses;
    unsigned long long rows, bytes;
    size_t count;
    if (!PyArg_ParseTuple(args, "O&OKK", convert_pointer, &out, &addresses, &rows, &bytes))
        return NULL;
    uint64_t *columns = numbers_from_tuple(addresses, &count);
    if (!columns)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    if (bytes == 8)
        interleave(out, columns, count, rows, 8);
    else if (bytes == 4)
        interleave(out, columns, count, rows, 4);
    else
        interleave(out, columns, count, rows, bytes);
    PyEval_RestoreThread(thread);
    PyMem_Free(columns);
    return Py_NewRef(Py_None);
}

bool add_codec_constants(PyObject *module)
{
    return PyModule_AddIntMacro(module, STL_CODEC_ZLIB) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_GZIP) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_ZSTD) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_BLOSC) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_LZ4_BLOCK) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_LZ4_HDF5) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_SHUFFLE) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_FLETCHER32) == 0 &&
           PyModule_AddIntMacro(module, STL_CODEC_CRC32C) == 0 &&
           PyModule_AddIntMacro(module, STL_MAX_CODECS) == 0;
}
