/* What a budget and the page cache make the loader choose, and what it then reads. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/dataset.h"
#include "lib/usage.h"

#define MIB (UINT64_C(1) << 20)
#define ROWS 131072
#define BYTES (32 * MIB)

static struct dataset dataset = {.rows = ROWS, .row_bytes = BYTES / ROWS};
static const char *path;
static stl_error err;

/* Returns false where the cache cannot be set so, as on a tmpfs. */
static bool set_cache(bool warm)
{
    static char buffer[1 << 16];
    int fd = open(path, O_RDONLY);
    TAP_MUST(fd, NULL);
    while (warm && read(fd, buffer, sizeof buffer) > 0)
        continue;
    if (!warm) {
        fdatasync(fd);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    const long sectors = usage_sectors();
    const ssize_t got = preadv2(fd, &(struct iovec){buffer, 1}, 1, BYTES / 2, RWF_NOWAIT);
    const bool as_wanted =
        warm ? got == 1 : (got < 0 && errno == EAGAIN) || usage_sectors() > sectors;
    close(fd);
    return as_wanted;
}

/* The statistics after one epoch, with `rows` 0 if a row was wrong or the budget was passed. */
static stl_loader_stats run(stl_loader_options options, int64_t *ids)
{
    options.batch_size = 512;
    stl_loader *loader = loader_over(dataset.array, options);
    const int64_t rows = loader_take(loader, &dataset, UINT64_MAX, ids);
    stl_loader_stats stats = loader_stats(loader);
    tap_note("%s, %s, %.2f of the file in %zu reads, %.1f MiB: %s", stl_io_name(stats.io),
             stats.strategy, (double)stats.bytes_read / BYTES, (size_t)stats.read_requests,
             (double)stats.memory_used / MIB, stats.io_reason);
    static char strategy[32], reason[1024];
    snprintf(strategy, sizeof strategy, "%s", stats.strategy);
    snprintf(reason, sizeof reason, "%s", stats.io_reason);
    stats.strategy = strategy;
    stats.io_reason = reason;
    if (rows < 0 || stats.memory_used > stats.memory_budget)
        stats.rows = 0;
    stl_loader_destroy(loader);
    return stats;
}

static void test_auto(void)
{
    if (!io_works(STL_IO_DIRECT))
        return;
    if (!set_cache(true) || !set_cache(false)) {
        tap_skip("page_cache", "the page cache cannot be steered here");
        return;
    }
    stl_loader_options options = {.device = STL_DEVICE_CPU, .memory = 8 * MIB};
    stl_loader_stats stats = run(options, NULL);
    tap_ok(stats.rows == ROWS && stats.io == STL_IO_DIRECT &&
               strstr(stats.io_reason, "does not fit") &&
               strstr(stats.io_reason, "not in the page cache"),
           "cold data that does not fit is read directly");
    set_cache(true);
    stats = run(options, NULL);
    tap_ok(stats.rows == ROWS && stats.io == STL_IO_BUFFERED,
           "warm data comes from the page cache");
    options.memory = 64 * MIB;
    options.shuffle = STL_SHUFFLE_FULL;
    stats = run(options, NULL);
    tap_ok(stats.rows == ROWS && stats.io == STL_IO_RESIDENT && stats.bytes_read < BYTES + MIB &&
               stats.read_requests < 100,
           "data that fits is read once, by large reads");
}

static void test_exact_shuffle(stl_device_kind device)
{
    static int64_t swept[ROWS], read_singly[ROWS];
    stl_loader_options options = {
        .shuffle = STL_SHUFFLE_FULL, .device = device, .memory = 12 * MIB, .io = STL_IO_PREAD};
    set_cache(true);
    stl_loader_stats stats = run(options, swept);
    tap_ok(stats.rows == ROWS && !strcmp(stats.strategy, "sweep") &&
               stats.read_requests < ROWS / 4 && stats.bytes_read < 6 * BYTES,
           "%s: small rows are swept in a few passes", device_name(device));
    options.memory = MIB;
    stats = run(options, read_singly);
    tap_ok(stats.rows == ROWS && !strcmp(stats.strategy, "random") &&
               !memcmp(swept, read_singly, sizeof swept),
           "%s: with too little memory for that, random reads give the same order",
           device_name(device));
}

struct race {
    uint64_t reads_ahead;
    uint64_t reads_before_first_batch;
};

static void watch_race(void *context, const stl_trace_event *event)
{
    struct race *race = context;
    if (event->stage != STL_TRACE_READ)
        return;
    race->reads_ahead += event->batch == UINT64_MAX;
    if (event->batch == 0)
        race->reads_before_first_batch = race->reads_ahead;
}

/* A sweep has asked for four chunks by the time that the first batch is planned. */
static void test_first_batch_goes_first(void)
{
    struct race race = {.reads_before_first_batch = UINT64_MAX};
    stl_loader *loader =
        loader_over(dataset.array, (stl_loader_options){.batch_size = 4096,
                                                        .shuffle = STL_SHUFFLE_FULL,
                                                        .device = STL_DEVICE_CPU,
                                                        .memory = 16 * MIB,
                                                        .io = STL_IO_PREAD,
                                                        .trace = watch_race,
                                                        .trace_context = &race});
    const int64_t rows = loader_take(loader, &dataset, UINT64_MAX, NULL);
    stl_loader_destroy(loader);
    tap_note("%zu of %zu chunks came before the first batch", (size_t)race.reads_before_first_batch,
             (size_t)race.reads_ahead);
    tap_ok(rows == ROWS && race.reads_before_first_batch <= 4 && race.reads_ahead > 100,
           "a store pauses while the first batch is read, and then goes on");
}

static void test_block_shuffle(stl_device_kind device)
{
    static int64_t roomy[ROWS], tight[ROWS];
    stl_loader_options options = {.shuffle = STL_SHUFFLE_BLOCK,
                                  .block_bytes = 32768,
                                  .shuffle_window = MIB,
                                  .device = device,
                                  .memory = 4 * MIB,
                                  .io = STL_IO_PREAD,
                                  .rank = 1,
                                  .world_size = 2};
    stl_loader_stats stats = run(options, roomy);
    tap_ok(stats.rows == ROWS / 2 && !strcmp(stats.strategy, "blocks") &&
               stats.bytes_read < BYTES / 2 + 4 * MIB && stats.read_requests < 800,
           "%s: a rank reads only its own blocks, whole", device_name(device));
    options.memory = MIB;
    stats = run(options, tight);
    tap_ok(stats.rows == ROWS / 2 && strstr(stats.io_reason, "shuffle_window") &&
               !memcmp(roomy, tight, sizeof roomy),
           "%s: a budget below one window says so, and gives the same order", device_name(device));
}

static void test_smallest_budget(stl_device_kind device)
{
    stl_loader *loader;
    stl_loader_options options = {.size = sizeof options,
                                  .batch_size = 5000,
                                  .with_index = 1,
                                  .device = device,
                                  .memory = 1000};
    int rc = stl_loader_create(&loader, &dataset.array, 1, &options, &err);
    const char *number = rc < 0 ? strchr(err.message, '(') : NULL;
    options.memory = number ? strtoull(number + 1, NULL, 10) - 1 : 1;
    tap_fails(stl_loader_create(&loader, &dataset.array, 1, &options, &err), &err, STL_ERROR_VALUE,
              "too small", "%s: a byte less than the size named is refused", device_name(device));
    options.memory++;
    loader = loader_over(dataset.array, options);
    tap_ok(loader_take(loader, &dataset, 9, NULL) == 45000 &&
               loader_stats(loader).memory_used <= options.memory,
           "%s: the size named is enough", device_name(device));
    stl_loader_destroy(loader);
}

/* The reader holds the next epoch's window back, and must notice when the consumer wants it. */
static void test_slow_consumer_across_epochs(void)
{
    stl_loader *loader =
        loader_over(dataset.array, (stl_loader_options){.batch_size = 64,
                                                        .shuffle = STL_SHUFFLE_BLOCK,
                                                        .world_size = 32,
                                                        .device = STL_DEVICE_CPU});
    for (uint64_t i = 0; i < stl_loader_batches(loader); i++) {
        loader_take(loader, &dataset, 1, NULL);
        usleep(1000);
    }
    const int64_t at_end = loader_take(loader, &dataset, 1, NULL);
    tap_ok(at_end == 0 && loader_take(loader, &dataset, 1, NULL) == 64,
           "a slow consumer gets the next epoch of a block shuffle");
    stl_loader_destroy(loader);
}

static void test_batches_count(void)
{
    stl_batch *held[20];
    stl_loader *loader = loader_over(dataset.array, (stl_loader_options){.batch_size = 4096,
                                                                         .memory = 8 * MIB,
                                                                         .repeat = 1,
                                                                         .device = STL_DEVICE_CPU});
    for (size_t i = 0; i < 20; i++)
        TAP_MUST(stl_loader_next(loader, &held[i], NULL, -1, &err), &err);
    for (size_t i = 0; i < 20; i++)
        stl_batch_release(held[i], NULL);
    tap_ok(loader_take(loader, &dataset, 9, NULL) > 0 &&
               loader_stats(loader).memory_used <= 8 * MIB,
           "batches that were hoarded and dropped leave the budget again");
    stl_loader_destroy(loader);
}

static void test_default_budget(void)
{
    uint64_t budgets[2];
    for (uint32_t i = 0; i < 2; i++) {
        stl_loader *loader =
            loader_over(dataset.array, (stl_loader_options){.batch_size = 1,
                                                            .device = STL_DEVICE_CPU,
                                                            .io = STL_IO_PREAD,
                                                            .world_size = 64,
                                                            .local_ranks = 1 + 15 * i});
        budgets[i] = loader_stats(loader).memory_budget;
        stl_loader_destroy(loader);
    }
    tap_ok(budgets[1] < budgets[0] / 8 && budgets[1] > budgets[0] / 32,
           "the ranks on a host share the default budget");
}

static uint64_t bytes_to_load(stl_array **fields, size_t count)
{
    const stl_loader_options options = {
        .size = sizeof options, .batch_size = 16, .io = STL_IO_PREAD, .device = STL_DEVICE_CPU};
    stl_loader *loader;
    stl_batch *batch;
    TAP_MUST(stl_loader_create(&loader, fields, count, &options, &err), &err);
    while (stl_loader_next(loader, &batch, NULL, -1, &err) > 0)
        stl_batch_release(batch, NULL);
    const uint64_t bytes = loader_stats(loader).bytes_read;
    stl_loader_destroy(loader);
    for (size_t i = 0; i < count; i++)
        stl_array_destroy(fields[i]);
    return bytes;
}

/* An eighth more is the next epoch's start. */
static void test_views_read_little(void)
{
    stl_array *wide, *fields[2];
    TAP_MUST(stl_array_reshape(&wide, dataset.array, (int64_t[]){-1, 4, 8, 4096}, 4, &err), &err);
    TAP_MUST(stl_array_slice(&fields[0], wide, 3, 0, 4095, 1, &err), &err);
    TAP_MUST(stl_array_slice(&fields[1], wide, 3, 1, 4095, 1, &err), &err);
    uint64_t bytes = bytes_to_load(fields, 2);
    tap_ok(bytes >= BYTES && bytes <= BYTES / 8 * 9, "two fields that overlap are read once");
    TAP_MUST(stl_array_select(&fields[0], wide, 2, 5, &err), &err);
    bytes = bytes_to_load(fields, 1);
    tap_ok(bytes >= BYTES / 8 && bytes <= BYTES / 64 * 9, "the gaps inside a row are not read");
    stl_array_destroy(wide);
}

int main(void)
{
    gpu_open();
    dataset_write(&dataset);
    path = dataset.paths[0]; // NOLINT(*NullDereference): dataset_write has set them
    test_auto();
    FOR_EACH_DEVICE (device) {
        test_exact_shuffle(device);
        test_block_shuffle(device);
        test_smallest_budget(device);
    }
    test_first_batch_goes_first();
    test_slow_consumer_across_epochs();
    test_batches_count();
    test_default_budget();
    test_views_read_little();
    dataset_remove(&dataset);
    return tap_done();
}
