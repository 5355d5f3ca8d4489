#include "table/packer.h"

#include "base/math.h"
#include "base/uncached.h"

/* A host function takes a quarter of a millisecond in a virtual machine, and each stage has one. */
#define MOST_STAGES 6
#define LEAST_STAGE_BYTES (4 * STL_MIB)
#define TASK_BYTES (128 * STL_KIB)
#define PREFETCH_BYTES 4096
#define CACHE_LINE 64

/* These two kernels run side by side. */
#define IN_PLACE_BLOCKS 32
#define STAGE_BLOCKS 64

int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device, uint64_t bytes,
                       void *idle)
{
    const struct stl_device_ops *ops = device->ops;
    int rc = 0;
    if ((!packer->crew && (rc = stl_crew_create(&packer->crew, "stl-pack", NULL)) < 0) ||
        (!packer->link_stream &&
         (rc = ops->stream_create(device, &packer->link_stream, NULL)) < 0) ||
        (!packer->host_stream &&
         (rc = ops->stream_create(device, &packer->host_stream, NULL)) < 0) ||
        (!packer->baton && (rc = ops->event_create(device, &packer->baton, false, NULL)) < 0) ||
        packer->bytes >= bytes ||
        (packer->rows && (rc = ops->event_finish(device, idle, NULL)) < 0))
        return rc;
    bytes = stl_max(bytes, packer->bytes + packer->bytes / 2);
    ops->unpin(device, packer->rows, packer->bytes);
    packer->rows = NULL;
    rc = ops->pin(device, (void **)&packer->rows, bytes, NULL);
    packer->bytes = rc < 0 ? 0 : bytes;
    return rc;
}

/* Leaves out an id that is no row's: it has cancelled a gather, or does not count in a scatter. */
static void move_rows(void *argument, uint64_t task)
{
    const struct stl_packing *packing = argument;
    const struct stl_table_call call = packing->call;
    const bool scatters = packing->scatters;
    uint8_t *table = (uint8_t *)(uintptr_t)call.table;
    uint8_t *packed = packing->packer->rows;
    const uint64_t bytes = stl_call_row_bytes(&call);
    /* Writing around the cache loses where it fills only part of a line. */
    const bool uncached = bytes % (scatters ? CACHE_LINE : STL_UNCACHED_UNIT) == 0;
    const uint64_t prefetched = scatters && uncached ? 0 : bytes;
    const uint64_t lead = stl_div_up(PREFETCH_BYTES, stl_max(bytes, CACHE_LINE));
    const uint64_t skipped = call.count - packing->count;
    const uint64_t first = skipped + packing->job_start + task * packing->task_rows;
    const uint64_t end = stl_min(first + packing->task_rows, call.count);
    for (uint64_t i = first; i < end + lead; i++) {
        uint64_t id = i < end ? stl_call_id(&call, i) : UINT64_MAX;
        for (uint64_t at = 0; id < call.table_rows && at < prefetched; at += CACHE_LINE)
            __builtin_prefetch(table + id * bytes + at);
        if (i < first + lead || (id = stl_call_id(&call, i - lead)) >= call.table_rows)
            continue;
        uint8_t *spread = table + id * bytes;
        uint8_t *dense = packed + (i - lead - skipped) * bytes;
        uint8_t *to = scatters ? spread : dense, *from = scatters ? dense : spread;
        if (uncached)
            stl_copy_uncached(to, from, bytes);
        else
            memcpy(to, from, bytes);
    }
    stl_finish_uncached();
}

/* These two run in a stream's order. The first holds it until the next stage is packed. */
static void await_stage(void *argument)
{
    struct stl_packing *packing = argument;
    struct stl_crew *crew = packing->packer->crew;
    if (!packing->stages_passed)
        stl_crew_begin(crew, move_rows, packing, stl_div_up(packing->count, packing->task_rows));
    stl_crew_await(crew, ++packing->stages_passed * packing->stage_rows / packing->task_rows);
}

/* Starts on a stage that has arrived, and lets the stream go on unless that was the last. */
static void unpack_stage(void *argument)
{
    struct stl_packing *packing = argument;
    struct stl_crew *crew = packing->packer->crew;
    stl_crew_await(crew, UINT64_MAX);
    packing->job_start = packing->stages_passed++ * packing->stage_rows;
    const uint64_t left = packing->count - packing->job_start;
    stl_crew_begin(crew, move_rows, packing,
                   stl_div_up(stl_min(left, packing->stage_rows), packing->task_rows));
    if (left <= packing->stage_rows)
        stl_crew_await(crew, UINT64_MAX);
}

/* What queueing one call needs. */
struct order {
    struct stl_packing *packing;
    struct stl_packer *packer;
    struct stl_device *device;
    stl_error *err;
};

static int follow(const struct order *order, void *leader, void *follower)
{
    struct stl_device *device = order->device;
    int rc = device->ops->event_record(device, order->packer->baton, leader, order->err);
    return rc < 0 ? rc
                  : device->ops->stream_wait(device, follower, order->packer->baton, order->err);
}

static int launch(const struct order *order, struct stl_table_call *call, uint32_t blocks,
                  void *stream)
{
    const enum stl_kernel kernel =
        order->packing->scatters ? STL_KERNEL_TABLE_SCATTER : STL_KERNEL_TABLE_GATHER;
    return order->device->ops->launch(order->device, kernel, call, blocks, 1, stream, order->err);
}

/* Brings the ids to the host: for a scatter, only those whose rows count. */
static int fetch_ids(const struct order *order, void *stream)
{
    struct stl_packing *packing = order->packing;
    struct stl_device *device = order->device;
    struct stl_table_call call = packing->call;
    packing->call.ids = (uintptr_t)packing->ids;
    if (packing->scatters) {
        packing->call.id_bytes = sizeof *packing->ids;
        call.rows = (uintptr_t)packing->ids;
        call.row_elements = 1;
        call.rows_dtype = STL_INT64;
        return device->ops->launch(device, STL_KERNEL_TABLE_LIST, &call, device->multiprocessors, 1,
                                   stream, order->err);
    }
    if (call.ids == packing->call.ids)
        return 0;
    return device->ops->copy(device, packing->ids, (const void *)(uintptr_t)call.ids,
                             call.count * call.id_bytes, stream, order->err);
}

/* Moves one stage between the packed rows and the caller's, as a call on all rows in order. */
static int launch_stage(const struct order *order, uint64_t first)
{
    const struct stl_packing *packing = order->packing;
    const struct stl_table_call *whole = &packing->call;
    const uint64_t index = whole->count - packing->count + first;
    struct stl_table_call stage = {
        .table = (uintptr_t)order->packer->rows + first * stl_call_row_bytes(whole),
        .table_dtype = whole->table_dtype,
        .rows = whole->rows + index * whole->row_elements * stl_element_bytes(whole->rows_dtype),
        .rows_dtype = whole->rows_dtype,
        .row_elements = whole->row_elements,
        .program = whole->program,
        .serial = whole->serial,
        .cancelled = whole->cancelled,
    };
    stage.table_rows = stage.count = stl_min(packing->stage_rows, packing->count - first);
    return launch(order, &stage, STAGE_BLOCKS, order->packer->link_stream);
}

static int enqueue_stage(const struct order *order, uint64_t first)
{
    struct stl_device *device = order->device;
    void *link = order->packer->link_stream, *host = order->packer->host_stream;
    int rc;
    if (order->packing->scatters) {
        if ((rc = launch_stage(order, first)) < 0 || (rc = follow(order, link, host)) < 0)
            return rc;
        return device->ops->call(device, unpack_stage, order->packing, host, order->err);
    }
    if ((rc = device->ops->call(device, await_stage, order->packing, host, order->err)) < 0 ||
        (rc = follow(order, host, link)) < 0)
        return rc;
    return launch_stage(order, first);
}

static int enqueue(const struct order *order, void *stream)
{
    struct stl_packing *packing = order->packing;
    void *link = order->packer->link_stream, *host = order->packer->host_stream;
    struct stl_table_call in_place = packing->call;
    in_place.count -= packing->count;

    int rc = fetch_ids(order, stream);
    if (rc == 0)
        rc = follow(order, stream, packing->scatters ? link : host);
    if (rc == 0 && in_place.count)
        rc = launch(order, &in_place, IN_PLACE_BLOCKS, stream);
    for (uint64_t first = 0; first < packing->count && rc == 0; first += packing->stage_rows)
        rc = enqueue_stage(order, first);
    return rc < 0 ? rc : follow(order, packing->scatters ? host : link, stream);
}

int stl_packer_enqueue(struct stl_packing *packing, struct stl_device *device, void *stream,
                       stl_error *err)
{
    struct stl_packer *packer = packing->packer;
    const uint64_t row_bytes = stl_call_row_bytes(&packing->call);
    const uint64_t stages =
        stl_clamp(packing->count * row_bytes / LEAST_STAGE_BYTES, 1, MOST_STAGES);
    packing->task_rows = stl_div_up(TASK_BYTES, stl_max(row_bytes, 1));
    packing->stage_rows =
        stl_div_up(stl_div_up(packing->count, packing->task_rows), stages) * packing->task_rows;

    const struct order order = {packing, packer, device, err};
    const int rc = enqueue(&order, stream);
    if (rc < 0) {
        stl_device_settle(device, packer->link_stream);
        stl_device_settle(device, packer->host_stream);
        stl_crew_await(packer->crew, UINT64_MAX);
    }
    return rc;
}

void stl_packer_clear(struct stl_packer *packer, struct stl_device *device)
{
    stl_crew_destroy(packer->crew);
    device->ops->stream_destroy(device, packer->link_stream);
    device->ops->stream_destroy(device, packer->host_stream);
    device->ops->event_destroy(device, packer->baton);
    device->ops->unpin(device, packer->rows, packer->bytes);
}
