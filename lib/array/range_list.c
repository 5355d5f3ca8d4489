#include "array/range_list.h"

#include <stdlib.h>

#include "base/grow.h"
#include "base/math.h"

/* Extends `last` over `next` and returns true, if `next` begins in it or within `gap` after it. */
static bool join_ranges(struct stl_range *last, struct stl_range next, uint64_t gap)
{
    if (next.first < last->first || stl_sub_capped(next.first - last->first, last->count) > gap)
        return false;
    last->count = stl_max(last->count, next.first + next.count - last->first);
    return true;
}

void stl_range_list_add(struct stl_range_list *list, uint64_t first, uint64_t count)
{
    const struct stl_range range = {first, count};
    if (!count || list->out_of_memory ||
        (list->count && join_ranges(&list->ranges[list->count - 1], range, list->gap)))
        return;
    if (STL_GROW(list->ranges, list->capacity, list->count + 1))
        list->ranges[list->count++] = range;
    else
        list->out_of_memory = true;
}

static int compare_starts(const void *a, const void *b)
{
    return stl_compare(((const struct stl_range *)a)->first, ((const struct stl_range *)b)->first);
}

void stl_range_list_sort(struct stl_range_list *list)
{
    if (list->count < 2)
        return;
    qsort(list->ranges, list->count, sizeof *list->ranges, compare_starts);
    size_t last = 0;
    for (size_t i = 1; i < list->count; i++)
        if (!join_ranges(&list->ranges[last], list->ranges[i], list->gap))
            list->ranges[++last] = list->ranges[i];
    list->count = last + 1;
}
