/* The public calls that make an array from files or memory, and that list what a file holds. */
#include <stdlib.h>

#include "array/array.h"
#include "base/math.h"
#include "base/sized.h"
#include "format/dataset_folder.h"
#include "format/decode.h"
#include "format/descr.h"
#include "storage/listing.h"
#include "storage/paths.h"
#include "storage/tasks.h"
#include "storage/url.h"

static int check_shape_and_rows(const stl_open_options *options, stl_error *err)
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
    return 0;
}

static int check_rows_for_each(const stl_open_options *options, size_t files, stl_error *err)
{
    if (options->rows_count > 1 && options->rows_count != files)
        return stl_fail_value(err,
                              "`rows` has %" PRIu64 " numbers for %zu file%s: give one for all, or "
                              "one for each",
                              options->rows_count, files, files == 1 ? "" : "s");
    return 0;
}

/* Checks the caller's options, and fills in `request`. The caller clears it, on failure too. */
static int parse_options(struct stl_open_request *request, const stl_open_options *given,
                         stl_error *err)
{
    memset(request, 0, sizeof *request);
    stl_open_options *options = &request->options;
    int rc = STL_READ_SIZED(stl_open_options, options, given, err);
    if (rc == 0)
        rc = check_shape_and_rows(options, err);
    if (rc == 0)
        rc = stl_fill_from_options(&request->fill, options, err);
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

static void clear_request(struct stl_open_request *request)
{
    stl_type_clear(&request->type);
    stl_remote_destroy(request->default_remote);
}

/* Checks one path. If it is remote and the caller gave no settings, this makes the default ones. */
static int prepare_for_path(struct stl_open_request *request, const char *path, stl_error *err)
{
    if (!path)
        return stl_fail_value(err, "a path is NULL");
    if (request->options.remote || !stl_is_remote_address(path))
        return 0;
    const int rc = stl_remote_create(&request->default_remote, NULL, err);
    request->options.remote = request->default_remote;
    return rc;
}

struct shard_sink {
    struct stl_stored *shard;
    struct stl_row_places *places;
    stl_error refusal; /* reported only after the scan, since a missing `key` would explain more */
};

/* For a tensor that has its own source: describes its items as a shard, and takes its places. */
static void take_indexed_tensor(struct shard_sink *sink, struct stl_tensor *tensor)
{
    const struct stl_tensor_layout *layout = &tensor->layout;
    const uint32_t ragged_axes = tensor->places.offsets ? 1 : 0;
    struct stl_stored *shard = sink->shard;
    shard->source = stl_source_retain(tensor->source);
    shard->rank = layout->rank - ragged_axes;
    memcpy(shard->shape, layout->shape + ragged_axes, shard->rank * sizeof *shard->shape);
    if (ragged_axes)
        shard->shape[0] = stl_row_places_items(&tensor->places);
    *sink->places = tensor->places;
    tensor->places = (struct stl_row_places){0};
}

/* The sink for opening: makes a source for the tensor, and describes its rows as a shard. */
static int make_shard(void *context, const struct stl_scan *scan, struct stl_tensor *tensor,
                      stl_error *err)
{
    struct shard_sink *sink = context;
    struct stl_stored *shard = sink->shard;
    const struct stl_tensor_layout *layout = &tensor->layout;
    /* Drop any earlier tensor: of two zip members with one name, NumPy uses the last. */
    stl_source_release(shard->source);
    shard->source = NULL;
    stl_row_places_clear(sink->places);
    sink->refusal = tensor->refusal;
    if (tensor->refusal.code)
        return 0;
    if (tensor->source) {
        take_indexed_tensor(sink, tensor);
        return 0;
    }

    const uint64_t rows_start = layout->region.offset + layout->offset;
    /* Any change to a file that is decoded may change what its rows are, so all of it is header. */
    const int rc = stl_source_from_file(&shard->source, scan->input.file, layout->region.offset,
                                        stl_needs_decoding(layout) ? UINT64_MAX : rows_start, err);
    if (rc < 0)
        return rc;
    shard->source->type = tensor->type;
    memset(&tensor->type, 0, sizeof tensor->type);
    shard->row_stride = layout->row_stride;
    shard->rank = layout->rank;
    memcpy(shard->shape, layout->shape, sizeof shard->shape);
    shard->shape[0] = tensor->rows;
    shard->offset = stl_needs_decoding(layout) ? 0 : rows_start;
    return stl_needs_decoding(layout) ? stl_set_up_decoding(shard->source, tensor, err) : 0;
}

/* The shards of one array, which several threads may be opening. */
struct shard_list {
    const char *const *paths;
    const struct stl_open_request *request;
    struct stl_stored *shards;
    struct stl_row_places *places; /* of each shard */

    pthread_mutex_t lock; /* guards `warnings` */
    struct stl_warnings *warnings;
};

/* A task of stl_run_tasks: scans one file into list->shards[index]. */
static int open_shard(void *context, size_t index, stl_error *err)
{
    struct shard_list *list = context;
    char *path = stl_expand_home(list->paths[index]);
    if (!path)
        return stl_fail_memory(err);
    struct stl_open_request request = *list->request;
    if (request.options.rows_count > 1)
        request.rows = request.options.rows[index];
    struct shard_sink sink = {.shard = &list->shards[index], .places = &list->places[index]};
    struct stl_scan scan = {
        .path = path, .request = &request, .sink = make_shard, .context = &sink};
    const int rc = stl_scan_file(&scan, err);
    free(path);
    pthread_mutex_lock(&list->lock);
    stl_warnings_take(list->warnings, &scan.warnings);
    pthread_mutex_unlock(&list->lock);
    return rc == 0 && sink.refusal.code ? stl_fail_again(err, &sink.refusal) : rc;
}

/* Opens the files as one array, which takes over `warnings` and those of its shards. */
static int open_files(stl_array **out, const char *const *paths, size_t count,
                      const struct stl_open_request *request, struct stl_warnings *warnings,
                      stl_error *err)
{
    int rc = check_rows_for_each(&request->options, count, err);
    if (rc < 0)
        return rc;
    struct shard_list list = {.paths = paths,
                              .request = request,
                              .shards = calloc(count, sizeof *list.shards),
                              .places = calloc(count, sizeof *list.places),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .warnings = warnings};
    rc = list.shards && list.places ? stl_run_tasks(open_shard, &list, count, err)
                                    : stl_fail_memory(err);
    if (rc == 0)
        rc = stl_array_from_places(out, list.shards, list.places, count, err);
    if (rc == 0)
        stl_warnings_take(&(*out)->warnings, warnings);
    for (size_t i = 0; list.shards && list.places && i < count; i++) {
        stl_source_release(list.shards[i].source);
        stl_row_places_clear(&list.places[i]);
    }
    free(list.shards);
    free(list.places);
    pthread_mutex_destroy(&list.lock);
    return rc;
}

/* The same for paths of which some may be datasets' folders. Those on this machine are looked for
 * only once a path proves to be a folder, so that a list of files costs no further calls. */
static int open_paths(stl_array **out, const char *const *paths, size_t count,
                      const struct stl_open_request *request, struct stl_warnings *warnings,
                      stl_error *err)
{
    bool may_have_folders = request->options.rows_count > count;
    for (size_t i = 0; i < count; i++)
        may_have_folders = may_have_folders || stl_is_remote_folder(paths[i]);
    int rc = may_have_folders ? -EISDIR : open_files(out, paths, count, request, warnings, err);
    if (rc != -EISDIR)
        return rc;
    struct stl_paths files = {0};
    rc = stl_expand_dataset_folders(&files, paths, count, request->options.remote, err);
    if (rc == 0)
        rc = open_files(out, (const char *const *)files.names, files.count, request, warnings, err);
    stl_paths_clear(&files);
    return rc;
}

int stl_array_open_shards(stl_array **out, const char *const *paths, size_t count,
                          const stl_open_options *options, stl_error *err)
{
    if (!paths || !count)
        return stl_fail_value(err, "the list of files is empty: an array needs at least one");
    struct stl_open_request request;
    struct stl_warnings warnings = {0};
    int rc = parse_options(&request, options, err);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = prepare_for_path(&request, paths[i], err);
    if (rc == 0)
        rc = open_paths(out, paths, count, &request, &warnings, err);
    stl_warnings_clear(&warnings);
    clear_request(&request);
    return rc;
}

/* Fills an empty list with the paths that a path, a glob or an S3 folder stands for. */
static int find_paths(struct stl_paths *paths, const char *pattern,
                      const struct stl_open_request *request, struct stl_warnings *warnings,
                      stl_error *err)
{
    const int rc = stl_paths_find(paths, pattern, request->options.remote, warnings, err);
    return rc < 0 ? rc : stl_review_matches(paths, pattern, request->type.dtype, warnings, err);
}

/* Does something with the files that a pattern stands for. */
typedef int (*pattern_user)(void *context, const char *pattern,
                            const struct stl_open_request *request, stl_error *err);

/* For an S3 key that does not exist: it may be a folder that was written without its final slash.
 * If it is not, this leaves `err` as it is and returns -ENOENT. */
static int use_as_s3_folder(pattern_user use, void *context, const char *address,
                            const struct stl_open_request *request, stl_error *err)
{
    char *folder = stl_join_text(address, strlen(address), "/");
    if (!folder)
        return stl_fail_memory(err);
    stl_error failure;
    const int rc = use(context, folder, request, &failure);
    free(folder);
    if (rc == -ENOENT || rc == -EACCES)
        return -ENOENT;
    return rc < 0 ? stl_fail_again(err, &failure) : rc;
}

static int use_pattern(pattern_user use, void *context, const char *pattern,
                       const stl_open_options *options, stl_error *err)
{
    struct stl_open_request request;
    int rc = parse_options(&request, options, err);
    if (rc == 0)
        rc = prepare_for_path(&request, pattern, err);
    if (rc == 0)
        rc = use(context, pattern, &request, err);
    if (rc == -ENOENT && stl_is_s3_address(pattern) && !stl_s3_needs_listing(pattern))
        rc = use_as_s3_folder(use, context, pattern, &request, err);
    clear_request(&request);
    return rc;
}

/* The pattern_user that makes an array. */
static int open_pattern(void *out, const char *pattern, const struct stl_open_request *request,
                        stl_error *err)
{
    struct stl_warnings warnings = {0};
    struct stl_paths paths = {0};
    int rc = find_paths(&paths, pattern, request, &warnings, err);
    if (rc == 0)
        rc = open_paths((stl_array **)out, (const char *const *)paths.names, paths.count, request,
                        &warnings, err);
    stl_paths_clear(&paths);
    stl_warnings_clear(&warnings);
    return rc;
}

int stl_array_open(stl_array **out, const char *pattern, const stl_open_options *options,
                   stl_error *err)
{
    return use_pattern(open_pattern, (void *)out, pattern, options, err);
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
    struct stl_paths files; /* the first is scanned */
    const struct stl_open_request *request;
};

/* Gives a tensor of the first file the rows that its key has in all the files, or their refusal. */
static int count_rows_of_all(const struct visit_sink *sink, struct stl_tensor *tensor,
                             stl_error *err)
{
    struct stl_open_request request = *sink->request;
    request.options.key = tensor->key;
    struct stl_warnings warnings = {0};
    stl_array *array = NULL;
    const int rc = open_files(&array, (const char *const *)sink->files.names, sink->files.count,
                              &request, &warnings, &tensor->refusal);
    tensor->rows = array ? stl_array_rows(array) : 0;
    stl_array_destroy(array);
    stl_warnings_clear(&warnings);
    return rc < 0 && tensor->refusal.kind != STL_ERROR_VALUE ? stl_fail_again(err, &tensor->refusal)
                                                             : 0;
}

/* The sink for stl_inspect: passes the tensor to the caller's visitor. */
static int visit_tensor(void *context, const struct stl_scan *scan, struct stl_tensor *tensor,
                        stl_error *err)
{
    const struct visit_sink *sink = context;
    struct stl_tensor_layout *layout = &tensor->layout;
    const bool compressed = layout->region.compression != STL_UNCOMPRESSED;
    const stl_open_options *options = &sink->request->options;
    const bool wants_rows = options->rows_count != 1 || options->rows[0];
    int rc = wants_rows && sink->files.count > 1 && !tensor->refusal.code
                 ? count_rows_of_all(sink, tensor, err)
                 : 0;
    if (rc < 0)
        return rc;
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
        .offset = layout->offset + (compressed ? 0 : layout->region.offset),
        .rank = layout->rank,
        .byte_swapped = tensor->type.swapped,
        .column_major = layout->column_major,
        .compressed = compressed || (tensor->source && tensor->source->chunks),
        .decoded = stl_needs_decoding(layout) || (tensor->source && tensor->source->decode),
    };
    rc = sink->visit(sink->context, &info);
    if (rc < 0 && err) {
        stl_error_set(err, STL_ERROR_STATE, ECANCELED, "the visitor ended the inspection of %s",
                      scan->label.text);
        err->code = rc;
    }
    return rc;
}

/* The pattern_user of stl_inspect. */
static int inspect_pattern(void *context, const char *pattern,
                           const struct stl_open_request *request, stl_error *err)
{
    struct visit_sink *sink = context;
    struct stl_scan scan = {
        .request = request, .lists_all = true, .sink = visit_tensor, .context = sink};
    struct stl_paths paths = {0};
    sink->request = request;
    int rc = find_paths(&paths, pattern, request, &scan.warnings, err);
    if (rc == 0)
        rc = stl_expand_dataset_folders(&sink->files, (const char *const *)paths.names, paths.count,
                                        request->options.remote, err);
    if (rc == 0)
        rc = check_rows_for_each(&request->options, sink->files.count, err);
    if (rc == 0) {
        scan.path = sink->files.names[0];
        rc = stl_scan_file(&scan, err);
    }
    stl_warnings_clear(&scan.warnings);
    stl_paths_clear(&sink->files);
    stl_paths_clear(&paths);
    return rc;
}

int stl_inspect(const char *path, const stl_open_options *options, stl_tensor_visitor visit,
                void *context, stl_error *err)
{
    if (!path || !visit)
        return stl_fail_value(err, "the %s is NULL", path ? "visitor" : "path");
    struct visit_sink sink = {.visit = visit, .context = context};
    return use_pattern(inspect_pattern, &sink, path, options, err);
}
