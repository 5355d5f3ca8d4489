/* A segment is a piece of pinned memory that a cache fills with one group of reads. Memory is
 * pinned a segment at a time, so that neither the CUDA driver nor the reader is held up for long.
 */
#ifndef STL_CACHE_SEGMENTS_H
#define STL_CACHE_SEGMENTS_H

#include "cache/cache.h"

#define STL_MAX_SEGMENT_BYTES (32 * STL_MIB)

struct stl_segment {
    struct stl_segment *next;
    struct stl_read_group reads; /* its buffer is the segment's memory */
    size_t end_run;              /* in its run set: the runs of this and all earlier segments */
};

/* Segments of one size, which are pinned when they are first needed and then reused. */
struct stl_segment_pool {
    struct stl_cache *cache; /* whose device pins them, and whose memory they count as */
    uint64_t segment_bytes;
    uint64_t limit;
    uint64_t count; /* pinned so far */
    struct stl_segment *idle;
};

struct stl_segment_need {
    uint64_t segment_bytes;
    uint64_t count;
    uint64_t total_bytes; /* with the bookkeeping of their runs */
};

/* The segments that hold the track's rows for `ids` of the loader's ids, which lie in `id_ranges`
 * ranges. It is an upper bound without a selection, and else an estimate. */
struct stl_segment_need stl_segments_for(const struct stl_cache_setting *setting, uint64_t ids,
                                         uint64_t id_ranges);

/* Returns 1 with a segment, or 0 if the pool is at its limit or no more memory can be pinned. */
int stl_segment_pool_take(struct stl_segment_pool *pool, struct stl_segment **out, stl_error *err);

/* Takes back a list of segments, which will be given out again in the same order. */
void stl_segment_pool_give(struct stl_segment_pool *pool, struct stl_segment *first);

/* Frees the idle segments. */
void stl_segment_pool_clear(struct stl_segment_pool *pool);

#endif
