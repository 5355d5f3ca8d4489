/* The files that h5py, zarr and pyarrow read through the library. A file is a capsule. */
#include "binding.h"

#include <sys/mman.h>

#define CAPSULE "stloader.raw_file"

/* The Python of conda is built for a C library so old that it lacks os.memfd_create. */
PyObject *create_memory_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    const int descriptor = memfd_create("stloader-dataset", MFD_CLOEXEC);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

/* What note_path needs. It runs without the GIL, which it takes through `thread`. */
struct finding {
    PyObject *paths;
    PyThreadState *thread;
};

static int note_path(void *context, const char *path)
{
    struct finding *finding = context;
    PyEval_RestoreThread(finding->thread);
    PyObject *entry = PyBytes_FromString(path);
    const bool failed = !entry || PyList_Append(finding->paths, entry) < 0;
    Py_XDECREF(entry);
    finding->thread = PyEval_SaveThread();
    return failed;
}

PyObject *find_files(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *pattern;
    stl_remote *remote;
    if (!PyArg_ParseTuple(args, "yO&", &pattern, convert_remote, &remote))
        return NULL;
    struct finding finding = {.paths = PyList_New(0)};
    if (!finding.paths)
        return NULL;
    stl_error err;
    finding.thread = PyEval_SaveThread();
    const int rc = stl_find_files(pattern, remote, note_path, &finding, &err);
    PyEval_RestoreThread(finding.thread);
    if (rc == 0)
        return finding.paths;
    Py_DECREF(finding.paths);
    return rc < 0 ? raise_error(&err) : NULL;
}

static void close_file(PyObject *capsule)
{
    stl_raw_file_close(PyCapsule_GetPointer(capsule, CAPSULE));
}

PyObject *open_raw_file(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    stl_remote *remote;
    if (!PyArg_ParseTuple(args, "yO&", &path, convert_remote, &remote))
        return NULL;
    stl_error err;
    stl_raw_file *file;
    PyThreadState *thread = PyEval_SaveThread();
    const int rc = stl_raw_file_open(&file, path, remote, &err);
    PyEval_RestoreThread(thread);
    if (rc < 0)
        return raise_error(&err);
    PyObject *capsule = PyCapsule_New(file, CAPSULE, close_file);
    if (!capsule) {
        stl_raw_file_close(file);
        return NULL;
    }
    return Py_BuildValue("NKy", capsule, (unsigned long long)stl_raw_file_bytes(file),
                         stl_raw_file_name(file));
}

PyObject *read_raw_file(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    unsigned long long offset, count;
    void *out;
    if (!PyArg_ParseTuple(args, "OKO&K", &capsule, &offset, convert_pointer, &out, &count))
        return NULL;
    const stl_raw_file *file = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!file)
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    const int rc = stl_raw_file_read(file, offset, out, count, &err);
    PyEval_RestoreThread(thread);
    return none_or_error(rc, &err);
}
