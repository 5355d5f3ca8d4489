/* Makes spanned arrays, and ragged ones from offsets, and answers questions about them. */
#include "array/ragged.h"

#include <stdlib.h>
#include <string.h>

#include "array/image.h"
#include "array/parts.h"
#include "base/error.h"
#include "base/math.h"

/* Listing rows recurses, with about 4 KiB of stack at each level. */
#define MOST_NESTED_VIEWS 32

/* Makes the map from the array's ids to the rows of its values' parts. */
static bool map_items(stl_array *array)
{
    struct stl_id_map *reach = array->sequences->reach, *parts = array->values->map;
    array->item_map = parts ? stl_id_map_chain(reach, parts) : stl_id_map_retain(reach);
    return array->item_map != NULL;
}

static int set_shape(stl_array *array, stl_error *err)
{
    const stl_array *model = array->values;
    array->rank = model->rank + 1;
    array->shape[0] = array->sequences->rows;
    array->shape[1] = array->form.width;
    memcpy(array->shape + 2, model->shape + 1, (model->rank - 1) * sizeof *array->shape);
    const uint64_t width = array->form.width == STL_ANY_LENGTH ? 1 : array->form.width;
    if (stl_mul_capped(width, stl_array_row_bytes(model)) > INT64_MAX)
        return stl_fail_value(err, "the shape %s is too large", SHAPE(array->shape, array->rank));
    return 0;
}

int stl_spanned_make(stl_array **out, struct stl_spanned_parts parts, stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the array: `out` is NULL");
    if (parts.values->rank == STL_MAX_RANK)
        return stl_fail_value(err, "the array would have more than %d axes", STL_MAX_RANK);
    if (stl_max(parts.sequences->depth, parts.sequences->reach->depth / 2) > MOST_NESTED_VIEWS)
        return stl_fail_value(err,
                              "more than %d choices of rows or items are nested in one another: "
                              "concatenate all the arrays in one call",
                              MOST_NESTED_VIEWS);
    stl_array *array = calloc(1, sizeof *array);
    if (!array)
        return stl_fail_memory(err);
    array->sequences = stl_sequences_retain(parts.sequences);
    array->form = parts.form;
    int rc = stl_array_copy(&array->values, parts.values, err);
    if (rc == 0 && parts.filling)
        rc = stl_array_copy(&array->filling, parts.filling, err);
    if (rc == 0)
        rc = map_items(array) ? set_shape(array, err) : stl_fail_memory(err);
    if (rc < 0)
        stl_array_destroy(array);
    else
        *out = array;
    return rc;
}

int stl_spanned_make_with(stl_array **out, struct stl_spanned_parts parts,
                          struct stl_sequences *sequences, stl_error *err)
{
    parts.sequences = sequences;
    const int rc = sequences ? stl_spanned_make(out, parts, err) : stl_fail_memory(err);
    stl_sequences_release(sequences);
    return rc;
}

/* The items of a span must follow each other in the file, at least for long stretches. */
static int check_values(const stl_array *values, stl_error *err)
{
    int rc = stl_array_check_given(values, err);
    if (rc < 0)
        return rc;
    if (values->sequences)
        return stl_fail_value(err, "the values of a ragged array cannot themselves be ragged, "
                                   "padded or packed: flatten them first");
    if (values->image)
        return stl_image_refuse("a ragged array", err);
    if (values->map && !stl_id_map_consists_of_ranges(values->map))
        return stl_fail_value(err, "the values of a ragged array cannot be chosen by ids, a mask, "
                                   "a step or a random split: make the ragged array first, and "
                                   "then choose among its rows");
    return 0;
}

static int check_offsets(const stl_array *values, const uint64_t *offsets, uint64_t rows,
                         stl_error *err)
{
    if (offsets[0] > values->shape[0])
        return stl_fail_value(err, "the first offset is %" PRId64 ", but %s has %" PRIu64 " values",
                              (int64_t)offsets[0], QUOTED(stl_array_name(values)),
                              values->shape[0]);
    for (uint64_t row = 0; row < rows; row++) {
        const int64_t start = (int64_t)offsets[row], end = (int64_t)offsets[row + 1];
        if (end < start)
            return stl_fail_value(err,
                                  "the offsets into %s run backwards: row %" PRIu64
                                  " begins at %" PRId64 " and ends at %" PRId64,
                                  QUOTED(stl_array_name(values)), row, start, end);
        if ((uint64_t)end > values->shape[0])
            return stl_fail_value(err,
                                  "row %" PRIu64 " ends at the offset %" PRId64
                                  ", but %s has %" PRIu64 " values",
                                  row, end, QUOTED(stl_array_name(values)), values->shape[0]);
    }
    return 0;
}

int stl_array_from_offsets(stl_array **out, const stl_array *values, uint64_t *offsets,
                           uint64_t rows, stl_error *err)
{
    int rc = check_values(values, err);
    if (rc < 0 || (rc = check_offsets(values, offsets, rows, err)) < 0) {
        free(offsets);
        return rc;
    }
    const struct stl_spanned_parts parts = {.values = values, .form.width = STL_ANY_LENGTH};
    return stl_spanned_make_with(out, parts, stl_sequences_from_offsets(offsets, rows), err);
}

int stl_array_ragged(stl_array **out, const stl_array *values, const int64_t *offsets,
                     uint64_t rows, stl_error *err)
{
    if (!offsets || rows >= INT64_MAX / sizeof *offsets)
        return stl_fail_value(err, "there are no offsets of %" PRIu64 " rows at %p", rows,
                              (const void *)offsets);
    uint64_t *copy = malloc((rows + 1) * sizeof *copy);
    if (!copy)
        return stl_fail_memory(err);
    memcpy(copy, offsets, (rows + 1) * sizeof *copy);
    return stl_array_from_offsets(out, values, copy, rows, err);
}

int stl_array_is_ragged(const stl_array *array)
{
    return array->sequences && !array->filling;
}

int stl_array_check_ragged(const stl_array *array, const char *view, stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0 || stl_array_is_ragged(array))
        return rc;
    return stl_fail_value(err,
                          "%s needs a ragged array, but this one, from %s, is dense with %s %s",
                          view, QUOTED(stl_array_name(array)),
                          array->sequences ? "padded or packed rows and the shape" : "the shape",
                          SHAPE(array->shape, array->rank));
}

size_t stl_values_locate(const stl_array *values, uint64_t *item, uint64_t *count)
{
    if (!values->map)
        return 0;
    const struct stl_range rows = stl_id_map_range_from(values->map, *item);
    *item = rows.first;
    const size_t part = stl_array_find_part(values, item);
    *count = stl_min(*count, stl_min(rows.count, values->parts[part]->shape[0] - *item));
    return part;
}

int stl_array_lengths(const stl_array *array, int64_t *lengths, stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0)
        return rc;
    if (!array->sequences)
        return stl_array_check_ragged(array, "lengths", err);
    if (!lengths && array->shape[0])
        return stl_fail_value(err, "there is nowhere to write the lengths: they are NULL");
    struct stl_span_list list = {0};
    for (uint64_t first = 0; rc == 0 && first < array->shape[0]; first += list.rows) {
        rc = stl_sequences_list_from(array->sequences, first, &list) ? 0 : stl_fail_memory(err);
        for (size_t i = 0; rc == 0 && i < list.rows; i++)
            lengths[first + i] =
                (int64_t)stl_place_row(&array->form, stl_span_list_row_items(&list, i), 0).items;
    }
    stl_span_list_clear(&list);
    return rc;
}
