/* Fails each allocation, mapping, thread start, read and CUDA call of a table's short life in turn.
 * The script makes a failed call again, and must end with the rows of a life without faults. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/dataset.h"
#include "lib/nth.h"

#define ROWS 40
#define WIDTH 24
#define COUNT 5 /* ids in a call */
#define SAVED_HEADER 4096

static const int64_t host_ids[COUNT] = {7, 39, 0, 21, 8};
static const int64_t read_ids[COUNT] = {8, 1, 39, 38, 7};

/* What the GPU can reach. */
static struct pinned {
    int64_t ids[COUNT];
    uint8_t ones[COUNT][WIDTH];
    uint8_t fetched[COUNT][WIDTH];
    float floats[COUNT * WIDTH];
} * pinned;

static struct dataset dataset = {.rows = ROWS, .row_bytes = WIDTH};
static uint8_t original[ROWS][WIDTH], written[COUNT][WIDTH], expected[ROWS][WIDTH];
static stl_array *in_memory;
static const char *saved_path;
static void *streams[2];
static stl_error err;

static bool are_read_rows(uint8_t rows[COUNT][WIDTH])
{
    bool same = true;
    for (size_t i = 0; i < COUNT; i++)
        same = same && !memcmp(rows[i], expected[read_ids[i]], WIDTH);
    return same;
}

static bool is_saved(void)
{
    uint8_t rows[ROWS][WIDTH];
    const int fd = open(saved_path, O_RDONLY);
    const bool whole = lseek(fd, SAVED_HEADER, SEEK_SET) > 0 &&
                       read(fd, rows, sizeof rows) == (ssize_t)sizeof rows;
    close(fd);
    unlink(saved_path);
    return whole && !memcmp(rows, expected, sizeof rows);
}

static stl_buffer buffer(stl_dtype dtype, const void *data, bool on_device)
{
    return (stl_buffer){sizeof(stl_buffer), dtype, (void *)data,
                        dtype == STL_INT64 ? COUNT : COUNT * WIDTH, on_device};
}

static void write_rows(stl_table *table, bool on_gpu)
{
    const stl_buffer ids = buffer(STL_INT64, host_ids, false);
    const stl_buffer rows = buffer(STL_UINT8, written, false);
    const stl_buffer ids_there = buffer(STL_INT64, pinned->ids, on_gpu);
    const stl_buffer ones = buffer(STL_UINT8, pinned->ones, on_gpu);
    /* A sum that fails may have been made, so both calls are repeated. */
    while (nth_failed(stl_table_scatter(table, &ids, &rows, streams[0], &err), &err) ||
           nth_failed(stl_table_scatter_add(table, &ids_there, &ones, streams[1], &err), &err))
        continue;
}

static bool script(const void *argument)
{
    const stl_table_options *options = argument;
    const bool on_gpu = options->device == STL_DEVICE_CUDA;
    uint8_t gathered[COUNT][WIDTH] = {0};
    const stl_buffer ids = buffer(STL_INT64, read_ids, false);
    const stl_buffer out = buffer(STL_UINT8, gathered, false);
    stl_table *table;
    stl_batch *batch;
    memset(pinned->fetched, 0, sizeof pinned->fetched);

    UNTIL_DONE(stl_table_from_array(&table, in_memory, options, &err), &err);
    write_rows(table, on_gpu);
    UNTIL_DONE(stl_table_fetch(table, &ids, 0, &batch, streams[0], &err), &err);
    UNTIL_DONE(stl_table_gather(table, &ids, &out, streams[1], &err), &err);
    UNTIL_DONE(stl_table_save(table, saved_path, &err), &err);
    write_rows(table, on_gpu);
    stl_table_destroy(table);

    if (on_gpu)
        NTH_GPU(cuMemcpyAsync(pinned->fetched, stl_batch_data(batch, 0), sizeof pinned->fetched,
                              streams[0]));
    else
        memcpy(pinned->fetched, stl_batch_data(batch, 0), sizeof pinned->fetched);
    stl_batch_release(batch, streams[0]);
    NTH_GPU(cuStreamSynchronize(streams[0]));
    return is_saved() && are_read_rows(gathered) && are_read_rows(pinned->fetched);
}

static bool loads(const void *options)
{
    stl_table *table;
    stl_table_info info = {.size = sizeof info};
    UNTIL_DONE(stl_table_from_array(&table, dataset.array, options, &err), &err);
    UNTIL_DONE(stl_table_get_info(table, &info, &err), &err);
    const bool right = !memcmp(info.data, original, sizeof original);
    stl_table_destroy(table);
    return right;
}

/* Large enough for several threads to fill it. Equal bounds give a known value. */
static bool fills(const void *argument)
{
    static const uint64_t shape[] = {600000};
    stl_table_options options = *(const stl_table_options *)argument;
    options.shape = shape;
    options.rank = 1;
    options.init = STL_INIT_UNIFORM;
    options.parameters[0] = options.parameters[1] = 3;
    stl_table *table;
    stl_table_info info = {.size = sizeof info};
    UNTIL_DONE(stl_table_create(&table, &options, &err), &err);
    UNTIL_DONE(stl_table_wait(table, &err), &err);
    UNTIL_DONE(stl_table_get_info(table, &info, &err), &err);
    bool right = true;
    for (uint64_t i = 0; i < shape[0]; i += 999)
        right = right && ((const float *)info.data)[i] == 3;
    stl_table_destroy(table);
    return right;
}

/* Takes one step of SGD with momentum, which brings the rows `host_ids` from 0 to -1. A step that
 * fails may have been taken, so the rows and their momentum are first set to 0 again. */
static void take_step(stl_table *table, stl_table *momentum, const stl_lookup_args *lookup)
{
    static const uint8_t nothing[COUNT][WIDTH];
    const stl_buffer zeros = buffer(STL_UINT8, nothing, false);
    const stl_optimizer sgd = {
        .size = sizeof sgd, .states = {momentum}, .step = 1, .learning_rate = 1, .momentum = 0.5};
    while (nth_failed(stl_table_scatter(table, lookup->ids, &zeros, streams[1], &err), &err) ||
           nth_failed(stl_table_scatter(momentum, lookup->ids, &zeros, streams[1], &err), &err) ||
           nth_failed(stl_table_update(table, lookup, 1, &sgd, streams[0], &err), &err))
        continue;
}

/* The weights have a cache. The momentum has none until the prefetch. */
static bool trains(const void *argument)
{
    stl_table_options options = *(const stl_table_options *)argument;
    const bool on_gpu = options.device == STL_DEVICE_CUDA;
    const stl_buffer ids = buffer(STL_INT64, host_ids, false);
    const stl_buffer rows = buffer(STL_FLOAT32, pinned->floats, on_gpu);
    const stl_lookup_args lookup = {.size = sizeof lookup, .ids = &ids, .rows = &rows};
    stl_table_stats stats = {.size = sizeof stats};
    stl_table_info info = {.size = sizeof info};
    stl_table *table, *momentum;
    for (size_t i = 0; i < (size_t)COUNT * WIDTH; i++)
        pinned->floats[i] = 1;
    options.shape = (uint64_t[]){ROWS, WIDTH};
    options.rank = 2;
    UNTIL_DONE(stl_table_create(&momentum, &options, &err), &err);
    options.gpu_memory = 1000;
    UNTIL_DONE(stl_table_create(&table, &options, &err), &err);

    UNTIL_DONE(stl_table_prefetch(table, &lookup, 1, &momentum, 1, streams[0], &err), &err);
    take_step(table, momentum, &lookup);
    UNTIL_DONE(stl_table_set_gpu_memory(table, 2000, &err), &err);
    UNTIL_DONE(stl_table_lookup(table, &lookup, 1, streams[1], &err), &err);
    UNTIL_DONE(stl_table_get_stats(table, &stats, &err), &err);
    UNTIL_DONE(stl_table_wait(momentum, &err), &err);
    UNTIL_DONE(stl_table_get_info(momentum, &info, &err), &err);
    bool right = stats.gpu_memory == 2000;
    for (size_t i = 0; i < (size_t)COUNT * WIDTH; i++)
        right = right && pinned->floats[i] == -1 &&
                ((const float *)info.data)[(size_t)host_ids[i / WIDTH] * WIDTH + i % WIDTH] == 1;
    stl_table_destroy(table);
    stl_table_destroy(momentum);
    return right;
}

int main(void)
{
    nth_open();
    dataset_write(&dataset);
    saved_path = tap_path("saved.npy");
    for (size_t i = 0; i < 2; i++)
        streams[i] = stream_create(STL_DEVICE_CUDA);
    pinned = pinned_allocate(STL_DEVICE_CUDA, sizeof *pinned);
    memcpy(pinned->ids, host_ids, sizeof host_ids);
    memset(pinned->ones, 1, sizeof pinned->ones);
    pattern_fill(original, dataset.seed, 0, sizeof original);
    memcpy(expected, original, sizeof expected);
    const stl_memory_options layout = {
        .size = sizeof layout, .dtype = STL_UINT8, .shape = (uint64_t[]){ROWS, WIDTH}, .rank = 2};
    TAP_MUST(stl_array_from_memory(&in_memory, original, &layout, &err), &err);
    for (size_t i = 0; i < COUNT; i++)
        for (size_t k = 0; k < WIDTH; k++) {
            written[i][k] = (uint8_t)(i * WIDTH + k);
            expected[host_ids[i]][k] = written[i][k] + 1;
        }

    stl_table_options options = {.size = sizeof options, .device = STL_DEVICE_CPU};
    nth_try(script, &options, "a table on the CPU");
    nth_try(loads, &options, "loading a table");
    nth_try(fills, &options, "filling a table");
    nth_try(trains, &options, "training on the CPU");
    options.device = STL_DEVICE_CUDA;
    nth_try(trains, &options, "training a pinned table");
    nth_try(script, &options, "a pinned table");
    options.on_device = 1;
    nth_try(script, &options, "a table on the GPU");

    pinned_free(STL_DEVICE_CUDA, pinned);
    for (size_t i = 0; i < 2; i++)
        stream_destroy(STL_DEVICE_CUDA, streams[i]);
    stl_array_destroy(in_memory);
    dataset_remove(&dataset);
    return tap_done();
}
