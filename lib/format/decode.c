#include "format/decode.h"

#include <stdlib.h>

#include "format/bounds.h"

#define TILE_BYTES (2 * STL_MIB)
/* Enough that each row's piece of a tile fills whole cache lines. */
#define TILE_COLUMNS 64

struct decoding {
    struct stl_layout layout;
    uint64_t rows;
    char label[];
};

/* A column-major tensor is stored as columns: each holds one element of every row. */
struct transposer {
    struct stl_stream *stream;
    const struct stl_layout *layout;
    uint64_t item_bytes;
    uint64_t rows;
    uint64_t columns;
    uint8_t *out;
    uint8_t *tile;
};

/* Where a column's element lies in a row-major row. The first axis varies fastest in `column`. */
static uint64_t place_in_row(const struct transposer *job, uint64_t column)
{
    uint64_t place = 0;
    for (uint32_t axis = 1; axis < job->layout->rank; axis++) {
        uint64_t length = job->layout->shape[axis];
        place = place * length + column % length;
        column /= length;
    }
    return place * job->item_bytes;
}

static uint64_t stored_at(const struct transposer *job, uint64_t row, uint64_t column)
{
    return job->layout->offset + (column * job->layout->shape[0] + row) * job->item_bytes;
}

/* The constant sizes let the compiler replace the call by a move. */
static inline void copy_item(uint8_t *to, const uint8_t *from, uint64_t bytes)
{
    if (bytes == 1)
        *to = *from;
    else if (bytes == 2)
        memcpy(to, from, 2);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, bytes);
}

static int move_tile(const struct transposer *job, uint64_t row, uint64_t rows, uint64_t column,
                     uint64_t columns, stl_error *err)
{
    const uint64_t item = job->item_bytes, row_bytes = job->columns * item;
    uint8_t *out = job->out + row * row_bytes;
    if (item > TILE_BYTES)
        return stl_stream_read(job->stream, stored_at(job, row, column),
                               out + place_in_row(job, column), item, err);

    /* Whole columns are neighbours in the file, so one read brings them all. */
    const uint64_t piece = rows * item, together = rows == job->layout->shape[0] ? columns : 1;
    for (uint64_t c = 0; c < columns; c += together) {
        int rc = stl_stream_read(job->stream, stored_at(job, row, column + c),
                                 job->tile + c * piece, together * piece, err);
        if (rc < 0)
            return rc;
    }
    for (uint64_t first = 0; first < columns; first += TILE_COLUMNS) {
        uint64_t places[TILE_COLUMNS], count = stl_min(TILE_COLUMNS, columns - first);
        for (uint64_t c = 0; c < count; c++)
            places[c] = place_in_row(job, column + first + c);
        for (uint64_t r = 0; r < rows; r++)
            for (uint64_t c = 0; c < count; c++)
                copy_item(out + r * row_bytes + places[c],
                          job->tile + (first + c) * piece + r * item, item);
    }
    return 0;
}

static int transpose(struct transposer *job, stl_error *err)
{
    if (!job->rows || !job->columns)
        return 0;
    const uint64_t capacity = stl_max(TILE_BYTES / job->item_bytes, 1);
    /* A compressed stream is read in order, so its tiles cannot hold parts of several columns. */
    const uint64_t least_columns =
        job->layout->extent.packing == STL_PLAIN ? stl_min(job->columns, TILE_COLUMNS) : 1;
    const uint64_t tile_rows = stl_clamp(capacity / least_columns, 1, job->rows);
    const uint64_t tile_columns =
        tile_rows == job->rows ? capacity / tile_rows : stl_min(least_columns, capacity);
    job->tile = malloc(stl_min(TILE_BYTES, job->rows * job->columns * job->item_bytes));
    int rc = job->tile ? 0 : stl_fail_memory(err);
    for (uint64_t column = 0; rc == 0 && column < job->columns; column += tile_columns)
        for (uint64_t row = 0; rc == 0 && row < job->rows; row += tile_rows)
            rc = move_tile(job, row, stl_min(tile_rows, job->rows - row), column,
                           stl_min(tile_columns, job->columns - column), err);
    free(job->tile);
    return rc;
}

static int decode(const struct stl_source *source, int fd, uint8_t *out, stl_error *err)
{
    const struct decoding *decoding = source->decode_context;
    const struct stl_layout *layout = &decoding->layout;
    struct stl_stream stream = {.label = decoding->label, .fd = fd, .extent = layout->extent};
    int rc;
    if (layout->column_major) {
        struct transposer job = {.stream = &stream,
                                 .layout = layout,
                                 .item_bytes = source->type.bytes,
                                 .rows = decoding->rows,
                                 .out = out};
        stl_product(layout->shape + 1, layout->rank - 1, &job.columns);
        rc = transpose(&job, err);
    } else {
        rc = stl_stream_read(&stream, layout->offset, out, source->bytes, err);
    }
    if (rc == 0)
        rc = stl_stream_verify(&stream, err);
    stl_stream_close(&stream);
    return rc;
}

int stl_decode_later(struct stl_source *source, const struct stl_tensor *tensor, stl_error *err)
{
    const struct stl_label label = stl_label_tensor(source->name, tensor->key);
    size_t label_bytes = strlen(label.text) + 1;
    struct decoding *decoding = malloc(sizeof *decoding + label_bytes);
    source->decode_context = decoding;
    source->decode_advice = stl_rewrite_command(source->name, tensor);
    if (!decoding || !source->decode_advice)
        return stl_fail_memory(err);
    if (tensor->bytes > STL_MAX_DECODED)
        return stl_fail_value(err,
                              "%s would be decoded into %s of memory, and the limit is %s; rewrite "
                              "it to be read in place: %s",
                              label.text, BYTES(tensor->bytes), BYTES(STL_MAX_DECODED),
                              source->decode_advice);
    decoding->layout = tensor->layout;
    decoding->rows = tensor->rows;
    memcpy(decoding->label, label.text, label_bytes);
    source->decode = decode;
    source->bytes = tensor->bytes;
    return 0;
}
