/* Fuzzes the decoding of a chunk, and the grid that places its bytes in the rows. */
#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "chunks/codec.h"
#include "chunks/encoded.h"
#include "target.h"

#define HEADER_BYTES 12
#define RANK 3

int decode_chunk(const struct stl_chunks *chunks, uint64_t index, const uint8_t *const *stored,
                 bool into_half, uint8_t *out, stl_error *err)
{
    /* Each buffer is an allocation of its own, so that the sanitizer sees any overrun. */
    struct stl_chunk_task task = {
        chunks,
        index,
        {stored[0], stored[1]},
        .halves = {malloc(chunks->half_bytes), malloc(chunks->half_bytes)}};
    require(task.halves[0] && task.halves[1], "memory");
    task.out = into_half ? task.halves[0] : out;
    const int rc = chunks->ops->decode(&task, err);
    if (rc == 0 && into_half)
        memcpy(out, task.out, stl_chunk_decoded_bytes(chunks, index));
    free(task.halves[0]);
    free(task.halves[1]);
    return rc;
}

/* The header gives up to three codecs, the chunk's size, the shuffle's, and the unpacking. */
static void try_codecs(const uint8_t *header, const uint8_t *data, size_t size)
{
    struct stl_encoded_chunks *chunks = stl_encoded_chunks_create("the input");
    require(chunks && (chunks->table = calloc(1, sizeof *chunks->table)), "memory");
    for (size_t i = 0; i < 3; i++)
        if (stl_codec_name(header[i] % 16U))
            chunks->codecs[chunks->codec_count++] = header[i] % 16U;
    const uint64_t items = 1 + header[3] + 256U * (header[4] % 64U);
    chunks->shuffle_bytes = 1 + header[5] % 16U;
    chunks->item_bytes = 2;
    if (header[6] % 2)
        chunks->unpacking =
            (struct stl_unpacking){STL_FLOAT64, STL_INT16, header[6] & 2, .scale = 3};
    stl_grid_init(&chunks->base.grid, &items, &items, NULL, 1, header[6] % 2 ? 8 : 2);
    stl_error err;
    require(stl_encoded_chunks_finish(chunks, &err) == 0, "the codecs' libraries");
    chunks->table->bytes = size;

    const uint64_t bytes = chunks->base.grid.bytes;
    uint8_t *direct = malloc(bytes), *again = malloc(bytes);
    const uint8_t *stored[] = {data, NULL};
    const int rc = decode_chunk(&chunks->base, 0, stored, false, direct, &err);
    if (rc < 0) {
        require(err.kind == STL_ERROR_VALUE, "an error that blames the chunk");
        check_message(err.message);
    }
    require(rc == decode_chunk(&chunks->base, 0, stored, true, again, &err) &&
                (rc < 0 || !memcmp(direct, again, bytes)),
            "the same result wherever it is written");
    free(direct);
    free(again);
    stl_chunks_destroy(&chunks->base);
}

/* The chunks that are found for some bytes of the rows must fill those exactly once. */
static void try_grid(const uint8_t *header)
{
    uint64_t shape[RANK], chunk_shape[RANK];
    uint32_t order[RANK];
    for (uint32_t i = 0; i < RANK; i++) {
        shape[i] = 1 + header[i] % 8U;
        chunk_shape[i] = 1 + header[RANK + i] % 8U;
        order[i] = (header[6] / 2U + i * (1 + header[6] % 2U)) % RANK;
    }
    struct stl_grid grid;
    stl_grid_init(&grid, shape, chunk_shape, order, RANK, 1 + header[7] % 4U);
    struct stl_range bytes = {(header[8] + 256U * header[9]) % grid.bytes, 0};
    bytes.count = 1 + (header[10] + 256U * header[11]) % (grid.bytes - bytes.first);
    uint8_t *ones = malloc(grid.chunk_bytes), *out = calloc(bytes.count, 1);
    require(ones && out, "memory");
    memset(ones, 1, grid.chunk_bytes);
    const struct stl_range found = stl_grid_find(&grid, bytes);
    uint64_t counted = 0;
    for (uint64_t i = found.first; i < found.first + found.count; i++) {
        counted += stl_grid_count_before(&grid, i, bytes.first + bytes.count) -
                   stl_grid_count_before(&grid, i, bytes.first);
        stl_grid_copy(&grid, i, ones, bytes, out);
    }
    require(counted == bytes.count && !memchr(out, 0, bytes.count), "each byte in one chunk");
    free(ones);
    free(out);
}

void try_chunk(const uint8_t *data, size_t size)
{
    if (size < HEADER_BYTES)
        return;
    try_grid(data);
    try_codecs(data, data + HEADER_BYTES, size - HEADER_BYTES);
}
