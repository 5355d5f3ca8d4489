/* Chooses how a loader's files are read: by io_uring or by threads, and each local file directly or
 * through the page cache. */
#ifndef STL_STORAGE_IO_CHOICE_H
#define STL_STORAGE_IO_CHOICE_H

#include "storage/queue.h"

/* How the files are read, and the facts that decided it. */
struct stl_io_choice {
    struct stl_engine *engine; /* for the caller to destroy; NULL if every row is in memory */
    size_t depth;              /* the most reads in flight */
    bool uses_io_uring;
    bool cached; /* most of the local data was in the page cache */
    uint32_t direct_files;
    uint32_t buffered_files;
    uint32_t remote_files;
    const struct stl_source *file_set;       /* one of the sets of files, or NULL */
    stl_error uring_refusal;                 /* its code is 0 unless io_uring was refused */
    const struct stl_source *direct_refusal; /* a file that refused O_DIRECT, or NULL */
};

/* Fills in the choice, checks that the local files are unchanged, and sets their modes. Fails if
 * `io` asks for a way of reading that cannot work. */
int stl_choose_io(struct stl_io_choice *choice, struct stl_files *files, stl_io io, stl_error *err);

#endif
