/* Views that change elements: astype, view and normalize. */
#include <math.h>
#include <stdlib.h>

#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"

int stl_array_check_loadable(const stl_array *array, stl_error *err)
{
    const char *file = stl_array_name(array);
    const char *member = stl_array_member_name(array, 0);
    /* A dtype that NumPy lacks is saved as a record whose one member has that dtype's name. */
    if (stl_dtype_from_name(member) && !stl_array_member_name(array, 1))
        return stl_fail_value(err, "%s holds %s, which NumPy lacks: read it with view(\"%s\")",
                              QUOTED(file), member, member);
    if (stl_array_dtype(array) == STL_RECORD)
        return stl_fail_value(err, "%s has a structured dtype: pick a field first, such as %s",
                              QUOTED(file), QUOTED(member));
    if (stl_array_dtype(array) == STL_VOID)
        return stl_fail_value(err,
                              "%s holds opaque items of %" PRIu64 " bytes: say what they are with "
                              "view, as in view(\"bfloat16\")",
                              QUOTED(file), stl_array_item_bytes(array));
    return 0;
}

static int check_new_dtype(stl_dtype dtype, stl_error *err)
{
    if (stl_dtype_is_loadable(dtype))
        return 0;
    return stl_fail_value(err, "dtype %u is neither numeric nor bool", (unsigned)dtype);
}

/* Appends a conversion to the view, unless it would change nothing. */
static int add_conversion(stl_array *view, enum stl_step_kind kind, stl_dtype dtype, stl_error *err)
{
    if (kind != STL_STEP_NORMALIZE && dtype == stl_array_dtype(view))
        return 0;
    if (view->conversion_count == STL_MAX_STEPS)
        return stl_fail_value(err, "a view may have %d conversions at most", STL_MAX_STEPS);
    view->conversions[view->conversion_count++] =
        (struct stl_conversion){.kind = kind, .dtype = dtype};
    return 0;
}

static int cast(stl_array *view, stl_dtype dtype, stl_error *err)
{
    int rc = check_new_dtype(dtype, err);
    if (rc == 0)
        rc = stl_array_check_loadable(view, err);
    return rc < 0 ? rc : add_conversion(view, STL_STEP_CAST, dtype, err);
}

static int edit_to_cast(stl_array *view, const void *dtype, stl_error *err)
{
    return cast(view, *(const stl_dtype *)dtype, err);
}

int stl_array_astype(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err)
{
    return stl_view_by_editing(out, array, edit_to_cast, &dtype, err);
}

/* Whether the elements that the view gives are the stored bytes themselves. */
static bool gives_stored_bytes(const stl_array *view)
{
    for (size_t i = 0; i < view->shard_count; i++)
        if (view->shards[i].type->swapped && view->stored_bytes > 1)
            return false;
    return !view->conversion_count;
}

/* Changes the size of the elements to `bytes`, and the length of the last axis to match. Each
 * element is cut into parts that divide both sizes, and those are joined again. In a 1-D array the
 * last axis is the rows, so it gets a second axis meanwhile, and its rows are regrouped.  */
static int resize_elements(stl_array *view, uint64_t bytes, stl_error *err)
{
    const uint64_t part_bytes = stl_gcd(view->stored_bytes, bytes);
    const uint64_t parts = view->stored_bytes / part_bytes;
    const uint64_t joined = stl_max(bytes / part_bytes, 1);
    const bool flat = view->rank == 1;
    if (flat)
        view->shape[view->rank++] = 1;
    uint64_t *last = &view->shape[view->rank - 1];
    *last = stl_mul_capped(*last, parts);
    if (!stl_pattern_append(&view->elements, parts, (int64_t)part_bytes))
        return stl_view_too_deep(err);

    if (flat) {
        int rc = stl_view_regroup(view, joined, err);
        if (rc < 0)
            return rc;
        *last = joined;
    }
    if (*last % joined)
        return stl_fail_value(err,
                              "the last axis has %" PRIu64 " bytes, which is no whole number of "
                              "the new dtype's %" PRIu64,
                              *last * part_bytes, joined * part_bytes);
    struct stl_pattern inner;
    if (joined > 1 && stl_array_elements_from(view, 1) &&
        (!stl_pattern_split(&view->elements, joined, &view->elements, &inner) || inner.depth != 1 ||
         inner.dims[0].stride != (int64_t)part_bytes))
        return stl_fail_value(err, "a view as a larger dtype needs a contiguous last axis");
    *last /= joined;
    view->rank -= flat;
    return 0;
}

/* Reads the bits as the dtype in `arguments`. If they are the stored bits, that only changes the
 * stored dtype. After a conversion or a byte swap it is one more conversion, and the size must stay
 * the same. */
static int reinterpret(stl_array *view, const void *arguments, stl_error *err)
{
    const stl_dtype dtype = *(const stl_dtype *)arguments;
    int rc = check_new_dtype(dtype, err);
    if (rc < 0)
        return rc;
    const uint64_t present = stl_array_item_bytes(view);
    const uint64_t wanted = stl_dtype_bytes(dtype);
    if (!present)
        return stl_fail_value(err, "items of no bytes cannot be viewed as %s",
                              stl_dtype_name(dtype));
    if (!gives_stored_bytes(view)) {
        if (present == wanted)
            return add_conversion(view, STL_STEP_VIEW, dtype, err);
        return stl_fail_value(err,
                              "%s cannot be viewed as %s, which has another size, after a "
                              "conversion or a byte swap",
                              stl_dtype_name(stl_array_dtype(view)), stl_dtype_name(dtype));
    }
    if (present != wanted)
        rc = resize_elements(view, wanted, err);
    view->stored_dtype = dtype;
    view->stored_bytes = wanted;
    return rc;
}

int stl_array_view(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err)
{
    /* In a 1-D array, an element that takes bytes from several old ones joins rows. */
    const uint64_t bytes = stl_dtype_bytes(dtype);
    if (array && array->sequences && bytes && bytes != stl_array_item_bytes(array) &&
        (array->rank == 2 || array->filling))
        return stl_spanned_refuse(array, "a view as a dtype of another size", err);
    if (array && array->rank == 1 && bytes && stl_array_item_bytes(array) % bytes)
        return stl_view_by_joining_rows(out, array, reinterpret, &dtype, err);
    return stl_view_by_editing(out, array, reinterpret, &dtype, err);
}

static int check_normalize(const stl_array *view, const stl_normalize_options *options,
                           stl_error *err)
{
    if (!stl_dtype_is_loadable(options->dtype) || stl_is_integer(options->dtype) ||
        stl_is_complex(options->dtype))
        return stl_fail_value(err, "the dtype of normalize must be a float");
    if (stl_is_complex(stl_array_dtype(view)))
        return stl_fail_value(err, "complex values cannot be normalized");
    if (!options->mean || !options->std || !options->count)
        return stl_fail_value(err, "normalize needs a mean and a std");
    if (options->axis >= view->rank)
        return stl_fail_value(err, "an array of shape %s has no axis %" PRIu32,
                              SHAPE(view->shape, view->rank), options->axis);
    if (options->count > 1 && !options->axis)
        return stl_fail_value(err, "%" PRIu64 " means need the axis of the channels, 1 or above",
                              options->count);
    if (options->count > 1 && options->count != view->shape[options->axis])
        return stl_fail_value(
            err, "there are %" PRIu64 " means, but axis %" PRIu32 " has %" PRIu64 " channels",
            options->count, options->axis, view->shape[options->axis]);
    if (!isfinite(options->scale))
        return stl_fail_value(err, "the scale of normalize must be finite");
    for (uint64_t i = 0; i < options->count; i++)
        if (!isfinite(options->mean[i]) || !isfinite(options->std[i]) || options->std[i] == 0)
            return stl_fail_value(err,
                                  "channel %" PRIu64 " has the mean %g and the std %g: both must "
                                  "be finite, and the std not 0",
                                  i, options->mean[i], options->std[i]);
    return 0;
}

/* Appends a cast to float32, the normalisation, and a cast to the wanted dtype. */
static int normalize(stl_array *view, const void *given, stl_error *err)
{
    stl_normalize_options options;
    int rc = STL_READ_SIZED(stl_normalize_options, &options, given, err);
    if (!options.dtype)
        options.dtype = STL_FLOAT32;
    if (rc < 0 || (rc = check_normalize(view, &options, err)) < 0 ||
        (rc = cast(view, STL_FLOAT32, err)) < 0 ||
        (rc = add_conversion(view, STL_STEP_NORMALIZE, STL_FLOAT32, err)) < 0)
        return rc;

    struct stl_conversion *step = &view->conversions[view->conversion_count - 1];
    step->scale = options.scale == 0 ? 1 : options.scale;
    step->table = calloc(options.count, sizeof *step->table);
    if (!step->table)
        return stl_fail_memory(err);
    step->table_count = options.count;
    for (uint64_t i = 0; i < options.count; i++)
        step->table[i] = (struct stl_channel){options.mean[i], options.std[i]};
    /* The channels' axis steps through the table, and all other axes have the stride 0. */
    for (uint32_t axis = 1; axis < view->rank && stl_array_elements_from(view, 1); axis++)
        stl_pattern_append(&step->channels, view->shape[axis],
                           axis == options.axis && options.count > 1);
    return cast(view, options.dtype, err);
}

int stl_array_normalize(stl_array **out, const stl_array *array,
                        const stl_normalize_options *options, stl_error *err)
{
    if (!array || !array->sequences)
        return stl_view_by_editing(out, array, normalize, options, err);
    stl_normalize_options of_items;
    const int rc = STL_READ_SIZED(stl_normalize_options, &of_items, options, err);
    if (rc < 0)
        return rc;
    if (of_items.axis == 1 && of_items.count > 1)
        return stl_fail_value(err,
                              "axis 1 counts the items of a row, so it cannot hold the channels");
    if (of_items.axis >= array->rank)
        return stl_fail_value(err, "an array of shape %s has no axis %" PRIu32,
                              SHAPE(array->shape, array->rank), of_items.axis);
    of_items.size = sizeof of_items;
    of_items.axis -= of_items.axis > 0;
    return stl_view_by_editing(out, array, normalize, &of_items, err);
}
