/* A grid says which bytes of an array's row-major rows lie in which chunk, and where in it. The
 * chunks that share their rows form a band. If chunks hold whole rows, each band is one chunk. */
#ifndef STL_CHUNKS_GRID_H
#define STL_CHUNKS_GRID_H

#include "base/range.h"
#include "base/starts.h"
#include "stloader.h"

struct stl_grid_axis {
    uint64_t length;
    uint64_t chunk_length;
    uint64_t chunks;       /* along this axis */
    uint64_t stride;       /* bytes from one index to the next, in the rows */
    uint64_t chunk_stride; /* the same in a decoded chunk */
};

/* The last axis counts bytes. Axes that lie in a chunk as they do in the rows are joined, so chunks
 * of whole rows have only that axis. */
struct stl_grid {
    uint64_t bytes; /* of all rows */
    uint64_t count;
    uint64_t band_chunks;
    uint64_t chunk_bytes;     /* of the largest decoded chunk */
    struct stl_starts starts; /* in bytes, if the chunks differ in size; else zeroed */
    uint32_t rank;
    struct stl_grid_axis axes[STL_MAX_RANK + 1];
};

/* Chunks of one shape. `order` lists a decoded chunk's axes, slowest first, or is NULL. The caller
 * has checked that no size overflows. */
void stl_grid_init(struct stl_grid *grid, const uint64_t *shape, const uint64_t *chunk_shape,
                   const uint32_t *order, uint32_t rank, uint64_t item_bytes);

/* Chunks that lie end to end, and have sizes[i] * `unit_bytes` bytes each. */
int stl_grid_init_uneven(struct stl_grid *grid, const uint64_t *sizes, uint64_t count,
                         uint64_t unit_bytes, stl_error *err);
void stl_grid_clear(struct stl_grid *grid);

/* The size of a decoded chunk, with any part that overhangs the array. */
uint64_t stl_grid_chunk_bytes(const struct stl_grid *grid, uint64_t chunk);

/* The band that holds a byte of the rows. */
uint64_t stl_grid_band_at(const struct stl_grid *grid, uint64_t offset);

/* Chunks among which are all that have one of these bytes. `bytes` is not empty. */
struct stl_range stl_grid_find(const struct stl_grid *grid, struct stl_range bytes);

/* How many of a chunk's bytes lie before an offset in the rows. */
uint64_t stl_grid_count_before(const struct stl_grid *grid, uint64_t chunk, uint64_t offset);

/* Where the chunk begins in the rows if it lies there as it is decoded, and else UINT64_MAX. */
uint64_t stl_grid_plain_start(const struct stl_grid *grid, uint64_t chunk);

/* `out` stands for some bytes of the rows. Copies to it those of them that a decoded chunk has. */
void stl_grid_copy(const struct stl_grid *grid, uint64_t chunk, const uint8_t *decoded,
                   struct stl_range bytes, uint8_t *out);

#endif
