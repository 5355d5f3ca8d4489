/* A run table says where a cache keeps its rows. It counts in units: a unit is a row, or one piece
 * of a row that is stored in several. A run is some consecutive units that lie evenly spaced in
 * memory. The CPU and the GPU search the table with this same code. */
#ifndef STL_KERNELS_RUN_TABLE_H
#define STL_KERNELS_RUN_TABLE_H

#include "element.h"

struct stl_run {
    uint64_t first; /* unit */
    uint64_t count;
    uint64_t address; /* of the first unit */
};

struct stl_run_table {
    const struct stl_run *runs; /* sorted by their first unit */
    uint64_t run_count;         /* at least 1, for a search */
    uint64_t stride;            /* bytes from one unit of a run to the next */

    /* An index that shortens the search, or NULL. Entry b is the last run that begins at or before
     * unit b << bucket_shift. There are bucket_count + 1 entries. */
    const uint64_t *buckets;
    uint64_t bucket_count;
    uint64_t bucket_shift;
};

/* Finds the one run that may have a unit, by a binary search. */
STL_INLINE const struct stl_run *stl_run_table_search(const struct stl_run_table *table,
                                                      uint64_t unit)
{
    const struct stl_run *run = table->runs;
    uint64_t candidates = table->run_count;
    if (table->buckets) {
        uint64_t bucket = unit >> table->bucket_shift;
        bucket = bucket < table->bucket_count ? bucket : table->bucket_count - 1;
        run += table->buckets[bucket];
        /* Where runs are long, the bucket's first run is nearly always the right one. */
        if (unit - run->first < run->count)
            return run;
        candidates = table->buckets[bucket + 1] - table->buckets[bucket] + 1;
    }
    for (; candidates > 1; candidates -= candidates / 2)
        run += run[candidates / 2].first <= unit ? candidates / 2 : 0;
    return run;
}

/* Finds a unit's address. Returns 0 if no run has it. */
STL_INLINE uint64_t stl_run_table_find(const struct stl_run_table *table, uint64_t unit)
{
    const struct stl_run *run = stl_run_table_search(table, unit);
    return unit - run->first < run->count ? run->address + (unit - run->first) * table->stride : 0;
}

/* Fills in those addresses of some rows that are still 0, and returns how many it found. A row has
 * `pieces` units. */
STL_INLINE uint64_t stl_run_table_fill(struct stl_run_table table, uint64_t pieces,
                                       const uint64_t *rows, uint64_t count, uint64_t *addresses)
{
    uint64_t found = 0;
    for (uint64_t i = 0; i < count; i++)
        for (uint64_t piece = 0; piece < pieces; piece++, addresses++) {
            if (*addresses)
                continue;
            const uint64_t address = stl_run_table_find(&table, rows[i] * pieces + piece);
            found += address != 0;
            *addresses = address;
        }
    return found;
}

#endif
