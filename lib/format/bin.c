/* .fbin, .ibin, .u8bin and .i8bin, as DiskANN uses: a uint32 count, a uint32 dimension, and then
 * the vectors. */
#include "format/format.h"

static int describe_vectors(struct stl_scan *scan, stl_error *err)
{
    uint32_t header[2];
    int rc = stl_input_read(&scan->input, 0, header, sizeof header, err);
    if (rc < 0)
        return rc;
    struct stl_tensor tensor = {
        .type = stl_type_of(scan->format->dtype),
        .layout = {.offset = sizeof header, .rank = 2, .shape = {header[0], header[1]}},
        .must_fill_file = true,
    };
    return stl_scan_emit(scan, &scan->input, &tensor, err);
}

const struct stl_format stl_format_fbin = {
    .name = "fbin", .extension = ".fbin", .describe = describe_vectors, .dtype = STL_FLOAT32};
const struct stl_format stl_format_ibin = {
    .name = "ibin", .extension = ".ibin", .describe = describe_vectors, .dtype = STL_INT32};
const struct stl_format stl_format_u8bin = {
    .name = "u8bin", .extension = ".u8bin", .describe = describe_vectors, .dtype = STL_UINT8};
const struct stl_format stl_format_i8bin = {
    .name = "i8bin", .extension = ".i8bin", .describe = describe_vectors, .dtype = STL_INT8};
