/* Rows of any length, and the ways to pad and pack them.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_RAGGED_H
#define STLOADER_RAGGED_H

#include "array.h"
#include "loader.h"

STL_BEGIN_PUBLIC

/* ---- Ragged arrays ---------------------------------------------------------------------------
 *
 * In a ragged array, axis 1 has another length in each row. Its entries are called items. An item
 * is one element, such as a token, or has the shape of the further axes.
 *
 * Ragged, padded and packed arrays take the conversions, the choices of rows and concatenation, and
 * the views that stay within an item. stl_array_row_bytes is 0 where axis 1 has no fixed length. */

/* In a shape: the length of axis 1 differs from row to row, or from batch to batch. */
#define STL_ANY_LENGTH UINT64_MAX

/* Makes the array whose row i is the rows offsets[i] to offsets[i + 1] - 1 of `values`. There are
 * `rows` + 1 offsets, and they are copied. */
int stl_array_ragged(stl_array **out, const stl_array *values, const int64_t *offsets,
                     uint64_t rows, stl_error *err);

typedef enum stl_split_side {
    STL_SPLIT_AFTER, /* the token ends a document */
    STL_SPLIT_BEFORE /* the token begins one */
} stl_split_side;

/* Reads a 1-D array of integers once, and makes the ragged array of its documents. The end of a
 * shard also ends a document. No token is left out, and no document is empty. */
int stl_array_split(stl_array **out, const stl_array *tokens, int64_t token, stl_split_side side,
                    stl_error *err);

/* Nonzero if a batch of this array is values and offsets. A padded or packed array is dense. */
int stl_array_is_ragged(const stl_array *array);

/* Writes the number of items in each row. Filling does not count. */
int stl_array_lengths(const stl_array *array, int64_t *lengths, stl_error *err);

/* Keeps the items from `start` up to, but without, `stop` of each row of a ragged array, as far as
 * the row has them. A negative number counts from the row's end. */
int stl_array_slice_each(stl_array **out, const stl_array *array, int64_t start, int64_t stop,
                         stl_error *err);

/* Makes the items of all rows the rows of one array. Windows of that cross the old rows. They do
 * not cross shards, unless rows were chosen or cut so that the items no longer lie end to end. */
int stl_array_flatten(stl_array **out, const stl_array *array, stl_error *err);

/* ---- Padding and packing --------------------------------------------------------------------- */

typedef struct stl_pad_options {
    uint32_t size;
    uint32_t left;     /* nonzero: the filling comes before the items; only for padding */
    uint64_t length;   /* of the dense rows; 0 pads to the longest row of each batch */
    uint64_t multiple; /* with a length of 0: round that longest row up to a multiple of this */
    /* The filling: one element of `value_dtype`, which must fit the array's dtype. NULL means 0. */
    const void *value;
    uint64_t value_dtype;
} stl_pad_options;

/* Makes dense rows. A longer row loses its end, and a shorter one is filled up. */
int stl_array_pad(stl_array **out, const stl_array *array, const stl_pad_options *options,
                  stl_error *err);

/* Makes dense rows that each hold several whole rows of `array`, its documents, and then filling. A
 * longer document is first cut into pieces of the length and a rest. Documents share a row only
 * with others from nearby. The grouping depends on the lengths alone. */
int stl_array_pack(stl_array **out, const stl_array *array, const stl_pad_options *options,
                   stl_error *err);

typedef enum stl_companion {
    STL_MASK = 1,  /* 1 for each item */
    STL_POSITIONS, /* the item's place in its document or piece, from 0 */
    STL_SEGMENTS   /* the number of its document or piece in the row, from 1 */
} stl_companion;

/* Makes an int64 array of two axes that describes a padded or packed one, and is 0 on its filling.
 * Loading it reads no file. */
int stl_array_companion(stl_array **out, const stl_array *array, stl_companion kind,
                        stl_error *err);

/* ---- Batches ---------------------------------------------------------------------------------
 *
 * The data of a ragged field is the items of its rows, end to end. None of these calls waits for
 * the GPU. They give 0 or NULL for a field that is not ragged, padded or packed. */

/* The length of axis 1 of a dense field, or the longest row of a ragged one. */
uint64_t stl_batch_length(const stl_batch *batch, size_t field);

/* The number of items in the field's data, with any filling. */
uint64_t stl_batch_items(const stl_batch *batch, size_t field);

/* For a ragged field: the item at which each row begins, and last their number; on the device. */
int32_t *stl_batch_offsets(const stl_batch *batch, size_t field);

/* Groups rows of like lengths into shuffled batches, for stl_loader_submit. A batch's row count
 * times its longest row is at most `max_items`. Writes each of the `rows` ids once to `ids`, batch
 * after batch, and where each batch ends to `ends`, which also has room for `rows` numbers. Returns
 * the number of batches, which is the same for every seed and epoch. */
int64_t stl_length_batches(int64_t *ids, int64_t *ends, const int64_t *lengths, uint64_t rows,
                           uint64_t max_items, uint64_t seed, uint64_t epoch, stl_error *err);

STL_END_PUBLIC

#endif
