/* Queues the kernels, events and host functions of a packed call. pack_rows.c has the CPU's work.
 */
#include "table/packer.h"

#include "base/math.h"
#include "table/sorter.h"

/* Stages are few and large, because each stage of a scatter needs a host function, which takes a
 * quarter of a millisecond in a virtual machine. */
#define MOST_STAGES 6
#define LEAST_STAGE_BYTES (4 * STL_MIB)
#define TASK_BYTES (128 * STL_KIB)

/* A stage's kernel has this many blocks. More would take PCIe from the rows that move in place. */
#define STAGE_BLOCKS 16

/* Creates the streams, the event, the count and the threads. After a failure it may be called
 * again, and creates only what is missing. */
static int create_resources(struct stl_packer *packer)
{
    struct stl_device *device = packer->device;
    const struct stl_device_ops *ops = device->ops;
    int rc = 0;
    if (!packer->kernel_stream)
        rc = ops->stream_create(device, &packer->kernel_stream, NULL);
    if (rc == 0 && !packer->host_stream)
        rc = ops->stream_create(device, &packer->host_stream, NULL);
    if (rc == 0 && !packer->handoff_event)
        rc = ops->event_create(device, &packer->handoff_event, false, NULL);
    if (rc == 0 && !packer->tasks_done)
        rc = ops->pin(device, (void **)&packer->tasks_done, sizeof *packer->tasks_done, NULL);
    return rc < 0 ? rc : stl_thread_pool_create(&packer->threads, "stl-pack", NULL);
}

int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device, uint64_t bytes,
                       void *idle)
{
    packer->device = device;
    int rc = packer->threads ? 0 : create_resources(packer);
    if (rc < 0 || packer->bytes >= bytes ||
        (packer->rows && (rc = device->ops->event_finish(device, idle, NULL)) < 0))
        return rc;
    bytes = stl_regrown(packer->bytes, bytes);
    device->ops->unpin(device, packer->rows, packer->bytes);
    packer->rows = NULL;
    rc = device->ops->pin(device, (void **)&packer->rows, bytes, NULL);
    packer->bytes = rc < 0 ? 0 : bytes;
    return rc;
}

/* Makes `follower` wait for all that has been queued on `leader` so far. */
static int order_streams(const struct stl_packer *packer, void *leader, void *follower,
                         stl_error *err)
{
    struct stl_device *device = packer->device;
    int rc = device->ops->event_record(device, packer->handoff_event, leader, err);
    return rc < 0 ? rc : device->ops->stream_wait(device, follower, packer->handoff_event, err);
}

/* Queues a copy of the sorted ids of the packed rows, for the threads to read. */
static int copy_ids_to_host(const struct stl_packing *packing, void *stream, stl_error *err)
{
    struct stl_device *device = packing->packer->device;
    const uint64_t *end = (const uint64_t *)(uintptr_t)packing->call.ids + packing->call.count;
    return device->ops->copy(device, packing->ids, end - packing->count,
                             packing->count * sizeof *end, stream, err);
}

/* Launches the kernel that moves the packed rows `first` to `end` to or from the caller's rows. It
 * is the ordinary gather or scatter kernel, which is told that this stage is the whole table. */
static int launch_stage(const struct stl_packing *packing, uint64_t first, uint64_t end,
                        stl_error *err)
{
    struct stl_device *device = packing->packer->device;
    const struct stl_table_call *whole = &packing->call;
    const uint64_t index = whole->count - packing->count + first;
    struct stl_table_call stage = {
        .table = (uintptr_t)packing->packer->rows + first * stl_call_row_bytes(whole),
        .table_dtype = whole->table_dtype,
        .rows = whole->rows,
        .places = whole->places + index * sizeof(uint32_t),
        .place_count = whole->place_count,
        .rows_dtype = whole->rows_dtype,
        .row_elements = whole->row_elements,
        .program = whole->program,
        .cancel = whole->cancel,
    };
    stage.table_rows = stage.count = stl_min(end, packing->count) - first;
    return device->ops->launch(device, stl_move_kernel(packing->scatters), &stage, STAGE_BLOCKS, 1,
                               packing->packer->kernel_stream, err);
}

/* For each stage, queues a kernel that fills it, and then a host function that hands it to the
 * threads. */
static int enqueue_scatter(struct stl_packing *packing, stl_error *err)
{
    const struct stl_packer *packer = packing->packer;
    struct stl_device *device = packer->device;
    int rc = 0;
    for (uint64_t first = 0; first < packing->count && rc == 0; first += packing->stage_rows)
        if ((rc = launch_stage(packing, first, first + packing->stage_rows, err)) == 0 &&
            (rc = order_streams(packer, packer->kernel_stream, packer->host_stream, err)) == 0)
            rc = device->ops->call(device, stl_unpack_stage, packing, packer->host_stream, err);
    return rc;
}

/* Makes the kernel stream wait until the threads have packed the rows before `end`. If the driver
 * cannot wait for a count, the stream waits for all the rows instead. */
static int wait_for_packed_rows(struct stl_packing *packing, uint64_t end, stl_error *err)
{
    const struct stl_packer *packer = packing->packer;
    struct stl_device *device = packer->device;
    const uint64_t tasks = stl_div_up(stl_min(end, packing->count), packing->task_rows);
    if (device->ops->stream_wait_count(device, packer->kernel_stream, packer->tasks_done,
                                       (uint32_t)tasks, NULL) == 0)
        return 0;
    return device->ops->call(device, stl_await_packing, packing, packer->kernel_stream, err);
}

/* Queues the start of the threads, and then a wait and a kernel for each stage. The first and last
 * stages are half as large, because PCIe is idle during the first and the threads during the last.
 */
static int enqueue_gather(struct stl_packing *packing, stl_error *err)
{
    struct stl_device *device = packing->packer->device;
    int rc =
        device->ops->call(device, stl_begin_packing, packing, packing->packer->kernel_stream, err);
    uint64_t end = stl_div_up(packing->stage_rows, 2);
    for (uint64_t first = 0; first < packing->count && rc == 0; end += packing->stage_rows) {
        if ((rc = wait_for_packed_rows(packing, end, err)) == 0)
            rc = launch_stage(packing, first, end, err);
        first = end;
    }
    return rc;
}

/* Sets the rows of a task and of a stage. A stage is a whole number of tasks. */
static void cut_into_stages(struct stl_packing *packing)
{
    const uint64_t row_bytes = stl_call_row_bytes(&packing->call);
    const uint64_t stages =
        stl_clamp(packing->count * row_bytes / LEAST_STAGE_BYTES, 1, MOST_STAGES);
    packing->task_rows = stl_div_up(TASK_BYTES, stl_max(row_bytes, 1));
    packing->stage_rows =
        stl_div_up(stl_div_up(packing->count, packing->task_rows), stages) * packing->task_rows;
}

int stl_packer_enqueue(struct stl_packing *packing, void *stream, stl_error *err)
{
    const struct stl_packer *packer = packing->packer;
    void *kernels = packer->kernel_stream, *host = packer->host_stream;
    struct stl_table_call in_place = packing->call;
    in_place.count -= packing->count;
    cut_into_stages(packing);

    int rc = copy_ids_to_host(packing, stream, err);
    if (rc == 0)
        rc = order_streams(packer, stream, kernels, err);
    if (rc == 0 && in_place.count)
        rc = stl_sorted_move(packer->device, &in_place, packing->scatters, stream, err);
    if (rc == 0)
        rc = (packing->scatters ? enqueue_scatter : enqueue_gather)(packing, err);
    if (rc == 0)
        rc = order_streams(packer, packing->scatters ? host : kernels, stream, err);
    if (rc < 0) {
        stl_device_drain_stream(packer->device, kernels);
        stl_device_drain_stream(packer->device, host);
        stl_thread_pool_await(packer->threads);
    }
    return rc;
}

void stl_packer_clear(struct stl_packer *packer)
{
    struct stl_device *device = packer->device;
    if (!device)
        return;
    stl_thread_pool_destroy(packer->threads);
    device->ops->stream_destroy(device, packer->kernel_stream);
    device->ops->stream_destroy(device, packer->host_stream);
    device->ops->event_destroy(device, packer->handoff_event);
    device->ops->unpin(device, (void *)packer->tasks_done, sizeof *packer->tasks_done);
    device->ops->unpin(device, packer->rows, packer->bytes);
}
