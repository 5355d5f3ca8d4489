/* Adds to rows of a table. The rows of a repeated id are first summed in the device's own memory,
 * so that one thread adds to each element of the table, with no atomic operation across PCIe. */
#include "base/error.h"
#include "table/row_move.h"

#define BLOCKS_PER_MULTIPROCESSOR UINT64_C(4)

static int check(struct stl_request *request, stl_error *err)
{
    const struct stl_row_move *move = (struct stl_row_move *)request;
    const stl_dtype dtype = request->table->dtype;
    if (dtype == STL_BOOL || stl_is_complex(dtype) || stl_is_complex(move->rows.dtype))
        return stl_fail_value(err, "scatter_add cannot add to bool, or add complex values");
    return stl_row_move_check(request, err);
}

static int prepare(struct stl_request *request, stl_error *err)
{
    struct stl_row_move *move = (struct stl_row_move *)request;
    const stl_dtype dtype = request->table->dtype;
    move->call.sum_dtype = stl_is_integer(dtype)  ? STL_INT64
                           : dtype == STL_FLOAT64 ? STL_FLOAT64
                                                  : STL_FLOAT32;
    const uint64_t sums_bytes = move->rows.count * stl_dtype_bytes(move->call.sum_dtype);
    const int rc = stl_row_move_reserve_scratch(move, sums_bytes, err);
    return rc < 0 ? rc : stl_row_move_stage_host_buffers(move, err);
}

static int enqueue(struct stl_request *request, stl_error *err)
{
    struct stl_row_move *move = (struct stl_row_move *)request;
    const uint64_t elements = move->rows.count;
    const uint64_t blocks = BLOCKS_PER_MULTIPROCESSOR * request->table->device->multiprocessors;
    int rc = stl_row_move_enqueue_claims(move, err);
    if (rc == 0)
        rc = stl_request_launch(request, STL_KERNEL_TABLE_SUM, &move->call, elements, blocks, err);
    if (rc == 0)
        rc = stl_request_launch(request, STL_KERNEL_TABLE_ADD, &move->call, elements, blocks, err);
    return rc;
}

static const struct stl_table_operation scatter_add = {
    .check = check,
    .prepare = prepare,
    .enqueue = enqueue,
};

int stl_table_scatter_add(stl_table *table, const stl_buffer *ids, const stl_buffer *rows,
                          void *stream, stl_error *err)
{
    struct stl_row_move move = {
        .request = {.operation = &scatter_add, .table = table, .stream = stream},
        .writes_table = true};
    return stl_row_move_run(&move, ids, rows, err);
}
