/* _core.Iterator: a base class for iterators that lose no item to Ctrl-C.
 *
 * A __next__ written in Python can be interrupted after it has taken its item and before it has
 * returned it. So a subclass only defines _prepare, which returns a list that holds the next item
 * and may be called again. The item is taken from that list here, where no signal handler runs. */
#include "binding.h"

static PyObject *iterator_next(PyObject *self)
{
    static PyObject *prepare;
    if (!prepare && !(prepare = PyUnicode_InternFromString("_prepare")))
        return NULL;
    PyObject *ready = PyObject_CallMethodObjArgs(self, prepare, NULL);
    if (!ready)
        return NULL;
    PyObject *item = Py_XNewRef(PyList_GetItem(ready, 0));
    if (item && PyList_SetSlice(ready, 0, 1, NULL) < 0)
        Py_CLEAR(item);
    Py_DECREF(ready);
    return item;
}

static PyType_Slot slots[] = {
    {Py_tp_iter, PyObject_SelfIter}, {Py_tp_iternext, iterator_next}, {0}};

PyType_Spec iterator_spec = {"stloader._core.Iterator", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
