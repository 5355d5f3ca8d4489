/* Guesses the chunks that reads in file order will need next. Such reads ask for only a few MiB at
 * a time, which with large chunks would keep just one thread busy. The guesses reach further with
 * each band that is read in order, so a short read decodes little in vain. */
#ifndef STL_CHUNKS_PREFETCH_H
#define STL_CHUNKS_PREFETCH_H

#include "chunks/entries.h"

/* Of one file. */
struct stl_prefetch_state {
    bool is_read_in_order;
    struct stl_file *follower; /* the file that is read after it, or NULL */
    uint64_t next_band;
    uint64_t streak; /* the bands before that one which were read in order */
};

struct stl_prefetcher {
    struct stl_chunk_entries *entries;
    const struct stl_files *files;
    struct stl_prefetch_state *states; /* owned; for each of the files */
    uint64_t most_bands;               /* for which there is memory */
    uint64_t threads;
};

/* Says that these files, some of which may have no chunks, are read one after another. */
void stl_prefetcher_expect(struct stl_prefetcher *prefetcher, struct stl_file *const *files,
                           size_t count);

/* Call this when a read first asks for a chunk. It may add entries to STL_PREFETCHED. */
void stl_prefetcher_note(struct stl_prefetcher *prefetcher, struct stl_file *file, uint64_t index);

#endif
