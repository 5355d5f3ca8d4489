/* Goes through this rank's coming rows by their sequence numbers, ahead of the planner. It is for
 * the caches that fetch many batches at once. */
#ifndef STL_CACHE_UPCOMING_H
#define STL_CACHE_UPCOMING_H

#include "cache/cache.h"
#include "look_ahead.h"

/* This rank's rows of one epoch, from the cursor on. An index counts those rows from 0. */
struct stl_upcoming {
    const struct stl_cache_setting *setting;
    struct stl_cursor cursor;
    struct stl_order order;
    uint64_t first_sequence_number;
    uint64_t rows;
    uint64_t whole_rows;                 /* those in batches of full length, which come first */
    struct stl_rank_positions positions; /* of those */
};

/* Starts at sequence number 0. The rank must have a batch at `start`, for the other calls to work.
 */
void stl_upcoming_reset(struct stl_upcoming *upcoming, const struct stl_cache_setting *setting,
                        struct stl_cursor start);

/* Goes forward to the epoch that has a sequence number, and returns that row's index. */
uint64_t stl_upcoming_seek(struct stl_upcoming *upcoming, uint64_t sequence_number);

uint64_t stl_upcoming_position(const struct stl_upcoming *upcoming, uint64_t index);

/* Writes the track's rows for `count` indices from `index` on. A row may be STL_NO_ROW. */
void stl_upcoming_rows(const struct stl_upcoming *upcoming, uint64_t index, uint64_t count,
                       uint64_t *rows);

/* A cache's rows for consecutive sequence numbers. */
struct stl_forecast {
    uint64_t first_sequence_number;
    uint64_t count;
    uint64_t first_index;
    struct stl_upcoming epoch; /* as it was when the forecast was made */
};

static inline uint64_t stl_forecast_end(const struct stl_forecast *forecast)
{
    return forecast->first_sequence_number + forecast->count;
}

/* Whether the forecast has `count` rows from a place on. It also checks that it had that sequence
 * number at the same epoch and position, so that a wrong forecast gives misses, never wrong rows.
 */
bool stl_forecast_has(const struct stl_forecast *forecast, struct stl_place place, uint64_t count);

#endif
