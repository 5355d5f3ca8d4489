#include "staging/run_set.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"

/* A run's share of the ranges, the runs, the buckets and the plan. */
#define RUN_BOOKKEEPING 96
#define LEAST_BUCKETS 1024

struct stl_segment_need stl_segments_for(const struct stl_track *track, uint64_t rows,
                                         uint64_t ranges)
{
    const uint64_t bytes = stl_track_footprint(track, rows, ranges, 0);
    /* Ending a segment wastes up to this much. */
    const uint64_t unit = stl_extent_bound(track->span, track->alignment, 0) +
                          stl_min(stl_track_run_stride(track), STL_NEAR_BYTES);
    const uint64_t size = stl_max(stl_clamp(bytes / 16, STL_PAGES_ALIGNMENT, STL_SEGMENT_BYTES),
                                  stl_mul_capped(unit, 16));
    struct stl_segment_need need = {stl_align_up(stl_min(size, bytes), STL_PAGES_ALIGNMENT), 1, 0};
    if (need.segment_bytes < bytes)
        need.count = stl_div_up(bytes, need.segment_bytes - unit);
    need.total_bytes =
        stl_add_capped(stl_mul_capped(need.count, need.segment_bytes),
                       stl_track_footprint(track, rows, ranges, RUN_BOOKKEEPING) - bytes);
    return need;
}

static int take_segment(struct stl_segment_pool *pool, struct stl_segment **out, stl_error *err)
{
    if (pool->idle) {
        *out = pool->idle;
        pool->idle = pool->idle->next;
        return 1;
    }
    if (pool->count == pool->limit)
        return 0;
    struct stl_device *device = pool->store->setting.device;
    struct stl_segment *segment = calloc(1, sizeof *segment);
    if (!segment)
        return stl_fail_memory(err);
    int rc = device->ops->pin(device, (void **)&segment->job.buffer, pool->segment_bytes, err);
    if (rc < 0) {
        free(segment);
        return rc;
    }
    pool->count++;
    atomic_fetch_add(&pool->store->bytes, pool->segment_bytes);
    *out = segment;
    return 1;
}

static void give_segments(struct stl_segment_pool *pool, struct stl_segment *segment)
{
    while (segment) {
        struct stl_segment *next = segment->next;
        segment->next = pool->idle;
        pool->idle = segment;
        segment = next;
    }
}

void stl_segment_pool_clear(struct stl_segment_pool *pool)
{
    while (pool->idle) {
        struct stl_device *device = pool->store->setting.device;
        struct stl_segment *segment = pool->idle;
        pool->idle = segment->next;
        device->ops->unpin(device, segment->job.buffer, pool->segment_bytes);
        free(segment);
        pool->count--;
        atomic_fetch_sub(&pool->store->bytes, pool->segment_bytes);
    }
}

static int compare_ranges(const void *left, const void *right)
{
    const struct stl_range *a = left;
    const struct stl_range *b = right;
    return stl_compare(a->first, b->first);
}

void stl_run_set_begin(struct stl_run_set *set, const struct stl_track *track,
                       struct stl_range *ranges, size_t count)
{
    *set = (struct stl_run_set){.ranges = ranges};
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    for (size_t i = 0; i < count; i++) {
        const struct stl_range units = {ranges[i].first * track->piece_count,
                                        ranges[i].count * track->piece_count};
        struct stl_range *previous = set->range_count ? &ranges[set->range_count - 1] : NULL;
        if (previous && previous->first + previous->count == units.first)
            previous->count += units.count;
        else if (units.count)
            ranges[set->range_count++] = units;
    }
}

static int add_run(struct stl_run_set *set, struct stl_run run, stl_error *err)
{
    if (set->run_count == set->run_capacity) {
        const size_t capacity = set->run_capacity + set->run_capacity / 2 + 16;
        struct stl_run *runs = realloc(set->runs, capacity * sizeof *runs);
        if (!runs)
            return stl_fail_memory(err);
        set->runs = runs;
        set->run_capacity = capacity;
    }
    set->runs[set->run_count++] = run;
    return 0;
}

/* Adds the runs that fit in `room` bytes. */
static int cut_runs(struct stl_run_set *set, const struct stl_track *track, uint64_t room,
                    stl_error *err)
{
    const uint64_t stride = stl_track_run_stride(track);
    const uint64_t least = stl_extent_bound(track->span, track->alignment, 0);
    while (!stl_run_set_requested(set) && room >= least) {
        const struct stl_range range = set->ranges[set->next_range];
        const uint64_t first = stl_max(set->next_unit, range.first);
        uint64_t count =
            stl_min(stl_track_run_length(track, first), range.first + range.count - first);
        if (stride)
            count = stl_min(count, (room - least) / stride + 1);
        int rc = add_run(set, (struct stl_run){first, count, 0}, err);
        if (rc < 0)
            return rc;
        room -= least + (count - 1) * stride;
        set->next_unit = first + count;
        set->next_range += set->next_unit == range.first + range.count;
    }
    return 0;
}

static int plan_runs(struct stl_run *runs, size_t count, const struct stl_track *track,
                     struct stl_job *job, uint64_t room, stl_error *err)
{
    struct stl_extent *extents = malloc(stl_max(count, 1) * sizeof *extents);
    if (!extents)
        return stl_fail_memory(err);
    const uint64_t stride = stl_track_run_stride(track);
    for (size_t i = 0; i < count; i++) {
        extents[i] = stl_track_extent(track, runs[i].first, &runs[i].address);
        extents[i].length += (runs[i].count - 1) * stride;
    }
    const int64_t used = stl_plan_reads(job, room, extents, count, 0, err);
    free(extents);
    return used < 0 ? (int)used : 0;
}

int stl_run_set_request(struct stl_run_set *set, struct stl_segment_pool *pool, stl_error *err)
{
    const struct stl_store_setting *setting = &pool->store->setting;
    struct stl_segment *segment = NULL;
    int rc = take_segment(pool, &segment, err);
    if (rc <= 0)
        return rc;
    /* Linked at once as not done, so that a rewind undoes whatever fails below. */
    segment->next = NULL;
    segment->job.unfinished = 1;
    *(set->last ? &set->last->next : &set->first) = segment;
    set->last = segment;
    if (!set->reading)
        set->reading = segment;

    const size_t first_run = set->run_count;
    rc = cut_runs(set, setting->track, pool->segment_bytes, err);
    if (rc == 0)
        rc = plan_runs(set->runs + first_run, set->run_count - first_run, setting->track,
                       &segment->job, pool->segment_bytes, err);
    if (rc < 0)
        return rc;
    segment->end_run = set->run_count;
    segment->job.batch = UINT64_MAX;
    stl_queue_add(setting->queue, &segment->job, STL_AHEAD);
    return 1;
}

void stl_run_set_truncate(struct stl_run_set *set)
{
    set->range_count = set->next_range;
}

/* Without the memory for this, lookups are only slower. */
static void fill_buckets(struct stl_run_set *set)
{
    const uint64_t last_unit = set->runs[set->run_count - 1].first;
    while (last_unit >> set->bucket_shift >= stl_max(2 * set->run_count, LEAST_BUCKETS))
        set->bucket_shift++;
    const size_t count = (last_unit >> set->bucket_shift) + 1;
    set->buckets = malloc((count + 1) * sizeof *set->buckets);
    if (!set->buckets)
        return;
    set->bucket_count = count;
    size_t run = 0;
    for (size_t bucket = 0; bucket <= count; bucket++) {
        while (run + 1 < set->run_count && set->runs[run + 1].first <= bucket << set->bucket_shift)
            run++;
        set->buckets[bucket] = run;
    }
}

bool stl_run_set_collect(struct stl_run_set *set)
{
    const struct stl_segment *before = set->reading;
    for (; set->reading && stl_job_done(&set->reading->job); set->reading = set->reading->next) {
        set->ready_runs = set->reading->end_run;
        set->ready_bytes += set->reading->job.bytes;
    }
    if (set->reading != before && stl_run_set_ready(set) && set->run_count)
        fill_buckets(set);
    return set->reading != before;
}

void stl_run_set_rewind(struct stl_run_set *set, struct stl_segment_pool *pool)
{
    stl_run_set_collect(set);
    if (!set->reading)
        return;
    struct stl_segment **link = &set->first;
    for (set->last = NULL; *link != set->reading; link = &(*link)->next)
        set->last = *link;
    *link = NULL;
    give_segments(pool, set->reading);
    set->reading = NULL;

    set->run_count = set->ready_runs;
    const struct stl_run *last = set->run_count ? &set->runs[set->run_count - 1] : NULL;
    set->next_unit = last ? last->first + last->count : 0;
    for (set->next_range = 0; !stl_run_set_requested(set); set->next_range++) {
        const struct stl_range range = set->ranges[set->next_range];
        if (range.first + range.count > set->next_unit)
            break;
    }
}

static inline uint64_t address_of(const struct stl_run_set *set, uint64_t unit, uint64_t stride)
{
    const struct stl_run *run = set->runs;
    size_t candidates = set->ready_runs;
    if (set->buckets) {
        const size_t bucket = stl_min(unit >> set->bucket_shift, set->bucket_count - 1);
        run += set->buckets[bucket];
        /* Where runs are long, as in a resident track, this is nearly always the one. */
        if (unit - run->first < run->count)
            return run->address + (unit - run->first) * stride;
        candidates = set->buckets[bucket + 1] - set->buckets[bucket] + 1;
    }
    for (; candidates > 1; candidates -= candidates / 2)
        run += run[candidates / 2].first <= unit ? candidates / 2 : 0;
    return unit - run->first < run->count ? run->address + (unit - run->first) * stride : 0;
}

size_t stl_run_set_locate(const struct stl_run_set *set, const struct stl_track *track,
                          const uint64_t *ids, size_t count, uint64_t *addresses)
{
    const uint64_t pieces = track->piece_count;
    if (!set || !set->ready_runs) {
        memset(addresses, 0, count * pieces * sizeof *addresses);
        return count * pieces;
    }
    /* A copy, which the stores to `addresses` cannot alias. */
    const struct stl_run_set local = *set;
    const uint64_t stride = stl_track_run_stride(track);
    size_t missing = 0;
    for (size_t i = 0; i < count; i++)
        for (uint64_t piece = 0; piece < pieces; piece++) {
            const uint64_t address = address_of(&local, ids[i] * pieces + piece, stride);
            missing += !address;
            *addresses++ = address;
        }
    return missing;
}

void stl_run_set_clear(struct stl_run_set *set, struct stl_segment_pool *pool)
{
    give_segments(pool, set->first);
    free(set->ranges);
    free(set->runs);
    free(set->buckets);
    *set = (struct stl_run_set){0};
}
