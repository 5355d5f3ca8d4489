/* The sequences that are made from others by choosing, cutting or joining their rows. */
#include <stdlib.h>
#include <string.h>

#include "array/sequences.h"
#include "base/math.h"
#include "base/starts.h"

/* ---- Some rows of other sequences, or a part of each row ---- */

struct derived {
    struct stl_sequences sequences;
    struct stl_sequences *whole;
    struct stl_id_map *map; /* for a choice */
    int64_t start;          /* for a cut */
    int64_t stop;
};

static void clear_derived(struct stl_sequences *sequences)
{
    stl_sequences_release(((struct derived *)sequences)->whole);
    stl_id_map_release(((struct derived *)sequences)->map);
}

static struct derived *derive(struct stl_sequences *whole, const struct stl_sequences_ops *ops,
                              struct stl_id_map *reach)
{
    struct derived *derived = stl_sequences_allocate(sizeof *derived, ops, reach);
    if (!derived)
        return NULL;
    derived->whole = stl_sequences_retain(whole);
    derived->sequences.longest = whole->longest;
    derived->sequences.most_spans = whole->most_spans;
    derived->sequences.group_rows = whole->group_rows;
    derived->sequences.depth = whole->depth + 1;
    return derived;
}

static void list_chosen(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                        struct stl_span_list *list)
{
    const struct derived *chosen = (const struct derived *)sequences;
    uint64_t rows[STL_IDS_AT_ONCE];
    memcpy(rows, ids, count * sizeof *rows);
    stl_id_map_apply(chosen->map, rows, count);
    chosen->whole->ops->list(chosen->whole, rows, count, list);
}

struct stl_sequences *stl_sequences_choose(struct stl_sequences *whole, struct stl_id_map *map)
{
    static const struct stl_sequences_ops ops = {list_chosen, clear_derived};
    struct derived *chosen = derive(whole, &ops, stl_id_map_chain(map, whole->reach));
    if (chosen)
        chosen->map = stl_id_map_retain(map);
    return (struct stl_sequences *)chosen;
}

/* The place in a row of `length` items that an index of a slice stands for. */
static uint64_t place_of(int64_t index, uint64_t length)
{
    return index < 0 ? stl_sub_capped(length, 0 - (uint64_t)index)
                     : stl_min((uint64_t)index, length);
}

static void list_cut(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                     struct stl_span_list *list)
{
    const struct derived *cut = (const struct derived *)sequences;
    const size_t first = list->count;
    cut->whole->ops->list(cut->whole, ids, count, list);
    for (size_t i = first; i < list->count && !list->out_of_memory; i++) {
        const struct stl_range span = list->spans[i];
        const uint64_t start = place_of(cut->start, span.count);
        list->spans[i] = (struct stl_range){span.first + start,
                                            stl_sub_capped(place_of(cut->stop, span.count), start)};
    }
}

/* The caches keep the whole rows, so that several cuts of one array share a copy. */
struct stl_sequences *stl_sequences_cut(struct stl_sequences *whole, int64_t start, int64_t stop)
{
    static const struct stl_sequences_ops ops = {list_cut, clear_derived};
    struct derived *cut = derive(whole, &ops, stl_id_map_retain(whole->reach));
    if (!cut)
        return NULL;
    cut->start = start;
    cut->stop = stop;
    if ((start < 0) == (stop < 0))
        cut->sequences.longest =
            stop > start ? stl_min(whole->longest, (uint64_t)stop - (uint64_t)start) : 0;
    else if (start < 0)
        cut->sequences.longest = stl_min(whole->longest, 0 - (uint64_t)start);
    return &cut->sequences;
}

/* ---- The rows of several sequences ---- */

struct joined {
    struct stl_sequences sequences;
    struct stl_starts starts; /* the first id of each part */
    size_t count;
    struct joined_part {
        struct stl_sequences *sequences;
        uint64_t rows;
        uint64_t base;
    } parts[];
};

static void list_joined(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                        struct stl_span_list *list)
{
    const struct joined *joined = (const struct joined *)sequences;
    for (size_t i = 0; i < count && !list->out_of_memory; i++) {
        const size_t index = stl_starts_find(&joined->starts, ids[i]);
        const struct joined_part *part = &joined->parts[index];
        const uint64_t row = ids[i] - joined->starts.values[index];
        const size_t first = list->count;
        part->sequences->ops->list(part->sequences, &row, 1, list);
        for (size_t k = first; k < list->count; k++)
            list->spans[k].first += part->base;
    }
}

static void clear_joined(struct stl_sequences *sequences)
{
    struct joined *joined = (struct joined *)sequences;
    for (size_t i = 0; i < joined->count; i++)
        stl_sequences_release(joined->parts[i].sequences);
    stl_starts_clear(&joined->starts);
}

static struct stl_id_map *join_reaches(struct stl_sequences *const *parts, const uint64_t *bases,
                                       size_t count)
{
    struct stl_id_segment *segments = calloc(count + 1, sizeof *segments);
    if (!segments)
        return NULL;
    for (size_t i = 0; i < count; i++)
        segments[i] = (struct stl_id_segment){
            .count = parts[i]->rows, .step = 1, .inner = parts[i]->reach, .base = bases[i]};
    struct stl_id_map *reach = stl_id_map_from_segments(segments, count);
    free(segments);
    return reach;
}

struct stl_sequences *stl_sequences_join(struct stl_sequences *const *parts, const uint64_t *bases,
                                         size_t count)
{
    static const struct stl_sequences_ops ops = {list_joined, clear_joined};
    struct joined *joined = stl_sequences_allocate(sizeof *joined + count * sizeof *joined->parts,
                                                   &ops, join_reaches(parts, bases, count));
    if (!joined)
        return NULL;
    struct stl_sequences *all = &joined->sequences;
    for (size_t i = 0; i < count; i++) {
        if (!parts[i]->rows)
            continue;
        joined->parts[joined->count++] =
            (struct joined_part){stl_sequences_retain(parts[i]), parts[i]->rows, bases[i]};
        all->longest = stl_max(all->longest, parts[i]->longest);
        all->most_spans = stl_max(all->most_spans, parts[i]->most_spans);
        all->group_rows = stl_max(all->group_rows, parts[i]->group_rows);
        all->depth = (uint32_t)stl_max(all->depth, parts[i]->depth + 1);
    }
    if (stl_starts_init(&joined->starts, &joined->parts->rows, sizeof *joined->parts,
                        joined->count))
        return all;
    stl_sequences_release(all);
    return NULL;
}
