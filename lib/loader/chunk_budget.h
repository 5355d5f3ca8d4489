/* The decoder's share of a loader's memory budget, and what a track's chunks cost. */
#ifndef STL_LOADER_CHUNK_BUDGET_H
#define STL_LOADER_CHUNK_BUDGET_H

#include "loader/budget.h"

/* Judged by the track's file with the largest chunks. All is 0 if the track has no chunks. */
struct stl_chunk_cost {
    const struct stl_chunks *chunks;
    uint64_t row_bytes;  /* that are decoded to get one row */
    uint64_t band_bytes; /* of memory, to keep those chunks */
};

/* The track must be bound to its files. */
struct stl_chunk_cost stl_track_chunk_cost(const struct stl_track *track);

/* Takes the decoder's share out of `*left`, before the caches are chosen. Refuses a budget that
 * cannot hold one chunk. */
int stl_take_decoder_memory(struct stl_budget *budget, const struct stl_demand *demand,
                            uint64_t *left, stl_error *err);

/* Gives the decoder what the caches have left, as far as it has a use for that. */
void stl_top_up_decoder(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left);

/* Whether a track's reads go through its files from start to end, a few at a time. */
bool stl_share_reads_in_order(const struct stl_share *share);

#endif
