/* What all id maps share, and the two kinds that are made from other maps. */
#include "array/id_map.h"

#include <stdlib.h>

#include "base/math.h"

#define CHUNK 512

void *stl_id_map_allocate(size_t bytes, const struct stl_id_map_ops *ops, uint64_t count)
{
    struct stl_id_map *map = calloc(1, bytes);
    if (map)
        *map = (struct stl_id_map){
            .ops = ops, .references = 1, .count = count, .spacing = 1, .step = 1, .depth = 1};
    return map;
}

struct stl_id_map *stl_id_map_retain(struct stl_id_map *map)
{
    if (map)
        atomic_fetch_add(&map->references, 1);
    return map;
}

void stl_id_map_release(struct stl_id_map *map)
{
    if (!map || atomic_fetch_sub(&map->references, 1) > 1)
        return;
    if (map->ops->clear)
        map->ops->clear(map);
    free(map);
}

bool stl_id_map_equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    return a == b || (a && b && a->ops == b->ops && a->count == b->count && a->ops->equal(a, b));
}

/* ---- One map after another ---- */

struct chain {
    struct stl_id_map map;
    struct stl_id_map *first;
    struct stl_id_map *second;
};

static void apply_chain(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    const struct chain *chain = (const struct chain *)map;
    stl_id_map_apply(chain->first, ids, count);
    stl_id_map_apply(chain->second, ids, count);
}

static void cover_chain(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                        struct stl_range_list *rows)
{
    const struct chain *chain = (const struct chain *)map;
    /* The second map stretches every gap by its spacing, so the first may leave only smaller ones.
     */
    struct stl_range_list between = {.gap = rows->gap / (uint64_t)chain->second->spacing};
    chain->first->ops->cover(chain->first, ids, 0, &between);
    stl_range_list_sort(&between);
    for (size_t i = 0; i < between.count; i++)
        chain->second->ops->cover(chain->second, between.ranges[i], base, rows);
    rows->out_of_memory |= between.out_of_memory;
    free(between.ranges);
}

static bool chains_equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    const struct chain *x = (const struct chain *)a, *y = (const struct chain *)b;
    return stl_id_map_equal(x->first, y->first) && stl_id_map_equal(x->second, y->second);
}

static void clear_chain(struct stl_id_map *map)
{
    stl_id_map_release(((struct chain *)map)->first);
    stl_id_map_release(((struct chain *)map)->second);
}

struct stl_id_map *stl_id_map_chain(struct stl_id_map *first, struct stl_id_map *second)
{
    static const struct stl_id_map_ops ops = {apply_chain, cover_chain, chains_equal, clear_chain};
    struct chain *chain = stl_id_map_allocate(sizeof *chain, &ops, first->count);
    if (!chain)
        return NULL;
    chain->first = stl_id_map_retain(first);
    chain->second = stl_id_map_retain(second);
    chain->map.spacing = stl_limit_spacing(first->spacing * second->spacing);
    chain->map.step = stl_mul_capped(first->step, second->step);
    chain->map.depth = (uint32_t)stl_max(first->depth, second->depth) + 1;
    return &chain->map;
}

/* ---- A map whose rows have been cut up: id i has the row whole(i / factor) * factor + i % factor
 */

struct subdivision {
    struct stl_id_map map;
    struct stl_id_map *whole;
    uint64_t factor;
};

static void apply_subdivision(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    const struct subdivision *subdivision = (const struct subdivision *)map;
    const uint64_t factor = subdivision->factor;
    uint64_t whole_rows[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK, ids += CHUNK) {
        const size_t length = stl_min(count - done, CHUNK);
        for (size_t i = 0; i < length; i++) {
            whole_rows[i] = ids[i] / factor;
            ids[i] -= whole_rows[i] * factor;
        }
        stl_id_map_apply(subdivision->whole, whole_rows, length);
        for (size_t i = 0; i < length; i++)
            ids[i] += whole_rows[i] * factor;
    }
}

/* Covers ids that all lie in one of the rows that were cut up. */
static void cover_within_row(const struct stl_id_map *map, uint64_t first, uint64_t count,
                             uint64_t base, struct stl_range_list *rows)
{
    if (!count)
        return;
    apply_subdivision(map, &first, 1);
    stl_range_list_add(rows, base + first, count);
}

/* Covers the ids in three steps: those in a first row that they fill only partly, those of whole
 * rows, and those in a last row that they fill only partly. */
static void cover_subdivision(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                              struct stl_range_list *rows)
{
    const struct subdivision *subdivision = (const struct subdivision *)map;
    const uint64_t factor = subdivision->factor;
    const uint64_t head = stl_min(ids.count, (factor - ids.first % factor) % factor);
    const uint64_t tail = (ids.count - head) % factor;
    const struct stl_range whole_ids = {(ids.first + head) / factor, (ids.count - head) / factor};

    struct stl_range_list whole = {.gap = rows->gap / factor};
    if (whole_ids.count)
        subdivision->whole->ops->cover(subdivision->whole, whole_ids, 0, &whole);
    cover_within_row(map, ids.first, head, base, rows);
    for (size_t i = 0; i < whole.count; i++)
        stl_range_list_add(rows, base + whole.ranges[i].first * factor,
                           whole.ranges[i].count * factor);
    cover_within_row(map, ids.first + ids.count - tail, tail, base, rows);
    rows->out_of_memory |= whole.out_of_memory;
    free(whole.ranges);
}

static bool subdivisions_equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    return stl_id_map_equal(((const struct subdivision *)a)->whole,
                            ((const struct subdivision *)b)->whole);
}

static void clear_subdivision(struct stl_id_map *map)
{
    stl_id_map_release(((struct subdivision *)map)->whole);
}

bool stl_id_map_consists_of_ranges(struct stl_id_map *map)
{
    for (size_t i = 0; i < stl_id_map_segment_count(map); i++) {
        const struct stl_id_segment segment = stl_id_map_segment(map, i);
        if (segment.inner || (segment.step > 1 && segment.count > 1))
            return false;
    }
    return true;
}

/* Ranges of rows stay ranges when the rows are cut up, so windows can still be made of them. */
static struct stl_id_map *subdivide_ranges(struct stl_id_map *map, uint64_t factor)
{
    const size_t count = stl_id_map_segment_count(map);
    struct stl_id_segment *segments = calloc(count + 1, sizeof *segments);
    if (!segments)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        const struct stl_id_segment whole = stl_id_map_segment(map, i);
        segments[i] = (struct stl_id_segment){.count = whole.count * factor,
                                              .start = whole.start * factor,
                                              .step = 1,
                                              .continues = whole.continues};
    }
    struct stl_id_map *subdivided = stl_id_map_from_segments(segments, count);
    free(segments);
    return subdivided;
}

struct stl_id_map *stl_id_map_subdivide(struct stl_id_map *map, uint64_t factor)
{
    static const struct stl_id_map_ops ops = {apply_subdivision, cover_subdivision,
                                              subdivisions_equal, clear_subdivision};
    if (stl_id_map_consists_of_ranges(map))
        return subdivide_ranges(map, factor);
    struct subdivision *subdivision =
        stl_id_map_allocate(sizeof *subdivision, &ops, map->count * factor);
    if (!subdivision)
        return NULL;
    subdivision->whole = stl_id_map_retain(map);
    subdivision->factor = factor;
    subdivision->map.spacing = map->spacing;
    subdivision->map.depth = map->depth + 1;
    return &subdivision->map;
}
