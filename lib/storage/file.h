/* The files that a loader reads, and how each can be read. */
#ifndef STL_STORAGE_FILE_H
#define STL_STORAGE_FILE_H

#include "storage/source.h"

struct stl_file {
    struct stl_source *source;       /* the loader's fields keep it alive */
    const struct stl_chunks *chunks; /* set if this loader decodes the rows chunk by chunk */
    uint64_t alignment; /* of a read's offset, length and buffer; 1 if there is no rule */
    bool is_remote;     /* read from a server */
    bool direct;        /* read with O_DIRECT, past the page cache */

    /* These belong to descriptors.c. */
    _Atomic uint32_t references; /* 0 while closed; else 1, plus the reads in flight */
    int fd;
    uint32_t slot; /* its place in the list of open files */
};

/* One file for each distinct source, in the order of stl_source_compare. */
struct stl_files {
    struct stl_file *all;
    size_t count;
};

/* Sorts `sources`, which may have repeats, and makes the files. Opens none of them. */
int stl_files_init(struct stl_files *files, struct stl_source **sources, size_t count,
                   stl_error *err);
void stl_files_clear(struct stl_files *files);

static inline bool stl_file_in_memory(const struct stl_file *file)
{
    return stl_source_in_memory(file->source) && !file->chunks;
}

bool stl_files_have_chunks(const struct stl_files *files);

struct stl_file *stl_files_find(const struct stl_files *files, const struct stl_source *source);

/* The host memory that describes the files and their sources. Decoded rows are not included. */
uint64_t stl_files_memory_bytes(const struct stl_files *files);

/* Decodes those of the files that must be decoded into memory, several at once. */
int stl_files_load(const struct stl_files *files, stl_error *err);

/* How many bytes could be read in the time that one more request takes. It is 0 for a file that is
 * not remote, where a request costs at most a few pages. */
uint64_t stl_file_request_cost(const struct stl_file *file);

/* ---- probe.c ---- */

/* Checks that a local file is still the one that was opened, and sets `direct` and `alignment`. If
 * the file system refuses O_DIRECT, the file is read through the page cache. */
int stl_file_prepare(struct stl_file *file, bool try_direct, stl_error *err);

/* Reads one byte, and returns whether it came from the page cache. */
bool stl_reads_from_page_cache(int fd, uint64_t offset);

/* Whether at least three quarters of a sample of the local files' bytes are in the page cache. */
bool stl_files_are_cached(const struct stl_files *files);

/* How many reads to keep in flight, at most STL_QUEUE_DEPTH. Tests pass a folder as `root` to stand
 * for "/"; other callers pass "". */
size_t stl_files_depth(const struct stl_files *files, const char *root);

#endif
