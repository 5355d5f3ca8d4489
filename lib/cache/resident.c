/* The cache for a track that fits in memory. It reads the track once, from start to end, and keeps
 * it. Until that is done, a batch that is wanted soon reads the rows that it lacks for itself. */
#include "cache/resident.h"

#include <stdlib.h>

#include "base/error.h"

struct resident {
    struct stl_resident base;
    struct stl_segment_pool pool;
    bool filled; /* nothing more will be read */
};

uint64_t stl_resident_bytes(const struct stl_cache_setting *setting)
{
    return stl_segments_for(setting, setting->ids, 1).total_bytes;
}

const struct stl_run_set *stl_resident_rows(const struct stl_cache *cache)
{
    return cache->has_every_row ? &((const struct stl_resident *)cache)->set : NULL;
}

/* What has arrived stays, wherever the loader moves. */
static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct resident *resident = (struct resident *)cache;
    (void)start;
    stl_run_set_rewind(&resident->base.set, &resident->pool);
}

/* Requests the next segment once all reads of the last one have started. */
static int request_more(struct resident *resident, stl_error *err)
{
    struct stl_run_set *set = &resident->base.set;
    if (stl_run_set_all_requested(set) || resident->base.cache.setting.queue->waiting[STL_AHEAD])
        return 0;
    const int rc = stl_run_set_request(set, &resident->pool, err);
    if (rc == 0)
        stl_run_set_truncate(set);
    return rc < 0 ? rc : 1;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct resident *resident = (struct resident *)cache;
    struct stl_run_set *set = &resident->base.set;
    (void)progress;
    if (resident->filled)
        return 0;
    const bool collected = stl_run_set_collect(set);
    const int requested = request_more(resident, err);
    if (requested < 0)
        return requested;
    cache->bytes_kept = set->ready_bytes;
    resident->filled = stl_run_set_all_arrived(set);
    if (resident->filled) {
        cache->bytes_to_keep = set->ready_bytes;
        cache->has_every_row = !set->truncated;
    }
    return collected || requested || resident->filled;
}

/* How many of the track's first rows have arrived. */
static uint64_t count_rows_arrived(const struct stl_run_set *set)
{
    if (!set->table.run_count)
        return 0;
    const struct stl_run *last = &set->runs[set->table.run_count - 1];
    return (last->first + last->count) / set->track->piece_count;
}

/* A shuffled batch needs the whole track. One in file order needs only the rows up to it. */
uint64_t stl_resident_bytes_awaited(const struct stl_cache *cache, uint64_t rows_arrived,
                                    struct stl_positions *positions)
{
    const struct stl_cache_setting *setting = &cache->setting;
    const struct stl_schedule *schedule = setting->schedule;
    if (!schedule || schedule->recipe.shuffle || !stl_recipe_is_permutation(&schedule->recipe) ||
        setting->track->selection)
        return stl_max(stl_sub_capped(cache->bytes_to_keep, cache->bytes_kept), 1);
    if (positions->first < rows_arrived) {
        positions->count = stl_min(positions->count,
                                   stl_div_up(rows_arrived - positions->first, positions->stride));
        return 0;
    }
    const uint64_t rows_needed = stl_min(positions->first + 1, setting->ids);
    return stl_max(stl_track_footprint(setting->track, rows_needed - rows_arrived, 1, 0), 1);
}

/* Waits for the rows, unless the consumer is running out of batches and they are far off. */
static uint64_t rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                           struct stl_positions positions)
{
    const struct resident *resident = (struct resident *)cache;
    if (resident->filled)
        return positions.count;
    const uint64_t awaited =
        stl_resident_bytes_awaited(cache, count_rows_arrived(&resident->base.set), &positions);
    const bool read_now = progress->consumer_is_running_low && awaited > STL_WORTH_WAITING_BYTES;
    return !awaited || read_now ? positions.count : 0;
}

size_t stl_resident_lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    return stl_run_set_lookup(&((struct stl_resident *)cache)->set, lookup);
}

static struct stl_run find_run(struct stl_cache *cache, struct stl_place place, uint64_t unit,
                               uint64_t count)
{
    (void)place;
    return stl_cache_find_run(&((struct stl_resident *)cache)->set.table, unit, count);
}

static void destroy(struct stl_cache *cache)
{
    struct resident *resident = (struct resident *)cache;
    stl_run_set_clear(&resident->base.set, &resident->pool);
    stl_segment_pool_clear(&resident->pool);
    free(resident);
}

static int begin_run_set(struct resident *resident, stl_error *err)
{
    const struct stl_cache_setting *setting = &resident->base.cache.setting;
    struct stl_range *all = malloc(sizeof *all);
    if (!all)
        return stl_fail_memory(err);
    *all = (struct stl_range){0, setting->ids};
    struct stl_run_set *set = &resident->base.set;
    int rc = stl_run_set_begin(set, setting->track, all, 1, err);
    uint64_t units = 0;
    for (size_t i = 0; i < set->range_count; i++)
        units += set->ranges[i].count;
    resident->base.cache.bytes_to_keep =
        stl_min(stl_track_footprint(setting->track, units / setting->track->piece_count,
                                    set->range_count, 0),
                stl_mul_capped(resident->pool.limit, resident->pool.segment_bytes));
    return rc;
}

int stl_resident_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = rows_ready,
                                             .lookup = stl_resident_lookup,
                                             .destroy = destroy,
                                             .find_run = find_run};
    if (setting->shared_copy)
        return stl_shared_cache_create(out, setting, next, err);
    struct resident *resident = stl_cache_allocate(sizeof *resident, &ops, setting, next);
    if (!resident)
        return stl_fail_memory(err);
    *out = &resident->base.cache;
    /* The need of a selection is only an estimate, so the budget must hold it in. */
    const struct stl_segment_need need = stl_segments_for(setting, setting->ids, 1);
    const uint64_t paid_for = setting->budget < need.total_bytes
                                  ? setting->budget / stl_div_up(need.total_bytes, need.count)
                                  : need.count;
    resident->pool = (struct stl_segment_pool){
        .cache = &resident->base.cache,
        .segment_bytes = need.segment_bytes,
        .limit = setting->track->selection ? paid_for : UINT64_MAX,
    };
    return begin_run_set(resident, err);
}
