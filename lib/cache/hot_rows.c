/* The cache of the rows that are used most, in GPU memory or in pinned host memory. It reads
 * nothing itself. When a part has a row that is worth keeping, the part's launch also copies that
 * row into a slot. cache/row_index.h decides which rows those are. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "cache/row_index.h"
#include "cache/segments.h"

#define MOST_FILLS_A_PART UINT64_C(131072)

struct hot_rows {
    struct stl_cache cache;
    bool on_gpu;
    uint64_t byte_order_mark;
    uint64_t slots;
    uint8_t *memory;       /* of the slots */
    uint64_t pinned_bytes; /* on the host, memory is pinned a segment at a time as it is needed */
    uint64_t segment_bytes;
    struct stl_compiled copy_program;
    struct stl_row_index index;

    /* The rows of the part being planned that are to be copied: where each one's address will be
     * written, and its slot. */
    const uint64_t **fill_addresses;
    uint32_t *fill_slots;
    uint64_t fill_count;
};

static uint64_t track_units(const struct stl_cache_setting *setting)
{
    return setting->track->array->shape[0] * setting->track->piece_count;
}

static uint64_t most_fills(uint64_t slots)
{
    return stl_min(slots, MOST_FILLS_A_PART);
}

uint64_t stl_hot_rows_index_bytes(uint64_t capacity)
{
    return stl_row_index_bytes(capacity) + most_fills(capacity) * STL_FILL_BYTES_PER_UNIT;
}

uint64_t stl_hot_rows_capacity(const struct stl_cache_setting *setting, uint64_t budget,
                               bool on_gpu)
{
    if (setting->track->sequences)
        return 0;
    const uint64_t units = track_units(setting), piece_bytes = setting->track->piece_bytes;
    uint64_t slots = stl_min(budget / piece_bytes, UINT32_MAX);
    /* The index of fewer slots is no larger, so this leaves enough room for it. */
    if (!on_gpu) {
        const uint64_t room = stl_sub_capped(budget, STL_PAGES_ALIGNMENT);
        const uint64_t index_bytes = stl_div_up(stl_hot_rows_index_bytes(1024), 1024);
        slots = stl_min(room / (piece_bytes + index_bytes), slots);
    }
    slots = stl_min(stl_align_down(slots, STL_SET_SLOTS), stl_align_up(units, STL_SET_SLOTS));
    uint64_t mark;
    return stl_row_index_can_work(slots, units) && stl_cache_byte_order(setting, &mark) ? slots : 0;
}

static uint64_t memory_bytes(const struct hot_rows *hot)
{
    const uint64_t bytes = hot->slots * hot->cache.setting.track->piece_bytes;
    return hot->on_gpu ? bytes : stl_align_up(bytes, STL_PAGES_ALIGNMENT);
}

/* The rows that are kept stay, wherever the loader moves. */
static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct hot_rows *hot = (struct hot_rows *)cache;
    (void)start;
    stl_row_index_cancel(&hot->index);
    hot->fill_count = 0;
}

/* Pins the next segment of host memory. If that fails, the cache stays as large as it is. */
static void pin_next_segment(struct hot_rows *hot)
{
    struct stl_cache *cache = &hot->cache;
    struct stl_device *device = cache->setting.device;
    const uint64_t bytes = stl_min(hot->segment_bytes, memory_bytes(hot) - hot->pinned_bytes);
    if (device->ops->pin_existing(device, hot->memory + hot->pinned_bytes, bytes, NULL) < 0) {
        cache->memory_was_refused = true;
        return;
    }
    hot->pinned_bytes += bytes;
    cache->host_bytes += bytes;
    hot->index.usable_slots = hot->pinned_bytes / cache->setting.track->piece_bytes;
}

static bool wants_more_memory(const struct hot_rows *hot)
{
    return hot->index.wanted_slots > hot->index.usable_slots && !hot->cache.memory_was_refused;
}

/* Tells the later caches which rows they need no longer read. A few of those may still be missing,
 * such as the ones that drop_last left out; each is then read once for its batch, and kept. */
static void report_kept_rows(struct hot_rows *hot)
{
    struct stl_cache *cache = &hot->cache;
    const struct stl_track *track = cache->setting.track;
    const uint64_t units = track_units(&cache->setting), wanted = stl_min(hot->slots, units);
    if (hot->index.policy != STL_KEEP_FIRST || hot->index.valid_slots < wanted - wanted / 256)
        return;
    cache->has_every_row = hot->index.valid_slots == units;
    for (struct stl_cache *later = cache->next; later && !track->selection; later = later->next)
        later->skip_rows = stl_max(later->skip_rows, wanted / track->piece_count);
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct hot_rows *hot = (struct hot_rows *)cache;
    (void)err;
    stl_row_index_retire(&hot->index, progress->retired.sequence_number);
    report_kept_rows(hot);
    if (!wants_more_memory(hot))
        return 0;
    pin_next_segment(hot);
    return 1;
}

/* Some of a lookup's units, and where the address of each goes. */
struct unit_group {
    size_t count;
    uint64_t units[STL_ROW_LOOKUPS];
    uint64_t *addresses[STL_ROW_LOOKUPS];
};

/* Writes the addresses of the group's hits, notes its fills, and empties it. Returns the hits. */
static size_t look_up_group(struct hot_rows *hot, struct unit_group *group)
{
    struct stl_row_result results[STL_ROW_LOOKUPS];
    stl_row_index_look_up(&hot->index, group->units, group->count,
                          most_fills(hot->slots) - hot->fill_count, results);
    const uint64_t first_slot = (uintptr_t)hot->memory | hot->byte_order_mark;
    const uint64_t piece_bytes = hot->cache.setting.track->piece_bytes;
    size_t hits = 0;
    for (size_t i = 0; i < group->count; i++) {
        const bool hit = results[i].outcome == STL_ROW_HIT;
        /* A miss gets 0 by a product, because a branch would often be mispredicted. */
        *group->addresses[i] = (first_slot + results[i].slot * piece_bytes) * hit;
        hits += hit;
        if (results[i].outcome == STL_ROW_FILL) {
            hot->fill_addresses[hot->fill_count] = group->addresses[i];
            hot->fill_slots[hot->fill_count++] = results[i].slot;
        }
    }
    group->count = 0;
    return hits;
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    struct hot_rows *hot = (struct hot_rows *)cache;
    const uint64_t pieces = cache->setting.track->piece_count;
    struct unit_group group;
    group.count = 0;
    size_t hits = 0;
    uint64_t *address = lookup->addresses;
    for (size_t i = 0; i < lookup->count; i++)
        for (uint64_t piece = 0; piece < pieces; piece++, address++) {
            if (*address)
                continue;
            group.units[group.count] = lookup->rows[i] * pieces + piece;
            group.addresses[group.count++] = address;
            if (group.count == STL_ROW_LOOKUPS)
                hits += look_up_group(hot, &group);
        }
    hits += look_up_group(hot, &group);
    stl_row_index_mark(&hot->index, lookup->place.sequence_number + lookup->count);
    return hits;
}

static struct stl_cache_fill *describe_fill(struct stl_cache *cache, uint8_t **memory)
{
    struct hot_rows *hot = (struct hot_rows *)cache;
    const uint64_t count = hot->fill_count;
    if (!count)
        return NULL;
    struct stl_cache_fill *fill = (struct stl_cache_fill *)*memory;
    uint64_t *addresses = (uint64_t *)(fill + 1);
    uint32_t *slots = (uint32_t *)(addresses + count);
    for (uint64_t i = 0; i < count; i++)
        addresses[i] = *hot->fill_addresses[i] & ~STL_ADDRESS_SWAPPED;
    memcpy(slots, hot->fill_slots, count * sizeof *slots);
    *fill = (struct stl_cache_fill){.program = &hot->copy_program,
                                    .job = {.addresses = (uintptr_t)addresses,
                                            .places = (uintptr_t)slots,
                                            .out = (uintptr_t)hot->memory,
                                            .pieces = count}};
    *memory = (uint8_t *)(slots + stl_align_up(count, 2));
    hot->fill_count = 0;
    return fill;
}

static void destroy(struct stl_cache *cache)
{
    struct hot_rows *hot = (struct hot_rows *)cache;
    struct stl_device *device = cache->setting.device;
    for (uint64_t offset = 0; offset < hot->pinned_bytes; offset += hot->segment_bytes)
        device->ops->unpin_existing(device, hot->memory + offset);
    if (hot->on_gpu)
        device->ops->free(device, hot->memory);
    else
        stl_pages_unmap(hot->memory, memory_bytes(hot));
    device->ops->free(device, hot->copy_program.program);
    stl_row_index_clear(&hot->index);
    free((void *)hot->fill_addresses);
    free(hot->fill_slots);
    free(hot);
}

static enum stl_row_policy choose_policy(const struct hot_rows *hot)
{
    const struct stl_cache_setting *setting = &hot->cache.setting;
    const bool rows_are_used_alike = setting->schedule && !setting->track->selection &&
                                     stl_recipe_is_permutation(&setting->schedule->recipe);
    if (rows_are_used_alike || hot->slots >= track_units(setting))
        return STL_KEEP_FIRST;
    return hot->on_gpu ? STL_KEEP_FREQUENT : STL_KEEP_RECENT;
}

/* GPU memory is taken at once. Host memory is only mapped, and pinned when rows come for it. */
static int take_slot_memory(struct hot_rows *hot, stl_error *err)
{
    const uint64_t bytes = memory_bytes(hot);
    if (hot->on_gpu) {
        int rc = stl_cache_allocate_on_gpu(&hot->cache, (void **)&hot->memory, bytes, err);
        hot->index.usable_slots = hot->memory ? hot->slots : 0;
        return rc;
    }
    hot->segment_bytes = stl_min(bytes, STL_MAX_SEGMENT_BYTES);
    int rc = stl_pages_map((void **)&hot->memory, bytes, err);
    if (rc == 0)
        pin_next_segment(hot);
    return rc;
}

static int create(struct stl_cache **out, const struct stl_cache_setting *setting,
                  struct stl_cache *next, bool on_gpu, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = stl_cache_all_rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy,
                                             .describe_fill = describe_fill};
    struct hot_rows *hot = stl_cache_allocate(sizeof *hot, &ops, setting, next);
    if (!hot)
        return stl_fail_memory(err);
    *out = &hot->cache;
    hot->on_gpu = on_gpu;
    hot->slots = stl_hot_rows_capacity(setting, setting->budget, on_gpu);
    hot->cache.host_bytes = stl_hot_rows_index_bytes(hot->slots);
    stl_cache_byte_order(setting, &hot->byte_order_mark);
    hot->fill_addresses = (const uint64_t **)calloc(most_fills(hot->slots), sizeof(uint64_t *));
    hot->fill_slots = calloc(most_fills(hot->slots), sizeof *hot->fill_slots);
    if (!hot->fill_addresses || !hot->fill_slots)
        return stl_fail_memory(err);
    int rc = stl_row_index_init(&hot->index, hot->slots, choose_policy(hot), err);
    if (rc == 0)
        rc = stl_program_compile_copy(&hot->copy_program, setting->track->piece_bytes,
                                      setting->device, setting->stream, err);
    return rc < 0 ? rc : take_slot_memory(hot, err);
}

int stl_gpu_rows_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err)
{
    return create(out, setting, next, true, err);
}

int stl_host_rows_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                         struct stl_cache *next, stl_error *err)
{
    if (setting->track->sequences)
        return stl_resident_create(out, setting, next, err);
    return create(out, setting, next, false, err);
}
