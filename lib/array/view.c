/* Applies a view to an array, whether that is plain or chooses its rows. */
#include "array/view.h"

#include <stdlib.h>

#include "array/image.h"
#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"

int stl_view_too_deep(stl_error *err)
{
    return stl_fail_value(err, "this view has more than %d strided axes", STL_MAX_DEPTH);
}

static int edit_copy(stl_array **out, const stl_array *plain, stl_view_edit edit,
                     const void *arguments, stl_error *err)
{
    stl_array *view;
    int rc = stl_array_copy(&view, plain, err);
    return rc < 0 ? rc : stl_array_finish(out, view, edit(view, arguments, err), err);
}

int stl_view_by_editing(stl_array **out, const stl_array *array, stl_view_edit edit,
                        const void *arguments, stl_error *err)
{
    if (array && array->image)
        return stl_image_by_editing(out, array, edit, arguments, err);
    if (array && array->sequences)
        return stl_spanned_by_editing(out, array, edit, arguments, err);
    if (!array || !array->map)
        return edit_copy(out, array, edit, arguments, err);
    stl_array **parts = calloc(array->part_count, sizeof(stl_array *));
    int rc = parts ? 0 : stl_fail_memory(err);
    uint64_t part_rows = 0;
    for (size_t i = 0; i < array->part_count && rc == 0; i++)
        if ((rc = edit_copy(&parts[i], array->parts[i], edit, arguments, err)) == 0)
            part_rows = stl_add_capped(part_rows, parts[i]->shape[0]);

    /* No part of such an array is empty. */
    const uint64_t factor = rc == 0 ? parts[0]->shape[0] / array->parts[0]->shape[0] : 0;
    if (rc == 0 && stl_max(part_rows, stl_mul_capped(array->shape[0], factor)) > INT64_MAX)
        rc = stl_fail_value(err, "the view would have too many rows");
    if (rc < 0) {
        stl_parts_destroy(parts, array->part_count);
        return rc;
    }
    struct stl_id_map *map =
        factor == 1 ? stl_id_map_retain(array->map) : stl_id_map_subdivide(array->map, factor);
    return stl_array_from_parts(out, parts, array->part_count, map, err);
}

/* The rows of the segments from `*index` on, as far as they continue each other. Advances the
 * index.
 */
static int take_stretch(stl_array **out, const stl_array *array, uint64_t first_id, size_t *index,
                        stl_error *err)
{
    const struct stl_id_segment first = stl_id_map_segment(array->map, (*index)++);
    uint64_t rows = first.count;
    while (*index < stl_id_map_segment_count(array->map) &&
           stl_id_map_segment(array->map, *index).continues)
        rows += stl_id_map_segment(array->map, (*index)++).count;
    return rows == first.count ? stl_array_from_segment(out, array, first, err)
                               : stl_array_slice(out, array, 0, first_id, rows, 1, err);
}

int stl_view_across_rows(stl_array **out, const stl_array *array, stl_view_maker make,
                         const void *arguments, const char *advice, stl_error *err)
{
    if (array->image)
        return stl_image_refuse("this view", err);
    if (!array->map)
        return make(out, array, 0, arguments, err);
    const size_t count = stl_id_map_segment_count(array->map);
    for (size_t i = 0; i < count; i++)
        if (stl_id_map_segment(array->map, i).inner)
            return stl_fail_value(err,
                                  "rows that were chosen by ids, a mask or a random split are not "
                                  "evenly spaced, so they cannot be joined into longer rows: %s",
                                  advice);

    stl_array **views = calloc(count + 1, sizeof(stl_array *));
    int rc = views ? 0 : stl_fail_memory(err);
    uint64_t first_id = 0;
    size_t view_count = 0;
    for (size_t i = 0; i < count && rc == 0;) {
        stl_array *stretch = NULL;
        if ((rc = take_stretch(&stretch, array, first_id, &i, err)) < 0)
            break;
        rc = make(&views[view_count++], stretch, first_id, arguments, err);
        first_id += stretch->shape[0];
        stl_array_destroy(stretch);
    }
    if (rc == 0)
        rc = stl_array_concatenate(out, views, view_count, err);
    stl_parts_destroy(views, count);
    return rc;
}

struct edit_call {
    stl_view_edit edit;
    const void *arguments;
};

static int make_by_editing(stl_array **out, const stl_array *plain, uint64_t first_id,
                           const void *arguments, stl_error *err)
{
    const struct edit_call *call = arguments;
    (void)first_id;
    if (plain->map)
        return stl_fail_value(err, "these flattened rows do not lie end to end in their file, so "
                                   "only windows can join them");
    return edit_copy(out, plain, call->edit, call->arguments, err);
}

int stl_view_by_joining_rows(stl_array **out, const stl_array *array, stl_view_edit edit,
                             const void *arguments, stl_error *err)
{
    const struct edit_call call = {edit, arguments};
    return stl_view_across_rows(out, array, make_by_editing, &call,
                                "reshape first, and then choose among the new rows", err);
}
