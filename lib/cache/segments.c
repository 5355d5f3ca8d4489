#include "cache/segments.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"

/* What one run of rows takes in a run set's lists and in the plan of its reads. */
#define RUN_BOOKKEEPING_BYTES 96

/* Rounds an estimate up, with an eighth to spare, but not beyond `most`. */
static uint64_t generous(double estimate, uint64_t most)
{
    estimate = estimate * 1.125 + 1;
    return estimate < (double)most ? (uint64_t)estimate : most;
}

struct stl_segment_need stl_segments_for(const struct stl_cache_setting *setting, uint64_t ids,
                                         uint64_t id_ranges)
{
    const struct stl_track *track = setting->track;
    uint64_t rows = ids, ranges = id_ranges;
    if (track->selection) {
        const double own_ids = (double)ids * setting->density.share;
        rows = generous(own_ids * setting->density.rows_per_id, track->array->shape[0]);
        ranges = generous((double)id_ranges + own_ids * setting->density.ranges_per_id, rows);
    }
    /* See stl_track_gap_rows. */
    if (track->sequences && stl_track_footprint(track, rows, ranges, 0) >
                                stl_track_footprint(track, track->array->shape[0], 1, 0)) {
        rows = track->array->shape[0];
        ranges = 1;
    }
    const uint64_t bytes = stl_track_footprint(track, rows, ranges, 0);
    /* A segment ends when the next row does not fit, which wastes up to this much. */
    const uint64_t waste = stl_extent_bound(track->piece_bytes, track->alignment, 0) +
                           stl_min(track->run_stride, STL_NEAR_BYTES);
    /* About sixteen segments, each of at least sixteen rows. */
    const uint64_t size = stl_max(stl_clamp(bytes / 16, STL_PAGES_ALIGNMENT, STL_MAX_SEGMENT_BYTES),
                                  stl_mul_capped(waste, 16));
    struct stl_segment_need need = {stl_align_up(stl_clamp(bytes, 1, size), STL_PAGES_ALIGNMENT), 1,
                                    0};
    if (need.segment_bytes < bytes)
        need.count = stl_div_up(bytes, need.segment_bytes - waste);
    need.total_bytes =
        stl_add_capped(stl_mul_capped(need.count, need.segment_bytes),
                       stl_track_footprint(track, rows, ranges, RUN_BOOKKEEPING_BYTES) - bytes);
    return need;
}

/* Makes do with the segments so far, when the host or the CUDA driver gives no more memory. Rows
 * that the cache then lacks are read for each batch. Returns 0. */
static int stop_growing(struct stl_segment_pool *pool)
{
    pool->limit = pool->count;
    pool->cache->memory_was_refused = true;
    return 0;
}

int stl_segment_pool_take(struct stl_segment_pool *pool, struct stl_segment **out, stl_error *err)
{
    if (pool->idle) {
        *out = pool->idle;
        pool->idle = pool->idle->next;
        return 1;
    }
    if (pool->count >= pool->limit)
        return 0;
    struct stl_device *device = pool->cache->setting.device;
    struct stl_segment *segment = calloc(1, sizeof *segment);
    if (!segment)
        return stl_fail_memory(err);
    int rc = device->ops->pin(device, (void **)&segment->reads.buffer, pool->segment_bytes, err);
    if (rc < 0) {
        free(segment);
        return rc == -ENOMEM ? stop_growing(pool) : rc;
    }
    pool->count++;
    atomic_fetch_add(&pool->cache->host_bytes, pool->segment_bytes);
    *out = segment;
    return 1;
}

void stl_segment_pool_give(struct stl_segment_pool *pool, struct stl_segment *first)
{
    if (!first)
        return;
    struct stl_segment *last = first;
    while (last->next)
        last = last->next;
    last->next = pool->idle;
    pool->idle = first;
}

void stl_segment_pool_clear(struct stl_segment_pool *pool)
{
    while (pool->idle) {
        struct stl_device *device = pool->cache->setting.device;
        struct stl_segment *segment = pool->idle;
        pool->idle = segment->next;
        device->ops->unpin(device, segment->reads.buffer, pool->segment_bytes);
        free(segment);
        pool->count--;
        atomic_fetch_sub(&pool->cache->host_bytes, pool->segment_bytes);
    }
}
