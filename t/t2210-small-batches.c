/* Small batches, of which several share a launch: each still has its own rows, order and life. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/dataset.h"

/* An epoch ends in a short batch, and holds no whole number of launches. */
enum { BATCH = 5, ROWS = 503, EPOCH = 101, ROW_BYTES = 77, BATCHES = 600, MOST_FIELDS = 40 };

static const stl_device_kind cuda = STL_DEVICE_CUDA;
static struct dataset dataset = {.rows = ROWS, .row_bytes = ROW_BYTES};
static stl_error err;

struct copy {
    uint8_t rows[BATCH * ROW_BYTES];
    int64_t ids[BATCH];
    uint64_t count;
};

struct trial {
    size_t fields;
    unsigned step_us;  /* on the consumer's stream */
    unsigned pause_us; /* on the host */
    bool slow_gathers; /* each slower than the last, and the host now and then waits */
    stl_trace_callback trace;
};

static stl_loader *make_loader(struct trial trial)
{
    const stl_loader_options options = {.size = sizeof options,
                                        .batch_size = BATCH,
                                        .repeat = 1,
                                        .with_index = 1,
                                        .device = cuda,
                                        .trace = trial.trace};
    stl_array *fields[MOST_FIELDS];
    for (size_t i = 0; i < trial.fields; i++)
        fields[i] = dataset.array;
    stl_loader *loader;
    TAP_MUST(stl_loader_create(&loader, fields, trial.fields, &options, &err), &err);
    return loader;
}

static void queue_copy(struct copy *copy, const stl_batch *batch, size_t field, void *stream)
{
    copy->count = stl_batch_rows(batch);
    stream_copy(cuda, copy->rows, stl_batch_data(batch, field), copy->count * ROW_BYTES, stream);
    stream_copy(cuda, copy->ids, stl_batch_ids(batch), copy->count * sizeof(int64_t), stream);
}

static bool is_batch(const struct copy *copy, size_t number)
{
    const int64_t first = (int64_t)(number % EPOCH * BATCH);
    bool right = copy->count == (number % EPOCH == EPOCH - 1 ? ROWS % BATCH : BATCH);
    for (uint64_t i = 0; right && i < copy->count; i++)
        right = copy->ids[i] == first + (int64_t)i;
    return right && dataset_matches(&dataset, copy->rows, copy->ids, copy->count);
}

/* Takes the batches on two streams in turn. Every seventh is held, and read only at the end. */
static bool batches_are_right(struct trial trial)
{
    static stl_batch *batches[BATCHES];
    void *streams[] = {stream_create(cuda), stream_create(cuda)};
    struct copy *copies = pinned_allocate(cuda, BATCHES * sizeof *copies);
    stl_loader *loader = make_loader(trial);
    for (size_t i = 0; i < BATCHES; i++) {
        void *stream = streams[i % 2];
        TAP_MUST(stl_loader_next(loader, &batches[i], stream, 60000, &err), &err);
        if (i % 7 == 0)
            continue;
        if (trial.step_us)
            stream_stall(cuda, stream, trial.step_us);
        queue_copy(&copies[i], batches[i], i % trial.fields, stream);
        if (trial.slow_gathers && gpu.fake && i % 11 == 0) {
            gpu.fake->kernel_delay_us = 200 * (long)i;
            stream_finish(cuda, stream);
        }
        stl_batch_release(batches[i], STL_NO_STREAM);
        if (trial.pause_us)
            usleep(trial.pause_us);
    }
    for (size_t i = 0; i < BATCHES; i += 7) {
        queue_copy(&copies[i], batches[i], i % trial.fields, streams[i % 2]);
        stl_batch_release(batches[i], STL_NO_STREAM);
    }
    stl_loader_destroy(loader);
    for (size_t i = 0; i < 2; i++) {
        stream_finish(cuda, streams[i]);
        stream_destroy(cuda, streams[i]);
    }
    bool right = true;
    for (size_t i = 0; i < BATCHES; i++)
        right = right && is_batch(&copies[i], i);
    pinned_free(cuda, copies);
    return right;
}

static atomic_ulong traced, traced_in_order;

static void count_gathers(void *context, const stl_trace_event *event)
{
    (void)context;
    if (event->stage == STL_TRACE_GATHER)
        traced_in_order += event->batch == traced++ && event->begin_ns <= event->end_ns;
}

int main(void)
{
    gpu_open();
    dataset_write(&dataset);
    tap_ok(batches_are_right((struct trial){.fields = 2, .step_us = 500}),
           "a slow consumer is not overtaken by the refill");
    tap_ok(batches_are_right((struct trial){.fields = MOST_FIELDS}),
           "batches with more fields than a launch takes are whole");
    tap_ok(
        batches_are_right((struct trial){.fields = 1, .pause_us = 200, .trace = count_gathers}) &&
            traced > BATCHES / 2 && traced_in_order == traced,
        "the trace has a gather for each batch");
    if (gpu.fake) {
        gpu.fake->launches = 0;
        tap_ok(batches_are_right((struct trial){.fields = 1, .pause_us = 500}) &&
                   gpu.fake->launches < BATCHES / 4,
               "batches that are waiting share a launch");
    }
    tap_ok(batches_are_right((struct trial){.fields = 1, .slow_gathers = true}),
           "a launch that has ended does not vouch for the next");
    dataset_remove(&dataset);
    return tap_done();
}
