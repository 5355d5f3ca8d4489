/* A pool of buffers for chunks. Large ones are reused, because fresh pages cost about as much as
 * decoding into them. */
#ifndef STL_CHUNKS_BUFFERS_H
#define STL_CHUNKS_BUFFERS_H

#include <stdbool.h>

#include "stloader.h"

struct stl_chunk_buffer {
    uint8_t *data;
    uint64_t bytes; /* that it counts as */
};

struct stl_idle_buffer;

struct stl_buffer_pool {
    uint64_t limit; /* idle buffers are freed to stay below this */
    uint64_t used_bytes;
    uint64_t idle_bytes;
    struct stl_idle_buffer *idle; /* the one given back last comes first */
};

/* What a buffer of at least `bytes` counts as. */
uint64_t stl_buffer_size(uint64_t bytes);

int stl_buffer_take(struct stl_buffer_pool *pool, struct stl_chunk_buffer *buffer, uint64_t bytes,
                    stl_error *err);

/* Takes a buffer back, and zeroes it. It may be zeroed already. */
void stl_buffer_give(struct stl_buffer_pool *pool, struct stl_chunk_buffer *buffer);

/* Frees the idle buffers. */
void stl_buffer_pool_clear(struct stl_buffer_pool *pool);

#endif
