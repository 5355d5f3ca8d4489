/* Views that change what a row is: reshapes and windows. */
#include <string.h>

#include "array/view.h"
#include "base/error.h"
#include "base/math.h"

int stl_view_too_deep(stl_error *err)
{
    return stl_fail_value(err, "this view has more than %d strided axes", STL_MAX_DEPTH);
}

void stl_view_simplify_rows(stl_array *view)
{
    struct stl_row_map *map = &view->row_map;
    struct stl_pattern *group = &map->group;
    if (group->depth && group->dims[0].stride >= 0 &&
        group->dims[0].count * (uint64_t)group->dims[0].stride == map->stride) {
        map->stride = (uint64_t)group->dims[0].stride;
        memmove(group->dims, group->dims + 1, --group->depth * sizeof *group->dims);
    }
    const uint64_t count = stl_pattern_count(group);
    if (map->step % count)
        return;
    for (size_t i = 0; i < view->shard_count; i++) {
        struct stl_shard *shard = &view->shards[i];
        shard->base += shard->skip / count * map->stride +
                       (uint64_t)stl_pattern_offset(group, shard->skip % count);
        shard->skip = 0;
    }
    map->stride = stl_min(stl_mul_capped(map->stride, map->step / count), INT64_MAX);
    map->step = 1;
    group->depth = 0;
}

static int uneven(stl_error *err)
{
    return stl_fail_value(err, "the new rows would not be evenly spaced in the stored ones: "
                               "reshape before slicing");
}

static int split_rows(stl_array *view, uint64_t parts, uint64_t elements, stl_error *err)
{
    struct stl_pattern outer;
    if (view->row_map.step > 1 ||
        !stl_pattern_split(&view->elements, elements, &outer, &view->elements))
        return uneven(err);
    if (!stl_pattern_extend(&view->row_map.group, &outer))
        return stl_view_too_deep(err);
    for (uint32_t i = 0; i < view->conversion_count; i++) {
        struct stl_conversion *conversion = &view->conversions[i];
        if (conversion->table &&
            (!stl_pattern_split(&conversion->channels, elements, &outer, &conversion->channels) ||
             outer.depth > 1 || (outer.depth && outer.dims[0].stride)))
            return stl_fail_value(err, "the new rows would each have other channels: "
                                       "normalize after reshaping");
    }
    for (size_t i = 0; i < view->shard_count; i++) {
        view->shards[i].skip *= parts;
        view->shards[i].rows *= parts;
    }
    stl_view_simplify_rows(view);
    return 0;
}

/* Makes each row `count` times as long: `outer` places the old rows within a new one. */
static int widen_rows(stl_array *view, struct stl_pattern outer, uint64_t count, stl_error *err)
{
    bool fits = stl_pattern_extend(&outer, &view->elements);
    view->elements = outer;
    for (uint32_t i = 0; fits && i < view->conversion_count; i++) {
        struct stl_conversion *conversion = &view->conversions[i];
        if (!conversion->table)
            continue;
        struct stl_pattern channels = {0};
        stl_pattern_append(&channels, count, 0);
        fits = stl_pattern_extend(&channels, &conversion->channels);
        conversion->channels = channels;
    }
    return fits ? 0 : stl_view_too_deep(err);
}

static int join_rows(stl_array *view, uint64_t count, stl_error *err)
{
    struct stl_row_map *map = &view->row_map;
    const uint64_t group_count = stl_pattern_count(&map->group);
    const uint64_t within = stl_min(count, group_count);
    struct stl_pattern joined = {0}, inner;
    if (map->step > 1 || count % within ||
        !stl_pattern_split(&map->group, within, &map->group, &inner))
        return uneven(err);
    stl_pattern_append(&joined, count / within, (int64_t)map->stride);
    if (!stl_pattern_extend(&joined, &inner))
        return stl_view_too_deep(err);

    for (size_t i = 0; i < view->shard_count; i++) {
        struct stl_shard *shard = &view->shards[i];
        if (shard->rows % count)
            return stl_fail_value(err,
                                  "a new row would run past the end of %s: it joins %" PRIu64
                                  " parts, and the shard has %" PRIu64,
                                  QUOTED(shard->source->name), count, shard->rows);
        if (shard->skip % within)
            return uneven(err);
        shard->skip /= within;
        shard->rows /= count;
    }
    map->step = count / within;
    stl_view_simplify_rows(view);
    return widen_rows(view, joined, count, err);
}

int stl_view_regroup(stl_array *view, uint64_t elements, stl_error *err)
{
    const uint64_t present = stl_array_elements_from(view, 1);
    if (elements == present)
        return 0;
    if (!elements || !present)
        return stl_fail_value(err, "rows cannot be reshaped to or from rows of no elements");
    const uint64_t common = stl_gcd(present, elements);
    int rc = common < present ? split_rows(view, present / common, common, err) : 0;
    // NOLINTNEXTLINE(*DivideZero): stl_gcd never gives 0
    return rc == 0 && common < elements ? join_rows(view, elements / common, err) : rc;
}

static int resolve_shape(const stl_array *array, const int64_t *wanted, uint32_t rank,
                         uint64_t *shape, stl_error *err)
{
    if (!wanted || rank < 1 || rank > STL_MAX_RANK)
        return stl_fail_value(err, "a shape needs 1 to %d axes", STL_MAX_RANK);
    uint64_t *unknown = NULL;
    for (uint32_t i = 0; i < rank; i++) {
        if (wanted[i] < -1 || (wanted[i] == -1 && unknown))
            return stl_fail_value(err, "a shape may have one length of -1, and no other below 0");
        if (wanted[i] == -1)
            unknown = &shape[i];
        shape[i] = wanted[i] == -1 ? 1 : (uint64_t)wanted[i];
    }
    uint64_t total, known;
    if (!stl_product(array->shape, array->rank, &total) || !stl_product(shape, rank, &known))
        return stl_fail_value(err, "the array is too large to reshape");
    if (unknown ? !known || total % known : total != known)
        return stl_fail_value(err, "the %" PRIu64 " elements of shape %s do not %s %s", total,
                              SHAPE(array->shape, array->rank),
                              unknown ? "divide into parts of" : "make the shape",
                              SHAPE(shape, rank));
    if (unknown)
        *unknown = total / known;
    return 0;
}

static int reshape(stl_array *view, const int64_t *wanted, uint32_t rank, stl_error *err)
{
    uint64_t shape[STL_MAX_RANK], elements;
    int rc = resolve_shape(view, wanted, rank, shape, err);
    if (rc < 0)
        return rc;
    stl_product(shape + 1, rank - 1, &elements);
    if (!elements && shape[0] != view->shape[0])
        return stl_fail_value(err, "rows of no elements cannot be split or joined");
    rc = stl_view_regroup(view, elements, err);
    view->rank = rank;
    memcpy(view->shape, shape, rank * sizeof *shape);
    return rc;
}

int stl_array_reshape(stl_array **out, const stl_array *array, const int64_t *shape, uint32_t rank,
                      stl_error *err)
{
    stl_array *view;
    int rc = stl_array_copy(&view, array, err);
    return rc < 0 ? rc : stl_array_finish(out, view, reshape(view, shape, rank, err), err);
}

static int make_windows(stl_array *view, uint64_t length, uint64_t stride, stl_error *err)
{
    struct stl_row_map *map = &view->row_map;
    if (view->rank != 1)
        return stl_fail_value(err, "windows need a 1-D array, and this has the shape %s",
                              SHAPE(view->shape, view->rank));
    if (!length || stl_mul_capped(length, stl_max(map->stride, 1)) > INT64_MAX)
        return stl_fail_value(err, "a window cannot have the length %" PRIu64, length);
    if (map->group.depth)
        return stl_fail_value(err, "windows need evenly spaced elements, and these have gaps: "
                                   "make the windows before slicing");

    struct stl_pattern window = {0};
    stl_pattern_append(&window, length, (int64_t)map->stride);
    for (size_t i = 0; i < view->shard_count; i++) {
        uint64_t *rows = &view->shards[i].rows;
        *rows = *rows < length ? 0 : (*rows - length) / stride + 1;
    }
    view->rank = 2;
    view->shape[1] = length;
    map->step = stride;
    stl_view_simplify_rows(view);
    return widen_rows(view, window, length, err);
}

int stl_array_windows(stl_array **out, const stl_array *array, uint64_t length, uint64_t stride,
                      stl_error *err)
{
    stl_array *view;
    int rc = stl_array_copy(&view, array, err);
    if (rc < 0)
        return rc;
    return stl_array_finish(out, view, make_windows(view, length, stride ? stride : length, err),
                            err);
}
