#include "format/inflated_chunks.h"

#include <stdlib.h>

#include "base/math.h"
#include "chunks/chunks.h"

/* A chunk has the rows of the block shuffle's default block, or a multiple of those. */
#define BLOCK_BYTES STL_MIB
#define MOST_CHUNKS 16384

struct inflated_chunks {
    struct stl_chunks base;
    const struct stl_source *source; /* that owns this */
    struct stl_file_region region;
    uint64_t offset;                 /* of the first row, once inflated */
    struct stl_inflate_mark **marks; /* of each chunk's start and of the end; NULL until prepared */
};

/* The running CRC is kept for gzip too, so that each chunk can be checked against the next mark. */
static int open_input(const struct inflated_chunks *chunks, struct stl_handle *file,
                      struct stl_input *input, stl_error *err)
{
    *input = (struct stl_input){
        .label = chunks->base.label, .file = file, .region = chunks->region, .keeps_crc = true};
    return stl_source_open_handle(chunks->source, file, err);
}

static uint64_t start_of(const struct inflated_chunks *chunks, uint64_t index)
{
    const struct stl_grid *grid = &chunks->base.grid;
    return chunks->offset + stl_min(index * grid->chunk_bytes, grid->bytes);
}

static void clear(struct stl_chunks *base)
{
    struct inflated_chunks *chunks = (struct inflated_chunks *)base;
    for (uint64_t i = 0; chunks->marks && i <= base->grid.count; i++)
        stl_inflate_mark_destroy(chunks->marks[i]);
    free((void *)chunks->marks);
    chunks->marks = NULL;
}

static int prepare(struct stl_chunks *base, stl_error *err)
{
    struct inflated_chunks *chunks = (struct inflated_chunks *)base;
    if (chunks->marks)
        return 0;
    struct stl_handle file;
    struct stl_input input;
    int rc = open_input(chunks, &file, &input, err);
    if (rc < 0)
        return rc;
    /* The marks appear only once they are complete, since another thread may fork meanwhile. */
    struct inflated_chunks draft = *chunks;
    draft.marks =
        (struct stl_inflate_mark **)calloc(base->grid.count + 1, sizeof(struct stl_inflate_mark *));
    rc = draft.marks ? 0 : stl_fail_memory(err);
    for (uint64_t i = 0; rc == 0 && i <= base->grid.count; i++)
        rc = stl_input_mark(&input, start_of(chunks, i), &draft.marks[i], err);
    if (rc == 0)
        rc = stl_input_verify(&input, err);
    stl_input_close(&input);
    stl_handle_close(&file);
    if (rc < 0)
        clear(&draft.base);
    chunks->marks = draft.marks;
    return rc;
}

static int decode(struct stl_chunk_task *task, stl_error *err)
{
    const struct inflated_chunks *chunks = (const struct inflated_chunks *)task->chunks;
    struct stl_handle file;
    struct stl_input input;
    const int rc = open_input(chunks, &file, &input, err);
    if (rc < 0)
        return rc;
    const int64_t read = stl_input_read_between(&input, chunks->marks[task->index],
                                                chunks->marks[task->index + 1], task->out, err);
    stl_input_close(&input);
    stl_handle_close(&file);
    task->bytes_read += read < 0 ? 0 : (uint64_t)read;
    task->requests++;
    return read < 0 ? (int)read : 0;
}

int stl_offer_inflated_chunks(struct stl_source *source, const struct stl_tensor *tensor,
                              const char *label, stl_error *err)
{
    static const struct stl_chunks_ops ops = {.decode = decode, .prepare = prepare, .clear = clear};
    if (tensor->bytes <= BLOCK_BYTES)
        return 0;
    struct inflated_chunks *chunks = stl_chunks_allocate(sizeof *chunks, &ops, label);
    if (!chunks)
        return stl_fail_memory(err);
    /* A tar archive's rows are not evenly spaced, and it counts none here. */
    const uint64_t row_bytes = stl_div_up(tensor->bytes, stl_max(tensor->rows, 1));
    const uint64_t block =
        row_bytes < BLOCK_BYTES ? BLOCK_BYTES / row_bytes * row_bytes : BLOCK_BYTES;
    const uint64_t bytes = block * stl_div_up(tensor->bytes / block, MOST_CHUNKS);
    struct stl_chunks *base = &chunks->base;
    stl_grid_init(&base->grid, &tensor->bytes, &bytes, NULL, 1, 1);
    base->most_decoded_bytes = bytes;
    base->half_bytes = stl_align_up(bytes, 4 * STL_KIB);
    base->index_bytes += (base->grid.count + 1) * STL_INFLATE_MARK_BYTES;
    base->is_remote = source->object;
    base->blocking_reads = source->object ? 16 : 0;
    chunks->source = source;
    chunks->region = tensor->layout.region;
    chunks->offset = tensor->layout.offset;
    stl_source_set_chunks(source, base);
    return 0;
}
