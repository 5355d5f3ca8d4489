/* Lookups, updates, prefetches and the cache, against a plain model of a table and its momentum.
 * All values are small whole numbers, so that every order of additions gives the same floats. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/dataset.h"

enum { ROWS = 400, MOST_COLUMNS = 131, PARTS = 18, CALLS = 60, MOST_BUFFERS = CALLS * PARTS * 4 };
enum verb { LOOKUP, UPDATE, PREFETCH, GATHER_STATE, SCATTER, ADD, RESIZE, VERBS };

#define LONG_US 30000

static stl_error err;

/* A run of calls that nothing waits for. Its results are compared at the end. */
static struct run {
    stl_device_kind device;
    uint64_t columns, random, steps;
    stl_table *weights, *momentum;
    float model[2][ROWS][MOST_COLUMNS]; /* the weights and the momentum */
    float sums[ROWS][MOST_COLUMNS];
    bool touched[ROWS];
    struct kept {
        stl_buffer buffer;
        void *expected; /* what it must hold at the end */
    } kept[MOST_BUFFERS];
    size_t kept_count;
} run;

static stl_table *make_table(stl_device_kind device, uint64_t columns, uint64_t cached_rows)
{
    const stl_table_options options = {
        .size = sizeof options,
        .shape = (uint64_t[]){ROWS, columns},
        .rank = 2,
        .device = device,
        .gpu_memory = cached_rows * (columns * sizeof(float) + STL_TABLE_CACHE_ROW_OVERHEAD)};
    stl_table *table;
    TAP_MUST(stl_table_create(&table, &options, &err), &err);
    return table;
}

static const float *data_of(stl_table *table)
{
    stl_table_info info = {.size = sizeof info};
    TAP_MUST(stl_table_get_info(table, &info, &err), &err);
    return info.data;
}

static uint64_t draw(uint64_t bound)
{
    return random_below(&run.random, bound);
}

/* A buffer of 32-bit elements that must hold `expected` at the end. It starts so too, unless it is
 * an output. Ids and offsets are left on the host now and then. */
static const stl_buffer *keep(stl_dtype dtype, void *expected, uint64_t count, bool is_output)
{
    const bool on_gpu = run.device == STL_DEVICE_CUDA && (dtype == STL_FLOAT32 || draw(4));
    void *blank = memset(must_allocate(count * 4), 0x7f, count * 4);
    void *data = device_upload(on_gpu ? STL_DEVICE_CUDA : STL_DEVICE_CPU,
                               is_output ? blank : expected, count * 4);
    free(blank);
    run.kept[run.kept_count] =
        (struct kept){{sizeof(stl_buffer), dtype, data, count, on_gpu}, expected};
    return &run.kept[run.kept_count++].buffer;
}

static float *small_floats(uint64_t count)
{
    float *values = must_allocate(count * sizeof *values);
    for (uint64_t i = 0; i < count; i++)
        values[i] = (float)draw(3) - 1;
    return values;
}

/* Most of the ids are among the first few, so that some have long runs when they are sorted. */
static int32_t *skewed_ids(uint64_t count, uint64_t bound)
{
    int32_t *ids = must_allocate(count * sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = (int32_t)draw(draw(3) ? 2 : bound);
    return ids;
}

/* Draws one lookup. Works out its result, or adds its gradients to the model's sums. */
static stl_lookup_args draw_lookup(enum verb verb, uint64_t count)
{
    stl_lookup_args lookup = {.size = sizeof lookup, .first_row = draw(2) * draw(ROWS - 2)};
    lookup.pooling = draw(2) ? STL_POOLING_SUM : STL_POOLING_NONE;
    lookup.padding = draw(3);
    const uint64_t bags = lookup.pooling ? 1 + draw(count + 2) : count, columns = run.columns;
    int32_t *ids = skewed_ids(count, ROWS - lookup.first_row);
    int32_t *offsets = must_allocate((bags + 1) * sizeof *offsets);
    float *weights = lookup.pooling && draw(2) ? small_floats(count) : NULL;
    float *rows = verb == LOOKUP ? must_allocate(bags * columns * 4) : small_floats(bags * columns);
    for (uint64_t bag = 0, i = 0; bag < bags; bag++) {
        const uint64_t size = lookup.pooling ? draw(4) : 1;
        const uint64_t end = bag + 1 == bags || i + size > count ? count : i + size;
        for (offsets[bag + 1] = (int32_t)end; i < end; i++) {
            const uint64_t row = lookup.first_row + (uint64_t)ids[i];
            if ((uint64_t)ids[i] + 1 == lookup.padding && (lookup.pooling || verb != LOOKUP))
                continue;
            run.touched[row] = true;
            for (uint64_t k = 0; k < columns; k++)
                if (verb == LOOKUP)
                    rows[bag * columns + k] += (weights ? weights[i] : 1) * run.model[0][row][k];
                else
                    run.sums[row][k] += (weights ? weights[i] : 1) * rows[bag * columns + k];
        }
    }
    lookup.offsets_include_end = lookup.pooling && draw(2);
    const stl_buffer *bounds = keep(STL_INT32, offsets, bags + lookup.offsets_include_end, false);
    lookup.offsets = lookup.pooling ? bounds : NULL;
    lookup.ids = keep(STL_INT32, ids, count, false);
    lookup.weights = weights ? keep(STL_FLOAT32, weights, count, false) : NULL;
    lookup.rows = keep(STL_FLOAT32, rows, bags * columns, verb == LOOKUP);
    return lookup;
}

/* SGD with a rate of 1. A momentum of -1 keeps the numbers small. */
static int call_with_lookups(enum verb verb, void *stream)
{
    stl_lookup_args lookups[PARTS];
    const size_t count = draw(5) ? 1 + draw(2) : PARTS;
    memset(run.sums, 0, sizeof run.sums);
    memset(run.touched, 0, sizeof run.touched);
    for (size_t i = 0; i < count; i++)
        lookups[i] = draw_lookup(verb, draw(draw(6) || count == PARTS ? 60 : 12000));
    if (verb == LOOKUP)
        return stl_table_lookup(run.weights, lookups, count, stream, &err);
    if (verb == PREFETCH)
        return stl_table_prefetch(run.weights, lookups, count, &run.momentum, 1, stream, &err);
    for (size_t row = 0; row < ROWS; row++)
        for (size_t k = 0; run.touched[row] && k < run.columns; k++) {
            run.model[1][row][k] = run.sums[row][k] - run.model[1][row][k];
            run.model[0][row][k] -= run.model[1][row][k];
        }
    const stl_optimizer sgd = {.size = sizeof sgd,
                               .states = {run.momentum},
                               .step = ++run.steps,
                               .learning_rate = 1,
                               .momentum = -1};
    return stl_table_update(run.weights, lookups, count, &sgd, stream, &err);
}

static int move_rows(enum verb verb, void *stream)
{
    const uint64_t count = draw(200), which = verb == GATHER_STATE || draw(2);
    int32_t *ids = skewed_ids(count, ROWS);
    float *rows = small_floats(count * run.columns);
    for (uint64_t i = 0; i < count * run.columns; i++) {
        float *stored = &run.model[which][ids[i / run.columns]][i % run.columns];
        if (verb == GATHER_STATE)
            rows[i] = *stored;
        else
            *stored = rows[i] + (verb == ADD ? *stored : 0);
    }
    const stl_buffer *id_buffer = keep(STL_INT32, ids, count, false);
    return (verb == GATHER_STATE ? stl_table_gather
            : verb == SCATTER    ? stl_table_scatter
                                 : stl_table_scatter_add)(
        which ? run.momentum : run.weights, id_buffer,
        keep(STL_FLOAT32, rows, count * run.columns, verb == GATHER_STATE), stream, &err);
}

static bool same_floats(const float *got, const float *expected, uint64_t count)
{
    uint64_t i = 0;
    while (i < count && got[i] == expected[i])
        i++;
    return i == count;
}

/* Compares the tables and every buffer with the model, and frees them. */
static bool end_run(void)
{
    bool right = true;
    for (size_t t = 0; t < 2; t++) {
        stl_table *table = t ? run.momentum : run.weights;
        TAP_MUST(stl_table_wait(table, &err), &err);
        for (size_t row = 0; row < ROWS; row++)
            right &=
                same_floats(data_of(table) + row * run.columns, run.model[t][row], run.columns);
        stl_table_destroy(table);
    }
    for (const struct kept *kept = run.kept; kept < run.kept + run.kept_count; kept++) {
        const stl_device_kind at = kept->buffer.on_device ? STL_DEVICE_CUDA : STL_DEVICE_CPU;
        void *got = device_read(at, kept->buffer.data, kept->buffer.count * 4);
        right &= kept->buffer.dtype == STL_FLOAT32
                     ? same_floats(got, kept->expected, kept->buffer.count)
                     : !memcmp(got, kept->expected, kept->buffer.count * 4);
        free(got);
        free(kept->expected);
        device_free(at, kept->buffer.data);
    }
    return right;
}

static void test_random_calls(stl_device_kind device, uint64_t columns, uint64_t cached_rows)
{
    memset(&run, 0, sizeof run);
    run.device = device;
    run.columns = columns;
    run.random = columns + cached_rows;
    run.weights = make_table(device, columns, cached_rows);
    run.momentum = make_table(device, columns, cached_rows);
    void *streams[] = {stream_create(device), stream_create(device)};
    for (int i = 0; i < CALLS; i++) {
        const enum verb verb = (enum verb)draw(draw(2) ? PREFETCH + 1 : VERBS);
        void *stream = streams[draw(2)];
        stream_stall(device, stream, (unsigned)draw(2) * 2000);
        if (verb == RESIZE)
            TAP_MUST(
                stl_table_set_gpu_memory(run.weights, draw(3) * cached_rows * columns * 4, &err),
                &err);
        else
            TAP_MUST((verb <= PREFETCH ? call_with_lookups : move_rows)(verb, stream), &err);
    }
    tap_ok(end_run(), "%s: random calls on rows of %zu floats, with %zu cached",
           device_name(device), (size_t)columns, (size_t)cached_rows);
    stream_destroy(device, streams[0]);
    stream_destroy(device, streams[1]);
}

static void test_prefetch_gives_hits(void)
{
    const stl_device_kind cuda = STL_DEVICE_CUDA;
    stl_table *table = make_table(cuda, 1, 0);
    void *stream = stream_create(cuda);
    int32_t numbers[] = {7, 300, 7, 21};
    float rows[4];
    const stl_buffer ids = {sizeof ids, STL_INT32, numbers, 4, 0};
    const stl_lookup_args lookup = {.size = sizeof lookup, .ids = &ids};
    stl_table_stats stats = {.size = sizeof stats};
    stream_stall(cuda, stream, LONG_US);
    TAP_MUST(stl_table_prefetch(table, &lookup, 1, NULL, 0, stream, &err), &err);
    TAP_MUST(stl_table_gather(table, &ids, &(stl_buffer){sizeof ids, STL_FLOAT32, rows, 4, 0}, NULL,
                              &err),
             &err);
    TAP_MUST(stl_table_get_stats(table, &stats, &err), &err);
    tap_ok(stats.gpu_hits == 3 && !stats.misses && stats.gpu_memory_used && !stats.gpu_memory,
           "prefetched rows are hits, even in a table without gpu_memory");
    stl_table_destroy(table);
    stream_destroy(cuda, stream);
}

static void test_prefetch_of_a_state_alone(void)
{
    /* One row is less than a set of slots, so this table gets no cache. */
    stl_table *table = make_table(STL_DEVICE_CUDA, 1, 1);
    stl_table *state = make_table(STL_DEVICE_CUDA, 1, ROWS);
    int32_t numbers[] = {7, 300, 21};
    float rows[3];
    const stl_buffer ids = {sizeof ids, STL_INT32, numbers, 3, 0};
    const stl_lookup_args lookup = {.size = sizeof lookup, .ids = &ids};
    stl_table_stats of_table = {.size = sizeof of_table}, of_state = of_table;
    TAP_MUST(stl_table_prefetch(table, &lookup, 1, &state, 1, NULL, &err), &err);
    TAP_MUST(stl_table_gather(state, &ids, &(stl_buffer){sizeof ids, STL_FLOAT32, rows, 3, 0}, NULL,
                              &err),
             &err);
    TAP_MUST(stl_table_get_stats(table, &of_table, &err), &err);
    TAP_MUST(stl_table_get_stats(state, &of_state, &err), &err);
    tap_ok(!of_table.gpu_memory_used && of_state.gpu_hits == 3 && !of_state.misses,
           "a state's rows are prefetched beside a table that has no cache");
    stl_table_destroy(state);
    stl_table_destroy(table);
}

/* The test driver's kernels are slow here, and its Nth call fails. */
static void test_write_back_is_over(void)
{
    stl_table *table = make_table(STL_DEVICE_CUDA, 1, 8);
    int32_t id = 5;
    const stl_buffer ids = {sizeof ids, STL_INT32, &id, 1, 0};
    bool right = true;
    for (int n = 1, rc = -1; rc < 0; n++) {
        float value;
        const stl_buffer row = {sizeof row, STL_FLOAT32, &value, 1, 0};
        TAP_MUST(stl_table_gather(table, &ids, &row, NULL, &err), &err);
        value = (float)n;
        TAP_MUST(stl_table_scatter(table, &ids, &row, NULL, &err), &err);
        TAP_MUST(stl_table_synchronize(table, &err), &err);
        const float *stored = data_of(table) + id;
        gpu.fake->kernel_delay_us = LONG_US / 3;
        gpu.fake->fail_in = n;
        rc = stl_table_wait(table, &err);
        rc = gpu.fake->fail_in > 0 ? rc : -1;
        gpu.fake->fail_in = 0;
        const float at_once = *stored;
        usleep(LONG_US);
        gpu.fake->kernel_delay_us = 0;
        right = right && *stored == at_once && (rc < 0 || at_once == value);
    }
    tap_ok(right, "a write-back is over when its call returns, whether or not it fails");
    stl_table_destroy(table);
}

static void test_cancelled_calls(stl_device_kind device)
{
    const bool on_gpu = device == STL_DEVICE_CUDA;
    stl_table *table = make_table(device, 1, 8);
    int32_t *numbers = device_upload(device, (int32_t[]){0, 0, 3}, 12);
    float *floats = device_upload(device, (float[]){1, 1}, 8);
    const stl_buffer zeros = {sizeof zeros, STL_INT32, numbers, 2, on_gpu};
    const stl_buffer three = {sizeof three, STL_INT32, numbers + 1, 2, on_gpu};
    const stl_buffer rows = {sizeof rows, STL_FLOAT32, floats, 2, on_gpu};
    const stl_optimizer sgd = {.size = sizeof sgd, .step = 1, .learning_rate = 1};
    stl_lookup_args lookup = {.size = sizeof lookup, .ids = &zeros, .rows = &rows, .row_count = 3};
    TAP_MUST(stl_table_update(table, &lookup, 1, &sgd, NULL, &err), &err);

    lookup.ids = &three;
    int rc = stl_table_update(table, &lookup, 1, &sgd, NULL, &err);
    tap_fails(rc < 0 ? rc : stl_table_wait(table, &err), &err, STL_ERROR_INDEX,
              "id 3, at index 1|3 rows", "%s: an id beyond a lookup's rows", device_name(device));
    lookup.ids = &zeros;
    lookup.offsets = &three;
    lookup.pooling = STL_POOLING_MEAN;
    rc = stl_table_lookup(table, &lookup, 1, NULL, &err);
    tap_fails(rc < 0 ? rc : stl_table_wait(table, &err), &err, STL_ERROR_VALUE,
              "offset 3, at index 1|2 ids", "%s: an offset beyond the ids", device_name(device));
    TAP_MUST(stl_table_wait(table, &err), &err);
    float *result = device_read(device, floats, 8);
    tap_ok(same_floats(data_of(table), (float[]){-2, 0, 0, 0}, 4) &&
               same_floats(result, (float[2]){0}, 2),
           "%s: those change no row, lose no cached one, and give zeros", device_name(device));
    free(result);
    stl_table_destroy(table);
    device_free(device, numbers);
    device_free(device, floats);
}

#define THREAD_STEPS 300

/* Steps on row 0 of tables[0], with tables[1] as its momentum. At a rate of 0 only the momentum
 * changes: it counts the steps. */
static void *count_steps(void *argument)
{
    stl_table **tables = argument;
    const stl_buffer ids = {sizeof ids, STL_INT32, (int32_t[]){0}, 1, 0};
    const stl_buffer one = {sizeof one, STL_FLOAT32, (float[]){1}, 1, 0};
    const stl_lookup_args lookup = {.size = sizeof lookup, .ids = &ids, .rows = &one};
    const stl_optimizer sgd = {.size = sizeof sgd, .states = {tables[1]}, .step = 2, .momentum = 1};
    stl_error own_err;
    for (int i = 0; i < THREAD_STEPS; i++)
        TAP_MUST(stl_table_update(tables[0], &lookup, 1, &sgd, NULL, &own_err), &own_err);
    return NULL;
}

static void test_threads(void)
{
    stl_table *a = make_table(STL_DEVICE_CPU, 1, 8), *b = make_table(STL_DEVICE_CPU, 1, 8);
    stl_table *tables[] = {a, b, a};
    pthread_t other;
    TAP_MUST(-pthread_create(&other, NULL, count_steps, tables + 1), NULL);
    count_steps(tables);
    pthread_join(other, NULL);
    TAP_MUST(stl_table_wait(a, &err) | stl_table_wait(b, &err), &err);
    tap_ok(*data_of(a) == THREAD_STEPS && *data_of(b) == THREAD_STEPS,
           "two threads may use two tables in opposite roles");
    stl_table_destroy(a);
    stl_table_destroy(b);
}

static void test_refusals(void)
{
    stl_table *table = make_table(STL_DEVICE_CPU, 2, 0), *wide = make_table(STL_DEVICE_CPU, 3, 0);
    stl_table *on_gpu = make_table(STL_DEVICE_CUDA, 2, 0);
    const stl_buffer ids = {sizeof ids, STL_INT32, (int32_t[]){0}, 1, 0};
    const stl_buffer rows = {sizeof rows, STL_FLOAT32, (float[2]){0}, 2, 0};
    const struct {
        stl_optimizer optimizer;
        const char *words;
    } optimizers[] = {
        {{.kind = 9, .step = 1}, "no stl_optimizer_kind"},
        {{.step = 0}, "from 1"},
        {{.step = 1, .betas = {0, 1}}, "betas"},
        {{.step = 1, .stochastic_rounding = 1}, "not float32"},
        {{.step = 1, .states = {wide}}, "keeps 0"},
        {{.kind = STL_OPTIMIZER_ADAGRAD, .step = 1}, "is NULL"},
        {{.kind = STL_OPTIMIZER_ADAGRAD, .step = 1, .states = {table}}, "twice"},
        {{.kind = STL_OPTIMIZER_ADAGRAD, .step = 1, .states = {on_gpu}}, "device"},
        {{.kind = STL_OPTIMIZER_ROWWISE_ADAGRAD, .step = 1, .states = {wide}}, "rows of 1 floats"},
    };
    const struct {
        stl_lookup_args lookup;
        const char *words;
    } lookups[] = {
        {{.ids = &ids}, "rows are missing"},
        {{.ids = &rows, .rows = &rows}, "int32 or int64"},
        {{.ids = &ids, .rows = &ids}, "floats"},
        {{.ids = &ids, .rows = &rows, .pooling = 3}, "no stl_pooling"},
        {{.ids = &ids, .rows = &rows, .pooling = STL_POOLING_SUM}, "offsets are missing"},
        {{.ids = &ids, .rows = &rows, .offsets = &ids}, "needs a pooling"},
        {{.ids = &ids, .rows = &rows, .weights = &rows}, "summed"},
        {{.ids = &ids, .rows = &rows, .first_row = 1, .row_count = ROWS}, "not in a table"},
        {{.ids = &ids, .rows = &rows, .padding = ROWS + 1}, "padding id 400"},
    };
    const stl_lookup_args good = {.size = sizeof good, .ids = &ids, .rows = &rows};
    for (size_t i = 0; i < sizeof optimizers / sizeof *optimizers; i++) {
        stl_optimizer optimizer = optimizers[i].optimizer;
        optimizer.size = sizeof optimizer;
        tap_fails(stl_table_update(table, &good, 1, &optimizer, NULL, &err), &err, STL_ERROR_VALUE,
                  optimizers[i].words, "an update is refused: %s", optimizers[i].words);
    }
    for (size_t i = 0; i < sizeof lookups / sizeof *lookups; i++) {
        stl_lookup_args lookup = lookups[i].lookup;
        lookup.size = sizeof lookup;
        tap_fails(stl_table_lookup(table, &lookup, 1, NULL, &err), &err, STL_ERROR_VALUE,
                  lookups[i].words, "a lookup is refused: %s", lookups[i].words);
    }
    tap_fails(stl_table_lookup(wide, &good, 1, NULL, &err), &err, STL_ERROR_VALUE, "lengths differ",
              "rows of another width");
    tap_fails(stl_table_lookup(on_gpu, &good, 1, NULL, &err), &err, STL_ERROR_VALUE,
              "table's device", "rows on the host, for a GPU's table");
    stl_table_destroy(table);
    stl_table_destroy(wide);
    stl_table_destroy(on_gpu);
}

int main(void)
{
    gpu_open();
    FOR_EACH_DEVICE (device) {
        test_random_calls(device, 1, 0);
        test_random_calls(device, 6, 40);
        test_random_calls(device, 16, 2 * (uint64_t)ROWS);
        test_random_calls(device, 64, 0);
        test_random_calls(device, MOST_COLUMNS, 100);
        test_cancelled_calls(device);
    }
    test_prefetch_gives_hits();
    test_prefetch_of_a_state_alone();
    test_threads();
    test_refusals();
    if (gpu.fake) {
        test_write_back_is_over();
        tap_equal((uint64_t)gpu.fake->live, 0, "nothing is left in the driver");
    }
    return tap_done();
}
