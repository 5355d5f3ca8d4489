/* The id map that is a list of rows. */
#include <stdlib.h>
#include <string.h>

#include "array/id_map.h"
#include "base/math.h"

/* A range takes as much memory as this many bits of a bitmap. */
#define BITS_PER_RANGE 128

struct list {
    struct stl_id_map map;
    void *rows;
    bool narrow;    /* the rows are uint32_t instead of uint64_t, which halves the memory */
    bool ascending; /* no row is below the one before it */
};

static uint64_t row_of(const struct list *list, uint64_t id)
{
    return list->narrow ? ((const uint32_t *)list->rows)[id] : ((const uint64_t *)list->rows)[id];
}

static void apply_list(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    const struct list *list = (const struct list *)map;
    for (size_t i = 0; i < count; i++)
        ids[i] = row_of(list, ids[i]);
}

/* The shortest range that holds the rows of all the ids. */
static struct stl_range find_bounds(const struct list *list, struct stl_range ids)
{
    uint64_t low = UINT64_MAX, high = 0;
    for (uint64_t id = ids.first; id < ids.first + ids.count; id++) {
        low = stl_min(low, row_of(list, id));
        high = stl_max(high, row_of(list, id));
    }
    return (struct stl_range){low, high - low + 1};
}

/* Adds the rows in ascending order, by marking them in a bitmap first. For rows that lie densely,
 * that takes far less time and memory than sorting a range for each. */
static void cover_by_bitmap(const struct list *list, struct stl_range ids, struct stl_range bounds,
                            uint64_t base, struct stl_range_list *rows)
{
    const uint64_t words = stl_div_up(bounds.count, 64);
    uint64_t *bitmap = calloc(words, sizeof *bitmap);
    if (!bitmap) {
        rows->out_of_memory = true;
        return;
    }
    for (uint64_t id = ids.first; id < ids.first + ids.count; id++) {
        const uint64_t bit = row_of(list, id) - bounds.first;
        bitmap[bit / 64] |= UINT64_C(1) << bit % 64;
    }
    for (uint64_t word = 0; word < words; word++)
        for (uint64_t bits = bitmap[word]; bits; bits &= bits - 1)
            stl_range_list_add(
                rows, base + bounds.first + word * 64 + (uint64_t)__builtin_ctzll(bits), 1);
    free(bitmap);
}

/* Adds the row of each id. The list of ranges joins those that follow each other closely. */
static void cover_list(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                       struct stl_range_list *rows)
{
    const struct list *list = (const struct list *)map;
    if (!list->ascending && ids.count > 1) {
        const struct stl_range bounds = find_bounds(list, ids);
        if (bounds.count / BITS_PER_RANGE < ids.count) {
            cover_by_bitmap(list, ids, bounds, base, rows);
            return;
        }
    }
    for (uint64_t id = ids.first; id < ids.first + ids.count; id++)
        stl_range_list_add(rows, base + row_of(list, id), 1);
}

static bool lists_equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    const struct list *x = (const struct list *)a, *y = (const struct list *)b;
    const size_t row_bytes = x->narrow ? sizeof(uint32_t) : sizeof(uint64_t);
    return x->narrow == y->narrow && memcmp(x->rows, y->rows, a->count * row_bytes) == 0;
}

static void clear_list(struct stl_id_map *map)
{
    free(((struct list *)map)->rows);
}

/* Stores the rows in 32 bits each. Returns false if memory runs out. */
static bool narrow_rows(struct list *list)
{
    uint32_t *narrow = malloc(list->map.count * sizeof *narrow);
    if (!narrow)
        return false;
    for (uint64_t id = 0; id < list->map.count; id++)
        narrow[id] = (uint32_t)row_of(list, id);
    free(list->rows);
    list->rows = narrow;
    list->narrow = true;
    return true;
}

struct stl_id_map *stl_id_map_from_list(uint64_t *rows, uint64_t count, uint64_t step)
{
    static const struct stl_id_map_ops ops = {apply_list, cover_list, lists_equal, clear_list};
    struct list *list = stl_id_map_allocate(sizeof *list, &ops, count);
    if (!list) {
        free(rows);
        return NULL;
    }
    uint64_t highest = rows[0], travelled = 0;
    list->ascending = true;
    for (uint64_t i = 1; i < count; i++) {
        list->ascending &= rows[i] >= rows[i - 1];
        highest = stl_max(highest, rows[i]);
        travelled = stl_add_capped(travelled,
                                   stl_max(rows[i], rows[i - 1]) - stl_min(rows[i], rows[i - 1]));
    }
    list->rows = rows;
    list->map.spacing = stl_limit_spacing((double)travelled / (double)count);
    list->map.step = step;
    if (highest <= UINT32_MAX && !narrow_rows(list)) {
        stl_id_map_release(&list->map);
        return NULL;
    }
    return &list->map;
}
