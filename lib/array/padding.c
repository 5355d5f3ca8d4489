/* The views that make dense rows of ragged ones, and their companions. */
#include <string.h>

#include "array/ragged.h"
#include "base/error.h"
#include "base/filling.h"
#include "base/sized.h"

/* Makes an array of `rows` items like those of `model`, which takes no memory and is never read. */
static int make_blank(stl_array **out, uint64_t rows, const stl_array *model, stl_dtype dtype,
                      stl_error *err)
{
    static const struct stl_bits zero;
    static const int64_t strides[STL_MAX_RANK];
    uint64_t shape[STL_MAX_RANK] = {rows};
    const uint32_t rank = model ? model->rank : 1;
    for (uint32_t axis = 1; axis < rank; axis++)
        shape[axis] = model->shape[axis];
    struct stl_type type = {.dtype = dtype, .bytes = stl_dtype_bytes(dtype)};
    return stl_array_from_strided(out, &zero, &type, shape, strides, rank, err);
}

/* Makes a dense array that is filled in the dtype of its values. Takes over the sequences. */
static int make_dense(stl_array **out, const stl_array *values, struct stl_sequences *sequences,
                      struct stl_row_form form, stl_error *err)
{
    stl_array *filling = NULL;
    int rc = stl_array_check_loadable(values, err);
    if (rc < 0 || (rc = make_blank(&filling, 1, values, stl_array_dtype(values), err)) < 0) {
        stl_sequences_release(sequences);
        return rc;
    }
    const struct stl_spanned_parts parts = {.values = values, .filling = filling, .form = form};
    rc = stl_spanned_make_with(out, parts, sequences, err);
    stl_array_destroy(filling);
    return rc;
}

/* Converts the filling to `dtype`. An integer must stay what it is, and a finite float finite. */
static int convert_fill(uint64_t *fill, const stl_pad_options *options, stl_dtype dtype,
                        stl_error *err)
{
    *fill = 0;
    if (!options->value || !stl_dtype_is_loadable(dtype))
        return 0;
    const stl_dtype from = (stl_dtype)stl_min(options->value_dtype, UINT8_MAX);
    if (!stl_dtype_is_loadable(from) || stl_is_complex(from))
        return stl_fail_value(err, "the filling needs a `value_dtype` that is real");
    uint64_t bits = 0;
    memcpy(&bits, options->value, stl_dtype_bytes(from));
    const struct stl_filling filling = stl_convert_filling(bits, from, dtype);
    if (!filling.fits)
        return stl_fail_value(err,
                              "the filling %.17g does not fit the dtype %s: convert the array "
                              "first, as with astype(\"%s\")",
                              filling.given, stl_dtype_name(dtype),
                              stl_is_integer(from) ? "int64" : "float64");
    *fill = filling.bits;
    return 0;
}

/* Checks the arguments of pad or pack, and fills in the form that they describe. */
static int read_form(struct stl_row_form *form, const stl_array *array, const char *view,
                     const stl_pad_options *given, stl_error *err)
{
    stl_pad_options options;
    int rc = stl_array_check_ragged(array, view, err);
    if (rc < 0 || (rc = STL_READ_SIZED(stl_pad_options, &options, given, err)) < 0)
        return rc;
    if (stl_max(options.length, options.multiple) > INT64_MAX)
        return stl_fail_value(err, "the length or the multiple of %s is too large", view);
    if (options.length && options.multiple && options.length % options.multiple)
        return stl_fail_value(
            err, "the length %" PRIu64 " is no multiple of %" PRIu64 ": give only one of the two",
            options.length, options.multiple);
    *form = (struct stl_row_form){.length = options.length,
                                  .multiple = options.length ? 1 : stl_max(options.multiple, 1),
                                  .width = options.length ? options.length : STL_ANY_LENGTH,
                                  .fills_left = options.left};
    return convert_fill(&form->fill, &options, stl_array_dtype(array), err);
}

int stl_array_pad(stl_array **out, const stl_array *array, const stl_pad_options *options,
                  stl_error *err)
{
    struct stl_row_form form;
    const int rc = read_form(&form, array, "pad", options, err);
    return rc < 0
               ? rc
               : make_dense(out, array->values, stl_sequences_retain(array->sequences), form, err);
}

int stl_array_pack(stl_array **out, const stl_array *array, const stl_pad_options *options,
                   stl_error *err)
{
    struct stl_row_form form;
    const int rc = read_form(&form, array, "pack", options, err);
    if (rc < 0)
        return rc;
    if (!form.length || form.fills_left)
        return stl_fail_value(err, "pack needs a length, and fills on the right");
    return make_dense(out, array->values, stl_sequences_pack(array->sequences, form.length), form,
                      err);
}

int stl_spanned_windows(stl_array **out, const stl_array *values, uint64_t rows, uint64_t length,
                        uint64_t stride, stl_error *err)
{
    if (length > INT64_MAX || !length)
        return stl_fail_value(err, "a window cannot have the length %" PRIu64, length);
    if (values->map && !stl_id_map_consists_of_ranges(values->map))
        return stl_fail_value(err, "flattened rows that do not lie end to end in their file cannot "
                                   "be sliced with a step before windows are made of them");
    const struct stl_row_form form = {
        .length = length, .multiple = 1, .width = length, .is_full = true};
    return make_dense(out, values, stl_sequences_evenly(rows, length, stride), form, err);
}

int stl_array_companion(stl_array **out, const stl_array *array, stl_companion kind, stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0)
        return rc;
    if (kind < STL_MASK || kind > STL_SEGMENTS)
        return stl_fail_value(err, "%u is no stl_companion", (unsigned)kind);
    if (!array->filling)
        return stl_fail_value(err,
                              "only a padded or packed array has a mask, positions and segments, "
                              "and this one, from %s, is %s",
                              QUOTED(stl_array_name(array)),
                              array->sequences ? "ragged: call pad or pack first" : "neither");
    stl_array *numbers;
    if ((rc = make_blank(&numbers, array->values->shape[0], NULL, STL_INT64, err)) < 0)
        return rc;
    struct stl_row_form form = array->form;
    form.companion = kind;
    form.fill = 0;
    rc = make_dense(out, numbers, stl_sequences_retain(array->sequences), form, err);
    stl_array_destroy(numbers);
    return rc;
}
