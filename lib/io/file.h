/* The files that a loader reads: how each can be read, and a bounded set of open descriptors. */
#ifndef STL_IO_FILE_H
#define STL_IO_FILE_H

#include "array/source.h"

struct stl_file {
    struct stl_source *source; /* the loader's fields keep it alive */
    uint64_t alignment;        /* of a read's offset, length and buffer; 1 unless direct */
    bool direct;
    int fd;         /* -1 while closed; the reader thread's, as is the next */
    uint32_t users; /* reads in flight */
};

struct stl_files {
    struct stl_file *all;
    size_t count;
    struct stl_file **open; /* the reader thread's, as are the rest */
    size_t open_count;
    size_t open_limit;
    size_t next_victim;
};

/* Makes one file for each distinct source. Reorders `sources`. */
int stl_files_init(struct stl_files *files, struct stl_source **sources, size_t count,
                   stl_error *err);
void stl_files_clear(struct stl_files *files);

struct stl_file *stl_files_find(const struct stl_files *files, const struct stl_source *source);

/* Returns the file's descriptor for one read, or -EAGAIN if a read must finish first. The read
 * ends by lowering `users`. */
int stl_files_acquire(struct stl_files *files, struct stl_file *file, stl_error *err);

/* Checks that a file is still the one that was opened, and sets `direct` and `alignment`. A file
 * system that refuses O_DIRECT is no error. */
int stl_file_prepare(struct stl_file *file, bool try_direct, stl_error *err);

/* Whether most of a sample of the files' bytes is in the page cache. */
bool stl_files_are_cached(const struct stl_files *files);

/* How many reads to keep in flight, at most STL_QUEUE_DEPTH. `root` is "" but in tests. */
size_t stl_files_depth(const struct stl_files *files, const char *root);

#endif
