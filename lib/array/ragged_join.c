/* Concatenates spanned arrays: their values are joined, and so are their sequences. */
#include <stdlib.h>

#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"

/* Arrays with the same values share one copy of them. It is looked for among this many earlier
 * values, so that the time does not grow with the square of the count. */
#define RECENT_VALUES 256

/* The filling as it arrives in a batch. Returns false if it is normalised on the way. */
static bool find_final_fill(const stl_array *array, struct stl_bits *bits)
{
    const stl_array *filling = array->filling;
    stl_dtype dtype = filling->stored_dtype;
    *bits = (struct stl_bits){array->form.fill, 0};
    for (uint32_t i = 0; i < filling->conversion_count; dtype = filling->conversions[i++].dtype) {
        if (filling->conversions[i].kind == STL_STEP_NORMALIZE)
            return false;
        if (filling->conversions[i].kind == STL_STEP_CAST)
            *bits = stl_element_cast(*bits, dtype, filling->conversions[i].dtype);
    }
    return true;
}

static bool are_filled_alike(const stl_array *a, const stl_array *b)
{
    if (a->form.fill == b->form.fill && stl_arrays_differ_only_in_shards(a->filling, b->filling))
        return true;
    struct stl_bits x, y;
    return !a->form.companion && find_final_fill(a, &x) && find_final_fill(b, &y) &&
           x.low == y.low && x.high == y.high;
}

/* What keeps `array` from taking the form of `model`, or NULL. */
static const char *find_difference(const stl_array *model, const stl_array *array)
{
    const struct stl_row_form *a = &model->form, *b = &array->form;
    if (!model->filling || !array->filling)
        return model->filling || array->filling ? "only one of them is padded" : NULL;
    if (a->companion != b->companion)
        return "they are not the same kind of mask, positions or segments";
    if (a->length != b->length || a->multiple != b->multiple || a->skip != b->skip)
        return "they were padded to other lengths, or sliced differently";
    if (b->is_full && !b->companion)
        return NULL;
    if (a->fills_left != b->fills_left)
        return "they are filled on different sides";
    return are_filled_alike(model, array) ? NULL : "they are filled with different values";
}

/* Makes a spanned array of the same rows as a dense array that is not one. */
static int make_spanned(stl_array **out, const stl_array *dense, stl_error *err)
{
    int64_t shape[STL_MAX_RANK] = {-1};
    for (uint32_t axis = 2; axis < dense->rank; axis++)
        shape[axis - 1] = (int64_t)dense->shape[axis];
    const size_t count = stl_array_part_count(dense);
    stl_array **parts = calloc(count, sizeof(stl_array *)), *values = NULL, *rows = NULL;
    int rc = parts ? 0 : stl_fail_memory(err);
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = stl_array_reshape(&parts[i], stl_array_part(dense, i), shape, dense->rank - 1, err);
    if (rc == 0)
        rc = stl_array_concatenate(&values, parts, count, err);
    const uint64_t length = dense->shape[1];
    if (rc == 0)
        rc = stl_spanned_windows(dense->map ? &rows : out, values,
                                 values->shape[0] / stl_max(length, 1), length, length, err);
    if (rc == 0 && dense->map)
        rc = stl_spanned_with_map(out, rows, stl_id_map_retain(dense->map), err);
    stl_parts_destroy(parts, count);
    stl_array_destroy(values);
    stl_array_destroy(rows);
    return rc;
}

static bool are_same_values(const stl_array *a, const stl_array *b)
{
    if (!stl_id_map_equal(a->map, b->map) || stl_array_part_count(a) != stl_array_part_count(b))
        return false;
    for (size_t i = 0; i < stl_array_part_count(a); i++) {
        const stl_array *x = stl_array_part(a, i), *y = stl_array_part(b, i);
        int64_t distance;
        if (!stl_arrays_differ_only_in_shards(x, y) || !stl_array_runs_alongside(x, y, &distance) ||
            distance)
            return false;
    }
    return true;
}

/* Lists with an entry for each array. */
struct join {
    stl_array **converted; /* owned; NULL for an array that was spanned already */
    struct stl_sequences **sequences;
    uint64_t *bases; /* where its values begin among all */

    stl_array **values; /* the distinct ones */
    uint64_t *value_bases;
    size_t value_count;
};

/* Returns where these values begin, and adds them to the list if they are new. */
static uint64_t place_values(struct join *join, stl_array *values)
{
    const size_t count = join->value_count;
    for (size_t i = stl_sub_capped(count, RECENT_VALUES); i < count; i++)
        if (are_same_values(join->values[i], values))
            return join->value_bases[i];
    join->values[join->value_count++] = values;
    join->value_bases[count] =
        count ? join->value_bases[count - 1] + join->values[count - 1]->shape[0] : 0;
    return join->value_bases[count];
}

/* The index of the array whose form the result takes: one whose filling matters, if there is any.
 */
static size_t find_model(stl_array *const *arrays, size_t count)
{
    size_t model = 0;
    for (size_t i = 0; i < count; i++)
        if (!arrays[model]->sequences || (arrays[model]->form.is_full && arrays[i]->sequences))
            model = i;
    return model;
}

static int join_arrays(stl_array **out, struct join *join, stl_array *const *arrays, size_t count,
                       stl_error *err)
{
    const size_t model = find_model(arrays, count);
    for (size_t i = 0; i < count; i++) {
        const int rc = arrays[i]->sequences ? 0 : make_spanned(&join->converted[i], arrays[i], err);
        if (rc < 0)
            return rc;
        const stl_array *array = join->converted[i] ? join->converted[i] : arrays[i];
        const char *difference = find_difference(arrays[model], array);
        if (difference)
            return stl_fail_value(
                err,
                "array %zu (from %s) cannot be joined with array %zu (from %s), because %s: "
                "treat them alike, or join them before padding or slicing",
                i, QUOTED(stl_array_name(array)), model, QUOTED(stl_array_name(arrays[model])),
                difference);
        join->sequences[i] = array->sequences;
        join->bases[i] = place_values(join, array->values);
    }
    stl_array *values;
    int rc = stl_array_concatenate(&values, join->values, join->value_count, err);
    if (rc < 0)
        return rc;
    const struct stl_spanned_parts parts = {
        .values = values, .filling = arrays[model]->filling, .form = arrays[model]->form};
    rc = stl_spanned_make_with(out, parts, stl_sequences_join(join->sequences, join->bases, count),
                               err);
    stl_array_destroy(values);
    return rc;
}

int stl_spanned_concatenate(stl_array **out, stl_array *const *arrays, size_t count, stl_error *err)
{
    struct join join = {.converted = calloc(count, sizeof(stl_array *)),
                        .sequences = calloc(count, sizeof(struct stl_sequences *)),
                        .bases = calloc(count, sizeof *join.bases),
                        .values = calloc(count, sizeof(stl_array *)),
                        .value_bases = calloc(count, sizeof *join.value_bases)};
    const int rc = join.converted && join.sequences && join.bases && join.values && join.value_bases
                       ? join_arrays(out, &join, arrays, count, err)
                       : stl_fail_memory(err);
    stl_parts_destroy(join.converted, count);
    free(join.sequences);
    free(join.bases);
    free(join.values);
    free(join.value_bases);
    return rc;
}
