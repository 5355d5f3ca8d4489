/* A selection maps a loader's row ids to the rows of one track. The loader applies it before it
 * asks a cache or plans a read, so those see only the track's own rows. */
#ifndef STL_ARRAY_SELECTION_H
#define STL_ARRAY_SELECTION_H

#include "array/id_map.h"
#include "stloader.h"

/* In place of a row: the id lies in another part of its array, and so in another track. */
#define STL_NO_ROW UINT64_MAX

/* Constant, so any thread may use it. */
struct stl_selection {
    const struct stl_id_map *map; /* the array's; it counts through the rows of all parts */
    struct stl_range part;        /* which of those rows are this track's */
    bool partial;                 /* the array has other parts, so STL_NO_ROW can occur */
};

/* Writes the row of each id, or STL_NO_ROW. `rows` may be `ids`. */
void stl_selection_apply(const struct stl_selection *selection, const uint64_t *ids, size_t count,
                         uint64_t *rows);

/* Finds sorted ranges of the track's rows that hold the rows of the given ids. Ranges with at most
 * `gap` rows between them are joined, and so are the rows of a slice or a random split that are
 * that close on average. There may be no range at all. The caller frees `*rows`. */
int stl_selection_cover(const struct stl_selection *selection, const struct stl_range *ids,
                        size_t id_range_count, uint64_t gap, struct stl_range **rows,
                        size_t *row_range_count, stl_error *err);

/* What stl_selection_cover gives for a long run of ids, on average. A run of n ids covers about
 * n * share * rows_per_id rows, in about 1 + n * share * ranges_per_id ranges. */
struct stl_selection_density {
    double share;         /* of all ids, those that lie in this track; above 0 */
    double rows_per_id;   /* for each of those; at least 1 */
    double ranges_per_id; /* near 0 if neighbouring ids lie in neighbouring rows, and else near 1 */
};

/* Estimates the density from a few thousand ids. A NULL selection gives {1, 1, 0}. */
struct stl_selection_density stl_selection_measure(const struct stl_selection *selection,
                                                   uint64_t gap);

/* Whether two selections, either of which may be NULL, are known to give the same rows. */
bool stl_selection_equal(const struct stl_selection *a, const struct stl_selection *b);

#endif
