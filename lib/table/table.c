/* Makes, locks and destroys a table, and waits for its calls. */
#include "table/table.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "base/sized.h"
#include "base/system.h"
#include "table/cache.h"

/* Checks the dtype, shape and device, and sets the sizes that follow from them. */
static int read_options(stl_table *table, const stl_table_options *options, stl_error *err)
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

/* Refuses a host table that would take more than 15/16 of the available memory. Pinned memory
 * cannot be swapped out, so it would push everything else out. */
static int check_host_memory(const stl_table *table, stl_error *err)
{
    const uint64_t available = stl_available_memory("");
    if (table->on_device || table->bytes <= available - available / 16)
        return 0;
    return stl_fail(err, STL_ERROR_MEMORY, ENOMEM,
                    "a %s table of shape %s needs %s of host memory, and %s can be spared",
                    stl_dtype_name(table->dtype), SHAPE(table->shape, table->rank),
                    BYTES(table->bytes), BYTES(available - available / 16));
}

static int allocate_resources(stl_table *table, uint64_t gpu_memory, stl_error *err)
{
    struct stl_device *device = table->device;
    const struct stl_device_ops *ops = device->ops;
    void **data = (void **)&table->data;
    int rc = table->on_device ? ops->allocate(device, data, stl_max(table->bytes, 1), err)
                              : ops->pin(device, data, table->bytes, err);
    if (rc < 0 || (rc = ops->stream_create(device, &table->stream, err)) < 0 ||
        (rc = ops->event_create(device, &table->last_call, false, err)) < 0 ||
        (rc = ops->pin(device, (void **)&table->report, sizeof *table->report, err)) < 0 ||
        (rc = ops->allocate(device, (void **)&table->words, sizeof *table->words, err)) < 0)
        return rc;
    /* Let a forked child read the rows of a CPU table. That is safe, since no GPU writes to them.
     */
    if (device->kind == STL_DEVICE_CPU)
        madvise(table->data, stl_align_up(stl_max(table->bytes, 1), STL_PAGES_ALIGNMENT),
                MADV_DOFORK);
    const struct stl_table_words zeros = {0};
    rc = stl_device_copy_now(device, table->words, &zeros, sizeof zeros, table->stream, err);
    return rc < 0 ? rc : stl_table_cache_set_budget(table, gpu_memory, err);
}

int stl_table_allocate(stl_table **out, const stl_table_options *options, stl_error *err)
{
    stl_table *table = calloc(1, sizeof *table);
    if (!table)
        return stl_fail_memory(err);
    table->process = getpid();
    pthread_mutex_init(&table->lock, NULL);

    struct stl_scope scope;
    int rc = read_options(table, options, err);
    if (rc == 0 && options->on_device && options->device == STL_DEVICE_CPU)
        rc = stl_fail_value(err, "a table cannot be kept on the GPU while its device is the CPU");
    table->on_device = options->on_device;
    if (rc == 0)
        rc = check_host_memory(table, err);
    if (rc == 0)
        rc = stl_device_open(&table->device, table->on_device ? STL_DEVICE_CUDA : options->device,
                             options->device_number, err);
    if (rc == 0 && (rc = stl_table_enter(table, &scope, err)) == 0)
        rc = stl_table_leave(table, &scope, allocate_resources(table, options->gpu_memory, err));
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
    /* Wait a second time after a failure, because kernels may still be using the memory. */
    if (table->last_call && ops->event_finish(device, table->last_call, NULL) < 0)
        ops->event_finish(device, table->last_call, NULL);
    stl_packer_clear(&table->packer);
    for (size_t i = 0; i < STL_COUNT_OF(table->trials); i++)
        stl_trials_clear(&table->trials[i], device);
    stl_staging_clear(&table->staging, device);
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
    ops->free(device, table->words);
    ops->free(device, (void *)(uintptr_t)table->cache.rows);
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
        stl_batch_pool_close(table->pools[i]);
    stl_device_release(device);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

int stl_table_enter_device(stl_table *table, struct stl_scope *scope, stl_error *err)
{
    if (!table)
        return stl_fail_value(err, "the table is NULL");
    const int rc = stl_check_process(table->process, "table", err);
    return rc < 0 ? rc : table->device->ops->enter(table->device, scope, err);
}

int stl_table_enter(stl_table *table, struct stl_scope *scope, stl_error *err)
{
    const int rc = stl_table_enter_device(table, scope, err);
    if (rc == 0)
        pthread_mutex_lock(&table->lock);
    return rc;
}

int stl_table_leave(stl_table *table, const struct stl_scope *scope, int rc)
{
    pthread_mutex_unlock(&table->lock);
    table->device->ops->leave(table->device, scope);
    return rc;
}

static int describe_bad_input(const struct stl_bad_input *input, stl_error *err)
{
    if (input->kind != STL_BAD_OFFSET)
        return stl_fail_id(err, input->value, input->index, input->limit);
    return stl_fail_value(err,
                          "the offset %" PRId64 ", at index %" PRIu64 ", is wrong: offsets must "
                          "start at 0, never fall, and have bags that end with the %" PRIu64 " ids",
                          input->value, input->index, input->limit);
}

int stl_table_report_bad_ids(stl_table *table, stl_error *err)
{
    const uint64_t count = __atomic_load_n(&table->report->count, __ATOMIC_ACQUIRE);
    const uint64_t calls = count - table->reported;
    if (!calls)
        return 0;
    table->reported = count;
    const struct stl_bad_input input = table->report->inputs[(count - 1) % STL_BAD_INPUTS];
    if (table->device->kind == STL_DEVICE_CPU) /* where the cancelled call is this one */
        return describe_bad_input(&input, err);
    stl_error cause;
    const int code = -describe_bad_input(&input, &cause);
    const bool is_move = input.kind == STL_BAD_MOVE_ID;
    if (calls == 1)
        return stl_fail(err, cause.kind, code, "an earlier %s was cancelled: %.200s",
                        is_move ? "gather or scatter" : "lookup or update", cause.message);
    return stl_fail(err, cause.kind, code,
                    "%" PRIu64 " earlier %s were cancelled; in the last, %.200s", calls,
                    is_move ? "gathers or scatters" : "lookups or updates", cause.message);
}

int stl_table_await_calls(stl_table *table, stl_error *err)
{
    const int rc = table->device->ops->event_finish(table->device, table->last_call, err);
    /* If the GPU has failed, its stream no longer waits for the packer's threads, so we do. */
    if (rc < 0 && table->packer.threads)
        stl_thread_pool_await(table->packer.threads);
    return rc;
}

int stl_table_finish(stl_table *table, stl_error *err)
{
    const int rc = stl_table_await_calls(table, err);
    return rc < 0 ? rc : stl_table_report_bad_ids(table, err);
}

int stl_table_check_rows(const stl_table *table, const stl_buffer *rows, uint64_t count,
                         const char *counted, stl_error *err)
{
    const uint64_t wanted = stl_mul_capped(count, table->row_elements);
    if (!stl_dtype_is_loadable(rows->dtype))
        return stl_fail_value(err, "the rows' dtype must be numeric or bool");
    if (rows->count != wanted || wanted > INT64_MAX / sizeof(struct stl_bits))
        return stl_fail_value(err,
                              "the lengths differ: %" PRIu64 " %s need rows of %" PRIu64
                              " elements in all, and there are %" PRIu64,
                              count, counted, wanted, rows->count);
    const uintptr_t start = (uintptr_t)rows->data;
    const uint64_t item_bytes = stl_dtype_bytes(rows->dtype);
    if (wanted && (!start || start % stl_min(item_bytes, 8)))
        return stl_fail_value(err, "the rows, at %p, are missing or not aligned to their dtype",
                              rows->data);
    /* Host rows for a GPU are copied to a staging buffer first, so those may overlap. */
    if (wanted && start < (uintptr_t)table->data + table->bytes &&
        (uintptr_t)table->data < start + wanted * item_bytes &&
        (rows->on_device || table->device->kind == STL_DEVICE_CPU))
        return stl_fail_value(err, "the rows lie in the table itself: copy them first");
    return 0;
}

int stl_table_wait(stl_table *table, stl_error *err)
{
    struct stl_scope scope;
    int rc = stl_table_enter(table, &scope, err);
    if (rc < 0)
        return rc;
    rc = stl_table_cache_write_back(table, true, err);
    return stl_table_leave(table, &scope, rc < 0 ? rc : stl_table_report_bad_ids(table, err));
}

int stl_table_synchronize(stl_table *table, stl_error *err)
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
        .row_bytes = stl_table_row_bytes(table),
        .scratch_bytes = table->scratch.bytes + table->sorter.scratch.bytes,
    };
    return stl_table_leave(table, &scope, STL_WRITE_SIZED(stl_table_info, out, &info, err));
}
