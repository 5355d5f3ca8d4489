#include "loader/planner.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/grow.h"
#include "random.h"

/* Keeps random crops from sharing their numbers with a shuffle. It never changes. */
#define CROP_KEY_SALT UINT64_C(0x63726f7073)

int stl_planner_init(struct stl_planner *planner, const struct stl_resources *resources,
                     stl_error *err)
{
    const struct stl_config *config = planner->config;
    const uint64_t units = planner->extent_capacity = resources->budget.list_units;
    planner->list_rows = units / stl_max(config->row_units, 1);
    planner->ids = calloc(planner->list_rows, sizeof *planner->ids);
    planner->track_rows = calloc(planner->list_rows, sizeof *planner->track_rows);
    planner->extents = calloc(units, sizeof *planner->extents);
    planner->found_whole = calloc(config->track_count + 1, sizeof *planner->found_whole);
    planner->is_counted = calloc(config->track_count + 1, sizeof *planner->is_counted);
    if (!planner->ids || !planner->track_rows || !planner->extents || !planner->found_whole ||
        !planner->is_counted)
        return stl_fail_memory(err);
    for (size_t i = 0; i < config->output_count; i++)
        planner->is_counted[config->outputs[i].track] |=
            config->outputs[i].field == config->largest_field;
    /* Only on the CPU do batches count against the budget. */
    planner->spans = (struct stl_span_planner){
        .config = config,
        .caches = planner->caches,
        .batch.most_bytes =
            resources->device->kind == STL_DEVICE_CPU ? resources->budget.total : UINT64_MAX};
    return config->spanned_count ? stl_span_planner_init(&planner->spans, err) : 0;
}

void stl_planner_clear(struct stl_planner *planner)
{
    stl_span_planner_clear(&planner->spans);
    free(planner->ids);
    free(planner->track_rows);
    free(planner->extents);
    free(planner->found_whole);
    free(planner->is_counted);
}

/* Asks the sampler for its next batch, and moves the planned place to that batch's first row. */
static void select_next_batch(struct stl_planner *planner)
{
    struct stl_upcoming_batch batch;
    planner->has_batch = planner->sampler->ops->next_batch(planner->sampler, &batch);
    planner->has_spans = false;
    if (!planner->has_batch)
        return;
    struct stl_place *planned = &planner->progress.planned;
    if (batch.epoch != planned->epoch)
        planner->batches_planned_in_epoch = 0;
    planned->epoch = batch.epoch;
    planned->position = batch.positions.first;
    planner->unplanned_positions = batch.positions;
    planner->batch_rows = batch.positions.count;
    /* A loaded state brings its own seed. */
    const struct stl_schedule *schedule = planner->sampler->schedule;
    const uint64_t seed = schedule ? schedule->recipe.seed : planner->config->options.seed;
    planner->random_key = stl_derive(stl_mix(seed ^ CROP_KEY_SALT), batch.random_key);
}

void stl_planner_reset(struct stl_planner *planner)
{
    planner->batches_planned = planner->batches_planned_in_epoch = 0;
    planner->progress = (struct stl_progress){0};
    select_next_batch(planner);
}

/* Only the first eighth of the epoch after the consumer's is planned ahead, because the consumer
 * may never ask for that epoch. */
static bool is_too_far_ahead(const struct stl_planner *planner)
{
    const struct stl_progress *progress = &planner->progress;
    if (planner->config->options.repeat || progress->planned.epoch <= progress->consumer_epoch)
        return false;
    return progress->planned.epoch > progress->consumer_epoch + 1 ||
           planner->batches_planned_in_epoch >= stl_max(planner->sampler->batches_per_epoch / 8, 1);
}

static void advance(struct stl_planner *planner, uint64_t rows)
{
    struct stl_positions *unplanned = &planner->unplanned_positions;
    unplanned->first += rows * unplanned->stride;
    unplanned->count -= rows;
    planner->progress.planned.sequence_number += rows;
    planner->progress.planned.position = unplanned->first;
    if (unplanned->count)
        return;
    planner->batches_planned++;
    planner->batches_planned_in_epoch++;
    select_next_batch(planner);
}

/* The span planner sees to the reads of spanned tracks. */
static bool may_need_reads(const struct stl_planner *planner, size_t track)
{
    if (planner->config->tracks[track].sequences)
        return false;
    for (const struct stl_cache *cache = planner->caches[track]; cache; cache = cache->next)
        if (cache->has_every_row)
            return false;
    return true;
}

/* The most ring memory that one row takes: its id, its addresses, the lists that fill caches,
 * and whatever must be read. */
static uint64_t ring_bytes_per_row(const struct stl_planner *planner)
{
    const struct stl_config *config = planner->config;
    uint64_t bytes = stl_listed_row_bytes(config);
    for (size_t i = 0; i < config->track_count; i++) {
        if (may_need_reads(planner, i))
            bytes += stl_staged_row_bytes(&config->tracks[i]);
        for (const struct stl_cache *cache = planner->caches[i]; cache; cache = cache->next)
            if (cache->ops->describe_fill)
                bytes += config->tracks[i].piece_count * STL_FILL_BYTES_PER_UNIT;
    }
    return bytes;
}

/* A part may fill an eighth of the ring. Long parts are good, because PCIe is idle between
 * launches. But a part that may need reads must also fit the list of extents. */
static uint64_t longest_part(const struct stl_planner *planner, uint64_t row_bytes)
{
    const uint64_t rows = stl_max(planner->ring->bytes / 8 / row_bytes, 1);
    for (size_t i = 0; i < planner->config->track_count; i++)
        if (may_need_reads(planner, i))
            return stl_min(rows, planner->list_rows);
    return rows;
}

/* Cuts the rest of the batch into equal parts, and lets each cache shorten the first of them. */
static uint64_t count_rows_to_plan(struct stl_planner *planner, uint64_t row_bytes)
{
    const uint64_t longest = longest_part(planner, row_bytes);
    struct stl_positions positions = planner->unplanned_positions;
    if (positions.count > longest)
        positions.count = stl_div_up(positions.count, stl_div_up(positions.count, longest));
    for (size_t i = 0; i < planner->config->track_count; i++)
        for (struct stl_cache *cache = planner->caches[i]; cache && positions.count;
             cache = stl_cache_after(cache))
            positions.count = cache->ops->rows_ready(cache, &planner->progress, positions);
    return positions.count;
}

/* Lists an extent for each unit whose address is still 0, and returns how many there are. */
static size_t list_missing_units(const struct stl_track *track, const struct stl_lookup *lookup,
                                 struct stl_extent *extents)
{
    size_t count = 0;
    uint64_t *address = lookup->addresses;
    for (size_t i = 0; i < lookup->count; i++)
        for (uint64_t piece = 0; piece < track->piece_count; piece++, address++)
            if (!*address)
                extents[count++] =
                    stl_track_extent(track, lookup->rows[i] * track->piece_count + piece, address);
    return count;
}

/* Marks the units of the rows that lie in another part of their field, so that the caches and the
 * kernel pass over them. Returns their number. */
static size_t mark_absent_rows(const struct stl_lookup *lookup, uint64_t pieces)
{
    size_t absent = 0;
    for (size_t i = 0; i < lookup->count; i++)
        for (uint64_t piece = 0; lookup->rows[i] == STL_NO_ROW && piece < pieces; piece++, absent++)
            lookup->addresses[i * pieces + piece] = STL_NO_PIECE;
    return absent;
}

/* Notes that a cache had some units of one of the part's tracks. */
static void count_found(const struct stl_planner *planner, struct stl_part *part, size_t track,
                        const struct stl_cache *cache, uint64_t units)
{
    const uint64_t pieces = stl_max(planner->config->tracks[track].piece_count, 1);
    if (planner->is_counted[track])
        part->rows_from[cache->origin] += units / pieces;
}

/* Turns the loader's ids in `lookup` into the track's rows, and asks its caches for them in turn.
 * Lists the units that none of them has in `extents`, and returns their number. */
static size_t look_up_rows(struct stl_planner *planner, struct stl_part *part, size_t index,
                           struct stl_lookup lookup, struct stl_extent *extents)
{
    const struct stl_track *track = &planner->config->tracks[index];
    size_t missing = lookup.count * track->piece_count;
    memset(lookup.addresses, 0, missing * sizeof *lookup.addresses);
    if (track->selection) {
        stl_selection_apply(track->selection, lookup.rows, lookup.count, planner->track_rows);
        lookup.rows = planner->track_rows;
        if (track->selection->partial)
            missing -= mark_absent_rows(&lookup, track->piece_count);
    }
    for (struct stl_cache *cache = planner->caches[index]; cache && missing; cache = cache->next) {
        const size_t found = cache->ops->lookup(cache, &lookup);
        count_found(planner, part, index, cache, found);
        part->sources[index].units_on_gpu += cache->origin == STL_FROM_GPU ? found : 0;
        missing -= found;
    }
    return missing ? list_missing_units(track, &lookup, extents) : 0;
}

/* Finds the ids and addresses of up to `list_rows` rows of the part, from its row `first` on. Lists
 * the extents that must be read, and returns their number. */
static size_t find_rows(struct stl_planner *planner, struct stl_part *part, uint64_t first,
                        struct stl_extent *extents)
{
    const struct stl_config *config = planner->config;
    struct stl_positions positions = planner->unplanned_positions;
    positions.first += first * positions.stride;
    positions.count = stl_min(part->rows - first, planner->list_rows);
    uint64_t *ids = part->ids ? part->ids + first : planner->ids;
    if (planner->has_spans)
        memcpy(ids, planner->spans.batch.ids + part->first_row + first,
               positions.count * sizeof *ids);
    else
        planner->sampler->ops->ids(planner->sampler, positions, ids);

    const struct stl_place place = {part->place.epoch, positions.first,
                                    part->place.sequence_number + first};
    size_t missing = 0;
    for (size_t i = 0; i < config->track_count; i++) {
        if (planner->found_whole[i])
            continue;
        uint64_t *addresses = (uint64_t *)(uintptr_t)part->sources[i].addresses;
        const struct stl_lookup lookup = {place, ids, positions.count,
                                          addresses + first * config->tracks[i].piece_count};
        missing += look_up_rows(planner, part, i, lookup, extents + missing);
    }
    return missing;
}

/* Asks the track's first cache for all rows of the part at once, and returns whether it had them.
 */
static bool look_up_whole_part(struct stl_planner *planner, struct stl_part *part, size_t track)
{
    struct stl_cache *cache = planner->caches[track];
    if (!cache || !part->rows || !cache->ops->lookup_all ||
        !cache->ops->lookup_all(cache, part->place, part->rows, &part->sources[track]))
        return false;
    count_found(planner, part, track, cache, part->rows);
    return true;
}

/* Places the part's lists at `memory`, and the buffer of its reads after them. A track whose rows
 * are found whole needs no list. Returns whether the part's ids are needed at all. */
static bool place_lists(struct stl_planner *planner, struct stl_part *part, uint8_t *memory)
{
    const struct stl_config *config = planner->config;
    part->sources = (struct stl_row_source *)memory;
    uint64_t *next = (uint64_t *)(part->sources + config->track_count);
    part->ids = config->options.with_index || config->decodes ? next : NULL;
    next += part->ids ? part->rows : 0;
    bool needs_ids = part->ids != NULL;
    for (size_t i = 0; i < config->track_count; i++) {
        planner->found_whole[i] =
            config->tracks[i].sequences || look_up_whole_part(planner, part, i);
        if (planner->found_whole[i])
            continue;
        part->sources[i] = (struct stl_row_source){.addresses = (uintptr_t)next};
        next += part->rows * config->tracks[i].piece_count;
        needs_ids = true;
    }
    part->reads.buffer = (uint8_t *)next;
    return needs_ids;
}

/* Lets the caches describe which of the part's rows they keep, at `memory`. Returns the end. */
static uint8_t *describe_fills(struct stl_planner *planner, struct stl_part *part, uint8_t *memory)
{
    part->fills = NULL;
    for (size_t i = 0; i < planner->config->track_count; i++)
        for (struct stl_cache *cache = planner->caches[i]; cache; cache = cache->next) {
            struct stl_cache_fill *fill =
                cache->ops->describe_fill ? cache->ops->describe_fill(cache, &memory) : NULL;
            if (fill) {
                fill->next = part->fills;
                part->fills = fill;
            }
        }
    return memory;
}

/* Lays the part out in at most `room` bytes of the ring: its lists, the buffer of its reads, and
 * the lists that fill caches. Returns the bytes that were used. */
static int64_t lay_out_part(struct stl_planner *planner, struct stl_part *part, uint8_t *memory,
                            uint64_t room, stl_error *err)
{
    uint8_t *lists_start = memory;
    size_t missing = planner->spans.missing_count;
    if (!STL_GROW(planner->extents, planner->extent_capacity,
                  missing + planner->list_rows * planner->config->row_units))
        return stl_fail_memory(err);
    if (planner->has_spans)
        lists_start = stl_span_planner_place(&planner->spans, part, memory, planner->extents);
    const bool needs_ids = place_lists(planner, part, lists_start);
    /* Only a part that needs no reads can be longer than the lists, so no extent is overwritten. */
    for (uint64_t first = 0; needs_ids && first < part->rows; first += planner->list_rows)
        missing += find_rows(planner, part, first, planner->extents + missing);

    const uint64_t lists = (uint64_t)(part->reads.buffer - memory);
    const int64_t read_bytes =
        stl_plan_reads(&part->reads, room - lists, planner->extents, missing, STL_NEAR_BYTES, err);
    if (read_bytes < 0)
        return read_bytes;
    uint8_t *end = part->reads.buffer + stl_align_up((uint64_t)read_bytes, sizeof(uint64_t));
    return describe_fills(planner, part, end) - memory;
}

/* Lists the moves of the part's spanned fields, which may leave it fewer rows. */
static int plan_spans(struct stl_planner *planner, struct stl_part *part, uint64_t room,
                      stl_error *err)
{
    int rc = planner->has_spans ? 0
                                : stl_span_planner_begin_batch(&planner->spans, planner->sampler,
                                                               planner->unplanned_positions, err);
    planner->has_spans = rc == 0;
    part->spanned_bytes = planner->spans.batch.bytes;
    return rc < 0 ? rc : stl_span_planner_list(&planner->spans, part, room, err);
}

int stl_plan_part(struct stl_planner *planner, struct stl_part *part, stl_error *err)
{
    if (!planner->has_batch)
        select_next_batch(planner);
    if (!planner->has_batch || is_too_far_ahead(planner))
        return 0;
    const uint64_t row_bytes = ring_bytes_per_row(planner);
    const uint64_t rows = count_rows_to_plan(planner, row_bytes);
    if (!rows && planner->unplanned_positions.count) /* an empty batch is one part of no rows */
        return 0;
    const struct stl_config *config = planner->config;
    uint64_t room =
        rows * row_bytes + stl_part_overhead_bytes(config) + stl_span_overhead_bytes(config);
    /* The moves of spanned fields may fill another eighth of the ring. */
    const uint64_t ring_bytes = planner->ring->bytes;
    const uint64_t span_room =
        config->spanned_count ? stl_min(ring_bytes / 8, stl_sub_capped(ring_bytes, room)) : 0;
    room += span_room;
    uint8_t *memory = stl_ring_reserve(planner->ring, room);
    if (!memory)
        return 0;

    part->place = planner->progress.planned;
    part->position_stride = planner->unplanned_positions.stride;
    part->random_key = planner->random_key;
    part->batch_rows = planner->batch_rows;
    part->first_row = planner->batch_rows - planner->unplanned_positions.count;
    part->rows = rows;
    part->reads.batch = planner->batches_planned;
    part->span_job_count = 0;
    memset(part->rows_from, 0, sizeof part->rows_from);
    const int rc = config->spanned_count ? plan_spans(planner, part, span_room, err) : 0;
    if (rc < 0)
        return rc;
    const int64_t used = lay_out_part(planner, part, memory, room - STL_RING_ALIGNMENT, err);
    if (used < 0)
        return (int)used;
    part->ring_mark = stl_ring_take(planner->ring, (uint64_t)used);
    advance(planner, part->rows);
    return 1;
}
