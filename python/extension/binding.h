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

/* STL_ANY_LENGTH becomes None. */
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

static inline stl_array *array_of(PyObject *object)
{
    return ((struct array_object *)object)->array;
}

extern PyType_Spec array_spec;
extern PyTypeObject *array_type;

/* A _core.Array that takes over `array` and keeps `owner` alive, or the error if `rc` is negative.
 */
PyObject *wrap_array(int rc, stl_array *array, PyObject *owner, const stl_error *err);

/* The same for a view, which keeps alive the same memory as the array that it was made from. */
PyObject *wrap_view(PyObject *base, int rc, stl_array *view, const stl_error *err);

/* Calls `make` on the one array in `args`, and wraps its view. */
PyObject *make_view_without_gil(PyObject *args,
                                int (*make)(stl_array **, const stl_array *, stl_error *));

/* ---- ragged.c: _core.pyi has the arguments ---- */

PyObject *make_ragged(PyObject *module, PyObject *args);
PyObject *split_tokens(PyObject *module, PyObject *args);
PyObject *write_lengths(PyObject *module, PyObject *args);
PyObject *slice_each(PyObject *module, PyObject *args);
PyObject *flatten_rows(PyObject *module, PyObject *args);
PyObject *pad_rows(PyObject *module, PyObject *args);
PyObject *pack_rows(PyObject *module, PyObject *args);
PyObject *make_companion(PyObject *module, PyObject *args);
PyObject *length_batches(PyObject *module, PyObject *args);

/* ---- image.c: _core.pyi has the arguments ---- */

PyObject *open_each_file(PyObject *module, PyObject *args);
PyObject *open_image_folder(PyObject *module, PyObject *args);
PyObject *image_folder_array(PyObject *module, PyObject *args);
PyObject *image_folder_texts(PyObject *module, PyObject *args);
PyObject *decode_image(PyObject *module, PyObject *args);
PyObject *settle_image_size(PyObject *module, PyObject *args);
PyObject *add_image_step(PyObject *module, PyObject *args);

/* ---- open.c ---- */

PyObject *open_files(PyObject *module, PyObject *args);
PyObject *open_memory(PyObject *module, PyObject *args);

/* A list of (key, refusal), each bytes or None. */
PyObject *list_keys(PyObject *module, PyObject *args);

/* The texts of one bytes object or of a tuple of them, as a list for the caller to PyMem_Free. */
const char **texts_from_bytes(PyObject *source, size_t *count);

/* An "O&" converter from bytes to a const char *, and from None to NULL. */
int convert_text(PyObject *bytes, void *text);

/* ---- chunks.c and raw_file.c: _core.pyi has the arguments ---- */

PyObject *from_chunks(PyObject *module, PyObject *args, PyObject *keywords);
PyObject *from_sparse(PyObject *module, PyObject *args);
PyObject *stack_columns(PyObject *module, PyObject *args);
PyObject *stop_reading_chunks(PyObject *module, PyObject *args);
bool add_codec_constants(PyObject *module);

/* Whether this thread is one of a loader's, and is in a Python function that reads a chunk. */
bool is_reading_chunk(void);

PyObject *create_memory_file(PyObject *module, PyObject *args);
PyObject *find_files(PyObject *module, PyObject *args);
PyObject *open_raw_file(PyObject *module, PyObject *args);
PyObject *read_raw_file(PyObject *module, PyObject *args);

/* ---- remote.c ---- */

PyObject *create_remote(PyObject *module, PyObject *args, PyObject *keywords);
PyObject *set_credentials(PyObject *module, PyObject *args);

/* An "O&" converter from the result of create_remote to an stl_remote *, and from None to NULL. */
int convert_remote(PyObject *capsule, void *remote);

/* ---- draws.c ---- */

/* Takes the address of the weights, that of the sources' row counts or 0, the number of weights,
 * and the epoch's length. */
PyObject *create_draws(PyObject *module, PyObject *args);

/* An "O&" converter from what create_draws returns to an stl_draws pointer. */
int convert_draws(PyObject *capsule, void *draws);

/* ---- loader.c ---- */

extern PyType_Spec loader_spec;
extern PyTypeObject *loader_type;

PyObject *create_loader(PyObject *module, PyObject *args, PyObject *keywords);

/* ---- iterator.c ---- */

extern PyType_Spec iterator_spec;

/* ---- table.c ---- */

extern PyType_Spec table_spec;
extern PyTypeObject *table_type;

/* Adds the values of the table's enums to the module. */
bool add_table_constants(PyObject *module);

PyObject *create_table(PyObject *module, PyObject *args, PyObject *keywords);

/* ---- lease.c: one batch, shared by the tensors that point into it ---- */

struct lease;

/* Takes over the batch, on failure too, and gives the caller one reference. `stream_owner` is kept
 * alive until after the release. */
struct lease *lease_create(stl_batch *batch, size_t fields, PyObject *stream_owner);

/* Says where a tensor lies, so that record_stream finds the lease by an address in it. */
void lease_cover(struct lease *lease, size_t field, const void *data, uint64_t bytes);

/* These two need neither the GIL nor an interpreter, and take no lock. */
void lease_retain(struct lease *lease);
void lease_release(struct lease *lease);

/* Frees what is left of released leases. */
void lease_collect(void);

/* stl_batch_use_stream and stl_batch_use_temporary_stream. They return None. */
PyObject *lease_use_stream(struct lease *lease, void *stream, PyObject *stream_owner);
PyObject *lease_use_temporary_stream(struct lease *lease, void *stream);

/* Calls lease_use_stream on the batch that holds an address, and returns whether there is one. */
PyObject *record_stream(PyObject *module, PyObject *args);

/* ---- tensor.c: a field of a batch, and its DLPack capsules ---- */

struct tensor_layout {
    void *data;
    int32_t gpu; /* -1 on the CPU */
    stl_dtype dtype;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
    uint64_t longest_row; /* if these are the values of a ragged field */
};

extern PyType_Spec tensor_spec;
extern PyTypeObject *tensor_type;

PyObject *tensor_create(struct lease *lease, const struct tensor_layout *layout);

/* Another library's capsule, which stays its owner, as (address, shape, dtype, contiguous). The
 * dtype is None if it, or the kind of device, is unknown. */
PyObject *describe_capsule(PyObject *module, PyObject *capsule);

#endif
