/* The checks that all formats share: a tensor must agree with the caller's options, and fit its
 * file. */
#include "format/bounds.h"
#include "format/format.h"

/* Fails if the caller's dtype, row_shape or rows contradict the header. */
static int check_options_agree(const struct stl_tensor *tensor, const char *label,
                               const struct stl_open_request *request, stl_error *err)
{
    const struct stl_tensor_layout *layout = &tensor->layout;
    const stl_open_options *options = &request->options;
    if (request->type.dtype && !options->dtype_only_if_raw &&
        !stl_type_same_layout(&request->type, &tensor->type))
        return stl_fail_value(
            err,
            "%s holds %s, but the dtype given is %s%s: leave out `dtype`, and "
            "convert with astype or reinterpret with view",
            label, stl_dtype_name(tensor->type.dtype), stl_dtype_name(request->type.dtype),
            request->type.dtype == tensor->type.dtype ? " of another layout" : "");
    if (options->row_shape &&
        (options->row_rank != layout->rank - 1 ||
         memcmp(options->row_shape, layout->shape + 1, options->row_rank * sizeof(uint64_t)) != 0))
        return stl_fail_value(err,
                              "%s has rows of shape %s, but the row_shape given is %s: leave out "
                              "`row_shape`, and use reshape",
                              label, SHAPE(layout->shape + 1, layout->rank - 1),
                              SHAPE(options->row_shape, options->row_rank));
    if (request->has_rows && request->rows > layout->shape[0])
        return stl_fail_value(err, "`rows` is %" PRIu64 ", but %s has only %" PRIu64, request->rows,
                              label, layout->shape[0]);
    return 0;
}

/* Whether column-major and row-major order differ for this shape. They do not if at most one axis
 * is longer than 1, or if there is no element. */
static bool order_changes_bytes(const struct stl_tensor_layout *layout)
{
    uint32_t long_axes = 0;
    for (uint32_t axis = 0; axis < layout->rank; axis++) {
        if (!layout->shape[axis])
            return false;
        long_axes += layout->shape[axis] > 1;
    }
    return long_axes > 1;
}

/* The bytes from the start of the first row to the end of row `rows` - 1. */
static uint64_t bytes_spanned(const struct stl_tensor_layout *layout, uint64_t rows,
                              uint64_t row_bytes)
{
    if (!rows)
        return 0;
    uint64_t stride = stl_max(layout->row_stride, row_bytes);
    return stl_add_capped(stl_mul_capped(rows - 1, stride), row_bytes);
}

int stl_scan_expect_end(struct stl_scan *scan, uint64_t end, stl_error *err)
{
    const struct stl_file_region *region = &scan->input.region;
    const int rc = stl_input_expect(&scan->input, end, true, err);
    if (rc < 0 || !region->measured || region->bytes == end)
        return rc;
    return stl_warn(&scan->warnings, err,
                    "%s has %" PRIu64 " bytes after the data that its header describes, and they "
                    "will not be read, as happens when arrays are appended to one file: save each "
                    "array to a file of its own, or give `rows` if that is meant",
                    scan->label.text, region->bytes - end);
}

/* Sets tensor->bytes, and checks the size that the header implies against that of the input. */
static int check_size(struct stl_scan *scan, struct stl_input *input, struct stl_tensor *tensor,
                      stl_error *err)
{
    const bool has_rows = scan->request->has_rows;
    const struct stl_tensor_layout *layout = &tensor->layout;
    uint64_t elements;
    bool fits = stl_product(layout->shape, layout->rank, &elements);
    stl_product(layout->shape + 1, layout->rank - 1, &elements);
    uint64_t row_bytes = stl_mul_capped(elements, tensor->type.bytes);
    uint64_t stated_end =
        stl_add_capped(layout->offset, bytes_spanned(layout, layout->shape[0], row_bytes));
    if (!fits || row_bytes > INT64_MAX || stated_end > INT64_MAX)
        return stl_fail_value(err, "%s: the shape %s is too large for any file", input->label,
                              SHAPE(layout->shape, layout->rank));

    tensor->bytes = bytes_spanned(layout, tensor->rows, row_bytes);
    /* With `rows`, the file need only hold those rows. A column-major file must still be complete,
     * because every row has elements near its end. */
    const uint64_t end = layout->column_major ? stated_end : layout->offset + tensor->bytes;
    const bool must_end_there = tensor->must_fill_file && !has_rows;
    if (tensor->key)
        return stl_input_require(input, end, err);
    if (!has_rows && !must_end_there)
        return stl_scan_expect_end(scan, end, err);
    const int rc = stl_input_expect(input, end, must_end_there, err);
    if (rc == 0 && must_end_there && input->region.measured && input->region.bytes > stated_end)
        return stl_fail_value(err,
                              "%s has %" PRIu64
                              " bytes, but its header's shape %s of %s needs only "
                              "%" PRIu64 ": check the format, or give `rows` to ignore the rest",
                              input->label, input->region.bytes, SHAPE(layout->shape, layout->rank),
                              stl_dtype_name(tensor->type.dtype), stated_end);
    return rc;
}

int stl_tensor_check(struct stl_scan *scan, struct stl_input *input, struct stl_tensor *tensor,
                     stl_error *err)
{
    const struct stl_open_request *request = scan->request;
    struct stl_tensor_layout *layout = &tensor->layout;
    if (!layout->rank)
        return stl_fail_value(err, "%s is a 0-d scalar, which has no rows: save it with shape (1,)",
                              input->label);
    layout->column_major = layout->column_major && order_changes_bytes(layout);
    tensor->rows = request->has_rows ? request->rows : layout->shape[0];
    int rc = check_options_agree(tensor, input->label, request, err);
    return rc < 0 || tensor->source ? rc : check_size(scan, input, tensor, err);
}

int stl_fail_too_many_axes(const char *label, stl_error *err)
{
    return stl_fail_value(err, "%s has a shape of more than %d axes, the limit", label,
                          STL_MAX_RANK);
}

int stl_count_rows(struct stl_scan *scan, uint64_t offset, uint64_t row_bytes,
                   const char *row_description, uint64_t *rows, stl_error *err)
{
    const struct stl_open_request *request = scan->request;
    const struct stl_file_region *region = &scan->input.region;
    const char *label = scan->label.text;
    int rc = request->has_rows ? 0 : stl_input_measure(&scan->input, err);
    if (rc < 0)
        return rc;
    if (region->measured && offset > region->bytes)
        return stl_fail_value(
            err, "the offset %" PRIu64 " is past the end of %s, which has %" PRIu64 " bytes",
            offset, label, region->bytes);
    uint64_t bytes = stl_sub_capped(region->bytes, offset);
    if (request->has_rows) {
        uint64_t needed = stl_add_capped(offset, stl_mul_capped(request->rows, row_bytes));
        *rows = request->rows;
        if (region->measured && needed > region->bytes)
            return stl_fail_value(err,
                                  "`rows` is %" PRIu64 ", but %s has only %" PRIu64
                                  ": they need %" PRIu64 " bytes, and it has %" PRIu64,
                                  *rows, label, bytes / stl_max(row_bytes, 1), needed,
                                  region->bytes);
        return 0;
    }
    if (!row_bytes)
        return stl_fail_value(err, "empty rows cannot be counted from the size of %s: give `rows`",
                              label);
    *rows = bytes / row_bytes;
    if (bytes % row_bytes)
        return stl_fail_value(err,
                              "%s has %" PRIu64 " bytes%s, which is not a multiple of the %" PRIu64
                              " bytes of %s: it is cut short or described wrongly; to read the "
                              "whole rows alone, give rows=%" PRIu64,
                              label, bytes, offset ? " after the offset" : "", row_bytes,
                              row_description, *rows);
    return 0;
}
