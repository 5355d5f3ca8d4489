/* .fvecs, .ivecs and .bvecs: each vector is an int32 dimension and then that many elements. */
#include <stdio.h>

#include "base/math.h"
#include "format/format.h"

#define PREFIX_BYTES 4

static int check_dimension_of_row(struct stl_scan *scan, const struct stl_tensor_layout *layout,
                                  uint64_t row, stl_error *err)
{
    int32_t dimension = 0;
    int rc = stl_input_read(&scan->input, row * layout->row_stride, &dimension, PREFIX_BYTES, err);
    if (rc == 0 && (uint64_t)dimension != layout->shape[1])
        return stl_fail_value(err,
                              "%s is no %s file of one dimension: vector 0 has %" PRIu64
                              ", but vector %" PRIu64 " has %" PRId32,
                              scan->label.text, scan->format->name, layout->shape[1], row,
                              dimension);
    return rc;
}

static int describe_vectors(struct stl_scan *scan, stl_error *err)
{
    int32_t dimension = 0;
    int rc = stl_input_read(&scan->input, 0, &dimension, PREFIX_BYTES, err);
    if (rc < 0)
        return rc;
    if (dimension <= 0)
        return stl_fail_value(err, "%s is no %s file: its first vector has the dimension %" PRId32,
                              scan->label.text, scan->format->name, dimension);
    struct stl_tensor tensor = {.type = stl_type_of(scan->format->dtype)};
    struct stl_tensor_layout *layout = &tensor.layout;
    layout->rank = 2;
    layout->shape[1] = (uint64_t)dimension;
    layout->row_stride = PREFIX_BYTES + layout->shape[1] * tensor.type.bytes;
    char vector[64];
    snprintf(vector, sizeof vector, "a vector of dimension %" PRId32, dimension);
    rc = stl_count_rows(scan, 0, layout->row_stride, vector, &layout->shape[0], err);

    /* Check three more vectors, since checking all would read the whole file. In gzip that has not
     * been measured, check only the second, since reaching the others would inflate it all. */
    const uint64_t rows = layout->shape[0];
    const uint64_t samples[] = {1, rows / 2, rows - 1};
    for (size_t i = 0; rc == 0 && rows > 1 && i < STL_COUNT_OF(samples); i++)
        if (i == 0 || scan->input.region.measured)
            rc = check_dimension_of_row(scan, layout, samples[i], err);
    layout->offset = PREFIX_BYTES;
    return rc < 0 ? rc : stl_scan_emit(scan, &scan->input, &tensor, err);
}

const struct stl_format stl_format_fvecs = {
    .name = "fvecs", .extension = ".fvecs", .describe = describe_vectors, .dtype = STL_FLOAT32};
const struct stl_format stl_format_ivecs = {
    .name = "ivecs", .extension = ".ivecs", .describe = describe_vectors, .dtype = STL_INT32};
const struct stl_format stl_format_bvecs = {
    .name = "bvecs", .extension = ".bvecs", .describe = describe_vectors, .dtype = STL_UINT8};
