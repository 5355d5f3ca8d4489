/* Raw files: rows with no header, whose dtype and shape the caller gives. */
#include <stdio.h>

#include "base/math.h"
#include "format/descr.h"
#include "format/format.h"

/* Emits a tensor whose refusal asks for a dtype. It has the sidecar's dtype, if there is one. */
static int ask_for_dtype(struct stl_scan *scan, const struct stl_sidecar *sidecar, stl_error *err)
{
    const stl_open_options *options = &scan->request->options;
    struct stl_tensor tensor = {.type = stl_type_of(sidecar->dtype),
                                .layout.offset = options->offset};
    const bool asked_for_raw = scan->request->format || options->has_offset;
    if (sidecar->dtype)
        stl_error_set(&tensor.refusal, STL_ERROR_VALUE, EINVAL,
                      "%s has no header, so it needs a dtype: give dtype=\"%s\", as %s's %s says",
                      scan->label.text, stl_dtype_name(sidecar->dtype), sidecar->writer,
                      sidecar->label.text);
    else
        stl_error_set(&tensor.refusal, STL_ERROR_VALUE, EINVAL,
                      "%s %s, so it needs a dtype: give `dtype`, such as \"uint16\"%s",
                      scan->label.text,
                      asked_for_raw ? "is read as raw data" : "has no header that stloader knows",
                      asked_for_raw ? "" : ", or name its `format`");
    return stl_scan_emit(scan, &scan->input, &tensor, err);
}

/* Emits the rows that the caller's dtype, row_shape and offset describe. */
static int emit_rows(struct stl_scan *scan, stl_error *err)
{
    const struct stl_open_request *request = scan->request;
    const stl_open_options *options = &request->options;
    struct stl_tensor tensor = {.layout.offset = options->offset};
    struct stl_tensor_layout *layout = &tensor.layout;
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
    /* Parse the dtype again instead of copying it, because each shard owns its record members. */
    if (rc == 0)
        rc = stl_type_from_options(&tensor.type, options->dtype, options->descr, err);
    return rc < 0 ? rc : stl_scan_emit(scan, &scan->input, &tensor, err);
}

static int describe_raw(struct stl_scan *scan, stl_error *err)
{
    struct stl_sidecar sidecar = {0};
    int rc = scan->request->format
                 ? 0
                 : stl_find_sidecar(scan->path, scan->request->options.remote, &sidecar, err);
    if (rc == 0 && !scan->request->type.dtype)
        return ask_for_dtype(scan, &sidecar, err);
    if (rc == 0)
        rc = stl_check_sidecar(scan, &sidecar, err);
    return rc < 0 ? rc : emit_rows(scan, err);
}

const struct stl_format stl_format_raw = {.name = "raw", .describe = describe_raw};
