/* IDX, as MNIST uses: two zeros, a type code, the rank, and then the lengths and the elements,
 * all big-endian. */
#include "base/math.h"
#include "format/format.h"

static const stl_dtype dtypes[] = {
    [0x08] = STL_UINT8, [0x09] = STL_INT8,    [0x0b] = STL_INT16,
    [0x0c] = STL_INT32, [0x0d] = STL_FLOAT32, [0x0e] = STL_FLOAT64,
};

static bool has_magic(const struct stl_scan *scan)
{
    return scan->head_bytes >= 4 && STL_BEGINS_WITH(scan, "\0\0") &&
           scan->head[2] < STL_COUNT_OF(dtypes) && dtypes[scan->head[2]];
}

static uint32_t rank_of(const struct stl_scan *scan)
{
    return scan->head[3];
}

static void parse_header(const struct stl_scan *scan, struct stl_tensor *tensor)
{
    struct stl_tensor_layout *layout = &tensor->layout;
    tensor->type = stl_type_of(dtypes[scan->head[2]]);
    tensor->type.swapped = tensor->type.bytes > 1;
    tensor->must_fill_file = true;
    layout->rank = rank_of(scan);
    layout->offset = 4;
    for (uint32_t axis = 0; axis < layout->rank; axis++, layout->offset += 4)
        layout->shape[axis] =
            __builtin_bswap32((uint32_t)stl_little_endian(scan->head + layout->offset, 4));
}

static enum stl_match match_idx(struct stl_scan *scan)
{
    if (!has_magic(scan) || !rank_of(scan) || rank_of(scan) > STL_MAX_RANK)
        return STL_MATCH_NONE;
    struct stl_tensor tensor = {0};
    parse_header(scan, &tensor);
    uint64_t elements;
    stl_product(tensor.layout.shape, tensor.layout.rank, &elements);
    uint64_t size =
        stl_add_capped(tensor.layout.offset, stl_mul_capped(elements, tensor.type.bytes));
    /* Inside gzip only an upper bound on the size is known yet. stl_scan_emit checks the size. */
    const struct stl_file_region *region = &scan->input.region;
    bool fits = region->measured ? size == region->bytes : size <= region->bytes;
    return fits ? STL_MATCH_SIZE : STL_MATCH_WEAK;
}

static int describe_idx(struct stl_scan *scan, stl_error *err)
{
    if (!has_magic(scan))
        return stl_fail_not_format(scan->label.text, "an IDX file", err);
    if (rank_of(scan) > STL_MAX_RANK)
        return stl_fail_too_many_axes(scan->label.text, err);
    struct stl_tensor tensor = {0};
    parse_header(scan, &tensor);
    int rc = stl_input_require(&scan->input, tensor.layout.offset, err);
    return rc < 0 ? rc : stl_scan_emit(scan, &scan->input, &tensor, err);
}

const struct stl_format stl_format_idx = {
    .name = "idx", .extension = ".idx", .match = match_idx, .describe = describe_idx};
