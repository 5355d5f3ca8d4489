/* Reads rows of a table: into the caller's buffer, or into a batch. */
#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "table/lookup_call.h"
#include "table/row_move.h"

struct gather_request {
    struct stl_row_move move;
    /* If the table has a cache, these bring the gathered rows into it first. */
    struct stl_lookup_request admission;
    struct stl_lookup_part ids;
};

static int enqueue_admission(struct stl_row_move *move, stl_error *err)
{
    struct stl_lookup_request *admission = &((struct gather_request *)move)->admission;
    const int rc = stl_lookup_launch_parts(admission, STL_KERNEL_TABLE_READ_IDS, err);
    return rc < 0 ? rc : stl_lookup_sort_and_admit(admission, err);
}

static int prepare_admission(struct gather_request *gather, stl_error *err)
{
    const struct stl_table_call *call = &gather->move.call;
    const stl_table *table = gather->move.request.table;
    gather->ids = (struct stl_lookup_part){.ids = call->ids,
                                           .id_bytes = (uint8_t)call->id_bytes,
                                           .count = call->count,
                                           .row_count = call->table_rows};
    gather->admission = (struct stl_lookup_request){.request = gather->move.request,
                                                    .part_count = 1,
                                                    .parts = &gather->ids,
                                                    .call = stl_lookup_call_on(table)};
    gather->admission.call.purpose = STL_FOR_ADMISSION;
    gather->admission.call.count = call->count;
    gather->admission.call.counters = (uintptr_t)table->words->counters;
    gather->move.before_copy = enqueue_admission;
    return stl_lookup_reserve(&gather->admission, 0, err);
}

static int prepare(struct stl_request *request, stl_error *err)
{
    struct gather_request *gather = (struct gather_request *)request;
    const int rc = stl_row_move_prepare_copy(request, err);
    if (rc < 0 || !request->table->cache.sets ||
        !stl_lookup_fits(request->table, gather->move.call.count))
        return rc;
    return prepare_admission(gather, err);
}

/* If the rows went to a staging buffer, waits for them and copies them to the caller's memory. */
static int deliver_host_rows(struct stl_request *request, stl_error *err)
{
    const struct stl_row_move *move = (struct stl_row_move *)request;
    if (move->call.rows == (uintptr_t)move->rows.data)
        return 0;
    const int rc = stl_table_finish(request->table, err);
    if (rc == 0 && move->rows_bytes)
        memcpy(move->rows.data, (const void *)(uintptr_t)move->call.rows, move->rows_bytes);
    return rc;
}

static const struct stl_table_operation operation = {
    .check = stl_row_move_check,
    .prepare = prepare,
    .enqueue = stl_row_move_enqueue_copy,
    .finish = deliver_host_rows,
};

int stl_table_gather(stl_table *table, const stl_buffer *ids, const stl_buffer *out, void *stream,
                     stl_error *err)
{
    struct gather_request gather = {
        .move.request = {.operation = &operation, .table = table, .stream = stream}};
    return stl_row_move_run(&gather.move, ids, out, err);
}

/* Takes a batch with room for the rows, from the table's pool for their dtype. */
static int take_batch(const struct stl_row_move *move, stl_batch **batch, stl_error *err)
{
    stl_table *table = move->request.table;
    struct stl_batch_pool **pool = &table->pools[move->rows.dtype];
    if (!*pool) {
        const int rc = stl_batch_pool_create(pool, table->device, 1, false, err);
        if (rc < 0)
            return rc;
        (*pool)->row_bytes[0] = table->row_elements * stl_dtype_bytes(move->rows.dtype);
        (*pool)->most_idle = STL_STAGING_BUFFERS;
    }
    stl_batch_pool_record_postponed(*pool);
    return stl_batch_pool_take(*pool, batch, (struct stl_batch_size){.rows = move->ids.count},
                               move->request.stream, err);
}

/* Gathers into a new batch, which the request's stream may then use. The table is locked. */
static int gather_into_batch(struct stl_row_move *move, stl_batch **out, stl_error *err)
{
    stl_table *table = move->request.table;
    struct stl_device *device = table->device;
    stl_batch *batch;
    int rc = stl_request_begin(&move->request, err);
    if (rc < 0 || (rc = take_batch(move, &batch, err)) < 0)
        return rc;
    void *stream = move->request.stream;
    move->rows.data = batch->memory;
    move->rows.count = stl_mul_capped(move->ids.count, table->row_elements);
    move->rows.on_device = device->kind != STL_DEVICE_CPU;
    if ((rc = stl_request_perform(&move->request, err)) < 0 ||
        (rc = device->ops->event_record(device, batch->filled, stream, err)) < 0 ||
        (stream != table->stream && (rc = stl_batch_add_stream(batch, stream, err)) < 0)) {
        stl_device_drain_stream(device, stream);
        stl_batch_pool_give(batch, true);
        return rc;
    }
    *out = batch;
    return 0;
}

int stl_table_fetch(stl_table *table, const stl_buffer *ids, stl_dtype dtype, stl_batch **batch,
                    void *stream, stl_error *err)
{
    struct gather_request gather = {
        .move.request = {.operation = &operation, .table = table, .stream = stream}};
    struct stl_scope scope;
    if (!batch)
        return stl_fail_value(err, "there is nowhere to return the batch: `batch` is NULL");
    if (dtype && !stl_dtype_is_loadable(dtype))
        return stl_fail_value(err, "the rows' dtype must be numeric or bool");
    int rc = stl_ids_describe(&gather.move.ids, ids, err);
    if (rc < 0 || (rc = stl_table_enter(table, &scope, err)) < 0)
        return rc;
    gather.move.rows.dtype = dtype ? dtype : table->dtype;
    return stl_table_leave(table, &scope, gather_into_batch(&gather.move, batch, err));
}
