/* Where a tensor's rows lie, if its layout alone cannot say: they have different lengths, or they
 * are spread over the record batches of their file. An item is one entry of a ragged row, or else a
 * whole row. */
#ifndef STL_FORMAT_ROW_PLACES_H
#define STL_FORMAT_ROW_PLACES_H

#include "array/array.h"

struct stl_record_batch {
    uint64_t offset; /* of its first item, in the file */
    uint64_t items;
};

/* A zeroed struct describes nothing. It owns its lists. */
struct stl_row_places {
    /* NULL unless the tensor is ragged. Row i is the items from offsets[i] up to offsets[i + 1]. */
    uint64_t *offsets;
    size_t rows;
    size_t offset_capacity;
    bool has_gaps;     /* only every second row is the tensor's, and each follows a gap */
    bool may_be_dense; /* each row is a batch, and rows that all have one length are not ragged */

    struct stl_record_batch *batches; /* none if all the items lie end to end */
    size_t batch_count;
    size_t batch_capacity;
};

/* Makes the places those of a ragged tensor that has no rows yet, and room for `rows`. */
int stl_row_places_make_ragged(struct stl_row_places *places, uint64_t rows, stl_error *err);

/* Appends a ragged row that begins where the last one ends. */
int stl_row_places_add_row(struct stl_row_places *places, uint64_t length, stl_error *err);

int stl_row_places_add_batch(struct stl_row_places *places, struct stl_record_batch batch,
                             stl_error *err);
void stl_row_places_clear(struct stl_row_places *places);

/* The number of items in a ragged tensor. */
static inline uint64_t stl_row_places_items(const struct stl_row_places *places)
{
    return places->offsets[places->rows];
}

/* Joins files into one array. files[i] describes the items of one file as if they lay end to end,
 * and places[i] says where its rows are. This may take lists from the places, and the caller clears
 * them in any case. */
int stl_array_from_places(stl_array **out, const struct stl_stored *files,
                          struct stl_row_places *places, size_t count, stl_error *err);

#endif
