#include "array/parts.h"

#include <stdlib.h>
#include <string.h>

#include "array/image.h"
#include "array/ragged.h"
#include "base/error.h"

/* Applying a map recurses, with about 20 KiB of stack at each level. */
#define MAX_MAP_DEPTH 32

/* The plain array, or the one that chooses its rows, which has the parts of `array`. */
static const stl_array *holder_of_parts(const stl_array *array)
{
    array = stl_array_innermost(array);
    return array->values ? array->values : array;
}

size_t stl_array_part_count(const stl_array *array)
{
    array = holder_of_parts(array);
    return array->map ? array->part_count : 1;
}

const stl_array *stl_array_part(const stl_array *array, size_t index)
{
    array = holder_of_parts(array);
    return array->map ? array->parts[index] : array;
}

void stl_parts_destroy(stl_array **parts, size_t count)
{
    for (size_t i = 0; parts && i < count; i++)
        stl_array_destroy(parts[i]);
    free(parts);
}

size_t stl_array_find_part(const stl_array *array, uint64_t *row)
{
    size_t index = 0;
    for (; *row >= array->parts[index]->shape[0]; index++)
        *row -= array->parts[index]->shape[0];
    return index;
}

int stl_array_from_segment(stl_array **out, const stl_array *array, struct stl_id_segment segment,
                           stl_error *err)
{
    const size_t index = stl_array_find_part(array, &segment.start);
    return stl_array_slice(out, array->parts[index], 0, segment.start, segment.count,
                           segment.count > 1 ? (int64_t)segment.step : 1, err);
}

/* Returns the array through `out`, or a plain array of the same rows if there is one. */
static int simplify(stl_array **out, stl_array *array, stl_error *err)
{
    struct stl_id_map *map = array->map;
    int rc = 0;
    if (!map->count)
        rc = stl_array_slice(out, array->parts[0], 0, 0, 0, 1, err);
    else if (stl_id_map_segment_count(map) == 1 && !stl_id_map_segment(map, 0).inner)
        rc = stl_array_from_segment(out, array, stl_id_map_segment(map, 0), err);
    else if (map->depth > MAX_MAP_DEPTH)
        rc = stl_fail_value(err,
                            "more than %d choices of rows are nested in one another: concatenate "
                            "all the arrays in one call",
                            MAX_MAP_DEPTH);
    else
        return stl_array_finish(out, array, 0, err);
    stl_array_destroy(array);
    return rc;
}

int stl_array_from_parts(stl_array **out, stl_array **parts, size_t count, struct stl_id_map *map,
                         stl_error *err)
{
    bool complete = parts && map;
    for (size_t i = 0; complete && i < count; i++)
        complete = parts[i] != NULL;
    stl_array *array = complete ? calloc(1, sizeof *array) : NULL;
    if (!array) {
        stl_parts_destroy(parts, count);
        stl_id_map_release(map);
        return stl_fail_memory(err);
    }
    array->map = map;
    array->parts = parts;
    array->part_count = count;
    array->rank = parts[0]->rank;
    memcpy(array->shape, parts[0]->shape, sizeof array->shape);
    return simplify(out, array, err);
}

int stl_array_with_map(stl_array **out, const stl_array *array, struct stl_id_map *map,
                       stl_error *err)
{
    if (array->image)
        return stl_image_with_map(out, array, map, err);
    if (array->sequences)
        return stl_spanned_with_map(out, array, map, err);
    const size_t count = stl_array_part_count(array);
    stl_array **parts = calloc(count, sizeof(stl_array *));
    for (size_t i = 0; parts && i < count; i++)
        stl_array_copy(&parts[i], stl_array_part(array, i), NULL); /* a failure leaves NULL */
    return stl_array_from_parts(out, parts, count, map, err);
}
