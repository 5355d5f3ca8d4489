#include "table/row_move.h"

#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "base/sized.h"

int stl_row_move_run(struct stl_row_move *move, const stl_buffer *ids, const stl_buffer *rows,
                     stl_error *err)
{
    int rc = stl_ids_describe(&move->ids, ids, err);
    if (rc == 0)
        rc = STL_READ_SIZED(stl_buffer, &move->rows, rows, err);
    return rc < 0 ? rc : stl_request_run(&move->request, err);
}

static int check_ids(const struct stl_row_move *move, stl_error *err)
{
    const stl_buffer *ids = &move->ids;
    if (move->request.table->device->kind == STL_DEVICE_CPU &&
        (ids->on_device || move->rows.on_device))
        return stl_fail_value(err, "the %s are on a GPU, but the table's device is the CPU",
                              ids->on_device ? "row ids" : "rows");
    if (ids->on_device && (uintptr_t)ids->data % stl_dtype_bytes(ids->dtype))
        return stl_fail_value(err, "the row ids, at %p, are not aligned", ids->data);
    if (move->writes_table && ids->count > INT32_MAX)
        return stl_fail_value(err, "a scatter takes fewer than 2^31 ids at a time");
    return 0;
}

/* Fills in what the kernels are told, as if all buffers were where the device can reach them. */
static void describe_call(struct stl_row_move *move)
{
    stl_table *table = move->request.table;
    move->rows_bytes = move->rows.count * stl_dtype_bytes(move->rows.dtype);
    move->call = (struct stl_table_call){
        .table = (uintptr_t)table->data,
        .table_rows = table->shape[0],
        .row_elements = table->row_elements,
        .ids = (uintptr_t)move->ids.data,
        .count = move->ids.count,
        .rows = (uintptr_t)move->rows.data,
        .id_bytes = (uint32_t)stl_dtype_bytes(move->ids.dtype),
        .table_dtype = table->dtype,
        .rows_dtype = move->rows.dtype,
        .cache = table->cache,
        .cancel = stl_table_cancel_of_call(table),
    };
}

int stl_row_move_check(struct stl_request *request, stl_error *err)
{
    struct stl_row_move *move = (struct stl_row_move *)request;
    int rc = check_ids(move, err);
    if (rc < 0 ||
        (rc = stl_table_check_rows(request->table, &move->rows, move->ids.count, "ids", err)) < 0)
        return rc;
    describe_call(move);
    return !move->ids.count;
}

/* Finds the program that converts between the table's dtype and the caller's. The table compiles
 * each at its first use. */
static int find_program(struct stl_row_move *move, stl_error *err)
{
    stl_table *table = move->request.table;
    const stl_dtype from = move->writes_table ? move->rows.dtype : table->dtype;
    const stl_dtype to = move->writes_table ? table->dtype : move->rows.dtype;
    struct stl_compiled *compiled = &table->programs[move->writes_table][move->rows.dtype];
    int rc = 0;
    if (!compiled->program) {
        const struct stl_conversion cast = {.kind = STL_STEP_CAST, .dtype = to};
        struct stl_program_source source = {.dtype = from,
                                            .conversions = &cast,
                                            .conversion_count = from != to,
                                            .foreign_output = true};
        stl_pattern_append(&source.within, table->row_elements, (int64_t)stl_dtype_bytes(from));
        if ((rc = stl_program_compile(compiled, &source, table->device, table->stream, err)) < 0) {
            table->device->ops->free(table->device, compiled->program);
            compiled->program = NULL;
        }
    }
    move->call.program = (uintptr_t)compiled->program;
    return rc;
}

/* The scratch memory holds the hash table of claims, then the sums, then a copy of ids from the
 * host. Kernels read the ids at random, which would be slow across PCIe. */
int stl_row_move_reserve_scratch(struct stl_row_move *move, uint64_t sums_bytes, stl_error *err)
{
    stl_table *table = move->request.table;
    struct stl_table_call *call = &move->call;
    /* A power of two above twice the count, so that the hash table is under half full. */
    const uint64_t slots = UINT64_C(2) << (64 - __builtin_clzll(call->count | 63));
    const uint64_t claims_bytes = stl_min(slots, UINT64_C(1) << 32) * sizeof(uint32_t);
    move->zeroed_bytes = claims_bytes + stl_align_up(sums_bytes, 256);
    move->copies_ids = !move->ids.on_device && table->device->kind != STL_DEVICE_CPU;

    const uint64_t bytes = move->zeroed_bytes + move->copies_ids * call->count * sizeof(uint64_t);
    const int rc =
        stl_scratch_reserve(&table->scratch, table->device, bytes, table->last_call, err);
    call->claim_mask = claims_bytes / sizeof(uint32_t) - 1;
    call->claims = (uintptr_t)table->scratch.memory;
    call->sums = call->claims + claims_bytes;
    return rc;
}

/* Called when sorting or packing has failed. This call and the next ones move rows in place. */
static void fall_back_to_in_place(struct stl_row_move *move)
{
    stl_trials_give_up(move->trials);
    move->choice = (struct stl_method_choice){0};
}

/* Chooses how rows cross PCIe, and reserves what that method needs. */
static void choose_transfer_method(struct stl_row_move *move)
{
    stl_table *table = move->request.table;
    struct stl_device *device = table->device;
    const struct stl_table_call *call = &move->call;
    /* The packer's threads would miss the rows that are in a cache. */
    if (device->kind != STL_DEVICE_CUDA || table->on_device || table->cache.sets)
        return;
    move->trials = &table->trials[move->writes_table];
    move->choice = stl_choose_transfer_method(move->trials, device, call);
    int rc = 0;
    if (move->choice.sorts)
        rc = stl_sorter_prepare(&table->sorter, device, call->count, table->last_call);
    if (rc == 0 && move->choice.packed_count)
        rc = stl_packer_prepare(&table->packer, device, call->count * stl_call_row_bytes(call),
                                table->last_call);
    if (rc < 0)
        fall_back_to_in_place(move);
}

/* The buffer holds the ids, then the rows. A packed call needs room for ids even if the caller's
 * are on the GPU, because the CPU's threads read the sorted ones there. */
int stl_row_move_stage_host_buffers(struct stl_row_move *move, stl_error *err)
{
    stl_table *table = move->request.table;
    const stl_buffer *ids = &move->ids;
    const bool stages_rows = !move->rows.on_device && table->device->kind != STL_DEVICE_CPU;
    const uint64_t ids_bytes = ids->on_device && !move->choice.packed_count
                                   ? 0
                                   : stl_align_up(ids->count * sizeof(uint64_t), 256);
    const uint64_t bytes = ids_bytes + (stages_rows ? move->rows_bytes : 0);
    if (!bytes)
        return 0;
    const int rc =
        stl_staging_take(&table->staging, &move->request.staging, table->device, bytes, err);
    if (rc < 0 && move->choice.packed_count && ids->on_device && !stages_rows) {
        fall_back_to_in_place(move); /* which needs no buffer */
        return 0;
    }
    if (rc < 0)
        return rc;
    uint8_t *memory = move->request.staging->memory;
    if (stages_rows) {
        move->call.rows = (uintptr_t)memory + ids_bytes;
        if (move->writes_table && move->rows_bytes)
            memcpy(memory + ids_bytes, move->rows.data, move->rows_bytes);
    }
    if (ids->on_device)
        return 0;
    move->call.ids = (uintptr_t)memory;
    move->call.id_bytes = sizeof(uint64_t);
    return stl_ids_widen((uint64_t *)memory, ids->data, ids->count, ids->dtype, table->shape[0],
                         err);
}

int stl_row_move_prepare_copy(struct stl_request *request, stl_error *err)
{
    struct stl_row_move *move = (struct stl_row_move *)request;
    const int rc = request->table->row_elements ? find_program(move, err) : 0;
    if (rc < 0)
        return rc;
    /* After the call has what it needs, so that a quicker method cannot take that memory. */
    choose_transfer_method(move);
    return stl_row_move_stage_host_buffers(move, err);
}

int stl_row_move_enqueue_claims(struct stl_row_move *move, stl_error *err)
{
    const struct stl_request *request = &move->request;
    struct stl_device *device = request->table->device;
    struct stl_table_call *call = &move->call;
    uint8_t *scratch = request->table->scratch.memory;
    int rc = 0;
    if (move->zeroed_bytes)
        rc = device->ops->zero(device, scratch, move->zeroed_bytes, request->stream, err);
    if (rc == 0 && move->copies_ids) {
        rc = device->ops->copy(device, scratch + move->zeroed_bytes, request->staging->memory,
                               call->count * sizeof(uint64_t), request->stream, err);
        call->ids = (uintptr_t)scratch + move->zeroed_bytes;
    }
    /* A gather's ids from the host were checked when they were staged. */
    if (rc < 0 || !(call->claims || move->ids.on_device))
        return rc;
    return stl_request_launch(request, STL_KERNEL_TABLE_CLAIM, call, call->count,
                              device->multiprocessors, err);
}

/* Queues the sort of the ids, and then the copy of the rows, by a kernel or through the packer. */
static int enqueue_sorted_copy(const struct stl_row_move *move, stl_error *err)
{
    stl_table *table = move->request.table;
    void *stream = move->request.stream;
    struct stl_table_call call = move->call;
    const int rc = stl_sorter_enqueue(&table->sorter, table->device, &call, stream, err);
    if (rc < 0)
        return rc;
    if (!move->choice.packed_count)
        return stl_sorted_move(table->device, &call, move->writes_table, stream, err);
    struct stl_staging_buffer *staging = move->request.staging;
    staging->packing = (struct stl_packing){.packer = &table->packer,
                                            .call = call,
                                            .count = move->choice.packed_count,
                                            .scatters = move->writes_table,
                                            .ids = (uint64_t *)staging->memory};
    return stl_packer_enqueue(&staging->packing, stream, err);
}

int stl_row_move_enqueue_copy(struct stl_request *request, stl_error *err)
{
    struct stl_row_move *move = (struct stl_row_move *)request;
    struct stl_device *device = request->table->device;
    if (move->choice.is_trial)
        stl_trial_begin(move->trials, device, request->stream);
    int rc = stl_row_move_enqueue_claims(move, err);
    if (rc == 0 && move->before_copy)
        rc = move->before_copy(move, err);
    /* The caller's stream waits for this kernel, so unlike a loader's it takes the whole GPU. */
    if (rc == 0 && !move->choice.sorts)
        rc = stl_request_launch(request, stl_move_kernel(move->writes_table), &move->call,
                                stl_div_up(move->rows_bytes, STL_VECTOR_BYTES),
                                device->multiprocessors, err);
    else if (rc == 0 && (rc = enqueue_sorted_copy(move, err)) < 0)
        fall_back_to_in_place(move);
    if (rc == 0 && move->choice.is_trial)
        stl_trial_end(move->trials, device, &move->call, request->stream);
    return rc;
}
