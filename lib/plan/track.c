#include "plan/track.h"

#include <stdlib.h>

#include "base/error.h"

static uint64_t distance(int64_t stride)
{
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}

/* Describes a track for one field alone. */
static void shape_track(struct stl_track *track, const stl_array *array, struct stl_pattern *within)
{
    const struct stl_pattern *elements = &array->elements;
    uint64_t span = array->stored_bytes;
    uint64_t count = 1;
    for (uint32_t i = elements->depth; i-- > 0;) {
        const struct stl_dim dim = elements->dims[i];
        if (distance(dim.stride) > span + STL_NEAR_BYTES)
            break;
        span += (dim.count - 1) * distance(dim.stride);
        count *= dim.count;
    }
    *track = (struct stl_track){.array = array, .span = span, .alignment = 1};
    track->group_count = stl_pattern_count(&array->row_map.group);
    stl_pattern_split(elements, count, &track->pieces, within);
    track->piece_count = stl_pattern_count(&track->pieces);
    int64_t high;
    stl_pattern_bounds(within, &track->low, &high);
}

/* Whether every row of `b` lies the same distance, `*origin`, from that row of `a`. */
static bool runs_alongside(const stl_array *a, const stl_array *b, int64_t *origin)
{
    if (a->shard_count != b->shard_count || a->row_map.step != b->row_map.step ||
        a->row_map.stride != b->row_map.stride ||
        !stl_pattern_equal(&a->row_map.group, &b->row_map.group))
        return false;
    *origin = (int64_t)(b->shards[0].base - a->shards[0].base);
    for (size_t i = 0; i < a->shard_count; i++) {
        const struct stl_shard *x = &a->shards[i];
        const struct stl_shard *y = &b->shards[i];
        if (stl_source_compare(x->source, y->source) != 0 || x->rows != y->rows ||
            x->skip != y->skip || x->type->swapped != y->type->swapped ||
            (int64_t)(y->base - x->base) != *origin)
            return false;
    }
    return true;
}

static bool absorb(struct stl_track *track, const struct stl_track *other, int64_t *origin)
{
    if (!stl_pattern_equal(&track->pieces, &other->pieces) ||
        !runs_alongside(track->array, other->array, origin))
        return false;
    const int64_t other_low = *origin + other->low;
    const int64_t low = track->low < other_low ? track->low : other_low;
    const uint64_t span = stl_max((uint64_t)(track->low - low) + track->span,
                                  (uint64_t)(other_low - low) + other->span);
    if (span > track->span + other->span + STL_NEAR_BYTES)
        return false;
    track->low = low;
    track->span = span;
    return true;
}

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

int stl_tracks_build(stl_array *const *fields, size_t count, struct stl_track *tracks,
                     size_t *track_count, struct stl_field_layout *layouts, stl_error *err)
{
    int rc = 0;
    *track_count = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        struct stl_field_layout *layout = &layouts[i];
        if (!stl_array_row_bytes(fields[i])) {
            layout->track = SIZE_MAX;
            continue;
        }
        struct stl_track alone;
        shape_track(&alone, fields[i], &layout->within);
        while (layout->track < *track_count &&
               !absorb(&tracks[layout->track], &alone, &layout->origin))
            layout->track++;
        if (layout->track == *track_count) {
            layout->origin = 0;
            tracks[(*track_count)++] = alone;
            rc = index_shards(&tracks[layout->track], err);
        }
    }
    return rc;
}

void stl_track_clear(struct stl_track *track)
{
    free(track->first_rows);
    free(track->files);
}

void stl_track_bind(struct stl_track *track, const struct stl_files *files)
{
    track->alignment = 1;
    for (size_t i = 0; i < track->array->shard_count; i++) {
        track->files[i] = stl_files_find(files, track->array->shards[i].source);
        track->alignment = stl_max(track->alignment, track->files[i]->alignment);
    }
}

static size_t shard_of(const struct stl_track *track, uint64_t row)
{
    size_t shard = 0;
    for (size_t count = track->array->shard_count; count > 1; count -= count / 2)
        if (track->first_rows[shard + count / 2] <= row)
            shard += count / 2;
    return shard;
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
    return (struct stl_extent){track->files[index], offset + (uint64_t)shift, track->span, address};
}

/* The digit along which rows follow each other closely: of count 1 if there is none, and of count 0
 * if it runs through a whole shard. */
static struct stl_dim run_digit(const struct stl_track *track)
{
    const struct stl_row_map *map = &track->array->row_map;
    struct stl_dim digit = {0, (int64_t)map->stride};
    if (map->group.depth)
        digit = map->group.dims[map->group.depth - 1];
    if (track->piece_count > 1 || map->step > 1 || digit.stride < 0 ||
        (uint64_t)digit.stride > track->span + STL_NEAR_BYTES)
        return (struct stl_dim){1, 0};
    return digit;
}

uint64_t stl_track_run_stride(const struct stl_track *track)
{
    return (uint64_t)run_digit(track).stride;
}

uint64_t stl_track_run_length(const struct stl_track *track, uint64_t unit)
{
    const uint64_t count = run_digit(track).count;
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
    const struct stl_dim digit = run_digit(track);
    const uint64_t units = rows * track->piece_count;
    const double share = (double)rows / (double)stl_max(track->array->shape[0], 1);
    const uint64_t shards = (uint64_t)(share * (double)track->array->shard_count) + 1;
    const uint64_t runs = stl_min(units, ranges + shards + (digit.count ? units / digit.count : 0));
    const uint64_t run_bytes = stl_extent_bound(track->span, track->alignment, per_run);
    return stl_add_capped(stl_mul_capped(runs, run_bytes),
                          stl_mul_capped(units - runs, (uint64_t)digit.stride));
}
