/* What the stress test cannot show of ragged rows: that the caches really serve them, rows longer
 * than the ring, batches that are too large, and stl_array_split. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "lib/dataset.h"

#define DOCUMENTS 6000

/* Its rows of one byte are the items. */
static struct dataset items = {.rows = 12000000, .row_bytes = 1, .header = 80, .shards = 3};
static int64_t offsets[DOCUMENTS + 1];
static stl_array *documents;
static stl_error err;

static stl_array *ragged(const stl_array *values, const int64_t *ends, uint64_t rows)
{
    stl_array *array;
    TAP_MUST(stl_array_ragged(&array, values, ends, rows, &err), &err);
    return array;
}

/* Whether a batch has the bytes of the dataset that lie between the given offsets of its rows. */
static bool rows_are_right(stl_batch *batch, stl_device_kind device, const int64_t *ends)
{
    const uint64_t rows = stl_batch_rows(batch), count = stl_batch_items(batch, 0);
    int64_t *ids = device_read(device, stl_batch_ids(batch), rows * sizeof *ids);
    uint8_t *got = device_read(device, stl_batch_data(batch, 0), count);
    uint8_t *expected = must_allocate(count);
    uint64_t done = 0;
    for (uint64_t i = 0; i < rows; i++) {
        const uint64_t length = (uint64_t)(ends[ids[i] + 1] - ends[ids[i]]);
        if (done + length <= count)
            pattern_fill(expected + done, items.seed, (uint64_t)ends[ids[i]], length);
        done += length;
    }
    const bool right = done == count && !memcmp(got, expected, count);
    free(ids), free(got), free(expected);
    return right;
}

/* Takes an epoch, and checks its bytes unless `ends` is NULL. Returns what the statistics gained.
 */
static stl_loader_stats take_epoch(stl_loader *loader, const int64_t *ends, bool *right)
{
    const stl_loader_stats before = loader_stats(loader);
    TAP_MUST(stl_loader_begin_epoch(loader, &err), &err);
    stl_batch *batch;
    int rc;
    while ((rc = stl_loader_next(loader, &batch, NULL, -1, &err)) > 0) {
        *right &= !ends || rows_are_right(batch, before.device, ends);
        stl_batch_release(batch, NULL);
    }
    TAP_MUST(rc, &err);
    stl_loader_stats stats = loader_stats(loader);
    stats.rows -= before.rows;
    stats.gpu_hits -= before.gpu_hits;
    stats.host_hits -= before.host_hits;
    stats.bytes_delivered -= before.bytes_delivered;
    return stats;
}

/* The statistics of the first epoch that has `wanted` rows from a cache, or of the twentieth. */
static stl_loader_stats warm_epoch(stl_array *array, const int64_t *ends,
                                   stl_loader_options options, uint64_t wanted, bool *right)
{
    options.batch_size = 64;
    options.shuffle = STL_SHUFFLE_FULL;
    stl_loader *loader = loader_over(array, options);
    stl_loader_stats stats = {0};
    for (int i = 0; i < 20 && (options.gpu_memory ? stats.gpu_hits : stats.host_hits) < wanted; i++)
        stats = take_epoch(loader, ends, right);
    stl_loader_destroy(loader);
    return stats;
}

static void test_caches(stl_device_kind device)
{
    const char *name = device_name(device);
    bool right = true;
    stl_loader_options options = {.device = device, .memory = 18000000};
    stl_loader_stats stats = warm_epoch(documents, offsets, options, DOCUMENTS, &right);
    tap_equal(stats.host_hits, DOCUMENTS, "%s: documents that fit stay in memory", name);
    tap_equal(stats.bytes_delivered, (uint64_t)offsets[DOCUMENTS],
              "%s: and their bytes are counted", name);

    static int64_t ids[DOCUMENTS];
    for (int64_t i = 0; i < DOCUMENTS; i++)
        ids[i] = i * 997 % DOCUMENTS;
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, DOCUMENTS, 0};
    stl_array *shuffled;
    TAP_MUST(stl_array_take(&shuffled, documents, &buffer, &err), &err);
    tap_equal(warm_epoch(shuffled, NULL, options, DOCUMENTS, &right).host_hits, DOCUMENTS,
              "%s: in another order they fit the same budget", name);
    stl_array_destroy(shuffled);

    options.share = STL_SHARE_ALWAYS;
    tap_equal(warm_epoch(documents, offsets, options, DOCUMENTS, &right).host_hits, DOCUMENTS,
              "%s: so they do in a shared copy", name);
    options.share = STL_SHARE_NEVER;

    options.memory = 11000000;
    stats = warm_epoch(documents, offsets, options, DOCUMENTS / 2, &right);
    tap_ok(stats.host_hits >= DOCUMENTS / 2 && stats.memory_used <= options.memory,
           "%s: a smaller budget keeps %" PRIu64 " of them", name, stats.host_hits);
    if (device == STL_DEVICE_CUDA) {
        options.memory = options.gpu_memory = 30000000;
        tap_equal(warm_epoch(documents, offsets, options, DOCUMENTS, &right).gpu_hits, DOCUMENTS,
                  "with room on the GPU, they stay there");
    }
    tap_ok(right, "%s: every byte was right", name);
}

/* One of four ranks reads about a quarter of the data, in few requests. */
static void test_blocks(stl_array *array, const int64_t *ends, const char *name)
{
    stl_loader *loader = loader_over(array, (stl_loader_options){.device = STL_DEVICE_CPU,
                                                                 .batch_size = 16,
                                                                 .shuffle = STL_SHUFFLE_BLOCK,
                                                                 .block_bytes = 200000,
                                                                 .world_size = 4,
                                                                 .io = STL_IO_PREAD});
    bool right = true;
    const stl_loader_stats stats = take_epoch(loader, ends, &right);
    tap_ok(right && stats.bytes_read < items.rows / 2 && stats.read_requests < DOCUMENTS / 30,
           "the block shuffle reads a rank's %s once: %" PRIu64 " bytes in %" PRIu64 " requests",
           name, stats.bytes_read, stats.read_requests);
    stl_loader_destroy(loader);
}

static void test_long_rows(void)
{
    const int64_t ends[] = {5, 9, 9000001, 9000001, 11000000};
    stl_array *array = ragged(items.array, ends, 4);
    bool right = true;
    stl_loader *loader = loader_over(
        array, (stl_loader_options){.device = STL_DEVICE_CUDA, .batch_size = 3, .memory = 1500000});
    const stl_loader_stats stats = take_epoch(loader, ends, &right);
    tap_ok(right && stats.rows == 4, "a row six times the budget reaches the GPU");
    stl_loader_destroy(loader);
    stl_array_destroy(array);
}

static int first_batch(stl_array *array, stl_loader_options options, int64_t *ids, uint64_t count)
{
    stl_loader *loader = loader_over(array, options);
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, count, 0};
    TAP_MUST(stl_loader_submit(loader, &buffer, STL_NO_STREAM, &err), &err);
    stl_batch *batch;
    const int rc = stl_loader_next(loader, &batch, NULL, -1, &err);
    stl_batch_release(batch, NULL);
    stl_loader_destroy(loader);
    return rc;
}

static void test_large_batches(void)
{
    static int64_t zeros[DOCUMENTS];
    stl_array *array = ragged(items.array, (int64_t[]){0, 1000000}, 1);
    const stl_loader_options options = {.device = STL_DEVICE_CPU, .memory = 8 << 20};
    tap_fails(first_batch(array, options, zeros, 20), &err, STL_ERROR_VALUE,
              "20 rows|1000000 items|19.1 MiB|8.0 MiB", "a batch beyond the budget is refused");
    tap_fails(first_batch(array, options, zeros, 2148), &err, STL_ERROR_VALUE,
              "2148 rows|2148000000 items|int32", "so is one beyond int32 offsets");
    stl_array_destroy(array);
}

/* Compares the lengths with a search of the dataset's bytes. */
static void test_split(const stl_array *tokens, uint64_t first, stl_split_side side,
                       const char *name)
{
    const uint64_t count = items.rows - first, shard_rows = items.rows / items.shards;
    uint8_t *bytes = must_allocate(count);
    pattern_fill(bytes, items.seed, first, count);
    stl_array *split;
    TAP_MUST(stl_array_split(&split, tokens, 7, side, &err), &err);
    const uint64_t rows = stl_array_rows(split);
    int64_t *lengths = must_allocate(rows * sizeof *lengths);
    TAP_MUST(stl_array_lengths(split, lengths, &err), &err);
    uint64_t row = 0, start = 0;
    bool right = true;
    for (uint64_t end = 1; end <= count; end++)
        if ((first + end) % shard_rows == 0 ||
            bytes[side == STL_SPLIT_AFTER ? end - 1 : end] == 7) {
            right = right && row < rows && (uint64_t)lengths[row] == end - start;
            start = end;
            row++;
        }
    tap_ok(right && row == rows, "%s: %" PRIu64 " documents", name, rows);
    stl_array_destroy(split);
    free(lengths), free(bytes);
}

static void test_splits(void)
{
    stl_array *tokens, *tail, *wide, *none;
    TAP_MUST(stl_array_select(&tokens, items.array, 1, 0, &err), &err);
    TAP_MUST(stl_array_slice(&tail, tokens, 0, 5000001, items.rows - 5000001, 1, &err), &err);
    TAP_MUST(stl_array_astype(&wide, tail, STL_INT32, &err), &err);
    test_split(tokens, 0, STL_SPLIT_AFTER, "split after a token");
    test_split(wide, 5000001, STL_SPLIT_BEFORE, "split a converted slice before a token");
    tap_fails(stl_array_split(&none, tokens, 256, STL_SPLIT_AFTER, &err), &err, STL_ERROR_VALUE,
              "256|uint8", "a token beyond the dtype is refused");
    tap_fails(stl_array_split(&none, items.array, 7, STL_SPLIT_AFTER, &err), &err, STL_ERROR_VALUE,
              "one axis", "so is an array of two axes");
    stl_array_destroy(tokens), stl_array_destroy(tail), stl_array_destroy(wide);
}

int main(void)
{
    gpu_open();
    dataset_write(&items);
    uint64_t random = 1;
    for (size_t i = 1; i <= DOCUMENTS; i++)
        offsets[i] = (int64_t)stl_min((uint64_t)offsets[i - 1] + 1 + random_below(&random, 3900),
                                      items.rows);
    documents = ragged(items.array, offsets, DOCUMENTS);
    FOR_EACH_DEVICE (device)
        test_caches(device);

    const stl_pad_options options = {sizeof options, .length = 4096};
    stl_array *packed;
    TAP_MUST(stl_array_pack(&packed, documents, &options, &err), &err);
    test_blocks(documents, offsets, "documents");
    test_blocks(packed, NULL, "packed rows");
    test_long_rows();
    test_large_batches();
    test_splits();
    stl_array_destroy(packed);
    stl_array_destroy(documents);
    dataset_remove(&items);
    return tap_done();
}
