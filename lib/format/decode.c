#include "format/decode.h"

#include <stdlib.h>

#include "format/bounds.h"
#include "format/inflated_chunks.h"

#define REMOTE_ADVICE "upload it again, row-major and with no compression"

#define TILE_BYTES (2 * STL_MIB)
/* A tile has at least this many columns where it can, so that its part of each output row fills
 * whole cache lines. */
#define TILE_COLUMNS 64

/* A source's decode_context. */
struct decoding {
    struct stl_tensor_layout layout;
    uint64_t rows;
    char label[];
};

/* Turns a column-major tensor into rows. The input is a series of columns, each holding one element
 * of every row. It is read in tiles: some rows of some columns. */
struct transposer {
    struct stl_input *input;
    const struct stl_tensor_layout *layout;
    uint64_t item_bytes;
    uint64_t rows;
    uint64_t columns;
    uint8_t *out;
    uint8_t *tile;
};

/* The byte offset, within an output row, of the element that `column` holds. Columns are numbered
 * with the row's first axis varying fastest, and output rows have their last axis varying fastest.
 */
static uint64_t offset_in_row(const struct transposer *transposer, uint64_t column)
{
    uint64_t place = 0;
    for (uint32_t axis = 1; axis < transposer->layout->rank; axis++) {
        uint64_t length = transposer->layout->shape[axis];
        place = place * length + column % length;
        column /= length;
    }
    return place * transposer->item_bytes;
}

static uint64_t offset_in_input(const struct transposer *transposer, uint64_t row, uint64_t column)
{
    return transposer->layout->offset +
           (column * transposer->layout->shape[0] + row) * transposer->item_bytes;
}

/* A memcpy whose common sizes are constants, so that the compiler turns it into one move. */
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

/* Reads `rows` rows of `columns` columns, from (`row`, `column`) on, and writes each element to its
 * place in the output. */
static int transpose_tile(const struct transposer *transposer, uint64_t row, uint64_t rows,
                          uint64_t column, uint64_t columns, stl_error *err)
{
    const uint64_t item = transposer->item_bytes, row_bytes = transposer->columns * item;
    uint8_t *out = transposer->out + row * row_bytes;
    if (item > TILE_BYTES)
        return stl_input_read(transposer->input, offset_in_input(transposer, row, column),
                              out + offset_in_row(transposer, column), item, err);

    /* Whole columns are neighbours in the file, so one read brings them all. */
    const uint64_t column_bytes = rows * item,
                   columns_per_read = rows == transposer->layout->shape[0] ? columns : 1;
    for (uint64_t c = 0; c < columns; c += columns_per_read) {
        int rc = stl_input_read(transposer->input, offset_in_input(transposer, row, column + c),
                                transposer->tile + c * column_bytes,
                                columns_per_read * column_bytes, err);
        if (rc < 0)
            return rc;
    }
    for (uint64_t first = 0; first < columns; first += TILE_COLUMNS) {
        uint64_t offsets[TILE_COLUMNS], count = stl_min(TILE_COLUMNS, columns - first);
        for (uint64_t c = 0; c < count; c++)
            offsets[c] = offset_in_row(transposer, column + first + c);
        for (uint64_t r = 0; r < rows; r++)
            for (uint64_t c = 0; c < count; c++)
                copy_item(out + r * row_bytes + offsets[c],
                          transposer->tile + (first + c) * column_bytes + r * item, item);
    }
    return 0;
}

/* Chooses a tile shape that fits TILE_BYTES, and transposes the tensor tile by tile. */
static int transpose(struct transposer *transposer, stl_error *err)
{
    if (!transposer->rows || !transposer->columns)
        return 0;
    const uint64_t capacity = stl_max(TILE_BYTES / transposer->item_bytes, 1);
    /* A compressed or remote input is best read in order, so its tiles cannot hold parts of several
     * columns. */
    const bool in_order = transposer->layout->region.compression != STL_UNCOMPRESSED ||
                          transposer->input->file->object;
    const uint64_t fewest_columns = in_order ? 1 : stl_min(transposer->columns, TILE_COLUMNS);
    const uint64_t tile_rows = stl_clamp(capacity / fewest_columns, 1, transposer->rows);
    const uint64_t tile_columns =
        tile_rows == transposer->rows ? capacity / tile_rows : stl_min(fewest_columns, capacity);
    transposer->tile = malloc(
        stl_min(TILE_BYTES, transposer->rows * transposer->columns * transposer->item_bytes));
    int rc = transposer->tile ? 0 : stl_fail_memory(err);
    for (uint64_t column = 0; rc == 0 && column < transposer->columns; column += tile_columns)
        for (uint64_t row = 0; rc == 0 && row < transposer->rows; row += tile_rows)
            rc = transpose_tile(transposer, row, stl_min(tile_rows, transposer->rows - row), column,
                                stl_min(tile_columns, transposer->columns - column), err);
    free(transposer->tile);
    return rc;
}

/* The stl_decode_fn of every source: inflates or transposes its rows, and checks the CRC. */
static int decode_tensor(const struct stl_source *source, struct stl_handle *file, uint8_t *out,
                         stl_error *err)
{
    const struct decoding *decoding = source->decode_context;
    const struct stl_tensor_layout *layout = &decoding->layout;
    struct stl_input input = {.label = decoding->label, .file = file, .region = layout->region};
    int rc;
    if (layout->column_major) {
        struct transposer transposer = {.input = &input,
                                        .layout = layout,
                                        .item_bytes = source->type.bytes,
                                        .rows = decoding->rows,
                                        .out = out};
        stl_product(layout->shape + 1, layout->rank - 1, &transposer.columns);
        rc = transpose(&transposer, err);
    } else {
        rc = stl_input_read(&input, layout->offset, out, source->bytes, err);
    }
    if (rc == 0)
        rc = stl_input_verify(&input, err);
    stl_input_close(&input);
    return rc;
}

int stl_set_up_decoding(struct stl_source *source, const struct stl_tensor *tensor, stl_error *err)
{
    const struct stl_label label = stl_label_tensor(source->name, tensor->key);
    size_t label_bytes = strlen(label.text) + 1;
    struct decoding *decoding = malloc(sizeof *decoding + label_bytes);
    source->decode_context = decoding;
    source->decode_advice =
        source->object ? strdup(REMOTE_ADVICE) : stl_rewrite_command(source->name, tensor);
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
    source->decode = decode_tensor;
    source->bytes = tensor->bytes;
    return tensor->layout.column_major ? 0
                                       : stl_offer_inflated_chunks(source, tensor, label.text, err);
}
