/* The warnings about orders and loaded states, as a C caller reads them. Each comes once, and never
 * in correct use. */
#include <inttypes.h>
#include <sys/stat.h>

#include "lib/dataset.h"
#include "lib/files.h"

#define MOST_ROWS 256
#define BATCH 8
#define SEED 77

#define OTHER_SHARDS "other files|another order|epoch 0|\"shards\""

/* Lists that end with NULL. */
#define FIELDS(...) ((stl_array *[]){__VA_ARGS__, NULL})
#define SHARDS(...) open_shards((const char *[]){__VA_ARGS__, NULL})

static const char *const shuffle_names[] = {"none", "full", "block"};
static stl_error err;

/* One test point: the loader has one warning, with each of the '|'-separated `words`. If `words` is
 * NULL, it has none. Destroys the loader. */
static void check_warning(stl_loader *loader, const char *words, const char *name)
{
    const char *text = stl_loader_warning(loader, 0);
    bool right = !text == !words && !stl_loader_warning(loader, 1);
    char list[256], *rest = list;
    snprintf(list, sizeof list, "%s", words ? words : "");
    for (const char *word; right && words && (word = strsep(&rest, "|"));)
        right = strstr(text, word) != NULL;
    if (!tap_ok(right, "%s: %s", name, words ? "one warning" : "no warning"))
        for (size_t i = 0; stl_loader_warning(loader, i); i++)
            tap_note("%s", stl_loader_warning(loader, i));
    stl_loader_destroy(loader);
}

/* Makes a loader on the CPU, and destroys the fields. */
static stl_loader *make_loader(stl_array **fields, stl_loader_options options)
{
    size_t count = 0;
    while (fields[count])
        count++;
    options.size = sizeof options;
    options.batch_size = options.batch_size ? options.batch_size : BATCH;
    options.with_index = 1;
    options.device = STL_DEVICE_CPU;
    options.io = STL_IO_PREAD;
    stl_loader *loader;
    TAP_MUST(stl_loader_create(&loader, fields, count, &options, &err), &err);
    while (count)
        stl_array_destroy(fields[--count]);
    return loader;
}

struct ids {
    uint64_t count;
    int64_t ids[MOST_ROWS];
};

/* Takes up to `batches` batches, and stops at an epoch's end. */
static struct ids take(stl_loader *loader, uint64_t batches)
{
    struct ids taken = {0};
    for (stl_batch *batch; batches--; stl_batch_release(batch, NULL)) {
        TAP_MUST(stl_loader_next(loader, &batch, NULL, -1, &err), &err);
        if (!batch)
            break;
        memcpy(taken.ids + taken.count, stl_batch_ids(batch),
               stl_batch_rows(batch) * sizeof *taken.ids);
        taken.count += stl_batch_rows(batch);
    }
    return taken;
}

static struct ids take_epoch(stl_loader *loader)
{
    return take(loader, UINT64_MAX);
}

static bool same_ids(struct ids a, struct ids b)
{
    return a.count == b.count && !memcmp(a.ids, b.ids, sizeof a.ids);
}

struct state {
    char json[STL_STATE_BYTES];
};

static struct state save_state(stl_loader *loader)
{
    struct state state;
    TAP_MUST(stl_loader_save_state(loader, state.json, sizeof state.json, &err), &err);
    return state;
}

/* Takes some batches, saves the state and destroys the loader. */
static struct state state_after(stl_loader *loader, uint64_t batches)
{
    take(loader, batches);
    const struct state state = save_state(loader);
    stl_loader_destroy(loader);
    return state;
}

/* Loads the state twice, so that a warning that comes again would show. */
static stl_loader *load_twice(stl_loader *loader, const char *json)
{
    for (int i = 0; i < 2; i++)
        TAP_MUST(stl_loader_load_state(loader, json, &err), &err);
    return loader;
}

/* ---- A state on other shards ---- */

/* Writes `rows` int32 from the noise's element `first` on. */
static const char *write_npy(const char *name, size_t first, size_t rows)
{
    char shape[32];
    snprintf(shape, sizeof shape, "(%zu,)", rows);
    return save_npy(name, "'<i4'", shape, noise() + 4 * first, 4 * rows);
}

/* All llm.c shards of one length have the same header, of 1024 bytes. */
static const char *write_llmc(const char *name, size_t first)
{
    struct bytes file = {0};
    put(&file, (uint32_t[256]){20240520, 1, 40}, 1024);
    put(&file, noise() + 2 * first, 80);
    return save(name, &file);
}

static stl_array *open_shards(const char **paths)
{
    size_t count = 0;
    while (paths[count])
        count++;
    stl_array *array;
    TAP_MUST(stl_array_open_shards(&array, paths, count, NULL, &err), &err);
    return array;
}

static stl_array *concatenate(stl_array *first, stl_array *second)
{
    stl_array *joined;
    TAP_MUST(stl_array_concatenate(&joined, (stl_array *[]){first, second}, 2, &err), &err);
    stl_array_destroy(first);
    stl_array_destroy(second);
    return joined;
}

static stl_array *as_float(stl_array *array)
{
    stl_array *converted;
    TAP_MUST(stl_array_astype(&converted, array, STL_FLOAT32, &err), &err);
    stl_array_destroy(array);
    return converted;
}

static stl_loader *shuffled(stl_array **fields)
{
    return make_loader(fields, (stl_loader_options){.shuffle = STL_SHUFFLE_FULL});
}

/* Saves a state in mid-epoch on some fields, and loads it on others. */
static void check_resume(stl_array **saved_on, stl_array **loaded_on, const char *words,
                         const char *name)
{
    const struct state state = state_after(shuffled(saved_on), 3);
    check_warning(load_twice(shuffled(loaded_on), state.json), words, name);
}

static void test_changed_shards(const char *a, const char *b)
{
    const char *c = write_npy("c.npy", 100, 40), *d = write_npy("d.npy", 200, 40);
    const char *e = write_npy("e.npy", 300, 40);
    const char *one = write_llmc("1.bin", 0), *two = write_llmc("2.bin", 100);
    const char *three = write_llmc("3.bin", 200);
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(SHARDS(b, a)), OTHER_SHARDS, "swapped shards");
    check_resume(FIELDS(SHARDS(c, d)), FIELDS(SHARDS(d, c)), OTHER_SHARDS,
                 "swapped shards of one size");
    check_resume(FIELDS(SHARDS(c, d)), FIELDS(SHARDS(c, e)), OTHER_SHARDS,
                 "another shard of the same size");
    check_resume(FIELDS(SHARDS(one, two)), FIELDS(SHARDS(two, one)), OTHER_SHARDS,
                 "swapped llm.c shards");
    check_resume(FIELDS(SHARDS(one, two)), FIELDS(SHARDS(one, three)), OTHER_SHARDS,
                 "another llm.c shard of the same size");
    check_resume(FIELDS(SHARDS(a, b), SHARDS(c, d)), FIELDS(SHARDS(a, b), SHARDS(d, c)),
                 OTHER_SHARDS, "swapped shards in the second field");
    check_resume(FIELDS(concatenate(SHARDS(a), SHARDS(b))),
                 FIELDS(concatenate(SHARDS(b), SHARDS(a))), OTHER_SHARDS,
                 "swapped parts of a concatenation");
    const char *floats = save_npy("floats.npy", "'<f4'", "(50,)", noise(), 200);
    check_resume(FIELDS(concatenate(as_float(SHARDS(a)), SHARDS(floats))),
                 FIELDS(concatenate(SHARDS(floats), as_float(SHARDS(a)))), OTHER_SHARDS,
                 "swapped parts that are stored in different dtypes");

    stl_loader *original = shuffled(FIELDS(SHARDS(a, b)));
    take(original, 3);
    stl_loader *resumed = load_twice(shuffled(FIELDS(SHARDS(b, a))), save_state(original).json);
    tap_ok(same_ids(take_epoch(resumed), take_epoch(original)),
           "a state that is warned of is still loaded");
    stl_loader_destroy(resumed);
    stl_loader_destroy(original);
}

static void test_same_rows(const char *a, const char *b)
{
    TAP_MUST(mkdir(tap_path("moved"), 0755), NULL);
    const char *moved_a = write_npy("moved/a.npy", 0, 30);
    const char *moved_b = write_npy("moved/b.npy", 30, 50);
    const char *labels = write_npy("labels.npy", 500, 80);
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(SHARDS(a, b)), NULL, "the same shards");
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(SHARDS(moved_a, moved_b)), NULL,
                 "the same shards in another folder");
    check_resume(FIELDS(SHARDS(a, b)),
                 FIELDS(SHARDS(write_npy("z.npy", 0, 30), write_npy("y.npy", 30, 50))), NULL,
                 "renamed shards");
    check_resume(FIELDS(SHARDS(write_llmc("1.bin", 0), write_llmc("2.bin", 100))),
                 FIELDS(SHARDS(write_llmc("first.bin", 0), write_llmc("second.bin", 100))), NULL,
                 "renamed llm.c shards");
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(SHARDS(write_npy("whole.npy", 0, 80))), NULL,
                 "the same rows in fewer shards");
    check_resume(FIELDS(SHARDS(a, b)),
                 FIELDS(SHARDS(a, write_npy("b1.npy", 30, 20), write_npy("b2.npy", 50, 30))), NULL,
                 "the same rows in more shards");
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(concatenate(SHARDS(a), SHARDS(b))), NULL,
                 "the same shards as a concatenation");
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(as_float(SHARDS(a, b))), NULL, "another dtype");
    check_resume(FIELDS(SHARDS(labels)),
                 FIELDS(must_open(tap_write("labels.raw", noise() + 2000, 320),
                                  OPTIONS(.dtype = STL_INT32))),
                 NULL, "the same rows in another format");
    check_resume(FIELDS(SHARDS(a, b)), FIELDS(SHARDS(a, b), SHARDS(labels)), NULL,
                 "an added field");
    check_resume(FIELDS(SHARDS(a, b), SHARDS(labels)), FIELDS(SHARDS(labels), SHARDS(a, b)), NULL,
                 "reordered fields");
}

static void test_states_that_fit_any_shards(const char *a, const char *b)
{
    const char *released = "{\"version\": 1, \"rows\": 80, \"shuffle\": \"full\", \"seed\": 0, "
                           "\"epoch\": 0, \"position\": 24}";
    check_warning(load_twice(shuffled(FIELDS(SHARDS(b, a))), released), NULL,
                  "a state of the first release, which names no shards");
    const struct state at_start = state_after(shuffled(FIELDS(SHARDS(a, b))), 0);
    check_warning(load_twice(shuffled(FIELDS(SHARDS(b, a))), at_start.json), NULL,
                  "swapped shards at an epoch's start");
    const struct state at_end = state_after(shuffled(FIELDS(SHARDS(a, b))), 80 / BATCH);
    check_warning(load_twice(shuffled(FIELDS(SHARDS(b, a))), at_end.json), NULL,
                  "swapped shards at an epoch's end");
}

/* ---- A state on a dataset of another length ---- */

/* Rows of `width` int32 in memory, whose strides are in bytes. */
static stl_array *in_memory(uint64_t rows, uint64_t width, const int64_t *strides)
{
    const stl_memory_options options = {.size = sizeof options,
                                        .dtype = STL_INT32,
                                        .shape = (uint64_t[]){rows, width},
                                        .strides = strides,
                                        .rank = 2};
    stl_array *array;
    TAP_MUST(stl_array_from_memory(&array, noise(), &options, &err), &err);
    return array;
}

static stl_loader *loader_of(uint64_t rows, stl_loader_options options)
{
    return make_loader(FIELDS(in_memory(rows, 1, NULL)), options);
}

static stl_loader *in_epoch(stl_loader *loader, uint64_t epoch)
{
    TAP_MUST(stl_loader_set_epoch(loader, epoch, &err), &err);
    return loader;
}

/* The three ways in which a training loop goes on from the end of epoch 2. */
enum loop { BEGINS_EPOCH, NAMES_NEXT_EPOCH, NAMES_SAVED_EPOCH, LOOPS };

/* Whether the loader, which has loaded the end of epoch 2, goes on with the ids `expected`. */
static bool goes_on_with(stl_loader *loader, enum loop loop, struct ids expected)
{
    if (loop == NAMES_SAVED_EPOCH && take_epoch(in_epoch(loader, 2)).count)
        return false;
    if (loop != BEGINS_EPOCH)
        in_epoch(loader, 3);
    TAP_MUST(stl_loader_begin_epoch(loader, &err), &err);
    return same_ids(take_epoch(loader), expected);
}

/* Saves the end of epoch 2 on 100 rows, and loads it on `rows` rows with another seed. What must
 * follow is epoch 3 of a loader that has the saved seed and has loaded nothing. */
static void check_new_length(stl_loader_options options, uint64_t rows)
{
    char name[128], words[128];
    snprintf(name, sizeof name, "an epoch's end on %" PRIu64 " rows for 100 (%s%s)", rows,
             shuffle_names[options.shuffle], options.drop_last ? ", drop_last" : "");
    snprintf(words, sizeof words, "100 rows|has %" PRIu64 "|set_epoch(3)", rows);
    options.seed = SEED;
    const struct state state = state_after(in_epoch(loader_of(100, options), 2), UINT64_MAX);
    stl_loader *loader = in_epoch(loader_of(rows, options), 3);
    const struct ids expected = take_epoch(loader);
    stl_loader_destroy(loader);

    options.seed = 0;
    loader = loader_of(rows, options);
    bool right = expected.count == (options.drop_last ? rows / BATCH * BATCH : rows);
    for (enum loop loop = 0; loop < LOOPS; loop++)
        right = goes_on_with(load_twice(loader, state.json), loop, expected) && right;
    tap_ok(right, "%s: the next epoch follows, whole", name);
    check_warning(loader, words, name);
}

static void test_new_lengths(void)
{
    for (uint32_t shuffle = STL_SHUFFLE_NONE; shuffle <= STL_SHUFFLE_BLOCK; shuffle++)
        for (uint32_t drop_last = 0; drop_last < 2; drop_last++) {
            const stl_loader_options options = {.shuffle = shuffle,
                                                .drop_last = drop_last,
                                                .block_bytes = 16,
                                                .shuffle_window = 128};
            check_new_length(options, 133);
            check_new_length(options, 61);
        }

    const stl_loader_options options = {.shuffle = STL_SHUFFLE_FULL};
    const struct state at_end = state_after(loader_of(100, options), UINT64_MAX);
    check_warning(load_twice(loader_of(100, options), at_end.json), NULL,
                  "an epoch's end on the same length");

    const struct state at_start = state_after(in_epoch(loader_of(100, options), 5), 0);
    check_warning(load_twice(loader_of(133, options), at_start.json), "set_epoch(5)",
                  "an epoch's start on another length");

    const struct state midway = state_after(loader_of(100, options), 3);
    stl_loader *loader = loader_of(133, options);
    tap_fails(stl_loader_load_state(loader, midway.json, &err), &err, STL_ERROR_VALUE,
              "100 rows|133|set_epoch", "a state from mid-epoch is refused on another length");
    check_warning(loader, NULL, "a state that is refused");
}

/* ---- Orders that will disappoint ---- */

/* Makes the loader go through two epochs and a move, none of which may repeat a warning. */
static stl_loader *after_use(stl_loader *loader)
{
    take(loader, 1);
    take(in_epoch(loader, 4), 1);
    return loader;
}

static void check_order(stl_array *field, stl_loader_options options, const char *words,
                        const char *name)
{
    check_warning(after_use(make_loader(FIELDS(field), options)), words, name);
}

static void test_empty_epochs(void)
{
    const stl_loader_options one_rank = {.drop_last = 1};
    const stl_loader_options four_ranks = {.drop_last = 1, .rank = 3, .world_size = 4};
    check_order(in_memory(5, 1, NULL), one_rank, "empty|all 5 rows|needs 8|drop_last",
                "fewer rows than a batch, with drop_last");
    check_order(in_memory(31, 1, NULL), four_ranks, "all 31 rows|needs 32|4 ranks",
                "fewer rows than the ranks' batches, with drop_last");
    check_order(in_memory(8, 1, NULL), one_rank, NULL, "one whole batch");
    check_order(in_memory(32, 1, NULL), four_ranks, NULL, "one whole batch for each rank");
    check_order(in_memory(5, 1, NULL), (stl_loader_options){0}, NULL, "one short batch");
    check_order(in_memory(0, 1, NULL), one_rank, NULL, "a dataset with no rows");
    check_order(in_memory(2, 1, NULL),
                (stl_loader_options){.no_pad = 1, .rank = 3, .world_size = 4}, NULL,
                "a rank that gets none of a few rows");
    check_warning(loader_of(5, (stl_loader_options){.drop_last = 1, .deferred = 1}), "empty",
                  "empty epochs in a loader that has not started");
}

/* Makes windows of 64 tokens, and destroys `tokens`. */
static stl_array *windows(stl_array *tokens, uint64_t stride)
{
    stl_array *array;
    TAP_MUST(stl_array_windows(&array, tokens, 64, stride, &err), &err);
    stl_array_destroy(tokens);
    return array;
}

static stl_array *windows_within_halves(stl_array *tokens)
{
    const uint64_t middle = stl_array_rows(tokens) / 2;
    stl_array *array;
    TAP_MUST(stl_array_windows_within(&array, tokens, 64, 1, &middle, 1, &err), &err);
    stl_array_destroy(tokens);
    return array;
}

static void test_overlapping_rows(void)
{
    const char *path = write_npy("tokens.npy", 0, 20000), *words = "overlap|64 times|shuffle=True";
    stl_loader_options blocks = {
        .shuffle = STL_SHUFFLE_BLOCK, .block_bytes = 512, .shuffle_window = 4096};
    check_order(windows(SHARDS(path), 1), blocks, words, "windows one token apart");
    check_order(windows(SHARDS(path, path), 1), blocks, words, "such windows in two shards");
    check_order(windows_within_halves(SHARDS(path)), blocks, words, "such windows with boundaries");
    check_warning(make_loader(FIELDS(windows(SHARDS(path), 1), windows(SHARDS(path), 1)), blocks),
                  words, "two fields of such windows");
    check_order(windows(SHARDS(path), 64), blocks, NULL, "windows that do not overlap");
    check_order(windows(SHARDS(path), 32), blocks, NULL, "windows that overlap by half");
    check_order(in_memory(20000, 64, (int64_t[]){4, 80000}), blocks, NULL,
                "column-major rows, which interleave but do not overlap");
    check_order(in_memory(20000, 64, (int64_t[]){0, 4}), blocks, NULL, "one row, broadcast");
    blocks.shuffle_window = 80000;
    check_order(windows(SHARDS(path), 1), blocks, NULL, "windows in one shuffle window");
    blocks.shuffle_window = 4096;
    blocks.shuffle = STL_SHUFFLE_FULL;
    check_order(windows(SHARDS(path), 1), blocks, NULL, "windows under the full shuffle");
}

static void test_narrow_window(void)
{
    stl_loader_options options = {.shuffle = STL_SHUFFLE_BLOCK, .shuffle_window = 1000};
    check_order(in_memory(4000, 1, NULL), options, "shuffle_window holds 250 rows|block 4000|bytes",
                "a shuffle window smaller than a block");
    check_order(in_memory(250, 1, NULL), options, NULL, "a small window that holds every row");
    options.block_bytes = 100;
    check_order(in_memory(4000, 1, NULL), options, NULL, "a small window of smaller blocks");
    options = (stl_loader_options){.shuffle = STL_SHUFFLE_FULL, .shuffle_window = 1000};
    check_order(in_memory(4000, 1, NULL), options, NULL, "a window that the order does not use");
}

int main(void)
{
    const char *a = write_npy("a.npy", 0, 30), *b = write_npy("b.npy", 30, 50);
    test_changed_shards(a, b);
    test_same_rows(a, b);
    test_states_that_fit_any_shards(a, b);
    test_new_lengths();
    test_empty_epochs();
    test_overlapping_rows();
    test_narrow_window();
    return tap_done();
}
