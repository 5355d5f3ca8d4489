#include "sample.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <unistd.h>

#include "files.h"
#include "reference.h"

/* The reference conversion is slow. */
#define MOST_CONVERTED 30000

/* Rows this far apart are read separately. */
#define FAR_BYTES 2048

const char *const trait_names[TRAITS] = {
    "mixed byte order", "an empty shard",     "rows in memory",
    "a gzip file",      "column-major files", "fields that share bytes",
    "scattered pieces", "split rows",         "joined rows",
    "windows",          "conversions"};

static const struct stored_type {
    const char *code;
    stl_dtype dtype;
    size_t swapped_bytes;
} stored_types[] = {{"u1", STL_UINT8, 1},    {"u1", STL_UINT8, 1}, {"i2", STL_INT16, 2},
                    {"u4", STL_UINT32, 4},   {"i8", STL_INT64, 8}, {"f4", STL_FLOAT32, 4},
                    {"c8", STL_COMPLEX64, 4}};

uint64_t random_size(uint64_t *random, uint64_t most)
{
    const uint64_t bits = random_below(random, 65 - (uint64_t)__builtin_clzll(most));
    const uint64_t limit = UINT64_C(1) << bits < most ? UINT64_C(1) << bits : most;
    return limit - random_below(random, (limit + 1) / 2);
}

bool one_in(uint64_t *random, uint64_t count)
{
    return !random_below(random, count);
}

static void tell(struct sample *sample, const char *format, ...) TAP_PRINTF(2, 3);

static void tell(struct sample *sample, const char *format, ...)
{
    const size_t used = strlen(sample->story);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sample->story + used, sizeof sample->story - used, format, arguments);
    va_end(arguments);
}

static uint64_t bytes_from(const struct view *view, uint32_t axis)
{
    uint64_t bytes = stl_dtype_bytes(view->dtype);
    for (; axis < view->rank; axis++)
        bytes *= view->shape[axis];
    return bytes;
}

uint64_t view_row_bytes(const struct view *view)
{
    return bytes_from(view, 1);
}

static void view_clear(struct view *view)
{
    stl_array_destroy(view->array);
    free(view->bytes);
}

/* ---- Sources ---- */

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

static void store_in_files(struct sample *sample, struct view *view, size_t source,
                           const struct stored_type *type, uint64_t *random)
{
    const bool small = bytes_from(view, 0) < 100000;
    const size_t shards = random_size(random, SAMPLE_SHARDS);
    const bool mixed = one_in(random, 3);
    struct storage storage = {.type = type,
                              .swapped = one_in(random, 4),
                              .column_major = small && one_in(random, 6),
                              .evicted = one_in(random, 3)};
    const char *paths[SAMPLE_SHARDS];
    tell(sample, "%s in", storage.column_major ? " column-major" : "");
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
        tell(sample, " %c%" PRIu64 "@%zu%s", storage.swapped ? '>' : '<', view->shard_rows[i],
             storage.header, storage.compressed ? ".gz" : "");
        sample->has[EMPTY_SHARD] |= !view->shard_rows[i];
        sample->has[COMPRESSED] |= storage.compressed;
    }
    sample->has[MIXED_BYTE_ORDER] |= mixed && shards > 3 && type->swapped_bytes > 1;
    sample->has[COLUMN_MAJOR] |= storage.column_major;
    stl_error err;
    TAP_MUST(stl_array_open_shards(&view->array, paths, shards, NULL, &err), &err);
}

static void store_in_memory(struct sample *sample, struct view *view, size_t source)
{
    const stl_memory_options options = {
        .size = sizeof options, .dtype = view->dtype, .shape = view->shape, .rank = view->rank};
    stl_error err;
    sample->memory[source] = must_allocate(bytes_from(view, 0));
    memcpy(sample->memory[source], view->bytes, bytes_from(view, 0));
    TAP_MUST(stl_array_from_memory(&view->array, sample->memory[source], &options, &err), &err);
    view->shard_rows[0] = view->shape[0];
    sample->has[IN_MEMORY] = true;
    tell(sample, " in memory");
}

static struct view draw_source(struct sample *sample, size_t source, uint64_t *random,
                               uint64_t rows, uint64_t row_bytes)
{
    const struct stored_type *type = &stored_types[random_below(random, COUNT_OF(stored_types))];
    const uint64_t items = (row_bytes - 1) / stl_dtype_bytes(type->dtype) + 1;
    const uint64_t height = random_size(random, items < 8 ? items : 8);
    struct view view = {.dtype = type->dtype, .rank = 3, .shape = {rows, height, items / height}};
    view.bytes = must_allocate(bytes_from(&view, 0));
    pattern_fill(view.bytes, random_next(random), 0, bytes_from(&view, 0));
    tell(sample, "%s (%" PRIu64 ", %" PRIu64 ", %" PRIu64 ")", type->code, rows, height,
         view.shape[2]);
    if (one_in(random, 12))
        store_in_memory(sample, &view, source);
    else
        store_in_files(sample, &view, source, type, random);
    sample->stored_bytes += bytes_from(&view, 0);
    return view;
}

/* ---- Views ---- */

/* Some reshapes of slices, and slices of those, cannot be described, and are left out. */
static bool accepted(int rc, const stl_error *err)
{
    if (rc < 0 && !strstr(err->message, "evenly spaced") && !strstr(err->message, "past the end") &&
        !strstr(err->message, "do not divide"))
        TAP_MUST(rc, err);
    return rc == 0;
}

/* A slice, of the array and of its bytes. It has no array if it is left out. */
static struct view sliced(const struct view *view, uint32_t axis, uint64_t start, uint64_t count,
                          int64_t step)
{
    struct view next = *view;
    stl_error err;
    if (!accepted(stl_array_slice(&next.array, view->array, axis, start, count, step, &err), &err))
        return (struct view){0};
    next.shape[axis] = count;
    uint8_t *out = next.bytes = must_allocate(bytes_from(&next, 0));
    const uint64_t entry = bytes_from(view, axis + 1), whole = bytes_from(view, axis);
    for (uint64_t at = 0, end = bytes_from(view, 0); at < end; at += whole)
        for (uint64_t i = 0; i < count; i++, out += entry)
            memcpy(out, view->bytes + at + (start + i * (uint64_t)step) * entry, entry);
    if (axis)
        return next;
    memset(next.shard_rows, 0, sizeof next.shard_rows);
    for (uint64_t i = 0, shard = 0, end = view->shard_rows[0]; i < count; i++) {
        while (start + i * (uint64_t)step >= end)
            end += view->shard_rows[++shard];
        next.shard_rows[shard]++;
    }
    return next;
}

static void slice(struct sample *sample, struct view *view, uint64_t *random, uint32_t axis)
{
    const uint64_t length = view->shape[axis];
    const uint64_t stride = random_size(random, 3);
    const uint64_t low = random_below(random, (length + 3) / 4);
    uint64_t count = (length - low + stride - 1) / stride;
    count -= random_below(random, axis ? count : (count + 3) / 4);
    const bool backwards = axis && one_in(random, 4);
    const uint64_t start = backwards ? low + (count - 1) * stride : low;
    const int64_t step = backwards ? -(int64_t)stride : (int64_t)stride;
    struct view next = sliced(view, axis, start, count, step);
    if (!next.array)
        return;
    tell(sample, ".slice(%u, %" PRIu64 ", %" PRIu64 ", %" PRId64 ")", axis, start, count, step);
    sample->has[SCATTERED_PIECES] |=
        axis && next.shape[1] > 1 && bytes_from(view, 2) - bytes_from(&next, 2) > FAR_BYTES;
    view_clear(view);
    *view = next;
}

static void select_entry(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint32_t axis = 1 + (uint32_t)random_below(random, view->rank - 1);
    const uint64_t index = random_below(random, view->shape[axis]);
    struct view next = sliced(view, axis, index, 1, 1);
    stl_error err;
    stl_array_destroy(next.array);
    TAP_MUST(stl_array_select(&next.array, view->array, axis, index, &err), &err);
    memmove(next.shape + axis, next.shape + axis + 1, (--next.rank - axis) * sizeof *next.shape);
    tell(sample, ".select(%u, %" PRIu64 ")", axis, index);
    view_clear(view);
    *view = next;
}

/* To rows of `items` elements, or to a 1-D array if that is 0. */
static bool reshape(struct sample *sample, struct view *view, uint64_t items)
{
    const int64_t shape[] = {-1, (int64_t)items};
    stl_array *array;
    stl_error err;
    if (!accepted(stl_array_reshape(&array, view->array, shape, items ? 2 : 1, &err), &err))
        return false;
    const uint64_t before = view_row_bytes(view), total = bytes_from(view, 0);
    stl_array_destroy(view->array);
    view->array = array;
    view->rank = items ? 2 : 1;
    view->shape[1] = items;
    view->shape[0] = total / view_row_bytes(view);
    for (size_t i = 0; i < SAMPLE_SHARDS; i++)
        view->shard_rows[i] = view->shard_rows[i] * before / view_row_bytes(view);
    sample->has[SPLIT_ROWS] |= view_row_bytes(view) < before;
    sample->has[JOINED_ROWS] |= view_row_bytes(view) > before;
    tell(sample, ".reshape(-1, %" PRIu64 ")", items);
    return true;
}

static void cut_windows(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint64_t length =
        view->shape[0] / 5000 + random_size(random, view->shape[0] / SAMPLE_SHARDS / 8 + 1);
    const uint64_t stride = length / 2 + 1 + random_below(random, length + 1);
    const uint64_t item = stl_dtype_bytes(view->dtype);
    struct view next = {.dtype = view->dtype, .rank = 2, .shape = {0, length}};
    stl_error err;
    if (!accepted(stl_array_windows(&next.array, view->array, length, stride, &err), &err))
        return;
    next.bytes = must_allocate((view->shape[0] / stride + SAMPLE_SHARDS) * length * item);
    for (uint64_t i = 0, first = 0; i < SAMPLE_SHARDS; first += view->shard_rows[i++])
        for (uint64_t at = 0; at + length <= view->shard_rows[i]; at += stride) {
            memcpy(next.bytes + next.shape[0]++ * length * item, view->bytes + (first + at) * item,
                   length * item);
            next.shard_rows[i]++;
        }
    sample->has[WINDOWS] = true;
    tell(sample, ".windows(%" PRIu64 ", %" PRIu64 ")", length, stride);
    view_clear(view);
    *view = next;
}

static void convert(struct sample *sample, struct view *view, uint64_t *random)
{
    static const stl_dtype targets[] = {STL_UINT8, STL_INT64, STL_BFLOAT16, STL_FLOAT32};
    const size_t item = stl_dtype_bytes(view->dtype);
    const uint64_t count = bytes_from(view, 0) / item;
    /* A NaN has no one right result. */
    if (view->dtype > STL_INT64 || count > MOST_CONVERTED)
        return;
    struct view next = *view;
    stl_error err;
    next.dtype = targets[random_below(random, COUNT_OF(targets))];
    TAP_MUST(stl_array_astype(&next.array, view->array, next.dtype, &err), &err);
    next.bytes = must_allocate(bytes_from(&next, 0));
    for (uint64_t i = 0; i < count; i++)
        reference_cast(next.bytes + i * stl_dtype_bytes(next.dtype), next.dtype,
                       view->bytes + i * item, view->dtype);
    sample->has[CONVERTED] = true;
    tell(sample, ".astype(%s)", stl_dtype_name(next.dtype));
    view_clear(view);
    *view = next;
}

static void change_columns(struct sample *sample, struct view *view, uint64_t *random)
{
    if (view->rank == 1 || one_in(random, 4))
        convert(sample, view, random);
    else if (one_in(random, 4))
        select_entry(sample, view, random);
    else
        slice(sample, view, random, 1 + (uint32_t)random_below(random, view->rank - 1));
}

static void change_rows(struct sample *sample, struct view *view, uint64_t *random, bool large)
{
    const uint64_t items = view_row_bytes(view) / stl_dtype_bytes(view->dtype);
    const uint64_t choice = random_below(random, large ? 3 : 5);
    if (choice == 0)
        slice(sample, view, random, 0);
    else if (choice == 1)
        reshape(sample, view, view->rank == 3 ? view->shape[2] : items);
    else if (choice == 2)
        reshape(sample, view, items * (2 + random_below(random, 2)));
    else if (choice == 3)
        change_columns(sample, view, random);
    else if (reshape(sample, view, 0))
        cut_windows(sample, view, random);
}

static void add_field(struct sample *sample, struct view view)
{
    sample->fields[sample->field_count++] = view;
    sample->row_bytes += view_row_bytes(&view);
}

void sample_draw(struct sample *sample, uint64_t *random, bool large)
{
    *sample = (struct sample){0};
    const bool wide = !large && one_in(random, 4);
    const uint64_t row_bytes = large  ? 100 + random_size(random, 500)
                               : wide ? 20000 + random_size(random, 100000)
                                      : random_size(random, 9000);
    const uint64_t bytes = large ? 1500000 + random_below(random, 1000000)
                                 : row_bytes * random_size(random, 600000 / (row_bytes + 200));
    struct view base = draw_source(sample, 0, random, bytes / row_bytes, row_bytes);
    if (wide && one_in(random, 2))
        slice(sample, &base, random, 2);
    for (uint64_t left = random_below(random, large ? 2 : 4); left; left--)
        change_rows(sample, &base, random, large);

    /* Each field may begin a row later, as the targets of a language model do. */
    const uint64_t spare = base.shape[0] > 1 && one_in(random, 4);
    const uint64_t views = random_size(random, SAMPLE_FIELDS - 1);
    sample->rows = base.shape[0] - spare;
    sample->has[SHARED_BYTES] = views > 1;
    for (uint64_t i = 0; i < views; i++) {
        const uint64_t first = random_below(random, spare + 1);
        struct view view = sliced(&base, 0, first, sample->rows, 1);
        tell(sample, "; [%" PRIu64 ":]", first);
        for (uint64_t left = large && !i ? 0 : random_below(random, 3); left; left--)
            change_columns(sample, &view, random);
        add_field(sample, view);
    }
    view_clear(&base);
    if (one_in(random, 3)) {
        tell(sample, "; and ");
        add_field(sample, draw_source(sample, 1, random, sample->rows,
                                      random_size(random, 300000 / sample->rows + 1)));
    }
}

void sample_clear(struct sample *sample)
{
    for (size_t i = 0; i < sample->field_count; i++)
        view_clear(&sample->fields[i]);
    free(sample->memory[0]);
    free(sample->memory[1]);
}
