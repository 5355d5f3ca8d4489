/* The stored rows that a sample begins from: in files, on a server, or in memory. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "chunked.h"
#include "sample.h"
#include "web.h"

static const struct stored_type {
    const char *code;
    stl_dtype dtype;
    size_t swapped_bytes;
} stored_types[] = {{"u1", STL_UINT8, 1},    {"u1", STL_UINT8, 1}, {"i2", STL_INT16, 2},
                    {"u4", STL_UINT32, 4},   {"i8", STL_INT64, 8}, {"f4", STL_FLOAT32, 4},
                    {"c8", STL_COMPLEX64, 4}};

static void swap_bytes(uint8_t *data, size_t bytes, size_t unit)
{
    for (uint8_t *item = data; item < data + bytes; item += unit)
        for (size_t low = 0, high = unit - 1; low < high; low++, high--) {
            const uint8_t byte = item[low];
            item[low] = item[high];
            item[high] = byte;
        }
}

static const char *shard_path(size_t source, size_t shard)
{
    static const char *paths[2][SAMPLE_SHARDS];
    if (!paths[source][shard])
        paths[source][shard] = tap_path("sample-%zu-%zu.npy", source, shard);
    return paths[source][shard];
}

static void write_file(const char *path, const struct bytes *content, bool evict)
{
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT, 0644);
    TAP_MUST(write(fd, content->data, content->size) == (ssize_t)content->size ? 0 : -1, NULL);
    if (evict) {
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    close(fd);
}

struct storage {
    const struct stored_type *type;
    bool swapped, column_major, compressed, evicted;
    size_t header;
};

static void write_shard(const char *path, const uint8_t *rows, const size_t shape[SAMPLE_RANK],
                        struct storage storage)
{
    const size_t item = stl_dtype_bytes(storage.type->dtype);
    const size_t bytes = shape[0] * shape[1] * shape[2] * item;
    char dict[128];
    snprintf(dict, sizeof dict, "{'descr': '%c%s', 'fortran_order': %s, 'shape': (%zu, %zu, %zu)}",
             storage.swapped ? '>' : '<', storage.type->code,
             storage.column_major ? "True" : "False", shape[0], shape[1], shape[2]);
    struct bytes content = {0}, deflated = {0};
    put_npy_dict(&content, 1, dict, storage.header);
    if (storage.column_major)
        put_column_major(&content, rows, shape, item);
    else
        put(&content, rows, bytes);
    if (storage.swapped)
        swap_bytes(content.data + storage.header, bytes, storage.type->swapped_bytes);
    if (storage.compressed)
        put_deflated(&deflated, true, content.data, content.size);
    write_file(path, storage.compressed ? &deflated : &content, storage.evicted);
    free(content.data);
    free(deflated.data);
}

/* Now and then, most of the shards are opened through the server, perhaps with a small cache. */
static void open_shards(struct sample *sample, struct view *view, const char **paths, size_t shards,
                        uint64_t *random)
{
    stl_open_options options = {.size = sizeof options};
    struct web_url urls[SAMPLE_SHARDS];
    stl_error err;
    uint64_t draws = *random; /* a copy, so that a seed gives the same sample without the server */
    if (one_in(&draws, 8) && web_is_running()) {
        const bool cached = one_in(&draws, 2);
        const stl_remote_options settings = {.size = sizeof settings,
                                             .cache_dir = cached ? tap_path("cache") : NULL,
                                             .cache_bytes =
                                                 cached ? 100000 + random_size(&draws, 8000000) : 0,
                                             .connections = 4 + (uint32_t)random_size(&draws, 28)};
        TAP_MUST(stl_remote_create(&options.remote, &settings, &err), &err);
        for (size_t i = 0; i < shards; i++) {
            urls[i] = web_url_of(paths[i]);
            paths[i] = i && one_in(&draws, 4) ? paths[i] : urls[i].text;
        }
        sample->has[cached ? REMOTE_CACHED : REMOTE] = true;
        sample_tell(sample, " remote%s", cached ? " and cached" : "");
    }
    TAP_MUST(stl_array_open_shards(&view->array, paths, shards, &options, &err), &err);
    stl_remote_destroy(options.remote);
}

static void store_in_files(struct sample *sample, struct view *view, size_t source,
                           const struct stored_type *type, uint64_t *random)
{
    const bool small = view_bytes_from(view, 0) < 100000;
    const size_t shards = random_size(random, SAMPLE_SHARDS);
    const bool mixed = one_in(random, 3);
    struct storage storage = {.type = type,
                              .swapped = one_in(random, 4),
                              .column_major = small && one_in(random, 6),
                              .evicted = one_in(random, 3)};
    const char *paths[SAMPLE_SHARDS];
    sample_tell(sample, "%s in", storage.column_major ? " column-major" : "");
    for (uint64_t i = 0, first = 0; i < shards; first += view->shard_rows[i++]) {
        const uint64_t left = view->shape[0] - first;
        view->shard_rows[i] = i + 1 == shards ? left
                              : one_in(random, 8)
                                  ? 0
                                  : random_below(random, left * 2 / (shards - i) + 1);
        storage.swapped ^= mixed && one_in(random, 2);
        storage.compressed = small && one_in(random, 12);
        storage.header = one_in(random, 3) ? 4096 : 128 + random_below(random, 600);
        paths[i] = shard_path(source, i);
        write_shard(paths[i], view->bytes + first * view_row_bytes(view),
                    (size_t[]){view->shard_rows[i], view->shape[1], view->shape[2]}, storage);
        sample_tell(sample, " %c%" PRIu64 "@%zu%s", storage.swapped ? '>' : '<',
                    view->shard_rows[i], storage.header, storage.compressed ? ".gz" : "");
        sample->has[EMPTY_SHARD] |= !view->shard_rows[i];
        sample->has[COMPRESSED] |= storage.compressed;
    }
    sample->has[MIXED_BYTE_ORDER] |= mixed && shards > 3 && type->swapped_bytes > 1;
    sample->has[COLUMN_MAJOR] |= storage.column_major;
    open_shards(sample, view, paths, shards, random);
}

/* Of each source's shards. A sparse matrix takes two, for its values and its columns. */
static struct chunked chunked_shards[2][3];

void sample_clear_chunks(void)
{
    for (size_t source = 0; source < COUNT_OF(chunked_shards); source++)
        for (size_t i = 0; i < COUNT_OF(*chunked_shards); i++)
            chunked_clear(&chunked_shards[source][i]);
}

/* Draws the rest of `chunked`, and stores the rows. Now and then, the server has the files. */
static stl_array *write_chunks(struct sample *sample, struct chunked *chunked, const uint8_t *rows,
                               uint64_t *random)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    chunked->name = names[chunked - (struct chunked *)chunked_shards];
    chunked_draw(chunked, random, 60000);
    chunked_write(chunked, rows);
    stl_chunk_options options = chunked->options;
    struct web_url urls[CHUNKED_MOST_FILES + 1];
    const char *paths[CHUNKED_MOST_FILES];
    const bool remote = one_in(random, 6) && web_is_running();
    for (size_t i = 0; remote && i < options.path_count; i++) {
        urls[i] = web_url_of(chunked->paths[i]);
        paths[i] = urls[i].text;
        options.paths = paths;
    }
    if (remote && options.prefix) {
        urls[CHUNKED_MOST_FILES] = web_url_of(options.prefix);
        options.prefix = urls[CHUNKED_MOST_FILES].text;
    }
    sample->has[CHUNKS_IN_TABLE + chunked->home] = true;
    sample->has[UNEVEN_CHUNKS] |= chunked->uneven;
    sample_tell(sample, " %s%s chunks (%" PRIu64 ", %" PRIu64 ", %" PRIu64 ") at home %d",
                remote ? "remote " : "", chunked->uneven ? "uneven" : "even",
                chunked->chunk_shape[0], chunked->chunk_shape[1], chunked->chunk_shape[2],
                chunked->home);
    stl_array *array;
    stl_error err;
    TAP_MUST(stl_array_from_chunks(&array, &options, &err), &err);
    return array;
}

static void store_in_chunks(struct sample *sample, struct view *view, size_t source,
                            const struct stored_type *type, uint64_t *random)
{
    const size_t shards = view->shape[0] < 3 ? 1 : random_size(random, 3);
    stl_array *arrays[COUNT_OF(*chunked_shards)];
    for (uint64_t i = 0, first = 0; i < shards; first += view->shard_rows[i++]) {
        view->shard_rows[i] = i + 1 < shards ? view->shape[0] / shards : view->shape[0] - first;
        const uint64_t bytes = view->shard_rows[i] * view_row_bytes(view);
        const bool swapped = one_in(random, 4);
        uint8_t *rows =
            memcpy(must_allocate(bytes), view->bytes + first * view_row_bytes(view), bytes);
        if (swapped)
            swap_bytes(rows, bytes, type->swapped_bytes);
        char descr[8];
        snprintf(descr, sizeof descr, "%c%s", swapped ? '>' : '<', type->code);
        struct chunked *chunked = &chunked_shards[source][i];
        chunked->descr = descr;
        chunked->item_bytes = stl_dtype_bytes(type->dtype);
        memcpy(chunked->shape, view->shape, sizeof chunked->shape);
        chunked->shape[0] = view->shard_rows[i];
        arrays[i] = write_chunks(sample, chunked, rows, random);
        free(rows);
    }
    stl_error err;
    TAP_MUST(stl_array_concatenate(&view->array, arrays, shards, &err), &err);
    for (size_t i = 0; i < shards; i++)
        stl_array_destroy(arrays[i]);
}

/* Zeroes most of the view's integers, and stores the others as a sparse matrix. */
static void store_sparse(struct sample *sample, struct view *view, size_t source,
                         const struct stored_type *type, uint64_t *random)
{
    const uint64_t item = stl_dtype_bytes(type->dtype), width = view_row_bytes(view) / item;
    struct bytes parts[2] = {{0}}, offsets = {0};
    put_little(&offsets, 0, 8);
    for (uint64_t i = 0; i < view->shape[0] * width; i++) {
        if (i && !one_in(random, 40)) {
            memset(view->bytes + i * item, 0, item);
        } else {
            put(&parts[0], view->bytes + i * item, item);
            put_little(&parts[1], i % width, 4);
        }
        if (i % width == width - 1)
            put_little(&offsets, parts[1].size / 4, 8);
    }
    char descr[8];
    snprintf(descr, sizeof descr, "<%s", type->code);
    stl_array *lists[2], *dense;
    stl_error err;
    for (size_t i = 0; i < 2; i++) {
        struct chunked *chunked = &chunked_shards[source][i];
        chunked->descr = i ? "<i4" : descr;
        chunked->item_bytes = i ? 4 : item;
        memcpy(chunked->shape, (uint64_t[]){parts[1].size / 4, 1, 1}, sizeof chunked->shape);
        stl_array *array = write_chunks(sample, chunked, parts[i].data, random);
        TAP_MUST(stl_array_reshape(&lists[i], array, (int64_t[]){-1}, 1, &err), &err);
        stl_array_destroy(array);
    }
    TAP_MUST(stl_array_from_sparse(&dense, lists[0], lists[1], (int64_t *)offsets.data,
                                   view->shape[0], width, &err),
             &err);
    TAP_MUST(stl_array_reshape(&view->array, dense, (int64_t *)view->shape, 3, &err), &err);
    for (size_t i = 0; i < 2; i++) {
        stl_array_destroy(lists[i]);
        free(parts[i].data);
    }
    stl_array_destroy(dense);
    free(offsets.data);
    view->shard_rows[0] = view->shape[0];
    sample->has[SPARSE] = true;
    sample_tell(sample, " sparse");
}

/* Makes an array of a copy of the view's bytes, which sample->memory[source] then owns. */
void sample_store_in_memory(struct sample *sample, struct view *view, size_t source)
{
    const stl_memory_options options = {
        .size = sizeof options, .dtype = view->dtype, .shape = view->shape, .rank = view->rank};
    stl_error err;
    sample->memory[source] = must_allocate(view_bytes_from(view, 0));
    memcpy(sample->memory[source], view->bytes, view_bytes_from(view, 0));
    TAP_MUST(stl_array_from_memory(&view->array, sample->memory[source], &options, &err), &err);
    view->shard_rows[0] = view->shape[0];
    sample->has[IN_MEMORY] = true;
    sample_tell(sample, " in memory");
}

struct view sample_draw_source(struct sample *sample, size_t source, uint64_t *random,
                               uint64_t rows, uint64_t row_bytes)
{
    const struct stored_type *type = &stored_types[random_below(random, COUNT_OF(stored_types))];
    const uint64_t items = (row_bytes - 1) / stl_dtype_bytes(type->dtype) + 1;
    const uint64_t height = random_size(random, items < 8 ? items : 8);
    struct view view = {.dtype = type->dtype, .rank = 3, .shape = {rows, height, items / height}};
    view.bytes = must_allocate(view_bytes_from(&view, 0));
    pattern_fill(view.bytes, random_next(random), 0, view_bytes_from(&view, 0));
    sample_tell(sample, "%s (%" PRIu64 ", %" PRIu64 ", %" PRIu64 ")", type->code, rows, height,
                view.shape[2]);
    uint64_t draws = ~*random; /* a copy, which leaves the other seeds' samples as they are */
    const bool in_chunks = one_in(&draws, 5);
    if (in_chunks && type->dtype <= STL_INT64 && one_in(&draws, 3))
        store_sparse(sample, &view, source, type, &draws);
    else if (in_chunks)
        store_in_chunks(sample, &view, source, type, &draws);
    else if (one_in(random, 12))
        sample_store_in_memory(sample, &view, source);
    else
        store_in_files(sample, &view, source, type, random);
    sample->stored_bytes += view_bytes_from(&view, 0);
    return view;
}
