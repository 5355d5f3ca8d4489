/* Describes a source whose rows are stored in chunks: where each lies, and how it is decoded. The
 * source's bytes are the decoded rows in row-major order, so views, caches and orders treat it as
 * they do a file. A description is constant once an array refers to it. */
#ifndef STL_CHUNKS_CHUNKS_H
#define STL_CHUNKS_CHUNKS_H

#include "chunks/grid.h"
#include "chunks/unpack.h"
#include "storage/source.h"

/* The limit for one chunk, stored or decoded. */
#define STL_MAX_CHUNK_BYTES (UINT64_C(64) << 30)

/* A chunk is made from at most this many stretches of files. */
#define STL_MAX_CHUNK_EXTENTS 2

struct stl_chunk_extent {
    size_t file; /* an index into the description's files */
    uint64_t offset;
    uint64_t bytes;
};

/* One decoding of one chunk. */
struct stl_chunk_task {
    const struct stl_chunks *chunks;
    uint64_t index;
    const uint8_t *stored[STL_MAX_CHUNK_EXTENTS]; /* the bytes of its extents */
    uint8_t *out;

    /* Two halves of working memory, each of chunks->half_bytes. `out` may be the first. */
    uint8_t *halves[2];
    stl_io io; /* how the loader was told to read */
    const atomic_bool *cancelled;
    uint64_t bytes_read; /* by the task itself, and in how many requests */
    uint64_t requests;
};

/* What differs between the kinds of description. Only `decode` is required. */
struct stl_chunks_ops {
    /* Lists what the loader reads for a chunk before decoding it, and returns how many those are.
     */
    size_t (*locate)(const struct stl_chunks *, uint64_t index, struct stl_chunk_extent *extents);
    int (*decode)(struct stl_chunk_task *task, stl_error *err);
    /* For chunks that are not kept as rows: these replace stl_grid_chunk_bytes and stl_grid_copy.
     */
    uint64_t (*decoded_bytes)(const struct stl_chunks *, uint64_t index);
    void (*copy)(const struct stl_chunks *, uint64_t index, const uint8_t *decoded,
                 struct stl_range bytes, uint8_t *out);
    /* Runs when a loader starts, with the source's decode_lock held. */
    int (*prepare)(struct stl_chunks *, stl_error *err);
    /* Releases what the kind's own struct refers to. */
    void (*clear)(struct stl_chunks *);
};

/* The first member of each kind's own struct. */
struct stl_chunks {
    const struct stl_chunks_ops *ops;
    struct stl_grid grid;
    char *label; /* owned; such as: "x" in "data.h5" */
    char *note;  /* owned; for the explanation; may be NULL */

    struct stl_source **files; /* owned; one reference each */
    size_t file_count;

    uint64_t alignment;          /* of the reads of the rows */
    uint64_t most_stored_bytes;  /* of one chunk's extents */
    uint64_t most_decoded_bytes; /* of one chunk */
    uint64_t half_bytes;         /* see stl_chunk_task */
    uint64_t index_bytes;        /* of host memory that the description takes */
    uint32_t blocking_reads;     /* how many to have under way, if `decode` waits for storage */
    bool is_remote;
    bool is_nested; /* its files may themselves be in chunks */
};

/* Allocates a zeroed description of `bytes`. Returns NULL if memory runs out. */
void *stl_chunks_allocate(size_t bytes, const struct stl_chunks_ops *ops, const char *label);
void stl_chunks_destroy(struct stl_chunks *chunks);

/* Makes a source of the rows. It takes over the description, on failure too. The caller fills in
 * the type. */
int stl_source_from_chunks(struct stl_source **out, const char *name, struct stl_chunks *chunks,
                           stl_error *err);

/* Gives a description to a source, which takes it over. */
void stl_source_set_chunks(struct stl_source *source, struct stl_chunks *chunks);

static inline uint64_t stl_chunk_decoded_bytes(const struct stl_chunks *chunks, uint64_t index)
{
    return chunks->ops->decoded_bytes ? chunks->ops->decoded_bytes(chunks, index)
                                      : stl_grid_chunk_bytes(&chunks->grid, index);
}

/* The bytes of rows in a typical chunk. */
uint64_t stl_chunks_typical_bytes(const struct stl_chunks *chunks);

/* Readies a source's chunks for decoding. The first call does the work, and others wait. */
int stl_source_prepare_chunks(struct stl_source *source, stl_error *err);

#endif
