/* An id map is a function from the ids 0 .. count - 1 to row numbers. It is how an array takes some
 * of the stored rows, or takes them in another order. Maps are immutable and shared by reference
 * count, so any thread may use them.
 *
 * Each function that makes a map returns NULL if memory runs out, and takes references of its own
 * to the maps that it is given. */
#ifndef STL_ARRAY_ID_MAP_H
#define STL_ARRAY_ID_MAP_H

#include <stdatomic.h>

#include "array/range_list.h"

struct stl_id_map;

/* What each kind of map implements. */
struct stl_id_map_ops {
    /* Replaces each id by its row. */
    void (*apply)(const struct stl_id_map *, uint64_t *ids, size_t count);
    /* Adds ranges that hold the rows of `ids`, each plus `base`. `ids` is not empty. The ranges may
     * include the rows between two of those rows, where these are about the list's gap apart. */
    void (*cover)(const struct stl_id_map *, struct stl_range ids, uint64_t base,
                  struct stl_range_list *rows);
    /* Compares two maps of this kind and of one count. */
    bool (*equal)(const struct stl_id_map *, const struct stl_id_map *);
    /* Releases what the map refers to, but not the map itself. May be NULL. */
    void (*clear)(struct stl_id_map *);
};

/* The first member of each kind's own struct. */
struct stl_id_map {
    const struct stl_id_map_ops *ops;
    atomic_size_t references;
    uint64_t count;
    double spacing; /* about how far apart the rows of neighbouring ids are; at least 1 */
    uint64_t step;  /* the part of that which is due to slices and the strides of windows */
    uint32_t depth; /* the maps that an id goes through, at most; the calls recurse this deep */
};

/* Allocates a zeroed map of `bytes`, with one reference, and a spacing, step and depth of 1. */
void *stl_id_map_allocate(size_t bytes, const struct stl_id_map_ops *ops, uint64_t count);

/* These three accept NULL. Maps that are not built alike may count as unequal. */
struct stl_id_map *stl_id_map_retain(struct stl_id_map *map);
void stl_id_map_release(struct stl_id_map *map);
bool stl_id_map_equal(const struct stl_id_map *a, const struct stl_id_map *b);

static inline void stl_id_map_apply(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    map->ops->apply(map, ids, count);
}

/* Keeps an estimated spacing between 1 and 2^62, so that it can be converted to an integer. */
static inline double stl_limit_spacing(double spacing)
{
    return spacing < 1 ? 1 : spacing > 0x1p62 ? 0x1p62 : spacing;
}

/* Whether rows that are `spacing` apart are joined into one range by a list with this gap. */
static inline bool stl_spacing_is_within(double spacing, uint64_t gap)
{
    return spacing <= (double)gap + 1;
}

/* Maps id i to second(first(i)). */
struct stl_id_map *stl_id_map_chain(struct stl_id_map *first, struct stl_id_map *second);

/* The map after each row has been cut into `factor` rows, and so each id into `factor` ids. */
struct stl_id_map *stl_id_map_subdivide(struct stl_id_map *map, uint64_t factor);

/* Maps id i to rows[i]. Takes over `rows`, which came from malloc and is not empty, on failure too.
 */
struct stl_id_map *stl_id_map_from_list(uint64_t *rows, uint64_t count, uint64_t step);

/* Divides `rows` rows at random into `first_count` rows and the others, and maps to the first or
 * the second of those two sides, in ascending order. Neither side may be empty. */
struct stl_id_map *stl_id_map_from_split(uint64_t rows, uint64_t first_count, uint64_t key,
                                         bool second_side);

/* Consecutive ids of a map. The i-th of them has the row base + inner(start + i * step). */
struct stl_id_segment {
    uint64_t count;
    uint64_t start;
    uint64_t step;
    struct stl_id_map *inner; /* NULL for the identity, and then `base` is 0 */
    uint64_t base;
    bool continues; /* windows may cross from the segment before into this one */
};

/* Maps ids through the given segments, one after another. Empty segments are left out. */
struct stl_id_map *stl_id_map_from_segments(const struct stl_id_segment *segments, size_t count);

/* Any map can be read as segments: one that was not made from segments has a single one. */
size_t stl_id_map_segment_count(const struct stl_id_map *map);
struct stl_id_segment stl_id_map_segment(struct stl_id_map *map, size_t index);

/* Whether each segment is some consecutive rows. */
bool stl_id_map_consists_of_ranges(struct stl_id_map *map);

/* For such a map: the rows of the ids from `id` to the end of its segment. */
struct stl_range stl_id_map_range_from(const struct stl_id_map *map, uint64_t id);

/* Maps id i to map(start + i * step), for `count` ids. */
struct stl_id_map *stl_id_map_slice(struct stl_id_map *map, uint64_t start, uint64_t count,
                                    uint64_t step);

#endif
