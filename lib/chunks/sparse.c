#include "chunks/sparse.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"

/* These decide where the chunks end, which is part of the block shuffle's order.
 *
 * Rows seldom end where a stored chunk of values does, so each of our chunks needs one more of
 * those than its share. It takes the rows that begin in two of them, as far as these sizes allow.
 */
#define STORED_CHUNKS_AT_ONCE 2
#define LEAST_DENSE_BYTES STL_MIB
#define MOST_DENSE_BYTES (64 * STL_MIB)

struct sparse {
    struct stl_chunks base;
    struct stl_sparse_matrix matrix; /* its offsets are owned */
    uint64_t value_bytes;
    uint64_t column_bytes;
    uint64_t row_bytes;
};

static struct stl_range rows_of(const struct sparse *sparse, uint64_t index)
{
    const struct stl_grid *grid = &sparse->base.grid;
    return (struct stl_range){grid->starts.values[index] / sparse->row_bytes,
                              stl_grid_chunk_bytes(grid, index) / sparse->row_bytes};
}

static struct stl_range entries_of(const struct sparse *sparse, struct stl_range rows)
{
    const int64_t *offsets = sparse->matrix.offsets + rows.first;
    return (struct stl_range){(uint64_t)*offsets, (uint64_t)(offsets[rows.count] - *offsets)};
}

static size_t locate(const struct stl_chunks *base, uint64_t index,
                     struct stl_chunk_extent *extents)
{
    const struct sparse *sparse = (const struct sparse *)base;
    const struct stl_range entries = entries_of(sparse, rows_of(sparse, index));
    const uint64_t offsets[] = {sparse->matrix.values.offset, sparse->matrix.columns.offset};
    const uint64_t bytes[] = {sparse->value_bytes, sparse->column_bytes};
    for (size_t i = 0; i < 2; i++)
        extents[i] = (struct stl_chunk_extent){i, offsets[i] + entries.first * bytes[i],
                                               entries.count * bytes[i]};
    return entries.count ? 2 : 0;
}

/* A decoded chunk is its columns as uint32, and then its values. */
static uint64_t decoded_bytes(const struct stl_chunks *base, uint64_t index)
{
    const struct sparse *sparse = (const struct sparse *)base;
    return entries_of(sparse, rows_of(sparse, index)).count *
           (sizeof(uint32_t) + sparse->value_bytes);
}

static int64_t load_column(const struct sparse *sparse, const uint8_t *columns, uint64_t entry)
{
    int32_t narrow;
    int64_t wide;
    if (sparse->column_bytes == sizeof wide)
        return *(int64_t *)memcpy(&wide, columns + entry * sizeof wide, sizeof wide);
    return *(int32_t *)memcpy(&narrow, columns + entry * sizeof narrow, sizeof narrow);
}

static int decode(struct stl_chunk_task *task, stl_error *err)
{
    const struct sparse *sparse = (const struct sparse *)task->chunks;
    const struct stl_sparse_matrix *matrix = &sparse->matrix;
    const struct stl_range entries = entries_of(sparse, rows_of(sparse, task->index));
    uint32_t *columns = (uint32_t *)task->out;
    for (uint64_t i = 0; i < entries.count; i++) {
        const int64_t column = load_column(sparse, task->stored[1], i);
        columns[i] = (uint32_t)column;
        if ((uint64_t)column >= matrix->width)
            return stl_fail_value(
                err, "%s is damaged: row %zu has an entry in column %" PRId64 " of %" PRIu64,
                sparse->base.label,
                stl_first_above((const uint64_t *)matrix->offsets, matrix->rows + 1,
                                entries.first + i) -
                    1,
                column, matrix->width);
    }
    if (entries.count)
        memcpy(columns + entries.count, task->stored[0], entries.count * sparse->value_bytes);
    return 0;
}

/* Some entries of one row, and the columns of it that `out` stands for. */
struct spreading {
    const uint32_t *columns;
    const uint8_t *values;
    uint64_t count;
    struct stl_range wanted;
    uint8_t *out;
};

#define ADD_ENTRIES(type, operator)                                                                \
    for (uint64_t i = 0; i < row.count; i++) {                                                     \
        const uint64_t place = row.columns[i] - row.wanted.first;                                  \
        type value;                                                                                \
        memcpy(&value, row.values + i * sizeof value, sizeof value);                               \
        if (place < row.wanted.count)                                                              \
            ((type *)row.out)[place] operator value; /* NOLINT(bugprone-macro-parentheses) */      \
    }

/* Signed integers are added as unsigned ones, which gives the same bits and may wrap around. */
static void add_entries(struct spreading row, stl_dtype dtype)
{
    const size_t bytes = stl_dtype_bytes(dtype);
    if (dtype == STL_FLOAT32)
        ADD_ENTRIES(float, +=)
    else if (dtype == STL_FLOAT64)
        ADD_ENTRIES(double, +=)
    else if (dtype == STL_BOOL)
        ADD_ENTRIES(uint8_t, |=)
    else if (bytes == 1)
        ADD_ENTRIES(uint8_t, +=)
    else if (bytes == 2)
        ADD_ENTRIES(uint16_t, +=)
    else if (bytes == 4)
        ADD_ENTRIES(uint32_t, +=)
    else
        ADD_ENTRIES(uint64_t, +=)
}

/* `bytes` and `out` are aligned to whole values. */
static void copy(const struct stl_chunks *base, uint64_t index, const uint8_t *decoded,
                 struct stl_range bytes, uint8_t *out)
{
    const struct sparse *sparse = (const struct sparse *)base;
    const struct stl_range rows = rows_of(sparse, index), all = entries_of(sparse, rows);
    const uint64_t row_bytes = sparse->row_bytes, value_bytes = sparse->value_bytes;
    const uint64_t end = stl_min(bytes.first + bytes.count, (rows.first + rows.count) * row_bytes);
    const uint32_t *columns = (const uint32_t *)decoded;
    const uint8_t *values = (const uint8_t *)(columns + all.count);
    for (uint64_t at = stl_max(bytes.first, rows.first * row_bytes), length; at < end;
         at += length) {
        const struct stl_range entries = entries_of(sparse, (struct stl_range){at / row_bytes, 1});
        const uint64_t skipped = entries.first - all.first;
        length = stl_min(row_bytes - at % row_bytes, end - at);
        add_entries((struct spreading){columns + skipped,
                                       values + skipped * value_bytes,
                                       entries.count,
                                       {at % row_bytes / value_bytes, length / value_bytes},
                                       memset(out + (at - bytes.first), 0, length)},
                    sparse->matrix.values.dtype);
    }
}

static void clear(struct stl_chunks *base)
{
    free((void *)((struct sparse *)base)->matrix.offsets);
}

/* The stored chunk in which a row's values begin. Values that are not in chunks count as having one
 * for each byte. */
static uint64_t stored_chunk_of(const struct sparse *sparse, uint64_t row)
{
    const struct stl_sparse_list *values = &sparse->matrix.values;
    const uint64_t offset = (uint64_t)sparse->matrix.offsets[row] * sparse->value_bytes;
    return stl_source_is_chunked(values->source) && offset < values->source->bytes
               ? stl_grid_band_at(&values->source->chunks->grid, offset)
               : offset;
}

/* Writes the number of rows in each chunk, and returns the number of chunks. */
static uint64_t cut_rows(const struct sparse *sparse, uint64_t *sizes)
{
    uint64_t count = 0, first = 0;
    for (uint64_t row = 1; row <= sparse->matrix.rows; row++) {
        const uint64_t bytes = (row - first) * sparse->row_bytes;
        const uint64_t stored = stored_chunk_of(sparse, row);
        if (row == sparse->matrix.rows || bytes >= MOST_DENSE_BYTES ||
            (bytes >= LEAST_DENSE_BYTES && stored != stored_chunk_of(sparse, row - 1) &&
             stored - stored_chunk_of(sparse, first) >= STORED_CHUNKS_AT_ONCE)) {
            sizes[count++] = row - first;
            first = row;
        }
    }
    return count;
}

static int make_grid(struct sparse *sparse, stl_error *err)
{
    struct stl_chunks *base = &sparse->base;
    const uint64_t total = sparse->matrix.rows * sparse->row_bytes;
    uint64_t *sizes = calloc(total / LEAST_DENSE_BYTES + 1, sizeof *sizes);
    if (!sizes)
        return stl_fail_memory(err);
    const int rc = stl_grid_init_uneven(&base->grid, sizes, total ? cut_rows(sparse, sizes) : 0,
                                        sparse->row_bytes, err);
    free(sizes);
    for (uint64_t i = 0; rc == 0 && i < base->grid.count; i++) {
        const uint64_t entries = entries_of(sparse, rows_of(sparse, i)).count;
        base->most_stored_bytes = stl_max(base->most_stored_bytes,
                                          entries * (sparse->value_bytes + sparse->column_bytes));
        base->most_decoded_bytes = stl_max(base->most_decoded_bytes, decoded_bytes(base, i));
    }
    base->half_bytes = stl_align_up(base->most_decoded_bytes + 1, 4 * STL_KIB);
    return rc;
}

static int describe(struct sparse *sparse, const struct stl_sparse_matrix *matrix, stl_error *err)
{
    struct stl_chunks *base = &sparse->base;
    const size_t offset_bytes = (matrix->rows + 1) * sizeof *matrix->offsets;
    int64_t *offsets = malloc(offset_bytes);
    sparse->matrix = *matrix;
    sparse->matrix.offsets = offsets;
    base->files = (struct stl_source **)calloc(2, sizeof(struct stl_source *));
    if (!offsets || !base->files)
        return stl_fail_memory(err);
    memcpy(offsets, matrix->offsets, offset_bytes);
    base->files[base->file_count++] = stl_source_retain(matrix->values.source);
    base->files[base->file_count++] = stl_source_retain(matrix->columns.source);
    base->index_bytes += offset_bytes;
    base->is_nested = true;
    base->alignment = sparse->value_bytes = stl_dtype_bytes(matrix->values.dtype);
    sparse->column_bytes = stl_dtype_bytes(matrix->columns.dtype);
    sparse->row_bytes = matrix->width * sparse->value_bytes;
    return make_grid(sparse, err);
}

int stl_sparse_source_create(struct stl_source **out, const struct stl_sparse_matrix *matrix,
                             stl_error *err)
{
    static const struct stl_chunks_ops ops = {.locate = locate,
                                              .decode = decode,
                                              .decoded_bytes = decoded_bytes,
                                              .copy = copy,
                                              .clear = clear};
    const struct stl_source *columns = matrix->columns.source;
    struct sparse *sparse = stl_chunks_allocate(
        sizeof *sparse, &ops, columns->chunks ? columns->chunks->label : QUOTED(columns->name));
    if (!sparse)
        return stl_fail_memory(err);
    int rc = describe(sparse, matrix, err);
    if (rc < 0) {
        stl_chunks_destroy(&sparse->base);
        return rc;
    }
    rc = stl_source_from_chunks(out, columns->name, &sparse->base, err);
    if (rc == 0)
        (*out)->type = (struct stl_type){.dtype = matrix->values.dtype,
                                         .bytes = stl_dtype_bytes(matrix->values.dtype)};
    return rc;
}
