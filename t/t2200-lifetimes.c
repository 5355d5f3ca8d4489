/* Batches and streams: nothing is used before it is filled, or refilled while it is in use. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/dataset.h"

/* A batch is over 1 MiB, so that the loader keeps no more than a few ready. */
#define BATCH 520
#define BATCHES 24
#define ROW_BYTES 4096
#define BATCH_BYTES ((size_t)BATCH * ROW_BYTES)

static struct dataset dataset = {.rows = (uint64_t)BATCH * BATCHES, .row_bytes = ROW_BYTES};
static stl_error err;

static stl_loader *make_loader(stl_device_kind device, stl_io io)
{
    /* The budget makes the staging go round many times. */
    return loader_over(dataset.array,
                       (stl_loader_options){.batch_size = BATCH,
                                            .repeat = 1,
                                            .io = io,
                                            .device = device,
                                            .memory = io == STL_IO_PREAD ? 12 << 20 : 0});
}

static stl_batch *next(stl_loader *loader, void *stream)
{
    stl_batch *batch;
    TAP_MUST(stl_loader_next(loader, &batch, stream, 60000, &err), &err);
    return batch;
}

static bool is_batch(const void *rows, uint64_t number)
{
    int64_t ids[BATCH];
    for (uint64_t i = 0; i < BATCH; i++)
        ids[i] = (int64_t)(number % BATCHES * BATCH + i);
    return dataset_matches(&dataset, rows, ids, BATCH);
}

static bool holds_batch(stl_device_kind device, const stl_batch *batch, uint64_t number)
{
    void *rows = device_read(device, stl_batch_data(batch, 0), BATCH_BYTES);
    const bool right = is_batch(rows, number);
    free(rows);
    return right;
}

static void test_held_batches(stl_device_kind device)
{
    stl_batch *held[BATCHES];
    stl_loader *loader = make_loader(device, STL_IO_PREAD);
    for (size_t i = 0; i < BATCHES; i++)
        held[i] = next(loader, NULL);
    bool right = loader_take(loader, &dataset, 8, NULL) == 8L * BATCH;
    stl_loader_destroy(loader);
    for (size_t i = 0; i < BATCHES; i++) {
        right = right && holds_batch(device, held[i], i);
        stl_batch_release(held[i], NULL);
    }
    tap_ok(right, "%s: held batches never change, and outlive the loader", device_name(device));
}

enum reading { ON_NEXTS_STREAM, ON_A_FURTHER_STREAM, ON_A_TEMPORARY_STREAM, AFTER_A_HOST_WAIT };

/* Queues a copy of each batch behind `stall_us` of other work, and releases it at once. */
static bool copies_are_right(stl_loader *loader, enum reading reading, unsigned stall_us)
{
    const stl_device_kind device = STL_DEVICE_CUDA;
    void *first = stream_create(device);
    void *stream = reading == ON_NEXTS_STREAM ? first : stream_create(device);
    uint8_t *copies = pinned_allocate(device, BATCHES * BATCH_BYTES);
    for (size_t i = 0; i < BATCHES; i++) {
        stl_batch *batch = next(loader, reading == AFTER_A_HOST_WAIT ? STL_NO_STREAM : first);
        if (reading == ON_A_FURTHER_STREAM)
            TAP_MUST(stl_batch_use_stream(batch, stream, &err), &err);
        if (reading == ON_A_TEMPORARY_STREAM)
            TAP_MUST(stl_batch_use_temporary_stream(batch, stream, &err), &err);
        if (reading == AFTER_A_HOST_WAIT)
            TAP_MUST(stl_batch_wait(batch, &err), &err);
        stream_stall(device, stream, stall_us);
        stream_copy(device, copies + i * BATCH_BYTES, stl_batch_data(batch, 0), BATCH_BYTES,
                    stream);
        stl_batch_release(batch, reading == AFTER_A_HOST_WAIT ? stream : STL_NO_STREAM);
    }
    stl_loader_destroy(loader);
    stream_finish(device, stream);
    bool right = true;
    for (size_t i = 0; i < BATCHES; i++)
        right = right && is_batch(copies + i * BATCH_BYTES, i);
    pinned_free(device, copies);
    if (stream != first)
        stream_destroy(device, stream);
    stream_destroy(device, first);
    return right;
}

static void test_ordering(void)
{
    static const char *const names[] = {"on the stream given to next", "on a further stream",
                                        "on a temporary stream", "after a wait on the host"};
    for (enum reading reading = ON_NEXTS_STREAM; reading <= AFTER_A_HOST_WAIT; reading++) {
        tap_ok(copies_are_right(make_loader(STL_DEVICE_CUDA, STL_IO_RESIDENT), reading, 15000),
               "a slow consumer %s is not overtaken by the refill", names[reading]);
        if (gpu.fake)
            gpu.fake->kernel_delay_us = 3000;
        tap_ok(copies_are_right(make_loader(STL_DEVICE_CUDA, STL_IO_PREAD), reading, 0),
               "a quick consumer %s does not overtake the gather", names[reading]);
        if (gpu.fake)
            gpu.fake->kernel_delay_us = 50;
    }
    tap_ok(copies_are_right(make_loader(STL_DEVICE_CUDA, STL_IO_PREAD), ON_NEXTS_STREAM, 15000),
           "staging is not reused while its gather waits for the consumer");
}

static void test_destroyed_streams(void)
{
    const stl_device_kind device = STL_DEVICE_CUDA;
    uint8_t *copies = pinned_allocate(device, BATCHES * BATCH_BYTES);
    stl_loader *loader = make_loader(device, STL_IO_RESIDENT);
    for (size_t i = 0; i < BATCHES; i++) {
        stl_batch *batch = next(loader, STL_NO_STREAM);
        void *stream = stream_create(device);
        TAP_MUST(stl_batch_use_temporary_stream(batch, stream, &err), &err);
        stream_stall(device, stream, 5000);
        stream_copy(device, copies + i * BATCH_BYTES, stl_batch_data(batch, 0), BATCH_BYTES,
                    stream);
        stream_destroy(device, stream);
        stl_batch_release(batch, STL_NO_STREAM);
    }
    stl_loader_destroy(loader); /* waits for the copies, since it frees the batches */
    bool right = true;
    for (size_t i = 0; i < BATCHES; i++)
        right = right && is_batch(copies + i * BATCH_BYTES, i);
    tap_ok(right, "a temporary stream may be destroyed before the release");
    pinned_free(device, copies);
}

static void test_capture(void)
{
    const stl_device_kind device = STL_DEVICE_CUDA;
    void *stream = stream_create(device), *graph = NULL;
    uint8_t *copy = pinned_allocate(device, BATCH_BYTES);
    stl_loader *loader = make_loader(device, STL_IO_PREAD);
    stl_batch *before = next(loader, stream);
    stream_stall(device, stream, 300000);
    stream_copy(device, copy, stl_batch_data(before, 0), BATCH_BYTES, stream);

    GPU_MUST(cuStreamBeginCapture_v2(stream, 0));
    stl_batch_release(before, stream);
    stl_batch *during[8];
    for (size_t i = 0; i < 8; i++)
        during[i] = next(loader, stream);
    tap_equal((uint64_t)gpu.cuStreamEndCapture(stream, &graph), 0,
              "a capture survives next, release and the refills");
    gpu.cuGraphDestroy(graph);

    bool right = true;
    for (size_t i = 0; i < 8; i++) {
        right = right && holds_batch(device, during[i], 1 + i);
        stl_batch_release(during[i], stream);
    }
    right = right && loader_take(loader, &dataset, 12, NULL) == 12L * BATCH;
    stream_finish(device, stream);
    tap_ok(right && is_batch(copy, 0), "a batch released in a capture waits for its earlier work");
    stl_loader_destroy(loader);
    pinned_free(device, copy);
    stream_destroy(device, stream);
}

static void test_no_stalls(void)
{
    stl_loader *loader = make_loader(STL_DEVICE_CUDA, STL_IO_PREAD);
    const long before = gpu.fake->device_stalls;
    const bool right = loader_take(loader, &dataset, 30, NULL) == 30L * BATCH;
    TAP_MUST(stl_loader_set_epoch(loader, 7, &err), &err);
    tap_ok(right && gpu.fake->device_stalls == before, "nothing waits for the whole device");
    stl_loader_destroy(loader);

    gpu.fake->cannot_register = true;
    loader = make_loader(STL_DEVICE_CUDA, STL_IO_PREAD);
    tap_ok(loader_take(loader, &dataset, 9, NULL) == 9L * BATCH,
           "the driver's own pinned memory serves where registering would move an address");
    stl_loader_destroy(loader);
    gpu.fake->cannot_register = false;
}

/* Before this process has any context. */
static void test_second_gpu(void)
{
    int count, active;
    unsigned flags;
    void *context;
    GPU_MUST(cuDeviceGetCount(&count));
    if (count < 2) {
        tap_skip("two_gpus", "there is one GPU");
        return;
    }
    stl_loader *loader =
        loader_over(dataset.array, (stl_loader_options){.batch_size = 8, .device_number = 2});
    stl_batch_release(next(loader, NULL), NULL);
    GPU_MUST(cuDevicePrimaryCtxGetState(0, &flags, &active));
    GPU_MUST(cuCtxGetCurrent(&context));
    tap_ok(loader_stats(loader).device_index == 1 && !active && !context,
           "a loader on GPU 1 makes no context on GPU 0, and leaves none current");
    stl_loader_destroy(loader);

    GPU_MUST(cuDevicePrimaryCtxRetain(&context, 1));
    GPU_MUST(cuCtxPushCurrent_v2(context));
    loader = loader_over(dataset.array, (stl_loader_options){.batch_size = 8});
    tap_equal(loader_stats(loader).device_index, 1, "the default GPU is the current one");
    tap_equal((uint64_t)stl_cuda_current_device(&err), 1, "a caller can ask which that is");
    stl_loader_destroy(loader);

    stl_batch *batch;
    void *foreign = stream_create(STL_DEVICE_CUDA);
    loader = loader_over(dataset.array, (stl_loader_options){.batch_size = 8, .device_number = 1});
    tap_fails(stl_loader_next(loader, &batch, foreign, -1, &err), &err, STL_ERROR_DEVICE, "event",
              "a stream of another GPU is refused");
    stl_loader_destroy(loader);
    stream_destroy(STL_DEVICE_CUDA, foreign);
    GPU_MUST(cuCtxPopCurrent_v2(&context));
    GPU_MUST(cuDevicePrimaryCtxRelease_v2(1));
}

/* Ends a program whose loader is at work, and whose earlier loader has just got a batch back. */
static void exit_in_mid_flight(void)
{
    static stl_loader *loader;
    stl_loader *earlier = make_loader(STL_DEVICE_CUDA, STL_IO_PREAD);
    stl_batch *late = next(earlier, NULL);
    stl_loader_destroy(earlier);
    loader = loader_over(
        dataset.array,
        (stl_loader_options){.batch_size = 1, .repeat = 1, .prefetch = 100000, .io = STL_IO_PREAD});
    stl_batch_release(next(loader, NULL), NULL);
    stl_batch_release(late, NULL);
    exit(0);
}

static void test_exit(void)
{
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        TAP_MUST(freopen("/dev/null", "w", stdout) ? 0 : -1, NULL);
        gpu_load();
        exit_in_mid_flight();
    }
    int status = -1;
    waitpid(child, &status, 0);
    tap_equal((uint64_t)status, 0, "a program may exit without destroying its loader");
}

int main(void)
{
    dataset_write(&dataset);
    test_exit();
    gpu_load();
    test_second_gpu();
    gpu_make_current();
    FOR_EACH_DEVICE (device)
        test_held_batches(device);
    test_ordering();
    test_destroyed_streams();
    test_capture();
    if (gpu.fake) {
        test_no_stalls();
        for (int waited = 0; gpu.fake->live && waited < 10000; waited++)
            usleep(1000);
        tap_equal((uint64_t)gpu.fake->live, 0, "batches released late are freed too");
    }
    dataset_remove(&dataset);
    return tap_done();
}
