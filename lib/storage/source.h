/* A source is where a shard's bytes are: in a local or remote file, in a set of files, in the
 * caller's memory, or in memory once they have been decoded from a file, or in chunks that a loader
 * decodes as it goes. Arrays and their views share a source by counting references. */
#ifndef STL_STORAGE_SOURCE_H
#define STL_STORAGE_SOURCE_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/type.h"
#include "storage/handle.h"
#include "storage/process_lock.h"

struct stl_chunks;
struct stl_file_set;
struct stl_paths;
struct stl_source;

/* Reads the source's file, and writes source->bytes bytes of row-major rows to `out`. It may use a
 * few MiB of working memory. */
typedef int (*stl_decode_fn)(const struct stl_source *source, struct stl_handle *file, uint8_t *out,
                             stl_error *err);

/* Constant once an array refers to it, except for the last three members. A dataset may have
 * hundreds of thousands of shards, so this holds checksums of a file's start instead of a copy. */
struct stl_source {
    const char *name; /* as the user wrote it, for messages */
    const char *path; /* absolute, or a remote file's `name`; NULL for the caller's memory */
    struct stl_object *object;       /* of a remote file, or NULL; one reference */
    struct stl_file_set *set;        /* owned, or NULL; `path` is then only a name */
    struct stl_file_version version; /* when it was opened */
    uint64_t bytes;                  /* of the file, of the memory, or of the decoded rows */
    struct stl_type type;

    /* The head is up to 512 bytes from the start of the file, or of a zip member. The header is the
     * part of the head that lies before the rows. Their CRCs show whether the file has changed. */
    uint64_t head_offset;
    uint16_t head_bytes;
    uint16_t header_bytes;
    uint32_t head_crc;
    uint32_t header_crc;
    uint32_t first_rows_crc; /* of up to 512 bytes; tells shards with equal headers apart */

    bool owns_data;       /* it frees `data`, as a source that decodes also does */
    stl_decode_fn decode; /* NULL if rows are read where they lie */
    void *decode_context; /* owned; freed with free() */
    char *decode_advice;  /* owned: a command that rewrites the file to need no decoding */

    /* Owned, or NULL; see chunks/chunks.h. A source that also has `decode` uses these only in a
     * loader whose budget cannot hold all its rows. */
    struct stl_chunks *chunks;
    void (*destroy_chunks)(struct stl_chunks *chunks);

    atomic_uint references;
    struct stl_process_lock decode_lock;
    const uint8_t *data; /* the rows in memory; set once */
};

/* Makes a source for an open file, whose header lies from `header_start` to `header_end`. The
 * caller fills in the type. For a file that needs decoding, it also sets `bytes` and the decode
 * members. */
int stl_source_from_file(struct stl_source **out, struct stl_handle *file, uint64_t header_start,
                         uint64_t header_end, stl_error *err);
int stl_source_from_memory(struct stl_source **out, const void *data, uint64_t bytes,
                           stl_error *err);
/* Makes a source with no path and no bytes. */
int stl_source_from_name(struct stl_source **out, const char *name, stl_error *err);

/* Makes a source of uint8 for a set of files. Takes over the paths and leaves the list empty, on
 * failure too. */
int stl_source_from_files(struct stl_source **out, const char *name, struct stl_paths *paths,
                          stl_error *err);

/* Makes a source of int64 in memory. Takes over `labels`, which came from malloc, on failure too.
 * NULL is reported as a lack of memory. */
int stl_source_from_labels(struct stl_source **out, const char *name, int64_t *labels,
                           uint64_t count, stl_error *err);

struct stl_source *stl_source_retain(struct stl_source *source);
void stl_source_release(struct stl_source *source);

/* Whether rows come from `data`, once stl_source_load has run, instead of from reads. */
static inline bool stl_source_in_memory(const struct stl_source *source)
{
    return (!source->path && !source->chunks) || source->decode;
}

/* Whether rows are always decoded chunk by chunk. */
static inline bool stl_source_is_chunked(const struct stl_source *source)
{
    return source->chunks && !source->decode;
}

/* Whether rows are read from a server. */
static inline bool stl_source_is_remote(const struct stl_source *source)
{
    return source->object && !source->decode;
}

/* Whether rows are read from one file on this machine. */
static inline bool stl_source_is_local(const struct stl_source *source)
{
    return !source->object && !source->set && !source->chunks && !stl_source_in_memory(source);
}

/* The host memory that describes the source. Its rows are not included. */
uint64_t stl_source_memory_bytes(const struct stl_source *source);

/* Orders sources, as qsort wants. Two are equal only if an offset means the same byte in both. */
int stl_source_compare(const struct stl_source *a, const struct stl_source *b);

/* Opens a local file again with further `flags`, and returns the descriptor. Refuses a file that
 * has been replaced or cut short, or whose header is no longer the one that was parsed. */
int stl_source_reopen(const struct stl_source *source, int flags, stl_error *err);

/* Opens a local or remote file again, in the same way. After success the caller closes it. */
int stl_source_open_handle(const struct stl_source *source, struct stl_handle *handle,
                           stl_error *err);

/* Makes `data` valid for a source in memory. The first call decodes the file, and others wait. */
int stl_source_load(struct stl_source *source, stl_error *err);

#endif
