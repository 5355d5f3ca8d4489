/* Reshapes. A reshape within each row changes only the shape. To get rows of another length, the
 * old rows are first split into parts that divide both lengths, and those are then joined. */
#include <string.h>

#include "array/image.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"

void stl_view_simplify_rows(stl_array *view)
{
    struct stl_row_map *map = &view->row_map;
    struct stl_pattern *group = &map->group;
    /* If the group's outermost digit runs on evenly into the next group, it can become the stride.
     */
    if (group->depth && group->dims[0].stride >= 0 &&
        group->dims[0].count * (uint64_t)group->dims[0].stride == map->stride) {
        map->stride = (uint64_t)group->dims[0].stride;
        memmove(group->dims, group->dims + 1, --group->depth * sizeof *group->dims);
    }
    const uint64_t count = stl_pattern_count(group);
    if (map->step % count)
        return;
    /* Every row has the same place in its group, so the rows are evenly spaced and need no group.
     */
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

static int refuse_uneven_rows(stl_error *err)
{
    return stl_fail_value(err, "the new rows would not be evenly spaced in the stored ones: "
                               "reshape before slicing");
}

/* Splits each row into `parts` rows of `elements` elements. The outer digits of the elements'
 * pattern move to the row map's group. A normalisation must use the same channels in all the parts.
 */
static int split_rows(stl_array *view, uint64_t parts, uint64_t elements, stl_error *err)
{
    struct stl_pattern outer;
    if (view->row_map.step > 1 ||
        !stl_pattern_split(&view->elements, elements, &outer, &view->elements))
        return refuse_uneven_rows(err);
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

int stl_view_widen_rows(stl_array *view, struct stl_pattern outer, uint64_t count, stl_error *err)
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

/* Joins every `count` consecutive rows of a shard into one. A new row lies either within one group
 * of the row map, or spans whole groups. */
static int join_rows(stl_array *view, uint64_t count, stl_error *err)
{
    struct stl_row_map *map = &view->row_map;
    const uint64_t group_count = stl_pattern_count(&map->group);
    const uint64_t within = stl_min(count, group_count);
    struct stl_pattern joined = {0}, inner;
    if (map->step > 1 || count % within ||
        !stl_pattern_split(&map->group, within, &map->group, &inner))
        return refuse_uneven_rows(err);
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
            return refuse_uneven_rows(err);
        shard->skip /= within;
        shard->rows /= count;
    }
    map->step = count / within;
    stl_view_simplify_rows(view);
    return stl_view_widen_rows(view, joined, count, err);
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

/* Checks that the wanted shape has as many elements as the array, and works out a length of -1. */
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

struct row_shape {
    uint32_t rank;                /* with the row axis */
    uint64_t shape[STL_MAX_RANK]; /* the first length is ignored */
    uint64_t elements;
};

static int reshape_rows(stl_array *view, const void *arguments, stl_error *err)
{
    const struct row_shape *rows = arguments;
    int rc = stl_view_regroup(view, rows->elements, err);
    view->rank = rows->rank;
    memcpy(view->shape, rows->shape, sizeof view->shape);
    return rc;
}

int stl_array_reshape(stl_array **out, const stl_array *array, const int64_t *shape, uint32_t rank,
                      stl_error *err)
{
    struct row_shape rows = {.rank = rank};
    int rc = stl_array_check_given(array, err);
    if (rc == 0 && array->sequences)
        return stl_spanned_refuse(array, "a reshape", err);
    if (rc == 0)
        rc = stl_image_check_size(array, "a reshape", err);
    if (rc < 0 || (rc = resolve_shape(array, shape, rank, rows.shape, err)) < 0)
        return rc;
    stl_product(rows.shape + 1, rank - 1, &rows.elements);
    if (!rows.elements && rows.shape[0] != array->shape[0])
        return stl_fail_value(err, "rows of no elements cannot be split or joined");
    if (rows.elements && stl_array_elements_from(array, 1) % rows.elements)
        return stl_view_by_joining_rows(out, array, reshape_rows, &rows, err);
    return stl_view_by_editing(out, array, reshape_rows, &rows, err);
}
