/* The ring is pinned memory that holds each part's lists, and the rows that no cache had. Space is
 * given back in the order in which it was taken. It belongs to the reader thread. */
#ifndef STL_LOADER_RING_H
#define STL_LOADER_RING_H

#include <stddef.h>

#include "base/math.h"

#define STL_RING_ALIGNMENT 128

/* `head` and `tail` count bytes since the start, and never wrap. */
struct stl_ring {
    uint8_t *memory;
    uint64_t bytes;
    uint64_t head; /* the end of what is taken */
    uint64_t tail; /* the end of what has been given back */
};

/* Finds `bytes` contiguous free bytes, or returns NULL. It skips the end of the memory if that is
 * too short. The bytes stay free until stl_ring_take. */
static inline uint8_t *stl_ring_reserve(struct stl_ring *ring, uint64_t bytes)
{
    const uint64_t to_end = ring->bytes - ring->head % ring->bytes;
    const uint64_t start = ring->head + (bytes > to_end ? to_end : 0);
    if (ring->tail == ring->head)
        ring->tail = start;
    else if (start + bytes - ring->tail > ring->bytes)
        return NULL;
    ring->head = start;
    return ring->memory + start % ring->bytes;
}

/* Takes the first `bytes` of what was reserved. Returns the mark for stl_ring_give_back. */
static inline uint64_t stl_ring_take(struct stl_ring *ring, uint64_t bytes)
{
    return ring->head += stl_align_up(bytes, STL_RING_ALIGNMENT);
}

/* Frees everything that was taken up to the mark. */
static inline void stl_ring_give_back(struct stl_ring *ring, uint64_t mark)
{
    ring->tail = stl_max(ring->tail, mark);
}

#endif
