#include "format/row_places.h"

#include <string.h>

#include "array/ragged.h"
#include "base/grow.h"

int stl_row_places_make_ragged(struct stl_row_places *places, uint64_t rows, stl_error *err)
{
    if (!STL_GROW(places->offsets, places->offset_capacity, rows + 1))
        return stl_fail_memory(err);
    places->offsets[0] = 0;
    places->rows = 0;
    return 0;
}

int stl_row_places_add_row(struct stl_row_places *places, uint64_t length, stl_error *err)
{
    if (!STL_GROW(places->offsets, places->offset_capacity, places->rows + 2))
        return stl_fail_memory(err);
    places->offsets[places->rows + 1] = stl_add_capped(stl_row_places_items(places), length);
    places->rows++;
    return 0;
}

int stl_row_places_add_batch(struct stl_row_places *places, struct stl_record_batch batch,
                             stl_error *err)
{
    if (!STL_GROW(places->batches, places->batch_capacity, places->batch_count + 1))
        return stl_fail_memory(err);
    places->batches[places->batch_count++] = batch;
    return 0;
}

void stl_row_places_clear(struct stl_row_places *places)
{
    free(places->offsets);
    free(places->batches);
    *places = (struct stl_row_places){0};
}

static int check_all_or_none_ragged(const struct stl_stored *files,
                                    const struct stl_row_places *places, size_t count,
                                    stl_error *err)
{
    for (size_t i = 1; i < count; i++)
        if (!places[i].offsets != !places->offsets)
            return stl_fail_value(
                err, "shards differ in row shape: %s has rows of any length, but %s does not",
                QUOTED(files[places->offsets ? 0 : i].source->name),
                QUOTED(files[places->offsets ? i : 0].source->name));
    for (size_t i = 1; i < count; i++)
        if (places[i].has_gaps != places->has_gaps)
            return stl_fail_value(err, "shards differ in format: %s spaces its rows unlike %s",
                                  QUOTED(files[i].source->name), QUOTED(files->source->name));
    return 0;
}

/* Replaces an array that has a shard for each file by one with a shard for each record batch. */
static int divide_into_batches(stl_array **array, const struct stl_row_places *places,
                               stl_error *err)
{
    const stl_array *whole = *array;
    size_t count = 0, files_with_batches = 0;
    for (size_t i = 0; i < whole->shard_count; i++) {
        count += stl_max(places[i].batch_count, 1);
        files_with_batches += places[i].batch_count > 0;
    }
    if (!files_with_batches)
        return 0;
    stl_array *divided = stl_array_copy_without_shards(whole, count);
    if (!divided)
        return stl_fail_memory(err);
    for (size_t i = 0; i < whole->shard_count; i++)
        for (size_t k = 0; k < stl_max(places[i].batch_count, 1); k++) {
            struct stl_shard *shard = &divided->shards[divided->shard_count++];
            *shard = whole->shards[i];
            stl_source_retain(shard->source);
            if (!places[i].batch_count)
                continue;
            shard->base = places[i].batches[k].offset;
            shard->rows = places[i].batches[k].items;
            shard->continues = k > 0;
        }
    stl_array_destroy(*array);
    *array = divided;
    return 0;
}

/* Makes the ragged array of `items`. The offsets of the first file are extended, and the others are
 * freed one by one, so that a large index is not in memory twice. */
static int join_ragged_rows(stl_array **out, const stl_array *items, struct stl_row_places *places,
                            size_t count, stl_error *err)
{
    size_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += places[i].rows;
    uint64_t *offsets = realloc(places->offsets, (rows + 1) * sizeof *offsets);
    if (!offsets)
        return stl_fail_memory(err);
    places->offsets = NULL;
    uint64_t *last = offsets + places->rows;
    for (size_t i = 1; i < count; i++) {
        for (size_t row = 1; row <= places[i].rows; row++)
            last[row] = *last + places[i].offsets[row];
        last += places[i].rows;
        stl_row_places_clear(&places[i]);
    }
    return stl_array_from_offsets(out, items, offsets, rows, err);
}

/* The length that all rows have, if the places allow making them dense. Otherwise 0. */
static uint64_t find_dense_length(const struct stl_row_places *places, size_t count)
{
    uint64_t length = 0;
    for (const struct stl_row_places *file = places; file < places + count; file++)
        for (size_t row = 0; row < file->rows; row++) {
            const uint64_t own = file->offsets[row + 1] - file->offsets[row];
            if (!file->may_be_dense || !own || (length && own != length))
                return 0;
            length = own;
        }
    return length;
}

static int join_dense_rows(stl_array **out, const stl_array *items, uint64_t length, stl_error *err)
{
    int64_t shape[STL_MAX_RANK + 1] = {(int64_t)(items->shape[0] / length), (int64_t)length};
    memcpy(shape + 2, items->shape + 1, (items->rank - 1) * sizeof *shape);
    return stl_array_reshape(out, items, shape, items->rank + 1, err);
}

static int join_rows(stl_array **out, const stl_array *items, struct stl_row_places *places,
                     size_t count, stl_error *err)
{
    const uint64_t length = find_dense_length(places, count);
    if (length)
        return join_dense_rows(out, items, length, err);
    if (!places->has_gaps)
        return join_ragged_rows(out, items, places, count, err);
    stl_array *all = NULL;
    int rc = join_ragged_rows(&all, items, places, count, err);
    if (rc == 0)
        rc = stl_array_slice(out, all, 0, 1, all->shape[0] / 2, 2, err);
    stl_array_destroy(all);
    return rc;
}

int stl_array_from_places(stl_array **out, const struct stl_stored *files,
                          struct stl_row_places *places, size_t count, stl_error *err)
{
    stl_array *items = NULL;
    int rc = check_all_or_none_ragged(files, places, count, err);
    if (rc < 0 || (rc = stl_array_from_stored(&items, files, count, err)) < 0)
        return rc;
    rc = divide_into_batches(&items, places, err);
    if (rc < 0 || !places->offsets)
        return stl_array_finish(out, items, rc, err);
    rc = join_rows(out, items, places, count, err);
    stl_array_destroy(items);
    return rc;
}
