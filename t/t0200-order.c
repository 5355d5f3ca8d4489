/* The order as a function: a permutation, pinned for good, and statistically like a random one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"
#include "sampler/order.h"

static void init_order(struct stl_order *order, const struct stl_recipe *recipe, uint64_t epoch,
                       uint64_t lanes)
{
    stl_order_init(order, recipe, (struct stl_cursor){.epoch = epoch, .lanes = lanes});
}

static void ids_of(struct stl_recipe recipe, uint64_t epoch, uint64_t lanes, uint64_t count,
                   uint64_t *ids)
{
    struct stl_order order;
    init_order(&order, &recipe, epoch, lanes);
    stl_order_ids(&order, (struct stl_positions){0, 1, count}, ids);
}

static struct stl_recipe exact(uint64_t rows, uint64_t seed)
{
    return (struct stl_recipe){.shuffle = STL_SHUFFLE_FULL, .rows = rows, .seed = seed};
}

/* From the Python implementation of docs/order.md. Saved states depend on them: never change one.
 */
static void test_golden_values(void)
{
    static const struct {
        struct stl_recipe recipe;
        uint64_t epoch, lanes, ids[6];
    } cases[] = {
        {{STL_SHUFFLE_FULL, 10, UINT64_C(0), 0, 0, NULL, NULL, false}, 0, 1, {1, 5, 6, 0, 4, 7}},
        {{STL_SHUFFLE_FULL, 60000, UINT64_C(42), 0, 0, NULL, NULL, false},
         3,
         1,
         {29429, 7533, 14558, 31844, 35680, 52811}},
        {{STL_SHUFFLE_FULL, 1281167, UINT64_C(1), 0, 0, NULL, NULL, false},
         1,
         1,
         {365720, 5435, 713042, 985127, 950478, 148034}},
        {{STL_SHUFFLE_FULL, 9000000000, UINT64_C(18446744073709551615), 0, 0, NULL, NULL, false},
         7,
         1,
         {3679120447, 619108193, 767512395, 4838158720, 6762074830, 4485178169}},
        {{STL_SHUFFLE_BLOCK, 1001, 0, 8, 100, NULL, NULL, false},
         0,
         1,
         {85, 691, 695, 539, 80, 665}},
        {{STL_SHUFFLE_BLOCK, 100000, 9, 64, 4096, NULL, NULL, false},
         2,
         3,
         {99871, 61175, 57445, 78574, 24377, 30967}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint64_t ids[6];
        ids_of(cases[i].recipe, cases[i].epoch, cases[i].lanes, 6, ids);
        tap_ok(!memcmp(ids, cases[i].ids, sizeof ids), "golden order %zu", i);
    }
}

static void test_permutations(void)
{
    enum { MOST = (1 << 17) + 1 };
    static uint64_t ids[MOST], next[MOST];
    bool permutes = true, inverts = true, changes = true;
    for (uint64_t k = 3; k < 3 * 18UL; k++) {
        const uint64_t rows = (UINT64_C(1) << k / 3) + k % 3 - 1;
        struct stl_order order;
        const struct stl_recipe recipe = exact(rows, k);
        init_order(&order, &recipe, 0, 1);
        ids_of(recipe, 0, 1, rows, ids);
        ids_of(recipe, 1, 1, rows, next);
        permutes = permutes && is_permutation((int64_t *)ids, rows) &&
                   is_permutation((int64_t *)next, rows);
        changes = changes && (rows < 7 || memcmp(ids, next, rows * sizeof *ids) != 0);
        stl_permutation_invert(&order.permutation, ids, rows);
        for (uint64_t i = 0; i < rows; i++)
            inverts = inverts && ids[i] == i;
    }
    tap_ok(permutes, "1, 2, and 2^k - 1 to 2^k + 1 rows are permuted");
    tap_ok(inverts, "the inverse gives the positions back");
    tap_ok(changes, "each epoch has a new order");
}

static bool windows_hold_their_rows(const struct stl_order *order, const uint64_t *ids)
{
    struct stl_range *ranges = must_allocate(stl_order_window_size(order).ranges * sizeof *ranges);
    bool right = true;
    for (uint64_t position = 0; position < order->recipe.rows && right; position++) {
        size_t count = stl_order_window_ranges(order, position % order->lanes,
                                               stl_order_window_at(order, position), ranges);
        right = count <= stl_order_window_size(order).ranges;
        uint64_t rows = 0, holders = 0;
        while (count--) {
            rows += ranges[count].count;
            holders += ids[position] - ranges[count].first < ranges[count].count;
        }
        right = right && holders == 1 && rows <= order->recipe.window_rows;
    }
    free(ranges);
    return right;
}

static void test_blocks(void)
{
    uint64_t state = 1, ids[600], some[700];
    bool permutes = true, windows = true, spans = true;
    for (int run = 0; run < 150; run++) {
        const uint64_t rows = 1 + random_below(&state, 600);
        const struct stl_recipe recipe = {STL_SHUFFLE_BLOCK,
                                          rows,
                                          random_next(&state),
                                          1 + random_below(&state, rows < 40 ? rows : 40),
                                          1 + random_below(&state, 100),
                                          NULL,
                                          NULL,
                                          false};
        struct stl_order order;
        init_order(&order, &recipe, 3, 1 + random_below(&state, 9));
        stl_order_ids(&order, (struct stl_positions){0, 1, rows}, ids);
        permutes = permutes && is_permutation((int64_t *)ids, rows);
        windows = windows && windows_hold_their_rows(&order, ids);
        const struct stl_positions span = {random_below(&state, rows), 1 + random_below(&state, 12),
                                           700};
        stl_order_ids(&order, span, some);
        for (uint64_t i = 0; i < span.count; i++)
            spans = spans && some[i] == ids[(span.first + i * span.stride) % rows];
    }
    tap_ok(permutes, "the block shuffle is a permutation for any sizes and lanes");
    tap_ok(windows, "each row lies in its window's ranges");
    tap_ok(spans, "a span of any stride wraps, and agrees with the whole");
}

/* Passes if Pearson's statistic is within five standard deviations of its mean, on either side. */
static void check_uniform(const uint32_t *counts, size_t cells, const char *what, uint64_t rows)
{
    double total = 0, statistic = 0;
    for (size_t i = 0; i < cells; i++)
        total += counts[i];
    for (size_t i = 0; i < cells; i++)
        statistic += pow(counts[i] - total / (double)cells, 2) / (total / (double)cells);
    /* Wilson and Hilferty's normal approximation. */
    const double freedom = (double)cells - 1;
    const double z = (cbrt(statistic / freedom) - 1 + 2 / (9 * freedom)) / sqrt(2 / (9 * freedom));
    tap_ok(fabs(z) < 5, "%.0f rows: %s (z = %.1f)", (double)rows, what, z);
}

static void test_every_small_order(void)
{
    uint32_t counts[120] = {0};
    for (uint64_t epoch = 0; epoch < 24000; epoch++) {
        uint64_t ids[5], rank = 0;
        ids_of(exact(5, 0), epoch, 1, 5, ids);
        for (uint64_t i = 0; i < 5; i++) {
            rank *= 5 - i;
            for (uint64_t k = i + 1; k < 5; k++)
                rank += ids[k] < ids[i];
        }
        counts[rank]++;
    }
    check_uniform(counts, 120, "all 120 orders are equally likely", 5);
}

#define BINS 32

static size_t bin_of(uint64_t id, uint64_t rows)
{
    return (size_t)((double)id / (double)rows * BINS);
}

/* Positions that differ in one digit are where a weak network shows. */
static void test_pairs_over_seeds(uint64_t rows, uint64_t distance)
{
    uint32_t pairs[BINS * BINS] = {0}, gaps[BINS * BINS] = {0};
    for (uint64_t seed = 0; seed < 60000; seed++) {
        struct stl_order order;
        const struct stl_recipe recipe = exact(rows, seed);
        uint64_t ids[2];
        init_order(&order, &recipe, 0, 1);
        stl_order_ids(&order, (struct stl_positions){0, distance, 2}, ids);
        pairs[bin_of(ids[0], rows) * BINS + bin_of(ids[1], rows)]++;
        gaps[(ids[0] ^ ids[1]) % BINS * BINS + bin_of((ids[1] + rows - ids[0]) % rows, rows)]++;
    }
    check_uniform(pairs, (size_t)BINS * BINS, "two positions are independent over seeds", rows);
    check_uniform(gaps, (size_t)BINS * BINS, "their difference is uniform", rows);
}

static void test_early_ids(uint64_t rows)
{
    enum { COUNT = 200000 };
    static uint64_t ids[2][COUNT];
    uint32_t counts[3][BINS * BINS] = {{0}};
    ids_of(exact(rows, 0), 0, 1, COUNT, ids[0]);
    ids_of(exact(rows, 0), 1, 1, COUNT, ids[1]);
    for (size_t i = 0; i < COUNT; i += 2) {
        counts[0][bin_of(ids[0][i], rows) * BINS + bin_of(ids[0][i + 1], rows)]++;
        counts[1][ids[0][i] % BINS * BINS + ids[0][i + 1] % BINS]++;
        counts[2][bin_of(ids[0][i], rows) * BINS + bin_of(ids[1][i], rows)]++;
    }
    check_uniform(counts[0], (size_t)BINS * BINS, "early neighbours' high bits", rows);
    check_uniform(counts[1], (size_t)BINS * BINS, "early neighbours' low bits", rows);
    check_uniform(counts[2], (size_t)BINS * BINS, "one position in two epochs", rows);
}

/* A random permutation has one fixed point, and about ln n + 0.58 cycles. */
static void test_cycles(uint64_t rows, uint64_t seeds)
{
    uint64_t *ids = must_allocate(rows * sizeof *ids);
    double fixed = 0, cycles = 0;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        ids_of(exact(rows, seed), 0, 1, rows, ids);
        for (uint64_t i = 0; i < rows; i++) {
            fixed += ids[i] == i;
            cycles += ids[i] < rows;
            for (uint64_t at = i, next; (next = ids[at]) < rows; at = next)
                ids[at] = rows;
        }
    }
    const double n = (double)seeds, expected = log((double)rows) + 0.5772;
    tap_ok(fabs(fixed - n) < 5 * sqrt(n) && fabs(cycles - n * expected) < 5 * sqrt(n * expected),
           "%.0f rows: %.2f fixed points and %.2f cycles", (double)rows, fixed / n, cycles / n);
    free(ids);
}

static void test_block_fairness(void)
{
    enum { ROWS = 1024 };
    uint32_t counts[BINS * BINS] = {0};
    for (uint64_t epoch = 0; epoch < 20000; epoch++) {
        struct stl_order order;
        uint64_t id;
        init_order(&order,
                   &(struct stl_recipe){STL_SHUFFLE_BLOCK, ROWS, 0, 16, 128, NULL, NULL, false},
                   epoch, 2);
        stl_order_ids(&order, (struct stl_positions){700, 1, 1}, &id);
        counts[id]++;
    }
    check_uniform(counts, ROWS, "under the block shuffle, any row is as likely at a position",
                  ROWS);
}

int main(void)
{
    test_golden_values();
    test_permutations();
    test_blocks();
    test_every_small_order();
    test_pairs_over_seeds(32000, 1);
    test_pairs_over_seeds(65536, 1);
    test_pairs_over_seeds(65536, 256);
    test_pairs_over_seeds(9000000000, 1 << 17);
    test_early_ids(9000000000);
    test_early_ids((UINT64_C(1) << 40) + 1);
    test_cycles(100, 3000);
    test_cycles(70000, 100);
    test_block_fairness();
    return tap_done();
}
