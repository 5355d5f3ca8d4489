/* Turns wanted bytes into reads: drops repeats, aligns, and merges neighbours. Does no I/O. */
#ifndef STL_PLAN_READ_PLAN_H
#define STL_PLAN_READ_PLAN_H

#include "base/math.h"
#include "io/queue.h"

/* Wanted bytes with no more than this between them are read, or kept, together. */
#define STL_NEAR_BYTES 1024

/* The longest single read. */
#define STL_READ_BYTES STL_MIB

/* The GPU reads host memory in lines of this size, so each group of reads starts on one. */
#define STL_LINE_BYTES 128

struct stl_extent {
    struct stl_file *file;
    uint64_t offset;
    uint64_t length;
    uint64_t *address; /* the address at which the bytes land is added to this */
};

/* The most buffer that one extent can add to a plan. The padding before the first read, which is
 * less than its alignment, comes on top. */
static inline uint64_t stl_extent_bound(uint64_t length, uint64_t alignment, uint64_t gap)
{
    return stl_add_capped(length, 2 * stl_max(alignment, STL_LINE_BYTES) + gap);
}

/* Fills in the job's reads and count, for the job's buffer, and returns how much of the buffer they
 * take; -ENOBUFS if that is more than `room`. Extents no more than `gap` apart share a read. Sorts
 * the extents. */
int64_t stl_plan_reads(struct stl_job *job, uint64_t room, struct stl_extent *extents, size_t count,
                       uint64_t gap, stl_error *err);

#endif
