/* What the caches save, in bytes and requests, and what the loader says about them. */
#include <inttypes.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/ways.h"

#define MIB (UINT64_C(1) << 20)

static const char *const shuffle_names[] = {"none", "full", "block"};
static stl_error err;

/* Whether the loader's explanation has these words. Notes it if not. */
static bool explains(stl_loader *loader, const char *words)
{
    char text[STL_EXPLANATION_BYTES];
    TAP_MUST(stl_loader_explain(loader, text, sizeof text, &err), &err);
    if (!strstr(text, words))
        tap_note("%s", text);
    return strstr(text, words) != NULL;
}

static bool two_epochs_are_right(stl_loader *loader, const struct dataset *dataset)
{
    const bool first_is_right = epoch_is_right(loader, dataset);
    return first_is_right && epoch_is_right(loader, dataset);
}

/* ---- Rows that stay in host memory ---- */

static void test_nearly_fitting(const struct dataset *dataset, stl_device_kind device)
{
    const uint64_t bytes = dataset->rows * dataset->row_bytes;
    stl_loader *loader =
        loader_over(dataset->array, (stl_loader_options){.batch_size = 2,
                                                         .shuffle = STL_SHUFFLE_FULL,
                                                         .memory = bytes / 10 * 9,
                                                         .device = device});
    bool right = two_epochs_are_right(loader, dataset);
    const uint64_t before = loader_stats(loader).bytes_read;
    right = right && epoch_is_right(loader, dataset);
    const uint64_t read = loader_stats(loader).bytes_read - before;
    tap_note("the third epoch read %.3f of the data", (double)read / (double)bytes);
    tap_ok(right && read <= bytes / 4 && explains(loader, "stay in host memory"),
           "%s: with memory for 90%% of the rows, a later epoch reads at most a quarter",
           device_name(device));
    stl_loader_destroy(loader);
}

/* The misses of a cache that holds the `capacity` rows that were used last. */
static uint64_t count_lru_misses(const int64_t *ids, size_t count, uint64_t rows, uint64_t capacity)
{
    size_t *last_use = must_allocate(rows * sizeof *last_use); /* from 1; 0 if it is not held */
    uint64_t misses = 0;
    for (size_t now = 0, oldest = 0; now < count; now++) {
        const bool missed = !last_use[ids[now]];
        last_use[ids[now]] = now + 1;
        if (!missed || ++misses <= capacity)
            continue;
        while (last_use[ids[oldest]] != oldest + 1)
            oldest++;
        last_use[ids[oldest]] = 0;
    }
    free(last_use);
    return misses;
}

/* The n-th most popular row comes about 1/n as often as the first, and lies anywhere. */
static void test_skewed_ids(const struct dataset *dataset, stl_device_kind device)
{
    enum { BATCH = 32, COUNT = 600 * BATCH };
    static int64_t ids[COUNT];
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT; i++) {
        const uint64_t among = dataset->rows >> random_below(&random, 11);
        ids[i] = (int64_t)(random_below(&random, among) * 997 % dataset->rows);
    }
    const uint64_t memory = dataset->rows * dataset->row_bytes / 4;
    stl_loader *loader =
        loader_over(dataset->array, (stl_loader_options){.memory = memory, .device = device});
    bool right = true;
    for (size_t i = 0; i < COUNT && right; i += BATCH) {
        const stl_buffer batch = {sizeof batch, STL_INT64, ids + i, BATCH, 0};
        int64_t got[BATCH];
        TAP_MUST(stl_loader_submit(loader, &batch, NULL, &err), &err);
        right = loader_take(loader, dataset, 1, got) == BATCH && !memcmp(got, ids + i, sizeof got);
    }
    const uint64_t lru = count_lru_misses(ids, COUNT, dataset->rows, memory / dataset->row_bytes);
    const double ratio =
        (double)loader_stats(loader).bytes_read / (double)(lru * dataset->row_bytes);
    tap_note("it read %.2f times as much as an LRU cache, which missed %" PRIu64 " of %d", ratio,
             lru, COUNT);
    /* Unlike that cache, the loader must fit its batches and its reads into the budget too. */
    tap_ok(right && ratio < 1.25,
           "%s: skewed ids read about as little as with an LRU cache of the whole budget",
           device_name(device));
    stl_loader_destroy(loader);
}

static void test_hot_rows(void)
{
    struct dataset dataset = {.rows = 2048, .row_bytes = 32768};
    dataset_write(&dataset);
    FOR_EACH_DEVICE (device) {
        test_nearly_fitting(&dataset, device);
        test_skewed_ids(&dataset, device);
    }
    dataset_remove(&dataset);
}

/* ---- The block shuffle, where its blocks cannot simply be kept ---- */

static const stl_loader_options block_options = {
    .batch_size = 1000, .shuffle = STL_SHUFFLE_BLOCK, .memory = 64 * MIB, .device = STL_DEVICE_CPU};

/* Takes an epoch of `bytes` bytes from byte 12 of each row. Returns the read requests that it took,
 * or UINT64_MAX if a row was wrong. */
static uint64_t count_column_requests(const struct dataset *dataset, uint64_t bytes)
{
    stl_array *column;
    TAP_MUST(stl_array_slice(&column, dataset->array, 1, 12, bytes, 1, &err), &err);
    stl_loader *loader = loader_over(column, block_options);
    uint64_t right_rows = 0;
    for (stl_batch *batch; stl_loader_next(loader, &batch, NULL, -1, &err) == 1;) {
        for (uint64_t i = 0; i < stl_batch_rows(batch); i++) {
            uint8_t expected[128];
            pattern_fill(expected, dataset->seed,
                         (uint64_t)stl_batch_ids(batch)[i] * dataset->row_bytes + 12, bytes);
            right_rows += !memcmp((uint8_t *)stl_batch_data(batch, 0) + i * bytes, expected, bytes);
        }
        stl_batch_release(batch, NULL);
    }
    const uint64_t requests = loader_stats(loader).read_requests;
    stl_loader_destroy(loader);
    stl_array_destroy(column);
    return right_rows == dataset->rows ? requests : UINT64_MAX;
}

static void test_narrow_columns(const struct dataset *dataset)
{
    stl_loader_options options = block_options;
    options.shuffle_window = 16 * MIB;
    stl_loader *loader = loader_over(dataset->array, options);
    const bool right = epoch_is_right(loader, dataset);
    const uint64_t whole = loader_stats(loader).read_requests;
    tap_ok(right && !stl_loader_warning(loader, 0), "a window that fits gives no warning");
    stl_loader_destroy(loader);
    for (uint64_t bytes = 4; bytes <= 128; bytes *= 32) {
        const uint64_t requests = count_column_requests(dataset, bytes);
        tap_note("%" PRIu64 " requests, and %" PRIu64 " for the whole rows", requests, whole);
        tap_ok(requests <= 4 * whole,
               "%" PRIu64 " bytes of each row take about as few requests as the whole rows", bytes);
    }
}

/* After the resume, each rank needs a seventh of the rows of every old rank's blocks. The count
 * varies by a third with the threads' timing. Reading row by row would take a request a row. */
static void test_resume_on_fewer_ranks(const struct dataset *dataset, uint64_t memory,
                                       uint64_t rows_per_request)
{
    stl_loader_options options = block_options;
    options.memory = memory;
    options.world_size = 8;
    stl_loader *loader = loader_over(dataset->array, options);
    char state[STL_STATE_BYTES];
    loader_take(loader, dataset, 3, NULL);
    TAP_MUST(stl_loader_save_state(loader, state, sizeof state, &err), &err);
    stl_loader_destroy(loader);

    options.world_size = 7;
    options.deferred = 1;
    loader = loader_over(dataset->array, options);
    TAP_MUST(stl_loader_load_state(loader, state, &err), &err);
    const int64_t rows = loader_take(loader, dataset, WHOLE_EPOCH, NULL);
    const stl_loader_stats stats = loader_stats(loader);
    tap_note("%" PRId64 " rows took %" PRIu64 " requests, for %.2f of the data", rows,
             stats.read_requests,
             (double)stats.bytes_read / (double)(dataset->rows * dataset->row_bytes));
    tap_ok(rows > 0 && stats.read_requests < (uint64_t)rows / rows_per_request,
           "in %" PRIu64 " MiB, a block shuffle from 8 ranks goes on with over %" PRIu64
           " rows to a request on 7",
           memory / MIB, rows_per_request);
    stl_loader_destroy(loader);
}

static void test_small_budget(const struct dataset *dataset)
{
    static int64_t ids[2][2000];
    bool right = true;
    for (size_t roomy = 0; roomy < 2; roomy++) {
        stl_loader_options options = block_options;
        options.memory = (roomy ? 192 : 32) * MIB;
        stl_loader *loader = loader_over(dataset->array, options);
        right = right && loader_take(loader, dataset, 2, ids[roomy]) == 2000;
        const char *warning = stl_loader_warning(loader, 0);
        tap_ok(roomy ? !warning
                     : warning && strstr(warning, "lower `shuffle_window`") &&
                           !stl_loader_warning(loader, 1),
               "a budget %s one shuffle window gives %s warning", roomy ? "above" : "below",
               roomy ? "no" : "one");
        stl_loader_destroy(loader);
    }
    tap_ok(right && !memcmp(ids[0], ids[1], sizeof *ids), "and the order is the same in both");
}

static void test_block_shuffle(void)
{
    struct dataset dataset = {.rows = 200000, .row_bytes = 1024};
    dataset_write(&dataset);
    test_narrow_columns(&dataset);
    test_resume_on_fewer_ranks(&dataset, 64 * MIB, 2); /* too little for those blocks */
    test_resume_on_fewer_ranks(&dataset, 320 * MIB, 10);
    test_small_budget(&dataset);
    dataset_remove(&dataset);
}

/* ---- GPU memory ---- */

/* Whether both loaders give the same right rows in their next `batches`, up to an epoch's end. */
static bool take_alike(stl_loader *const loaders[2], const struct dataset *dataset,
                       uint64_t batches)
{
    const size_t bytes = dataset->rows * sizeof(int64_t);
    int64_t *ids = must_allocate(bytes), *other_ids = must_allocate(bytes);
    const int64_t rows = loader_take(loaders[0], dataset, batches, ids);
    const bool alike = rows > 0 && loader_take(loaders[1], dataset, batches, other_ids) == rows &&
                       !memcmp(ids, other_ids, bytes);
    free(ids);
    free(other_ids);
    return alike;
}

static void check_look_ahead(const struct dataset *dataset, stl_loader_options options)
{
    options.batch_size = 300;
    options.block_bytes = 4096;
    options.shuffle_window = 100000;
    options.io = STL_IO_RESIDENT;
    options.share = STL_SHARE_NEVER;
    options.gpu_memory = 400000; /* a few windows to an epoch */
    stl_loader *loaders[2];
    FOR_EACH_DEVICE (device) {
        options.device = device;
        loaders[device == STL_DEVICE_CUDA] = loader_over(dataset->array, options);
    }
    wait_until_resident(loaders[1]);
    bool alike = take_alike(loaders, dataset, 5);
    char state[STL_STATE_BYTES];
    TAP_MUST(stl_loader_save_state(loaders[0], state, sizeof state, &err), &err);
    for (int epoch = 0; epoch < 3; epoch++)
        alike = alike && take_alike(loaders, dataset, WHOLE_EPOCH);
    for (size_t i = 0; i < 2; i++)
        TAP_MUST(stl_loader_load_state(loaders[i], state, &err), &err);
    alike = alike && take_alike(loaders, dataset, WHOLE_EPOCH);
    const uint64_t used = loader_stats(loaders[1]).gpu_memory_used;
    tap_ok(alike && used > 0 && used <= options.gpu_memory &&
               explains(loaders[1], "many batches ahead"),
           "shuffle %s, %u rank(s)%s: a look-ahead gives the CPU's batches, also after a resume",
           shuffle_names[options.shuffle], options.world_size,
           options.drop_last ? ", drop_last" : "");
    stl_loader_destroy(loaders[0]);
    stl_loader_destroy(loaders[1]);
}

static void test_look_ahead(const struct dataset *dataset)
{
    for (uint32_t shuffle = STL_SHUFFLE_NONE; shuffle <= STL_SHUFFLE_BLOCK; shuffle++)
        for (uint32_t world_size = 1; world_size <= 3; world_size += 2)
            for (uint32_t drop_last = 0; drop_last < 2; drop_last++)
                check_look_ahead(dataset, (stl_loader_options){.shuffle = shuffle,
                                                               .rank = world_size - 1,
                                                               .world_size = world_size,
                                                               .drop_last = drop_last});
}

/* The caller's ids, with repeats, in batches around the least that is sorted and beyond the most
 * that one sort holds. Several are under way at once, so that both streams sort. */
static void test_sorted_batches(void)
{
    static const uint64_t counts[] = {8191, 8192, 30001, 0, 100003, 12345, 60000};
    enum { BATCHES = sizeof counts / sizeof *counts, MOST_IDS = 100003 + BATCHES };
    static int64_t ids[MOST_IDS], got[MOST_IDS];
    struct dataset dataset = {.rows = 200003, .row_bytes = 60, .header = 24, .shards = 3};
    dataset_write(&dataset);
    uint64_t random = 1;
    for (size_t i = 0; i < MOST_IDS; i++)
        ids[i] = (int64_t)random_below(&random, dataset.rows);
    const stl_loader_options options = {.device = STL_DEVICE_CUDA, .gpu_memory = 2 * MIB};
    stl_loader *loader = loader_over(dataset.array, options);
    wait_until_resident(loader);
    const long launches = gpu.fake ? gpu.fake->launches : 0;
    for (size_t i = 0; i < BATCHES; i++) {
        const stl_buffer batch = {sizeof batch, STL_INT64, ids + i, counts[i], 0};
        TAP_MUST(stl_loader_submit(loader, &batch, NULL, &err), &err);
    }
    bool right = true;
    for (size_t i = 0; i < BATCHES; i++)
        right = right && loader_take(loader, &dataset, 1, got) == (int64_t)counts[i] &&
                !memcmp(got, ids + i, counts[i] * sizeof *got);
    tap_ok(right && loader_stats(loader).gpu_memory_used <= options.gpu_memory &&
               explains(loader, "sorts large batches"),
           "batches that the GPU sorts by address keep the caller's order");
    /* A quarter of `gpu_memory` sorts under 12,000 rows on each stream, in three launches. */
    if (gpu.fake)
        tap_ok(gpu.fake->launches - launches >= 3 * 150000 / 12000, "and they are sorted");
    stl_loader_destroy(loader);
    dataset_remove(&dataset);
}

/* One batch is the whole dataset, which is large enough for the default to copy it to the GPU. */
static stl_loader_options large_batch_options(const struct dataset *dataset)
{
    return (stl_loader_options){.size = sizeof(stl_loader_options),
                                .batch_size = dataset->rows,
                                .shuffle = STL_SHUFFLE_FULL,
                                .device = STL_DEVICE_CUDA};
}

static void test_gpu_copy(const struct dataset *dataset)
{
    stl_loader_options options = large_batch_options(dataset);
    stl_loader *loader = loader_over(dataset->array, options);
    bool right = true;
    for (int epoch = 0; epoch < 200 && right && !loader_stats(loader).gpu_hits; epoch++)
        right = epoch_is_right(loader, dataset);
    tap_ok(right && loader_stats(loader).gpu_hits && explains(loader, "copied to the GPU"),
           "by default, small data in large batches comes from a copy on the GPU");
    stl_loader_destroy(loader);

    options.gpu_memory = STL_NO_GPU_MEMORY;
    loader = loader_over(dataset->array, options);
    tap_ok(epoch_is_right(loader, dataset) && !loader_stats(loader).gpu_memory_used &&
               explains(loader, "kept in host memory"),
           "STL_NO_GPU_MEMORY keeps nothing there");
    stl_loader_destroy(loader);
}

/* Batches must not come from the copy on the GPU before it is complete. The copy is made a
 * sixteenth at a time, and the test driver slows only copies of 1 MiB or more. */
static void test_slow_gpu_copy(void)
{
    struct dataset dataset = {.rows = 20011, .row_bytes = 1000};
    dataset_write(&dataset);
    stl_loader_options options = large_batch_options(&dataset);
    options.batch_size = 3000;
    options.gpu_memory = 32 * MIB;
    gpu.fake->large_copy_delay_us = 30000;
    stl_loader *loader = loader_over(dataset.array, options);
    bool right = true;
    for (int epoch = 0; epoch < 10000 && right && !loader_stats(loader).gpu_hits; epoch++)
        right = epoch_is_right(loader, &dataset);
    tap_ok(right && loader_stats(loader).gpu_hits && two_epochs_are_right(loader, &dataset),
           "a slow copy to the GPU is used only once it is complete");
    stl_loader_destroy(loader);
    gpu.fake->large_copy_delay_us = 0;
    dataset_remove(&dataset);
}

/* The test driver plays a GPU of 16 GiB on which others have left 16 MiB. */
static void test_full_gpu(const struct dataset *dataset)
{
    const long total = 16L << 30, taken = total - (16L << 20);
    gpu.fake->most_device_bytes = total;
    gpu.fake->device_bytes += taken;
    stl_loader_options options = large_batch_options(dataset);
    stl_loader *loader = loader_over(dataset->array, options);
    tap_ok(two_epochs_are_right(loader, dataset),
           "on a GPU that is nearly full, the default goes on");
    stl_loader_destroy(loader);

    options.gpu_memory = 64 * MIB;
    loader = NULL;
    tap_fails(stl_loader_create(&loader, &dataset->array, 1, &options, &err), &err,
              STL_ERROR_DEVICE, "`gpu_memory` is 64.0 MiB|only 16.0 MiB free",
              "and more `gpu_memory` than is free is refused");
    stl_loader_destroy(loader);
    gpu.fake->device_bytes -= taken;
    gpu.fake->most_device_bytes = 0;
}

static void test_gpu_memory(void)
{
    struct dataset dataset = {.rows = 20011, .row_bytes = 60, .header = 24, .shards = 3};
    dataset_write(&dataset);
    test_look_ahead(&dataset);
    test_gpu_copy(&dataset);
    if (gpu.fake)
        test_full_gpu(&dataset);
    dataset_remove(&dataset);
    test_sorted_batches();
    if (gpu.fake)
        test_slow_gpu_copy();
}

/* ---- What the loader says ---- */

static void test_explanation(void)
{
    const char *path = tap_write("sparse.bin", NULL, 0);
    TAP_MUST(truncate(path, 2L << 30), NULL);
    stl_array *array = must_open(
        path, OPTIONS(.dtype = STL_UINT8, .row_shape = (uint64_t[]){65536}, .row_rank = 1));
    stl_loader *loader = loader_over(array, (stl_loader_options){.batch_size = 4,
                                                                 .shuffle = STL_SHUFFLE_FULL,
                                                                 .memory = 64 * MIB,
                                                                 .device = STL_DEVICE_CPU,
                                                                 .deferred = 1});
    tap_ok(explains(loader, "has not started"), "a deferred loader has nothing to explain yet");
    TAP_MUST(stl_loader_start(loader, &err), &err);
    const char *reason = loader_stats(loader).io_reason;
    if (!tap_ok(strstr(reason, "the data, 2.0 GiB,") && strstr(reason, "budget of 64.0 MiB"),
                "io_reason gives the sizes that the user knows"))
        tap_note("%s", reason);
    tap_ok(explains(loader, "(2.0 GiB) are read one by one") && explains(loader, "Too few batches"),
           "a started loader says how it reads, but not yet what limits it");
    for (int i = 0; i < 3; i++) {
        stl_batch *batch;
        TAP_MUST(stl_loader_next(loader, &batch, NULL, -1, &err), &err);
        stl_batch_release(batch, NULL);
    }
    tap_ok(explains(loader, "Of 12 rows so far, 0 came from GPU memory, 0 from host memory and 12"),
           "later it counts the rows by where they came from");
    char text[16];
    tap_fails(stl_loader_explain(loader, text, sizeof text, &err), &err, STL_ERROR_VALUE, "buffer",
              "a buffer that is too short is refused");
    stl_loader_destroy(loader);
    stl_array_destroy(array);
}

int main(void)
{
    gpu_open();
    test_hot_rows();
    test_block_shuffle();
    test_gpu_memory();
    test_explanation();
    return tap_done();
}
