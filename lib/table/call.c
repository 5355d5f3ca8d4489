/* Gathers and scatters. */
#include <fenv.h>

#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "base/sized.h"
#include "table/table.h"

enum operation { GATHER, SCATTER, SCATTER_ADD };

struct request {
    enum operation operation;
    stl_buffer ids;
    stl_buffer rows;
    void *stream;

    struct stl_table_call call;
    uint64_t rows_bytes;
    struct stl_choice choice;
    struct stl_mailbox *mailbox;
    uint64_t zeroed_bytes; /* at the start of the scratch */
    bool copies_ids;       /* from the mailbox to the scratch, after those */
};

static int check_rows(const stl_table *table, struct request *request, stl_error *err)
{
    const stl_buffer *rows = &request->rows;
    const uint64_t wanted = stl_mul_capped(request->ids.count, table->row_elements);
    if (!stl_dtype_is_loadable(rows->dtype))
        return stl_fail_value(err, "the rows' dtype must be numeric or bool");
    if (rows->count != wanted || wanted > INT64_MAX / sizeof(struct stl_bits))
        return stl_fail_value(err,
                              "the lengths differ: %" PRIu64 " ids need rows of %" PRIu64
                              " elements in all, and there are %" PRIu64,
                              request->ids.count, wanted, rows->count);
    request->rows_bytes = wanted * stl_dtype_bytes(rows->dtype);
    if (wanted && (!rows->data || (uintptr_t)rows->data % stl_min(stl_dtype_bytes(rows->dtype), 8)))
        return stl_fail_value(err, "the rows, at %p, are missing or not aligned to their dtype",
                              rows->data);
    const uintptr_t start = (uintptr_t)rows->data;
    if (wanted && start < (uintptr_t)table->data + table->bytes &&
        (uintptr_t)table->data < start + request->rows_bytes &&
        (rows->on_device || table->device->kind == STL_DEVICE_CPU))
        return stl_fail_value(err, "the rows lie in the table itself: copy them first");
    return 0;
}

static int check(stl_table *table, struct request *request, stl_error *err)
{
    struct stl_device *device = table->device;
    const stl_buffer *ids = &request->ids;
    if (device->kind == STL_DEVICE_CPU && (ids->on_device || request->rows.on_device))
        return stl_fail_value(err, "the %s are on a GPU, but the table's device is the CPU",
                              ids->on_device ? "row ids" : "rows");
    if (ids->on_device && (uintptr_t)ids->data % stl_dtype_bytes(ids->dtype))
        return stl_fail_value(err, "the row ids, at %p, are not aligned", ids->data);
    if (request->operation != GATHER && ids->count > INT32_MAX)
        return stl_fail_value(err, "a scatter takes fewer than 2^31 ids at a time");
    if (request->operation == SCATTER_ADD &&
        (table->dtype == STL_BOOL || stl_is_complex(table->dtype) ||
         stl_is_complex(request->rows.dtype)))
        return stl_fail_value(err, "scatter_add cannot add to bool, or add complex values");
    if (request->stream == STL_NO_STREAM)
        request->stream = table->stream;
    if (device->ops->stream_captures(device, request->stream))
        return stl_fail(err, STL_ERROR_STATE, EBUSY,
                        "a table cannot be used on a stream that is capturing a CUDA graph, or is "
                        "not one of its GPU's");
    return stl_table_take_report(table, err);
}

static int find_program(stl_table *table, struct request *request, stl_error *err)
{
    const bool scatter = request->operation != GATHER;
    const stl_dtype theirs = request->rows.dtype;
    struct stl_compiled *compiled = &table->programs[scatter][theirs];
    const struct stl_conversion cast = {.kind = STL_STEP_CAST,
                                        .dtype = scatter ? table->dtype : theirs};
    int rc = 0;
    if (!compiled->program && request->operation != SCATTER_ADD) {
        struct stl_program_source source = {.dtype = scatter ? theirs : table->dtype,
                                            .conversions = &cast,
                                            .conversion_count = theirs != table->dtype,
                                            .foreign_output = true};
        stl_pattern_append(&source.within, table->row_elements,
                           (int64_t)stl_dtype_bytes(source.dtype));
        if ((rc = stl_program_compile(compiled, &source, table->device, table->stream, err)) < 0) {
            table->device->ops->free(table->device, compiled->program);
            compiled->program = NULL;
        }
    }
    request->call.program = (uintptr_t)compiled->program;
    return rc;
}

static int take_mailbox(stl_table *table, struct request *request, uint64_t bytes, stl_error *err)
{
    struct stl_device *device = table->device;
    /* The last one again if it is free, so that calls that are waited for pin only one. */
    struct stl_mailbox *mailbox = &table->mailboxes[table->mailed % STL_MAILBOXES];
    if (mailbox->emptied && device->ops->event_query(device, mailbox->emptied, NULL) != 1)
        mailbox = &table->mailboxes[++table->mailed % STL_MAILBOXES];
    int rc = mailbox->emptied ? device->ops->event_finish(device, mailbox->emptied, err)
                              : device->ops->event_create(device, &mailbox->emptied, false, err);
    if (rc == 0 && mailbox->bytes < bytes) {
        bytes = stl_regrown(mailbox->bytes, bytes);
        device->ops->unpin(device, mailbox->memory, mailbox->bytes);
        mailbox->memory = NULL;
        rc = device->ops->pin(device, (void **)&mailbox->memory, bytes, err);
        mailbox->bytes = rc < 0 ? 0 : bytes;
    }
    request->mailbox = mailbox;
    return rc;
}

static void stay_in_place(stl_table *table, struct request *request)
{
    stl_trials_give_up(&table->trials[request->operation == SCATTER]);
    request->choice = (struct stl_choice){0};
}

/* Puts what is on the host where the device can reach it, and checks ids from the host. */
static int mail(stl_table *table, struct request *request, stl_error *err)
{
    const stl_buffer *ids = &request->ids;
    const bool mails_rows = !request->rows.on_device && table->device->kind != STL_DEVICE_CPU;
    const uint64_t ids_bytes = ids->on_device && !request->choice.packed_count
                                   ? 0
                                   : stl_align_up(ids->count * sizeof(uint64_t), 256);
    const uint64_t bytes = ids_bytes + (mails_rows ? request->rows_bytes : 0);
    int rc = bytes ? take_mailbox(table, request, bytes, err) : 0;
    if (rc < 0 && request->choice.packed_count && ids->on_device && !mails_rows) {
        stay_in_place(table, request);
        request->mailbox = NULL;
        return 0;
    }
    if (rc < 0 || !bytes)
        return rc;
    uint8_t *memory = request->mailbox->memory;
    if (mails_rows) {
        request->call.rows = (uintptr_t)memory + ids_bytes;
        if (request->operation != GATHER && request->rows_bytes)
            memcpy(memory + ids_bytes, request->rows.data, request->rows_bytes);
    }
    if (ids->on_device)
        return 0;
    request->call.ids = (uintptr_t)memory;
    request->call.id_bytes = sizeof(uint64_t);
    return stl_ids_widen((uint64_t *)memory, ids->data, ids->count, ids->dtype, table->shape[0],
                         err);
}

/* A scatter's scratch: the claims, the sums, then ids from the host, which are read at random. */
static int lay_out_scratch(stl_table *table, struct request *request, stl_error *err)
{
    struct stl_device *device = table->device;
    struct stl_table_call *call = &request->call;
    const uint64_t slots = UINT64_C(2) << (64 - __builtin_clzll(call->count | 63));
    const uint64_t claims_bytes = stl_min(slots, UINT64_C(1) << 32) * sizeof(uint32_t);
    call->claim_mask = claims_bytes / sizeof(uint32_t) - 1;
    request->zeroed_bytes = claims_bytes;
    if (request->operation == SCATTER_ADD)
        request->zeroed_bytes +=
            stl_align_up(request->rows.count * stl_dtype_bytes(call->sum_dtype), 256);
    request->copies_ids = !request->ids.on_device && device->kind != STL_DEVICE_CPU;

    const uint64_t bytes =
        request->zeroed_bytes + request->copies_ids * call->count * sizeof(uint64_t);
    const int rc = stl_scratch_reserve(&table->scratch, device, bytes, table->last_call, err);
    call->claims = (uintptr_t)table->scratch.memory;
    call->sums = call->claims + claims_bytes;
    return rc;
}

/* The caller waits for these kernels, so unlike a loader's they may take the whole GPU. */
static int launch(stl_table *table, struct request *request, enum stl_kernel kernel, uint64_t items,
                  stl_error *err)
{
    struct stl_device *device = table->device;
    const uint64_t blocks =
        stl_min(stl_div_up(items, STL_GATHER_THREADS),
                device->multiprocessors * (kernel >= STL_KERNEL_TABLE_SUM ? UINT64_C(4) : 1));
    return blocks ? device->ops->launch(device, kernel, &request->call, (uint32_t)blocks, 1,
                                        request->stream, err)
                  : 0;
}

static int enqueue_sorted(stl_table *table, const struct request *request, stl_error *err)
{
    struct stl_table_call call = request->call;
    const bool scatters = request->operation == SCATTER;
    int rc = stl_sorter_enqueue(&table->sorter, table->device, &call, request->stream, err);
    if (rc < 0)
        return rc;
    if (!request->choice.packed_count)
        return stl_sorted_move(table->device, &call, scatters, request->stream, err);
    struct stl_mailbox *mailbox = request->mailbox;
    mailbox->packing = (struct stl_packing){.packer = &table->packer,
                                            .call = call,
                                            .count = request->choice.packed_count,
                                            .scatters = scatters,
                                            .ids = (uint64_t *)mailbox->memory};
    return stl_packer_enqueue(&mailbox->packing, request->stream, err);
}

static int enqueue(stl_table *table, struct request *request, stl_error *err)
{
    struct stl_device *device = table->device;
    struct stl_table_call *call = &request->call;
    int rc = 0;
    if (request->zeroed_bytes)
        rc = device->ops->zero(device, table->scratch.memory, request->zeroed_bytes,
                               request->stream, err);
    if (rc == 0 && request->copies_ids) {
        uint8_t *ids = table->scratch.memory + request->zeroed_bytes;
        rc = device->ops->copy(device, ids, request->mailbox->memory,
                               call->count * sizeof(uint64_t), request->stream, err);
        call->ids = (uintptr_t)ids;
    }
    if (rc == 0 && (call->claims || request->ids.on_device))
        rc = launch(table, request, STL_KERNEL_TABLE_CLAIM, call->count, err);
    if (rc < 0)
        return rc;
    if (request->choice.sorts) {
        if ((rc = enqueue_sorted(table, request, err)) < 0)
            stay_in_place(table, request);
        return rc;
    }
    const uint64_t vectors = stl_div_up(request->rows_bytes, STL_VECTOR_BYTES);
    if (request->operation != SCATTER_ADD)
        return launch(table, request, stl_move_kernel(request->operation == SCATTER), vectors, err);
    rc = launch(table, request, STL_KERNEL_TABLE_SUM, request->rows.count, err);
    return rc < 0 ? rc : launch(table, request, STL_KERNEL_TABLE_ADD, request->rows.count, err);
}

/* Puts the call's work into the table's chain of calls. */
static int run_in_order(stl_table *table, struct request *request, stl_error *err)
{
    struct stl_device *device = table->device;
    int rc = device->ops->stream_wait(device, request->stream, table->last_call, err);
    if (rc < 0)
        return rc;
    /* On the CPU this thread does the arithmetic, and may have been told to flush subnormals. */
    fenv_t callers;
    const bool computes = device->kind == STL_DEVICE_CPU && fegetenv(&callers) == 0;
    if (computes)
        fesetenv(FE_DFL_ENV);
    if (request->choice.trial)
        stl_trial_begin(request->choice.trial, device, request->stream);
    rc = enqueue(table, request, err);
    if (request->choice.trial && rc == 0)
        stl_trial_end(request->choice.trial, device, &request->call, request->stream);
    if (computes)
        fesetenv(&callers);

    if (rc == 0 && request->mailbox)
        rc = device->ops->event_record(device, request->mailbox->emptied, request->stream, err);
    if (rc == 0)
        rc = device->ops->event_record(device, table->last_call, request->stream, err);
    /* What was queued has no event to stand for it. */
    if (rc < 0)
        stl_device_settle(device, request->stream);
    return rc;
}

static void choose_way(stl_table *table, struct request *request)
{
    struct stl_device *device = table->device;
    const struct stl_table_call *call = &request->call;
    if (request->operation == SCATTER_ADD || device->kind != STL_DEVICE_CUDA || table->on_device)
        return;
    request->choice = stl_way_choose(&table->trials[request->operation == SCATTER], device, call);
    int rc = 0;
    if (request->choice.sorts)
        rc = stl_sorter_prepare(&table->sorter, device, call->count, table->last_call);
    if (rc == 0 && request->choice.packed_count)
        rc = stl_packer_prepare(&table->packer, device, call->count * stl_call_row_bytes(call),
                                table->last_call);
    if (rc < 0)
        stay_in_place(table, request);
}

static int perform(stl_table *table, struct request *request, stl_error *err)
{
    int rc = check_rows(table, request, err);
    if (rc < 0 || !request->ids.count)
        return rc;
    request->call = (struct stl_table_call){
        .table = (uintptr_t)table->data,
        .table_rows = table->shape[0],
        .row_elements = table->row_elements,
        .ids = (uintptr_t)request->ids.data,
        .count = request->ids.count,
        .rows = (uintptr_t)request->rows.data,
        .id_bytes = (uint32_t)stl_dtype_bytes(request->ids.dtype),
        .table_dtype = table->dtype,
        .rows_dtype = request->rows.dtype,
        .sum_dtype = stl_is_integer(table->dtype)  ? STL_INT64
                     : table->dtype == STL_FLOAT64 ? STL_FLOAT64
                                                   : STL_FLOAT32,
        .serial = ++table->serial,
        .cancelled = (uintptr_t)table->cancelled,
        .report = (uintptr_t)table->report,
    };
    /* What the call needs comes before what would only make it quicker. */
    if ((table->row_elements && (rc = find_program(table, request, err)) < 0) ||
        (request->operation != GATHER && (rc = lay_out_scratch(table, request, err)) < 0))
        return rc;
    choose_way(table, request);
    if ((rc = mail(table, request, err)) < 0 || (rc = run_in_order(table, request, err)) < 0)
        return rc;
    if (request->operation != GATHER || request->call.rows == (uintptr_t)request->rows.data)
        return 0;
    if ((rc = stl_table_finish(table, err)) == 0 && request->rows_bytes)
        memcpy(request->rows.data, (const void *)(uintptr_t)request->call.rows,
               request->rows_bytes);
    return rc;
}

static int call_with_buffers(stl_table *table, enum operation operation, const stl_buffer *ids,
                             const stl_buffer *rows, void *stream, stl_error *err)
{
    struct request request = {.operation = operation, .stream = stream};
    struct stl_scope scope;
    int rc = stl_ids_describe(&request.ids, ids, err);
    if (rc < 0 || (rc = STL_READ_SIZED(stl_buffer, &request.rows, rows, err)) < 0 ||
        (rc = stl_table_enter(table, &scope, err)) < 0)
        return rc;
    rc = check(table, &request, err);
    return stl_table_leave(table, &scope, rc < 0 ? rc : perform(table, &request, err));
}

int stl_table_gather(stl_table *table, const stl_buffer *ids, const stl_buffer *out, void *stream,
                     stl_error *err)
{
    return call_with_buffers(table, GATHER, ids, out, stream, err);
}

int stl_table_scatter(stl_table *table, const stl_buffer *ids, const stl_buffer *rows, void *stream,
                      stl_error *err)
{
    return call_with_buffers(table, SCATTER, ids, rows, stream, err);
}

int stl_table_scatter_add(stl_table *table, const stl_buffer *ids, const stl_buffer *rows,
                          void *stream, stl_error *err)
{
    return call_with_buffers(table, SCATTER_ADD, ids, rows, stream, err);
}

static int fetch(stl_table *table, struct request *request, stl_batch **out, stl_error *err)
{
    struct stl_device *device = table->device;
    stl_buffer *rows = &request->rows;
    struct stl_pool **pool = &table->pools[rows->dtype];
    int rc = 0;
    if (!*pool && (rc = stl_pool_create(pool, device, 1, false, err)) == 0) {
        (*pool)->row_bytes[0] = table->row_elements * stl_dtype_bytes(rows->dtype);
        (*pool)->most_idle = STL_MAILBOXES;
    }
    stl_batch *batch;
    if (rc < 0)
        return rc;
    stl_pool_retry(*pool);
    if ((rc = stl_pool_take(*pool, &batch, request->ids.count, request->stream, err)) < 0)
        return rc;
    rows->data = batch->memory;
    rows->count = stl_mul_capped(request->ids.count, table->row_elements);
    rows->on_device = device->kind != STL_DEVICE_CPU;
    if ((rc = perform(table, request, err)) < 0 ||
        (rc = device->ops->event_record(device, batch->filled, request->stream, err)) < 0 ||
        (request->stream != table->stream &&
         (rc = stl_batch_share(batch, request->stream, err)) < 0)) {
        stl_device_settle(device, request->stream);
        stl_pool_give(batch, true);
        return rc;
    }
    *out = batch;
    return 0;
}

int stl_table_fetch(stl_table *table, const stl_buffer *ids, stl_dtype dtype, stl_batch **batch,
                    void *stream, stl_error *err)
{
    struct request request = {.operation = GATHER, .stream = stream};
    struct stl_scope scope;
    if (!batch)
        return stl_fail_value(err, "there is nowhere to return the batch: `batch` is NULL");
    if (dtype && !stl_dtype_is_loadable(dtype))
        return stl_fail_value(err, "the rows' dtype must be numeric or bool");
    int rc = stl_ids_describe(&request.ids, ids, err);
    if (rc < 0 || (rc = stl_table_enter(table, &scope, err)) < 0)
        return rc;
    request.rows.dtype = dtype ? dtype : table->dtype;
    rc = check(table, &request, err);
    return stl_table_leave(table, &scope, rc < 0 ? rc : fetch(table, &request, batch, err));
}
