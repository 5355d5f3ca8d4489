/* The sequences whose rows lie in order in their values: at listed offsets, or evenly spaced. */
#include <stdlib.h>
#include <string.h>

#include "array/sequences.h"
#include "base/math.h"

/* The reach of both kinds. It also holds all that there is to know of their rows. */
struct ordered_rows {
    struct stl_id_map map;
    uint64_t *offsets; /* NULL if the rows are evenly spaced */
    uint64_t length;
    uint64_t stride;
};

static struct stl_range span_of(const struct ordered_rows *rows, uint64_t id)
{
    if (!rows->offsets)
        return (struct stl_range){id * rows->stride, rows->length};
    return (struct stl_range){rows->offsets[id], rows->offsets[id + 1] - rows->offsets[id]};
}

/* An empty row may begin at the end of the values, so this gives the last item up to the row's end.
 */
static void apply(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct stl_range span = span_of((const struct ordered_rows *)map, ids[i]);
        ids[i] = stl_sub_capped(span.first + span.count, 1);
    }
}

static void cover(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                  struct stl_range_list *items)
{
    const struct ordered_rows *rows = (const struct ordered_rows *)map;
    const uint64_t step = stl_sub_capped(rows->stride, rows->length) <= items->gap ? ids.count : 1;
    for (uint64_t id = ids.first; id < ids.first + ids.count; id += step) {
        const struct stl_range first = span_of(rows, id), last = span_of(rows, id + step - 1);
        stl_range_list_add(items, base + first.first, last.first + last.count - first.first);
    }
}

static bool equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    const struct ordered_rows *x = (const struct ordered_rows *)a;
    const struct ordered_rows *y = (const struct ordered_rows *)b;
    if (x->offsets && y->offsets)
        return memcmp(x->offsets, y->offsets, (a->count + 1) * sizeof *x->offsets) == 0;
    return !x->offsets && !y->offsets && x->length == y->length && x->stride == y->stride;
}

static void clear(struct stl_id_map *map)
{
    free(((struct ordered_rows *)map)->offsets);
}

static void list_rows(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                      struct stl_span_list *list)
{
    const struct ordered_rows rows = *(const struct ordered_rows *)sequences->reach;
    struct stl_range *spans = stl_span_list_add(list, count, count);
    for (size_t i = 0; spans && i < count; i++)
        spans[i] = span_of(&rows, ids[i]);
}

static struct stl_sequences *make(uint64_t *offsets, uint64_t count, uint64_t length,
                                  uint64_t stride)
{
    static const struct stl_id_map_ops map_ops = {apply, cover, equal, clear};
    static const struct stl_sequences_ops ops = {.list = list_rows};
    struct ordered_rows *rows = stl_id_map_allocate(sizeof *rows, &map_ops, count);
    if (!rows) {
        free(offsets);
        return NULL;
    }
    rows->offsets = offsets;
    rows->length = length;
    rows->stride = stride;
    rows->map.spacing = stl_limit_spacing(offsets ? (double)(offsets[count] - offsets[0]) /
                                                        (double)stl_max(count, 1)
                                                  : (double)stride);
    struct stl_sequences *sequences = stl_sequences_allocate(sizeof *sequences, &ops, &rows->map);
    if (sequences)
        sequences->longest = length;
    return sequences;
}

struct stl_sequences *stl_sequences_from_offsets(uint64_t *offsets, uint64_t rows)
{
    uint64_t longest = 0;
    for (uint64_t i = 0; i < rows; i++)
        longest = stl_max(longest, offsets[i + 1] - offsets[i]);
    return make(offsets, rows, longest, 0);
}

struct stl_sequences *stl_sequences_evenly(uint64_t rows, uint64_t length, uint64_t stride)
{
    return make(NULL, rows, length, stride);
}
