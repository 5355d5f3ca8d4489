/* Turns a list of wanted byte ranges into reads: it drops repeats, merges neighbours, and aligns
 * the reads for O_DIRECT. It does no I/O. */
#ifndef STL_STORAGE_READ_PLAN_H
#define STL_STORAGE_READ_PLAN_H

#include "base/math.h"
#include "storage/queue.h"

/* Wanted bytes with no more than this between them are read, or kept, together. */
#define STL_NEAR_BYTES 1024

/* The longest single read of a local file. A remote one may be twice as long, so that a block of
 * 1 MiB is still one request after it has been aligned. */
#define STL_READ_BYTES STL_MIB

/* The GPU reads host memory in lines of this size, so bytes that fill a line land on a line's
 * start. */
#define STL_LINE_BYTES 128

/* Wanted bytes of one file. */
struct stl_extent {
    struct stl_file *file;
    uint64_t offset;
    uint64_t length;
    uint64_t *address; /* the plan adds to this the address at which the bytes will land */
};

/* The most buffer that one extent can add to a plan. The padding before the first read, which is
 * less than its alignment, comes on top. */
static inline uint64_t stl_extent_bound(uint64_t length, uint64_t alignment, uint64_t gap)
{
    return stl_add_capped(length, 2 * stl_max(alignment, STL_LINE_BYTES) + gap);
}

/* Fills in group->reads and group->count, and returns how many bytes of group->buffer the reads
 * take. Fails with -ENOBUFS if that is more than `room`. Extents that are at most `gap` bytes apart
 * share a read. Sorts the extents. */
int64_t stl_plan_reads(struct stl_read_group *group, uint64_t room, struct stl_extent *extents,
                       size_t count, uint64_t gap, stl_error *err);

#endif
