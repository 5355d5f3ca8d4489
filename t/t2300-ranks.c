/* Sharing an epoch among ranks, moving between epochs, and resuming. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"

#define ROWS 1001
#define ALL UINT64_MAX

static struct dataset dataset = {.rows = ROWS, .row_bytes = 64};
static stl_error err;

static stl_loader *rank_of(stl_loader_options options, uint32_t rank, uint32_t world_size,
                           const char *state)
{
    options.rank = rank;
    options.world_size = world_size;
    options.block_bytes = 512;
    options.shuffle_window = 4096;
    options.io = STL_IO_PREAD;
    options.device = STL_DEVICE_CPU;
    stl_loader *loader = loader_over(dataset.array, options);
    if (state)
        TAP_MUST(stl_loader_load_state(loader, state, &err), &err);
    return loader;
}

struct walk {
    int64_t ids[2 * ROWS]; /* global batch after global batch, rank after rank */
    uint64_t count;
    uint64_t batches[8]; /* of each rank */
    char state[STL_STATE_BYTES];
    bool states_differ;
};

/* Takes up to `steps` global batches, from `walk`'s state if it has one. */
static void go(struct walk *walk, stl_loader_options options, uint32_t world_size, uint64_t steps)
{
    stl_loader *loaders[8];
    for (uint32_t rank = 0; rank < world_size; rank++) {
        loaders[rank] = rank_of(options, rank, world_size, walk->state[0] ? walk->state : NULL);
        walk->batches[rank] = 0;
    }
    for (uint64_t step = 0, before = ALL; step < steps && before != walk->count; step++) {
        before = walk->count;
        for (uint32_t rank = 0; rank < world_size; rank++) {
            const int64_t rows =
                walk->batches[rank] == step
                    ? loader_take(loaders[rank], &dataset, 1, walk->ids + walk->count)
                    : 0;
            TAP_MUST(rows, NULL);
            walk->count += (uint64_t)rows;
            walk->batches[rank] += rows > 0;
        }
    }
    for (uint32_t rank = 0; rank < world_size; rank++) {
        char state[STL_STATE_BYTES];
        TAP_MUST(
            stl_loader_save_state(loaders[rank], rank ? state : walk->state, sizeof state, &err),
            &err);
        walk->states_differ |= rank && strcmp(state, walk->state) != 0;
        stl_loader_destroy(loaders[rank]);
    }
}

static void test_sharing(stl_shuffle shuffle)
{
    struct walk one = {0}, padded = {0}, exact = {0}, dropped = {0};
    go(&one, (stl_loader_options){.shuffle = shuffle, .batch_size = 40}, 1, ALL);
    go(&padded, (stl_loader_options){.shuffle = shuffle, .batch_size = 10}, 4, ALL);
    go(&exact, (stl_loader_options){.shuffle = shuffle, .batch_size = 10, .no_pad = 1}, 4, ALL);
    go(&dropped, (stl_loader_options){.shuffle = shuffle, .batch_size = 10, .drop_last = 1}, 4,
       ALL);
    const ptrdiff_t second = shuffle == STL_SHUFFLE_BLOCK ? 10 : 1;
    tap_ok(padded.count == 1004 && is_permutation(padded.ids, ROWS) && padded.batches[0] == 26 &&
               padded.batches[3] == 26 && padded.ids[1001] == padded.ids[0] &&
               padded.ids[1002] == padded.ids[second],
           "shuffle %d: equal batch counts, filled up from the epoch's start", shuffle);
    tap_ok(exact.count == ROWS && is_permutation(exact.ids, ROWS) && exact.batches[0] == 26 &&
               exact.batches[3] == 25 && dropped.count == 1000 && dropped.batches[3] == 25,
           "shuffle %d: no_pad gives each row once, and drop_last whole batches", shuffle);
    tap_ok(!padded.states_differ && !exact.states_differ && !dropped.states_differ,
           "shuffle %d: all ranks have one state", shuffle);
    if (shuffle != STL_SHUFFLE_BLOCK)
        tap_ok(!memcmp(one.ids, padded.ids, ROWS * sizeof *one.ids),
               "shuffle %d: ranks take contiguous slices of one order", shuffle);
}

static void test_resume(stl_shuffle shuffle)
{
    enum { BATCHES = 11, TOTAL = 2 * ROWS };
    static int64_t whole[TOTAL], rest[TOTAL];
    const stl_loader_options options = {
        .shuffle = shuffle, .batch_size = 100, .repeat = 1, .seed = ALL};
    char states[BATCHES + 2][STL_STATE_BYTES];
    int64_t counts[BATCHES + 3] = {0};
    stl_loader *loader = rank_of(options, 0, 1, NULL);
    for (size_t i = 0; i < BATCHES + 2; i++) {
        TAP_MUST(stl_loader_save_state(loader, states[i], STL_STATE_BYTES, &err), &err);
        counts[i + 1] = counts[i] + loader_take(loader, &dataset, 1, whole + counts[i]);
    }
    loader_take(loader, &dataset, BATCHES - 2, whole + counts[BATCHES + 2]);
    stl_loader_destroy(loader);

    bool right = true;
    for (size_t i = 0; i < BATCHES + 2; i++) {
        stl_loader_options other_seed = options;
        other_seed.seed = 1;
        loader = rank_of(other_seed, 0, 1, states[i]);
        right = right &&
                loader_take(loader, &dataset, 2 * (size_t)BATCHES - i, rest) == TOTAL - counts[i] &&
                !memcmp(rest, whole + counts[i], (size_t)(TOTAL - counts[i]) * sizeof *rest);
        stl_loader_destroy(loader);
    }
    tap_ok(right, "shuffle %d: a state saved after any batch goes on exactly", shuffle);
}

static void test_other_worlds(stl_shuffle shuffle)
{
    struct walk straight = {0}, halved = {0}, wandering = {0};
    stl_loader_options options = {.shuffle = shuffle, .batch_size = 8, .no_pad = 1};
    go(&straight, options, 4, ALL);
    go(&halved, options, 4, 9);
    go(&wandering, options, 4, 5);
    options.batch_size = 16;
    go(&halved, options, 2, ALL);
    options.batch_size = 7;
    go(&wandering, options, 3, 4);
    go(&wandering, options, 8, 3);
    go(&wandering, options, 1, ALL);
    tap_ok(
        halved.count == ROWS && is_permutation(halved.ids, ROWS) &&
            (shuffle == STL_SHUFFLE_BLOCK || !memcmp(halved.ids, straight.ids, sizeof halved.ids)),
        "shuffle %d: saved on 4 ranks of 8, resumed on 2 of 16", shuffle);
    tap_ok(wandering.count == ROWS && is_permutation(wandering.ids, ROWS) &&
               !wandering.states_differ,
           "shuffle %d: one epoch on 4, 3, 8 and 1 ranks", shuffle);
}

/* States as the first release wrote them. They must always load: never change one. */
static void test_golden_states(void)
{
    static const struct {
        stl_shuffle shuffle;
        const char *json;
        int64_t next_id;
    } cases[] = {
        {STL_SHUFFLE_NONE,
         "{\"version\": 1, \"rows\": 1001, \"shuffle\": \"none\", \"seed\": 0, \"epoch\": 2, "
         "\"position\": 30}",
         30},
        {STL_SHUFFLE_FULL,
         "{\"version\": 1, \"rows\": 1001, \"shuffle\": \"full\", \"seed\": "
         "\"18446744073709551615\", "
         "\"epoch\": 5, \"position\": 640}",
         880},
        {STL_SHUFFLE_BLOCK,
         "{\"version\": 1, \"rows\": 1001, \"shuffle\": \"block\", \"seed\": 3, \"epoch\": 1, "
         "\"position\": 500, \"block_rows\": 7, \"window_rows\": 60, \"lanes\": 3}",
         551},
    };
    for (size_t i = 0; i < 3; i++) {
        char again[STL_STATE_BYTES];
        int64_t id = -1;
        stl_loader *loader =
            rank_of((stl_loader_options){.shuffle = cases[i].shuffle, .batch_size = 1}, 0, 1,
                    cases[i].json);
        TAP_MUST(stl_loader_save_state(loader, again, sizeof again, &err), &err);
        tap_text(again, cases[i].json, "golden state %zu is written as it was read", i);
        loader_take(loader, &dataset, 1, &id);
        tap_equal((uint64_t)id, (uint64_t)cases[i].next_id, "golden state %zu leads to its row", i);
        stl_loader_destroy(loader);
    }
}

static void test_bad_states(void)
{
    static const char *const cases[][2] = {
        {"\"version\": 1, \"rows\": 1000", "1000 rows|1001"},
        {"\"version\": 2", "version 2|upgrade"},
        {"\"version\": 1, \"rows\": 1001, \"shuffle\": \"full\"", "\"full\"|\"none\""},
        {"\"version\": 1, \"rows\": 1001, \"shuffle\": \"none\", \"seed\": -1", "\"seed\""},
        {"\"version\": 1, \"rows\": 1001, \"shuffle\": \"none\", \"seed\": 0, \"epoch\": 0, "
         "\"position\": 1002",
         "\"position\"|1001"},
        {"", "lacks \"version\""},
        {"nonsense", "not valid JSON"},
    };
    int64_t id = -1;
    stl_loader *loader = rank_of((stl_loader_options){.batch_size = 1}, 0, 1, NULL);
    loader_take(loader, &dataset, 5, NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char json[STL_STATE_BYTES];
        snprintf(json, sizeof json, "{%s}", cases[i][0]);
        tap_fails(stl_loader_load_state(loader, json, &err), &err, STL_ERROR_VALUE, cases[i][1],
                  "a state is refused: %s", cases[i][1]);
    }
    loader_take(loader, &dataset, 1, &id);
    tap_equal((uint64_t)id, 5, "a refused state leaves the loader where it was");
    stl_loader_destroy(loader);
}

static void test_epochs(void)
{
    char used_up[STL_STATE_BYTES];
    stl_loader *loader = rank_of((stl_loader_options){.batch_size = 400}, 0, 1, NULL);
    TAP_MUST(stl_loader_begin_epoch(loader, &err) | stl_loader_begin_epoch(loader, &err), &err);
    tap_equal(loader_stats(loader).epoch, 0, "an epoch that gave no batch is not left");
    loader_take(loader, &dataset, 1, NULL);
    TAP_MUST(stl_loader_begin_epoch(loader, &err), &err);
    tap_ok(loader_take(loader, &dataset, 3, NULL) == ROWS && loader_stats(loader).epoch == 1,
           "one that gave a batch is");
    TAP_MUST(stl_loader_save_state(loader, used_up, sizeof used_up, &err), &err);
    TAP_MUST(stl_loader_load_state(loader, used_up, &err), &err);
    TAP_MUST(stl_loader_begin_epoch(loader, &err), &err);
    tap_ok(loader_take(loader, &dataset, ALL, NULL) == ROWS && loader_stats(loader).epoch == 2,
           "a used-up state begins the next epoch");
    TAP_MUST(stl_loader_load_state(loader, used_up, &err), &err);
    TAP_MUST(stl_loader_set_epoch(loader, 1, &err), &err);
    TAP_MUST(stl_loader_begin_epoch(loader, &err), &err);
    tap_ok(loader_take(loader, &dataset, ALL, NULL) == 0, "unless its own epoch is named");
    stl_loader_destroy(loader);
}

int main(void)
{
    dataset_write(&dataset);
    for (stl_shuffle shuffle = STL_SHUFFLE_NONE; shuffle <= STL_SHUFFLE_BLOCK; shuffle++) {
        test_sharing(shuffle);
        test_resume(shuffle);
        test_other_worlds(shuffle);
    }
    test_golden_states();
    test_bad_states();
    test_epochs();
    dataset_remove(&dataset);
    return tap_done();
}
