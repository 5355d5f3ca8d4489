/* What the choices of rows, the slices and the conversions do to a spanned array. */
#include "array/ragged.h"
#include "base/error.h"

int stl_spanned_refuse(const stl_array *array, const char *view, stl_error *err)
{
    return stl_fail_value(err,
                          "%s cannot change axis 1 of a ragged, padded or packed array, such as "
                          "this one of shape %s: "
                          "apply it to the values before, or to the batch in a transform",
                          view, SHAPE(array->shape, array->rank));
}

int stl_spanned_with_map(stl_array **out, const stl_array *array, struct stl_id_map *map,
                         stl_error *err)
{
    struct stl_sequences *chosen = map ? stl_sequences_choose(array->sequences, map) : NULL;
    stl_id_map_release(map);
    return stl_spanned_make_with(out, stl_spanned_parts_of(array), chosen, err);
}

int stl_array_slice_each(stl_array **out, const stl_array *array, int64_t start, int64_t stop,
                         stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc == 0 && array->filling && !array->form.length)
        return stl_fail_value(err, "rows that are padded to each batch's longest cannot be sliced: "
                                   "slice before padding, as in a[:, 1:].pad()");
    if (rc < 0 || (rc = stl_array_check_ragged(array, "a slice of each row", err)) < 0)
        return rc;
    return stl_spanned_make_with(out, stl_spanned_parts_of(array),
                                 stl_sequences_cut(array->sequences, start, stop), err);
}

int stl_spanned_slice(stl_array **out, const stl_array *array, uint64_t start, uint64_t count,
                      int64_t step, stl_error *err)
{
    if (step != 1)
        return stl_spanned_refuse(array, "a slice with a step", err);
    if (!array->form.length)
        return stl_array_slice_each(out, array, (int64_t)stl_min(start, INT64_MAX),
                                    (int64_t)stl_min(stl_add_capped(start, count), INT64_MAX), err);
    struct stl_spanned_parts parts = stl_spanned_parts_of(array);
    parts.form.skip += count ? start : 0;
    parts.form.width = count;
    return stl_spanned_make(out, parts, err);
}

int stl_spanned_by_editing(stl_array **out, const stl_array *array, stl_view_edit edit,
                           const void *arguments, stl_error *err)
{
    stl_array *values = NULL, *filling = NULL;
    int rc = stl_view_by_editing(&values, array->values, edit, arguments, err);
    if (rc == 0 && array->filling)
        rc = stl_view_by_editing(&filling, array->filling, edit, arguments, err);
    if (rc == 0)
        rc = stl_spanned_make(
            out, (struct stl_spanned_parts){values, filling, array->sequences, array->form}, err);
    stl_array_destroy(values);
    stl_array_destroy(filling);
    return rc;
}
