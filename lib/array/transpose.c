/* The view that reorders the axes of each row. */
#include <string.h>

#include "array/ragged.h"
#include "base/error.h"

/* Cuts a pattern into one for each axis of the row, and joins those in the new order. Neighbouring
 * axes that stay neighbours are not cut apart, because after a reshape that may be impossible.
 * Returns false if a cut is impossible, or the result too deep. */
static bool reorder_pattern(struct stl_pattern *pattern, const stl_array *view,
                            const uint32_t *axes)
{
    struct stl_pattern reordered = {0};
    for (uint32_t at = 1, end; at < view->rank; at = end) {
        for (end = at + 1; end < view->rank && axes[end] == axes[end - 1] + 1;)
            end++;
        const uint64_t after = stl_array_elements_from(view, axes[end - 1] + 1);
        const uint64_t length = stl_array_elements_from(view, axes[at]) / after;
        struct stl_pattern outer, moved, inner;
        if (length > 1 && (!stl_pattern_split(pattern, after, &outer, &inner) ||
                           !stl_pattern_split(&outer, length, &outer, &moved) ||
                           !stl_pattern_extend(&reordered, &moved)))
            return false;
    }
    *pattern = reordered;
    return true;
}

static int transpose(stl_array *view, const void *arguments, stl_error *err)
{
    const uint32_t *axes = arguments;
    if (stl_array_elements_from(view, 1)) {
        bool possible = reorder_pattern(&view->elements, view, axes);
        for (uint32_t i = 0; possible && i < view->conversion_count; i++)
            if (view->conversions[i].table)
                possible = reorder_pattern(&view->conversions[i].channels, view, axes);
        if (!possible)
            return stl_fail_value(
                err,
                "these axes are not evenly spaced in the stored rows or their "
                "channels, or more than %d are strided: transpose before reshaping",
                STL_MAX_DEPTH);
    }
    uint64_t shape[STL_MAX_RANK];
    memcpy(shape, view->shape, sizeof shape);
    for (uint32_t axis = 1; axis < view->rank; axis++)
        view->shape[axis] = shape[axes[axis]];
    return 0;
}

static int check_axes(const stl_array *array, const uint32_t *axes, uint32_t count, stl_error *err)
{
    if (!axes || count != array->rank)
        return stl_fail_value(
            err, "an array of shape %s has %" PRIu32 " axes, but transpose got %" PRIu32,
            SHAPE(array->shape, array->rank), array->rank, axes ? count : 0);
    bool seen[STL_MAX_RANK] = {false};
    for (uint32_t i = 0; i < count; i++) {
        if (axes[i] >= count)
            return stl_fail_index(err, "an array of shape %s has no axis %" PRIu32,
                                  SHAPE(array->shape, array->rank), axes[i]);
        if (seen[axes[i]])
            return stl_fail_value(err, "transpose got axis %" PRIu32 " twice", axes[i]);
        seen[axes[i]] = true;
    }
    if (axes[0] != 0)
        return stl_fail_value(
            err,
            "transpose reorders the axes within each row, so the first must be 0, "
            "not %" PRIu32,
            axes[0]);
    return 0;
}

int stl_array_transpose(stl_array **out, const stl_array *array, const uint32_t *axes,
                        uint32_t count, stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0 || (rc = check_axes(array, axes, count, err)) < 0)
        return rc;
    if (!array->sequences)
        return stl_view_by_editing(out, array, transpose, axes, err);
    if (axes[1] != 1)
        return stl_spanned_refuse(array, "a transpose", err);
    uint32_t item_axes[STL_MAX_RANK];
    for (uint32_t i = 1; i < count; i++)
        item_axes[i - 1] = axes[i] - 1;
    return stl_view_by_editing(out, array, transpose, item_axes, err);
}
