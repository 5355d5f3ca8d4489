/* stl_length_batches: each row once, the limit, the padding, the shuffles and the refusals. */
#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "lib/dataset.h"
#include "lib/scarce.h"

#define MOST_ROWS 20000

static stl_error err;
static int64_t lengths[MOST_ROWS], ids[MOST_ROWS], ends[MOST_ROWS];

static int64_t make_batches(uint64_t rows, uint64_t max_items, uint64_t seed, uint64_t epoch)
{
    return stl_length_batches(ids, ends, lengths, rows, max_items, seed, epoch, &err);
}

static uint64_t padded_size(int64_t batch)
{
    const int64_t first = batch ? ends[batch - 1] : 0;
    uint64_t longest = 0;
    for (int64_t i = first; i < ends[batch]; i++)
        longest = stl_max(longest, (uint64_t)lengths[ids[i]]);
    return stl_mul_capped(longest, (uint64_t)(ends[batch] - first));
}

static bool are_valid(int64_t batches, uint64_t rows, uint64_t max_items)
{
    if (!is_permutation(ids, rows))
        return false;
    for (int64_t i = 0; i < batches; i++)
        if (ends[i] <= (i ? ends[i - 1] : 0) || padded_size(i) > max_items)
            return false;
    return batches > 0 && ends[batches - 1] == (int64_t)rows;
}

static void test_random_lengths(void)
{
    uint64_t random = 1, invalid = 0, other_counts = 0;
    for (int trial = 0; trial < 500; trial++) {
        const uint64_t rows = 1 + random_below(&random, UINT64_C(2) << random_below(&random, 11));
        const uint64_t longest = 1 + (random_next(&random) >> (2 + random_below(&random, 62)));
        const uint64_t max_items = stl_mul_capped(longest, 1 + random_below(&random, 40));
        for (uint64_t i = 0; i < rows; i++)
            lengths[i] = (int64_t)(random_below(&random, longest + 1) >> random_below(&random, 4));
        const int64_t batches = make_batches(rows, max_items, random_next(&random), 0);
        invalid += !are_valid(batches, rows, max_items);
        other_counts += make_batches(rows, max_items, 0, random_next(&random)) != batches;
    }
    tap_equal(invalid, 0, "each row comes once, and no batch is empty or too large");
    tap_equal(other_counts, 0, "the number of batches is the same for every seed and epoch");
}

static void test_padding(void)
{
    const uint64_t max_items = 65536;
    uint64_t random = 2, items = 0, padded = 0;
    for (size_t i = 0; i < MOST_ROWS; i++) {
        lengths[i] = 1 + (int64_t)random_below(&random, UINT64_C(32) << random_below(&random, 8));
        items += (uint64_t)lengths[i];
    }
    const int64_t batches = make_batches(MOST_ROWS, max_items, 0, 0);
    for (int64_t i = 0; i < batches; i++)
        padded += padded_size(i);
    tap_ok(items * 100 > padded * 95, "less than 5%% of the batches is padding");
    tap_ok(padded * 100 > (uint64_t)batches * max_items * 95, "the batches are 95%% of the limit");
}

/* Six rows of two lengths make a batch of two long rows, and one of four short rows. */
static void test_shuffles(void)
{
    const int64_t six[] = {4, 8, 4, 4, 8, 4};
    memcpy(lengths, six, sizeof six);
    uint64_t firsts[6] = {0};
    for (uint64_t draw = 0; draw < 8000; draw++) {
        TAP_MUST(make_batches(6, 16, draw % 80, draw / 80), &err);
        firsts[ids[0]]++;
    }
    bool even = true;
    for (size_t i = 0; i < 6; i++)
        even = even && llabs((int64_t)firsts[i] - 250 * six[i]) < 160;
    tap_ok(even, "each batch comes first equally often, and so does each row within it");

    const int64_t saved[] = {4, 1, 2, 5, 3, 0};
    make_batches(6, 16, 7, 3);
    tap_ok(memcmp(ids, saved, sizeof saved) == 0, "the order that saved states rely on is kept");
}

static void test_refusals(void)
{
    lengths[0] = 5;
    lengths[1] = 11;
    lengths[2] = -1;
    tap_fails((int)make_batches(2, 10, 0, 0), &err, STL_ERROR_VALUE, "row 1|11|10",
              "a row that no batch can hold");
    tap_fails((int)make_batches(3, UINT64_MAX, 0, 0), &err, STL_ERROR_VALUE, "row 2|negative",
              "a negative length");
    tap_fails((int)make_batches(1, 0, 0, 0), &err, STL_ERROR_VALUE, "one item", "a limit of 0");
    tap_fails((int)stl_length_batches(ids, NULL, lengths, 1, 9, 0, 0, &err), &err, STL_ERROR_VALUE,
              "NULL", "no room for the ends");
    tap_equal((uint64_t)stl_length_batches(NULL, NULL, NULL, 0, 9, 0, 0, &err), 0,
              "no rows make no batches");

    const long blocks = scarce.blocks;
    for (long nth = 1; nth <= 3; nth++) {
        scarce.fail_in[ALLOCATION] = nth;
        const int64_t rc = make_batches(2, 20, 0, 0);
        scarce.fail_in[ALLOCATION] = 0;
        tap_ok(rc < 0 && err.kind == STL_ERROR_MEMORY && scarce.blocks == blocks,
               "the failure of allocation %ld is reported, and leaks nothing", nth);
    }
}

int main(void)
{
    test_random_lengths();
    test_padding();
    test_shuffles();
    test_refusals();
    return tap_done();
}
