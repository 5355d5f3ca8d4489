/* Where a shard's bytes are: in a file, in the caller's memory, or in memory once decoded. */
#ifndef STL_ARRAY_SOURCE_H
#define STL_ARRAY_SOURCE_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "array/type.h"

struct stl_source;

/* Writes the source's `bytes` bytes of row-major rows to `out`, reading the file at `fd`, in a few
 * MiB of working memory. */
typedef int (*stl_decode_fn)(const struct stl_source *source, int fd, uint8_t *out, stl_error *err);

/* Constant once an array refers to it, but for the last four members. */
struct stl_source {
    char *name;         /* as the user wrote it, for messages */
    char *path;         /* absolute; NULL for the caller's memory */
    struct stat status; /* at opening */
    uint64_t birth;     /* when the file was made, in nanoseconds; 0 if that is not told */
    uint64_t bytes;     /* of the file, of the memory, or of the decoded rows */
    struct stl_type type;
    uint64_t head_offset; /* 0, or where a zip member begins */
    uint8_t head[512];    /* the bytes there at opening, */
    size_t header_bytes;  /* and how many of them say what the rows are */

    stl_decode_fn decode; /* NULL where rows are read in place */
    void *decode_context; /* owned; freed by free() */
    char *decode_advice;  /* owned: the command that rewrites the file to be read in place */

    atomic_uint references;
    _Atomic pid_t lock_user; /* the process that last took decode_lock */
    pthread_mutex_t decode_lock;
    const uint8_t *data; /* the rows in memory; set once, under decode_lock */
};

/* A source for the file that is open at `fd`. The caller fills in the type, and for a file that
 * needs decoding `bytes` and the decode members. */
int stl_source_from_file(struct stl_source **out, const char *name, int fd, uint64_t head_offset,
                         stl_error *err);
int stl_source_from_memory(struct stl_source **out, const void *data, uint64_t bytes,
                           stl_error *err);

struct stl_source *stl_source_retain(struct stl_source *source);
void stl_source_release(struct stl_source *source);

static inline bool stl_source_in_memory(const struct stl_source *source)
{
    return !source->path || source->decode;
}

/* An order in which two sources are equal only if an offset means the same byte in both. */
int stl_source_compare(const struct stl_source *a, const struct stl_source *b);

/* Opens the file again with further `flags`, and returns the descriptor. Refuses a file that has
 * been replaced or cut short, or whose header is no longer the one that was parsed. */
int stl_source_reopen(const struct stl_source *source, int flags, stl_error *err);

/* Makes `data` valid for a source in memory, decoding it the first time. */
int stl_source_load(struct stl_source *source, stl_error *err);

#endif
