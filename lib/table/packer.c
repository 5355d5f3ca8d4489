/* The GPU's side of packing. */
#include "table/packer.h"

#include "base/math.h"
#include "table/sorter.h"

/* A host function takes a quarter of a millisecond in a virtual machine, and each of a scatter's
 * stages has one. */
#define MOST_STAGES 6
#define LEAST_STAGE_BYTES (4 * STL_MIB)
#define TASK_BYTES (128 * STL_KIB)

/* More would crowd the rows that move in place off the link. */
#define STAGE_BLOCKS 16

/* Takes whatever an earlier try did not get. */
static int equip(struct stl_packer *packer)
{
    struct stl_device *device = packer->device;
    const struct stl_device_ops *ops = device->ops;
    int rc = 0;
    if (!packer->link_stream)
        rc = ops->stream_create(device, &packer->link_stream, NULL);
    if (rc == 0 && !packer->host_stream)
        rc = ops->stream_create(device, &packer->host_stream, NULL);
    if (rc == 0 && !packer->baton)
        rc = ops->event_create(device, &packer->baton, false, NULL);
    if (rc == 0 && !packer->tasks_done)
        rc = ops->pin(device, (void **)&packer->tasks_done, sizeof *packer->tasks_done, NULL);
    return rc < 0 ? rc : stl_crew_create(&packer->crew, "stl-pack", NULL);
}

int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device, uint64_t bytes,
                       void *idle)
{
    packer->device = device;
    int rc = packer->crew ? 0 : equip(packer);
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

static int follow(const struct stl_packer *packer, void *leader, void *follower, stl_error *err)
{
    struct stl_device *device = packer->device;
    int rc = device->ops->event_record(device, packer->baton, leader, err);
    return rc < 0 ? rc : device->ops->stream_wait(device, follower, packer->baton, err);
}

/* Brings the ids of the packed rows to the host. */
static int fetch_ids(const struct stl_packing *packing, void *stream, stl_error *err)
{
    struct stl_device *device = packing->packer->device;
    const uint64_t *end = (const uint64_t *)(uintptr_t)packing->call.ids + packing->call.count;
    return device->ops->copy(device, packing->ids, end - packing->count,
                             packing->count * sizeof *end, stream, err);
}

/* Moves one stage between the packed rows and the caller's, as a call on a table of just that
 * stage. */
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
        .serial = whole->serial,
        .cancelled = whole->cancelled,
    };
    stage.table_rows = stage.count = stl_min(end, packing->count) - first;
    return device->ops->launch(device, stl_move_kernel(packing->scatters), &stage, STAGE_BLOCKS, 1,
                               packing->packer->link_stream, err);
}

static int enqueue_scatter(struct stl_packing *packing, stl_error *err)
{
    const struct stl_packer *packer = packing->packer;
    struct stl_device *device = packer->device;
    int rc = 0;
    for (uint64_t first = 0; first < packing->count && rc == 0; first += packing->stage_rows)
        if ((rc = launch_stage(packing, first, first + packing->stage_rows, err)) == 0 &&
            (rc = follow(packer, packer->link_stream, packer->host_stream, err)) == 0)
            rc = device->ops->call(device, stl_unpack_stage, packing, packer->host_stream, err);
    return rc;
}

/* A stream that cannot wait for a count waits for all the rows instead. */
static int await_rows(struct stl_packing *packing, uint64_t end, stl_error *err)
{
    const struct stl_packer *packer = packing->packer;
    struct stl_device *device = packer->device;
    const uint64_t tasks = stl_div_up(stl_min(end, packing->count), packing->task_rows);
    if (device->ops->stream_wait_count(device, packer->link_stream, packer->tasks_done,
                                       (uint32_t)tasks, NULL) == 0)
        return 0;
    return device->ops->call(device, stl_await_packing, packing, packer->link_stream, err);
}

/* The link idles during the first stage and the threads during the last, so those are halves. */
static int enqueue_gather(struct stl_packing *packing, stl_error *err)
{
    struct stl_device *device = packing->packer->device;
    int rc =
        device->ops->call(device, stl_begin_packing, packing, packing->packer->link_stream, err);
    uint64_t end = stl_div_up(packing->stage_rows, 2);
    for (uint64_t first = 0; first < packing->count && rc == 0; end += packing->stage_rows) {
        if ((rc = await_rows(packing, end, err)) == 0)
            rc = launch_stage(packing, first, end, err);
        first = end;
    }
    return rc;
}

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
    void *link = packer->link_stream, *host = packer->host_stream;
    struct stl_table_call in_place = packing->call;
    in_place.count -= packing->count;
    cut_into_stages(packing);

    int rc = fetch_ids(packing, stream, err);
    if (rc == 0)
        rc = follow(packer, stream, link, err);
    if (rc == 0 && in_place.count)
        rc = stl_sorted_move(packer->device, &in_place, packing->scatters, stream, err);
    if (rc == 0)
        rc = (packing->scatters ? enqueue_scatter : enqueue_gather)(packing, err);
    if (rc == 0)
        rc = follow(packer, packing->scatters ? host : link, stream, err);
    if (rc < 0) {
        stl_device_settle(packer->device, link);
        stl_device_settle(packer->device, host);
        stl_crew_await(packer->crew);
    }
    return rc;
}

void stl_packer_clear(struct stl_packer *packer)
{
    struct stl_device *device = packer->device;
    if (!device)
        return;
    stl_crew_destroy(packer->crew);
    device->ops->stream_destroy(device, packer->link_stream);
    device->ops->stream_destroy(device, packer->host_stream);
    device->ops->event_destroy(device, packer->baton);
    device->ops->unpin(device, (void *)packer->tasks_done, sizeof *packer->tasks_done);
    device->ops->unpin(device, packer->rows, packer->bytes);
}
