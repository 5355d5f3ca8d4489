/* Datasets, loaders and habits of use drawn from seeds, with every byte checked.
 *
 * STL_STRESS_RUNS seeds are run, from STL_STRESS_SEED on, each a run that can be repeated alone.
 * STL_STRESS_DEVICE is "cpu" or "cuda"; without it they take turns. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/consumer.h"
#include "lib/course.h"
#include "lib/disk.h"
#include "lib/images.h"
#include "lib/watch.h"
#include "lib/web.h"

/* Of every so many seeds, the third quarter has ragged, padded or packed fields. The last has
 * images, and half of it has both. */
#define DEFAULT_RUNS UINT64_C(224)
#define MOST_WAITING 6            /* submissions */
#define SORTING_GPU_BYTES 1900000 /* about the least `gpu_memory` with which a loader sorts */

/* Each run leans towards one of these, and its loaders' statistics say which it met. */
enum goal { RANDOM, SEQUENTIAL, RESIDENT, BLOCKS, CRAMPED_BLOCKS, SWEEP, CALLERS_IDS, GOALS };

static const char *const goal_names[GOALS] = {
    "random", "sequential",      "resident", "blocks", "blocks with a budget below one window",
    "sweep",  "the caller's ids"};

static uint64_t goals_met[STL_DEVICE_CUDA + 1][GOALS], paths_met[STL_IO_RESIDENT + 1];
static uint64_t traits_met[TRAITS], batches_taken, shared_copies_met;
static uint64_t mixtures_met[STL_SHUFFLE_BLOCK + 1], weights_met;

/* Caches that no goal names, as stl_loader_explain describes them. */
static struct {
    const char *words;
    bool on_gpu;
    uint64_t met;
} caches[] = {{"of them stay in host memory", false, 0},
              {"are then copied to the GPU", true, 0},
              {"of them stay on the GPU", true, 0},
              {"fetches them many batches ahead", true, 0},
              {"sorts large batches", true, 0}};

static bool path_works[STL_IO_RESIDENT + 1], has_decoders;

struct saved {
    char state[STL_STATE_BYTES];
    struct place place;
};

struct run {
    uint64_t random;
    enum goal goal;
    struct sample sample;
    struct consumer *consumer;
    stl_shuffle shuffle;
    stl_draws *draws; /* NULL for every row once */
    stl_loader_options options;
    stl_loader *loader;
    struct course course;
    struct saved saved;
    bool keeps_hot_rows; /* its options are those that give a host cache of hot rows */
    bool sorts;          /* its loaders get batches so large that the GPU sorts them */
    bool has_spans;
    bool slow; /* on the host too, so that the loader's threads sleep */
};

static uint64_t below(struct run *run, uint64_t bound)
{
    return random_below(&run->random, bound);
}

static bool rarely(struct run *run, uint64_t count)
{
    return one_in(&run->random, count);
}

static uint64_t draw_batch_size(struct run *run)
{
    const uint64_t fitting = CONSUMER_BATCH_BYTES / (run->sample.row_bytes + sizeof(int64_t));
    const uint64_t rows = run->sample.rows;
    if (run->sorts && !rarely(run, 4))
        return fitting - below(run, fitting / 4 + 1);
    /* Stores go round only in a run that covers much of the data. */
    const uint64_t wanted = run->goal == SWEEP || run->goal == CRAMPED_BLOCKS || rarely(run, 2)
                                ? rows / (12 + below(run, 50)) + 1
                                : random_size(&run->random, rows < 2000 ? rows + 2 : 2000);
    return wanted < fitting ? wanted : fitting;
}

static uint64_t draw_budget(struct run *run)
{
    const uint64_t stored = run->sample.stored_bytes;
    if (run->goal == SWEEP)
        return 800000 + below(run, stored / 3);
    if (run->goal == CRAMPED_BLOCKS || rarely(run, 4))
        return 70000 + random_size(&run->random, stored / 3 + 1);
    return rarely(run, 3) ? 0 : 70000 + random_size(&run->random, 8 * stored);
}

static uint64_t draw_gpu_memory(struct run *run)
{
    const uint64_t stored = run->sample.stored_bytes;
    /* Too little for a copy of the rows, so that they are fetched ahead. */
    if (run->goal == RESIDENT && !rarely(run, 3))
        return 120000 + below(run, stored / 2 + 1);
    if (rarely(run, 3))
        return 4 * stored + (8 << 20);
    return 1 +
           (rarely(run, 2) ? below(run, stored + 200000) : random_size(&run->random, stored + 1));
}

static void ignore_trace(void *context, const stl_trace_event *event)
{
    (void)context, (void)event;
}

static void draw_options(struct run *run)
{
    stl_loader_options *options = &run->options;
    *options = (stl_loader_options){.size = sizeof *options, .device = run->consumer->device};
    options->io = (uint32_t)below(run, STL_IO_RESIDENT);
    if (run->goal == RESIDENT)
        options->io = rarely(run, 2) ? STL_IO_RESIDENT : STL_IO_AUTO;
    if (!path_works[options->io] || (options->io == STL_IO_DIRECT && run->sample.has[IMAGE_FILES]))
        options->io = STL_IO_PREAD;
    options->memory = draw_budget(run);
    options->share = run->goal == RESIDENT && rarely(run, 2) ? STL_SHARE_ALWAYS : below(run, 3);
    if (run->goal == RESIDENT || !rarely(run, 3))
        options->gpu_memory = rarely(run, 8) ? STL_NO_GPU_MEMORY : draw_gpu_memory(run);
    options->with_index = rarely(run, 2);
    options->prefetch = (uint32_t)below(run, 6);
    options->deferred = rarely(run, 4);
    options->trace = rarely(run, 6) ? ignore_trace : NULL;
    if (run->keeps_hot_rows) {
        options->io = STL_IO_AUTO;
        options->share = STL_SHARE_NEVER;
        options->memory = 300000 + run->sample.stored_bytes / 8;
    }
    if (run->sorts) {
        options->io = STL_IO_RESIDENT;
        options->memory = 0;
        options->gpu_memory = SORTING_GPU_BYTES;
    }
    if (run->goal == CALLERS_IDS)
        return;
    options->shuffle = run->shuffle;
    options->draws = run->draws;
    options->batch_size = draw_batch_size(run);
    options->seed = random_next(&run->random) >> below(run, 64);
    options->block_bytes = random_size(&run->random, 100000);
    options->shuffle_window = random_size(&run->random, run->sample.stored_bytes);
    if (run->goal == CRAMPED_BLOCKS)
        options->shuffle_window = run->sample.stored_bytes / (1 + below(run, 2));
    options->world_size = (uint32_t)random_size(&run->random, run->goal == SWEEP ? 3 : 6);
    options->rank = (uint32_t)below(run, options->world_size);
    options->drop_last = rarely(run, 3);
    options->no_pad = rarely(run, 3);
    options->repeat = rarely(run, 3);
    options->no_sweep = run->goal == RANDOM;
    /* On the CPU the batches come out of the budget too. */
    if (run->goal == SWEEP && options->device == STL_DEVICE_CPU)
        options->memory += 4 * options->batch_size * run->sample.row_bytes;
}

/* Raises a budget that is refused by little steps, so that many runs have nearly the least. */
static int open_loader(struct run *run, stl_error *err)
{
    stl_array *fields[SAMPLE_FIELDS];
    for (size_t i = 0; i < run->sample.field_count; i++)
        fields[i] = run->sample.fields[i].array;
    for (stl_loader_options *options = &run->options;;) {
        run->loader = NULL;
        int rc = stl_loader_create(&run->loader, fields, run->sample.field_count, options, err);
        if (rc == 0 && options->batch_size)
            course_start(&run->course, run->loader, options, run->sample.rows);
        if (rc == 0 && run->saved.state[0]) {
            rc = stl_loader_load_state(run->loader, run->saved.state, err);
            course_load(&run->course, run->saved.place);
        }
        if (rc == 0 && (rc = stl_loader_start(run->loader, err)) == 0)
            return 0;
        stl_loader_destroy(run->loader);
        if (strstr(err->message, "never yield") && options->repeat)
            options->repeat = 0;
        else if (strstr(err->message, "raise `memory`") && options->memory &&
                 options->memory < 1U << 30)
            options->memory += options->memory / 3;
        else
            return rc;
    }
}

static void fail(struct run *run, const char *why)
{
    tap_note("%s", why);
    run->consumer->wrong = true;
}

static void save_state(struct run *run)
{
    stl_error err;
    TAP_MUST(stl_loader_save_state(run->loader, run->saved.state, STL_STATE_BYTES, &err), &err);
    run->saved.place = run->course.place;
    if (!course_agrees(&run->course, run->saved.state))
        fail(run, run->saved.state);
}

static void move(struct run *run)
{
    stl_error err;
    const uint64_t choice = below(run, 3);
    if (choice == 0 && run->saved.state[0]) {
        TAP_MUST(stl_loader_load_state(run->loader, run->saved.state, &err), &err);
        course_load(&run->course, run->saved.place);
    } else if (choice == 1) {
        const uint64_t epoch =
            rarely(run, 3) ? below(run, 4) : run->course.place.epoch + below(run, 2);
        TAP_MUST(stl_loader_set_epoch(run->loader, epoch, &err), &err);
        course_set_epoch(&run->course, epoch);
    } else {
        TAP_MUST(stl_loader_begin_epoch(run->loader, &err), &err);
        course_begin_epoch(&run->course);
    }
}

/* Lets the loader run ahead as far as it will. */
static void dawdle(struct run *run)
{
    if (run->slow)
        usleep(150);
    if (rarely(run, 30))
        usleep((useconds_t)random_size(&run->random, 4000));
}

static void follow_course(struct run *run, uint64_t steps)
{
    int64_t *ids = must_allocate(run->options.batch_size * sizeof *ids);
    const uint64_t calm = rarely(run, 3) ? 4 : 60;
    for (; steps && !run->consumer->wrong; steps--) {
        dawdle(run);
        if (rarely(run, 10))
            save_state(run);
        if (rarely(run, run->course.ended ? 2 : calm)) {
            move(run);
            continue;
        }
        const uint64_t rows = course_next(&run->course, ids);
        consumer_take(run->consumer, run->loader, rows ? ids : NULL, rows, run->options.with_index);
    }
    if (!rarely(run, 4))
        save_state(run);
    free(ids);
}

struct submission {
    int64_t *ids; /* NULL for an end */
    uint64_t count;
};

static struct submission submit(struct run *run)
{
    stl_error err;
    if (rarely(run, 10)) {
        TAP_MUST(stl_loader_submit_end(run->loader, &err), &err);
        return (struct submission){0};
    }
    const uint64_t count = rarely(run, 12) ? 0 : draw_batch_size(run);
    const uint64_t spread = random_size(&run->random, run->sample.rows);
    const uint64_t first = below(run, run->sample.rows - spread + 1);
    int64_t *ids = must_allocate(count * sizeof *ids);
    int32_t *narrow = must_allocate(count * sizeof *narrow);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = narrow[i] = (int32_t)(first + below(run, spread));

    const stl_device_kind device = run->consumer->device;
    stl_buffer buffer = {sizeof buffer, STL_INT64, ids, count, 0};
    if (rarely(run, 2))
        buffer = (stl_buffer){sizeof buffer, STL_INT32, narrow, count, 0};
    buffer.on_device = rarely(run, 10) && device == STL_DEVICE_CUDA;
    if (buffer.on_device)
        buffer.data = device_upload(device, buffer.data, count * stl_dtype_bytes(buffer.dtype));
    TAP_MUST(stl_loader_submit(run->loader, &buffer, run->consumer->stream, &err), &err);
    if (buffer.on_device)
        device_free(device, buffer.data);
    free(narrow);
    return (struct submission){ids, count};
}

static void feed_ids(struct run *run, uint64_t steps)
{
    struct submission waiting[MOST_WAITING];
    uint64_t first = 0, end = 0;
    stl_error err;
    for (; steps && !run->consumer->wrong; steps--) {
        dawdle(run);
        if (rarely(run, 25)) {
            TAP_MUST(stl_loader_begin_epoch(run->loader, &err), &err);
            while (first < end)
                free(waiting[first++ % MOST_WAITING].ids);
        } else if (first == end || (end - first < MOST_WAITING && rarely(run, 2))) {
            waiting[end++ % MOST_WAITING] = submit(run);
        } else {
            const struct submission next = waiting[first++ % MOST_WAITING];
            consumer_take(run->consumer, run->loader, next.ids, next.count,
                          run->options.with_index);
            free(next.ids);
        }
    }
    while (first < end)
        free(waiting[first++ % MOST_WAITING].ids);
}

static void check_stats(struct run *run)
{
    const stl_loader_options *options = &run->options;
    const stl_loader_stats stats = loader_stats(run->loader);
    /* On the CPU, batches that the caller hoards are beyond the loader's control. */
    const uint64_t batches = stats.device == STL_DEVICE_CPU ? stats.batch_memory : 0;
    if (stats.memory_used - batches > stats.memory_budget)
        fail(run, "the memory budget is exceeded");
    if (stats.gpu_memory_used > options->gpu_memory && options->gpu_memory)
        fail(run, "`gpu_memory` is exceeded");
    if (stats.gpu_hits + stats.host_hits + stats.misses != stats.rows)
        fail(run, "the hits and misses do not add up to the rows");
    char explanation[STL_EXPLANATION_BYTES] = "";
    stl_error err;
    if (stl_loader_explain(run->loader, explanation, sizeof explanation, &err) < 0)
        fail(run, err.message);
    if (run->consumer->wrong)
        tap_note("%s %s, %s: %s; batch %" PRIu64 ", rank %u of %u, %" PRIu64 " of %" PRIu64
                 " bytes used, after %" PRIu64 " batches",
                 explanation, stl_io_name(stats.io), stats.strategy, stats.io_reason,
                 options->batch_size, options->rank, options->world_size, stats.memory_used,
                 stats.memory_budget, stats.batches);
    if (!stats.batches)
        return;
    batches_taken += stats.batches;
    paths_met[stats.io]++;
    for (size_t i = 0; i < sizeof caches / sizeof *caches; i++)
        caches[i].met += strstr(explanation, caches[i].words) != NULL;
    shared_copies_met += strstr(stats.io_reason, "share one copy") != NULL;
    if (options->draws)
        ++*(stl_draws_are_mixture(options->draws) ? &mixtures_met[options->shuffle] : &weights_met);
    uint64_t *met = goals_met[stats.device];
    for (enum goal goal = RANDOM; goal < GOALS; goal++)
        met[goal] += !strcmp(stats.strategy, goal_names[goal]);
    met[CALLERS_IDS] += !options->batch_size;
    met[CRAMPED_BLOCKS] += strstr(stats.io_reason, "lower `shuffle_window`") &&
                           stats.memory_budget * options->world_size < options->shuffle_window;
}

/* Sometimes makes a second loader that fills the run's shared copies with it, or returns NULL. */
static stl_loader *open_peer(struct run *run)
{
    if (run->options.share != STL_SHARE_ALWAYS || rarely(run, 3))
        return NULL;
    stl_array *fields[SAMPLE_FIELDS];
    for (size_t i = 0; i < run->sample.field_count; i++)
        fields[i] = run->sample.fields[i].array;
    stl_loader *peer = NULL;
    stl_loader_options options = run->options;
    options.deferred = 0;
    stl_loader_create(&peer, fields, run->sample.field_count, &options, NULL);
    return peer;
}

/* One loader's life. It resumes where the one before saved, and batches outlive it. */
static void live(struct run *run)
{
    stl_error err;
    draw_options(run);
    /* On the CPU, the budget must hold the largest batch. */
    stl_loader_options *options = &run->options;
    if (run->has_spans && options->memory && options->device == STL_DEVICE_CPU)
        options->memory += options->batch_size ? options->batch_size * run->sample.row_bytes
                                               : CONSUMER_BATCH_BYTES;
    run->slow = rarely(run, 3);
    stl_loader *peer = open_peer(run);
    const int rc = open_loader(run, &err);
    stl_loader_destroy(peer);
    if (rc < 0) {
        fail(run, err.message);
        return;
    }
    /* Most of the time goes to reads of single rows, so large batches get fewer steps. */
    const uint64_t most = 8 + (run->goal == SWEEP ? 20000 : 5000) / (run->options.batch_size + 50);
    const uint64_t steps = below(run, rarely(run, 4) ? 4 : most);
    if (run->sorts)
        wait_until_resident(run->loader);
    if (run->goal == CALLERS_IDS)
        feed_ids(run, steps);
    else
        follow_course(run, steps);
    check_stats(run);
    stl_loader_destroy(run->loader);
    if (disk.abandoned)
        fail(run, "a ring was closed with reads in flight");
}

/* Gives some files larger sectors, and the disk its moods. */
static void draw_disk(struct run *run)
{
    disk = (struct disk){.cached = rarely(run, 2), .short_reads = rarely(run, 8)};
    disk.hiccup = rarely(run, 10) ? EINTR : 0;
    stl_shard_info shard = {.size = sizeof shard};
    const uint32_t alignment = rarely(run, 4) ? 4096U << below(run, 5) : 0;
    for (size_t i = 0; i < SAMPLE_SHARDS && stl_array_shard(run->sample.fields[0].array, i, &shard);
         i++)
        if (shard.path)
            disk.files[i] = (struct disk_file){.inode = *shard.path == '/' ? inode_of(shard.path)
                                                                           : 0, /* else a URL */
                                               .alignment = rarely(run, 3) ? 0 : alignment,
                                               .silent = rarely(run, 4)};
}

static bool run_seed(uint64_t seed, struct consumer *consumer)
{
    struct run run = {.random = seed, .goal = (enum goal)(seed % GOALS), .consumer = consumer};
    run.random = random_next(&run.random);
    run.keeps_hot_rows = run.goal == CALLERS_IDS && seed / GOALS % 4 < 2;
    run.sorts =
        run.goal == CALLERS_IDS && seed / GOALS % 4 == 2 && seed % DEFAULT_RUNS < DEFAULT_RUNS / 2;
    run.shuffle = run.goal == SEQUENTIAL                    ? STL_SHUFFLE_NONE
                  : run.goal == RESIDENT                    ? (stl_shuffle)below(&run, 3)
                  : run.goal == RANDOM || run.goal == SWEEP ? STL_SHUFFLE_FULL
                                                            : STL_SHUFFLE_BLOCK;
    watch("STL_STRESS_SEED=%" PRIu64 " on %s", seed, device_name(consumer->device));
    sample_draw(&run.sample, &run.random,
                run.goal == SWEEP || run.goal == CRAMPED_BLOCKS || run.keeps_hot_rows ||
                    run.sorts || rarely(&run, 12));
    /* Only a batch of many rows is sorted, and only if the GPU has no copy of them. */
    while (run.sorts &&
           (run.sample.row_bytes > 170 || run.sample.stored_bytes < SORTING_GPU_BYTES)) {
        sample_clear(&run.sample);
        sample_draw(&run.sample, &run.random, true);
    }
    const uint64_t eighth = seed % DEFAULT_RUNS / (DEFAULT_RUNS / 8);
    run.has_spans = eighth >= 4 && eighth != 6;
    if (run.has_spans)
        sample_make_spans(&run.sample, &run.random);
    if (eighth >= 6 && has_decoders)
        sample_add_images(&run.sample, &run.random);
    if (rarely(&run, run.goal == SWEEP ? 8 : 3))
        run.draws = random_draws(&run.random, run.sample.rows, run.shuffle == STL_SHUFFLE_BLOCK);
    draw_disk(&run);
    consumer_begin(consumer, &run.sample, &run.random);
    for (uint64_t lives = random_size(&run.random, 3); lives && !consumer->wrong; lives--)
        live(&run);
    const bool right = consumer_finish(consumer);
    if (!right)
        tap_ok(false, "STL_STRESS_SEED=%" PRIu64 " on %s: %s", seed, device_name(consumer->device),
               run.sample.story);
    for (size_t i = 0; i < TRAITS; i++)
        traits_met[i] += run.sample.has[i];
    sample_clear(&run.sample);
    stl_draws_destroy(run.draws);
    return right;
}

static void check_coverage(stl_device_kind first, stl_device_kind last)
{
    for (stl_device_kind device = first; device <= last; device++)
        for (enum goal goal = RANDOM; goal < GOALS; goal++)
            tap_ok(goals_met[device][goal], "%s: %s, in %" PRIu64 " loaders", device_name(device),
                   goal_names[goal], goals_met[device][goal]);
    for (stl_io io = STL_IO_DIRECT; io <= STL_IO_RESIDENT; io++)
        if (path_works[io])
            tap_ok(paths_met[io], "io %s, in %" PRIu64 " loaders", stl_io_name(io), paths_met[io]);
    for (size_t i = 0; i < sizeof caches / sizeof *caches; i++)
        if (last == STL_DEVICE_CUDA || !caches[i].on_gpu)
            tap_ok(caches[i].met, "\"%s\", in %" PRIu64 " loaders", caches[i].words, caches[i].met);
    tap_ok(shared_copies_met, "a shared copy, in %" PRIu64 " loaders", shared_copies_met);
    for (size_t i = 0; i < TRAITS; i++)
        if ((web_is_running() || (i != REMOTE && i != REMOTE_CACHED)) &&
            (has_decoders || i < IMAGE_FILES))
            tap_ok(traits_met[i], "%s, in %" PRIu64 " runs", trait_names[i], traits_met[i]);
    for (stl_shuffle shuffle = STL_SHUFFLE_NONE; shuffle <= STL_SHUFFLE_BLOCK; shuffle++)
        tap_ok(mixtures_met[shuffle], "a mixture with shuffle %d, in %" PRIu64 " loaders", shuffle,
               mixtures_met[shuffle]);
    tap_ok(weights_met, "weighted draws, in %" PRIu64 " loaders", weights_met);
}

int main(void)
{
    static struct consumer consumers[STL_DEVICE_CUDA + 1];
    const uint64_t runs = setting("STL_STRESS_RUNS", DEFAULT_RUNS);
    const uint64_t first_seed = setting("STL_STRESS_SEED", 0);
    const char *only = getenv("STL_STRESS_DEVICE");
    const stl_device_kind first = only && !strcmp(only, "cuda") ? STL_DEVICE_CUDA : STL_DEVICE_CPU;
    const stl_device_kind last = only && !strcmp(only, "cpu") ? STL_DEVICE_CPU : STL_DEVICE_CUDA;
    web_start(200);
    if (last == STL_DEVICE_CUDA)
        gpu_open();
    for (stl_io io = STL_IO_AUTO; io <= STL_IO_RESIDENT; io++)
        path_works[io] = io_works(io);
    has_decoders = images_work();
    for (stl_device_kind device = first; device <= last; device++)
        consumer_open(&consumers[device], device);

    uint64_t right = 0;
    for (uint64_t seed = first_seed; seed - first_seed < runs; seed++)
        right += run_seed(seed, &consumers[seed / GOALS % 2 ? first : last]);
    tap_equal(right, runs, "%" PRIu64 " runs from seed %" PRIu64 " are right: %" PRIu64 " batches",
              runs, first_seed, batches_taken);
    if (runs >= DEFAULT_RUNS) {
        check_coverage(first, last);
        tap_ok(run_seed(54, &consumers[last]),
               "a sparse matrix in chunks, in nearly the least budget");
        tap_ok(run_seed(471, &consumers[last]), "a look-ahead on blocks of uneven chunks");
    }

    for (stl_device_kind device = first; device <= last; device++)
        consumer_close(&consumers[device]);
    watch("the wait for everything in the driver to be freed");
    while (gpu.fake && gpu.fake->live)
        usleep(1000);
    return tap_done();
}
