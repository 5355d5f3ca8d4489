/* Rows with no header, which the caller describes. */
#include <stdio.h>

#include "base/math.h"
#include "format/descr.h"
#include "format/format.h"

static int describe(struct stl_scan *scan, stl_error *err)
{
    const struct stl_request *request = scan->request;
    const stl_open_options *options = &request->options;
    struct stl_tensor tensor = {.layout.offset = options->offset};
    struct stl_layout *layout = &tensor.layout;
    if (!request->type.dtype) {
        stl_error_set(&tensor.refusal, STL_ERROR_VALUE, EINVAL,
                      "%s %s, so it needs a dtype: give `dtype`, such as \"uint16\"%s",
                      scan->label.text,
                      request->format || options->has_offset ? "is read as raw data"
                                                             : "has no header that stloader knows",
                      request->format || options->has_offset ? "" : ", or name its `format`");
        return stl_scan_emit(scan, &scan->stream, &tensor, err);
    }

    layout->rank = 1 + options->row_rank;
    for (uint32_t axis = 1; axis < layout->rank; axis++)
        layout->shape[axis] = options->row_shape[axis - 1];
    uint64_t elements;
    stl_product(layout->shape + 1, options->row_rank, &elements);
    char row[sizeof(struct stl_phrase) + 64];
    snprintf(row, sizeof row, "a %s row of shape %s", stl_dtype_name(request->type.dtype),
             SHAPE(layout->shape + 1, options->row_rank));
    int rc = stl_count_rows(scan, layout->offset, stl_mul_capped(elements, request->type.bytes),
                            row, &layout->shape[0], err);
    /* Each shard owns its type, so each has it made again. */
    if (rc == 0)
        rc = stl_type_from_options(&tensor.type, options->dtype, options->descr, err);
    return rc < 0 ? rc : stl_scan_emit(scan, &scan->stream, &tensor, err);
}

const struct stl_format stl_format_raw = {.name = "raw", .describe = describe};
