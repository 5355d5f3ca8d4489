/* Gathers and scatters, against a plain model of the table. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"
#include "lib/reference.h"

enum verb { GATHER, FETCH, SCATTER, ADD };

struct place {
    stl_device_kind device;
    bool on_device;
    const char *name;
};

static stl_error err;

static stl_table *make_table(struct place place, stl_dtype dtype, uint64_t rows, uint64_t columns)
{
    const uint64_t shape[] = {rows, columns};
    const stl_table_options options = {.size = sizeof options,
                                       .dtype = dtype,
                                       .shape = shape,
                                       .rank = 2,
                                       .device = place.device,
                                       .on_device = place.on_device};
    stl_table *table;
    TAP_MUST(stl_table_create(&table, &options, &err), &err);
    return table;
}

static stl_table_info info_of(stl_table *table)
{
    stl_table_info info = {.size = sizeof info};
    TAP_MUST(stl_table_get_info(table, &info, &err), &err);
    return info;
}

static bool holds(stl_table *table, const void *expected)
{
    const stl_table_info info = info_of(table);
    const size_t bytes = info.shape[0] * info.row_bytes;
    TAP_MUST(stl_table_wait(table, &err), &err);
    void *rows = device_read(info.on_device ? STL_DEVICE_CUDA : STL_DEVICE_CPU, info.data, bytes);
    const bool same = !memcmp(rows, expected, bytes);
    free(rows);
    return same;
}

static int call(stl_table *table, enum verb verb, stl_buffer ids, stl_buffer rows, void *stream)
{
    ids.size = rows.size = sizeof(stl_buffer);
    if (verb != FETCH)
        return (verb == GATHER    ? stl_table_gather
                : verb == SCATTER ? stl_table_scatter
                                  : stl_table_scatter_add)(table, &ids, &rows, stream, &err);
    stl_batch *batch;
    int rc = stl_table_fetch(table, &ids, rows.dtype, &batch, stream, &err);
    if (rc == 0) {
        stream_copy(info_of(table).device, rows.data, stl_batch_data(batch, 0),
                    rows.count * stl_dtype_bytes(rows.dtype), stream);
        stl_batch_release(batch, stream);
    }
    return rc;
}

/* The model keeps small whole numbers, which every dtype here holds and sums exactly. */
struct model {
    stl_table *table;
    stl_device_kind device;
    stl_dtype dtype;
    uint64_t rows;
    uint64_t columns;
    int32_t *values;
    uint64_t state;
};

static uint8_t *converted(const int32_t *values, size_t count, stl_dtype dtype)
{
    uint8_t *out = must_allocate(count * stl_dtype_bytes(dtype));
    for (size_t i = 0; i < count; i++)
        reference_cast(out + i * stl_dtype_bytes(dtype), dtype, &values[i], STL_INT32);
    return out;
}

/* Draws a call's ids and rows, and does to the model what the call should do. */
static void play(struct model *model, enum verb verb, int32_t *ids, int32_t *rows, uint64_t count)
{
    const uint64_t among = random_below(&model->state, 2) ? model->rows : 3;
    for (uint64_t i = 0; i < count; i++) {
        ids[i] = (int32_t)(model->rows - 1 - random_below(&model->state, among));
        for (uint64_t k = 0; k < model->columns; k++) {
            int32_t *stored = &model->values[(uint64_t)ids[i] * model->columns + k];
            int32_t *given = &rows[i * model->columns + k];
            const int32_t target = (int32_t)random_below(&model->state, 100);
            *given = verb == SCATTER ? target : verb == ADD ? target - *stored : *stored;
            *stored = verb >= SCATTER ? target : *stored;
        }
    }
}

static bool random_call(struct model *model, uint64_t most_ids)
{
    static const stl_dtype dtypes[] = {STL_FLOAT32, STL_BFLOAT16, STL_FLOAT64, STL_INT8,
                                       STL_FLOAT16};
    uint64_t *state = &model->state;
    const enum verb verb = (enum verb)random_below(state, 4);
    const uint64_t count = random_below(state, most_ids);
    const uint64_t elements = count * model->columns;
    int32_t *ids = must_allocate(count * 4), *rows = must_allocate(elements * 4);
    play(model, verb, ids, rows, count);

    const bool on_gpu = model->device == STL_DEVICE_CUDA;
    stl_buffer id_buffer = {.dtype = random_below(state, 2) ? STL_INT32 : STL_INT64,
                            .count = count,
                            .on_device = on_gpu && random_below(state, 2)};
    stl_buffer row_buffer = {.dtype = dtypes[random_below(state, 5)],
                             .count = elements,
                             .on_device = on_gpu && random_below(state, 4)};
    const stl_device_kind ids_at = id_buffer.on_device ? STL_DEVICE_CUDA : STL_DEVICE_CPU;
    const stl_device_kind rows_at = row_buffer.on_device ? STL_DEVICE_CUDA : STL_DEVICE_CPU;
    uint8_t *id_data = converted(ids, count, id_buffer.dtype);
    id_buffer.data = device_upload(ids_at, id_data, count * stl_dtype_bytes(id_buffer.dtype));

    /* The rows stand at any alignment, between guard bytes. */
    const size_t bytes = elements * stl_dtype_bytes(row_buffer.dtype);
    const size_t lead = 32 + random_below(state, 4) * stl_dtype_bytes(row_buffer.dtype);
    uint8_t *expected = must_allocate(bytes + 128),
            *row_data = converted(rows, elements, row_buffer.dtype);
    memset(expected, 0x5a, bytes + 128);
    if (verb >= SCATTER)
        memcpy(expected + lead, row_data, bytes);
    uint8_t *memory = device_upload(rows_at, expected, bytes + 128);
    memcpy(expected + lead, row_data, bytes);
    row_buffer.data = memory + lead;

    TAP_MUST(call(model->table, verb, id_buffer, row_buffer, NULL), &err);
    stream_finish(model->device, NULL);
    uint8_t *got = device_read(rows_at, memory, bytes + 128);
    const bool right = !memcmp(got, expected, bytes + 128);
    if (!right)
        tap_note("call %d, %s, %zu ids", verb, stl_dtype_name(row_buffer.dtype), (size_t)count);
    device_free(ids_at, id_buffer.data);
    device_free(rows_at, memory);
    void *buffers[] = {got, expected, row_data, id_data, rows, ids};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        free(buffers[i]);
    return right;
}

static void test_random_calls(struct place place, stl_dtype dtype, uint64_t columns,
                              uint64_t most_ids)
{
    struct model model = {
        make_table(place, dtype, 501, columns),         place.device, dtype, 501, columns,
        must_allocate(501 * columns * sizeof(int32_t)), columns};
    bool right = true;
    for (int i = 0; i < 24 && right; i++) {
        right = random_call(&model, most_ids);
        uint8_t *expected = converted(model.values, model.rows * columns, dtype);
        right = right && holds(model.table, expected);
        free(expected);
    }
    tap_ok(right, "%s: random calls on rows of %zu %s", place.name, (size_t)columns,
           stl_dtype_name(dtype));
    stl_table_destroy(model.table);
    free(model.values);
}

static void test_bad_calls(struct place place)
{
    const float ones[8] = {1, 1, 1, 1, 1, 1, 1, 1}, zeros[20] = {0};
    stl_table *table = make_table(place, STL_FLOAT32, 5, 4);
    const bool on_gpu = place.device == STL_DEVICE_CUDA;
    const stl_buffer rows = {0, STL_FLOAT32, device_upload(place.device, ones, sizeof ones), 8,
                             on_gpu};
    for (int round = 0; round < (on_gpu ? 12 : 6); round++) {
        const enum verb verb = (enum verb[]){GATHER, SCATTER, ADD}[round % 3];
        int32_t bad[] = {2, round % 2 ? -1 : 5};
        void *there = device_upload(place.device, bad, sizeof bad);
        int rc =
            call(table, verb, (stl_buffer){0, STL_INT32, round < 6 ? bad : there, 2, round >= 6},
                 rows, NULL);
        tap_fails(round < 6 || rc < 0 ? rc : stl_table_wait(table, &err), &err, STL_ERROR_INDEX,
                  round % 2 ? "id -1, at index 1|5 rows" : "id 5, at index 1",
                  "%s: call %d with the id %d on the %s", place.name, verb, bad[1],
                  round < 6 ? "host" : "GPU");
        device_free(place.device, there);
    }
    float *after = device_read(place.device, rows.data, sizeof ones);
    tap_ok(holds(table, zeros) && after[0] == 1 && after[7] == 1,
           "%s: a bad id writes nothing, and the table goes on", place.name);
    free(after);

    int64_t three[] = {0, 1, 2};
    tap_fails(call(table, SCATTER, (stl_buffer){0, STL_INT64, three, 3, 0}, rows, NULL), &err,
              STL_ERROR_VALUE, "lengths differ|3 ids|12|8", "%s: more ids than rows", place.name);
    tap_fails(call(table, GATHER, (stl_buffer){0, STL_FLOAT32, three, 2, 0}, rows, NULL), &err,
              STL_ERROR_VALUE, "int32 or int64|float32", "%s: ids that are floats", place.name);
    stl_table_destroy(table);
    device_free(place.device, rows.data);
}

/* Each call is on another stream than the last, and the earlier ones are the slower. */
static void test_order_across_streams(struct place place)
{
    enum { CALLS = 12 };
    const stl_device_kind device = STL_DEVICE_CUDA;
    stl_table *table = make_table(place, STL_INT32, CALLS, 1);
    int32_t numbers[CALLS], counts[CALLS];
    for (int32_t i = 0; i < CALLS; i++)
        numbers[i] = i;
    int32_t *seen =
        device_upload(device, (int32_t[CALLS * CALLS]){0}, sizeof(int32_t[CALLS][CALLS]));
    int32_t *all = device_upload(device, numbers, sizeof numbers);
    void *streams[] = {stream_create(device), stream_create(device), stream_create(device)};
    for (int32_t i = 0; i < CALLS; i++) {
        int32_t id = i, value = i + 1;
        stream_stall(device, streams[i % 2], (unsigned)(CALLS - i) * 500);
        TAP_MUST(call(table, i % 2 ? SCATTER : ADD, (stl_buffer){0, STL_INT32, &id, 1, 0},
                      (stl_buffer){0, STL_INT32, &value, 1, 0}, streams[i % 2]),
                 &err);
        stream_stall(device, streams[2], i % 3 ? 0 : 9000);
        TAP_MUST(call(table, GATHER, (stl_buffer){0, STL_INT32, all, CALLS, 1},
                      (stl_buffer){0, STL_INT32, seen + (ptrdiff_t)i * CALLS, CALLS, 1},
                      streams[2]),
                 &err);
        counts[i] = value;
    }
    bool right = holds(table, counts);
    int32_t *got = device_read(device, seen, sizeof(int32_t[CALLS][CALLS]));
    for (int i = 0; i < CALLS * CALLS; i++)
        right = right && got[i] == (i % CALLS <= i / CALLS ? i % CALLS + 1 : 0);
    tap_ok(right, "%s: a gather sees every earlier scatter and no later one", place.name);

    void *graph;
    int32_t *bad = device_upload(device, (int32_t[]){CALLS}, sizeof *bad);
    stream_stall(device, streams[0], 200000);
    for (int i = 0; i < 3; i++)
        TAP_MUST(call(table, GATHER, (stl_buffer){0, STL_INT32, bad, 1, 1},
                      (stl_buffer){0, STL_INT32, seen, 1, 1}, streams[0]),
                 &err);
    tap_fails(stl_table_wait(table, &err), &err, STL_ERROR_INDEX, "3 earlier",
              "%s: every cancelled call is counted", place.name);
    device_free(device, bad);

    GPU_MUST(cuStreamBeginCapture_v2(streams[0], 0));
    int rc = call(table, GATHER, (stl_buffer){0, STL_INT32, all, 1, 1},
                  (stl_buffer){0, STL_INT32, seen, 1, 1}, streams[0]);
    GPU_MUST(cuStreamEndCapture(streams[0], &graph));
    gpu.cuGraphDestroy(graph);
    tap_fails(rc, &err, STL_ERROR_STATE, "capturing", "%s: a capture is refused, and survives",
              place.name);
    stl_table_destroy(table);
    for (size_t i = 0; i < 3; i++)
        stream_destroy(device, streams[i]);
    device_free(device, seen);
    device_free(device, all);
    free(got);
}

static void test_sums_are_wide(struct place place)
{
    enum { COUNT = 3000 };
    static int32_t ids[COUNT];
    static uint16_t ones[COUNT];
    const uint16_t bfloat_one = 0x3f80, bfloat_3008 = 0x453c;
    for (size_t i = 0; i < COUNT; i++)
        ones[i] = bfloat_one;
    stl_table *table = make_table(place, STL_BFLOAT16, 1, 1);
    TAP_MUST(call(table, ADD, (stl_buffer){0, STL_INT32, ids, COUNT, 0},
                  (stl_buffer){0, STL_BFLOAT16, ones, COUNT, 0}, NULL),
             &err);
    tap_ok(holds(table, &bfloat_3008), "%s: 3000 bfloat16 ones are rounded once", place.name);
    stl_table_destroy(table);
}

int main(void)
{
    static const struct place places[] = {{STL_DEVICE_CPU, false, "cpu"},
                                          {STL_DEVICE_CUDA, false, "cuda, pinned"},
                                          {STL_DEVICE_CUDA, true, "cuda, on the GPU"}};
    gpu_open();
    for (size_t i = 0; i < 3; i++) {
        test_random_calls(places[i], STL_FLOAT32, 128, 300);
        test_random_calls(places[i], STL_BFLOAT16, 7, 900);
        test_random_calls(places[i], STL_FLOAT64, 1, 30000);
        test_random_calls(places[i], STL_INT8, 33, 200);
        test_random_calls(places[i], STL_FLOAT32, 0, 9);
        test_bad_calls(places[i]);
        test_sums_are_wide(places[i]);
        if (places[i].device == STL_DEVICE_CUDA)
            test_order_across_streams(places[i]);
    }
    if (gpu.fake)
        tap_equal((uint64_t)gpu.fake->live, 0, "nothing is left in the driver");
    return tap_done();
}
