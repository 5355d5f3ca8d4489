/* An stl_draws in a capsule, which create_loader takes as its option `draws`. */
#include "binding.h"

static const char capsule_name[] = "stloader.draws";

static void destroy_capsule(PyObject *capsule)
{
    stl_draws_destroy(PyCapsule_GetPointer(capsule, capsule_name));
}

PyObject *create_draws(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *weights, *source_rows;
    unsigned long long count, epoch_rows;
    if (!PyArg_ParseTuple(args, "O&O&KK", convert_pointer, &weights, convert_pointer, &source_rows,
                          &count, &epoch_rows))
        return NULL;
    stl_error err;
    stl_draws *draws;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = source_rows
                 ? stl_draws_from_mixture(&draws, source_rows, weights, count, epoch_rows, &err)
                 : stl_draws_from_weights(&draws, weights, count, epoch_rows, &err);
    PyEval_RestoreThread(thread);
    if (rc < 0)
        return raise_error(&err);
    PyObject *capsule = PyCapsule_New(draws, capsule_name, destroy_capsule);
    if (!capsule)
        stl_draws_destroy(draws);
    return capsule;
}

int convert_draws(PyObject *capsule, void *draws)
{
    const stl_draws *pointer = PyCapsule_GetPointer(capsule, capsule_name);
    *(const stl_draws **)draws = pointer;
    return pointer != NULL;
}
