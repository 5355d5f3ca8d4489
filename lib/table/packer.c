#include "table/packer.h"

#include "base/math.h"

/* The ways take turns, and each is judged by its best. */
#define TRIALS 6

/* Below this a call is over before the threads are awake; above that, it would pin too much. */
#define LEAST_BYTES (4 * STL_MIB)
#define MOST_BYTES (512 * STL_MIB)

#define TASK_BYTES (128 * STL_KIB)
#define PREFETCH_BYTES 2048
#define CACHE_LINE 64

static uint64_t row_bytes(const struct stl_table_call *call)
{
    return call->row_elements * stl_element_bytes(call->table_dtype);
}

static uint64_t packed_bytes(const struct stl_table_call *call)
{
    return call->count * row_bytes(call);
}

/* Other gathers fill the link as they are. */
static bool may_gain(const struct stl_table_call *call)
{
    const bool large_table = call->table_rows * row_bytes(call) > 2 * STL_GIB;
    return packed_bytes(call) >= LEAST_BYTES && packed_bytes(call) <= MOST_BYTES &&
           row_bytes(call) <= (large_table ? 2048 : 256);
}

struct stl_gather_choice stl_packer_choose(struct stl_packer *packer, struct stl_device *device,
                                           const struct stl_table_call *call)
{
    if (!may_gain(call))
        return (struct stl_gather_choice){STL_WAY_IN_PLACE, false};
    if (packer->trial_bytes && device->ops->event_query(device, packer->ended, NULL) == 1) {
        const uint64_t ns = device->ops->event_interval_ns(device, packer->begun, packer->ended);
        const double speed = (double)packer->trial_bytes / (double)stl_max(ns, 1);
        double *best = &packer->best_speed[packer->trials++ % 2];
        *best = speed > *best ? speed : *best;
        packer->trial_bytes = 0;
    }
    if (packer->trials < TRIALS && !packer->trial_bytes)
        return (struct stl_gather_choice){(enum stl_gather_way)(packer->trials % 2), true};
    /* Packing takes the cores from the program, so it must be clearly the quicker. */
    const bool packs =
        packer->best_speed[STL_WAY_PACKED] > 1.1 * packer->best_speed[STL_WAY_IN_PLACE];
    return (struct stl_gather_choice){packs ? STL_WAY_PACKED : STL_WAY_IN_PLACE, false};
}

void stl_packer_begin_trial(struct stl_packer *packer, struct stl_device *device, void *stream)
{
    if ((packer->begun || device->ops->event_create(device, &packer->begun, true, NULL) == 0) &&
        (packer->ended || device->ops->event_create(device, &packer->ended, true, NULL) == 0) &&
        device->ops->event_record(device, packer->begun, stream, NULL) == 0)
        return;
    packer->trials = TRIALS;
}

void stl_packer_end_trial(struct stl_packer *packer, struct stl_device *device,
                          const struct stl_table_call *call, void *stream)
{
    if (packer->trials < TRIALS &&
        device->ops->event_record(device, packer->ended, stream, NULL) == 0)
        packer->trial_bytes = packed_bytes(call);
}

int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device,
                       const struct stl_table_call *call, void *idle, stl_error *err)
{
    int rc = packer->crew ? 0 : stl_crew_create(&packer->crew, "stl-pack", err);
    if (rc < 0 || packer->bytes >= packed_bytes(call) ||
        (rc = device->ops->event_finish(device, idle, err)) < 0)
        return rc;
    const uint64_t bytes = stl_max(packed_bytes(call), packer->bytes + packer->bytes / 2);
    device->ops->unpin(device, packer->rows, packer->bytes);
    packer->rows = NULL;
    rc = device->ops->pin(device, (void **)&packer->rows, bytes, err);
    packer->bytes = rc < 0 ? 0 : bytes;
    return rc;
}

/* A bad id is left out: it has already cancelled the kernels that would take these rows. */
static void pack_rows(void *argument, uint64_t task)
{
    const struct stl_packing *packing = argument;
    const struct stl_table_call call = packing->call;
    const uint8_t *table = (const uint8_t *)(uintptr_t)call.table;
    uint8_t *packed = packing->packer->rows;
    const uint64_t bytes = row_bytes(&call);
    const uint64_t lead = stl_div_up(PREFETCH_BYTES, stl_max(bytes, CACHE_LINE));
    const uint64_t first = task * packing->task_rows;
    const uint64_t end = stl_min(first + packing->task_rows, call.count);
    for (uint64_t i = first; i < end + lead; i++) {
        uint64_t id = i < end ? stl_call_id(&call, i) : UINT64_MAX;
        for (uint64_t at = 0; id < call.table_rows && at < bytes; at += CACHE_LINE)
            __builtin_prefetch(table + id * bytes + at, 0, 1);
        if (i >= first + lead && (id = stl_call_id(&call, i - lead)) < call.table_rows)
            memcpy(packed + (i - lead) * bytes, table + id * bytes, bytes);
    }
}

/* Runs in the stream's order, and holds the stream until the next stage is packed. */
static void await_stage(void *argument)
{
    struct stl_packing *packing = argument;
    struct stl_crew *crew = packing->packer->crew;
    if (!packing->stages_awaited)
        stl_crew_begin(crew, pack_rows, packing,
                       stl_div_up(packing->call.count, packing->task_rows));
    stl_crew_await(crew, ++packing->stages_awaited * packing->stage_tasks);
}

int stl_packer_enqueue(struct stl_packing *packing, struct stl_device *device, void *stream,
                       stl_error *err)
{
    const struct stl_table_call *whole = &packing->call;
    const uint64_t stages = stl_clamp(packed_bytes(whole) / (8 * STL_MIB), 1, STL_PACK_STAGES);
    packing->task_rows = stl_div_up(TASK_BYTES, row_bytes(whole));
    packing->stage_tasks = stl_div_up(stl_div_up(whole->count, packing->task_rows), stages);
    packing->stages_awaited = 0;

    const uint64_t stage_rows = packing->stage_tasks * packing->task_rows;
    int rc = 0;
    for (uint64_t first = 0; first < whole->count && rc == 0; first += stage_rows) {
        struct stl_table_call stage = *whole;
        stage.table = (uintptr_t)packing->packer->rows + first * row_bytes(whole);
        stage.table_rows = stage.count = stl_min(stage_rows, whole->count - first);
        stage.ids = stage.id_bytes = 0;
        stage.rows += first * whole->row_elements * stl_element_bytes(whole->rows_dtype);
        rc = device->ops->call(device, await_stage, packing, stream, err);
        if (rc == 0)
            rc = device->ops->launch(device, STL_KERNEL_TABLE_GATHER, &stage,
                                     device->multiprocessors, 1, stream, err);
    }
    if (rc < 0) {
        stl_device_settle(device, stream);
        stl_crew_await(packing->packer->crew, UINT64_MAX);
    }
    return rc;
}

void stl_packer_clear(struct stl_packer *packer, struct stl_device *device)
{
    stl_crew_destroy(packer->crew);
    device->ops->unpin(device, packer->rows, packer->bytes);
    device->ops->event_destroy(device, packer->begun);
    device->ops->event_destroy(device, packer->ended);
}
