/* A schedule cuts an epoch's positions into global batches, each of one batch for every rank, and
 * says which of those positions are this rank's. */
#ifndef STL_SAMPLER_SCHEDULE_H
#define STL_SAMPLER_SCHEDULE_H

#include <stdbool.h>

#include "sampler/order.h"

struct stl_schedule {
    struct stl_recipe recipe;
    uint64_t batch_size; /* per rank */
    uint64_t rank;
    uint64_t world_size;
    bool drop_last; /* leave out a short last global batch */
    bool pad;       /* or fill it up, so that all ranks get equally many rows */
};

struct stl_cursor stl_schedule_epoch_start(const struct stl_schedule *schedule, uint64_t epoch);

/* Whether no rank has a batch at `position`. */
bool stl_schedule_epoch_over(const struct stl_schedule *schedule, uint64_t position);

/* This rank's part of the global batch at `position`, which may be nothing. */
struct stl_positions stl_schedule_batch(const struct stl_schedule *schedule, uint64_t position);

/* The position after the global batch at `position`. */
uint64_t stl_schedule_advance(const struct stl_schedule *schedule, uint64_t position);

/* `cursor`, or the start of the next epoch if this rank has no batch left in its epoch. */
struct stl_cursor stl_schedule_skip_finished_epoch(const struct stl_schedule *schedule,
                                                   struct stl_cursor cursor);

/* This rank's rows from `start` to the epoch's end. */
uint64_t stl_schedule_rows_left(const struct stl_schedule *schedule, uint64_t start);

/* How many of those rows come before the one at `position`, or UINT64_MAX if that one is not this
 * rank's. Not for the block shuffle. */
uint64_t stl_schedule_index_of(const struct stl_schedule *schedule, uint64_t start,
                               uint64_t position);

/* For the block shuffle: from `start` to the end of its epoch, this rank gets rows of the lanes
 * that equal its number modulo the result. That is one lane, unless the epoch began with other
 * sizes. */
uint64_t stl_schedule_lane_spacing(const struct stl_schedule *schedule, struct stl_cursor start);

#endif
