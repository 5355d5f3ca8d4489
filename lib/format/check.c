/* What every format's tensors must satisfy: the caller's options, the file's size, the limits. */
#include "format/bounds.h"
#include "format/format.h"

static int check_request(const struct stl_tensor *tensor, const char *label,
                         const struct stl_request *request, stl_error *err)
{
    const struct stl_layout *layout = &tensor->layout;
    const stl_open_options *options = &request->options;
    if (request->type.dtype && !stl_type_same_layout(&request->type, &tensor->type))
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

/* With at most one axis longer than 1, or with no element, both orders are the same bytes. */
static bool order_matters(const struct stl_layout *layout)
{
    uint32_t long_axes = 0;
    for (uint32_t axis = 0; axis < layout->rank; axis++) {
        if (!layout->shape[axis])
            return false;
        long_axes += layout->shape[axis] > 1;
    }
    return long_axes > 1;
}

static uint64_t span(const struct stl_layout *layout, uint64_t rows, uint64_t row_bytes)
{
    if (!rows)
        return 0;
    uint64_t stride = stl_max(layout->row_stride, row_bytes);
    return stl_add_capped(stl_mul_capped(rows - 1, stride), row_bytes);
}

static int check_size(struct stl_tensor *tensor, struct stl_stream *stream, bool has_rows,
                      stl_error *err)
{
    const struct stl_layout *layout = &tensor->layout;
    uint64_t elements;
    bool fits = stl_product(layout->shape, layout->rank, &elements);
    stl_product(layout->shape + 1, layout->rank - 1, &elements);
    uint64_t row_bytes = stl_mul_capped(elements, tensor->type.bytes);
    uint64_t whole = stl_add_capped(layout->offset, span(layout, layout->shape[0], row_bytes));
    if (!fits || row_bytes > INT64_MAX || whole > INT64_MAX)
        return stl_fail_value(err, "%s: the shape %s is too large for any file", stream->label,
                              SHAPE(layout->shape, layout->rank));

    tensor->bytes = span(layout, tensor->rows, row_bytes);
    /* A file that `rows` explains may be shorter than its header says, unless it is column-major.
     */
    const uint64_t end = layout->column_major ? whole : layout->offset + tensor->bytes;
    const bool exactly = tensor->fills_file && !has_rows;
    int rc = tensor->key ? stl_stream_require(stream, end, err)
                         : stl_stream_expect(stream, end, exactly, err);
    if (rc == 0 && exactly && stream->extent.measured && stream->extent.bytes > whole)
        return stl_fail_value(
            err,
            "%s has %" PRIu64 " bytes, but its header's shape %s of %s needs only "
            "%" PRIu64 ": check the format, or give `rows` to ignore the rest",
            stream->label, stream->extent.bytes, SHAPE(layout->shape, layout->rank),
            stl_dtype_name(tensor->type.dtype), whole);
    return rc;
}

int stl_tensor_check(struct stl_tensor *tensor, struct stl_stream *stream,
                     const struct stl_request *request, stl_error *err)
{
    struct stl_layout *layout = &tensor->layout;
    if (!layout->rank)
        return stl_fail_value(err, "%s is a 0-d scalar, which has no rows: save it with shape (1,)",
                              stream->label);
    layout->column_major = layout->column_major && order_matters(layout);
    tensor->rows = request->has_rows ? request->rows : layout->shape[0];
    int rc = check_request(tensor, stream->label, request, err);
    return rc < 0 ? rc : check_size(tensor, stream, request->has_rows, err);
}

int stl_fail_rank(const char *label, stl_error *err)
{
    return stl_fail_value(err, "%s has a shape of more than %d axes, the limit", label,
                          STL_MAX_RANK);
}

int stl_count_rows(struct stl_scan *scan, uint64_t offset, uint64_t row_bytes, const char *what,
                   uint64_t *rows, stl_error *err)
{
    const struct stl_request *request = scan->request;
    const struct stl_extent *extent = &scan->stream.extent;
    const char *label = scan->label.text;
    int rc = request->has_rows ? 0 : stl_stream_measure(&scan->stream, err);
    if (rc < 0)
        return rc;
    if (extent->measured && offset > extent->bytes)
        return stl_fail_value(
            err, "the offset %" PRIu64 " is past the end of %s, which has %" PRIu64 " bytes",
            offset, label, extent->bytes);
    uint64_t bytes = stl_sub_capped(extent->bytes, offset);
    if (request->has_rows) {
        uint64_t needed = stl_add_capped(offset, stl_mul_capped(request->rows, row_bytes));
        *rows = request->rows;
        if (extent->measured && needed > extent->bytes)
            return stl_fail_value(err,
                                  "`rows` is %" PRIu64 ", but %s has only %" PRIu64
                                  ": they need %" PRIu64 " bytes, and it has %" PRIu64,
                                  *rows, label, bytes / stl_max(row_bytes, 1), needed,
                                  extent->bytes);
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
                              label, bytes, offset ? " after the offset" : "", row_bytes, what,
                              *rows);
    return 0;
}
