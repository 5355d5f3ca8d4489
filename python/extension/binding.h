/* What the files of stloader._core share. The module is private: the Python classes above it check
 * the arguments' types and ranges. */
#ifndef PYTHON_BINDING_H
#define PYTHON_BINDING_H

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <stdbool.h>

#include "stloader.h"

/* ---- module.c ---- */

/* Raises the stloader.Error that fits, and returns NULL. */
PyObject *raise_error(const stl_error *err);

/* None, or the error if `rc` is negative. */
PyObject *none_or_error(int rc, const stl_error *err);

/* The numbers of a tuple, each cast to 64 bits, for the caller to PyMem_Free. */
uint64_t *numbers_from_tuple(PyObject *tuple, size_t *count);
PyObject *tuple_from_numbers(const uint64_t *numbers, size_t count);

/* "O&" converters: a name or None to a uint32_t stl_dtype, an address to a pointer, and
 * (address, count, dtype name, on_device) to an stl_buffer. */
int convert_dtype(PyObject *name, void *dtype);
int convert_pointer(PyObject *address, void *pointer);
int convert_buffer(PyObject *description, void *buffer);

/* The last step of every tp_dealloc. */
void free_object(PyObject *object);

#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* ---- array.c ---- */

struct array_object {
    PyObject ob_base;
    stl_array *array;
    PyObject *owner; /* of the memory that the array describes, or None */
};

extern PyType_Spec array_spec;
extern PyTypeObject *array_type;

PyObject *open_files(PyObject *module, PyObject *args);
PyObject *open_memory(PyObject *module, PyObject *args);

/* ---- loader.c ---- */

extern PyType_Spec loader_spec;
extern PyTypeObject *loader_type;

PyObject *create_loader(PyObject *module, PyObject *args, PyObject *keywords);

/* ---- table.c ---- */

extern PyType_Spec table_spec;
extern PyTypeObject *table_type;

PyObject *create_table(PyObject *module, PyObject *args, PyObject *keywords);

/* ---- lease.c: one batch, shared by the tensors that point into it ---- */

struct lease;

/* Takes over the batch, on failure too, and gives the caller one reference. `stream_owner` is kept
 * alive until after the release. */
struct lease *lease_create(stl_batch *batch, size_t fields, PyObject *stream_owner);

/* Says where a field lies, so that record_stream finds the lease by an address in it. */
void lease_cover(struct lease *lease, size_t field, const void *data, uint64_t bytes);

/* These two need neither the GIL nor an interpreter, and take no lock. */
void lease_retain(struct lease *lease);
void lease_release(struct lease *lease);

/* Frees what is left of released leases. */
void lease_collect(void);

PyObject *lease_use_stream(struct lease *lease, void *stream, PyObject *stream_owner);
PyObject *record_stream(PyObject *module, PyObject *args);

/* ---- tensor.c: a field of a batch, and its DLPack capsules ---- */

struct tensor_layout {
    void *data;
    int32_t gpu; /* -1 on the CPU */
    stl_dtype dtype;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
};

extern PyType_Spec tensor_spec;
extern PyTypeObject *tensor_type;

PyObject *tensor_create(struct lease *lease, const struct tensor_layout *layout);

/* Another library's capsule, which stays its owner, as (address, shape, dtype, contiguous). The
 * dtype is None if it, or the kind of device, is unknown. */
PyObject *describe_capsule(PyObject *module, PyObject *capsule);

#endif
