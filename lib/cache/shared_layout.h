/* Where the rows of a track lie in a copy that several processes share.
 *
 * The copy is cut into segments, each of which one process fills. A segment holds spans, which are
 * ranges of the files' bytes. Every process works the layout out for itself, and gets the same one
 * whether it reads directly or through the page cache. */
#ifndef STL_CACHE_SHARED_LAYOUT_H
#define STL_CACHE_SHARED_LAYOUT_H

#include "array/track.h"
#include "cache/shared_memory.h"
#include "run_table.h"

/* Spans begin at multiples of this, in the file and in the copy. That suits direct reads. */
#define STL_SPAN_ALIGNMENT 4096

struct stl_span {
    struct stl_file *file;
    uint64_t offset; /* in the file */
    uint64_t bytes;
    uint64_t position; /* in the copy */
};

/* A segment's spans and runs end where those of the next segment begin. */
struct stl_shared_segment {
    size_t first_span;
    size_t first_run;
};

struct stl_shared_layout {
    uint64_t segment_bytes; /* segment i begins at i * segment_bytes */
    uint64_t bytes;         /* up to the end of the last span */
    size_t segment_count;
    size_t span_count;
    size_t run_count;
    struct stl_shared_segment *segments; /* one more than the count, to mark the end */
    struct stl_span *spans;
    struct stl_run *runs; /* likewise one more; their addresses count from the copy's start */
};

struct stl_layout_limits {
    uint64_t bytes;      /* of the copy and the layout's lists together */
    uint64_t list_bytes; /* of the lists alone, which are not shared */
};

/* Lays out all rows of a track that has some. Fails if that would exceed a limit. Clear the layout
 * afterwards, on failure too. */
int stl_shared_layout_plan(struct stl_shared_layout *layout, const struct stl_track *track,
                           struct stl_layout_limits limits, stl_error *err);
void stl_shared_layout_clear(struct stl_shared_layout *layout);

/* The memory that the layout's lists take in each process. */
uint64_t stl_shared_layout_list_bytes(const struct stl_shared_layout *layout);

/* The bytes of a segment that its spans use, from its start. */
uint64_t stl_shared_segment_bytes(const struct stl_shared_layout *layout, size_t segment);

/* Lists the reads that fill a segment, in a group whose buffer is that segment. */
int stl_shared_segment_plan_reads(const struct stl_shared_layout *layout, size_t segment,
                                  struct stl_read_group *group, stl_error *err);

/* shared_key.c: makes the key of the copy that has this layout and the files' present contents. It
 * may wait a moment for a file that has just been written. */
int stl_shared_key_make(struct stl_shared_key *key, const struct stl_shared_layout *layout,
                        const struct stl_track *track, stl_error *err);

#endif
