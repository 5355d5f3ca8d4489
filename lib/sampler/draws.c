/* Checks the weights of draws, and builds what the draws need from them. */
#include "sampler/draws.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "random.h"
#include "sampler/alias_table.h"

stl_draws *stl_draws_retain(const stl_draws *draws)
{
    stl_draws *shared = (stl_draws *)draws;
    if (shared)
        atomic_fetch_add(&shared->references, 1);
    return shared;
}

void stl_draws_destroy(stl_draws *draws)
{
    if (!draws || atomic_fetch_sub(&draws->references, 1) > 1)
        return;
    free(draws->sources);
    free(draws->alias_table);
    free(draws);
}

/* Checks the weights of `count` rows or sources, and finds the largest. `owner` is "row" or
 * "source". */
static int check_weights(const double *weights, uint64_t count, const char *owner, double *largest,
                         stl_error *err)
{
    if (!weights || !count)
        return stl_fail_value(err, "there are no weights: at least one %s is needed", owner);
    *largest = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (!isfinite(weights[i]) || weights[i] < 0)
            return stl_fail_value(err,
                                  "the weight of %s %" PRIu64 " is %g, but weights must be finite "
                                  "and not negative",
                                  owner, i, weights[i]);
        *largest = weights[i] > *largest ? weights[i] : *largest;
    }
    if (*largest == 0)
        return stl_fail_value(err, "all %" PRIu64 " weights are 0, so no %s can be drawn", count,
                              owner);
    return 0;
}

/* Hashes the weights' ratios to about six digits, so that [1, 3] and [0.25, 0.75] count as equal.
 */
static uint64_t hash_weights(const double *weights, uint64_t count, double largest)
{
    uint64_t hash = 0;
    for (uint64_t i = 0; i < count; i++) {
        const union {
            float ratio;
            uint32_t bits;
        } value = {weights[i] == 0 ? 0 : (float)(weights[i] / largest)};
        hash += stl_derive((value.bits + 4) >> 3, i);
    }
    return hash;
}

/* Makes draws that have only their lengths so far. `out` is the caller's, and is only checked. */
static int allocate_draws(stl_draws **draws, stl_draws **out, uint64_t rows, uint64_t epoch_rows,
                          stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the draws: `out` is NULL");
    if (stl_max(rows, epoch_rows) > INT64_MAX)
        return stl_fail_value(err, "%" PRIu64 " rows are too many", stl_max(rows, epoch_rows));
    if (!(*draws = calloc(1, sizeof **draws)))
        return stl_fail_memory(err);
    **draws =
        (stl_draws){.references = 1, .rows = rows, .epoch_rows = epoch_rows ? epoch_rows : rows};
    return 0;
}

int stl_draws_from_weights(stl_draws **out, const double *weights, uint64_t rows,
                           uint64_t epoch_rows, stl_error *err)
{
    stl_draws *draws;
    double largest;
    int rc = check_weights(weights, rows, "row", &largest, err);
    if (rc < 0 || (rc = allocate_draws(&draws, out, rows, epoch_rows, err)) < 0)
        return rc;
    draws->digest = (uint32_t)hash_weights(weights, rows, largest);
    if (!(draws->alias_table = stl_alias_table_create(weights, rows, largest))) {
        stl_draws_destroy(draws);
        return stl_fail_memory(err);
    }
    *out = draws;
    return 0;
}

uint64_t stl_mixture_left_count(uint64_t left_share, uint64_t draws)
{
    return (uint64_t)(((stl_uint128)draws * left_share + (UINT64_C(1) << 63)) >> 64);
}

uint64_t stl_mixture_count(const stl_draws *mixture, size_t source, uint64_t draws)
{
    for (size_t low = 0, high = mixture->source_count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        const uint64_t left = stl_mixture_left_count(mixture->sources[middle].left_share, draws);
        draws = source < middle ? left : draws - left;
        *(source < middle ? &high : &low) = middle;
    }
    return draws;
}

/* Sets the shares of the node for sources low .. high - 1 and of all nodes below it. Returns the
 * sum of their weights, each divided by `largest` so that no sum overflows. */
static double set_shares(struct stl_mixture_source *sources, size_t low, size_t high,
                         const double *weights, double largest)
{
    if (high - low == 1)
        return weights[sources[low].number] / largest;
    const size_t middle = (low + high) / 2;
    const double left = set_shares(sources, low, middle, weights, largest);
    const double sum = left + set_shares(sources, middle, high, weights, largest);
    sources[middle].left_share = left < sum ? (uint64_t)(left / sum * 0x1p64) : UINT64_MAX;
    return sum;
}

int stl_draws_from_mixture(stl_draws **out, const uint64_t *source_rows, const double *weights,
                           size_t count, uint64_t epoch_rows, stl_error *err)
{
    double largest;
    int rc = check_weights(weights, source_rows ? count : 0, "source", &largest, err);
    if (rc < 0)
        return rc;
    uint64_t rows = 0, hash = hash_weights(weights, count, largest);
    for (size_t i = 0; i < count; i++) {
        if (!source_rows[i] && weights[i] > 0)
            return stl_fail_value(err,
                                  "source %zu has no rows, but the weight %g: give it the weight 0",
                                  i, weights[i]);
        rows = stl_add_capped(rows, source_rows[i]);
        hash = stl_derive(hash, source_rows[i]);
    }
    stl_draws *draws;
    if ((rc = allocate_draws(&draws, out, rows, epoch_rows, err)) < 0)
        return rc;
    if (!(draws->sources = calloc(count + 1, sizeof *draws->sources))) {
        stl_draws_destroy(draws);
        return stl_fail_memory(err);
    }
    draws->digest = (uint32_t)hash;
    for (uint64_t i = 0, first_id = 0; i < count; first_id += source_rows[i++])
        if (weights[i] > 0)
            draws->sources[draws->source_count++] =
                (struct stl_mixture_source){.ids = {first_id, source_rows[i]}, .number = i};
    set_shares(draws->sources, 0, draws->source_count, weights, largest);
    *out = draws;
    return 0;
}
