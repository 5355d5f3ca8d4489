/* The public calls that make an array from a description of its chunks. */
#include <stdlib.h>
#include <zlib.h>

#include "array/array.h"
#include "base/sized.h"
#include "chunks/codec.h"
#include "chunks/encoded.h"
#include "chunks/sparse.h"
#include "format/descr.h"
#include "format/format.h"
#include "format/raw_file.h"
#include "storage/tasks.h"
#include "storage/url.h"

/* The entries of the table that the state's digest of the files covers. */
#define DIGESTED_CHUNKS 64

static int check_shape(const stl_chunk_options *options, uint64_t item_bytes, const char *label,
                       stl_error *err)
{
    const uint32_t rank = (uint32_t)options->rank;
    uint64_t elements;
    if (!options->shape || options->rank < 1 || options->rank > STL_MAX_RANK)
        return stl_fail_value(err, "%s needs a shape of 1 to %d axes", label, STL_MAX_RANK);
    /* Unpacking may make an element eight times as large. */
    if (!item_bytes || !stl_product(options->shape, rank, &elements) ||
        stl_mul_capped(elements, stl_max(item_bytes, sizeof(double))) > INT64_MAX / 4)
        return stl_fail_value(err,
                              "%s has the shape %s, which is too large, or elements of no size",
                              label, SHAPE(options->shape, rank));
    if (!options->chunk_shape == !options->chunk_rows && (options->chunk_shape || *options->shape))
        return stl_fail_value(err, "%s needs either a `chunk_shape` or `chunk_rows`", label);
    if (options->chunk_shape && (!stl_product(options->chunk_shape, rank, &elements) || !elements ||
                                 stl_mul_capped(elements, item_bytes) > STL_MAX_CHUNK_BYTES))
        return stl_fail_value(err, "%s has chunks of the shape %s, which are empty or beyond %s",
                              label, SHAPE(options->chunk_shape, rank), BYTES(STL_MAX_CHUNK_BYTES));
    uint64_t rows = 0, axes = 0;
    for (uint64_t i = 0; options->chunk_rows && i < options->chunk_count; i++)
        rows = stl_add_capped(rows, options->chunk_rows[i]);
    if (options->chunk_rows && rows != *options->shape)
        return stl_fail_value(err, "%s has %" PRIu64 " rows, but its chunks have %" PRIu64, label,
                              *options->shape, rows);
    for (uint32_t i = 0; options->chunk_axes && options->chunk_shape && i < rank; i++)
        axes |= UINT64_C(1) << stl_min(options->chunk_axes[i], rank);
    if (options->chunk_axes && axes != (UINT64_C(1) << rank) - 1)
        return stl_fail_value(err, "`chunk_axes` of %s must list each axis of a `chunk_shape` once",
                              label);
    return 0;
}

static int check_storage(const stl_chunk_options *options, const char *label, stl_error *err)
{
    if (!!options->chunks + !!options->prefix + !!options->read != 1)
        return stl_fail_value(err, "%s needs exactly one of `chunks`, `prefix` and `read`", label);
    for (uint64_t i = 0; i < options->path_count; i++)
        if (!options->paths || !options->paths[i])
            return stl_fail_value(err, "a path of %s is NULL", label);
    if (options->codec_count > STL_MAX_CODECS ||
        (options->codec_count && (!options->codecs || options->read)))
        return stl_fail_value(err, "%s needs a list of at most %d codecs, and none with `read`",
                              label, STL_MAX_CODECS);
    for (uint64_t i = 0; i < options->codec_count; i++)
        if (!stl_codec_name(options->codecs[i]))
            return stl_fail_value(err, "%" PRIu32 " is no stl_codec", options->codecs[i]);
    return 0;
}

static int make_grid(struct stl_grid *grid, const stl_chunk_options *options, uint64_t item_bytes,
                     stl_error *err)
{
    const uint32_t rank = (uint32_t)options->rank;
    if (options->chunk_shape) {
        stl_grid_init(grid, options->shape, options->chunk_shape, options->chunk_axes, rank,
                      item_bytes);
        return 0;
    }
    uint64_t elements;
    stl_product(options->shape + 1, rank - 1, &elements);
    return stl_grid_init_uneven(grid, options->chunk_rows,
                                options->chunk_rows ? options->chunk_count : 0,
                                elements * item_bytes, err);
}

struct file_opening {
    const stl_chunk_options *options;
    struct stl_source **files;
};

static int open_file(void *context, size_t index, stl_error *err)
{
    const struct file_opening *opening = context;
    return stl_source_from_path(&opening->files[index], opening->options->paths[index],
                                opening->options->remote, err);
}

static int copy_table(struct stl_encoded_chunks *chunks, const stl_chunk_options *options,
                      stl_error *err)
{
    struct stl_chunks *base = &chunks->base;
    if (options->chunk_count != base->grid.count)
        return stl_fail_value(err, "%s has %" PRIu64 " chunks, but its table has %" PRIu64,
                              base->label, base->grid.count, options->chunk_count);
    chunks->table = calloc(options->chunk_count + 1, sizeof *chunks->table);
    base->files =
        (struct stl_source **)calloc(options->path_count + 1, sizeof(struct stl_source *));
    if (!chunks->table || !base->files)
        return stl_fail_memory(err);
    memcpy(chunks->table, options->chunks, options->chunk_count * sizeof *chunks->table);
    base->file_count = options->path_count;
    return stl_run_tasks(open_file, &(struct file_opening){options, base->files}, base->file_count,
                         err);
}

static int describe(struct stl_encoded_chunks *chunks, const stl_chunk_options *options,
                    const struct stl_type *type, stl_error *err)
{
    struct stl_chunks *base = &chunks->base;
    int rc = options->unpack
                 ? stl_unpacking_init(&chunks->unpacking, options->unpack, type, base->label, err)
                 : 0;
    if (rc == 0)
        rc = make_grid(&base->grid, options,
                       options->unpack ? stl_dtype_bytes(chunks->unpacking.dtype) : type->bytes,
                       err);
    if (rc == 0 && options->chunks)
        rc = copy_table(chunks, options, err);
    if (rc == 0 && options->prefix)
        rc = stl_chunk_files_create(&chunks->names, options, err);
    if (rc < 0)
        return rc;
    if ((options->fill && !(chunks->fill = malloc(type->bytes))) ||
        (options->note && !(base->note = strdup(options->note))))
        return stl_fail_memory(err);
    if (options->fill)
        memcpy(chunks->fill, options->fill, type->bytes);
    for (; chunks->codec_count < options->codec_count; chunks->codec_count++)
        chunks->codecs[chunks->codec_count] = options->codecs[chunks->codec_count];
    chunks->read = options->read;
    chunks->context = options->context;
    chunks->calls_server = options->read && options->remote;
    chunks->item_bytes = type->bytes;
    chunks->shuffle_bytes = options->shuffle_bytes ? options->shuffle_bytes : type->bytes;
    return stl_encoded_chunks_finish(chunks, err);
}

/* Makes the source, which takes over the type unless it is unpacked. */
static int make_source(struct stl_source **out, const stl_chunk_options *options,
                       struct stl_type *type, const char *label, stl_error *err)
{
    struct stl_encoded_chunks *chunks = stl_encoded_chunks_create(label);
    if (!chunks)
        return stl_fail_memory(err);
    int rc = describe(chunks, options, type, err);
    if (rc < 0) {
        stl_chunks_destroy(&chunks->base);
        return rc;
    }
    const stl_dtype unpacked = chunks->unpacking.dtype;
    if ((rc = stl_source_from_chunks(out, options->name, &chunks->base, err)) < 0)
        return rc;
    (*out)->type = unpacked ? stl_type_of(unpacked) : *type;
    if (!unpacked)
        *type = (struct stl_type){0};
    if (options->chunks)
        (*out)->first_rows_crc = (uint32_t)crc32_z(
            (*out)->first_rows_crc, (const uint8_t *)options->chunks,
            stl_min(options->chunk_count, DIGESTED_CHUNKS) * sizeof *options->chunks);
    return 0;
}

/* Takes over the source. */
static int make_array(stl_array **out, struct stl_source *source, const uint64_t *shape,
                      uint64_t rank, stl_error *err)
{
    struct stl_stored shard = {.source = source, .rank = (uint32_t)rank};
    memcpy(shard.shape, shape, rank * sizeof *shape);
    const int rc = stl_array_from_stored(out, &shard, 1, err);
    stl_source_release(source);
    return rc;
}

/* Does all that needs a name and the settings for remote files. */
static int open_chunks(stl_array **out, const stl_chunk_options *options, stl_error *err)
{
    const struct stl_label label = stl_label_tensor(options->name, options->key);
    struct stl_type type = {0};
    struct stl_source *source = NULL;
    int rc = stl_type_from_options(&type, options->dtype, options->descr, err);
    if (rc == 0 && !type.dtype)
        rc = stl_fail_value(err, "%s needs a `dtype` or a `descr`", label.text);
    if (rc == 0)
        rc = check_shape(options, type.bytes, label.text, err);
    if (rc == 0)
        rc = check_storage(options, label.text, err);
    if (rc == 0)
        rc = make_source(&source, options, &type, label.text, err);
    stl_type_clear(&type);
    return rc < 0 ? rc : make_array(out, source, options->shape, options->rank, err);
}

int stl_array_from_chunks(stl_array **out, const stl_chunk_options *given, stl_error *err)
{
    stl_chunk_options options;
    int rc = STL_READ_SIZED(stl_chunk_options, &options, given, err);
    if (rc < 0)
        return rc;
    const char *path = options.path_count && options.paths ? *options.paths : NULL;
    path = path ? path : options.prefix ? options.prefix : "from_chunks";
    bool is_remote = options.prefix && stl_is_remote_address(options.prefix);
    for (uint64_t i = 0; options.paths && i < options.path_count; i++)
        is_remote = is_remote || (options.paths[i] && stl_is_remote_address(options.paths[i]));
    stl_remote *remote = NULL;
    char *name = stl_is_remote_address(path) ? stl_public_address(path) : strdup(path);
    if (!name)
        return stl_fail_memory(err);
    if (is_remote && !options.remote && (rc = stl_remote_create(&remote, NULL, err)) == 0)
        options.remote = remote;
    options.name = options.name ? options.name : name;
    if (rc == 0)
        rc = open_chunks(out, &options, err);
    stl_remote_destroy(remote);
    free(name);
    return rc;
}

/* Describes the numbers of an array, which must lie end to end in one source as they are. */
static int find_list(struct stl_sparse_list *list, const stl_array *array, const char *what,
                     stl_error *err)
{
    const int rc = stl_array_check_given(array, err);
    if (rc < 0)
        return rc;
    const struct stl_shard *shard = array->shards;
    if (array->rank != 1 || array->shard_count != 1 || array->conversion_count ||
        array->row_map.group.depth || shard->type->swapped ||
        (shard->rows > 1 && array->row_map.stride != array->stored_bytes) ||
        (shard->source->chunks && shard->source->chunks->is_nested))
        return stl_fail_value(
            err,
            "the %s of the sparse matrix in %s must be one plain list of numbers, "
            "in the machine's byte order",
            what, QUOTED(stl_array_name(array)));
    *list = (struct stl_sparse_list){shard->source, shard->base, array->stored_dtype};
    return 0;
}

static int check_matrix(const struct stl_sparse_matrix *matrix, uint64_t entries, stl_error *err)
{
    const struct stl_phrase name = stl_phrase_quote(matrix->values.source->name);
    const stl_dtype dtype = matrix->values.dtype;
    if ((dtype > STL_INT64 && dtype != STL_FLOAT32 && dtype != STL_FLOAT64) ||
        (matrix->columns.dtype != STL_INT32 && matrix->columns.dtype != STL_INT64))
        return stl_fail_value(err,
                              "the sparse matrix in %s has %s values in %s columns: they must be "
                              "integers, float32 or float64, in int32 or int64",
                              name.text, stl_dtype_name(dtype),
                              stl_dtype_name(matrix->columns.dtype));
    if (!matrix->offsets || matrix->width > UINT32_MAX ||
        stl_mul_capped(matrix->rows, stl_max(matrix->width, 1)) > INT64_MAX / 32)
        return stl_fail_value(err, "the sparse matrix in %s has no offsets, or is too large",
                              name.text);
    for (uint64_t i = 0; i <= matrix->rows; i++)
        if ((uint64_t)matrix->offsets[i] > entries ||
            (i && matrix->offsets[i] < matrix->offsets[i - 1]))
            return stl_fail_value(err,
                                  "the sparse matrix in %s is damaged: its offset %" PRIu64
                                  " is %" PRId64 ", which runs backwards or past its %" PRIu64
                                  " entries",
                                  name.text, i, matrix->offsets[i], entries);
    return 0;
}

int stl_array_from_sparse(stl_array **out, const stl_array *values, const stl_array *columns,
                          const int64_t *offsets, uint64_t rows, uint64_t width, stl_error *err)
{
    struct stl_sparse_matrix matrix = {.offsets = offsets, .rows = rows, .width = width};
    struct stl_source *source = NULL;
    int rc = find_list(&matrix.values, values, "values", err);
    if (rc == 0)
        rc = find_list(&matrix.columns, columns, "columns", err);
    if (rc == 0)
        rc = check_matrix(&matrix, stl_min(values->shape[0], columns->shape[0]), err);
    if (rc == 0)
        rc = stl_sparse_source_create(&source, &matrix, err);
    return rc < 0 ? rc : make_array(out, source, (uint64_t[]){rows, width}, 2, err);
}
