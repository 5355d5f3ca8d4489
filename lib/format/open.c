/* The public calls: from files or memory to an array, or to a list of what a file holds. */
#include <stdlib.h>

#include "array/array.h"
#include "base/math.h"
#include "base/sized.h"
#include "format/decode.h"
#include "format/descr.h"
#include "format/paths.h"

static int check_options(const stl_open_options *options, size_t files, stl_error *err)
{
    uint64_t elements;
    if (options->row_rank >= STL_MAX_RANK)
        return stl_fail_value(err, "`row_shape` has %" PRIu32 " axes; the limit is %d",
                              options->row_rank, STL_MAX_RANK - 1);
    if (options->row_rank && !options->row_shape)
        return stl_fail_value(err, "`row_rank` is %" PRIu32 ", but `row_shape` is NULL",
                              options->row_rank);
    if (!stl_product(options->row_shape, options->row_rank, &elements))
        return stl_fail_value(err, "the row_shape %s is too large",
                              SHAPE(options->row_shape, options->row_rank));
    if (!options->rows != !options->rows_count)
        return stl_fail_value(err,
                              "`rows` needs at least one number, and `rows_count` to count them");
    if (options->rows_count > 1 && options->rows_count != files)
        return stl_fail_value(err,
                              "`rows` has %" PRIu64 " numbers for %zu file%s: give one for all, or "
                              "one for each",
                              options->rows_count, files, files == 1 ? "" : "s");
    return 0;
}

/* After success, the caller clears request->type. */
static int read_request(struct stl_request *request, const stl_open_options *given, size_t files,
                        stl_error *err)
{
    memset(request, 0, sizeof *request);
    stl_open_options *options = &request->options;
    int rc = STL_READ_SIZED(stl_open_options, options, given, err);
    if (rc == 0)
        rc = check_options(options, files, err);
    if (rc == 0 && options->format)
        rc = stl_format_from_name(&request->format, options->format, err);
    if (rc < 0)
        return rc;
    options->has_offset = options->has_offset || options->offset;
    if (options->has_offset && request->format && request->format != &stl_format_raw)
        return stl_fail_value(err, "`offset` is for raw files, but the format given is %s",
                              request->format->name);
    request->has_rows = options->rows_count > 0;
    request->rows = request->has_rows ? options->rows[0] : 0;
    return stl_type_from_options(&request->type, options->dtype, options->descr, err);
}

struct shard_sink {
    struct stl_stored *shard;
    stl_error refusal; /* held back, because a missing `key` is the better complaint */
};

static int keep_shard(void *context, const struct stl_scan *scan, struct stl_tensor *tensor,
                      stl_error *err)
{
    struct shard_sink *sink = context;
    struct stl_stored *shard = sink->shard;
    const struct stl_layout *layout = &tensor->layout;
    /* Of two zip members with one name the last counts, as in NumPy. */
    stl_source_release(shard->source);
    shard->source = NULL;
    sink->refusal = tensor->refusal;
    if (tensor->refusal.code)
        return 0;

    int rc = stl_source_from_file(&shard->source, scan->name, scan->stream.fd,
                                  layout->extent.offset, err);
    if (rc < 0)
        return rc;
    shard->source->type = tensor->type;
    memset(&tensor->type, 0, sizeof tensor->type);
    shard->row_stride = layout->row_stride;
    shard->rank = layout->rank;
    memcpy(shard->shape, layout->shape, sizeof shard->shape);
    shard->shape[0] = tensor->rows;
    shard->offset = stl_needs_decoding(layout) ? 0 : layout->extent.offset + layout->offset;
    return stl_needs_decoding(layout) ? stl_decode_later(shard->source, tensor, err) : 0;
}

static int open_shard(struct stl_stored *shard, const char *path, const struct stl_request *request,
                      stl_error *err)
{
    if (!path)
        return stl_fail_value(err, "a path is NULL");
    struct shard_sink sink = {.shard = shard};
    struct stl_scan scan = {.name = path, .request = request, .sink = keep_shard, .context = &sink};
    int rc = stl_scan_file(&scan, err);
    return rc == 0 && sink.refusal.code ? stl_fail_again(err, &sink.refusal) : rc;
}

int stl_array_open_shards(stl_array **out, const char *const *paths, size_t count,
                          const stl_open_options *options, stl_error *err)
{
    if (!paths || !count)
        return stl_fail_value(err, "the list of files is empty: an array needs at least one");
    struct stl_request request;
    int rc = read_request(&request, options, count, err);
    if (rc < 0)
        return rc;
    struct stl_stored *shards = calloc(count, sizeof *shards);
    if (!shards)
        rc = stl_fail_memory(err);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (request.options.rows_count > 1)
            request.rows = request.options.rows[i];
        rc = open_shard(&shards[i], paths[i], &request, err);
    }
    if (rc == 0)
        rc = stl_array_from_stored(out, shards, count, err);
    for (size_t i = 0; shards && i < count; i++)
        stl_source_release(shards[i].source);
    free(shards);
    stl_type_clear(&request.type);
    return rc;
}

int stl_array_open(stl_array **out, const char *pattern, const stl_open_options *options,
                   stl_error *err)
{
    if (!pattern || !stl_is_glob(pattern))
        return stl_array_open_shards(out, &pattern, 1, options, err);
    glob_t matches;
    int rc = stl_glob(&matches, pattern, err);
    if (rc < 0)
        return rc;
    rc = stl_array_open_shards(out, (const char *const *)matches.gl_pathv, matches.gl_pathc,
                               options, err);
    globfree(&matches);
    return rc;
}

int stl_array_from_memory(stl_array **out, const void *data, const stl_memory_options *options,
                          stl_error *err)
{
    stl_memory_options ours;
    struct stl_type type = {0};
    int rc = STL_READ_SIZED(stl_memory_options, &ours, options, err);
    if (rc == 0)
        rc = stl_type_from_options(&type, ours.dtype, ours.descr, err);
    if (rc < 0)
        return rc;
    if (!type.dtype)
        return stl_fail_value(err, "an array in memory needs a `dtype` or a `descr`");
    return stl_array_from_strided(out, data, &type, ours.shape, ours.strides, ours.rank, err);
}

struct visit_sink {
    stl_tensor_visitor visit;
    void *context;
};

static int visit_tensor(void *context, const struct stl_scan *scan, struct stl_tensor *tensor,
                        stl_error *err)
{
    const struct visit_sink *sink = context;
    struct stl_layout *layout = &tensor->layout;
    const bool compressed = layout->extent.packing != STL_PLAIN;
    if (!tensor->refusal.code)
        layout->shape[0] = tensor->rows;
    const stl_tensor_info info = {
        .size = sizeof info,
        .dtype = tensor->type.dtype,
        .format = scan->format->name,
        .key = tensor->key,
        .refusal = tensor->refusal.code ? tensor->refusal.message : NULL,
        .shape = layout->shape,
        .item_bytes = tensor->type.bytes,
        .offset = layout->offset + (compressed ? 0 : layout->extent.offset),
        .rank = layout->rank,
        .byte_swapped = tensor->type.swapped,
        .column_major = layout->column_major,
        .compressed = compressed,
    };
    int rc = sink->visit(sink->context, &info);
    if (rc < 0 && err) {
        stl_error_set(err, STL_ERROR_STATE, ECANCELED, "the visitor ended the inspection of %s",
                      scan->label.text);
        err->code = rc;
    }
    return rc;
}

int stl_inspect(const char *path, const stl_open_options *options, stl_tensor_visitor visit,
                void *context, stl_error *err)
{
    if (!path || !visit)
        return stl_fail_value(err, "the %s is NULL", path ? "visitor" : "path");
    struct stl_request request;
    int rc = read_request(&request, options, 1, err);
    if (rc < 0)
        return rc;
    struct visit_sink sink = {.visit = visit, .context = context};
    struct stl_scan scan = {.name = path,
                            .request = &request,
                            .lists_all = true,
                            .sink = visit_tensor,
                            .context = &sink};
    rc = stl_scan_file(&scan, err);
    stl_type_clear(&request.type);
    return rc;
}
