/* What the two caches that keep a whole track have in common. resident.c keeps it for one loader,
 * and shared.c in a copy that the host's processes share. */
#ifndef STL_CACHE_RESIDENT_H
#define STL_CACHE_RESIDENT_H

#include "cache/run_set.h"

/* If the rows of a batch will arrive within this many more bytes, waiting is quicker than reading
 * them one by one. */
#define STL_WORTH_WAITING_BYTES (64 * STL_MIB)

/* The struct of each of the two caches begins with this. */
struct stl_resident {
    struct stl_cache cache;
    struct stl_run_set set;
};

/* For a cache that is still filling, and has the track's first `rows_arrived` rows: returns how
 * many more bytes must arrive before it has the row at the first of `positions`. If that is 0, it
 * also cuts `positions` down to those that it has. */
uint64_t stl_resident_bytes_awaited(const struct stl_cache *cache, uint64_t rows_arrived,
                                    struct stl_positions *positions);

size_t stl_resident_lookup(struct stl_cache *cache, const struct stl_lookup *lookup);

/* shared.c: makes the cache for a setting that has a shared copy. */
int stl_shared_cache_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                            struct stl_cache *next, stl_error *err);

#endif
