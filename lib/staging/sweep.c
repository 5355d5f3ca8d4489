/* The store for an exact shuffle of small rows. It reads the track in chunks, round and round, and
 * the permutation's inverse tells it which rows of each chunk come soon; those it copies into
 * slots.
 *
 * Each step moves a horizon on by reach / chunks tickets, and keeps the chunk's rows between the
 * horizon of its previous visit and the present one. So every ticket below the horizon of one round
 * ago is in memory, and delivery never pauses for a window. A row waits half a round on average,
 * which lets one round deliver nearly twice as many rows as there are slots. Where few rows of a
 * chunk are wanted, the plan skips the gaps. During the first round nothing is complete, and
 * batches that are wanted soon read the rows that they lack themselves. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "staging/run_set.h"

#define CHUNKS_IN_FLIGHT 24
#define STEPS_A_TURN 4
#define MOST_CHUNK_BYTES (2 * STL_MIB)
#define MOST_SLOTS (UINT64_C(1) << 30)
#define SLOT_SWAPPED (UINT32_C(1) << 31)

/* A slot's share of the free list and of the map. */
#define SLOT_BOOKKEEPING (4 * sizeof(uint32_t))

struct geometry {
    uint64_t chunk_bytes;
    uint64_t chunk_rows;
    uint64_t chunks;
    uint64_t slot_bytes;
    uint64_t segment_slots;
    uint64_t slots;
    uint64_t reach; /* tickets in one round */
    uint64_t map_size;
    uint64_t fixed_bytes;
};

struct chunk {
    struct stl_job job;
    size_t count;
    uint64_t *tickets;
    uint64_t *addresses;
};

struct sweep {
    struct stl_store store;
    struct geometry shape;
    struct stl_cursor start;

    uint8_t *buffers;
    uint64_t *lists;
    uint64_t *positions;
    struct stl_extent *extents;
    struct chunk chunks[CHUNKS_IN_FLIGHT];
    uint64_t steps_begun;
    uint64_t steps_done;
    uint64_t rows_in_flight;

    uint8_t **segments;
    uint32_t *free_slots;
    uint64_t free_count;
    uint64_t used_slots; /* those beyond have not been handed out since the reset */
    uint32_t *map;       /* by ticket: the slot plus one, and the byte order mark */
    uint64_t freed;      /* the tickets before this have no slot */
};

/* Leaves `reach` 0 if the budget is too small. */
static struct geometry measure(const struct stl_track *track, const struct stl_schedule *schedule,
                               uint64_t budget)
{
    const uint64_t rows = schedule->recipe.rows;
    struct geometry shape = {0};
    shape.chunk_bytes = stl_align_up(stl_clamp(budget / 384, 16 * STL_KIB, MOST_CHUNK_BYTES),
                                     stl_max(track->alignment, 4096));
    const uint64_t row_cost =
        stl_div_up(stl_track_footprint(track, rows, 1, STL_REQUEST_COST_BYTES), rows);
    const uint64_t edges = stl_extent_bound(track->span, track->alignment, 0);
    shape.chunk_rows = stl_sub_capped(shape.chunk_bytes, edges) / stl_max(row_cost, 128);
    if (!shape.chunk_rows || track->piece_count > 1)
        return shape;
    shape.chunks = stl_div_up(rows, shape.chunk_rows);

    shape.fixed_bytes = CHUNKS_IN_FLIGHT * (shape.chunk_bytes + shape.chunk_rows * 16) +
                        shape.chunk_rows * (sizeof(uint64_t) + sizeof(struct stl_extent));
    shape.slot_bytes = stl_align_up(track->span, track->span < 16 ? 1 : 16);
    const uint64_t room = stl_sub_capped(budget, shape.fixed_bytes);
    const uint64_t segment_bytes = stl_align_down(
        stl_clamp(room / 32, STL_PAGES_ALIGNMENT, STL_SEGMENT_BYTES), STL_PAGES_ALIGNMENT);
    shape.segment_slots = segment_bytes / shape.slot_bytes;
    shape.slots =
        room / (segment_bytes + shape.segment_slots * SLOT_BOOKKEEPING) * shape.segment_slots;
    shape.slots = stl_min(shape.slots, MOST_SLOTS);
    /* Of twice the slots, some are left for the rows that wait for their gather. */
    if (shape.chunks <= INT32_MAX)
        shape.reach = stl_min(shape.slots * 7 / 4, stl_schedule_rows_left(schedule, 0));
    shape.map_size = shape.reach + shape.reach / 2 + 2;
    return shape;
}

uint64_t stl_sweep_cost(const struct stl_track *track, const struct stl_schedule *schedule,
                        uint64_t budget)
{
    const struct geometry shape = measure(track, schedule, budget);
    if (!shape.reach)
        return UINT64_MAX;
    /* Inverting a row's id takes as long as reading about 32 bytes. The first round, which delivers
     * nothing, is charged to one epoch. */
    const uint64_t rows = schedule->recipe.rows;
    const uint64_t round =
        stl_max(stl_track_footprint(track, rows, 1, 0), stl_mul_capped(rows, 32));
    return stl_add_capped(round / shape.reach, round / stl_schedule_rows_left(schedule, 0));
}

/* The tickets that `steps` steps have looked for. */
static uint64_t horizon(const struct geometry *shape, uint64_t steps)
{
    return steps / shape->chunks * shape->reach +
           steps % shape->chunks * shape->reach / shape->chunks;
}

/* The tickets that the step after `steps` others looks for. */
static struct stl_range wanted_by(const struct geometry *shape, uint64_t steps)
{
    const uint64_t first = horizon(shape, stl_sub_capped(steps + 1, shape->chunks));
    return (struct stl_range){first, horizon(shape, steps + 1) - first};
}

static uint8_t *slot_memory(const struct sweep *sweep, uint32_t slot)
{
    const uint32_t per_segment = (uint32_t)sweep->shape.segment_slots;
    return sweep->segments[slot / per_segment] + slot % per_segment * sweep->shape.slot_bytes;
}

static void reset(struct stl_store *store, struct stl_cursor start)
{
    struct sweep *sweep = (struct sweep *)store;
    if (sweep->used_slots)
        memset(sweep->map, 0, sweep->shape.map_size * sizeof *sweep->map);
    sweep->start = start;
    sweep->steps_begun = sweep->steps_done = sweep->rows_in_flight = 0;
    sweep->free_count = sweep->used_slots = sweep->freed = 0;
}

static void free_retired(struct sweep *sweep, uint64_t ticket)
{
    for (uint64_t at = sweep->freed % sweep->shape.map_size; sweep->freed < ticket;
         sweep->freed++) {
        if (sweep->map[at])
            sweep->free_slots[sweep->free_count++] = (sweep->map[at] & ~SLOT_SWAPPED) - 1;
        sweep->map[at] = 0;
        at = at + 1 == sweep->shape.map_size ? 0 : at + 1;
    }
}

/* Returns 0 if every slot is taken. */
static int take_slot(struct sweep *sweep, uint32_t *slot, stl_error *err)
{
    if (sweep->free_count) {
        *slot = sweep->free_slots[--sweep->free_count];
        return 1;
    }
    if (sweep->used_slots == sweep->shape.slots)
        return 0;
    uint8_t **segment = &sweep->segments[sweep->used_slots / sweep->shape.segment_slots];
    if (!*segment) {
        struct stl_device *device = sweep->store.setting.device;
        const uint64_t bytes = sweep->shape.segment_slots * sweep->shape.slot_bytes;
        int rc = device->ops->pin(device, (void **)segment, bytes, err);
        if (rc < 0)
            return rc;
        atomic_fetch_add(&sweep->store.bytes,
                         bytes + sweep->shape.segment_slots * SLOT_BOOKKEEPING);
    }
    *slot = (uint32_t)sweep->used_slots++;
    return 1;
}

static int keep_rows(struct sweep *sweep, const struct chunk *chunk, uint64_t planned,
                     stl_error *err)
{
    for (size_t i = 0; i < chunk->count; i++) {
        if (chunk->tickets[i] < planned)
            continue;
        uint32_t slot;
        int rc = take_slot(sweep, &slot, err);
        if (rc <= 0)
            return rc;
        const uint64_t address = chunk->addresses[i];
        memcpy(slot_memory(sweep, slot), (const void *)(uintptr_t)(address & ~STL_ADDRESS_SWAPPED),
               sweep->store.setting.track->span);
        sweep->map[chunk->tickets[i] % sweep->shape.map_size] =
            (slot + 1) | (address & STL_ADDRESS_SWAPPED ? SLOT_SWAPPED : 0);
    }
    return 0;
}

/* Lists the rows among `ids` whose tickets are `wanted`. One that comes twice may be left out. */
static void find_wanted(struct sweep *sweep, struct chunk *chunk, struct stl_range ids,
                        struct stl_range wanted)
{
    const struct stl_store_setting *setting = &sweep->store.setting;
    const uint64_t first_rows = stl_schedule_rows_left(setting->schedule, sweep->start.position);
    const uint64_t epoch_rows = stl_schedule_rows_left(setting->schedule, 0);
    uint64_t later = wanted.first < first_rows ? 0 : (wanted.first - first_rows) / epoch_rows + 1;
    for (chunk->count = 0;; later++) {
        const uint64_t base = later ? first_rows + (later - 1) * epoch_rows : 0;
        if (base >= wanted.first + wanted.count)
            return;
        struct stl_order order;
        stl_order_init(&order, &setting->schedule->recipe, sweep->start.epoch + later, 1);
        for (uint64_t i = 0; i < ids.count; i++)
            sweep->positions[i] = ids.first + i;
        stl_permutation_invert(&order.permutation, sweep->positions, ids.count);

        for (uint64_t i = 0; i < ids.count && chunk->count < sweep->shape.chunk_rows; i++) {
            const uint64_t index = stl_schedule_index_of(
                setting->schedule, later ? 0 : sweep->start.position, sweep->positions[i]);
            if (index == UINT64_MAX || base + index - wanted.first >= wanted.count)
                continue;
            chunk->tickets[chunk->count] = base + index;
            sweep->extents[chunk->count] =
                stl_track_extent(setting->track, ids.first + i, &chunk->addresses[chunk->count]);
            chunk->count++;
        }
    }
}

static int begin_step(struct sweep *sweep, struct stl_range wanted, stl_error *err)
{
    const struct geometry *shape = &sweep->shape;
    struct chunk *chunk = &sweep->chunks[sweep->steps_begun % CHUNKS_IN_FLIGHT];
    const uint64_t first = sweep->steps_begun % shape->chunks * shape->chunk_rows;
    struct stl_range ids = {
        first, stl_min(shape->chunk_rows, sweep->store.setting.schedule->recipe.rows - first)};
    /* A chunk of unusually small shards may not fit, and then keeps only its first rows. */
    int64_t used = -ENOBUFS;
    for (; used == -ENOBUFS; ids.count /= 2) {
        find_wanted(sweep, chunk, ids, wanted);
        used = stl_plan_reads(&chunk->job, shape->chunk_bytes, sweep->extents, chunk->count,
                              STL_REQUEST_COST_BYTES, err);
    }
    if (used < 0)
        return (int)used;
    stl_queue_add(sweep->store.setting.queue, &chunk->job, STL_AHEAD);
    sweep->rows_in_flight += chunk->count;
    sweep->steps_begun++;
    return 0;
}

static uint64_t deliverable(const struct sweep *sweep)
{
    return wanted_by(&sweep->shape, sweep->steps_done).first;
}

static bool has_room(const struct sweep *sweep, struct stl_range wanted)
{
    const struct geometry *shape = &sweep->shape;
    if (sweep->steps_begun - sweep->steps_done == CHUNKS_IN_FLIGHT ||
        wanted.first + wanted.count > sweep->freed + shape->map_size)
        return false;
    /* With nothing left to retire, waiting would free no slot: go on, and keep fewer rows. */
    if (sweep->steps_begun == sweep->steps_done && sweep->freed >= deliverable(sweep))
        return true;
    const uint64_t expected = wanted.count / shape->chunks;
    return sweep->rows_in_flight + expected + expected / 4 <=
           sweep->free_count + shape->slots - sweep->used_slots;
}

static int pump(struct stl_store *store, const struct stl_progress *progress, stl_error *err)
{
    struct sweep *sweep = (struct sweep *)store;
    const uint64_t planned = progress->planned.ticket;
    const uint64_t before = sweep->steps_begun + sweep->steps_done;
    free_retired(sweep, progress->retired.ticket);
    for (int taken = 0; taken < STEPS_A_TURN && sweep->steps_done < sweep->steps_begun; taken++) {
        const struct chunk *oldest = &sweep->chunks[sweep->steps_done % CHUNKS_IN_FLIGHT];
        if (!stl_job_done(&oldest->job))
            break;
        int rc = keep_rows(sweep, oldest, planned, err);
        if (rc < 0)
            return rc;
        sweep->rows_in_flight -= oldest->count;
        sweep->steps_done++;
    }
    for (int begun = 0; begun < STEPS_A_TURN; begun++) {
        const struct stl_range wanted = wanted_by(&sweep->shape, sweep->steps_begun);
        if (!has_room(sweep, wanted))
            break;
        const uint64_t passed = stl_min(stl_sub_capped(planned, wanted.first), wanted.count);
        int rc = begin_step(sweep, (struct stl_range){wanted.first + passed, wanted.count - passed},
                            err);
        if (rc < 0)
            return rc;
    }
    return sweep->steps_begun + sweep->steps_done != before;
}

static uint64_t available(struct stl_store *store, const struct stl_progress *progress,
                          struct stl_span span)
{
    const struct sweep *sweep = (struct sweep *)store;
    /* A consumer quick enough to use up this allowance is better served by the round ending soon.
     */
    if (sweep->steps_done < sweep->shape.chunks)
        return progress->hurry && progress->planned.ticket <= sweep->shape.reach / 8 ? span.count
                                                                                     : 0;
    return stl_min(span.count, stl_sub_capped(deliverable(sweep), progress->planned.ticket));
}

static size_t locate(struct stl_store *store, struct stl_place place, const uint64_t *ids,
                     size_t count, uint64_t *addresses)
{
    const struct sweep *sweep = (struct sweep *)store;
    (void)ids;
    size_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t ticket = place.ticket + i;
        /* Further on, the map's entry is still an earlier ticket's. */
        const uint32_t entry = ticket - sweep->freed < sweep->shape.map_size
                                   ? sweep->map[ticket % sweep->shape.map_size]
                                   : 0;
        addresses[i] = 0;
        if (entry)
            addresses[i] = (uintptr_t)slot_memory(sweep, (entry & ~SLOT_SWAPPED) - 1) |
                           (entry & SLOT_SWAPPED ? STL_ADDRESS_SWAPPED : 0);
        missing += !entry;
    }
    return missing;
}

static void destroy(struct stl_store *store)
{
    struct sweep *sweep = (struct sweep *)store;
    struct stl_device *device = store->setting.device;
    for (size_t i = 0; sweep->segments && sweep->segments[i]; i++)
        device->ops->unpin(device, sweep->segments[i],
                           sweep->shape.segment_slots * sweep->shape.slot_bytes);
    stl_pages_unmap(sweep->buffers, CHUNKS_IN_FLIGHT * sweep->shape.chunk_bytes);
    free(sweep->segments);
    free(sweep->free_slots);
    free(sweep->map);
    free(sweep->lists);
    free(sweep->positions);
    free(sweep->extents);
    free(sweep);
}

int stl_sweep_create(struct stl_store **out, const struct stl_store_setting *setting,
                     stl_error *err)
{
    static const struct stl_store_ops ops = {reset, pump, available, locate, destroy};
    const struct geometry shape = measure(setting->track, setting->schedule, setting->budget);
    struct sweep *sweep = shape.slots && shape.segment_slots ? calloc(1, sizeof *sweep) : NULL;
    if (!sweep)
        return stl_fail_memory(err);
    sweep->store.ops = &ops;
    sweep->store.setting = *setting;
    sweep->store.bytes = shape.fixed_bytes;
    sweep->shape = shape;
    sweep->segments = calloc(shape.slots / shape.segment_slots + 2, sizeof *sweep->segments);
    sweep->free_slots = calloc(shape.slots, sizeof *sweep->free_slots);
    sweep->map = calloc(shape.map_size, sizeof *sweep->map);
    sweep->lists = calloc(shape.chunk_rows * CHUNKS_IN_FLIGHT * 2, sizeof *sweep->lists);
    sweep->positions = calloc(shape.chunk_rows, sizeof *sweep->positions);
    sweep->extents = calloc(shape.chunk_rows, sizeof *sweep->extents);
    int rc =
        sweep->segments && sweep->free_slots && sweep->map && sweep->lists && sweep->positions &&
                sweep->extents
            ? stl_pages_map((void **)&sweep->buffers, CHUNKS_IN_FLIGHT * shape.chunk_bytes, err)
            : stl_fail_memory(err);
    if (rc < 0) {
        destroy(&sweep->store);
        return rc;
    }
    for (size_t i = 0; i < CHUNKS_IN_FLIGHT; i++)
        sweep->chunks[i] = (struct chunk){
            .job = {.buffer = sweep->buffers + i * shape.chunk_bytes, .batch = UINT64_MAX},
            .tickets = sweep->lists + 2 * i * shape.chunk_rows,
            .addresses = sweep->lists + (2 * i + 1) * shape.chunk_rows,
        };
    *out = &sweep->store;
    return 0;
}
