/* The id map that consists of segments: for slices, concatenations and windows with boundaries. */
#include <stdlib.h>

#include "array/id_map.h"
#include "base/math.h"
#include "base/starts.h"

#define CHUNK 1024
#define END_OF_GROUP UINT16_MAX
#define GROUPS 256

struct segmented {
    struct stl_id_map map;
    struct stl_starts starts; /* the first id of each segment */
    bool has_inner;           /* some segment has an inner map */
    size_t count;
    struct stl_id_segment segments[];
};

/* Takes ids that belong to segments with inner maps through those maps. Ids of one segment go in
 * one call, which is much quicker than a call for each. To collect them, ids are put on linked
 * lists by their segment number modulo GROUPS. */
static void apply_inner_maps(const struct segmented *segmented, uint64_t *ids,
                             const size_t *segment_of, size_t count)
{
    uint16_t heads[GROUPS], next[CHUNK], places[CHUNK];
    uint64_t values[CHUNK];
    const size_t groups = stl_min(segmented->count, GROUPS);
    for (size_t group = 0; group < groups; group++)
        heads[group] = END_OF_GROUP;
    for (size_t i = 0; i < count; i++) {
        next[i] = heads[segment_of[i] % GROUPS];
        heads[segment_of[i] % GROUPS] = (uint16_t)i;
    }
    for (size_t group = 0; group < groups; group++)
        for (uint16_t at = heads[group]; at != END_OF_GROUP;) {
            const size_t index = segment_of[at];
            const struct stl_id_segment *segment = &segmented->segments[index];
            size_t length = 0;
            for (; at != END_OF_GROUP && segment_of[at] == index; at = next[at]) {
                places[length] = at;
                values[length++] = ids[at];
            }
            if (segment->inner)
                stl_id_map_apply(segment->inner, values, length);
            for (size_t i = 0; i < length; i++)
                ids[places[i]] = segment->base + values[i];
        }
}

static void apply_one_segment(const struct stl_id_segment *segment, uint64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ids[i] = segment->start + ids[i] * segment->step;
    if (!segment->inner)
        return;
    stl_id_map_apply(segment->inner, ids, count);
    for (size_t i = 0; i < count; i++)
        ids[i] += segment->base;
}

static void apply_segments(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    const struct segmented *segmented = (const struct segmented *)map;
    if (segmented->count == 1) {
        apply_one_segment(segmented->segments, ids, count);
        return;
    }
    size_t segment_of[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK, ids += CHUNK) {
        const size_t length = stl_min(count - done, CHUNK);
        for (size_t i = 0; i < length; i++) {
            const size_t index = segment_of[i] = stl_starts_find(&segmented->starts, ids[i]);
            const struct stl_id_segment *segment = &segmented->segments[index];
            ids[i] = segment->start + (ids[i] - segmented->starts.values[index]) * segment->step;
        }
        if (segmented->has_inner)
            apply_inner_maps(segmented, ids, segment_of, length);
    }
}

/* About how far apart the rows of a segment's neighbouring ids are. */
static double segment_spacing(const struct stl_id_segment *segment)
{
    return (double)segment->step * (segment->inner ? segment->inner->spacing : 1);
}

/* Covers the ids of a segment that are counted from its beginning: as one range, with all that lies
 * between them, if they are close enough, and else one by one. */
static void cover_segment(const struct stl_id_segment *segment, struct stl_range ids, uint64_t base,
                          struct stl_range_list *rows)
{
    const bool as_one =
        segment->step == 1 || stl_spacing_is_within(segment_spacing(segment), rows->gap);
    struct stl_range range = {segment->start + ids.first * segment->step,
                              as_one ? (ids.count - 1) * segment->step + 1 : 1};
    for (uint64_t left = as_one ? 1 : ids.count; left; left--, range.first += segment->step)
        if (segment->inner)
            segment->inner->ops->cover(segment->inner, range, base + segment->base, rows);
        else
            stl_range_list_add(rows, base + range.first, range.count);
}

static void cover_segments(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                           struct stl_range_list *rows)
{
    const struct segmented *segmented = (const struct segmented *)map;
    for (size_t index = stl_starts_find(&segmented->starts, ids.first); ids.count; index++) {
        const struct stl_id_segment *segment = &segmented->segments[index];
        const uint64_t first = ids.first - segmented->starts.values[index];
        const uint64_t count = stl_min(ids.count, segment->count - first);
        cover_segment(segment, (struct stl_range){first, count}, base, rows);
        ids.first += count;
        ids.count -= count;
    }
}

static bool segments_equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    const struct segmented *left = (const struct segmented *)a;
    const struct segmented *right = (const struct segmented *)b;
    if (left->count != right->count)
        return false;
    for (size_t i = 0; i < left->count; i++) {
        const struct stl_id_segment *x = &left->segments[i], *y = &right->segments[i];
        if (x->count != y->count || x->start != y->start || x->step != y->step ||
            x->base != y->base || !stl_id_map_equal(x->inner, y->inner))
            return false;
    }
    return true;
}

static void clear_segments(struct stl_id_map *map)
{
    struct segmented *segmented = (struct segmented *)map;
    for (size_t i = 0; i < segmented->count; i++)
        stl_id_map_release(segmented->segments[i].inner);
    stl_starts_clear(&segmented->starts);
}

static const struct stl_id_map_ops ops = {apply_segments, cover_segments, segments_equal,
                                          clear_segments};

/* Adds a segment, and updates the map's count, spacing, step and depth. */
static void append_segment(struct segmented *segmented, struct stl_id_segment segment)
{
    struct stl_id_map *map = &segmented->map;
    const struct stl_id_map *inner = stl_id_map_retain(segment.inner);
    segmented->segments[segmented->count++] = segment;
    segmented->has_inner |= inner != NULL;
    map->count += segment.count;
    if (segment_spacing(&segment) > map->spacing)
        map->spacing = stl_limit_spacing(segment_spacing(&segment));
    map->step = stl_max(map->step, stl_mul_capped(segment.step, inner ? inner->step : 1));
    map->depth = (uint32_t)stl_max(map->depth, inner ? inner->depth + 1 : 1);
}

struct stl_id_map *stl_id_map_from_segments(const struct stl_id_segment *segments, size_t count)
{
    struct segmented *segmented =
        stl_id_map_allocate(sizeof *segmented + count * sizeof *segments, &ops, 0);
    if (!segmented)
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (segments[i].count)
            append_segment(segmented, segments[i]);
    if (!stl_starts_init(&segmented->starts, &segmented->segments->count, sizeof *segments,
                         segmented->count)) {
        stl_id_map_release(&segmented->map);
        return NULL;
    }
    return &segmented->map;
}

size_t stl_id_map_segment_count(const struct stl_id_map *map)
{
    return map->ops == &ops ? ((const struct segmented *)map)->count : 1;
}

struct stl_id_segment stl_id_map_segment(struct stl_id_map *map, size_t index)
{
    if (map->ops == &ops)
        return ((const struct segmented *)map)->segments[index];
    return (struct stl_id_segment){.count = map->count, .step = 1, .inner = map};
}

struct stl_range stl_id_map_range_from(const struct stl_id_map *map, uint64_t id)
{
    const struct segmented *segmented = (const struct segmented *)map;
    const size_t index = stl_starts_find(&segmented->starts, id);
    const uint64_t before = id - segmented->starts.values[index];
    return (struct stl_range){segmented->segments[index].start + before,
                              segmented->segments[index].count - before};
}

struct stl_id_map *stl_id_map_slice(struct stl_id_map *map, uint64_t start, uint64_t count,
                                    uint64_t step)
{
    const size_t segment_count = stl_id_map_segment_count(map);
    struct stl_id_segment *kept = calloc(segment_count + 1, sizeof *kept);
    if (!kept)
        return NULL;
    size_t kept_count = 0;
    /* `start` counts from the beginning of the segment in hand. */
    for (size_t i = 0; i < segment_count && count; i++) {
        struct stl_id_segment segment = stl_id_map_segment(map, i);
        const uint64_t length = segment.count;
        segment.count = stl_min(count, stl_div_up(stl_sub_capped(length, start), step));
        if (segment.count) {
            segment.continues = segment.continues && kept_count;
            segment.start += start * segment.step;
            segment.step = stl_mul_capped(segment.step, step);
            kept[kept_count++] = segment;
        }
        start = start + segment.count * step - length;
        count -= segment.count;
    }
    struct stl_id_map *sliced = stl_id_map_from_segments(kept, kept_count);
    free(kept);
    return sliced;
}
