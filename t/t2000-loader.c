/* Every order, on every I/O path and device, gives the same right rows. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/ways.h"

#define ROWS 3001
#define ALL UINT64_MAX

static const char *const shuffle_names[] = {"none", "full", "block"};

static bool reports_path(stl_loader *loader, stl_io io, stl_device_kind device)
{
    const stl_loader_stats stats = loader_stats(loader);
    tap_note("%s, %s: %s", stl_io_name(stats.io), stats.strategy, stats.io_reason);
    return stats.io == io && stats.device == device && stats.bytes_read > 0 &&
           (io == STL_IO_RESIDENT || stats.uses_io_uring == (io != STL_IO_PREAD)) &&
           (io != STL_IO_DIRECT || !stats.buffered_files) &&
           (io != STL_IO_BUFFERED || !stats.direct_files);
}

static void test_paths(const struct dataset *dataset, stl_shuffle shuffle)
{
    static int64_t reference[2][ROWS], ids[ROWS];
    bool have_reference = false;
    FOR_EACH_DEVICE (device)
        for (stl_io io = STL_IO_DIRECT; io <= STL_IO_RESIDENT; io++) {
            if (!io_works(io))
                continue;
            stl_loader *loader =
                loader_over(dataset->array, (stl_loader_options){.batch_size = 64,
                                                                 .shuffle = shuffle,
                                                                 .block_bytes = 8192,
                                                                 .shuffle_window = 100000,
                                                                 .io = io,
                                                                 .device = device});
            bool right = true;
            for (int epoch = 0; epoch < 2; epoch++) {
                right = right && loader_take(loader, dataset, ALL, ids) == ROWS &&
                        is_permutation(ids, ROWS);
                if (!have_reference)
                    memcpy(reference[epoch], ids, sizeof ids);
                right = right && !memcmp(reference[epoch], ids, sizeof ids);
            }
            have_reference = true;
            tap_ok(right && reports_path(loader, io, device), "%s, %s, shuffle %s: two epochs",
                   device_name(device), stl_io_name(io), shuffle_names[shuffle]);
            stl_loader_destroy(loader);
        }
    uint64_t in_place = 0, as_before = 0;
    for (int64_t i = 0; i < ROWS; i++) {
        in_place += reference[0][i] == i;
        as_before += reference[0][i] == reference[1][i];
    }
    tap_ok(shuffle ? in_place < 30 && as_before < 30 : in_place == ROWS && as_before == ROWS,
           "shuffle %s gives the order that it names", shuffle_names[shuffle]);
}

static void test_row_sizes(stl_device_kind device)
{
    static const uint64_t sizes[] = {1, 3, 6, 511, 512, 1028, 4096, 150528, 2500001};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        struct dataset dataset = {
            .seed = i, .rows = sizes[i] > 9999 ? 5 : 300, .row_bytes = sizes[i], .header = i * 37};
        dataset_write(&dataset);
        stl_loader *loader =
            loader_over(dataset.array, (stl_loader_options){.batch_size = 3,
                                                            .shuffle = STL_SHUFFLE_FULL,
                                                            .io = STL_IO_PREAD,
                                                            .device = device});
        tap_equal((uint64_t)loader_take(loader, &dataset, ALL, NULL), dataset.rows,
                  "%s: rows of %zu bytes", device_name(device), (size_t)sizes[i]);
        stl_loader_destroy(loader);
        dataset_remove(&dataset);
    }
}

static int submit(stl_loader *loader, stl_dtype dtype, void *ids, uint64_t count, bool on_device,
                  stl_error *err)
{
    const stl_buffer buffer = {sizeof buffer, dtype, ids, count, on_device};
    return stl_loader_submit(loader, &buffer, NULL, err);
}

static void test_callers_ids(const struct dataset *dataset, stl_device_kind device)
{
    enum { MANY = 50000 };
    static int64_t many[MANY], got[MANY];
    int32_t few[] = {5, 5, ROWS - 1, 0};
    int64_t bad[] = {1, ROWS, -1};
    uint64_t state = 1;
    for (size_t i = 0; i < MANY; i++)
        many[i] = (int64_t)random_below(&state, ROWS);
    const char *name = device_name(device);
    const bool on_gpu = device == STL_DEVICE_CUDA;
    stl_error err;
    stl_batch *batch;
    stl_loader *loader =
        loader_over(dataset->array,
                    (stl_loader_options){.io = STL_IO_PREAD, .memory = 1 << 20, .device = device});

    tap_equal((uint64_t)stl_loader_next(loader, &batch, NULL, 1, &err), (uint64_t)-ETIMEDOUT,
              "%s: next times out until ids come", name);
    void *few_there = device_upload(device, few, sizeof few);
    void *bad_there = device_upload(device, bad, sizeof bad);
    TAP_MUST(submit(loader, STL_INT32, few_there, 4, on_gpu, &err), &err);
    tap_fails(submit(loader, STL_INT64, bad_there, 2, on_gpu, &err), &err, STL_ERROR_INDEX,
              "3001, at index 1", "%s: an id of N is refused", name);
    tap_fails(submit(loader, STL_INT64, bad + 2, 1, false, &err), &err, STL_ERROR_INDEX, "-1",
              "%s: an id of -1 is refused", name);
    TAP_MUST(submit(loader, STL_INT64, NULL, 0, false, &err), &err);
    TAP_MUST(stl_loader_submit_end(loader, &err), &err);
    TAP_MUST(submit(loader, STL_INT64, many, MANY, false, &err), &err);
    tap_ok(loader_take(loader, dataset, ALL, got) == 4 && got[1] == 5 && got[2] == ROWS - 1 &&
               loader_stats(loader).batches == 2,
           "%s: repeated ids, no ids, then the end", name);
    tap_ok(loader_take(loader, dataset, 1, got) == MANY && !memcmp(got, many, sizeof many),
           "%s: a batch far larger than the staging", name);

    TAP_MUST(submit(loader, STL_INT64, many, 9, false, &err), &err);
    TAP_MUST(stl_loader_begin_epoch(loader, &err), &err);
    TAP_MUST(submit(loader, STL_INT32, few, 1, false, &err), &err);
    tap_ok(loader_take(loader, dataset, 1, got) == 1 && got[0] == 5,
           "%s: a new epoch discards the ids that wait", name);
    stl_loader_destroy(loader);
    device_free(device, few_there);
    device_free(device, bad_there);
}

static void test_beyond_32_bits(stl_device_kind device)
{
    int64_t marks[] = {0x7fffffff, 0x80000000, 0xffffffff, 0x100000000, 0x100000004};
    const char *path = tap_path("sparse");
    int fd = open(path, O_WRONLY | O_CREAT, 0644);
    for (size_t i = 0; i < 5; i++)
        TAP_MUST(pwrite(fd, &"ABCDE"[i], 1, marks[i]), NULL);
    close(fd);

    stl_array *array;
    stl_batch *batch;
    stl_error err;
    const stl_open_options options = {.size = sizeof options, .dtype = STL_UINT8};
    TAP_MUST(stl_array_open(&array, path, &options, &err), &err);
    stl_loader *loader =
        loader_over(array, (stl_loader_options){.memory = 1 << 26, .device = device});
    TAP_MUST(submit(loader, STL_INT64, marks, 5, false, &err), &err);
    TAP_MUST(stl_loader_next(loader, &batch, NULL, -1, &err), &err);
    char *text = device_read(device, stl_batch_data(batch, 0), 5);
    tap_text(text, "ABCDE", "%s: marks either side of 2^31 and 2^32", device_name(device));
    free(text);
    stl_batch_release(batch, NULL);
    stl_loader_destroy(loader);
    stl_array_destroy(array);
}

static void test_refusals(const struct dataset *dataset)
{
    static const struct {
        stl_loader_options options;
        const char *words;
    } cases[] = {
        {{.batch_size = 1, .shuffle = 3}, "stl_shuffle"},
        {{.batch_size = 1, .io = 9}, "stl_io"},
        {{.batch_size = 1, .device = 9}, "stl_device_kind"},
        {{.batch_size = 1, .rank = 2, .world_size = 2}, "rank 2"},
        {{.batch_size = UINT64_MAX}, "too large"},
        {{.shuffle = STL_SHUFFLE_FULL}, "batch size"},
        {{.batch_size = 2000, .world_size = 2, .drop_last = 1, .repeat = 1}, "never yield|3001"},
        {{.batch_size = 3000, .memory = 100000}, "too small for one batch|it needs"},
        {{.batch_size = 1, .memory = 300000, .io = STL_IO_RESIDENT}, "resident|needs"},
    };
    stl_loader *loader;
    stl_error err;
    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++) {
        stl_loader_options options = cases[i / 2].options;
        options.size = sizeof options;
        options.deferred = i % 2;
        tap_fails(stl_loader_create(&loader, &dataset->array, 1, &options, &err), &err,
                  STL_ERROR_VALUE, cases[i / 2].words, "refused%s: %s", i % 2 ? " deferred" : "",
                  cases[i / 2].words);
    }
    stl_loader_options options = {.size = sizeof options, .batch_size = 1};
    stl_array *fields[2] = {dataset->array};
    TAP_MUST(stl_array_slice(&fields[1], fields[0], 0, 0, 7, 1, &err), &err);
    tap_fails(stl_loader_create(&loader, fields, 2, &options, &err), &err, STL_ERROR_VALUE,
              "differ in length|has 7 rows|3001|.bin", "fields of different lengths");
    options.device_number = 100;
    tap_fails(stl_loader_create(&loader, fields, 1, &options, &err), &err, STL_ERROR_DEVICE,
              "no GPU 99", "a GPU that is not there is no reason to use the CPU");
    stl_array_destroy(fields[1]);
}

static void count_trace(void *context, const stl_trace_event *event)
{
    uint64_t *bytes = context;
    if (event->begin_ns && event->begin_ns <= event->end_ns)
        bytes[event->stage] += event->bytes;
}

static void test_trace(const struct dataset *dataset, stl_device_kind device)
{
    uint64_t bytes[2] = {0, 0};
    stl_loader *loader = loader_over(dataset->array, (stl_loader_options){.batch_size = 50,
                                                                          .io = STL_IO_PREAD,
                                                                          .memory = 400000,
                                                                          .repeat = 1,
                                                                          .device = device,
                                                                          .trace = count_trace,
                                                                          .trace_context = bytes});
    const int64_t rows = loader_take(loader, dataset, 200, NULL);
    stl_loader_destroy(loader);
    const uint64_t half = (uint64_t)rows * dataset->row_bytes / 2;
    tap_ok(rows > 9000 && bytes[STL_TRACE_READ] > half && bytes[STL_TRACE_GATHER] > half,
           "%s: the trace sees reads and gathers", device_name(device));
}

static void note_largest_gather(void *context, const stl_trace_event *event)
{
    uint64_t *largest = context;
    if (event->stage == STL_TRACE_GATHER && event->bytes > *largest)
        *largest = event->bytes;
}

static void test_long_resident_batches(stl_device_kind device)
{
    enum { BATCH = 40001, ROW_BYTES = 9 };
    struct dataset dataset = {.rows = 100000, .row_bytes = ROW_BYTES, .shards = 2};
    dataset_write(&dataset);
    uint64_t largest = 0;
    stl_loader *loader =
        loader_over(dataset.array, (stl_loader_options){.batch_size = BATCH,
                                                        .shuffle = STL_SHUFFLE_FULL,
                                                        .io = STL_IO_RESIDENT,
                                                        .device = device,
                                                        .trace = note_largest_gather,
                                                        .trace_context = &largest});
    bool right = true;
    for (int epoch = 0; epoch < 3; epoch++)
        right = right && epoch_is_right(loader, &dataset);
    stl_loader_destroy(loader);
    tap_ok(right && largest == (uint64_t)BATCH * ROW_BYTES,
           "%s: a long batch of resident rows is made by one launch", device_name(device));
    dataset_remove(&dataset);
}

int main(void)
{
    gpu_open();
    struct dataset dataset = {.rows = ROWS, .row_bytes = 300, .header = 80, .shards = 3};
    dataset_write(&dataset);
    for (stl_shuffle shuffle = STL_SHUFFLE_NONE; shuffle <= STL_SHUFFLE_BLOCK; shuffle++)
        test_paths(&dataset, shuffle);
    FOR_EACH_DEVICE (device) {
        test_row_sizes(device);
        test_callers_ids(&dataset, device);
        test_beyond_32_bits(device);
        test_trace(&dataset, device);
        test_long_resident_batches(device);
    }
    test_refusals(&dataset);
    dataset_remove(&dataset);
    if (gpu.fake)
        tap_equal((uint64_t)gpu.fake->live, 0, "nothing is left in the driver");
    return tap_done();
}
