/* Waits that matter only at a move, at the end, in a capture, or after a failed driver call. With
 * the other tests, these are what t/mutations/run.py needs to notice the removal of any one. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device/device.h"
#include "lib/watch.h"
#include "lib/ways.h"
#include "loader/pipeline.h"

#define LONG_US 30000
#define WIDTH 64

static const stl_device_kind cuda = STL_DEVICE_CUDA;
static struct dataset dataset = WAYS_DATASET;
static void *stream, *other_stream;
static uint8_t *pinned;
static stl_error err;

static stl_loader *make_loader(void)
{
    return loader_over(dataset.array, way_options(WAY_SEQUENTIAL, STL_IO_PREAD, cuda));
}

static stl_batch *next(stl_loader *loader, void *on)
{
    stl_batch *batch;
    TAP_MUST(stl_loader_next(loader, &batch, on, -1, &err), &err);
    return batch;
}

/* The test driver's device memory can be read in place, with no wait of any kind. */
static bool begins_with_row(const void *rows, int64_t id)
{
    return dataset_matches(&dataset, rows, &id, 1);
}

static void test_copy_now(void)
{
    struct stl_device *device;
    TAP_MUST(stl_device_open(&device, cuda, 0, &err), &err);
    for (uint8_t fails = 0; fails < 2; fails++) {
        pinned[0] = 0;
        pinned[1] = 1;
        stream_stall(cuda, stream, LONG_US);
        gpu.fake->fail_in = fails ? 2 : 0;
        const int rc = stl_device_copy_now(device, pinned, pinned + 1, 1, stream, &err);
        tap_ok((rc < 0) == fails && pinned[0] == 1, "a copy is over when its call %s",
               fails ? "fails" : "returns");
        stream_finish(cuda, stream);
    }
    stl_device_release(device);
}

static void test_slow_gathers(void)
{
    gpu.fake->kernel_delay_us = LONG_US / 3;
    stl_loader *loader = make_loader();
    void *graph;
    GPU_MUST(cuStreamBeginCapture_v2(stream, 0));
    stl_batch *batch = next(loader, stream);
    tap_ok(begins_with_row(stl_batch_data(batch, 0), 0),
           "a capturing stream, which cannot wait, gets a batch that is filled");
    GPU_MUST(cuStreamEndCapture(stream, &graph));
    stl_batch_release(batch, stream);

    /* The countdown to a failure also counts the calls. */
    const long many = 1L << 40;
    gpu.fake->fail_in = many;
    for (int i = 0; i < 6; i++) {
        batch = next(loader, STL_NO_STREAM);
        TAP_MUST(stl_batch_wait(batch, &err), &err);
        stl_batch_release(batch, STL_NO_STREAM);
    }
    tap_ok(many - gpu.fake->fail_in < 1000, "a reader that waits for the GPU does not spin");
    gpu.fake->fail_in = 0;

    batch = next(loader, STL_NO_STREAM);
    stl_loader_destroy(loader);
    TAP_MUST(stl_batch_wait(batch, &err), &err);
    tap_ok(begins_with_row(stl_batch_data(batch, 0), 7L * WAYS_BATCH),
           "the staging outlives the gathers that are queued at the end");
    stl_batch_release(batch, STL_NO_STREAM);
    gpu.fake->kernel_delay_us = 0;
}

/* With one window to an epoch, the next epoch is read only once its batches are urgent. */
static void test_slow_consumer(void)
{
    stl_loader *loader =
        loader_over(dataset.array, (stl_loader_options){.batch_size = 200,
                                                        .shuffle = STL_SHUFFLE_BLOCK,
                                                        .io = STL_IO_PREAD,
                                                        .memory = 1 << 26});
    stl_batch_release(next(loader, NULL), NULL);
    usleep(LONG_US);
    tap_ok(loader_take(loader, &dataset, WHOLE_EPOCH, NULL) > 0 && epoch_is_right(loader, &dataset),
           "a consumer that drains the ready batches wakes the reader for the next epoch");
    stl_loader_destroy(loader);
}

/* Each batch is submitted, taken and released while the consumer's stream is stalled, so the
 * gathers pile up until the reader may plan no more. */
static void test_many_unfinished_gathers(void)
{
    stl_loader *loader = loader_over(dataset.array, (stl_loader_options){.device = cuda});
    stream_stall(cuda, stream, 30 * LONG_US);
    int rc = 1;
    for (int64_t id = 0; id < STL_PARTS + 32 && rc == 1; id++) {
        const stl_buffer ids = {sizeof ids, STL_INT64, &id, 1, 0};
        TAP_MUST(stl_loader_submit(loader, &ids, STL_NO_STREAM, &err), &err);
        stl_batch *batch;
        rc = stl_loader_next(loader, &batch, stream, 20000, &err);
        stl_batch_release(batch, stream);
    }
    tap_ok(rc == 1, "a reader that has run out of parts goes on when their gathers finish");
    stl_loader_destroy(loader);
}

static stl_table *make_table(void)
{
    const stl_table_options options = {.size = sizeof options,
                                       .dtype = STL_UINT8,
                                       .shape = (uint64_t[]){32, WIDTH},
                                       .rank = 2,
                                       .device = cuda};
    stl_table *table;
    TAP_MUST(stl_table_create(&table, &options, &err), &err);
    return table;
}

static int set_row(stl_table *table, int64_t id, uint8_t value, void *on)
{
    uint8_t row[WIDTH];
    memset(row, value, sizeof row);
    return stl_table_scatter(table, &(stl_buffer){sizeof(stl_buffer), STL_INT64, &id, 1, 0},
                             &(stl_buffer){sizeof(stl_buffer), STL_UINT8, row, WIDTH, 0}, on, &err);
}

static int fetch_row(stl_table *table, int64_t id, stl_batch **batch, void *on)
{
    return stl_table_fetch(table, &(stl_buffer){sizeof(stl_buffer), STL_INT64, &id, 1, 0}, 0, batch,
                           on, &err);
}

static uint8_t row_value(stl_table *table, int64_t id)
{
    stl_batch *batch;
    TAP_MUST(fetch_row(table, id, &batch, other_stream), &err);
    TAP_MUST(stl_batch_wait(batch, &err), &err);
    const uint8_t value = *(uint8_t *)stl_batch_data(batch, 0);
    stl_batch_release(batch, STL_NO_STREAM);
    return value;
}

/* Row i holds i + 1. */
static stl_table *make_numbered_table(void)
{
    stl_table *table = make_table();
    for (uint8_t id = 0; id < 32; id++) {
        if (id == 1)
            stream_stall(cuda, stream, LONG_US);
        TAP_MUST(set_row(table, id, id + 1, stream), &err);
    }
    return table;
}

static void test_pending_calls(void)
{
    stl_table *table = make_numbered_table();
    bool right = true;
    for (uint8_t id = 0; id < 32; id++)
        right = right && row_value(table, id) == id + 1;
    tap_ok(right, "a table keeps the host buffers of many pending calls apart");

    stream_stall(cuda, stream, LONG_US);
    TAP_MUST(set_row(table, 3, 77, stream), &err);
    tap_equal(row_value(table, 3), 77, "a fetch follows a scatter on a slower stream");
    stl_table_destroy(table);

    for (long fails = 0; fails < 2; fails++) {
        table = make_table();
        TAP_MUST(set_row(table, 0, 1, stream), &err);
        stream_stall(cuda, stream, LONG_US);
        pinned[0] = 0;
        pinned[1] = 1;
        stream_copy(cuda, pinned, pinned + 1, 1, stream);
        TAP_MUST(set_row(table, 0, 1, stream), &err);
        gpu.fake->fail_in = fails;
        stl_table_destroy(table);
        tap_ok(pinned[0], "destroy waits for the pending calls%s",
               fails ? ", even if that fails at first" : "");
    }
}

/* Each of these queues work behind a stall, with the Nth driver call failing, and says whether the
 * work that follows on another stream kept its distance. */

static bool scatter_fails_safely(stl_table *table, long n)
{
    gpu.fake->fail_in = n;
    set_row(table, 0, 50, stream);
    const long left = gpu.fake->fail_in;
    gpu.fake->fail_in = 0;
    TAP_MUST(set_row(table, 0, 60, other_stream), &err);
    stream_finish(cuda, stream);
    const bool right = row_value(table, 0) == 60;
    gpu.fake->fail_in = left;
    return right;
}

static bool fetch_fails_safely(stl_table *table, long n)
{
    stl_batch *batch;
    gpu.fake->fail_in = n;
    const int rc = fetch_row(table, 1, &batch, stream);
    const long left = gpu.fake->fail_in;
    gpu.fake->fail_in = 0;
    const bool right = row_value(table, 2) == 3;
    if (rc == 0)
        stl_batch_release(batch, stream);
    gpu.fake->fail_in = left;
    return right;
}

static bool release_fails_safely(stl_table *table, long n)
{
    stl_batch *batch;
    TAP_MUST(fetch_row(table, 4, &batch, STL_NO_STREAM), &err);
    TAP_MUST(stl_batch_wait(batch, &err), &err);
    stream_copy(cuda, pinned, stl_batch_data(batch, 0), 1, stream);
    gpu.fake->fail_in = n;
    stl_batch_release(batch, stream);
    const long left = gpu.fake->fail_in;
    gpu.fake->fail_in = 0;
    bool right = true;
    for (int i = 0; i < 4; i++)
        right = right && row_value(table, 2) == 3;
    stream_finish(cuda, stream);
    gpu.fake->fail_in = left;
    return right && pinned[0] == 5;
}

static void test_failures(bool (*is_safe)(stl_table *, long), const char *call)
{
    stl_table *table = make_numbered_table();
    bool right = row_value(table, 0) == 1;
    long n = 0;
    while (right && !gpu.fake->fail_in) {
        stream_finish(cuda, stream);
        stream_stall(cuda, stream, LONG_US / 2);
        right = is_safe(table, ++n);
    }
    gpu.fake->fail_in = 0;
    tap_ok(right && n > 1, "%s stays in order when any of its %ld driver calls fails", call, n - 1);
    stl_table_destroy(table);
}

/* The second call of 4 MiB or more in each direction sorts its ids, and the third also packs its
 * rows on the CPU: in stages, if it has all the rows of this table. */
enum { MANY = 65536, WIDE = 256 };

static struct {
    stl_table *table;
    const volatile uint8_t *data;
    int64_t ids[MANY];
    void *sevens;
} large;

static int scatter_large(uint64_t count)
{
    return stl_table_scatter(
        large.table, &(stl_buffer){sizeof(stl_buffer), STL_INT64, large.ids, count, 0},
        &(stl_buffer){sizeof(stl_buffer), STL_UINT8, large.sevens, count * WIDE, 1}, stream, &err);
}

static stl_batch *fetch_large(void)
{
    stl_batch *batch;
    const stl_buffer ids = {sizeof ids, STL_INT64, large.ids, MANY / 4, 0};
    TAP_MUST(stl_table_fetch(large.table, &ids, 0, &batch, stream, &err), &err);
    return batch;
}

/* Its first quarter holds sevens. Its next gather and scatter are packed, and need no more memory
 * but the packer's. */
static void make_large_table(void)
{
    const stl_table_options options = {.size = sizeof options,
                                       .dtype = STL_UINT8,
                                       .shape = (uint64_t[]){MANY, WIDE},
                                       .rank = 2,
                                       .device = cuda};
    stl_table_info info = {.size = sizeof info};
    TAP_MUST(stl_table_create(&large.table, &options, &err), &err);
    TAP_MUST(stl_table_get_info(large.table, &info, &err), &err);
    large.data = info.data;
    for (int64_t i = 0; i < MANY; i++)
        large.ids[i] = i % (MANY / 4);
    for (int call = 0; call < 2; call++) {
        TAP_MUST(scatter_large(MANY), &err);
        stl_batch_release(fetch_large(), stream);
        stream_finish(cuda, stream);
    }
    for (int64_t i = 0; i < MANY; i++)
        large.ids[i] = i;
}

static size_t count_sevens(void)
{
    size_t count = 0;
    for (size_t row = MANY; row; row -= 512)
        count += large.data[(row - 1) * WIDE] == 7;
    return count;
}

static void test_failed_packed_gathers(void)
{
    const size_t bytes = (size_t)MANY / 2 * WIDE;
    uint8_t *out = pinned_allocate(cuda, bytes);
    const stl_buffer ids = {sizeof ids, STL_INT64, large.ids, MANY / 2, 0};
    const stl_buffer rows = {sizeof rows, STL_UINT8, out, bytes, 1};
    bool right = true;
    for (long n = 1, left = 0; left <= 0; n++) {
        make_large_table();
        gpu.fake->kernel_delay_us = LONG_US / 3;
        gpu.fake->fail_in = n;
        const int rc = stl_table_gather(large.table, &ids, &rows, stream, &err);
        left = gpu.fake->fail_in;
        gpu.fake->fail_in = 0;
        TAP_MUST(stl_table_wait(large.table, &err), &err);
        right = right && (rc < 0 || (out[0] == 7 && out[bytes - 1] == 0));
        out[0] = out[bytes - 1] = 1;
        usleep(LONG_US);
        right = right && out[0] == 1 && out[bytes - 1] == 1;
        gpu.fake->kernel_delay_us = 0;
        stl_table_destroy(large.table);
    }
    tap_ok(right, "a packed gather writes nothing after it has failed");
    pinned_free(cuda, out);
}

static void test_packed_calls(void)
{
    large.sevens = memset(pinned_allocate(cuda, (size_t)MANY * WIDE), 7, (size_t)MANY * WIDE);
    make_large_table();
    stream_stall(cuda, stream, 5 * LONG_US);
    stl_batch *packed = fetch_large();
    stl_batch_release(fetch_large(), stream);
    TAP_MUST(scatter_large(MANY), &err);
    stream_finish(cuda, stream);
    tap_ok(!memcmp(stl_batch_data(packed, 0), large.sevens, (size_t)MANY / 4 * WIDE) &&
               count_sevens() == MANY / 512,
           "the packed rows of a pending call are not freed for a larger one");
    stl_batch_release(packed, stream);
    stl_table_destroy(large.table);

    bool right = true;
    for (long n = 1, left = 0; left <= 0; n++) {
        make_large_table();
        gpu.fake->fail_in = n;
        const int rc = scatter_large(MANY);
        left = gpu.fake->fail_in;
        gpu.fake->fail_in = 0;
        TAP_MUST(stl_table_wait(large.table, &err), &err);
        const size_t sevens = count_sevens();
        usleep(LONG_US / 3);
        right = right && count_sevens() == sevens && (rc < 0 || sevens == MANY / 512);
        TAP_MUST(scatter_large(MANY), &err);
        TAP_MUST(stl_table_wait(large.table, &err), &err);
        right = right && count_sevens() == MANY / 512;
        stl_table_destroy(large.table);
    }
    tap_ok(right, "a packed scatter writes nothing after it has failed, and the next one works");
    test_failed_packed_gathers();
    pinned_free(cuda, large.sevens);
}

int main(void)
{
    setenv("STL_TEST_DRIVER", "fake", 1);
    gpu_open();
    watch("the waits");
    dataset_write(&dataset);
    stream = stream_create(cuda);
    other_stream = stream_create(cuda);
    pinned = pinned_allocate(cuda, 2);
    test_copy_now();
    test_pending_calls();
    test_failures(scatter_fails_safely, "a scatter");
    test_failures(fetch_fails_safely, "a fetch");
    test_failures(release_fails_safely, "a release");
    test_packed_calls();
    test_slow_gathers();
    test_slow_consumer();
    test_many_unfinished_gathers();
    pinned_free(cuda, pinned);
    stream_destroy(cuda, other_stream);
    stream_destroy(cuda, stream);
    dataset_remove(&dataset);
    return tap_done();
}
