/* Calls that are large enough to be sorted or packed, against a plain model of the table. */
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"
#include "table/sorter.h"
#include "table/transfer_method.h"

enum { ROWS = 120000, COUNT = 100001, MOST_ROW_BYTES = 128 };

static const stl_device_kind cuda = STL_DEVICE_CUDA;
static stl_error err;
static int32_t ids[COUNT];

struct shape {
    const char *name;
    stl_dtype stored;
    stl_dtype given; /* no narrower, and signed if the other is */
    size_t columns;
    uint64_t id_bound;
    enum { ON_HOST, ON_DEVICE, SPOILED } ids;
};

/* What the table and the caller's rows should hold. Those begin one element into their buffer. */
static uint8_t values[ROWS * MOST_ROW_BYTES];
static uint8_t rows[8 + 2 * COUNT * MOST_ROW_BYTES];

static void model(struct shape shape, bool scatters)
{
    const size_t narrow = stl_dtype_bytes(shape.stored), wide = stl_dtype_bytes(shape.given);
    const bool is_signed = shape.stored == STL_INT32;
    for (size_t i = 0; i < COUNT * shape.columns; i++) {
        const size_t element = (size_t)ids[i / shape.columns] * shape.columns + i % shape.columns;
        uint8_t *ours = values + element * narrow, *theirs = rows + (i + 1) * wide;
        if (scatters)
            memcpy(ours, theirs, narrow);
        else
            memcpy(memset(theirs, is_signed && ours[narrow - 1] >= 128 ? 255 : 0, wide), ours,
                   narrow);
    }
}

static bool holds(const void *memory, const void *expected, size_t bytes)
{
    void *got = device_read(cuda, memory, bytes);
    const bool same = !memcmp(got, expected, bytes);
    free(got);
    return same;
}

static bool call_is_right(stl_table *table, struct shape shape, bool scatters)
{
    static uint64_t state;
    const bool ids_there = shape.ids != ON_HOST, bad = shape.ids == SPOILED;
    const size_t wide = stl_dtype_bytes(shape.given), bytes = (COUNT * shape.columns + 1) * wide;
    for (size_t i = 0; i < COUNT; i++)
        ids[i] = (int32_t)random_below(&state, shape.id_bound);
    ids[COUNT - 1] = bad ? INT32_MAX : ROWS - 1;
    pattern_fill(rows, state, 0, bytes);
    void *id_copy = device_upload(cuda, ids, sizeof ids);
    uint8_t *row_copy = device_upload(cuda, rows, bytes);
    const stl_buffer which = {sizeof which, STL_INT32, ids_there ? id_copy : ids, COUNT, ids_there};
    const stl_buffer data = {sizeof data, shape.given, row_copy + wide, COUNT * shape.columns, 1};
    stream_stall(cuda, NULL, 2000);
    TAP_MUST((scatters ? stl_table_scatter : stl_table_gather)(table, &which, &data, NULL, &err),
             &err);
    if (!bad)
        model(shape, scatters);

    stl_table_info info = {.size = sizeof info};
    TAP_MUST(stl_table_get_info(table, &info, &err), &err);
    const bool right = (stl_table_wait(table, &err) < 0) == bad &&
                       !memcmp(info.data, values, ROWS * info.row_bytes) &&
                       holds(row_copy, rows, bytes);
    device_free(cuda, id_copy);
    device_free(cuda, row_copy);
    return right;
}

static stl_table *make_table(struct shape shape)
{
    const stl_table_options options = {.size = sizeof options,
                                       .dtype = shape.stored,
                                       .shape = (uint64_t[]){ROWS, shape.columns},
                                       .rank = 2,
                                       .device = cuda};
    stl_table *table;
    TAP_MUST(stl_table_create(&table, &options, &err), &err);
    memset(values, 0, sizeof values);
    return table;
}

/* A table's first calls of this size take the methods in turn. */
static void test_methods(struct shape shape)
{
    stl_table *table = make_table(shape);
    /* A cancelled scatter must find something to leave alone. */
    stl_table_info info = {.size = sizeof info};
    TAP_MUST(stl_table_get_info(table, &info, &err), &err);
    pattern_fill(values, 1, 0, ROWS * info.row_bytes);
    memcpy(info.data, values, ROWS * info.row_bytes);
    bool right = true;
    for (int round = 0; round < STL_TRANSFER_METHODS; round++)
        right = right && call_is_right(table, shape, true) && call_is_right(table, shape, false);
    tap_ok(right, "gathers and scatters in each method: %s", shape.name);
    stl_table_destroy(table);
}

/* The scatter's own scratch and its sort each take a little over 1 MiB here. */
static void test_full_gpu(void)
{
    const struct shape shape = {"", STL_UINT8, STL_UINT8, MOST_ROW_BYTES, ROWS, ON_DEVICE};
    stl_table *table = make_table(shape);
    memset(ids, 0, sizeof ids);
    memset(rows, 0, sizeof rows);
    const stl_buffer which = {sizeof which, STL_INT32, ids, COUNT / 3, 0};
    const stl_buffer zeros = {sizeof zeros, STL_UINT8, rows, which.count * MOST_ROW_BYTES, 0};
    TAP_MUST(stl_table_scatter(table, &which, &zeros, NULL, &err), &err);
    TAP_MUST(stl_table_wait(table, &err), &err);

    /* Beside the ids and rows of the next call, there is room for its scratch or for a sort. */
    gpu.fake->most_device_bytes =
        (long)sizeof ids + (long)COUNT * MOST_ROW_BYTES + (2 << 20) + 4096;
    tap_ok(call_is_right(table, shape, true), "a sort takes no memory that its call needs");
    gpu.fake->most_device_bytes = 0;
    stl_table_destroy(table);
}

/* No result shows whether the ids were in order; only the speed would. */
static void test_sort(uint64_t table_rows, uint64_t id_bound)
{
    static uint64_t given[COUNT];
    uint64_t state = 1;
    for (size_t i = 0; i < COUNT; i++)
        given[i] = table_rows - 1 - random_below(&state, id_bound);
    void *id_copy = device_upload(cuda, given, sizeof given);
    void *cancelled = device_upload(cuda, &(uint64_t){0}, sizeof(uint64_t));
    struct stl_table_call call = {.table_rows = table_rows,
                                  .ids = (uintptr_t)id_copy,
                                  .count = COUNT,
                                  .id_bytes = sizeof *given,
                                  .cancel = {.serial = 1, .cancelled = (uintptr_t)cancelled}};
    struct stl_device *device;
    struct stl_sorter sorter = {0};
    TAP_MUST(stl_device_open(&device, cuda, 0, &err), &err);
    TAP_MUST(stl_sorter_prepare(&sorter, device, COUNT, NULL), &err);
    TAP_MUST(stl_sorter_enqueue(&sorter, device, &call, NULL, &err), &err);
    uint64_t *sorted = device_read(cuda, (void *)(uintptr_t)call.ids, sizeof given);
    uint32_t *places = device_read(cuda, (void *)(uintptr_t)call.places, COUNT * sizeof *places);

    bool right = true;
    uint64_t highest = 0;
    for (size_t i = 0; right && i < COUNT; i++) {
        right = places[i] < COUNT && sorted[i] == given[places[i]] &&
                sorted[i] + table_rows / STL_BUCKETS >= highest;
        highest = sorted[i] > highest ? sorted[i] : highest;
        if (right)
            given[places[i]] = UINT64_MAX; /* so that no place can come twice */
    }
    tap_ok(right, "ids among the last %ju of %ju rows are sorted to within a bucket",
           (uintmax_t)id_bound, (uintmax_t)table_rows);
    free(sorted);
    free(places);
    device_free(cuda, sorter.scratch.memory);
    device_free(cuda, cancelled);
    device_free(cuda, id_copy);
    stl_device_release(device);
}

int main(void)
{
    gpu_open();
    test_methods((struct shape){"converted", STL_UINT32, STL_UINT64, 25, ROWS, ON_HOST});
    test_methods((struct shape){"converted, signed", STL_INT32, STL_INT64, 25, ROWS, ON_DEVICE});
    test_methods((struct shape){"whole cache lines", STL_UINT32, STL_UINT32, 32, ROWS, ON_DEVICE});
    test_methods((struct shape){"rows at any address", STL_UINT8, STL_UINT8, 77, ROWS, ON_HOST});
    test_methods((struct shape){"few distinct ids", STL_UINT32, STL_UINT32, 12, 40, ON_DEVICE});
    test_methods((struct shape){"a bad id", STL_UINT32, STL_UINT64, 28, ROWS, SPOILED});
    test_sort(1000, 1000);
    test_sort(1 << 25, 1 << 25);
    test_sort(UINT64_C(1) << 36, UINT64_C(1) << 33);
    if (gpu.fake) {
        test_full_gpu();
        gpu.fake->cannot_wait_for_values = true;
        test_methods(
            (struct shape){"no waits on values", STL_UINT8, STL_UINT8, 96, ROWS, ON_DEVICE});
        tap_equal((uint64_t)gpu.fake->live, 0, "nothing is left in the driver");
    }
    return tap_done();
}
