/* Fails each allocation, mapping, thread start, read and CUDA call of a loader's short life in
 * turn. After an error the script does what a user would: it asks again, or goes back to its last
 * saved state. It must end with the batches of a life without faults. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/nth.h"
#include "lib/ways.h"

#define STEPS 5
#define MOVE_AT 3
#define ROWS 4 /* in a batch */

struct copy {
    int64_t ids[ROWS];
    uint8_t rows[ROWS][WAYS_ROW_BYTES];
};

struct plot {
    stl_loader_options options;
    struct copy expected[STEPS];
};

static struct dataset dataset = WAYS_DATASET;
static void *streams[2];
static struct copy *copies;    /* pinned */
static int64_t *submitted_ids; /* the same */
static stl_error err;

static stl_loader *open_loader(const stl_loader_options *options)
{
    const stl_open_options raw = {.size = sizeof raw,
                                  .dtype = STL_UINT8,
                                  .row_shape = &dataset.row_bytes,
                                  .row_rank = 1,
                                  .offset = dataset.header};
    stl_array *array = NULL;
    stl_loader *loader;
    /* Opening is the same for every way of reading, so one of them tries it. */
    if (options->trace)
        UNTIL_DONE(stl_array_open_shards(&array, dataset.paths, dataset.shards, &raw, &err), &err);
    UNTIL_DONE(stl_loader_create(&loader, array ? &array : &dataset.array, 1, options, &err), &err);
    stl_array_destroy(array);
    return loader;
}

static stl_batch *take_ordered(stl_loader *loader)
{
    char state[STL_STATE_BYTES];
    stl_batch *batch;
    UNTIL_DONE(stl_loader_save_state(loader, state, sizeof state, &err), &err);
    while (nth_failed(stl_loader_next(loader, &batch, streams[0], -1, &err), &err))
        UNTIL_DONE(stl_loader_load_state(loader, state, &err), &err);
    return batch;
}

static stl_batch *take_submitted(stl_loader *loader, size_t step, bool on_gpu)
{
    const stl_buffer ids = {sizeof ids, STL_INT64, submitted_ids + step * ROWS, ROWS, on_gpu};
    stl_batch *batch;
    while (nth_failed(stl_loader_submit(loader, &ids, streams[0], &err), &err) ||
           nth_failed(stl_loader_submit_end(loader, &err), &err) ||
           nth_failed(stl_loader_next(loader, &batch, streams[0], -1, &err), &err))
        UNTIL_DONE(stl_loader_begin_epoch(loader, &err), &err);
    stl_batch *none;
    if (nth_failed(stl_loader_next(loader, &none, streams[0], -1, &err), &err))
        UNTIL_DONE(stl_loader_begin_epoch(loader, &err), &err);
    return batch;
}

/* Each step hands the batch to a stream in another manner, and none waits for its copy. */
static void copy_and_release(stl_batch *batch, size_t step, bool on_gpu)
{
    struct copy *copy = &copies[step];
    void *stream = streams[step % 3 != 0];
    if (step % 3 == 1)
        UNTIL_DONE(stl_batch_use_stream(batch, stream, &err), &err);
    if (step % 3 == 2)
        UNTIL_DONE(stl_batch_wait(batch, &err), &err);
    if (on_gpu) {
        NTH_GPU(cuMemcpyAsync(copy->ids, stl_batch_ids(batch), sizeof copy->ids, stream));
        NTH_GPU(cuMemcpyAsync(copy->rows, stl_batch_data(batch, 0), sizeof copy->rows, stream));
    } else {
        memcpy(copy->ids, stl_batch_ids(batch), sizeof copy->ids);
        memcpy(copy->rows, stl_batch_data(batch, 0), sizeof copy->rows);
    }
    stl_batch_release(batch, stream);
}

static void live(const stl_loader_options *options)
{
    const bool on_gpu = options->device == STL_DEVICE_CUDA;
    stl_loader *loader = open_loader(options);
    /* Time for a sweep to end its first round, after which the batches come from its slots. */
    if (!options->no_sweep)
        usleep(3000);
    memset(copies, 0, STEPS * sizeof *copies);
    for (size_t step = 0; step < STEPS; step++) {
        if (step == MOVE_AT)
            UNTIL_DONE(stl_loader_set_epoch(loader, 5, &err), &err);
        stl_batch *batch =
            options->batch_size ? take_ordered(loader) : take_submitted(loader, step, on_gpu);
        if (step == STEPS - 1)
            stl_loader_destroy(loader);
        copy_and_release(batch, step, on_gpu);
    }
    for (size_t i = 0; on_gpu && i < 2; i++)
        NTH_GPU(cuStreamSynchronize(streams[i]));
}

static bool script(const void *argument)
{
    const struct plot *plot = argument;
    live(&plot->options);
    bool same = true;
    for (size_t i = 0; i < STEPS; i++)
        same = same && !memcmp(copies[i].ids, plot->expected[i].ids, sizeof copies->ids) &&
               !memcmp(copies[i].rows, plot->expected[i].rows, sizeof copies->rows);
    return same;
}

static void ignore_trace(void *context, const stl_trace_event *event)
{
    (void)context, (void)event;
}

static void try_options(stl_loader_options options, const char *strategy)
{
    static struct plot plot;
    char name[64];
    snprintf(name, sizeof name, "%s, %s, %s", device_name(options.device), stl_io_name(options.io),
             options.batch_size ? strategy : "the caller's ids");
    stl_loader *loader = loader_over(dataset.array, options);
    bool right = true;
    for (size_t step = 0; step < STEPS; step++) {
        struct copy *expected = &plot.expected[step];
        if (step == MOVE_AT)
            TAP_MUST(stl_loader_set_epoch(loader, 5, &err), &err);
        if (options.batch_size)
            right = right && loader_take(loader, &dataset, 1, expected->ids) == ROWS;
        else
            memcpy(expected->ids, submitted_ids + step * ROWS, sizeof expected->ids);
        for (size_t i = 0; i < ROWS; i++)
            pattern_fill(expected->rows[i], dataset.seed,
                         (uint64_t)expected->ids[i] * WAYS_ROW_BYTES, WAYS_ROW_BYTES);
    }
    tap_ok(right && !strcmp(loader_stats(loader).strategy, strategy), "%s: without a fault", name);
    stl_loader_destroy(loader);
    plot.options = options;
    nth_try(script, &plot, name);
}

int main(void)
{
    nth_open();
    dataset_write(&dataset);
    for (size_t i = 0; i < 2; i++)
        streams[i] = stream_create(STL_DEVICE_CUDA);
    copies = pinned_allocate(STL_DEVICE_CUDA, STEPS * sizeof *copies);
    submitted_ids = pinned_allocate(STL_DEVICE_CUDA, sizeof(int64_t[STEPS][ROWS]));
    for (int64_t i = 0; i < (int64_t)STEPS * ROWS; i++)
        submitted_ids[i] = i * 997 % WAYS_ROWS;

    const stl_io io = io_works(STL_IO_BUFFERED) ? STL_IO_BUFFERED : STL_IO_PREAD;
    FOR_EACH_DEVICE (device) {
        FOR_EACH_WAY(way)
        {
            stl_loader_options options = way_options(way, io, device);
            options.batch_size = ROWS;
            options.deferred = way % 2;
            options.trace = way == WAY_SEQUENTIAL ? ignore_trace : NULL;
            /* Little room to read ahead keeps N small. */
            if (way == WAY_RANDOM || way == WAY_SEQUENTIAL)
                options.memory = 100000;
            try_options(options, way_names[way]);
        }
        stl_loader_options options = way_options(WAY_SEQUENTIAL, STL_IO_PREAD, device);
        options.batch_size = 0;
        try_options(options, "random");
    }
    pinned_free(STL_DEVICE_CUDA, submitted_ids);
    pinned_free(STL_DEVICE_CUDA, copies);
    for (size_t i = 0; i < 2; i++)
        stream_destroy(STL_DEVICE_CUDA, streams[i]);
    dataset_remove(&dataset);
    return tap_done();
}
