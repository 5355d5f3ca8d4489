#include "array/selection.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "random.h"

#define SAMPLED_PAIRS 4096

void stl_selection_apply(const struct stl_selection *selection, const uint64_t *ids, size_t count,
                         uint64_t *rows)
{
    if (rows != ids && count)
        memcpy(rows, ids, count * sizeof *rows);
    stl_id_map_apply(selection->map, rows, count);
    const struct stl_range part = selection->part;
    for (size_t i = 0; selection->partial && i < count; i++)
        rows[i] = rows[i] - part.first < part.count ? rows[i] - part.first : STL_NO_ROW;
}

/* Keeps what lies inside `part` of each range, counted from the part's beginning. */
static void clip_ranges(struct stl_range_list *list, struct stl_range part)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const struct stl_range range = list->ranges[i];
        const uint64_t first = stl_max(range.first, part.first);
        const uint64_t end = stl_min(range.first + range.count, part.first + part.count);
        if (first < end)
            list->ranges[kept++] = (struct stl_range){first - part.first, end - first};
    }
    list->count = kept;
}

int stl_selection_cover(const struct stl_selection *selection, const struct stl_range *ids,
                        size_t id_range_count, uint64_t gap, struct stl_range **rows,
                        size_t *row_range_count, stl_error *err)
{
    struct stl_range_list list = {.gap = gap};
    for (size_t i = 0; i < id_range_count; i++)
        if (ids[i].count)
            selection->map->ops->cover(selection->map, ids[i], 0, &list);
    if (list.out_of_memory) {
        free(list.ranges);
        return stl_fail_memory(err);
    }
    clip_ranges(&list, selection->part);
    stl_range_list_sort(&list);
    *rows = list.ranges;
    *row_range_count = list.count;
    return 0;
}

struct stl_selection_density stl_selection_measure(const struct stl_selection *selection,
                                                   uint64_t gap)
{
    if (!selection || selection->map->count < 2)
        return (struct stl_selection_density){1, 1, 0};
    const uint64_t pairs = selection->map->count - 1;
    const uint64_t samples = stl_min(pairs, SAMPLED_PAIRS);
    double inside = 0, rows = 0, ranges = 0;
    for (uint64_t i = 0; i < samples; i++) {
        const uint64_t id = samples == pairs ? i : stl_scale(stl_derive(0, i), pairs);
        uint64_t pair[] = {id, id + 1};
        stl_selection_apply(selection, pair, 2, pair);
        if (pair[0] == STL_NO_ROW)
            continue;
        const uint64_t distance = stl_max(pair[0], pair[1]) - stl_min(pair[0], pair[1]);
        const bool joined = pair[1] != STL_NO_ROW && stl_sub_capped(distance, 1) <= gap;
        inside++;
        rows += joined ? (double)stl_max(distance, 1) : 1;
        ranges += !joined;
    }
    if (inside == 0)
        return (struct stl_selection_density){1 / (double)samples, 1, 1};
    return (struct stl_selection_density){inside / (double)samples, rows / inside, ranges / inside};
}

bool stl_selection_equal(const struct stl_selection *a, const struct stl_selection *b)
{
    if (!a || !b)
        return a == b;
    return a->part.first == b->part.first && a->part.count == b->part.count &&
           a->partial == b->partial && stl_id_map_equal(a->map, b->map);
}
