#include "cache/run_set.h"

#include <stdlib.h>

#include "base/error.h"

#define LEAST_BUCKETS 1024

static int compare_ranges(const void *left, const void *right)
{
    const struct stl_range *a = left;
    const struct stl_range *b = right;
    return stl_compare(a->first, b->first);
}

/* Turns the set's sorted ranges of rows into ranges of units, and joins those that touch or
 * overlap. */
static void convert_rows_to_units(struct stl_run_set *set, size_t count)
{
    const uint64_t pieces = set->track->piece_count;
    struct stl_range *ranges = set->ranges;
    for (size_t i = 0; i < count; i++) {
        const struct stl_range units = {ranges[i].first * pieces, ranges[i].count * pieces};
        struct stl_range *previous = set->range_count ? &ranges[set->range_count - 1] : NULL;
        if (previous && previous->first + previous->count >= units.first)
            previous->count = stl_max(previous->count, units.first + units.count - previous->first);
        else if (units.count)
            ranges[set->range_count++] = units;
    }
}

int stl_run_set_begin(struct stl_run_set *set, const struct stl_track *track, struct stl_range *ids,
                      size_t count, stl_error *err)
{
    *set = (struct stl_run_set){.track = track, .table.stride = track->run_stride};
    if (track->selection) {
        const uint64_t gap = stl_track_gap_rows(track);
        struct stl_range *rows;
        int rc = stl_selection_cover(track->selection, ids, count, gap, &rows, &count, err);
        free(ids);
        if (rc < 0)
            return rc;
        set->ranges = rows;
    } else {
        qsort(ids, count, sizeof *ids, compare_ranges);
        set->ranges = ids;
    }
    convert_rows_to_units(set, count);
    return 0;
}

static int add_run(struct stl_run_set *set, struct stl_run run, stl_error *err)
{
    if (set->run_count == set->run_capacity) {
        const size_t capacity = set->run_capacity + set->run_capacity / 2 + 16;
        struct stl_run *runs = realloc(set->runs, capacity * sizeof *runs);
        if (!runs)
            return stl_fail_memory(err);
        set->table.runs = set->runs = runs;
        set->run_capacity = capacity;
    }
    set->runs[set->run_count++] = run;
    return 0;
}

/* Adds as many of the next units as fit in `room` bytes, cut into runs. They get no address yet. */
static int add_runs_that_fit(struct stl_run_set *set, uint64_t room, stl_error *err)
{
    const struct stl_track *track = set->track;
    const uint64_t stride = set->table.stride;
    const uint64_t first_unit_bytes = stl_extent_bound(track->piece_bytes, track->alignment, 0);
    while (!stl_run_set_all_requested(set) && room >= first_unit_bytes) {
        const struct stl_range range = set->ranges[set->next_range];
        const uint64_t first = stl_max(set->next_unit, range.first);
        uint64_t count =
            stl_min(stl_track_run_length(track, first), range.first + range.count - first);
        if (stride)
            count = stl_min(count, (room - first_unit_bytes) / stride + 1);
        int rc = add_run(set, (struct stl_run){first, count, 0}, err);
        if (rc < 0)
            return rc;
        room -= first_unit_bytes + (count - 1) * stride;
        set->next_unit = first + count;
        set->next_range += set->next_unit == range.first + range.count;
    }
    return 0;
}

/* Plans the reads of the runs from `first_run` on, which also gives each run its address. */
static int plan_reads(struct stl_run_set *set, size_t first_run, struct stl_read_group *reads,
                      uint64_t room, stl_error *err)
{
    const size_t count = set->run_count - first_run;
    struct stl_extent *extents = malloc(stl_max(count, 1) * sizeof *extents);
    if (!extents)
        return stl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        struct stl_run *run = &set->runs[first_run + i];
        extents[i] = stl_track_extent(set->track, run->first, &run->address);
        extents[i].length += (run->count - 1) * set->table.stride;
    }
    const int64_t used = stl_plan_reads(reads, room, extents, count, 0, err);
    free(extents);
    return used < 0 ? (int)used : 0;
}

/* Appends a segment that counts as unfinished, so that a rewind undoes whatever fails later. */
static void append_segment(struct stl_run_set *set, struct stl_segment *segment)
{
    segment->next = NULL;
    segment->reads.unfinished = 1;
    segment->reads.batch = UINT64_MAX;
    if (set->last)
        set->last->next = segment;
    else
        set->first = segment;
    set->last = segment;
    if (!set->reading)
        set->reading = segment;
}

int stl_run_set_request(struct stl_run_set *set, struct stl_segment_pool *pool, stl_error *err)
{
    struct stl_segment *segment = NULL;
    int rc = stl_segment_pool_take(pool, &segment, err);
    if (rc <= 0)
        return rc;
    append_segment(set, segment);
    const size_t first_run = set->run_count;
    if ((rc = add_runs_that_fit(set, pool->segment_bytes, err)) < 0 ||
        (rc = plan_reads(set, first_run, &segment->reads, pool->segment_bytes, err)) < 0)
        return rc;
    segment->end_run = set->run_count;
    stl_read_queue_add(pool->cache->setting.queue, &segment->reads, STL_AHEAD);
    return 1;
}

void stl_run_set_truncate(struct stl_run_set *set)
{
    set->range_count = set->next_range;
    set->truncated = true;
}

void stl_run_set_build_index(struct stl_run_set *set)
{
    const uint64_t last_start = set->runs[set->run_count - 1].first;
    uint64_t shift = 0;
    while (last_start >> shift >= stl_max(2 * set->run_count, LEAST_BUCKETS))
        shift++;
    const size_t count = (last_start >> shift) + 1;
    set->buckets = malloc((count + 1) * sizeof *set->buckets);
    if (!set->buckets)
        return;
    size_t run = 0;
    for (size_t bucket = 0; bucket <= count; bucket++) {
        while (run + 1 < set->run_count && set->runs[run + 1].first <= bucket << shift)
            run++;
        set->buckets[bucket] = run;
    }
    set->table.buckets = set->buckets;
    set->table.bucket_count = count;
    set->table.bucket_shift = shift;
}

bool stl_run_set_collect(struct stl_run_set *set)
{
    const struct stl_segment *before = set->reading;
    while (set->reading && stl_read_group_done(&set->reading->reads)) {
        set->table.run_count = set->reading->end_run;
        set->ready_bytes += set->reading->reads.bytes;
        set->reading = set->reading->next;
    }
    if (set->reading != before && stl_run_set_all_arrived(set) && set->run_count)
        stl_run_set_build_index(set);
    return set->reading != before;
}

/* Gives back the segments from the first unfinished one on. */
static void drop_unfinished_segments(struct stl_run_set *set, struct stl_segment_pool *pool)
{
    struct stl_segment **link = &set->first;
    for (set->last = NULL; *link != set->reading; link = &(*link)->next)
        set->last = *link;
    *link = NULL;
    stl_segment_pool_give(pool, set->reading);
    set->reading = NULL;
}

void stl_run_set_rewind(struct stl_run_set *set, struct stl_segment_pool *pool)
{
    stl_run_set_collect(set);
    if (!set->reading)
        return;
    drop_unfinished_segments(set, pool);

    /* Go on after the last run that arrived. */
    set->run_count = set->table.run_count;
    const struct stl_run *last = set->run_count ? &set->runs[set->run_count - 1] : NULL;
    set->next_unit = last ? last->first + last->count : 0;
    for (set->next_range = 0; !stl_run_set_all_requested(set); set->next_range++) {
        const struct stl_range range = set->ranges[set->next_range];
        if (range.first + range.count > set->next_unit)
            break;
    }
}

size_t stl_run_set_lookup(const struct stl_run_set *set, const struct stl_lookup *lookup)
{
    if (!set->table.run_count)
        return 0;
    return stl_run_table_fill(set->table, set->track->piece_count, lookup->rows, lookup->count,
                              lookup->addresses);
}

void stl_run_set_clear(struct stl_run_set *set, struct stl_segment_pool *pool)
{
    stl_segment_pool_give(pool, set->first);
    free(set->ranges);
    free(set->runs);
    free(set->buckets);
    *set = (struct stl_run_set){0};
}
