/* A run set reads some ranges of a track's rows into segments, and finds their addresses. Rows stay
 * spaced as they are in the file, so direct reads land where the kernel reads them, and the CPU
 * never touches them. */
#ifndef STL_CACHE_RUN_SET_H
#define STL_CACHE_RUN_SET_H

#include "cache/segments.h"
#include "run_table.h"

struct stl_run_set {
    const struct stl_track *track;
    struct stl_range *ranges; /* owned: the units to read, sorted and apart */
    size_t range_count;
    size_t next_range; /* with `next_unit`, where the next segment begins */
    uint64_t next_unit;
    bool truncated; /* some of the wanted rows were left out */

    struct stl_segment *first;
    struct stl_segment *last;
    struct stl_segment *reading; /* the first whose reads are not known to be done, or NULL */

    struct stl_run *runs; /* of all segments */
    size_t run_count;
    size_t run_capacity;
    uint64_t *buckets;
    struct stl_run_table table; /* of the runs that have arrived, which come first */
    uint64_t ready_bytes;       /* that were read for those */
};

/* Starts a set that will hold the rows of some ranges of the loader's ids. It takes over `ids`,
 * which came from malloc, on failure too. */
int stl_run_set_begin(struct stl_run_set *set, const struct stl_track *track, struct stl_range *ids,
                      size_t count, stl_error *err);

static inline bool stl_run_set_all_requested(const struct stl_run_set *set)
{
    return set->next_range == set->range_count;
}

static inline bool stl_run_set_all_arrived(const struct stl_run_set *set)
{
    return stl_run_set_all_requested(set) && !set->reading;
}

/* Takes one more segment from the pool, and queues its reads. Returns 1, or 0 if the pool has no
 * segment left. */
int stl_run_set_request(struct stl_run_set *set, struct stl_segment_pool *pool, stl_error *err);

/* Leaves out the rows that have not been requested yet. */
void stl_run_set_truncate(struct stl_run_set *set);

/* Makes the rows of finished segments findable, and returns whether there were any. */
bool stl_run_set_collect(struct stl_run_set *set);

/* Builds the table's index, once all runs are there and there is at least one. If memory for it is
 * lacking, lookups are only slower. */
void stl_run_set_build_index(struct stl_run_set *set);

/* Forgets the segments that are not whole, so that they are requested again. Call it after the read
 * queue was drained. */
void stl_run_set_rewind(struct stl_run_set *set, struct stl_segment_pool *pool);

/* A cache's lookup, among the rows that have arrived. */
size_t stl_run_set_lookup(const struct stl_run_set *set, const struct stl_lookup *lookup);

/* Gives the segments back. No read into them may be in flight. */
void stl_run_set_clear(struct stl_run_set *set, struct stl_segment_pool *pool);

/* resident.c: the rows of a resident cache, or NULL until it has every one. */
const struct stl_run_set *stl_resident_rows(const struct stl_cache *cache);

#endif
