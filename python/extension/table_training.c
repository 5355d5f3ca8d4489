/* The methods of _core.Table that take lookups. */
#include "table.h"

enum { IDS, OFFSETS, WEIGHTS, ROWS, BUFFERS };

/* A Python list of lookups, as the library takes it. */
struct lookups {
    size_t count;
    stl_lookup_args *each;
    stl_buffer (*buffers)[BUFFERS];
};

struct states {
    size_t count;
    stl_table *tables[STL_MAX_STATE_TABLES];
};

static void free_lookups(struct lookups *lookups)
{
    PyMem_Free(lookups->each);
    PyMem_Free(lookups->buffers);
}

/* Reads (ids, offsets, weights, rows, pooling, offsets_include_end, padding, first_row, row_count).
 * The first four are each a buffer or None. */
static bool read_lookup(PyObject *tuple, stl_lookup_args *lookup, stl_buffer *buffers)
{
    PyObject *given[BUFFERS];
    const stl_buffer **members[BUFFERS] = {&lookup->ids, &lookup->offsets, &lookup->weights,
                                           &lookup->rows};
    *lookup = (stl_lookup_args){.size = sizeof *lookup};
    if (!PyArg_ParseTuple(tuple, "OOOOIKKKK", &given[IDS], &given[OFFSETS], &given[WEIGHTS],
                          &given[ROWS], &lookup->pooling, &lookup->offsets_include_end,
                          &lookup->padding, &lookup->first_row, &lookup->row_count))
        return false;
    for (size_t i = 0; i < BUFFERS; i++) {
        if (given[i] == Py_None)
            continue;
        if (!convert_buffer(given[i], &buffers[i]))
            return false;
        *members[i] = &buffers[i];
    }
    return true;
}

/* On success the caller must call free_lookups. */
static bool read_lookups(PyObject *list, struct lookups *lookups)
{
    const size_t count = (size_t)PyList_Size(list);
    *lookups = (struct lookups){count, PyMem_Malloc(count * sizeof *lookups->each),
                                PyMem_Malloc(count * sizeof *lookups->buffers)};
    bool ok = lookups->each && lookups->buffers;
    if (!ok)
        PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++)
        ok = read_lookup(PyList_GetItem(list, (Py_ssize_t)i), &lookups->each[i],
                         lookups->buffers[i]);
    if (!ok)
        free_lookups(lookups);
    return ok;
}

/* An "O&" converter from a tuple of up to three tables to a struct states. */
static int convert_states(PyObject *tuple, void *out)
{
    struct states *states = out;
    PyObject *given[STL_MAX_STATE_TABLES] = {NULL};
    *states = (struct states){0};
    if (!PyArg_ParseTuple(tuple, "|O!O!O!", table_type, &given[0], table_type, &given[1],
                          table_type, &given[2]))
        return 0;
    for (; states->count < STL_MAX_STATE_TABLES && given[states->count]; states->count++)
        states->tables[states->count] = table_of(given[states->count])->table;
    return 1;
}

/* An "O&" converter from a tuple to an stl_optimizer without its states. */
static int convert_optimizer(PyObject *tuple, void *out)
{
    stl_optimizer *o = out;
    *o = (stl_optimizer){.size = sizeof *o};
    return PyArg_ParseTuple(tuple, "IKddddddddKKKKK", &o->kind, &o->step, &o->learning_rate,
                            &o->learning_rate_decay, &o->weight_decay, &o->momentum, &o->dampening,
                            &o->betas[0], &o->betas[1], &o->epsilon, &o->nesterov, &o->amsgrad,
                            &o->maximize, &o->stochastic_rounding, &o->seed);
}

PyObject *table_lookup(PyObject *self, PyObject *args)
{
    PyObject *list;
    struct lookups lookups;
    void *stream;
    if (!PyArg_ParseTuple(args, "O!O&", &PyList_Type, &list, convert_pointer, &stream) ||
        !read_lookups(list, &lookups))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_lookup(table_of(self)->table, lookups.each, lookups.count, stream, &err);
    PyEval_RestoreThread(thread);
    free_lookups(&lookups);
    return none_or_error(rc, &err);
}

PyObject *table_update(PyObject *self, PyObject *args)
{
    PyObject *list;
    struct lookups lookups;
    struct states states;
    stl_optimizer optimizer;
    void *stream;
    if (!PyArg_ParseTuple(args, "O!O&O&O&", &PyList_Type, &list, convert_states, &states,
                          convert_optimizer, &optimizer, convert_pointer, &stream) ||
        !read_lookups(list, &lookups))
        return NULL;
    for (size_t i = 0; i < states.count; i++)
        optimizer.states[i] = states.tables[i];
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_update(table_of(self)->table, lookups.each, lookups.count, &optimizer,
                              stream, &err);
    PyEval_RestoreThread(thread);
    free_lookups(&lookups);
    return none_or_error(rc, &err);
}

PyObject *table_prefetch(PyObject *self, PyObject *args)
{
    PyObject *list;
    struct lookups lookups;
    struct states states;
    void *stream;
    if (!PyArg_ParseTuple(args, "O!O&O&", &PyList_Type, &list, convert_states, &states,
                          convert_pointer, &stream) ||
        !read_lookups(list, &lookups))
        return NULL;
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_table_prefetch(table_of(self)->table, lookups.each, lookups.count, states.tables,
                                states.count, stream, &err);
    PyEval_RestoreThread(thread);
    free_lookups(&lookups);
    return none_or_error(rc, &err);
}
