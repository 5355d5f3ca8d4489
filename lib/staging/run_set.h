/* Ranges of a track's rows, read into pinned segments as they lie on disk, and found by id. Direct
 * reads land in the segments, so no CPU touches the rows. */
#ifndef STL_STAGING_RUN_SET_H
#define STL_STAGING_RUN_SET_H

#include "staging/store.h"

/* Pinning goes a segment at a time, so that it never holds the driver or the reader for long. */
#define STL_SEGMENT_BYTES (32 * STL_MIB)

struct stl_segment {
    struct stl_segment *next;
    struct stl_job job; /* its buffer is the segment */
    size_t end_run;     /* the set's runs up to and with this segment's */
};

struct stl_segment_pool {
    struct stl_store *store;
    uint64_t segment_bytes;
    uint64_t limit;
    uint64_t count;
    struct stl_segment *idle;
};

/* Segments that hold `rows` rows in `ranges` ranges. */
struct stl_segment_need {
    uint64_t segment_bytes;
    uint64_t count;
    uint64_t total_bytes; /* with the bookkeeping */
};

struct stl_segment_need stl_segments_for(const struct stl_track *track, uint64_t rows,
                                         uint64_t ranges);
void stl_segment_pool_clear(struct stl_segment_pool *pool);

/* Evenly spaced units. */
struct stl_run {
    uint64_t first;
    uint64_t count;
    uint64_t address;
};

struct stl_run_set {
    struct stl_range *ranges; /* owned: units, sorted and apart */
    size_t range_count;
    size_t next_range; /* with the next, where reading goes on */
    uint64_t next_unit;

    struct stl_run *runs;
    size_t run_count;
    size_t run_capacity;
    size_t ready_runs;
    uint64_t ready_bytes;
    struct stl_segment *first;
    struct stl_segment *last;
    struct stl_segment *reading; /* the first whose reads were not seen to be done */

    size_t *buckets; /* once all is read: the run to start from, by a unit's high bits */
    size_t bucket_count;
    uint32_t bucket_shift;
};

/* Starts an empty set on `ranges` of rows, which it takes over and may reorder. */
void stl_run_set_begin(struct stl_run_set *set, const struct stl_track *track,
                       struct stl_range *ranges, size_t count);

static inline bool stl_run_set_requested(const struct stl_run_set *set)
{
    return set->next_range == set->range_count;
}

static inline bool stl_run_set_ready(const struct stl_run_set *set)
{
    return stl_run_set_requested(set) && !set->reading;
}

/* Adds one segment's reads to the queue. Returns 0 if the pool has no segment left. */
int stl_run_set_request(struct stl_run_set *set, struct stl_segment_pool *pool, stl_error *err);

/* Leaves out the rows that have not been requested. */
void stl_run_set_truncate(struct stl_run_set *set);

/* Takes in the segments whose reads are done, and returns whether there were any. */
bool stl_run_set_collect(struct stl_run_set *set);

/* After the queue was drained: forgets the segments that are not whole, to request them again. */
void stl_run_set_rewind(struct stl_run_set *set, struct stl_segment_pool *pool);

size_t stl_run_set_locate(const struct stl_run_set *set, const struct stl_track *track,
                          const uint64_t *ids, size_t count, uint64_t *addresses);

/* No read may be in flight. */
void stl_run_set_clear(struct stl_run_set *set, struct stl_segment_pool *pool);

#endif
