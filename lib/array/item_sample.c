#include "array/item_sample.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "random.h"

#define SAMPLED_ROWS 1024

/* The density is sampled in evenly spaced stretches of ids. */
#define STRETCHES 64
#define STRETCH_IDS 256

static uint64_t count_items(const struct stl_range *ranges, size_t count)
{
    uint64_t items = 0;
    for (size_t i = 0; i < count; i++)
        items += ranges[i].count;
    return items;
}

/* The different items of some ids. `list` is only working memory. */
static uint64_t items_of(const struct stl_id_map *map, struct stl_range ids,
                         struct stl_range_list *list)
{
    list->count = 0;
    map->ops->cover(map, ids, 0, list);
    stl_range_list_sort(list);
    return count_items(list->ranges, list->count);
}

int stl_sample_row_items(const struct stl_id_map *item_map, struct stl_row_items *items,
                         stl_error *err)
{
    const uint64_t ids = item_map->count, samples = stl_min(ids, SAMPLED_ROWS);
    struct stl_range_list list = {0};
    uint64_t whole = 0, added = 0;
    for (uint64_t i = 0; i < samples; i++) {
        const uint64_t id = samples == ids ? i : stl_scale(stl_derive(0, i), ids);
        const uint64_t own = items_of(item_map, (struct stl_range){id, 1}, &list);
        whole = stl_add_capped(whole, own);
        added =
            stl_add_capped(added, id ? items_of(item_map, (struct stl_range){id - 1, 2}, &list) -
                                           items_of(item_map, (struct stl_range){id - 1, 1}, &list)
                                     : own);
    }
    free(list.ranges);
    const uint64_t divisor = samples ? samples : 1;
    *items = (struct stl_row_items){stl_div_up(whole, divisor), stl_div_up(added, divisor)};
    return list.out_of_memory ? stl_fail_memory(err) : 0;
}

int stl_sample_item_density(const struct stl_selection *selection, uint64_t group_rows,
                            uint64_t gap, struct stl_selection_density *density, stl_error *err)
{
    const uint64_t ids = selection->map->count, length = stl_align_up(STRETCH_IDS, group_rows);
    const uint64_t spacing = stl_align_up(stl_max(stl_div_up(ids, STRETCHES), length), group_rows);
    double sampled = 0, inside = 0, items = 0, ranges = 0;
    for (uint64_t first = 0; first < ids; first += spacing) {
        const struct stl_range stretch = {first, stl_min(length, ids - first)};
        struct stl_range *found;
        size_t count;
        const int rc = stl_selection_cover(selection, &stretch, 1, gap, &found, &count, err);
        if (rc < 0)
            return rc;
        sampled += (double)stretch.count;
        inside += count ? (double)stretch.count : 0;
        items += (double)count_items(found, count);
        ranges += (double)stl_sub_capped(count, 1);
        free(found);
    }
    if (inside == 0) { /* the track's ids may all lie between two stretches */
        const double unseen = (double)stl_min(spacing, ids);
        *density = (struct stl_selection_density){unseen / (double)ids,
                                                  (double)selection->part.count / unseen + 1, 0};
        return 0;
    }
    const double share = (inside + (selection->partial ? (double)length : 0)) / sampled;
    *density =
        (struct stl_selection_density){share < 1 ? share : 1, items / inside, ranges / inside};
    return 0;
}
