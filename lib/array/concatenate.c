/* Joins arrays along the row axis.
 *
 * The parts of all the arrays are sorted into groups that differ only in their shards, and each
 * group becomes one part of the result. A loader needs a gather and a cache for each part, so a
 * thousand arrays of one kind cost it no more than one. */
#include <stdlib.h>
#include <string.h>

#include "array/image.h"
#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"

/* Subsets of one array have equal parts, which are stored once. They are looked for among this many
 * preceding parts, so that the time does not grow with the square of the count. */
#define RECENT_PARTS 256

struct group {
    const stl_array *model; /* the first part in it */
    size_t shard_count;
    uint64_t rows;
    uint64_t first_row; /* counted through all groups */
};

/* Where one part of one of the arrays goes. */
struct placement {
    const stl_array *part;
    size_t group;
    uint64_t row_in_group;
    bool repeated; /* an earlier part has the same rows, and this one shares its place */
};

struct concatenation {
    struct group *groups;
    size_t group_count;
    struct placement *placements; /* for the parts of the arrays that have rows, in order */
    size_t placement_count;
    struct stl_id_segment *segments; /* each holds a reference to its inner map */
    size_t segment_count;
};

static int check_match(const stl_array *first, const stl_array *array, size_t index, stl_error *err)
{
    const char *name = stl_array_name(array), *first_name = stl_array_name(first);
    if (array->rank != first->rank ||
        memcmp(array->shape + 1, first->shape + 1, (first->rank - 1) * sizeof *first->shape) != 0)
        return stl_fail_value(err,
                              "the arrays differ in row shape: array %zu (from %s) has %s, but "
                              "array 0 (from %s) has %s",
                              index, QUOTED(name), SHAPE(array->shape + 1, array->rank - 1),
                              QUOTED(first_name), SHAPE(first->shape + 1, first->rank - 1));
    const stl_dtype dtype = stl_array_dtype(array), first_dtype = stl_array_dtype(first);
    if (dtype != first_dtype)
        return stl_fail_value(err,
                              "the arrays differ in dtype: array %zu (from %s) has %s, but array 0 "
                              "(from %s) has %s; convert one with astype",
                              index, QUOTED(name), stl_dtype_name(dtype), QUOTED(first_name),
                              stl_dtype_name(first_dtype));
    if (!stl_dtype_is_loadable(dtype) &&
        !stl_type_same_layout(stl_array_part(array, 0)->shards[0].type,
                              stl_array_part(first, 0)->shards[0].type))
        return stl_fail_value(err,
                              "the items of array %zu (from %s) are laid out unlike those of array "
                              "0 (from %s): pick a field of each first",
                              index, QUOTED(name), QUOTED(first_name));
    return 0;
}

static int check_arrays(stl_array *const *arrays, size_t count, stl_error *err)
{
    if (!arrays || !count)
        return stl_fail_value(err, "there are no arrays to concatenate");
    uint64_t rows = 0, stored_rows = 0;
    for (size_t i = 0; i < count; i++) {
        int rc = arrays[i] ? check_match(arrays[0], arrays[i], i, err)
                           : stl_fail_value(err, "array %zu is NULL", i);
        if (rc < 0)
            return rc;
        rows = stl_add_capped(rows, arrays[i]->shape[0]);
        for (size_t k = 0; k < stl_array_part_count(arrays[i]); k++)
            stored_rows = stl_add_capped(stored_rows, stl_array_part(arrays[i], k)->shape[0]);
    }
    if (stl_max(rows, stored_rows) > INT64_MAX)
        return stl_fail_value(err, "the %zu arrays have too many rows in all", count);
    return 0;
}

static bool conversions_equal(const struct stl_conversion *a, const struct stl_conversion *b)
{
    return a->kind == b->kind && a->dtype == b->dtype && a->scale == b->scale &&
           a->first_channel == b->first_channel && stl_pattern_equal(&a->channels, &b->channels) &&
           a->table_count == b->table_count &&
           // NOLINTNEXTLINE(*suspicious-memory-comparison): the bits must be equal
           (!a->table || memcmp(a->table, b->table, a->table_count * sizeof *a->table) == 0);
}

/* Rows in memory are kept apart from rows in files, because a loader uses the first where they are
 * and reads the second into a cache. */
bool stl_arrays_differ_only_in_shards(const stl_array *a, const stl_array *b)
{
    if (a->stored_dtype != b->stored_dtype || a->stored_bytes != b->stored_bytes ||
        a->conversion_count != b->conversion_count ||
        !stl_row_map_equal(&a->row_map, &b->row_map) ||
        !stl_pattern_equal(&a->elements, &b->elements) ||
        stl_source_in_memory(a->shards[0].source) != stl_source_in_memory(b->shards[0].source))
        return false;
    for (uint32_t i = 0; i < a->conversion_count; i++)
        if (!conversions_equal(&a->conversions[i], &b->conversions[i]))
            return false;
    return true;
}

static bool has_same_shards(const stl_array *a, const stl_array *b)
{
    int64_t distance;
    return stl_array_runs_alongside(a, b, &distance) && distance == 0;
}

/* Puts a part into the group of its kind. If its array is a subset, it may share an earlier place.
 */
static void place_part(struct concatenation *all, const stl_array *part, bool is_subset)
{
    size_t index = 0;
    while (index < all->group_count &&
           !stl_arrays_differ_only_in_shards(all->groups[index].model, part))
        index++;
    struct group *group = &all->groups[index];
    if (index == all->group_count)
        all->groups[all->group_count++].model = part;

    struct placement placement = {part, index, group->rows, false};
    const size_t recent = is_subset ? stl_min(all->placement_count, RECENT_PARTS) : 0;
    for (size_t back = 1; back <= recent && !placement.repeated; back++) {
        const struct placement *earlier = &all->placements[all->placement_count - back];
        if (earlier->group == index && has_same_shards(earlier->part, part))
            placement = (struct placement){part, index, earlier->row_in_group, true};
    }
    if (!placement.repeated) {
        group->shard_count += part->shard_count;
        group->rows += part->shape[0];
    }
    all->placements[all->placement_count++] = placement;
}

/* The row at which a part begins, counted through all the groups. */
static uint64_t new_first_row(const struct concatenation *all, const struct placement *placement)
{
    return all->groups[placement->group].first_row + placement->row_in_group;
}

/* Adds a segment that lies in one part, or extends the last one if it goes on in the same group.
 * Segments that continue each other stay apart from the rest, since windows cross all of them. */
static void add_direct_segment(struct concatenation *all, struct stl_id_segment segment,
                               bool is_continued, const struct placement *placement)
{
    const bool begins_group = !placement->row_in_group && !segment.start;
    segment.start += new_first_row(all, placement);
    struct stl_id_segment *last =
        all->segment_count ? &all->segments[all->segment_count - 1] : NULL;
    if (last && !last->inner && last->step == 1 && segment.step == 1 && !begins_group &&
        !last->continues && !segment.continues && !is_continued &&
        last->start + last->count == segment.start)
        last->count += segment.count;
    else
        all->segments[all->segment_count++] = segment;
}

/* A map from the rows of an array's parts, from `base` on, to the rows of the groups. */
static struct stl_id_map *map_to_groups(const struct concatenation *all,
                                        const struct placement *placements, size_t count,
                                        uint64_t base)
{
    struct stl_id_segment *moves = calloc(count, sizeof *moves);
    if (!moves)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        const uint64_t rows = placements[i].part->shape[0], skipped = stl_min(base, rows);
        moves[i] = (struct stl_id_segment){.count = rows - skipped,
                                           .start = new_first_row(all, &placements[i]) + skipped,
                                           .step = 1};
        base -= skipped;
    }
    struct stl_id_map *map = stl_id_map_from_segments(moves, count);
    free(moves);
    return map;
}

/* Adds a segment whose inner map may lead to any of `count` parts. Returns false if memory runs
 * out. */
static bool add_indirect_segment(struct concatenation *all, struct stl_id_segment segment,
                                 const struct placement *placements, size_t count)
{
    if (count == 1) {
        segment.base += new_first_row(all, placements);
        stl_id_map_retain(segment.inner);
    } else {
        struct stl_id_map *moves = map_to_groups(all, placements, count, segment.base);
        segment.inner = moves ? stl_id_map_chain(segment.inner, moves) : NULL;
        segment.base = 0;
        stl_id_map_release(moves);
    }
    all->segments[all->segment_count++] = segment;
    return segment.inner != NULL;
}

/* Adds the ids of one array, whose parts have the given placements. Returns false if memory runs
 * out. */
static bool add_segments(struct concatenation *all, const stl_array *array,
                         const struct placement *placements)
{
    if (!array->map) {
        add_direct_segment(all, (struct stl_id_segment){.count = array->shape[0], .step = 1}, false,
                           placements);
        return true;
    }
    const size_t count = stl_id_map_segment_count(array->map);
    for (size_t i = 0; i < count; i++) {
        struct stl_id_segment segment = stl_id_map_segment(array->map, i);
        if (!segment.inner) {
            const bool is_continued =
                i + 1 < count && stl_id_map_segment(array->map, i + 1).continues;
            const size_t part = stl_array_find_part(array, &segment.start);
            add_direct_segment(all, segment, is_continued, &placements[part]);
        } else if (!add_indirect_segment(all, segment, placements, array->part_count)) {
            return false;
        }
    }
    return true;
}

/* Makes one plain array of each group. An entry stays NULL if memory runs out. */
static stl_array **merge_groups(const struct concatenation *all)
{
    stl_array **parts = calloc(all->group_count + 1, sizeof(stl_array *));
    for (size_t i = 0; parts && i < all->group_count; i++) {
        parts[i] = stl_array_copy_without_shards(all->groups[i].model, all->groups[i].shard_count);
        if (parts[i])
            parts[i]->shape[0] = all->groups[i].rows;
    }
    for (size_t i = 0; parts && i < all->placement_count; i++) {
        const struct placement *placement = &all->placements[i];
        if (parts[placement->group] && !placement->repeated)
            stl_array_append_shards(parts[placement->group], placement->part);
    }
    return parts;
}

/* Places every part in a group, lays the groups end to end, and then maps each array's ids to them.
 */
static int join_arrays(stl_array **out, struct concatenation *all, stl_array *const *arrays,
                       size_t count, stl_error *err)
{
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; arrays[i]->shape[0] && k < stl_array_part_count(arrays[i]); k++)
            place_part(all, stl_array_part(arrays[i], k), arrays[i]->map != NULL);
    if (!all->group_count)
        return stl_array_slice(out, arrays[0], 0, 0, 0, 1, err);
    for (size_t i = 1; i < all->group_count; i++)
        all->groups[i].first_row = all->groups[i - 1].first_row + all->groups[i - 1].rows;

    const struct placement *placements = all->placements;
    for (size_t i = 0; i < count; i++) {
        if (!arrays[i]->shape[0])
            continue;
        if (!add_segments(all, arrays[i], placements))
            return stl_fail_memory(err);
        placements += stl_array_part_count(arrays[i]);
    }
    return stl_array_from_parts(out, merge_groups(all), all->group_count,
                                stl_id_map_from_segments(all->segments, all->segment_count), err);
}

int stl_array_concatenate(stl_array **out, stl_array *const *arrays, size_t count, stl_error *err)
{
    int rc = check_arrays(arrays, count, err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < count; i++)
        if (arrays[i]->image)
            return stl_image_concatenate(out, arrays, count, err);
    size_t parts = 0, segments = 0;
    for (size_t i = 0; i < count; i++) {
        if (arrays[i]->sequences)
            return stl_spanned_concatenate(out, arrays, count, err);
        parts += stl_array_part_count(arrays[i]);
        segments += arrays[i]->map ? stl_id_map_segment_count(arrays[i]->map) : 1;
    }
    struct group *groups = calloc(parts + 1, sizeof *groups);
    struct placement *placements = calloc(parts + 1, sizeof *placements);
    struct concatenation all = {.groups = groups,
                                .placements = placements,
                                .segments = calloc(segments + 1, sizeof *all.segments)};
    rc = groups && placements && all.segments ? join_arrays(out, &all, arrays, count, err)
                                              : stl_fail_memory(err);
    for (size_t i = 0; i < all.segment_count; i++)
        stl_id_map_release(all.segments[i].inner);
    free(groups);
    free(placements);
    free(all.segments);
    return rc;
}
