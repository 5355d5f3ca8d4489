/* Views that keep a range of the rows, a part of each row, or one member of a record. */
#include <string.h>

#include "array/image.h"
#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"

/* The entries start, start + step, and so on, of one axis. */
struct slice {
    uint32_t axis;
    uint64_t start;
    uint64_t count;
    int64_t step;
};

/* Keeps the slice's rows in each shard, and drops the shards that have none. An array needs a shard
 * even if it is empty, so the first stays in that case. */
static int slice_rows(stl_array *view, const void *arguments, stl_error *err)
{
    const struct slice *slice = arguments;
    const uint64_t step = (uint64_t)slice->step;
    uint64_t start = slice->start, count = slice->count;
    (void)err;
    const struct stl_shard first = view->shards[0];
    stl_source_retain(first.source);
    size_t kept = 0;
    bool file_is_kept = false; /* whether a shard of the present file has been kept */
    for (size_t i = 0; i < view->shard_count; i++) {
        struct stl_shard shard = view->shards[i];
        file_is_kept &= shard.continues;
        if (!count || start >= shard.rows) {
            start = stl_sub_capped(start, shard.rows);
            stl_source_release(shard.source);
            continue;
        }
        const uint64_t rows = stl_min(count, stl_div_up(shard.rows - start, step));
        shard.skip += start * view->row_map.step;
        start = start + rows * step - shard.rows;
        shard.rows = rows;
        count -= rows;
        shard.continues = file_is_kept;
        file_is_kept = true;
        view->shards[kept++] = shard;
    }
    if (kept) {
        stl_source_release(first.source);
    } else {
        view->shards[kept] = first;
        view->shards[kept++].rows = 0;
    }
    view->shard_count = kept;
    view->row_map.step *= step;
    stl_view_simplify_rows(view);
    return 0;
}

/* Slices an axis other than the rows. That cuts the pattern of the elements, and those of the
 * channels of any normalisation, and moves each shard's base to the new first element. */
static int slice_within_rows(stl_array *view, const void *arguments, stl_error *err)
{
    const struct slice *slice = arguments;
    const uint32_t axis = slice->axis;
    const struct stl_cut cut = {view->shape[axis], stl_array_elements_from(view, axis + 1),
                                slice->start, slice->count, slice->step};
    view->shape[axis] = slice->count;
    if (!stl_array_elements_from(view, 1))
        return 0;

    int64_t shift = 0;
    bool possible = stl_pattern_cut(&view->elements, &cut, &shift);
    for (uint32_t i = 0; possible && i < view->conversion_count; i++) {
        struct stl_conversion *conversion = &view->conversions[i];
        if (conversion->table)
            possible = stl_pattern_cut(&conversion->channels, &cut, &conversion->first_channel);
    }
    if (!possible)
        return stl_fail_value(err,
                              "this part of axis %" PRIu32 " is not evenly spaced in the stored "
                              "rows or their channels: slice before reshaping",
                              axis);
    for (size_t i = 0; i < view->shard_count; i++)
        view->shards[i].base += (uint64_t)shift;
    return 0;
}

static int check_slice(const stl_array *array, struct slice slice, stl_error *err)
{
    const uint32_t axis = slice.axis;
    const uint64_t start = slice.start, count = slice.count;
    const int64_t step = slice.step;
    if (axis >= array->rank)
        return stl_fail_index(err, "an array of shape %s has no axis %" PRIu32,
                              SHAPE(array->shape, array->rank), axis);
    if (!step || (axis == 0 && step < 0))
        return stl_fail_value(err, "%s",
                              step ? "rows cannot be reversed by a slice: list their ids"
                                   : "a step cannot be 0");

    const uint64_t length = array->shape[axis];
    const uint64_t distance = step < 0 ? 0 - (uint64_t)step : (uint64_t)step;
    const uint64_t extent = stl_mul_capped(count - 1, distance);
    if (count && (start >= length || extent > (step < 0 ? start : length - 1 - start)))
        return stl_fail_index(err,
                              "%" PRIu64 " entries from index %" PRIu64 " do not fit axis %" PRIu32
                              ", whose length is %" PRIu64,
                              count, start, axis, length);
    return 0;
}

int stl_array_slice(stl_array **out, const stl_array *array, uint32_t axis, uint64_t start,
                    uint64_t count, int64_t step, stl_error *err)
{
    struct slice slice = {axis, start, count, count <= 1 && step ? 1 : step};
    int rc = stl_array_check_given(array, err);
    if (rc < 0 || (rc = check_slice(array, slice, err)) < 0)
        return rc;
    if (axis == 0 && array->image) {
        stl_array *rows;
        rc = stl_array_slice(&rows, array->image->input, 0, start, count, step, err);
        return rc < 0 ? rc : stl_image_with_input(out, array, rows, err);
    }
    if (axis == 0 && array->map)
        return stl_array_with_map(
            out, array, stl_id_map_slice(array->map, start, count, (uint64_t)slice.step), err);
    if (axis == 0 && array->sequences) {
        const struct stl_id_segment rows = {
            .count = count, .start = start, .step = (uint64_t)slice.step};
        return stl_spanned_with_map(out, array, stl_id_map_from_segments(&rows, 1), err);
    }
    if (axis == 1 && array->sequences)
        return stl_spanned_slice(out, array, start, count, slice.step, err);
    slice.axis -= array->sequences != NULL;
    return stl_view_by_editing(out, array, axis ? slice_within_rows : slice_rows, &slice, err);
}

/* Slices one entry out of an axis, and removes the axis from the shape. */
static int drop_axis(stl_array *view, const void *arguments, stl_error *err)
{
    const struct slice *slice = arguments;
    int rc = slice_within_rows(view, slice, err);
    view->rank--;
    memmove(view->shape + slice->axis, view->shape + slice->axis + 1,
            (view->rank - slice->axis) * sizeof *view->shape);
    return rc;
}

int stl_array_select(stl_array **out, const stl_array *array, uint32_t axis, uint64_t index,
                     stl_error *err)
{
    if (axis == 0)
        return stl_fail_value(err, "the row axis cannot be dropped: slice one row instead");
    struct slice slice = {axis, index, 1, 1};
    int rc = stl_array_check_given(array, err);
    if (rc < 0 || (rc = check_slice(array, slice, err)) < 0)
        return rc;
    if (axis == 1 && array->sequences)
        return stl_spanned_refuse(array, "an integer index", err);
    slice.axis -= array->sequences != NULL;
    return stl_view_by_editing(out, array, drop_axis, &slice, err);
}

/* Keeps the member of a record that has the name `arguments`. A member that is itself an array adds
 * its axes to the shape. */
static int pick_member(stl_array *view, const void *arguments, stl_error *err)
{
    const char *name = arguments;
    if (stl_array_dtype(view) != STL_RECORD)
        return stl_fail_value(err, "there is no field %s: the dtype is %s, which has no fields",
                              QUOTED(name), stl_dtype_name(stl_array_dtype(view)));
    const struct stl_type *record = view->shards[0].type;
    const char *file = view->shards[0].source->name;
    size_t index = 0;
    while (index < record->member_count &&
           (!name || strcmp(record->members[index].name, name) != 0))
        index++;
    if (index == record->member_count)
        return stl_fail_value(err, "%s has no field %s; the first of its %zu is %s", QUOTED(file),
                              QUOTED(name), record->member_count,
                              QUOTED(index ? record->members[0].name : ""));

    const struct stl_member *member = &record->members[index];
    if (member->type.dtype == STL_DTYPE_NONE)
        return stl_fail_value(err, "the field %s of %s is neither numeric nor bool", QUOTED(name),
                              QUOTED(file));
    if (view->rank + member->rank > STL_MAX_RANK)
        return stl_fail_value(err, "the field %s has more than %d axes", QUOTED(name),
                              STL_MAX_RANK);
    for (uint32_t i = 0; i < member->rank; i++) {
        view->shape[view->rank++] = member->shape[i];
    }
    uint64_t count;
    if (stl_product(member->shape, member->rank, &count) && count &&
        !stl_pattern_append(&view->elements, count, (int64_t)member->type.bytes))
        return stl_view_too_deep(err);
    view->stored_dtype = member->type.dtype;
    view->stored_bytes = member->type.bytes;
    for (size_t i = 0; i < view->shard_count; i++) {
        view->shards[i].base += member->offset;
        view->shards[i].type = &view->shards[i].type->members[index].type;
    }
    return 0;
}

int stl_array_member(stl_array **out, const stl_array *array, const char *name, stl_error *err)
{
    return stl_view_by_editing(out, array, pick_member, name, err);
}
