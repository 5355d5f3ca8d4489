/* A table's life. */
#include "table/table.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "base/sized.h"
#include "base/system.h"

static int describe(stl_table *table, const stl_table_options *options, stl_error *err)
{
    table->dtype = options->dtype;
    table->rank = options->rank;
    if (!stl_dtype_is_loadable(table->dtype))
        return stl_fail_value(err, "a table's dtype must be numeric or bool");
    if (!options->shape || options->rank < 1 || options->rank > STL_MAX_RANK)
        return stl_fail_value(err, "a table needs a shape of 1 to %d axes", STL_MAX_RANK);
    memcpy(table->shape, options->shape, options->rank * sizeof *options->shape);
    uint64_t elements;
    if (!stl_product(table->shape, table->rank, &elements) ||
        !stl_product(table->shape + 1, table->rank - 1, &table->row_elements) ||
        stl_mul_capped(stl_max(elements, table->row_elements), sizeof(struct stl_bits)) > INT64_MAX)
        return stl_fail(err, STL_ERROR_MEMORY, ENOMEM,
                        "a table of shape %s is too large for any memory",
                        SHAPE(table->shape, table->rank));
    table->bytes = elements * stl_dtype_bytes(table->dtype);
    return stl_device_check(options->device, options->device_number, err);
}

/* Pinned memory cannot be swapped out, so a table that is too large would push all else out. */
static int check_memory(const stl_table *table, stl_error *err)
{
    const uint64_t available = stl_available_memory("");
    if (table->on_device || table->bytes <= available - available / 16)
        return 0;
    return stl_fail(err, STL_ERROR_MEMORY, ENOMEM,
                    "a %s table of shape %s needs %s of host memory, and %s can be spared",
                    stl_dtype_name(table->dtype), SHAPE(table->shape, table->rank),
                    BYTES(table->bytes), BYTES(available - available / 16));
}

static int take_resources(stl_table *table, stl_error *err)
{
    struct stl_device *device = table->device;
    const struct stl_device_ops *ops = device->ops;
    void **data = (void **)&table->data;
    int rc = table->on_device ? ops->allocate(device, data, stl_max(table->bytes, 1), err)
                              : ops->pin(device, data, table->bytes, err);
    if (rc < 0 || (rc = ops->stream_create(device, &table->stream, err)) < 0 ||
        (rc = ops->event_create(device, &table->last_call, false, err)) < 0 ||
        (rc = ops->pin(device, (void **)&table->report, sizeof *table->report, err)) < 0 ||
        (rc = ops->allocate(device, (void **)&table->cancelled, sizeof(uint64_t), err)) < 0)
        return rc;
    /* With no GPU or disk writing to them, the rows may as well stay readable in a forked child. */
    if (device->kind == STL_DEVICE_CPU)
        madvise(table->data, stl_align_up(stl_max(table->bytes, 1), STL_PAGES_ALIGNMENT),
                MADV_DOFORK);
    const uint64_t no_call = 0;
    return stl_device_copy_now(device, table->cancelled, &no_call, sizeof no_call, table->stream,
                               err);
}

int stl_table_allocate(stl_table **out, const stl_table_options *options, stl_error *err)
{
    stl_table *table = calloc(1, sizeof *table);
    if (!table)
        return stl_fail_memory(err);
    table->process = getpid();
    pthread_mutex_init(&table->lock, NULL);

    struct stl_scope scope;
    int rc = describe(table, options, err);
    if (rc == 0 && options->on_device && options->device == STL_DEVICE_CPU)
        rc = stl_fail_value(err, "a table cannot be kept on the GPU while its device is the CPU");
    table->on_device = options->on_device;
    if (rc == 0)
        rc = check_memory(table, err);
    if (rc == 0)
        rc = stl_device_open(&table->device, table->on_device ? STL_DEVICE_CUDA : options->device,
                             options->device_number, err);
    if (rc == 0 && (rc = stl_table_enter(table, &scope, err)) == 0)
        rc = stl_table_leave(table, &scope, take_resources(table, err));
    if (rc < 0)
        stl_table_destroy(table);
    else
        *out = table;
    return rc;
}

static void free_resources(stl_table *table)
{
    struct stl_device *device = table->device;
    const struct stl_device_ops *ops = device->ops;
    if (table->last_call && ops->event_finish(device, table->last_call, NULL) < 0)
        ops->event_finish(device, table->last_call, NULL);
    stl_packer_clear(&table->packer);
    for (size_t i = 0; i < STL_COUNT_OF(table->trials); i++)
        stl_trials_clear(&table->trials[i], device);
    for (size_t i = 0; i < STL_MAILBOXES; i++) {
        ops->unpin(device, table->mailboxes[i].memory, table->mailboxes[i].bytes);
        ops->event_destroy(device, table->mailboxes[i].emptied);
    }
    for (size_t i = 0; i < STL_DTYPES; i++) {
        ops->free(device, table->programs[0][i].program);
        ops->free(device, table->programs[1][i].program);
    }
    if (table->on_device)
        ops->free(device, table->data);
    else
        ops->unpin(device, table->data, table->bytes);
    ops->free(device, table->scratch.memory);
    ops->free(device, table->sorter.scratch.memory);
    ops->free(device, table->cancelled);
    ops->unpin(device, table->report, sizeof *table->report);
    ops->event_destroy(device, table->last_call);
    ops->stream_destroy(device, table->stream);
}

void stl_table_destroy(stl_table *table)
{
    if (!table || stl_check_process(table->process, "table", NULL) < 0)
        return;
    struct stl_device *device = table->device;
    if (device) {
        struct stl_scope scope;
        const bool entered = device->ops->enter(device, &scope, NULL) == 0;
        free_resources(table);
        if (entered)
            device->ops->leave(device, &scope);
    }
    for (size_t i = 0; i < STL_DTYPES; i++)
        stl_pool_close(table->pools[i]);
    stl_device_release(device);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

int stl_table_enter(stl_table *table, struct stl_scope *scope, stl_error *err)
{
    if (!table)
        return stl_fail_value(err, "the table is NULL");
    int rc = stl_check_process(table->process, "table", err);
    if (rc == 0 && (rc = table->device->ops->enter(table->device, scope, err)) == 0)
        pthread_mutex_lock(&table->lock);
    return rc;
}

int stl_table_leave(stl_table *table, const struct stl_scope *scope, int rc)
{
    pthread_mutex_unlock(&table->lock);
    table->device->ops->leave(table->device, scope);
    return rc;
}

int stl_table_take_report(stl_table *table, stl_error *err)
{
    const struct stl_bad_ids *report = table->report;
    const uint64_t count = __atomic_load_n(&report->count, __ATOMIC_ACQUIRE);
    const uint64_t calls = count - table->reported;
    if (!calls)
        return 0;
    table->reported = count;
    stl_error cause;
    const uint64_t latest = (count - 1) % STL_BAD_IDS;
    stl_fail_id(&cause, report->ids[latest], report->indices[latest], table->shape[0]);
    if (calls == 1)
        return stl_fail_index(err, "an earlier gather or scatter was cancelled: %.200s",
                              cause.message);
    return stl_fail_index(
        err, "%" PRIu64 " earlier gathers or scatters were cancelled; in the last, %.200s", calls,
        cause.message);
}

int stl_table_finish(stl_table *table, stl_error *err)
{
    int rc = table->device->ops->event_finish(table->device, table->last_call, err);
    /* A GPU that has failed no longer waits for the crew. */
    if (rc < 0 && table->packer.crew)
        stl_crew_await(table->packer.crew);
    return rc < 0 ? rc : stl_table_take_report(table, err);
}

int stl_table_wait(stl_table *table, stl_error *err)
{
    struct stl_scope scope;
    int rc = stl_table_enter(table, &scope, err);
    return rc < 0 ? rc : stl_table_leave(table, &scope, stl_table_finish(table, err));
}

int stl_table_get_info(stl_table *table, stl_table_info *out, stl_error *err)
{
    struct stl_scope scope;
    int rc = stl_table_enter(table, &scope, err);
    if (rc < 0)
        return rc;
    const stl_table_info info = {
        .dtype = table->dtype,
        .shape = table->shape,
        .rank = table->rank,
        .on_device = table->on_device,
        .device = table->device->kind,
        .device_index = table->device->index,
        .data = table->data,
        .row_bytes = table->row_elements * stl_dtype_bytes(table->dtype),
        .scratch_bytes = table->scratch.bytes + table->sorter.scratch.bytes,
    };
    return stl_table_leave(table, &scope, STL_WRITE_SIZED(stl_table_info, out, &info, err));
}
