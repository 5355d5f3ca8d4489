/* Views that keep a part: of the rows, of each row, or of a record. */
#include <string.h>

#include "array/view.h"
#include "base/error.h"
#include "base/math.h"

static void slice_rows(stl_array *view, uint64_t start, uint64_t count, uint64_t step)
{
    const struct stl_shard first = view->shards[0];
    stl_source_retain(first.source);
    size_t kept = 0;
    for (size_t i = 0; i < view->shard_count; i++) {
        struct stl_shard shard = view->shards[i];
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
}

static int slice_within_rows(stl_array *view, uint32_t axis, uint64_t start, uint64_t count,
                             int64_t step, stl_error *err)
{
    const struct stl_cut cut = {view->shape[axis], stl_array_elements_from(view, axis + 1), start,
                                count, step};
    view->shape[axis] = count;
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

static int slice(stl_array *view, uint32_t axis, uint64_t start, uint64_t count, int64_t step,
                 stl_error *err)
{
    if (axis >= view->rank)
        return stl_fail_index(err, "an array of shape %s has no axis %" PRIu32,
                              SHAPE(view->shape, view->rank), axis);
    if (count <= 1 && step)
        step = 1;
    if (!step || (axis == 0 && step < 0))
        return stl_fail_value(err, "%s", step ? "rows cannot be reversed" : "a step cannot be 0");

    const uint64_t length = view->shape[axis];
    const uint64_t distance = step < 0 ? 0 - (uint64_t)step : (uint64_t)step;
    const uint64_t reach = stl_mul_capped(count - 1, distance);
    if (count && (start >= length || reach > (step < 0 ? start : length - 1 - start)))
        return stl_fail_index(err,
                              "%" PRIu64 " entries from index %" PRIu64 " do not fit axis %" PRIu32
                              ", whose length is %" PRIu64,
                              count, start, axis, length);
    if (axis > 0)
        return slice_within_rows(view, axis, start, count, step, err);
    slice_rows(view, start, count, distance);
    return 0;
}

int stl_array_slice(stl_array **out, const stl_array *array, uint32_t axis, uint64_t start,
                    uint64_t count, int64_t step, stl_error *err)
{
    stl_array *view;
    int rc = stl_array_copy(&view, array, err);
    return rc < 0 ? rc
                  : stl_array_finish(out, view, slice(view, axis, start, count, step, err), err);
}

int stl_array_select(stl_array **out, const stl_array *array, uint32_t axis, uint64_t index,
                     stl_error *err)
{
    if (axis == 0)
        return stl_fail_value(err, "the row axis cannot be dropped: slice one row instead");
    stl_array *view;
    int rc = stl_array_copy(&view, array, err);
    if (rc < 0)
        return rc;
    rc = slice(view, axis, index, 1, 1, err);
    if (rc == 0) {
        view->rank--;
        memmove(view->shape + axis, view->shape + axis + 1,
                (view->rank - axis) * sizeof *view->shape);
    }
    return stl_array_finish(out, view, rc, err);
}

static int pick_member(stl_array *view, const char *name, stl_error *err)
{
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
    stl_array *view;
    int rc = stl_array_copy(&view, array, err);
    return rc < 0 ? rc : stl_array_finish(out, view, pick_member(view, name, err), err);
}
