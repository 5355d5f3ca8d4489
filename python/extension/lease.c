/* A lease counts the references to one batch, from its tensors and their DLPack capsules.
 *
 * A framework drops a tensor on any thread, with or without the GIL, even after the interpreter has
 * gone. So the last reference only releases the batch and pushes the lease on a lock-free stack;
 * whatever needs Python is done by the next call that holds the GIL. */
#include "binding.h"

#include <stdatomic.h>

struct lease {
    atomic_size_t references;
    stl_batch *batch;
    struct lease *next_released; /* belongs to the thread that dropped the last reference */

    /* The GIL guards the rest. */
    struct lease *newer, *older;
    PyObject *stream_owners; /* a list, or NULL */
    size_t field_count;
    struct {
        uintptr_t address;
        uint64_t bytes;
    } fields[];
};

static struct lease *newest;             /* of the list of all leases, which the GIL guards */
static _Atomic(struct lease *) released; /* the stack of those that lease_collect will free */

/* Keeps a stream's Python object alive until the batch has been released. */
static int keep_stream_owner(struct lease *lease, PyObject *owner)
{
    if (owner == Py_None)
        return 0;
    if (!lease->stream_owners)
        lease->stream_owners = PyList_New(0);
    return lease->stream_owners ? PyList_Append(lease->stream_owners, owner) : -1;
}

struct lease *lease_create(stl_batch *batch, size_t fields, PyObject *stream_owner)
{
    struct lease *lease = calloc(1, sizeof *lease + fields * sizeof *lease->fields);
    if (!lease) {
        stl_batch_release(batch, STL_NO_STREAM);
        PyErr_NoMemory();
        return NULL;
    }
    atomic_init(&lease->references, 1);
    lease->batch = batch;
    lease->field_count = fields;
    lease->older = newest;
    if (newest)
        newest->newer = lease;
    newest = lease;
    if (keep_stream_owner(lease, stream_owner) == 0)
        return lease;
    lease_release(lease);
    return NULL;
}

void lease_cover(struct lease *lease, size_t field, const void *data, uint64_t bytes)
{
    lease->fields[field].address = (uintptr_t)data;
    lease->fields[field].bytes = bytes;
}

void lease_retain(struct lease *lease)
{
    atomic_fetch_add(&lease->references, 1);
}

void lease_release(struct lease *lease)
{
    if (atomic_fetch_sub(&lease->references, 1) > 1)
        return;
    stl_batch_release(lease->batch, STL_NO_STREAM);
    lease->next_released = atomic_load(&released);
    while (!atomic_compare_exchange_weak(&released, &lease->next_released, lease))
        ;
}

void lease_collect(void)
{
    struct lease *lease = atomic_exchange(&released, NULL);
    while (lease) {
        struct lease *next = lease->next_released;
        if (lease->older)
            lease->older->newer = lease->newer;
        *(lease->newer ? &lease->newer->older : &newest) = lease->older;
        Py_XDECREF(lease->stream_owners);
        free(lease);
        lease = next;
    }
}

PyObject *lease_use_stream(struct lease *lease, void *stream, PyObject *stream_owner)
{
    if (keep_stream_owner(lease, stream_owner) < 0)
        return NULL;
    stl_error err;
    return none_or_error(stl_batch_use_stream(lease->batch, stream, &err), &err);
}

PyObject *lease_use_temporary_stream(struct lease *lease, void *stream)
{
    stl_error err;
    return none_or_error(stl_batch_use_temporary_stream(lease->batch, stream, &err), &err);
}

static bool contains_address(const struct lease *lease, uintptr_t address)
{
    for (size_t i = 0; i < lease->field_count; i++)
        if (address - lease->fields[i].address < lease->fields[i].bytes)
            return true;
    return false;
}

/* Adds a reference, unless the last one is gone. A released lease must stay released, since its
 * memory may belong to a later batch by now. */
static bool retain_if_held(struct lease *lease)
{
    size_t count = atomic_load(&lease->references);
    while (count && !atomic_compare_exchange_weak(&lease->references, &count, count + 1))
        ;
    return count != 0;
}

PyObject *record_stream(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *address, *stream;
    PyObject *stream_owner;
    if (!PyArg_ParseTuple(args, "O&O&O", convert_pointer, &address, convert_pointer, &stream,
                          &stream_owner))
        return NULL;
    struct lease *lease = newest;
    while (lease && !(contains_address(lease, (uintptr_t)address) && retain_if_held(lease)))
        lease = lease->older;
    if (!lease)
        return PyBool_FromLong(false);
    PyObject *result = lease_use_stream(lease, stream, stream_owner);
    lease_release(lease);
    if (!result)
        return NULL;
    Py_DECREF(result);
    return PyBool_FromLong(true);
}
