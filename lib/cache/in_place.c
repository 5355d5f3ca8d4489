/* The cache for a loader on the CPU whose rows are in memory already. It holds nothing, and gives
 * the rows' own addresses. A GPU could not use those, because that memory is not pinned. */
#include <stdlib.h>

#include "base/error.h"
#include "cache/cache.h"

static uint64_t address_of(const struct stl_track *track, uint64_t unit)
{
    uint64_t byte_order_mark;
    const struct stl_extent extent = stl_track_extent(track, unit, &byte_order_mark);
    return byte_order_mark + (uintptr_t)extent.file->source->data + extent.offset;
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    const struct stl_track *track = cache->setting.track;
    size_t found = 0;
    uint64_t *address = lookup->addresses;
    for (size_t i = 0; i < lookup->count; i++)
        for (uint64_t piece = 0; piece < track->piece_count; piece++, address++) {
            if (*address)
                continue;
            *address = address_of(track, lookup->rows[i] * track->piece_count + piece);
            found++;
        }
    return found;
}

static struct stl_run find_run(struct stl_cache *cache, struct stl_place place, uint64_t unit,
                               uint64_t count)
{
    const struct stl_track *track = cache->setting.track;
    (void)place;
    return (struct stl_run){unit, stl_min(count, stl_track_run_length(track, unit)),
                            address_of(track, unit)};
}

static void destroy(struct stl_cache *cache)
{
    free(cache);
}

int stl_in_place_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = stl_cache_reset_nothing,
                                             .prefetch = stl_cache_prefetch_nothing,
                                             .rows_ready = stl_cache_all_rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy,
                                             .find_run = find_run};
    struct stl_cache *cache = stl_cache_allocate(sizeof *cache, &ops, setting, next);
    if (!cache)
        return stl_fail_memory(err);
    cache->has_every_row = true;
    *out = cache;
    return 0;
}
