/* An stl_remote, held in a capsule. */
#include "binding.h"

#define CAPSULE_NAME "stloader._core.remote"

static void destroy_capsule(PyObject *capsule)
{
    stl_remote_destroy(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

int convert_remote(PyObject *capsule, void *remote)
{
    stl_remote *value = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    *(stl_remote **)remote = value;
    return value || capsule == Py_None;
}

PyObject *create_remote(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {"anonymous",      "endpoint_url",   "region",     "ca_bundle",
                            "bucket_in_host", "requester_pays", "cache_dir",  "cache_bytes",
                            "connections",    "max_attempts",   "timeout_ms", NULL};
    stl_remote_options options = {.size = sizeof options};
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "|$IO&O&O&IIO&KIIK", names, &options.anonymous, convert_text,
            &options.endpoint_url, convert_text, &options.region, convert_text, &options.ca_bundle,
            &options.bucket_in_host, &options.requester_pays, convert_text, &options.cache_dir,
            &options.cache_bytes, &options.connections, &options.max_attempts, &options.timeout_ms))
        return NULL;
    stl_error err;
    stl_remote *remote = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const int rc = stl_remote_create(&remote, &options, &err);
    PyEval_RestoreThread(thread);
    if (rc < 0)
        return raise_error(&err);
    PyObject *capsule = PyCapsule_New(remote, CAPSULE_NAME, destroy_capsule);
    if (!capsule)
        stl_remote_destroy(remote);
    return capsule;
}

PyObject *set_credentials(PyObject *Py_UNUSED(module), PyObject *args)
{
    stl_remote *remote;
    stl_credentials credentials = {.size = sizeof credentials};
    if (!PyArg_ParseTuple(args, "O&O&O&O&", convert_remote, &remote, convert_text,
                          &credentials.access_key_id, convert_text, &credentials.secret_access_key,
                          convert_text, &credentials.session_token))
        return NULL;
    stl_error err;
    return none_or_error(stl_remote_set_credentials(remote, &credentials, &err), &err);
}
