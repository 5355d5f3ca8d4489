/* The cache for an exact shuffle of small rows that do not fit in memory.
 *
 * It reads the whole track in chunks, pass after pass. The permutation's inverse tells it when each
 * row of a chunk will be needed, and it copies those that come soon into slots.
 *
 * One pass looks `rows_per_pass` sequence numbers ahead. Each chunk moves that horizon on a little,
 * and keeps its rows between the horizon at its previous visit and the present one. So every row
 * before the horizon of one pass ago is in memory. After the first pass, each chunk that is read
 * makes a few more rows deliverable, and batches flow steadily. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "cache/chunks.h"
#include "cache/segments.h"

#define CHUNKS_A_TURN 4
#define MOST_SLOTS (UINT64_C(1) << 30)

/* An entry of the map is 0, or a slot's number plus one, with this bit for the byte order mark. */
#define SLOT_SWAPPED (UINT32_C(1) << 31)

/* What a slot takes beside its row: the row's number, and its share of the free list and the map.
 */
#define SLOT_BOOKKEEPING_BYTES (sizeof(uint64_t) + 4 * sizeof(uint32_t))

struct sizes {
    struct stl_chunk_sizes chunk;
    uint64_t chunks_per_pass;
    uint64_t slot_bytes;
    uint64_t segment_slots; /* slots are pinned a segment at a time */
    uint64_t slots;
    uint64_t rows_per_pass; /* that a pass delivers; 0 if the budget is too small */
    uint64_t map_size;
    uint64_t fixed_bytes; /* of everything but the slots */
};

struct sweep {
    struct stl_cache cache;
    struct sizes sizes;
    struct stl_cursor start;

    struct stl_chunk_queue chunks; /* a row's tags are its sequence number and its row number */
    uint64_t *positions;           /* working list: of each row of one chunk */
    uint64_t rows_in_flight;

    uint8_t **segments;
    uint64_t *slot_rows; /* the row that each slot holds */
    uint32_t *free_slots;
    uint64_t free_count;
    uint64_t used_slots; /* the slots from this one on have not been used since the reset */
    uint32_t *map;       /* from a sequence number, modulo map_size, to its slot */
    uint64_t freed;      /* the sequence numbers before this have given their slots back */
};

static void size_chunks(struct sizes *sizes, const struct stl_track *track, uint64_t budget)
{
    const uint64_t rows = track->array->shape[0];
    const uint64_t row_cost =
        stl_div_up(stl_track_footprint(track, rows, 1, STL_REQUEST_COST_BYTES), rows);
    const uint64_t edges = stl_extent_bound(track->piece_bytes, track->alignment, 0);
    struct stl_chunk_sizes *chunk = &sizes->chunk;
    *chunk = stl_chunk_sizes_for(track, budget / 16, STL_MAX_CHUNKS);
    /* A chunk is consecutive rows, and its buffer must hold all of them with their gaps. */
    chunk->units =
        stl_min(chunk->units, stl_sub_capped(chunk->bytes, edges) / stl_max(row_cost, 1));
    sizes->fixed_bytes = stl_chunk_queue_bytes(*chunk) + chunk->units * sizeof(uint64_t);
}

static void size_slots(struct sizes *sizes, const struct stl_track *track, uint64_t room)
{
    const uint64_t segment_bytes = stl_align_down(
        stl_clamp(room / 32, STL_PAGES_ALIGNMENT, STL_MAX_SEGMENT_BYTES), STL_PAGES_ALIGNMENT);
    sizes->slot_bytes = stl_align_up(track->piece_bytes, track->piece_bytes < 16 ? 1 : 16);
    sizes->segment_slots = segment_bytes / sizes->slot_bytes;
    const uint64_t segments =
        room / (segment_bytes + sizes->segment_slots * SLOT_BOOKKEEPING_BYTES);
    sizes->slots = stl_min(segments * sizes->segment_slots, MOST_SLOTS);
}

static struct sizes choose_sizes(const struct stl_cache_setting *setting, uint64_t budget)
{
    const struct stl_track *track = setting->track;
    struct sizes sizes = {0};
    size_chunks(&sizes, track, budget);
    if (!sizes.chunk.units || track->piece_count > 1 || track->selection)
        return sizes;
    sizes.chunks_per_pass = stl_div_up(setting->ids, sizes.chunk.units);
    size_slots(&sizes, track, stl_sub_capped(budget, sizes.fixed_bytes));
    /* A pass delivers 1.75 rows for each slot. Two would be possible, since a row waits half a pass
     * on average, but rows keep their slots until the kernel has copied them. */
    if (sizes.chunks_per_pass <= INT32_MAX)
        sizes.rows_per_pass =
            stl_min(sizes.slots * 7 / 4, stl_schedule_rows_left(setting->schedule, 0));
    sizes.map_size = sizes.rows_per_pass + sizes.rows_per_pass / 2 + 2;
    return sizes;
}

uint64_t stl_sweep_cost(const struct stl_cache_setting *setting, uint64_t budget)
{
    const struct sizes sizes = choose_sizes(setting, budget);
    if (!sizes.rows_per_pass)
        return UINT64_MAX;
    /* Inverting a row's id takes as long as reading about 32 bytes. */
    const uint64_t pass_bytes = stl_max(stl_track_footprint(setting->track, setting->ids, 1, 0),
                                        stl_mul_capped(setting->ids, 32));
    /* The first pass delivers nothing, and its cost is spread over one epoch. */
    return stl_add_capped(pass_bytes / sizes.rows_per_pass,
                          pass_bytes / stl_schedule_rows_left(setting->schedule, 0));
}

/* The sequence number up to which the sweep has looked, after it has read this many chunks. */
static uint64_t horizon(const struct sizes *sizes, uint64_t chunks)
{
    return chunks / sizes->chunks_per_pass * sizes->rows_per_pass +
           chunks % sizes->chunks_per_pass * sizes->rows_per_pass / sizes->chunks_per_pass;
}

/* The sequence numbers whose rows are kept from the chunk that follows `chunks` others. */
static struct stl_range wanted_from_chunk(const struct sizes *sizes, uint64_t chunks)
{
    const uint64_t first = horizon(sizes, stl_sub_capped(chunks + 1, sizes->chunks_per_pass));
    return (struct stl_range){first, horizon(sizes, chunks + 1) - first};
}

/* No chunk that is still to come has a row before this sequence number. */
static uint64_t end_of_deliverable(const struct sweep *sweep)
{
    return wanted_from_chunk(&sweep->sizes, sweep->chunks.finished).first;
}

static uint8_t *slot_memory(const struct sweep *sweep, uint32_t slot)
{
    const uint32_t per_segment = (uint32_t)sweep->sizes.segment_slots;
    return sweep->segments[slot / per_segment] + slot % per_segment * sweep->sizes.slot_bytes;
}

static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct sweep *sweep = (struct sweep *)cache;
    if (sweep->used_slots)
        memset(sweep->map, 0, sweep->sizes.map_size * sizeof *sweep->map);
    sweep->start = start;
    sweep->chunks.submitted = sweep->chunks.finished = sweep->rows_in_flight = 0;
    sweep->free_count = sweep->used_slots = sweep->freed = 0;
}

static void free_slots_before(struct sweep *sweep, uint64_t sequence_number)
{
    for (uint64_t at = sweep->freed % sweep->sizes.map_size; sweep->freed < sequence_number;
         sweep->freed++) {
        if (sweep->map[at])
            sweep->free_slots[sweep->free_count++] = (sweep->map[at] & ~SLOT_SWAPPED) - 1;
        sweep->map[at] = 0;
        at = at + 1 == sweep->sizes.map_size ? 0 : at + 1;
    }
}

/* Returns 1 with a slot, or 0 if every slot is taken. Pins another segment when it is needed,
 * and does without more if that is refused. */
static int take_slot(struct sweep *sweep, uint32_t *slot, stl_error *err)
{
    const struct sizes *sizes = &sweep->sizes;
    if (sweep->free_count) {
        *slot = sweep->free_slots[--sweep->free_count];
        return 1;
    }
    if (sweep->used_slots == sizes->slots)
        return 0;
    uint8_t **segment = &sweep->segments[sweep->used_slots / sizes->segment_slots];
    if (!*segment) {
        struct stl_device *device = sweep->cache.setting.device;
        const uint64_t bytes = sizes->segment_slots * sizes->slot_bytes;
        if (sweep->cache.memory_was_refused)
            return 0;
        int rc = device->ops->pin(device, (void **)segment, bytes, err);
        sweep->cache.memory_was_refused = rc == -ENOMEM;
        if (rc < 0)
            return rc == -ENOMEM ? 0 : rc;
        sweep->cache.host_bytes += bytes + sizes->segment_slots * SLOT_BOOKKEEPING_BYTES;
    }
    *slot = (uint32_t)sweep->used_slots++;
    return 1;
}

/* Copies a chunk's rows into slots, except those that the planner has passed meanwhile. */
static int keep_rows(struct sweep *sweep, const struct stl_chunk *chunk, uint64_t planned,
                     stl_error *err)
{
    for (size_t i = 0; i < chunk->count; i++) {
        const uint64_t sequence_number = chunk->tags[2 * i], address = chunk->addresses[i];
        if (sequence_number < planned)
            continue;
        uint32_t slot;
        int rc = take_slot(sweep, &slot, err);
        if (rc <= 0)
            return rc;
        memcpy(slot_memory(sweep, slot), (const void *)(uintptr_t)(address & ~STL_ADDRESS_SWAPPED),
               sweep->cache.setting.track->piece_bytes);
        sweep->slot_rows[slot] = chunk->tags[2 * i + 1];
        sweep->map[sequence_number % sweep->sizes.map_size] =
            (slot + 1) | (address & STL_ADDRESS_SWAPPED ? SLOT_SWAPPED : 0);
    }
    return 0;
}

/* Writes the position that each of `rows` has in an epoch. */
static void find_positions(struct sweep *sweep, struct stl_range rows, uint64_t epoch)
{
    struct stl_order order;
    stl_order_init(&order, &sweep->cache.setting.schedule->recipe,
                   (struct stl_cursor){.epoch = epoch, .lanes = 1});
    for (uint64_t i = 0; i < rows.count; i++)
        sweep->positions[i] = rows.first + i;
    stl_permutation_invert(&order.permutation, sweep->positions, rows.count);
}

/* Makes the next chunk of those `rows` whose sequence numbers are `wanted`. These may span two
 * epochs, so a row may come twice. If the chunk is full, the rest are left out. */
static const struct stl_chunk *list_wanted_rows(struct sweep *sweep, struct stl_range rows,
                                                struct stl_range wanted)
{
    const struct stl_schedule *schedule = sweep->cache.setting.schedule;
    const uint64_t first_epoch_rows = stl_schedule_rows_left(schedule, sweep->start.position);
    const uint64_t epoch_rows = stl_schedule_rows_left(schedule, 0);
    const struct stl_chunk *chunk = stl_chunk_queue_begin(&sweep->chunks);
    /* `later` counts the epochs after the one in which the sweep started. */
    for (uint64_t later = wanted.first < first_epoch_rows
                              ? 0
                              : (wanted.first - first_epoch_rows) / epoch_rows + 1;
         ; later++) {
        const uint64_t rows_before = later ? first_epoch_rows + (later - 1) * epoch_rows : 0;
        if (rows_before >= wanted.first + wanted.count)
            return chunk;
        find_positions(sweep, rows, sweep->start.epoch + later);
        for (uint64_t i = 0; i < rows.count && chunk->count < sweep->sizes.chunk.units; i++) {
            const uint64_t index = stl_schedule_index_of(
                schedule, later ? 0 : sweep->start.position, sweep->positions[i]);
            if (index != UINT64_MAX && rows_before + index - wanted.first < wanted.count)
                stl_chunk_queue_add(&sweep->chunks, rows.first + i, rows_before + index,
                                    rows.first + i);
        }
    }
}

/* Queues the reads of the next chunk's rows whose sequence numbers are `wanted`. */
static int submit_chunk(struct sweep *sweep, struct stl_range wanted, stl_error *err)
{
    const struct sizes *sizes = &sweep->sizes;
    const uint64_t first = sweep->chunks.submitted % sizes->chunks_per_pass * sizes->chunk.units;
    struct stl_range rows = {first, stl_min(sizes->chunk.units, sweep->cache.setting.ids - first)};
    /* A chunk of unusually small shards may not fit its buffer. It then keeps its first rows. */
    for (;; rows.count /= 2) {
        const struct stl_chunk *chunk = list_wanted_rows(sweep, rows, wanted);
        const int rc = stl_chunk_queue_submit(&sweep->chunks, err);
        if (rc == 0)
            sweep->rows_in_flight += chunk->count;
        if (rc != -ENOBUFS)
            return rc;
    }
}

/* Whether the queue, the map and the slots can take the next chunk. */
static bool has_room_for_chunk(const struct sweep *sweep, struct stl_range wanted)
{
    const struct sizes *sizes = &sweep->sizes;
    if (stl_chunk_queue_is_full(&sweep->chunks) ||
        wanted.first + wanted.count > sweep->freed + sizes->map_size)
        return false;
    /* If nothing is in flight or left to deliver, waiting would free no slot. Go on, even though
     * some rows may then find none. */
    if (sweep->chunks.submitted == sweep->chunks.finished &&
        sweep->freed >= end_of_deliverable(sweep))
        return true;
    const uint64_t expected = wanted.count / sizes->chunks_per_pass;
    return sweep->rows_in_flight + expected + expected / 4 <=
           sweep->free_count + sizes->slots - sweep->used_slots;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct sweep *sweep = (struct sweep *)cache;
    struct stl_chunk_queue *chunks = &sweep->chunks;
    const uint64_t planned = progress->planned.sequence_number;
    const uint64_t before = chunks->submitted + chunks->finished;
    free_slots_before(sweep, progress->retired.sequence_number);

    int rc = 0;
    const struct stl_chunk *chunk;
    for (int i = 0; i < CHUNKS_A_TURN && rc == 0 && (chunk = stl_chunk_queue_take(chunks)); i++) {
        rc = keep_rows(sweep, chunk, planned, err);
        sweep->rows_in_flight -= chunk->count;
    }
    for (int i = 0; i < CHUNKS_A_TURN && rc == 0; i++) {
        const struct stl_range wanted = wanted_from_chunk(&sweep->sizes, chunks->submitted);
        if (!has_room_for_chunk(sweep, wanted))
            break;
        const uint64_t passed = stl_min(stl_sub_capped(planned, wanted.first), wanted.count);
        rc = submit_chunk(sweep, (struct stl_range){wanted.first + passed, wanted.count - passed},
                          err);
    }
    return rc < 0 ? rc : chunks->submitted + chunks->finished != before;
}

static uint64_t rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                           struct stl_positions positions)
{
    const struct sweep *sweep = (struct sweep *)cache;
    const uint64_t planned = progress->planned.sequence_number;
    if (sweep->chunks.finished >= sweep->sizes.chunks_per_pass)
        return stl_min(positions.count, stl_sub_capped(end_of_deliverable(sweep), planned));
    /* During the first pass, batches read their own rows, up to an eighth of what a pass delivers.
     * Then they wait, so that the disk finishes the pass sooner. */
    const bool read_now =
        progress->consumer_is_running_low && planned <= sweep->sizes.rows_per_pass / 8;
    return read_now ? positions.count : 0;
}

/* Finds each row by its sequence number. A slot that holds another row than the one asked for is a
 * miss, so a wrong forecast of the order can never give a wrong batch. */
static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    const struct sweep *sweep = (struct sweep *)cache;
    const uint64_t map_size = sweep->sizes.map_size;
    size_t found = 0;
    for (size_t i = 0; i < lookup->count; i++) {
        const uint64_t sequence_number = lookup->place.sequence_number + i;
        /* From here on, the map's entries still belong to earlier sequence numbers. */
        if (sequence_number - sweep->freed >= map_size)
            break;
        const uint32_t entry = sweep->map[sequence_number % map_size];
        const uint32_t slot = (entry & ~SLOT_SWAPPED) - 1;
        if (!entry || lookup->addresses[i] || sweep->slot_rows[slot] != lookup->rows[i])
            continue;
        lookup->addresses[i] =
            (uintptr_t)slot_memory(sweep, slot) | (entry & SLOT_SWAPPED ? STL_ADDRESS_SWAPPED : 0);
        found++;
    }
    return found;
}

static void destroy(struct stl_cache *cache)
{
    struct sweep *sweep = (struct sweep *)cache;
    struct stl_device *device = cache->setting.device;
    for (size_t i = 0; sweep->segments && sweep->segments[i]; i++)
        device->ops->unpin(device, sweep->segments[i],
                           sweep->sizes.segment_slots * sweep->sizes.slot_bytes);
    stl_chunk_queue_clear(&sweep->chunks);
    free(sweep->segments);
    free(sweep->slot_rows);
    free(sweep->free_slots);
    free(sweep->map);
    free(sweep->positions);
    free(sweep);
}

int stl_sweep_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                     struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy};
    const struct sizes sizes = choose_sizes(setting, setting->budget);
    struct sweep *sweep = sizes.slots && sizes.segment_slots
                              ? stl_cache_allocate(sizeof *sweep, &ops, setting, next)
                              : NULL;
    if (!sweep)
        return stl_fail_memory(err);
    *out = &sweep->cache;
    sweep->cache.host_bytes = sizes.fixed_bytes;
    sweep->sizes = sizes;
    sweep->segments = calloc(sizes.slots / sizes.segment_slots + 2, sizeof *sweep->segments);
    sweep->slot_rows = calloc(sizes.slots, sizeof *sweep->slot_rows);
    sweep->free_slots = calloc(sizes.slots, sizeof *sweep->free_slots);
    sweep->map = calloc(sizes.map_size, sizeof *sweep->map);
    sweep->positions = calloc(sizes.chunk.units, sizeof *sweep->positions);
    if (!sweep->segments || !sweep->slot_rows || !sweep->free_slots || !sweep->map ||
        !sweep->positions)
        return stl_fail_memory(err);
    return stl_chunk_queue_init(&sweep->chunks, &sweep->cache.setting, sizes.chunk, err);
}
