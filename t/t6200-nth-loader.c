/* Fails each allocation, mapping, thread start, read and CUDA call of a loader's short life in
 * turn. After an error the script does what a user would: it asks again, or goes back to its last
 * saved state. It must end with the batches of a life without faults. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/nth.h"
#include "lib/ways.h"
#include "loader/loader.h"

#define STEPS 5
#define MOVE_AT 3
#define ROWS 4 /* in a batch */

struct copy {
    int64_t ids[ROWS];
    uint8_t rows[ROWS][WAYS_ROW_BYTES];
};

struct plot {
    bool chooses_rows;
    stl_loader_options options;
    struct copy expected[STEPS];
};

static struct dataset dataset = WAYS_DATASET;
static void *streams[2];
static struct copy *copies;    /* pinned */
static int64_t *submitted_ids; /* the same */
static stl_error err;

/* Makes an array with the dataset's own rows out of every kind of choice, so that its batches are
 * known. The last row is sliced with a step, which makes it a part of its own. */
static stl_array *choose_all_rows(void)
{
    enum { HEAD = 40, WINDOW_ROWS = WAYS_ROWS - HEAD - 1 };
    static int64_t ids[HEAD];
    static uint8_t mask[WAYS_ROWS];
    for (size_t i = 0; i < HEAD; i++) {
        ids[i] = (int64_t)(HEAD - 1 - i);
        mask[i] = 1;
    }
    const stl_buffer backwards = {sizeof backwards, STL_INT64, ids, HEAD, 0};
    const uint64_t ends[] = {7, 100}, sizes[] = {1, HEAD - 1};
    const int64_t flat[] = {-1};
    stl_array *made[10], *parts[3], *joined;
    UNTIL_DONE(stl_array_filter(&made[0], dataset.array, mask, WAYS_ROWS, &err), &err);
    UNTIL_DONE(stl_array_take(&made[1], made[0], &backwards, &err), &err);
    UNTIL_DONE(stl_array_take(&parts[0], made[1], &backwards, &err), &err);

    UNTIL_DONE(stl_array_slice(&made[2], dataset.array, 0, HEAD, WINDOW_ROWS, 1, &err), &err);
    UNTIL_DONE(stl_array_windows_within(&made[3], made[2], 1, 1, ends, 2, &err), &err);
    UNTIL_DONE(stl_array_transpose(&made[4], made[3], (uint32_t[]){0, 2, 1}, 3, &err), &err);
    UNTIL_DONE(stl_array_select(&parts[1], made[4], 2, 0, &err), &err);

    UNTIL_DONE(stl_array_slice(&made[5], dataset.array, 0, WAYS_ROWS - 3, 2, 2, &err), &err);
    UNTIL_DONE(stl_array_slice(&parts[2], made[5], 0, 1, 1, 1, &err), &err);
    UNTIL_DONE(stl_array_concatenate(&joined, parts, 3, &err), &err);

    /* These are only made, since they would give other rows. */
    UNTIL_DONE(stl_array_random_split(&made[6], parts[0], sizes, 2, 1, 0, &err), &err);
    UNTIL_DONE(stl_array_reshape(&made[7], made[6], flat, 1, &err), &err);
    UNTIL_DONE(stl_array_windows(&made[8], made[3], 2, 1, &err), &err);
    UNTIL_DONE(stl_array_take(&made[9], joined, &backwards, &err), &err);
    stl_array *both;
    UNTIL_DONE(stl_array_concatenate(&both, (stl_array *[]){made[9], joined}, 2, &err), &err);
    stl_array_destroy(both);
    for (size_t i = 0; i < sizeof made / sizeof(stl_array *); i++)
        stl_array_destroy(made[i]);
    for (size_t i = 0; i < 3; i++)
        stl_array_destroy(parts[i]);
    return joined;
}

/* A mixture for the block shuffle, and else a weight for each row. */
static stl_draws *make_draws(stl_shuffle shuffle)
{
    static double weights[WAYS_ROWS];
    for (size_t i = 0; i < WAYS_ROWS; i++)
        weights[i] = i < 40 ? 100 : 1;
    const uint64_t source_rows[] = {50, WAYS_ROWS - 50};
    stl_draws *draws;
    UNTIL_DONE(shuffle == STL_SHUFFLE_BLOCK
                   ? stl_draws_from_mixture(&draws, source_rows, weights, 2, 0, &err)
                   : stl_draws_from_weights(&draws, weights, WAYS_ROWS, 0, &err),
               &err);
    return draws;
}

static stl_loader *open_choosing_loader(stl_loader_options options)
{
    stl_array *array = choose_all_rows();
    stl_draws *draws = make_draws(options.shuffle);
    stl_loader *loader;
    options.draws = draws;
    UNTIL_DONE(stl_loader_create(&loader, &array, 1, &options, &err), &err);
    stl_array_destroy(array);
    stl_draws_destroy(draws);
    return loader;
}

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

static void live(const stl_loader_options *options, bool chooses_rows)
{
    const bool on_gpu = options->device == STL_DEVICE_CUDA;
    stl_loader *loader = chooses_rows ? open_choosing_loader(*options) : open_loader(options);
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
    live(&plot->options, plot->chooses_rows);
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

/* `cache` is NULL, or words by which stl_loader_explain shows that a certain cache is in use. */
static void try_with_cache(stl_loader_options options, const char *strategy, bool chooses_rows,
                           const char *cache)
{
    static struct plot plot;
    char name[160], explanation[STL_EXPLANATION_BYTES];
    snprintf(name, sizeof name, "%s, %s, %s%s", device_name(options.device),
             stl_io_name(options.io), options.batch_size ? strategy : "the caller's ids",
             chooses_rows                        ? ", chosen rows and draws"
             : options.share == STL_SHARE_ALWAYS ? ", shared"
                                                 : "");
    if (cache)
        snprintf(name + strlen(name), sizeof name - strlen(name), ", \"%s\"", cache);
    stl_loader *loader =
        chooses_rows ? open_choosing_loader(options) : loader_over(dataset.array, options);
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
    TAP_MUST(stl_loader_explain(loader, explanation, sizeof explanation, &err), &err);
    right = right && (!cache || strstr(explanation, cache));
    tap_ok(right && !strcmp(loader_stats(loader).strategy, strategy), "%s: without a fault", name);
    stl_loader_destroy(loader);
    plot.options = options;
    plot.chooses_rows = chooses_rows;
    nth_try(script, &plot, name);
}

static void try_options(stl_loader_options options, const char *strategy, bool chooses_rows)
{
    try_with_cache(options, strategy, chooses_rows, NULL);
}

/* The caches that no way of reading has by itself. */
static void try_caches(stl_io io)
{
    stl_loader_options options = way_options(WAY_RESIDENT, io, STL_DEVICE_CUDA);
    options.batch_size = ROWS;
    options.no_sweep = 0; /* so that the script leaves the caches time to fill */
    options.gpu_memory = 200000;
    try_with_cache(options, "resident", false, "many batches ahead");
    options.gpu_memory = 8000000;
    try_with_cache(options, "resident", false, "copied to the GPU");

    options = way_options(WAY_RANDOM, io, STL_DEVICE_CUDA);
    options.batch_size = options.shuffle = 0;
    options.gpu_memory = 100000;
    try_with_cache(options, "random", false, "stay on the GPU");
    options.gpu_memory = 0;
    options.io = STL_IO_AUTO;
    try_with_cache(options, "random", false, "stay in host memory");

    /* The read-ahead takes over from a block cache that cannot hold one shuffle window. */
    options = way_options(WAY_BLOCKS, io, STL_DEVICE_CUDA);
    options.batch_size = ROWS;
    options.shuffle_window = 2000000;
    stl_loader *loader = loader_over(dataset.array, options);
    tap_ok(loader->resources.budget.shares[0].uses[STL_CACHE_READ_AHEAD] &&
               stl_loader_warning(loader, 0),
           "a window beyond the budget gets a read-ahead");
    stl_loader_destroy(loader);
    try_with_cache(options, "blocks", false, "in large blocks");
}

/* ---- A batch that is large enough for the GPU to sort ---- */

enum { SORTED_ROWS = 9000, SMALL_ROW_BYTES = 24 };
static struct dataset small_rows = {.rows = 100003, .row_bytes = SMALL_ROW_BYTES};
static int64_t sorted_ids[SORTED_ROWS];
static uint8_t sorted_rows[SORTED_ROWS][SMALL_ROW_BYTES];

/* `argument` is pinned memory for one batch. */
static bool sorting_script(const void *argument)
{
    const stl_buffer buffer = {sizeof buffer, STL_INT64, sorted_ids, SORTED_ROWS, 0};
    const stl_loader_options options = {.size = sizeof options,
                                        .device = STL_DEVICE_CUDA,
                                        .io = STL_IO_RESIDENT,
                                        .gpu_memory = 2000000};
    stl_loader *loader;
    stl_batch *batch;
    void *rows = (void *)(uintptr_t)argument;
    bool right = true;
    UNTIL_DONE(stl_loader_create(&loader, &small_rows.array, 1, &options, &err), &err);
    /* Only resident rows are sorted. A fault may keep them from arriving, so the wait is short. */
    for (size_t step = 0; step < 2; step++) {
        stl_loader_stats stats = {.size = sizeof stats};
        for (int waits = 0; waits < 200 && stl_loader_get_stats(loader, &stats, NULL) == 0 &&
                            stats.resident_filled < stats.resident_bytes;
             waits++)
            usleep(100);
        while (nth_failed(stl_loader_submit(loader, &buffer, streams[0], &err), &err) ||
               nth_failed(stl_loader_next(loader, &batch, streams[0], -1, &err), &err))
            UNTIL_DONE(stl_loader_begin_epoch(loader, &err), &err);
        NTH_GPU(cuMemcpyAsync(rows, stl_batch_data(batch, 0), sizeof sorted_rows, streams[0]));
        stl_batch_release(batch, streams[0]);
        NTH_GPU(cuStreamSynchronize(streams[0]));
        right = right && !memcmp(rows, sorted_rows, sizeof sorted_rows);
    }
    stl_loader_destroy(loader);
    return right;
}

static void try_sorting(void)
{
    dataset_write(&small_rows);
    for (uint64_t i = 0; i < SORTED_ROWS; i++) {
        const uint64_t id = i * 7919 % small_rows.rows;
        sorted_ids[i] = (int64_t)id;
        pattern_fill(sorted_rows[i], small_rows.seed, id * SMALL_ROW_BYTES, SMALL_ROW_BYTES);
    }
    void *rows = pinned_allocate(STL_DEVICE_CUDA, sizeof sorted_rows);
    nth_try(sorting_script, rows, "a sorted batch");
    pinned_free(STL_DEVICE_CUDA, rows);
    dataset_remove(&small_rows);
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
            try_options(options, way_names[way], false);
            if (way == (device == STL_DEVICE_CPU ? WAY_BLOCKS : WAY_RESIDENT))
                try_options(options, way_names[way], true);
        }
        stl_loader_options options = way_options(WAY_SEQUENTIAL, STL_IO_PREAD, device);
        options.batch_size = 0;
        try_options(options, "random", false);
        options = way_options(WAY_RESIDENT, io, device);
        options.batch_size = ROWS;
        options.share = STL_SHARE_ALWAYS;
        try_options(options, "resident", false);
    }
    try_caches(io);
    try_sorting();
    pinned_free(STL_DEVICE_CUDA, submitted_ids);
    pinned_free(STL_DEVICE_CUDA, copies);
    for (size_t i = 0; i < 2; i++)
        stream_destroy(STL_DEVICE_CUDA, streams[i]);
    dataset_remove(&dataset);
    return tap_done();
}
