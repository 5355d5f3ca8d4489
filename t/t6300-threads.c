/* What the header allows at the same time: loaders and tables side by side, and calls on one. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/watch.h"
#include "lib/ways.h"
#include "storage/engine.h"

#define MOST_THREADS 8
#define TAKERS 3
#define EPOCHS 3
#define SUBMISSIONS 60 /* of each thread */
#define TABLE_ROWS 50
#define TABLE_WIDTH 33
#define TABLE_CALLS 40 /* of each thread */

static struct dataset dataset = WAYS_DATASET;

/* What the threads of one test share. */
static struct shared {
    stl_device_kind device;
    stl_loader *loader;
    stl_table *table;
    atomic_long wanted; /* batches that no thread has yet set out to take */
    atomic_long taken;
    atomic_long ends;
    atomic_size_t turn;
    atomic_long seen[WAYS_ROWS];
    stl_batch *held[TAKERS][8];
} shared;

struct role {
    bool (*play)(size_t index);
    size_t index;
    pthread_t thread;
    bool right;
};

static pthread_barrier_t start;

static void *play_role(void *argument)
{
    struct role *role = argument;
    gpu_make_current();
    pthread_barrier_wait(&start);
    role->right = role->play(role->index);
    return NULL;
}

/* Runs each function on a thread of its own, and returns whether all were right. */
#define TOGETHER(...) together((struct role[MOST_THREADS + 1]){__VA_ARGS__})
#define ROLE(function, number)                                                                     \
    {                                                                                              \
        .play = (function), .index = (number)                                                      \
    }

static bool together(struct role *roles)
{
    unsigned count = 0;
    while (roles[count].play)
        count++;
    pthread_barrier_init(&start, NULL, count);
    for (size_t i = 0; i < count; i++)
        TAP_MUST(-pthread_create(&roles[i].thread, NULL, play_role, &roles[i]), NULL);
    bool right = true;
    for (size_t i = 0; i < count; i++) {
        pthread_join(roles[i].thread, NULL);
        if (!roles[i].right)
            tap_note("thread %zu met something wrong", i);
        right = right && roles[i].right;
    }
    pthread_barrier_destroy(&start);
    return right;
}

static bool take(size_t index)
{
    bool right = true;
    while (shared.wanted-- > 0) {
        stl_batch *batch;
        stl_error err;
        int rc;
        /* One thread polls, and the others wait. */
        while ((rc = stl_loader_next(shared.loader, &batch, NULL, index ? -1 : 1, &err)) <= 0) {
            TAP_MUST(rc == -ETIMEDOUT ? 0 : rc, &err);
            shared.ends += !rc;
        }
        int64_t ids[WAYS_BATCH];
        const uint64_t rows = stl_batch_rows(batch);
        right = right && batch_is_right(batch, shared.device, &dataset, ids);
        for (uint64_t i = 0; right && i < rows; i++)
            shared.seen[ids[i]]++;
        shared.taken++;
    }
    return right;
}

static bool observe(size_t index)
{
    (void)index;
    bool right = true;
    for (uint64_t before = 0; shared.wanted > 0; usleep(100)) {
        char state[STL_STATE_BYTES];
        const stl_loader_stats stats = loader_stats(shared.loader);
        const int waited = stl_loader_wait(shared.loader, 1, NULL);
        right = right && (!waited || waited == -ETIMEDOUT) && stats.batches >= before &&
                stats.rows <= stats.batches * WAYS_BATCH &&
                stats.bytes_delivered == stats.rows * WAYS_ROW_BYTES &&
                (!stl_loader_batches(shared.loader) ||
                 stl_loader_save_state(shared.loader, state, sizeof state, NULL) > 0);
        before = stats.batches;
    }
    return right;
}

static bool move_about(size_t index)
{
    uint64_t random = index;
    bool right = true;
    for (; shared.wanted > 0; usleep(200 + (useconds_t)random_below(&random, 2000))) {
        char state[STL_STATE_BYTES];
        /* Moves that never pause would let no batch arrive. */
        for (const long taken = shared.taken; taken == shared.taken && shared.wanted > 0;)
            usleep(100);
        right = right && stl_loader_save_state(shared.loader, state, sizeof state, NULL) > 0 &&
                !(random_below(&random, 2)
                      ? stl_loader_begin_epoch(shared.loader, NULL)
                      : stl_loader_set_epoch(shared.loader, random_below(&random, 3), NULL)) &&
                (random_below(&random, 2) || !stl_loader_load_state(shared.loader, state, NULL));
    }
    return right;
}

static bool submit_ids(size_t first)
{
    int64_t ids[5];
    for (size_t i = 0; i < 5; i++)
        ids[i] = (int64_t)((first * 5 + i) % WAYS_ROWS);
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, 5, 0};
    return !stl_loader_submit(shared.loader, &buffer, NULL, NULL);
}

static bool submit(size_t index)
{
    bool right = true;
    for (size_t i = 0; i < SUBMISSIONS; i++)
        right = right && submit_ids(index * SUBMISSIONS + i);
    return right;
}

/* Goes on until every taker has its batch, since others discard what waits. */
static bool submit_and_discard(size_t index)
{
    bool right = true;
    for (size_t i = 0; shared.taken < SUBMISSIONS; i++, usleep(200))
        right = right && submit_ids(i) && (i % 7 || !stl_loader_submit_end(shared.loader, NULL)) &&
                ((i + index) % 19 || !stl_loader_begin_epoch(shared.loader, NULL));
    return right;
}

static void begin(stl_loader_options options, long batches)
{
    options.deferred = 1;
    shared = (struct shared){.device = options.device, .wanted = batches};
    shared.loader = loader_over(dataset.array, options);
}

static bool seen_exactly(size_t rows, long times)
{
    bool right = true;
    for (size_t i = 0; i < WAYS_ROWS; i++)
        right = right && shared.seen[i] == (i < rows ? times : 0);
    return right;
}

static void test_one_loader(enum way way, stl_device_kind device)
{
    const stl_loader_options options = way_options(way, STL_IO_AUTO, device);
    watch("calls on one loader: %s, %s", device_name(device), way_names[way]);
    begin(options, EPOCHS * (WAYS_ROWS / WAYS_BATCH + 1L));
    tap_ok(TOGETHER(ROLE(take, 0), ROLE(take, 1), ROLE(take, 2), ROLE(observe, 0)) &&
               seen_exactly(WAYS_ROWS, EPOCHS) && shared.ends == EPOCHS - 1,
           "%s, %s: threads share the batches and the ends, each once", device_name(device),
           way_names[way]);
    shared.wanted = 150;
    const bool right = TOGETHER(ROLE(take, 0), ROLE(take, 1), ROLE(observe, 0), ROLE(move_about, 0),
                                ROLE(move_about, 1));
    tap_ok(right && !stl_loader_set_epoch(shared.loader, 99, NULL) &&
               epoch_is_right(shared.loader, &dataset),
           "%s, %s: and others move the loader meanwhile", device_name(device), way_names[way]);
    stl_loader_destroy(shared.loader);
}

static void test_submissions(stl_device_kind device)
{
    stl_loader_options options = way_options(WAY_SEQUENTIAL, STL_IO_PREAD, device);
    options.batch_size = 0;
    watch("submissions on %s", device_name(device));
    begin(options, 3L * SUBMISSIONS);
    tap_ok(TOGETHER(ROLE(take, 0), ROLE(take, 1), ROLE(submit, 0), ROLE(submit, 1), ROLE(submit, 2),
                    ROLE(observe, 0)) &&
               seen_exactly(3UL * SUBMISSIONS * 5, 1),
           "%s: ids from several threads arrive once each", device_name(device));
    shared.wanted = SUBMISSIONS;
    shared.taken = 0;
    tap_ok(TOGETHER(ROLE(take, 0), ROLE(take, 1), ROLE(submit_and_discard, 1),
                    ROLE(submit_and_discard, 9)),
           "%s: and may be discarded meanwhile", device_name(device));
    stl_loader_destroy(shared.loader);
}

static bool release_held(size_t index)
{
    bool right = true;
    for (size_t i = 0; i < 8; i++)
        right &= batch_is_right(shared.held[index][i], shared.device, &dataset, NULL);
    return right;
}

static bool destroy_loader(size_t delay_us)
{
    usleep((useconds_t)delay_us);
    stl_loader_destroy(shared.loader);
    return true;
}

static void test_late_releases(stl_device_kind device)
{
    bool right = true;
    watch("releases beside a destroy on %s", device_name(device));
    for (size_t round = 0; round < 20; round++) {
        begin(way_options(WAY_SEQUENTIAL, STL_IO_AUTO, device), 0);
        for (size_t i = 0; i < TAKERS * 8UL; i++)
            TAP_MUST(stl_loader_next(shared.loader, &shared.held[i / 8][i % 8], NULL, -1, NULL),
                     NULL);
        right &= TOGETHER(ROLE(release_held, 0), ROLE(release_held, 1), ROLE(release_held, 2),
                          ROLE(destroy_loader, round * 20));
    }
    tap_ok(right, "%s: batches are used and released while their loader is destroyed",
           device_name(device));
}

static stl_table *make_table(void)
{
    const stl_table_options options = {.size = sizeof options,
                                       .dtype = STL_INT32,
                                       .shape = (uint64_t[]){TABLE_ROWS, TABLE_WIDTH},
                                       .rank = 2,
                                       .device = shared.device};
    stl_table *table;
    stl_error err;
    TAP_MUST(stl_table_create(&table, &options, &err), &err);
    return table;
}

/* Adds 1 to every element `times` times, and returns the value that they all have then, or -1 if
 * any fetch sees a call half done or undone. */
static int32_t count_up(stl_table *table, int times)
{
    int32_t ids[TABLE_ROWS], ones[TABLE_ROWS * TABLE_WIDTH], value = 0;
    for (int32_t i = 0; i < TABLE_ROWS * TABLE_WIDTH; i++) {
        ids[i % TABLE_ROWS] = i % TABLE_ROWS;
        ones[i] = 1;
    }
    const stl_buffer all = {sizeof all, STL_INT32, ids, TABLE_ROWS, 0};
    const stl_buffer rows = {sizeof rows, STL_INT32, ones, sizeof ones / sizeof *ones, 0};
    void *stream = stream_create(shared.device);
    for (; times && value >= 0; times--) {
        stl_batch *batch;
        stl_error err;
        TAP_MUST(stl_table_scatter_add(table, &all, &rows, stream, &err), &err);
        TAP_MUST(stl_table_fetch(table, &all, 0, &batch, NULL, &err), &err);
        int32_t *got = device_read(shared.device, stl_batch_data(batch, 0), sizeof ones);
        stl_batch_release(batch, NULL);
        const bool even = !memcmp(got, got + 1, sizeof ones - sizeof *ones);
        value = even && got[0] > value ? got[0] : -1;
        free(got);
    }
    stream_destroy(shared.device, stream);
    return value;
}

static bool use_shared_table(size_t index)
{
    (void)index;
    return count_up(shared.table, TABLE_CALLS) >= TABLE_CALLS;
}

static bool use_own_table(size_t index)
{
    (void)index;
    stl_table *table = make_table();
    const bool right = count_up(table, TABLE_CALLS) == TABLE_CALLS;
    stl_table_destroy(table);
    return right;
}

static bool use_own_loaders(size_t way)
{
    bool right = true;
    for (int i = 0; i < 2; i++) {
        stl_loader *loader =
            loader_over(dataset.array,
                        way_options((enum way)way, i ? STL_IO_AUTO : STL_IO_PREAD, shared.device));
        right = right && epoch_is_right(loader, &dataset);
        stl_loader_destroy(loader);
    }
    return right;
}

static void test_side_by_side(stl_device_kind device)
{
    watch("loaders and tables on %s", device_name(device));
    shared = (struct shared){.device = device};
    tap_ok(TOGETHER(ROLE(use_own_loaders, WAY_RANDOM), ROLE(use_own_loaders, WAY_SEQUENTIAL),
                    ROLE(use_own_loaders, WAY_BLOCKS), ROLE(use_own_loaders, WAY_SWEEP),
                    ROLE(use_own_loaders, WAY_RESIDENT), ROLE(use_own_table, 0),
                    ROLE(use_own_table, 1)),
           "%s: five loaders over one array, and two tables, work side by side",
           device_name(device));
    shared.table = make_table();
    tap_ok(
        TOGETHER(ROLE(use_shared_table, 0), ROLE(use_shared_table, 1), ROLE(use_shared_table, 2)) &&
            count_up(shared.table, 1) == 3 * TABLE_CALLS + 1,
        "%s: calls on one table from three threads each take effect whole", device_name(device));
    stl_table_destroy(shared.table);
}

/* The turn passes through a relaxed atomic, which orders nothing in the eyes of ThreadSanitizer. */
static bool open_ring_in_turn(size_t turn)
{
    while (atomic_load_explicit(&shared.turn, memory_order_relaxed) != turn)
        usleep(1000);
    struct stl_engine *engine;
    const bool opened = stl_uring_create(&engine, NULL) == 0;
    if (opened)
        engine->ops->destroy(engine);
    atomic_store_explicit(&shared.turn, turn + 1, memory_order_relaxed);
    return opened;
}

/* Loaders side by side do this by chance: a ring is mapped where another thread's ring was. */
static void test_rings_in_turn(void)
{
    watch("rings in turn");
    shared = (struct shared){0};
    if (io_works(STL_IO_BUFFERED))
        tap_ok(TOGETHER(ROLE(open_ring_in_turn, 0), ROLE(open_ring_in_turn, 1),
                        ROLE(open_ring_in_turn, 2), ROLE(open_ring_in_turn, 3)),
               "rings follow one another on threads that share no lock");
}

int main(void)
{
    gpu_open();
    dataset_write(&dataset);
    test_rings_in_turn();
    FOR_EACH_DEVICE (device) {
        test_side_by_side(device);
        FOR_EACH_WAY(way)
        test_one_loader(way, device);
        test_submissions(device);
        test_late_releases(device);
    }
    dataset_remove(&dataset);
    return tap_done();
}
