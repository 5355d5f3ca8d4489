/* A chunk queue makes large reads for a cache that keeps only a few rows of each. The reads land in
 * a ring of buffers, from which the cache copies its rows. Chunks are finished in order. */
#ifndef STL_CACHE_CHUNKS_H
#define STL_CACHE_CHUNKS_H

#include "cache/cache.h"

#define STL_MAX_CHUNKS 24

struct stl_chunk_sizes {
    uint64_t count; /* of buffers, at most STL_MAX_CHUNKS */
    uint64_t bytes; /* of each */
    uint64_t units; /* the most in one chunk */
};

struct stl_chunk {
    struct stl_read_group reads;
    size_t count;        /* of the units that the cache wants from it */
    uint64_t *addresses; /* of each of those in the buffer, with its byte order mark */
    uint64_t *tags;      /* two numbers for each, which are the cache's to use */
};

struct stl_chunk_queue {
    const struct stl_cache_setting *setting;
    struct stl_chunk_sizes sizes;
    uint8_t *buffers;
    uint64_t *lists;
    struct stl_extent *extents; /* of the chunk that is being described */
    struct stl_chunk chunks[STL_MAX_CHUNKS];
    uint64_t submitted;
    uint64_t finished;
};

/* Cuts about `bytes` into `count` buffers that suit the track. `units` is 0 if a buffer is too
 * small for one. */
struct stl_chunk_sizes stl_chunk_sizes_for(const struct stl_track *track, uint64_t bytes,
                                           uint64_t count);

/* The memory that a queue of these sizes takes. */
uint64_t stl_chunk_queue_bytes(struct stl_chunk_sizes sizes);

/* Readies a zeroed queue. Clear it afterwards, on failure too. */
int stl_chunk_queue_init(struct stl_chunk_queue *queue, const struct stl_cache_setting *setting,
                         struct stl_chunk_sizes sizes, stl_error *err);
void stl_chunk_queue_clear(struct stl_chunk_queue *queue);

static inline bool stl_chunk_queue_is_full(const struct stl_chunk_queue *queue)
{
    return queue->submitted - queue->finished == queue->sizes.count;
}

/* Empties and returns the chunk that will be submitted next. The queue must not be full. */
struct stl_chunk *stl_chunk_queue_begin(struct stl_chunk_queue *queue);

/* Adds a unit of the track to that chunk, which must have room for it. */
void stl_chunk_queue_add(struct stl_chunk_queue *queue, uint64_t unit, uint64_t first_tag,
                         uint64_t second_tag);

/* Plans and queues the reads of that chunk. It reads across a gap if that costs less than another
 * request. Returns -ENOBUFS, and queues nothing, if the units do not fit the buffer. */
int stl_chunk_queue_submit(struct stl_chunk_queue *queue, stl_error *err);

/* Takes the oldest chunk if its reads are done, and else returns NULL. The chunk stays valid until
 * the next stl_chunk_queue_begin. */
const struct stl_chunk *stl_chunk_queue_take(struct stl_chunk_queue *queue);

#endif
