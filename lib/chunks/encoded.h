/* The chunks of stl_array_from_chunks. Their elements come from a table of places, from a file each
 * or from the caller's function, and then go through the codecs and the unpacking. */
#ifndef STL_CHUNKS_ENCODED_H
#define STL_CHUNKS_ENCODED_H

#include "chunks/chunk_files.h"
#include "chunks/chunks.h"

struct stl_encoded_chunks {
    struct stl_chunks base;

    /* One of these three is set. */
    stl_chunk_place *table;        /* owned */
    struct stl_chunk_files *names; /* owned */
    stl_chunk_reader read;
    void *context;
    bool calls_server; /* `read` does */

    uint32_t codecs[STL_MAX_CODECS]; /* in the writer's order */
    size_t codec_count;
    uint64_t shuffle_bytes;
    uint64_t item_bytes; /* as stored */
    uint8_t *fill;       /* owned; NULL if an absent chunk is an error */
    struct stl_unpacking unpacking;
};

/* Returns NULL if memory runs out. */
struct stl_encoded_chunks *stl_encoded_chunks_create(const char *label);

/* Once the other members are set: checks the table against the files, loads the codecs, and works
 * out the sizes of the buffers. */
int stl_encoded_chunks_finish(struct stl_encoded_chunks *chunks, stl_error *err);

#endif
