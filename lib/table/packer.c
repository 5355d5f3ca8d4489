#include "table/packer.h"

#include "base/math.h"

/* The ways take turns, and each is judged by its best. */
#define TRIALS 6

/* Below this a call is over before the threads are awake; above that, it would pin too much. */
#define LEAST_BYTES (4 * STL_MIB)
#define MOST_BYTES (512 * STL_MIB)

#define MOST_STAGES 6
#define LEAST_STAGE_BYTES (8 * STL_MIB)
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

/* Other calls fill the link as they are. */
static bool may_gain(const struct stl_table_call *call)
{
    const bool large_table = call->table_rows * row_bytes(call) > 2 * STL_GIB;
    return packed_bytes(call) >= LEAST_BYTES && packed_bytes(call) <= MOST_BYTES &&
           row_bytes(call) <= (large_table ? 2048 : 256);
}

static int prepare(struct stl_packer *packer, struct stl_device *device, uint64_t bytes, void *idle)
{
    int rc = packer->crew ? 0 : stl_crew_create(&packer->crew, "stl-pack", NULL);
    if (rc < 0 || packer->bytes >= bytes ||
        (rc = device->ops->event_finish(device, idle, NULL)) < 0)
        return rc;
    bytes = stl_max(bytes, packer->bytes + packer->bytes / 2);
    device->ops->unpin(device, packer->rows, packer->bytes);
    packer->rows = NULL;
    rc = device->ops->pin(device, (void **)&packer->rows, bytes, NULL);
    packer->bytes = rc < 0 ? 0 : bytes;
    return rc;
}

struct stl_choice stl_packer_choose(struct stl_packer *packer, struct stl_device *device,
                                    const struct stl_table_call *call, bool scatters, void *idle)
{
    struct stl_trials *trials = &packer->trials[scatters];
    struct stl_choice choice = {STL_WAY_IN_PLACE, NULL};
    if (!may_gain(call))
        return choice;
    if (trials->pending_bytes && device->ops->event_query(device, trials->ended, NULL) == 1) {
        const uint64_t ns = device->ops->event_interval_ns(device, trials->begun, trials->ended);
        const double speed = (double)trials->pending_bytes / (double)stl_max(ns, 1);
        double *best = &trials->best_speed[trials->count++ % 2];
        *best = speed > *best ? speed : *best;
        trials->pending_bytes = 0;
    }
    /* Packing takes the cores from the program, so it must be clearly the quicker. */
    if (trials->count < TRIALS && !trials->pending_bytes)
        choice = (struct stl_choice){(enum stl_way)(trials->count % 2), trials};
    else if (trials->best_speed[STL_WAY_PACKED] > 1.1 * trials->best_speed[STL_WAY_IN_PLACE])
        choice.way = STL_WAY_PACKED;
    if (choice.way == STL_WAY_PACKED && prepare(packer, device, packed_bytes(call), idle) < 0)
        choice.way = STL_WAY_IN_PLACE;
    return choice;
}

void stl_trial_begin(struct stl_trials *trials, struct stl_device *device, void *stream)
{
    if ((!trials->begun && device->ops->event_create(device, &trials->begun, true, NULL) < 0) ||
        (!trials->ended && device->ops->event_create(device, &trials->ended, true, NULL) < 0) ||
        device->ops->event_record(device, trials->begun, stream, NULL) < 0)
        trials->count = TRIALS;
}

void stl_trial_end(struct stl_trials *trials, struct stl_device *device,
                   const struct stl_table_call *call, void *stream)
{
    if (trials->count < TRIALS &&
        device->ops->event_record(device, trials->ended, stream, NULL) == 0)
        trials->pending_bytes = packed_bytes(call);
}

/* Leaves out an id that is no row's: it has cancelled a gather, or does not count in a scatter. */
static void move_rows(void *argument, uint64_t task)
{
    const struct stl_packing *packing = argument;
    const struct stl_table_call call = packing->call;
    const bool scatters = packing->scatters;
    uint8_t *table = (uint8_t *)(uintptr_t)call.table;
    uint8_t *packed = packing->packer->rows;
    const uint64_t bytes = row_bytes(&call);
    const uint64_t lead = stl_div_up(PREFETCH_BYTES, stl_max(bytes, CACHE_LINE));
    const uint64_t first = packing->first_row + task * packing->task_rows;
    const uint64_t end = stl_min(first + packing->task_rows, call.count);
    for (uint64_t i = first; i < end + lead; i++) {
        uint64_t id = i < end ? stl_call_id(&call, i) : UINT64_MAX;
        for (uint64_t at = 0; id < call.table_rows && at < bytes; at += CACHE_LINE)
            __builtin_prefetch(table + id * bytes + at, 0, 2);
        if (i < first + lead || (id = stl_call_id(&call, i - lead)) >= call.table_rows)
            continue;
        uint8_t *spread = table + id * bytes;
        uint8_t *dense = packed + (i - lead) * bytes;
        memcpy(scatters ? spread : dense, scatters ? dense : spread, bytes);
    }
}

/* These two run in the stream's order. The first holds the stream until the next stage is packed.
 */
static void await_stage(void *argument)
{
    struct stl_packing *packing = argument;
    struct stl_crew *crew = packing->packer->crew;
    if (!packing->stages_passed)
        stl_crew_begin(crew, move_rows, packing,
                       stl_div_up(packing->call.count, packing->task_rows));
    stl_crew_await(crew, ++packing->stages_passed * packing->stage_rows / packing->task_rows);
}

/* Starts on a stage that has arrived, and lets the stream go on unless that was the last. */
static void unpack_stage(void *argument)
{
    struct stl_packing *packing = argument;
    struct stl_crew *crew = packing->packer->crew;
    stl_crew_await(crew, UINT64_MAX);
    packing->first_row = packing->stages_passed++ * packing->stage_rows;
    const uint64_t left = packing->call.count - packing->first_row;
    stl_crew_begin(crew, move_rows, packing,
                   stl_div_up(stl_min(left, packing->stage_rows), packing->task_rows));
    if (left <= packing->stage_rows)
        stl_crew_await(crew, UINT64_MAX);
}

/* Brings the ids to the host: for a scatter, only those whose rows count. */
static int fetch_ids(struct stl_packing *packing, struct stl_device *device, void *stream,
                     stl_error *err)
{
    struct stl_table_call call = packing->call;
    packing->call.ids = (uintptr_t)packing->ids;
    if (packing->scatters) {
        packing->call.id_bytes = sizeof *packing->ids;
        call.rows = (uintptr_t)packing->ids;
        call.row_elements = 1;
        call.rows_dtype = STL_INT64;
        return device->ops->launch(device, STL_KERNEL_TABLE_LIST, &call, device->multiprocessors, 1,
                                   stream, err);
    }
    if (call.ids == packing->call.ids)
        return 0;
    return device->ops->copy(device, packing->ids, (const void *)(uintptr_t)call.ids,
                             call.count * call.id_bytes, stream, err);
}

/* Moves one stage between the packed rows and the caller's, as a call on all rows in order. */
static int enqueue_stage(struct stl_packing *packing, struct stl_device *device, uint64_t first,
                         void *stream, stl_error *err)
{
    const struct stl_table_call *whole = &packing->call;
    const bool scatters = packing->scatters;
    struct stl_table_call stage = {
        .table = (uintptr_t)packing->packer->rows + first * row_bytes(whole),
        .table_dtype = whole->table_dtype,
        .rows = whole->rows + first * whole->row_elements * stl_element_bytes(whole->rows_dtype),
        .rows_dtype = whole->rows_dtype,
        .row_elements = whole->row_elements,
        .program = whole->program,
        .serial = whole->serial,
        .cancelled = whole->cancelled,
    };
    stage.table_rows = stage.count = stl_min(packing->stage_rows, whole->count - first);
    int rc = scatters ? 0 : device->ops->call(device, await_stage, packing, stream, err);
    if (rc == 0)
        rc = device->ops->launch(device,
                                 scatters ? STL_KERNEL_TABLE_SCATTER : STL_KERNEL_TABLE_GATHER,
                                 &stage, device->multiprocessors, 1, stream, err);
    return rc < 0 || !scatters ? rc : device->ops->call(device, unpack_stage, packing, stream, err);
}

int stl_packer_enqueue(struct stl_packing *packing, struct stl_device *device, void *stream,
                       stl_error *err)
{
    const struct stl_table_call *whole = &packing->call;
    const uint64_t stages = stl_clamp(packed_bytes(whole) / LEAST_STAGE_BYTES, 1, MOST_STAGES);
    packing->task_rows = stl_div_up(TASK_BYTES, row_bytes(whole));
    packing->stage_rows =
        stl_div_up(stl_div_up(whole->count, packing->task_rows), stages) * packing->task_rows;

    int rc = fetch_ids(packing, device, stream, err);
    for (uint64_t first = 0; first < whole->count && rc == 0; first += packing->stage_rows)
        rc = enqueue_stage(packing, device, first, stream, err);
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
    for (size_t i = 0; i < STL_COUNT_OF(packer->trials); i++) {
        device->ops->event_destroy(device, packer->trials[i].begun);
        device->ops->event_destroy(device, packer->trials[i].ended);
    }
}
