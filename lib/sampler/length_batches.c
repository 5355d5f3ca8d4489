/* Groups rows of like lengths into batches. Saved states count these batches, so the result for
 * given arguments never changes.
 *
 * The rows are sorted into buckets by length, the longest first, and shuffled within each bucket.
 * That list is cut into batches. A batch takes as many rows as fit at the greatest length in its
 * first row's bucket, so the cuts do not depend on the shuffle. Then the batches are shuffled. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "base/range.h"
#include "random.h"

/* The lengths in a bucket agree in their leading 1 and in this many bits after it. So they differ
 * by less than a sixteenth. */
#define FRACTION_BITS 4
#define BUCKETS (64 << FRACTION_BITS)

struct bucket {
    uint64_t rows;
    uint64_t longest;
    uint64_t end; /* of its rows so far, in the sorted list */
};

/* The longest rows are in the bucket with the lowest number. */
static size_t bucket_of(uint64_t length)
{
    const uint64_t bits = 64 - (uint64_t)__builtin_clzll(length | 1);
    const uint64_t dropped = stl_sub_capped(bits, FRACTION_BITS + 1);
    return BUCKETS - 1 - ((dropped << FRACTION_BITS) + (length >> dropped));
}

static int count_rows(struct bucket *buckets, const int64_t *lengths, uint64_t rows,
                      uint64_t max_items, stl_error *err)
{
    for (uint64_t row = 0; row < rows; row++) {
        const uint64_t length = (uint64_t)lengths[row];
        if (lengths[row] < 0)
            return stl_fail_value(err, "row %" PRIu64 " has the negative length %" PRId64, row,
                                  lengths[row]);
        if (length > max_items)
            return stl_fail_value(err,
                                  "row %" PRIu64 " has the length %" PRIu64
                                  ", but a whole batch may have only %" PRIu64
                                  " items: allow more, or cut the rows first",
                                  row, length, max_items);
        struct bucket *bucket = &buckets[bucket_of(length)];
        bucket->rows++;
        bucket->longest = stl_max(bucket->longest, length);
    }
    return 0;
}

/* Lists the ids bucket by bucket. Each takes a random place among its bucket's earlier ids, and the
 * one that was there moves to the end. */
static void sort_rows(int64_t *sorted, struct bucket *buckets, const int64_t *lengths,
                      uint64_t rows, uint64_t key)
{
    uint64_t start = 0;
    for (struct bucket *bucket = buckets; bucket < buckets + BUCKETS; bucket++) {
        bucket->end = start;
        start += bucket->rows;
        bucket->rows = 0;
    }
    for (uint64_t row = 0; row < rows; row++) {
        struct bucket *bucket = &buckets[bucket_of((uint64_t)lengths[row])];
        const uint64_t last = bucket->end++;
        const uint64_t place = last - stl_scale(stl_derive(key, row), ++bucket->rows);
        sorted[last] = sorted[place];
        sorted[place] = (int64_t)row;
    }
}

/* Cuts the sorted list, and returns the number of batches. Unless `batches` is NULL, writes them
 * there in a random order. */
static uint64_t cut_batches(struct stl_range *batches, const struct bucket *buckets, uint64_t rows,
                            uint64_t max_items, uint64_t key)
{
    uint64_t count = 0;
    for (uint64_t first = 0, size; first < rows; first += size, count++) {
        while (buckets->end <= first)
            buckets++;
        size = stl_min(max_items / stl_max(buckets->longest, 1), rows - first);
        if (batches) {
            const uint64_t place = stl_scale(stl_derive(key, count), count + 1);
            batches[count] = batches[place];
            batches[place] = (struct stl_range){first, size};
        }
    }
    return count;
}

/* Returns the number of batches. */
static int64_t write_batches(int64_t *ids, int64_t *ends, const int64_t *sorted,
                             const struct bucket *buckets, uint64_t rows, uint64_t max_items,
                             uint64_t key, stl_error *err)
{
    const uint64_t count = cut_batches(NULL, buckets, rows, max_items, key);
    struct stl_range *batches = calloc(count + 1, sizeof *batches);
    if (!batches)
        return stl_fail_memory(err);
    cut_batches(batches, buckets, rows, max_items, key);
    for (uint64_t i = 0, written = 0; i < count; i++) {
        memcpy(ids + written, sorted + batches[i].first, batches[i].count * sizeof *ids);
        written += batches[i].count;
        ends[i] = (int64_t)written;
    }
    free(batches);
    return (int64_t)count;
}

int64_t stl_length_batches(int64_t *ids, int64_t *ends, const int64_t *lengths, uint64_t rows,
                           uint64_t max_items, uint64_t seed, uint64_t epoch, stl_error *err)
{
    if (!max_items)
        return stl_fail_value(err, "a batch must be allowed at least one item");
    if (!rows)
        return 0;
    if (!ids || !ends || !lengths)
        return stl_fail_value(err, "the ids, the ends or the lengths of the batches are NULL");
    struct bucket *buckets = calloc(BUCKETS, sizeof *buckets);
    int64_t *sorted = calloc(rows, sizeof *sorted);
    int64_t result = buckets && sorted ? count_rows(buckets, lengths, rows, max_items, err)
                                       : stl_fail_memory(err);
    if (result == 0) {
        const uint64_t key = stl_derive(stl_mix(seed), epoch);
        sort_rows(sorted, buckets, lengths, rows, stl_derive(key, 0));
        result =
            write_batches(ids, ends, sorted, buckets, rows, max_items, stl_derive(key, 1), err);
    }
    free(buckets);
    free(sorted);
    return result;
}
