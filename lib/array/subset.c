/* Views that choose rows one by one: by ids, by a mask, or at random. */
#include <stdlib.h>

#include "array/parts.h"
#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "random.h"

/* Keeps a split from sharing its random numbers with a shuffle that has the same seed. */
#define SPLIT_KEY_SALT UINT64_C(0x73706c6974)

/* Makes the array of the given rows of `array`. Takes over `ids`, which came from malloc. */
static int choose_listed(stl_array **out, const stl_array *array, uint64_t *ids, uint64_t count,
                         stl_error *err)
{
    if (!count) {
        free(ids);
        return stl_array_slice(out, array, 0, 0, 0, 1, err);
    }
    if (array->map)
        stl_id_map_apply(array->map, ids, count);
    const uint64_t step = array->map ? array->map->step : 1;
    return stl_array_with_map(out, array, stl_id_map_from_list(ids, count, step), err);
}

int stl_array_take(stl_array **out, const stl_array *array, const stl_buffer *given, stl_error *err)
{
    stl_buffer buffer;
    int rc = stl_array_check_given(array, err);
    if (rc < 0 || (rc = stl_ids_describe(&buffer, given, err)) < 0)
        return rc;
    if (buffer.on_device)
        return stl_fail_value(err, "the ids of the rows to take must be in host memory");
    uint64_t *ids = malloc((buffer.count + 1) * sizeof *ids);
    if (!ids)
        return stl_fail_memory(err);
    const uint64_t rows = array->shape[0];
    for (uint64_t i = 0; i < buffer.count; i++) {
        const int64_t id = buffer.dtype == STL_INT32 ? ((const int32_t *)buffer.data)[i]
                                                     : ((const int64_t *)buffer.data)[i];
        ids[i] = (uint64_t)id + (id < 0 ? rows : 0);
        if (ids[i] >= rows) {
            free(ids);
            return stl_fail_id(err, id, i, rows);
        }
    }
    return choose_listed(out, array, ids, buffer.count, err);
}

int stl_array_filter(stl_array **out, const stl_array *array, const uint8_t *mask, uint64_t count,
                     stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0)
        return rc;
    if (count != array->shape[0])
        return stl_fail_index(
            err, "the mask has %" PRIu64 " entries, but the array has %" PRIu64 " rows", count,
            array->shape[0]);
    if (count && !mask)
        return stl_fail_value(err, "the mask is NULL");
    uint64_t kept = 0;
    for (uint64_t row = 0; row < count; row++)
        kept += mask[row] != 0;
    uint64_t *ids = malloc((kept + 1) * sizeof *ids);
    if (!ids)
        return stl_fail_memory(err);
    for (uint64_t row = 0, next = 0; row < count && next < kept; row++) {
        ids[next] = row;
        next += mask[row] != 0;
    }
    return choose_listed(out, array, ids, kept, err);
}

static uint64_t sum_of(const uint64_t *sizes, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = stl_add_capped(sum, sizes[i]);
    return sum;
}

/* Replaces `*map`, which may be NULL for the identity, by one side of a random split of its ids.
 * Returns false if memory runs out. */
static bool keep_one_side(struct stl_id_map **map, uint64_t rows, uint64_t first_count,
                          uint64_t key, bool second_side)
{
    struct stl_id_map *side = stl_id_map_from_split(rows, first_count, key, second_side);
    struct stl_id_map *whole = *map;
    *map = side && whole ? stl_id_map_chain(side, whole) : stl_id_map_retain(side);
    stl_id_map_release(side);
    stl_id_map_release(whole);
    return *map != NULL;
}

/* Divides the list of sizes in half, splits the rows to match, and goes on with the half that holds
 * the wanted part until only that is left. */
static int choose_random_part(stl_array **out, const stl_array *array, const uint64_t *sizes,
                              size_t count, size_t part, uint64_t key, stl_error *err)
{
    struct stl_id_map *map = stl_id_map_retain(array->map);
    while (count > 1) {
        const size_t half = count / 2;
        const bool second_side = part >= half;
        const uint64_t rows = sum_of(sizes, count), first_count = sum_of(sizes, half);
        if (first_count && first_count < rows &&
            !keep_one_side(&map, rows, first_count, stl_derive(key, 0), second_side))
            return stl_fail_memory(err);
        key = stl_derive(key, 1 + second_side);
        sizes += second_side ? half : 0;
        part -= second_side ? half : 0;
        count = second_side ? count - half : half;
    }
    return stl_array_with_map(out, array, map, err);
}

int stl_array_random_split(stl_array **out, const stl_array *array, const uint64_t *sizes,
                           size_t count, size_t part, uint64_t seed, stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0)
        return rc;
    if (!sizes || part >= count)
        return stl_fail_value(err, "a split into %zu parts has no part %zu", sizes ? count : 0,
                              part);
    const uint64_t rows = array->shape[0];
    if (sum_of(sizes, count) != rows)
        return stl_fail_value(
            err, "the sizes of the split add up to %" PRIu64 ", but there are %" PRIu64 " rows",
            sum_of(sizes, count), rows);
    if (!sizes[part] || sizes[part] == rows)
        return stl_array_slice(out, array, 0, 0, sizes[part], 1, err);
    return choose_random_part(out, array, sizes, count, part, stl_mix(seed ^ SPLIT_KEY_SALT), err);
}
