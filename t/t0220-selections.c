/* Selections as functions: covers hold their rows, and random splits are fair. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "array/track.h"
#include "lib/sample.h"

static stl_error err;

/* An array of any length that takes no memory. */
static stl_array *endless_array(uint64_t rows)
{
    static const uint8_t byte;
    const stl_memory_options options = {.size = sizeof options,
                                        .dtype = STL_UINT8,
                                        .shape = &rows,
                                        .strides = &(int64_t){0},
                                        .rank = 1};
    stl_array *array;
    TAP_MUST(stl_array_from_memory(&array, &byte, &options, &err), &err);
    return array;
}

static stl_array *split_part(uint64_t rows, const uint64_t *sizes, size_t count, size_t part,
                             uint64_t seed)
{
    stl_array *whole = endless_array(rows), *array;
    TAP_MUST(stl_array_random_split(&array, whole, sizes, count, part, seed, &err), &err);
    stl_array_destroy(whole);
    return array;
}

static uint64_t *list_rows(const struct stl_selection *selection, struct stl_range ids)
{
    uint64_t *rows = must_allocate(ids.count * sizeof *rows);
    for (uint64_t i = 0; i < ids.count; i++)
        rows[i] = ids.first + i;
    stl_selection_apply(selection, rows, ids.count, rows);
    return rows;
}

static uint64_t *list_rows_of(const stl_array *array, struct stl_range ids)
{
    return list_rows(&(struct stl_selection){array->map, {0, array->parts[0]->shape[0]}, false},
                     ids);
}

/* The cover must be sorted, have wider gaps than `gap`, and hold each row. With no gap, it may hold
 * nothing else. */
static bool cover_is_right(const struct stl_track *track, struct stl_range ids, uint64_t gap)
{
    const uint64_t track_rows = track->array->shape[0];
    struct stl_range *ranges;
    size_t count;
    TAP_MUST(stl_selection_cover(track->selection, &ids, 1, gap, &ranges, &count, &err), &err);
    uint8_t *marks = must_allocate(track_rows);
    uint64_t *rows = list_rows(track->selection, ids);
    bool right = true;
    for (size_t i = 0; i < count && right; i++) {
        right = ranges[i].count && ranges[i].first + ranges[i].count <= track_rows &&
                (!i || ranges[i].first > ranges[i - 1].first + ranges[i - 1].count + gap);
        memset(marks + ranges[i].first, 1, right ? ranges[i].count : 0);
    }
    for (uint64_t i = 0; i < ids.count && right; i++)
        if (rows[i] != STL_NO_ROW && (right = marks[rows[i]]))
            marks[rows[i]] = 2;
    right = right && (gap || !memchr(marks, 1, track_rows));
    free(ranges);
    free(marks);
    free(rows);
    return right;
}

static void test_covers(void)
{
    uint64_t random = 1, covers = 0, wrong = 0;
    for (int run = 0; run < 150; run++) {
        struct sample sample;
        sample_draw(&sample, &random, false);
        struct stl_track *tracks;
        struct stl_output *outputs;
        size_t track_count, output_count;
        TAP_MUST(stl_tracks_build(&sample.fields[0].array, 1, &tracks, &track_count, &outputs,
                                  &output_count, &err),
                 &err);
        for (size_t i = 0; i < 20 * track_count && tracks->selection; i++, covers++) {
            const uint64_t count =
                i < track_count ? sample.rows : random_size(&random, sample.rows);
            const struct stl_range ids = {random_below(&random, sample.rows - count + 1), count};
            const uint64_t gap = one_in(&random, 2) ? 0 : random_size(&random, 100);
            if (!cover_is_right(&tracks[i % track_count], ids, gap) && !wrong++)
                tap_note("%s", sample.story);
        }
        stl_tracks_destroy(tracks, track_count);
        free(outputs);
        sample_clear(&sample);
    }
    tap_ok(covers > 1000 && !wrong, "%d covers of random choices hold their rows", (int)covers);
}

static void test_density(void)
{
    stl_array *array = split_part(1000000, (uint64_t[]){250000, 750000}, 2, 0, 1);
    const struct stl_selection selection = {array->map, {0, 1000000}, false};
    const struct stl_selection_density joined = stl_selection_measure(&selection, 200);
    const struct stl_selection_density apart = stl_selection_measure(&selection, 0);
    tap_ok(joined.share == 1 && fabs(joined.rows_per_id - 4) < 0.3 && joined.ranges_per_id == 0 &&
               apart.rows_per_id == 1 && fabs(apart.ranges_per_id - 0.75) < 0.05,
           "a quarter of the rows spans %.2f rows for each id, or begins %.2f ranges",
           joined.rows_per_id, apart.ranges_per_id);
    stl_array_destroy(array);
}

/* Over many seeds, each row must be in each part about as often as a binomial count would say. */
static void test_fairness(const uint64_t sizes[3], uint64_t seeds)
{
    const uint64_t rows = sizes[0] + sizes[1] + sizes[2];
    uint32_t *counts = must_allocate(rows * sizeof *counts);
    double worst = 0, squares = 0;
    for (size_t part = 0; part < 3; part++) {
        memset(counts, 0, rows * sizeof *counts);
        for (uint64_t seed = 0; seed < seeds; seed++) {
            stl_array *array = split_part(rows, sizes, 3, part, seed);
            uint64_t *members = list_rows_of(array, (struct stl_range){0, sizes[part]});
            for (uint64_t i = 0; i < sizes[part]; i++)
                counts[members[i]]++;
            free(members);
            stl_array_destroy(array);
        }
        const double share = (double)sizes[part] / (double)rows, mean = share * (double)seeds;
        for (uint64_t row = 0; row < rows; row++) {
            const double z = (counts[row] - mean) / sqrt(mean * (1 - share));
            worst = fmax(worst, fabs(z));
            squares += z * z / (double)(3 * rows);
        }
    }
    free(counts);
    tap_ok(worst < 5 && squares < 1 + 5 * sqrt(2 / (double)rows),
           "a split into %d, %d and %d favours no row (largest z %.1f, mean square %.2f)",
           (int)sizes[0], (int)sizes[1], (int)sizes[2], worst, squares);
}

/* Both sides ascend, so around the smaller side's row r with id i, the larger side's ids r - i - 1
 * and r - i must lie on either side of r. */
static void test_huge_splits(void)
{
    uint64_t random = 2;
    bool right = true;
    for (int run = 0; run < 300; run++) {
        const uint64_t rows = run % 2 ? INT64_MAX : 100 + random_size(&random, INT64_MAX / 2);
        const uint64_t few = random_size(&random, rows / 2), sizes[] = {few, rows - few};
        stl_array *small = split_part(rows, sizes, 2, 0, random);
        stl_array *large = split_part(rows, sizes, 2, 1, random);
        const uint64_t id = run % 3 ? random_below(&random, few) : few - 1;
        uint64_t *row = list_rows_of(small, (struct stl_range){id, 1});
        const uint64_t below = *row - id;
        uint64_t *before = list_rows_of(large, (struct stl_range){below - 1, below > 0});
        uint64_t *after = list_rows_of(large, (struct stl_range){below, below < sizes[1]});
        right = right && *row < rows && below <= sizes[1] && (!below || *before < *row) &&
                (below == sizes[1] || (*after > *row && *after < rows));
        free(row);
        free(before);
        free(after);
        stl_array_destroy(small);
        stl_array_destroy(large);
    }
    tap_ok(right, "the two sides of a split of up to 2^63 rows fit together");
}

static void test_shards_and_limits(void)
{
    stl_array *small = endless_array(3), *large = endless_array(INT64_MAX), *joined, *subset;
    const stl_buffer ids = {sizeof ids, STL_INT32, (int32_t[]){-1, 0}, 2, 0};
    TAP_MUST(stl_array_concatenate(&joined, (stl_array *[]){small, small}, 2, &err), &err);
    TAP_MUST(stl_array_take(&subset, joined, &ids, &err), &err);
    stl_shard_info plain = {.size = sizeof plain}, chosen = plain;
    tap_ok(stl_array_shard(joined, 1, &plain) && plain.rows == 3 && !plain.rows_are_chosen &&
               stl_array_shard(subset, 1, &chosen) && chosen.rows == 3 && chosen.rows_are_chosen &&
               !stl_array_shard(subset, 2, &chosen),
           "a subset lists the shards that it chooses from");
    stl_array *none;
    tap_fails(stl_array_concatenate(&none, (stl_array *[]){small, large}, 2, &err), &err,
              STL_ERROR_VALUE, "too many rows", "a concatenation of more than 2^63 rows");
    tap_fails(stl_array_concatenate(&none, (stl_array *[]){small, NULL}, 2, &err), &err,
              STL_ERROR_VALUE, "array 1 is NULL", "a NULL among the arrays");
    tap_fails(stl_array_random_split(&none, small, (uint64_t[]){1, 2}, 2, 2, 0, &err), &err,
              STL_ERROR_VALUE, "no part 2", "a part that the split lacks");
    tap_fails(stl_array_take(NULL, small, &ids, &err), &err, STL_ERROR_VALUE, "`out` is NULL",
              "nowhere to return a subset");

    int rc = 0;
    for (stl_array *next = NULL; rc == 0 && stl_array_rows(large) > 1000; large = next) {
        rc = stl_array_random_split(&next, large, (uint64_t[]){1, stl_array_rows(large) - 1}, 2, 1,
                                    0, &err);
        stl_array_destroy(large);
    }
    tap_fails(rc, &err, STL_ERROR_VALUE, "more than 32|nested", "splits of splits without end");
    stl_array_destroy(small);
    stl_array_destroy(joined);
    stl_array_destroy(subset);
}

int main(void)
{
    test_covers();
    test_density();
    test_fairness((uint64_t[]){2, 2, 1}, 6000);
    test_fairness((uint64_t[]){460, 83, 19}, 1000);
    test_fairness((uint64_t[]){3, 295, 2}, 6000);
    test_huge_splits();
    test_shards_and_limits();
    return tap_done();
}
