#include "files.h"

#include <inttypes.h>
#include <stdarg.h>
#include <zlib.h>

#define NOISE_BYTES (9 << 20)

void put(struct bytes *to, const void *data, size_t size)
{
    if (!to->data || to->size + size >= to->capacity) {
        to->capacity = 2 * (to->size + size) + 1;
        to->data = realloc(to->data, to->capacity);
    }
    if (!to->data)
        abort();
    if (data)
        memcpy(to->data + to->size, data, size);
    else
        memset(to->data + to->size, 0, size);
    to->size += size;
    to->data[to->size] = '\0';
}

void put_text(struct bytes *to, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    put(to, text, (size_t)length);
    free(text);
}

void put_little(struct bytes *to, uint64_t value, size_t size)
{
    put(to, &value, size);
}

void put_npy_dict(struct bytes *to, int version, const char *dict, size_t data_at)
{
    size_t length_bytes = version == 1 ? 2 : 4;
    size_t length = data_at ? data_at - 8 - length_bytes : strlen(dict) + 1;
    put(to, LITERAL("\x93NUMPY"));
    put_little(to, (uint64_t)version, 2);
    put_little(to, length, length_bytes);
    put_text(to, "%-*s\n", (int)length - 1, dict);
}

void put_npy(struct bytes *to, const char *descr, const char *shape, bool fortran, const void *data,
             size_t size)
{
    struct bytes dict = {0};
    put_text(&dict, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }", descr,
             fortran ? "True" : "False", shape);
    put_npy_dict(to, dict.size < 60000 ? 1 : 2, (char *)dict.data, dict.size < 118 ? 128 : 0);
    put(to, data, size);
    free(dict.data);
}

void put_deflated(struct bytes *to, bool gzip, const void *data, size_t size)
{
    z_stream zlib = {.next_in = (Bytef *)data, .avail_in = (uInt)size};
    if (deflateInit2(&zlib, 1, Z_DEFLATED, gzip ? 31 : -15, 8, Z_DEFAULT_STRATEGY) != Z_OK)
        abort();
    zlib.avail_out = (uInt)deflateBound(&zlib, size);
    put(to, NULL, zlib.avail_out);
    zlib.next_out = to->data + to->size - zlib.avail_out;
    if (deflate(&zlib, Z_FINISH) != Z_STREAM_END)
        abort();
    to->size -= zlib.avail_out;
    deflateEnd(&zlib);
}

const char *save(const char *name, struct bytes *content)
{
    const char *path = tap_write(name, content->data, content->size);
    free(content->data);
    *content = (struct bytes){0};
    return path;
}

const char *save_gzipped(const char *name, struct bytes *content)
{
    struct bytes packed = {0};
    put_deflated(&packed, true, content->data, content->size);
    free(content->data);
    *content = packed;
    return save(name, content);
}

const char *save_npy(const char *name, const char *descr, const char *shape, const void *data,
                     size_t size)
{
    struct bytes file = {0};
    put_npy(&file, descr, shape, false, data, size);
    return save(name, &file);
}

const uint8_t *noise(void)
{
    static uint8_t bytes[NOISE_BYTES];
    static uint64_t state;
    for (size_t i = state ? sizeof bytes : 0; i < sizeof bytes; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        bytes[i] = (uint8_t)(state >> 56);
    }
    return bytes;
}

void put_column_major(struct bytes *to, const uint8_t *data, const size_t shape[3], size_t item)
{
    size_t at = to->size;
    put(to, NULL, shape[0] * shape[1] * shape[2] * item);
    for (size_t k = 0; k < shape[2]; k++)
        for (size_t j = 0; j < shape[1]; j++)
            for (size_t i = 0; i < shape[0]; i++, at += item)
                memcpy(to->data + at, data + ((i * shape[1] + j) * shape[2] + k) * item, item);
}

stl_array *must_open(const char *path, const stl_open_options *options)
{
    stl_array *array = NULL;
    stl_error err;
    TAP_MUST(stl_array_open(&array, path, options, &err), &err);
    return array;
}

int load_all(stl_array *array, struct bytes *rows, stl_error *err)
{
    const stl_loader_options options = {.size = sizeof options,
                                        .batch_size = stl_array_rows(array) / 3 + 1,
                                        .device = STL_DEVICE_CPU};
    stl_loader *loader;
    stl_batch *batch;
    int rc = stl_loader_create(&loader, &array, 1, &options, err);
    if (rc < 0)
        return rc;
    while ((rc = stl_loader_next(loader, &batch, NULL, -1, err)) > 0) {
        put(rows, stl_batch_data(batch, 0), stl_batch_rows(batch) * stl_array_row_bytes(array));
        stl_batch_release(batch, NULL);
    }
    stl_loader_destroy(loader);
    return rc;
}

bool check_array(stl_array *array, const char *description, const void *expected, size_t size,
                 const char *name)
{
    struct bytes found = {0}, rows = {0};
    put_text(&found, "%s", stl_dtype_name(stl_array_dtype(array)));
    for (uint32_t axis = 0; axis < stl_array_rank(array); axis++)
        put_text(&found, " %" PRIu64, stl_array_shape(array)[axis]);
    stl_error err;
    if (size && load_all(array, &rows, &err) < 0)
        put_text(&found, ", failing with %s", err.message);
    else if (size && (rows.size != size || memcmp(rows.data, expected, size) != 0))
        put_text(&found, ", with other bytes");
    bool passed = tap_text((char *)found.data, description, "%s", name);
    free(found.data);
    free(rows.data);
    stl_array_destroy(array);
    return passed;
}

bool check_file(const char *path, const stl_open_options *options, const char *description,
                const void *expected, size_t size, const char *name)
{
    stl_array *array;
    stl_error err;
    if (stl_array_open(&array, path, options, &err) < 0)
        return tap_text(err.message, description, "%s", name);
    return check_array(array, description, expected, size, name);
}

static bool check_error(int rc, const stl_error *err, const char *path, const char *words,
                        const char *name)
{
    struct bytes all = {0};
    put_text(&all, "%s|%s", path, words);
    bool passed = tap_fails(rc, err, STL_ERROR_VALUE, (char *)all.data, "%s", name);
    free(all.data);
    return passed;
}

bool check_refused(const char *path, const stl_open_options *options, const char *words,
                   const char *name)
{
    stl_array *array = NULL;
    stl_error err;
    int rc = stl_array_open(&array, path, options, &err);
    stl_array_destroy(array);
    return check_error(rc, &err, path, words, name);
}

bool check_load_fails(const char *path, const stl_open_options *options, const char *words,
                      const char *name)
{
    stl_array *array = must_open(path, options);
    struct bytes rows = {0};
    stl_error err;
    int rc = load_all(array, &rows, &err);
    free(rows.data);
    stl_array_destroy(array);
    return check_error(rc, &err, path, words, name);
}
