/* A growing list of ranges of rows, which joins ranges that lie close together. */
#ifndef STL_ARRAY_RANGE_LIST_H
#define STL_ARRAY_RANGE_LIST_H

#include <stdbool.h>
#include <stddef.h>

#include "base/range.h"

/* Begin with a zeroed struct and set `gap`. Free `ranges` at the end. */
struct stl_range_list {
    uint64_t gap; /* ranges with at most this many rows between them are joined */
    struct stl_range *ranges;
    size_t count;
    size_t capacity;
    bool out_of_memory; /* a range could not be added, so the list is incomplete */
};

/* Adds a range, or extends the last one if the new one begins in it or just after it. */
void stl_range_list_add(struct stl_range_list *list, uint64_t first, uint64_t count);

/* Sorts the ranges, and joins all that overlap or lie within the gap of each other. */
void stl_range_list_sort(struct stl_range_list *list);

#endif
