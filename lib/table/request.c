#include "table/request.h"

#include <fenv.h>

#include "base/error.h"
#include "base/math.h"

int stl_request_begin(struct stl_request *request, stl_error *err)
{
    stl_table *table = request->table;
    table->serial++;
    if (request->stream == STL_NO_STREAM)
        request->stream = table->stream;
    if (table->device->ops->stream_captures(table->device, request->stream))
        return stl_fail(err, STL_ERROR_STATE, EBUSY,
                        "a table cannot be used on a stream that is capturing a CUDA graph, or is "
                        "not one of its GPU's");
    return stl_table_report_bad_ids(table, err);
}

/* Runs the operation's `enqueue`. On the CPU that does the arithmetic on this thread, so the
 * default floating-point mode is set meanwhile: the caller's may flush subnormal numbers. */
static int enqueue_in_default_mode(struct stl_request *request, stl_error *err)
{
    fenv_t callers_mode;
    const bool computes =
        request->table->device->kind == STL_DEVICE_CPU && fegetenv(&callers_mode) == 0;
    if (computes)
        fesetenv(FE_DFL_ENV);
    const int rc = request->operation->enqueue(request, err);
    if (computes)
        fesetenv(&callers_mode);
    return rc;
}

/* Queues the work between a wait for each table's `last_call` event and a new record of it, so that
 * calls take effect in order, whatever their streams. */
static int enqueue_in_order(struct stl_request *request, stl_error *err)
{
    struct stl_device *device = request->table->device;
    int rc = 0;
    for (size_t t = 0; t <= request->state_count && rc == 0; t++)
        rc = device->ops->stream_wait(device, request->stream,
                                      stl_request_table(request, t)->last_call, err);
    if (rc < 0)
        return rc;
    rc = enqueue_in_default_mode(request, err);
    if (rc == 0 && request->staging)
        rc = device->ops->event_record(device, request->staging->released, request->stream, err);
    for (size_t t = 0; t <= request->state_count && rc == 0; t++)
        rc = device->ops->event_record(device, stl_request_table(request, t)->last_call,
                                       request->stream, err);
    /* After a failure, wait for the stream. Kernels may be queued, and no event tells the next call
     * to wait for them. */
    if (rc < 0)
        stl_device_drain_stream(device, request->stream);
    return rc;
}

int stl_request_perform(struct stl_request *request, stl_error *err)
{
    const struct stl_table_operation *operation = request->operation;
    int rc = operation->check(request, err);
    if (rc != 0)
        return rc < 0 ? rc : 0;
    if ((rc = operation->prepare(request, err)) < 0 || (rc = enqueue_in_order(request, err)) < 0)
        return rc;
    return operation->finish ? operation->finish(request, err) : 0;
}

/* Refuses state tables that cannot be used together with the request's own. */
static int check_states(const struct stl_request *request, stl_error *err)
{
    const stl_table *table = request->table;
    if (request->state_count > STL_MAX_STATE_TABLES)
        return stl_fail_value(err, "a call takes at most %d state tables", STL_MAX_STATE_TABLES);
    for (size_t i = 0; i < request->state_count; i++) {
        const stl_table *state = request->states ? request->states[i] : NULL;
        if (!state)
            return stl_fail_value(err, "state table %zu of %zu is NULL", i, request->state_count);
        if (state->process != table->process || state->device->kind != table->device->kind ||
            state->device->index != table->device->index || state->shape[0] != table->shape[0])
            return stl_fail_value(
                err, "a state table needs the process, device and row count of its table");
        for (size_t t = 0; t <= i; t++)
            if (state == stl_request_table(request, t))
                return stl_fail_value(err, "a call cannot use one table twice");
    }
    return 0;
}

/* Locks the request's tables in the order of their addresses, so that two calls that share tables
 * cannot wait for each other. */
static void lock_tables(const struct stl_request *request)
{
    for (uintptr_t locked = 0;;) {
        uintptr_t next = UINTPTR_MAX;
        for (size_t t = 0; t <= request->state_count; t++) {
            const uintptr_t address = (uintptr_t)stl_request_table(request, t);
            next = address > locked && address < next ? address : next;
        }
        if (next == UINTPTR_MAX)
            return;
        pthread_mutex_lock(&((stl_table *)next)->lock);
        locked = next;
    }
}

int stl_request_run(struct stl_request *request, stl_error *err)
{
    struct stl_scope scope;
    int rc = stl_table_enter_device(request->table, &scope, err);
    if (rc < 0)
        return rc;
    if ((rc = check_states(request, err)) == 0) {
        lock_tables(request);
        if ((rc = stl_request_begin(request, err)) == 0)
            rc = stl_request_perform(request, err);
        for (size_t t = 0; t <= request->state_count; t++)
            pthread_mutex_unlock(&stl_request_table(request, t)->lock);
    }
    request->table->device->ops->leave(request->table->device, &scope);
    return rc;
}

int stl_request_launch(const struct stl_request *request, enum stl_kernel kernel, void *argument,
                       uint64_t items, uint64_t most_blocks, stl_error *err)
{
    struct stl_device *device = request->table->device;
    const uint64_t blocks = stl_min(stl_div_up(items, STL_GATHER_THREADS), most_blocks);
    if (!blocks)
        return 0;
    return device->ops->launch(device, kernel, argument, (uint32_t)blocks, 1, request->stream, err);
}
