/* The gather, on each device: every conversion, alignment and kind of stride. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"
#include "lib/reference.h"

#define DTYPES STL_FLOAT8_E5M2

static stl_error err;

static stl_array *describe(const void *data, stl_dtype dtype, const char *descr,
                           const uint64_t *shape, const int64_t *strides, uint64_t rank)
{
    const stl_memory_options options = {sizeof options, dtype, descr, shape, strides, rank};
    stl_array *array;
    TAP_MUST(stl_array_from_memory(&array, data, &options, &err), &err);
    return array;
}

/* Loads each field whole, in batches of `batch_size`, and destroys it. */
static void load(stl_device_kind device, stl_array **fields, size_t count, uint64_t batch_size,
                 uint8_t **results)
{
    const stl_loader_options options = {
        .size = sizeof options, .batch_size = batch_size, .device = device};
    stl_loader *loader;
    stl_batch *batch;
    TAP_MUST(stl_loader_create(&loader, fields, count, &options, &err), &err);
    for (size_t i = 0; i < count; i++)
        results[i] = must_allocate(stl_array_rows(fields[i]) * stl_array_row_bytes(fields[i]));
    int rc;
    for (uint64_t row = 0; (rc = stl_loader_next(loader, &batch, NULL, -1, &err)) > 0;) {
        for (size_t i = 0; i < count; i++) {
            const uint64_t bytes = stl_array_row_bytes(fields[i]);
            stream_copy(device, results[i] + row * bytes, stl_batch_data(batch, i),
                        stl_batch_rows(batch) * bytes, NULL);
        }
        stream_finish(device, NULL);
        row += stl_batch_rows(batch);
        stl_batch_release(batch, NULL);
    }
    TAP_MUST(rc, &err);
    stl_loader_destroy(loader);
    for (size_t i = 0; i < count; i++)
        stl_array_destroy(fields[i]);
}

/* Every 16-bit pattern for the narrow dtypes. For the wide ones, random bits and values at and next
 * to the ties and limits of the narrower dtypes. */
static void fill_samples(uint8_t *data, stl_dtype dtype, size_t count)
{
    const size_t bytes = stl_dtype_bytes(dtype);
    uint64_t state = dtype;
    pattern_fill(data, dtype, 0, count * bytes);
    for (size_t i = 0; i < count; i++) {
        if (bytes <= 2) {
            memcpy(data + i * bytes, &i, bytes);
        } else if (i % 4) {
            const int digits = (int)random_below(&state, 26);
            const double tie =
                ldexp((double)(random_next(&state) >> (63 - digits) | 1) * (i % 3 ? 1 : -1),
                      (int)random_below(&state, i % 5 ? 100 : 300) - digits - (i % 5 ? 30 : 160));
            reference_cast(data + i * bytes, dtype, &tie, STL_FLOAT64);
            data[i * bytes] = (uint8_t)(data[i * bytes] + random_below(&state, 3) - 1);
        }
    }
    const double specials[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, 0x1p63, -0x1p63, 0x1p64};
    for (size_t i = 0; bytes > 2 && i < sizeof specials / sizeof *specials; i++)
        reference_cast(data + i * bytes, dtype, &specials[i], STL_FLOAT64);
}

static void test_casts(stl_dtype from)
{
    const size_t bytes = stl_dtype_bytes(from);
    const uint64_t shape[] = {bytes == 1 ? 3 : bytes == 2 ? 649 : 200, 101};
    const size_t count = shape[0] * shape[1];
    uint8_t *data = must_allocate(count * bytes);
    fill_samples(data, from, count);
    stl_array *array = describe(data, from, NULL, shape, NULL, 2);

    uint8_t *results[2][DTYPES];
    FOR_EACH_DEVICE (device) {
        stl_array *fields[DTYPES];
        for (stl_dtype to = STL_BOOL; to <= DTYPES; to++)
            TAP_MUST(stl_array_astype(&fields[to - 1], array, to, &err), &err);
        load(device, fields, DTYPES, 500, results[device - 1]);
    }
    bool right = true, alike = true;
    for (stl_dtype to = STL_BOOL; to <= DTYPES; to++) {
        const size_t out_bytes = stl_dtype_bytes(to);
        for (size_t i = 0; i < count && right; i++) {
            uint8_t expected[16];
            reference_cast(expected, to, data + i * bytes, from);
            right = reference_same(expected, results[0][to - 1] + i * out_bytes, to);
            if (!right)
                tap_note("element %zu, to %s", i, stl_dtype_name(to));
        }
        if (memcmp(results[0][to - 1], results[1][to - 1], count * out_bytes) != 0) {
            tap_note("the devices differ for %s", stl_dtype_name(to));
            alike = false;
        }
        free(results[0][to - 1]);
        free(results[1][to - 1]);
    }
    tap_ok(right, "%s to every dtype", stl_dtype_name(from));
    tap_ok(alike, "%s: the same bits on both devices", stl_dtype_name(from));
    stl_array_destroy(array);
    free(data);
}

/* Neighbouring columns guard each other: a store past a row or a field spoils the next. */
static void test_alignments(stl_device_kind device)
{
    static const uint64_t lengths[] = {1,  2,  3,  4,  6,   8,   12,  15,   16,   17,
                                       31, 32, 48, 50, 128, 255, 256, 1028, 4096, 40001};
    enum { COUNT = sizeof lengths / sizeof *lengths, ROWS = 37, STRIDE = 40033 };
    uint8_t *data = must_allocate((size_t)ROWS * STRIDE);
    pattern_fill(data, 1, 0, (size_t)ROWS * STRIDE);
    stl_array *array = describe(data, STL_UINT8, NULL, (uint64_t[]){ROWS, STRIDE}, NULL, 2);
    stl_array *fields[COUNT];
    uint8_t *results[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        TAP_MUST(stl_array_slice(&fields[i], array, 1, i, lengths[i], 1, &err), &err);
    load(device, fields, COUNT, 32, results);
    bool right = true;
    for (size_t i = 0; i < COUNT; i++) {
        for (size_t row = 0; row < ROWS; row++)
            right = right &&
                    !memcmp(results[i] + row * lengths[i], data + row * STRIDE + i, lengths[i]);
        free(results[i]);
    }
    tap_ok(right, "%s: rows of many lengths, at every alignment", device_name(device));
    stl_array_destroy(array);
    free(data);
}

static void test_many_small_rows(stl_device_kind device)
{
    enum { ROWS = 100003 };
    uint8_t *data = must_allocate((size_t)ROWS * 6), *result;
    pattern_fill(data, 2, 0, (size_t)ROWS * 6);
    stl_array *array = describe(data, STL_UINT16, NULL, (uint64_t[]){ROWS, 3}, NULL, 2);
    load(device, &array, 1, ROWS, &result);
    tap_ok(!memcmp(result, data, (size_t)ROWS * 6), "%s: many small rows", device_name(device));
    free(result);
    free(data);
}

static void test_byte_order(stl_device_kind device, const char *descr, size_t unit)
{
    enum { ELEMENTS = 21, ROWS = 9 };
    uint8_t data[ROWS * ELEMENTS * 16 + 1], *results[2];
    pattern_fill(data, 3, 0, sizeof data);
    stl_array *fields[2] = {describe(data + 1, 0, descr, (uint64_t[]){ROWS, ELEMENTS}, NULL, 2)};
    const stl_dtype dtype = stl_array_dtype(fields[0]);
    const size_t bytes = stl_dtype_bytes(dtype);
    TAP_MUST(stl_array_astype(&fields[1], fields[0], STL_FLOAT32, &err), &err);
    load(device, fields, 2, 4, results);
    bool right = true;
    for (size_t i = 0; i < (size_t)ROWS * ELEMENTS; i++) {
        uint8_t native[16], converted[4];
        for (size_t k = 0; k < bytes; k++)
            native[k] = data[1 + i * bytes + k / unit * unit + unit - 1 - k % unit];
        reference_cast(converted, STL_FLOAT32, native, dtype);
        right = right && !memcmp(results[0] + i * bytes, native, bytes) &&
                reference_same(results[1] + i * 4, converted, STL_FLOAT32);
    }
    tap_ok(right, "%s: %s, copied and converted", device_name(device), descr);
    free(results[0]);
    free(results[1]);
}

/* Rows of shape (3, 5, 7) with the given strides, in elements, normalised along `axis`. */
static void test_strides(stl_device_kind device, stl_dtype dtype, const int64_t *steps,
                         uint32_t axis, stl_dtype to)
{
    enum { ROWS = 11, ORIGIN = 20000, ELEMENTS = 200000 };
    static const float mean[] = {0.485F, 0.456F, 0.406F, -3, 1e3F, 7, 0};
    static const float std[] = {0.229F, 0.224F, 0.225F, 3, -7, 1e-3F, 1e38F};
    const uint64_t shape[] = {ROWS, 3, 5, 7};
    const int64_t bytes = (int64_t)stl_dtype_bytes(dtype);
    const int64_t strides[] = {steps[0] * bytes, steps[1] * bytes, steps[2] * bytes,
                               steps[3] * bytes};
    uint8_t *data = must_allocate((size_t)(ELEMENTS * bytes)), *results[2];
    pattern_fill(data, 4, 0, (size_t)(ELEMENTS * bytes));
    const stl_normalize_options options = {sizeof options, to,   mean,     std,
                                           shape[axis],    axis, 1 / 255.F};
    stl_array *fields[2] = {describe(data + ORIGIN * bytes, dtype, NULL, shape, strides, 4)};
    TAP_MUST(stl_array_normalize(&fields[1], fields[0], &options, &err), &err);
    load(device, fields, 2, 4, results);

    bool right = true;
    for (int64_t i = 0; i < ROWS * 105L; i++) {
        const int64_t at[] = {i / 105, i / 35 % 3, i / 7 % 5, i % 7};
        const uint8_t *element = data + ORIGIN * bytes + at[0] * strides[0] + at[1] * strides[1] +
                                 at[2] * strides[2] + at[3] * strides[3];
        float value;
        uint8_t expected[8];
        reference_cast(&value, STL_FLOAT32, element, dtype);
        value = (value * options.scale - mean[at[axis]]) / std[at[axis]];
        reference_cast(expected, to, &value, STL_FLOAT32);
        right = right && !memcmp(results[0] + i * bytes, element, (size_t)bytes) &&
                reference_same(results[1] + (size_t)i * stl_dtype_bytes(to), expected, to);
    }
    tap_ok(right, "%s: %s with strides %d, %d, %d, normalised on axis %u to %s",
           device_name(device), stl_dtype_name(dtype), (int)steps[1], (int)steps[2], (int)steps[3],
           axis, stl_dtype_name(to));
    free(results[0]);
    free(results[1]);
    free(data);
}

int main(void)
{
    static const int64_t steps[][4] = {{105, 35, 7, 1},
                                       {105, 1, 21, 3},
                                       {999, -200, 40, -2},
                                       {16000, 5000, 9, 1},
                                       {1, 3000, 0, 1500}};
    static const stl_dtype results[] = {STL_BFLOAT16, STL_FLOAT32, STL_FLOAT8_E4M3FN, STL_FLOAT64,
                                        STL_FLOAT16};
    gpu_open();
    for (stl_dtype from = STL_BOOL; from <= DTYPES; from++)
        test_casts(from);
    FOR_EACH_DEVICE (device) {
        test_alignments(device);
        test_many_small_rows(device);
        test_byte_order(device, ">i2", 2);
        test_byte_order(device, ">u4", 4);
        test_byte_order(device, ">f8", 8);
        test_byte_order(device, ">c8", 4);
        test_byte_order(device, ">c16", 8);
        for (uint32_t i = 0; i < 5; i++) {
            test_strides(device, STL_UINT8, steps[i], 1 + i % 3, results[i]);
            test_strides(device, i % 2 ? STL_INT16 : STL_FLOAT32, steps[i], 3 - i % 3, results[i]);
        }
    }
    return tap_done();
}
