/* Mixtures and weighted draws as functions: the shares, whole passes, windows and refusals. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "lib/dataset.h"
#include "sampler/order.h"

#define MOST_SOURCES 7
#define EPOCHS 4

static stl_error err;

struct mixture {
    size_t count;
    uint64_t rows[MOST_SOURCES];
    uint64_t first_ids[MOST_SOURCES + 1];
    double weights[MOST_SOURCES];
    double weight_sum;
    stl_draws *draws;
    struct stl_recipe recipe;
};

static void draw_mixture(struct mixture *mixture, uint64_t *random, stl_shuffle shuffle)
{
    *mixture = (struct mixture){.count = 1 + random_below(random, MOST_SOURCES)};
    for (size_t i = 0; i < mixture->count; i++) {
        mixture->rows[i] = 1 + random_below(random, UINT64_C(2) << random_below(random, 11));
        mixture->first_ids[i + 1] = mixture->first_ids[i] + mixture->rows[i];
        mixture->weights[i] = (double)(random_below(random, 12) + !i) / 7;
        mixture->weight_sum += mixture->weights[i];
    }
    const uint64_t epoch_rows = 1 + random_below(random, 3000);
    TAP_MUST(stl_draws_from_mixture(&mixture->draws, mixture->rows, mixture->weights,
                                    mixture->count, epoch_rows, &err),
             &err);
    mixture->recipe = (struct stl_recipe){shuffle,
                                          epoch_rows,
                                          random_next(random),
                                          1 + random_below(random, 40),
                                          1 + random_below(random, 900),
                                          mixture->draws,
                                          NULL,
                                          false};
}

static size_t source_of(const struct mixture *mixture, uint64_t id)
{
    size_t source = 0;
    while (source + 1 < mixture->count && id >= mixture->first_ids[source + 1])
        source++;
    return source;
}

/* In every prefix, each source is within 1.5 rows of its share: half a row for each level of the
 * tree. */
static bool keeps_shares(const struct mixture *mixture, const uint64_t *ids, uint64_t count)
{
    double counts[MOST_SOURCES] = {0};
    for (uint64_t i = 0; i < count; i++) {
        counts[source_of(mixture, ids[i])]++;
        for (size_t k = 0; k < mixture->count; k++) {
            const double share = (double)(i + 1) * mixture->weights[k] / mixture->weight_sum;
            if (fabs(counts[k] - share) > 1.5 || (share == 0 && counts[k] > 0))
                return false;
        }
    }
    return true;
}

/* A source's draw k must be a row that has come exactly k / rows times before. */
static bool makes_whole_passes(const struct mixture *mixture, const uint64_t *ids, uint64_t count)
{
    const uint64_t rows = mixture->first_ids[mixture->count];
    uint64_t *seen = must_allocate(rows * sizeof *seen), draws[MOST_SOURCES] = {0};
    bool right = true;
    for (uint64_t i = 0; i < count && right; i++) {
        const size_t source = source_of(mixture, ids[i]);
        const uint64_t draw = draws[source]++, length = mixture->rows[source];
        right = ids[i] < rows && seen[ids[i]]++ == draw / length &&
                (mixture->recipe.shuffle || ids[i] - mixture->first_ids[source] == draw % length);
    }
    free(seen);
    return right;
}

static bool any_positions_agree(const struct stl_order *order, const uint64_t *ids,
                                uint64_t *random)
{
    uint64_t some[300];
    const struct stl_positions positions = {random_below(random, order->recipe.rows),
                                            1 + random_below(random, 2), STL_COUNT_OF(some)};
    stl_order_ids(order, positions, some);
    for (uint64_t i = 0; i < positions.count; i++)
        if (some[i] != ids[(positions.first + i * positions.stride) % order->recipe.rows])
            return false;
    return true;
}

/* Lists each lane's ranges in each window. Counts the rows in them, and the ids that are in none.
 */
static bool count_window_rows(const struct stl_order *order, const uint64_t *ids, uint64_t *listed,
                              uint64_t *missed)
{
    const uint64_t most = stl_order_window_size(order).ranges, id_count = order->recipe.draws->rows;
    struct stl_range *ranges = must_allocate(most * sizeof *ranges);
    uint8_t *held = must_allocate(id_count);
    bool fits = true;
    for (uint64_t window = 0, first = 0; window < order->windows; window++) {
        const uint64_t end =
            window + 1 < order->windows ? stl_order_window_end(order, window) : order->recipe.rows;
        for (uint64_t lane = 0; lane < order->lanes; lane++) {
            const size_t count = stl_order_window_ranges(order, lane, window, ranges);
            fits = fits && count <= most;
            memset(held, 0, id_count);
            for (size_t i = 0; i < count; i++) {
                memset(held + ranges[i].first, 1, ranges[i].count);
                *listed += ranges[i].count;
            }
            for (uint64_t at = first; at < end; at++)
                *missed += at / order->lane_run % order->lanes == lane && !held[ids[at]];
        }
        first = end;
    }
    free(ranges);
    free(held);
    return fits;
}

static void test_random_mixtures(stl_shuffle shuffle, const char *name)
{
    static uint64_t ids[EPOCHS * 3000];
    uint64_t random = shuffle, listed = 0, missed = 0;
    bool shares = true, passes = true, agree = true, fit = true;
    for (int run = 0; run < 150; run++) {
        struct mixture mixture;
        draw_mixture(&mixture, &random, shuffle);
        const uint64_t rows = mixture.recipe.rows;
        for (uint64_t epoch = 0; epoch < EPOCHS; epoch++) {
            const struct stl_cursor start = {epoch, 0, 1 + random_below(&random, 5),
                                             1 + random_below(&random, 60)};
            struct stl_order order;
            stl_order_init(&order, &mixture.recipe, start);
            stl_order_ids(&order, (struct stl_positions){0, 1, rows}, ids + epoch * rows);
            agree = agree && any_positions_agree(&order, ids + epoch * rows, &random);
            uint64_t missed_here = 0;
            if (shuffle == STL_SHUFFLE_BLOCK)
                fit = fit && count_window_rows(&order, ids + epoch * rows, &listed, &missed_here);
            missed += start.lanes <= 2 ? missed_here : 0;
        }
        shares = shares && keeps_shares(&mixture, ids, EPOCHS * rows);
        passes = passes && makes_whole_passes(&mixture, ids, EPOCHS * rows);
        stl_draws_destroy(mixture.draws);
    }
    tap_ok(shares, "%s: every prefix has each source's share", name);
    tap_ok(passes, "%s: whole passes go on across epochs, whatever their lanes", name);
    tap_ok(agree, "%s: any positions agree with the whole epoch, and wrap", name);
    if (shuffle == STL_SHUFFLE_BLOCK)
        tap_ok(fit && listed && !missed,
               "the ranges fit their bound, and hold all of two lanes' rows");
}

static void test_lanes_read_their_share(uint64_t lanes, double most_listed, double most_missed)
{
    enum { SOURCES = 10, ROWS = 1000000 };
    uint64_t rows[SOURCES], listed = 0, missed = 0;
    double weights[SOURCES];
    for (size_t i = 0; i < SOURCES; i++) {
        rows[i] = 2 * ROWS / SOURCES;
        weights[i] = (double)i + 1;
    }
    stl_draws *draws;
    TAP_MUST(stl_draws_from_mixture(&draws, rows, weights, SOURCES, ROWS, &err), &err);
    struct stl_order order;
    stl_order_init(&order,
                   &(struct stl_recipe){STL_SHUFFLE_BLOCK, ROWS, 5, 512, 16384, draws, NULL, false},
                   (struct stl_cursor){0, 0, lanes, 1024});
    uint64_t *ids = must_allocate(ROWS * sizeof *ids);
    stl_order_ids(&order, (struct stl_positions){0, 1, ROWS}, ids);
    count_window_rows(&order, ids, &listed, &missed);
    const double estimate = (double)(stl_order_window_size(&order).rows * lanes * order.windows);
    tap_ok((double)listed <= most_listed * ROWS && (double)missed <= most_missed * ROWS &&
               (double)listed <= estimate && estimate < 2 * (double)listed,
           "%d lanes list %.3f of the rows, estimate %.3f and miss %.3f", (int)lanes,
           (double)listed / ROWS, estimate / ROWS, (double)missed / ROWS);
    free(ids);
    stl_draws_destroy(draws);
}

/* Sums the probability of each row from the table's cells, as alias_table.c lays them out. */
static double worst_table_error(const stl_draws *draws, const double *weights, bool *zeros_exact)
{
    const int bits = __builtin_clzll(draws->rows) - 1;
    const uint64_t cell = UINT64_C(1) << bits;
    uint64_t *units = must_allocate(draws->rows * sizeof *units);
    long double sum = 0;
    for (uint64_t i = 0; i < draws->rows; i++) {
        const uint64_t word = draws->alias_table[i] << 1 >> 1;
        units[i] += word % cell;
        units[word / cell] += cell - word % cell;
        sum += weights[i];
    }
    double worst = 0;
    for (uint64_t i = 0; i < draws->rows; i++) {
        const long double probability = (long double)units[i] / cell / draws->rows;
        worst = fmax(worst, fabs((double)(probability - weights[i] / sum)));
        *zeros_exact = *zeros_exact && (weights[i] > 0 || !units[i]);
    }
    free(units);
    return worst;
}

static void test_alias_tables(void)
{
    static double weights[5000];
    uint64_t random = 1;
    double worst = 0;
    bool zeros_exact = true;
    for (int run = 0; run < 400; run++) {
        const uint64_t rows = 1 + random_below(&random, run % 2 ? STL_COUNT_OF(weights) : 6);
        const double scale = run % 5 == 0 ? 1e290 : run % 5 == 1 ? 1e-300 : 1;
        for (uint64_t i = 0; i < rows; i++)
            weights[i] = scale * pow((double)random_below(&random, 4), run % 7 * 5);
        weights[random_below(&random, rows)] = scale;
        stl_draws *draws;
        TAP_MUST(stl_draws_from_weights(&draws, weights, rows, 0, &err), &err);
        worst = fmax(worst, worst_table_error(draws, weights, &zeros_exact));
        stl_draws_destroy(draws);
    }
    tap_ok(worst < 1e-14, "alias tables give each row its probability, within %.1g", worst);
    tap_ok(zeros_exact, "and exactly none to a weight of 0");
}

static void test_refusals(void)
{
    stl_draws *draws;
    const uint64_t rows[] = {5, 0, INT64_MAX};
    const struct {
        double weights[3];
        const char *words;
    } cases[] = {{{1, 0, -2}, " 2 is -2|negative"},
                 {{NAN, 0, 1}, " 0 is nan"},
                 {{1, INFINITY, 1}, " 1 is inf"},
                 {{0, 0, 0}, "all 3 weights are 0"}};
    for (size_t i = 0; i < STL_COUNT_OF(cases); i++) {
        tap_fails(stl_draws_from_weights(&draws, cases[i].weights, 3, 0, &err), &err,
                  STL_ERROR_VALUE, cases[i].words, "weights: %s", cases[i].words);
        tap_fails(stl_draws_from_mixture(&draws, rows, cases[i].weights, 3, 0, &err), &err,
                  STL_ERROR_VALUE, cases[i].words, "a mixture: %s", cases[i].words);
    }
    tap_fails(stl_draws_from_mixture(&draws, rows, (double[]){1, 0.5}, 2, 0, &err), &err,
              STL_ERROR_VALUE, "source 1 has no rows|0.5", "an empty source with a share");
    tap_fails(stl_draws_from_mixture(&draws, rows, (double[]){1, 0, 1}, 3, 0, &err), &err,
              STL_ERROR_VALUE, "too many", "more rows than ids can count");
    tap_fails(stl_draws_from_weights(&draws, NULL, 3, 0, &err), &err, STL_ERROR_VALUE, "no weights",
              "no weights");
}

int main(void)
{
    test_random_mixtures(STL_SHUFFLE_NONE, "unshuffled");
    test_random_mixtures(STL_SHUFFLE_FULL, "the exact shuffle");
    test_random_mixtures(STL_SHUFFLE_BLOCK, "the block shuffle");
    test_lanes_read_their_share(1, 1, 0);
    test_lanes_read_their_share(8, 1.15, 0);
    test_lanes_read_their_share(32, 1, 0.04);
    test_alias_tables();
    test_refusals();
    return tap_done();
}
