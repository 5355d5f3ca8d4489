#include "array/track.h"

#include <stdlib.h>

#include "base/error.h"

static uint64_t magnitude(int64_t stride)
{
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}

/* Whether the digits of a pattern from `first` on place elements of `element_bytes` without a large
 * gap anywhere. If so, writes the bytes that they span. The digits may be taken in any
 * order, because a transposed row is as compact as the stored one. */
static bool is_compact(const struct stl_pattern *pattern, uint32_t first, uint64_t element_bytes,
                       uint64_t *span)
{
    bool taken[STL_MAX_DEPTH] = {false};
    *span = element_bytes;
    for (uint32_t left = pattern->depth - first; left; left--) {
        uint32_t next = first;
        while (next < pattern->depth &&
               (taken[next] || magnitude(pattern->dims[next].stride) > *span + STL_NEAR_BYTES))
            next++;
        if (next == pattern->depth)
            return false;
        taken[next] = true;
        *span += (pattern->dims[next].count - 1) * magnitude(pattern->dims[next].stride);
    }
    return true;
}

/* Describes a track for one plain array alone. A piece is as many of the innermost digits as are
 * compact, and `within` gets those digits. */
static void describe_track(struct stl_track *track, const stl_array *array,
                           struct stl_pattern *within)
{
    const struct stl_pattern *elements = &array->elements;
    uint64_t span, count = 1;
    uint32_t first = 0;
    while (!is_compact(elements, first, array->stored_bytes, &span))
        first++;
    for (uint32_t i = first; i < elements->depth; i++)
        count *= elements->dims[i].count;
    *track = (struct stl_track){.array = array, .piece_bytes = span, .alignment = 1};
    track->group_count = stl_pattern_count(&array->row_map.group);
    stl_pattern_split(elements, count, &track->pieces, within);
    track->piece_count = stl_pattern_count(&track->pieces);
    int64_t high;
    stl_pattern_bounds(within, &track->low, &high);
}

/* The length and the stride of the track's runs. A count of 0 means that a run goes on to the end
 * of its shard, and a count of 1 that the units are too far apart or too irregular to form runs. */
static struct stl_dim run_shape(const struct stl_track *track)
{
    const struct stl_row_map *map = &track->array->row_map;
    struct stl_dim run = {0, (int64_t)map->stride};
    if (map->group.depth)
        run = map->group.dims[map->group.depth - 1];
    if (track->piece_count > 1 || map->step > 1 || run.stride < 0 ||
        (uint64_t)run.stride > track->piece_bytes + STL_NEAR_BYTES)
        return (struct stl_dim){1, 0};
    return run;
}

/* Widens `track` so that it also holds the bytes of `other`, if the two lie close together in every
 * row. Writes the distance between their arrays to `*origin`. */
static bool merge_tracks(struct stl_track *track, const struct stl_track *other, int64_t *origin)
{
    if (!track->sequences != !other->sequences ||
        !stl_pattern_equal(&track->pieces, &other->pieces) ||
        !stl_selection_equal(track->selection, other->selection) ||
        !stl_array_runs_alongside(track->array, other->array, origin))
        return false;
    const int64_t other_low = *origin + other->low;
    const int64_t low = track->low < other_low ? track->low : other_low;
    const uint64_t span = stl_max((uint64_t)(track->low - low) + track->piece_bytes,
                                  (uint64_t)(other_low - low) + other->piece_bytes);
    if (span > track->piece_bytes + other->piece_bytes + STL_NEAR_BYTES)
        return false;
    track->low = low;
    track->piece_bytes = span;
    return true;
}

/* Lists the first row of each shard, and makes room for the shards' files. */
static int index_shards(struct stl_track *track, stl_error *err)
{
    const stl_array *array = track->array;
    if (stl_mul_capped(array->shape[0], track->piece_count) > INT64_MAX)
        return stl_fail_value(err, "the view of shape %s has too many separate pieces",
                              SHAPE(array->shape, array->rank));
    track->first_rows = calloc(array->shard_count + 1, sizeof *track->first_rows);
    track->files = calloc(array->shard_count, sizeof(struct stl_file *));
    if (!track->first_rows || !track->files)
        return stl_fail_memory(err);
    for (size_t i = 0; i < array->shard_count; i++)
        track->first_rows[i + 1] = track->first_rows[i] + array->shards[i].rows;
    return 0;
}

/* Finds the track for an output, or adds one to the list. `selection` may be NULL, and is copied.
 */
static int assign_track(struct stl_output *output, const stl_array *field,
                        struct stl_selection *selection, struct stl_track *tracks, size_t *count,
                        stl_error *err)
{
    struct stl_track alone;
    describe_track(&alone, output->array, &output->within);
    alone.selection = selection;
    alone.sequences = field->sequences;
    alone.items = (struct stl_row_items){1, 1};
    for (output->track = 0; output->track < *count; output->track++)
        if (merge_tracks(&tracks[output->track], &alone, &output->origin))
            return 0;

    output->origin = 0;
    if (selection) {
        if (!(alone.selection = malloc(sizeof *selection)))
            return stl_fail_memory(err);
        *alone.selection = *selection;
    }
    tracks[(*count)++] = alone;
    return index_shards(&tracks[output->track], err);
}

static bool has_stored_bytes(const stl_array *field)
{
    if (!field->sequences)
        return stl_array_row_bytes(field) != 0;
    return field->shape[0] && !field->form.companion && field->values->shape[0] &&
           stl_array_row_bytes(field->values);
}

/* Works out what depends on all the fields that use a track. The tracks of one field's parts follow
 * each other, and share one sample. */
static int finish_tracks(struct stl_track *tracks, size_t count, stl_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        struct stl_track *track = &tracks[i];
        track->run_stride = (uint64_t)run_shape(track).stride;
        if (track->sequences && i && track->sequences == track[-1].sequences)
            track->items = track[-1].items;
        else if (track->sequences)
            rc = stl_sample_row_items(track->sequences->reach, &track->items, err);
    }
    return rc;
}

int stl_tracks_build(stl_array *const *fields, size_t count, struct stl_track **tracks,
                     size_t *track_count, struct stl_output **outputs, size_t *output_count,
                     stl_error *err)
{
    size_t parts = 0;
    for (size_t i = 0; i < count; i++)
        parts += stl_array_part_count(fields[i]);
    *track_count = *output_count = 0;
    *tracks = calloc(parts + 1, sizeof **tracks);
    *outputs = calloc(parts + 1, sizeof **outputs);
    int rc = *tracks && *outputs ? 0 : stl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const stl_array *field = fields[i];
        const size_t field_parts = has_stored_bytes(field) ? stl_array_part_count(field) : 0;
        struct stl_selection selection = {.map = field->sequences ? field->item_map : field->map,
                                          .partial = field_parts > 1};
        for (size_t k = 0; k < field_parts && rc == 0; k++) {
            struct stl_output *output = &(*outputs)[(*output_count)++];
            *output = (struct stl_output){.field = i,
                                          .array = stl_array_part(field, k),
                                          .row_bytes = stl_array_row_bytes(field)};
            selection.part.first += selection.part.count;
            selection.part.count = output->array->shape[0];
            rc = assign_track(output, field, selection.map ? &selection : NULL, *tracks,
                              track_count, err);
        }
    }
    return rc < 0 ? rc : finish_tracks(*tracks, *track_count, err);
}

void stl_tracks_destroy(struct stl_track *tracks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(tracks[i].selection);
        free(tracks[i].first_rows);
        free(tracks[i].files);
    }
    free(tracks);
}

void stl_track_bind(struct stl_track *track, const struct stl_files *files)
{
    track->alignment = 1;
    for (size_t i = 0; i < track->array->shard_count; i++) {
        track->files[i] = stl_files_find(files, track->array->shards[i].source);
        track->alignment = stl_max(track->alignment, track->files[i]->alignment);
    }
}

/* Finds the shard that holds a row, by a binary search. Empty shards are passed over. */
static size_t shard_of(const struct stl_track *track, uint64_t row)
{
    size_t shard = 0;
    for (size_t count = track->array->shard_count; count > 1; count -= count / 2)
        if (track->first_rows[shard + count / 2] <= row)
            shard += count / 2;
    return shard;
}

const struct stl_source *stl_track_source(const struct stl_track *track, uint64_t row,
                                          uint64_t *offset)
{
    const size_t index = shard_of(track, row);
    const struct stl_shard *shard = &track->array->shards[index];
    *offset = stl_row_offset(&track->array->row_map, track->group_count, shard,
                             row - track->first_rows[index]);
    return shard->source;
}

struct stl_extent stl_track_extent(const struct stl_track *track, uint64_t unit, uint64_t *address)
{
    uint64_t row = unit;
    int64_t shift = track->low;
    if (track->piece_count > 1) {
        row = unit / track->piece_count;
        shift += stl_pattern_offset(&track->pieces, unit % track->piece_count);
    }
    const size_t index = shard_of(track, row);
    const struct stl_shard *shard = &track->array->shards[index];
    const uint64_t offset = stl_row_offset(&track->array->row_map, track->group_count, shard,
                                           row - track->first_rows[index]);
    *address = shard->type->swapped ? STL_ADDRESS_SWAPPED : 0;
    return (struct stl_extent){track->files[index], offset + (uint64_t)shift, track->piece_bytes,
                               address};
}

/* For a spanned track, a gap is joined if it costs less than aligning one more run would. So no
 * choice of items takes more memory than all of them. */
uint64_t stl_track_gap_rows(const struct stl_track *track)
{
    const uint64_t bytes = stl_max(STL_NEAR_BYTES, track->sequences ? 2 * track->alignment : 0);
    const uint64_t stride = track->run_stride;
    return stride ? stl_sub_capped(stl_add_capped(bytes, track->piece_bytes) / stride, 1) : 0;
}

uint64_t stl_track_run_length(const struct stl_track *track, uint64_t unit)
{
    const uint64_t count = run_shape(track).count;
    if (count == 1)
        return 1;
    const size_t shard = shard_of(track, unit);
    const uint64_t in_shard = track->first_rows[shard + 1] - unit;
    const uint64_t index = track->array->shards[shard].skip + unit - track->first_rows[shard];
    return count ? stl_min(in_shard, count - index % count) : in_shard;
}

uint64_t stl_track_footprint(const struct stl_track *track, uint64_t rows, uint64_t ranges,
                             uint64_t per_run)
{
    const struct stl_dim run = run_shape(track);
    const uint64_t units = rows * track->piece_count;
    const double share = (double)rows / (double)stl_max(track->array->shape[0], 1);
    const uint64_t shards = (uint64_t)(share * (double)track->array->shard_count) + 1;
    const uint64_t runs = stl_min(units, ranges + shards + (run.count ? units / run.count : 0));
    const uint64_t run_bytes = stl_extent_bound(track->piece_bytes, track->alignment, per_run);
    return stl_add_capped(stl_mul_capped(runs, run_bytes),
                          stl_mul_capped(units - runs, (uint64_t)run.stride));
}
