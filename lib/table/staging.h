/* Pinned buffers that carry the host ids and rows of a table's calls to and from the GPU. With
 * them, the caller may reuse its own memory as soon as a call returns. */
#ifndef STL_TABLE_STAGING_H
#define STL_TABLE_STAGING_H

#include "table/packer.h"

/* This many calls with host buffers may be pending before one has to wait. */
#define STL_STAGING_BUFFERS 8

/* What one pending call keeps on the host. */
struct stl_staging_buffer {
    uint8_t *memory;
    uint64_t bytes;
    void *released; /* an event, which happens when the call no longer needs the buffer */
    struct stl_packing packing;
};

/* A zeroed struct is an empty ring. It belongs to its table's lock. */
struct stl_staging_ring {
    struct stl_staging_buffer buffers[STL_STAGING_BUFFERS];
    uint64_t latest; /* counts up; the latest call has the buffer at this number modulo the size */
};

/* Gives a free buffer of at least `bytes`, and waits for one if all are in use. */
int stl_staging_take(struct stl_staging_ring *ring, struct stl_staging_buffer **out,
                     struct stl_device *device, uint64_t bytes, stl_error *err);

void stl_staging_clear(struct stl_staging_ring *ring, struct stl_device *device);

#endif
