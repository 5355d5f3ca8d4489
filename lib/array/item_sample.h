/* Estimates how many items the ids of a spanned array reach, from a sample of them. */
#ifndef STL_ARRAY_ITEM_SAMPLE_H
#define STL_ARRAY_ITEM_SAMPLE_H

#include "array/selection.h"

/* Means, rounded up. They are part of the block shuffle's order, so the results never change. */
struct stl_row_items {
    uint64_t whole; /* of one row, before any cut or padding */
    uint64_t added; /* that the next row adds to it, which is less if rows overlap */
};

/* `item_map` has at least one id. */
int stl_sample_row_items(const struct stl_id_map *item_map, struct stl_row_items *items,
                         stl_error *err);

/* Does what stl_selection_measure does, for a selection of items. It estimates on the high side. */
int stl_sample_item_density(const struct stl_selection *selection, uint64_t group_rows,
                            uint64_t gap, struct stl_selection_density *density, stl_error *err);

#endif
