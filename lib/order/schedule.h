/* How an epoch's positions are cut into global batches and shared out among the ranks. */
#ifndef STL_ORDER_SCHEDULE_H
#define STL_ORDER_SCHEDULE_H

#include <stdbool.h>

#include "order/order.h"

struct stl_schedule {
    struct stl_recipe recipe;
    uint64_t batch_size; /* per rank */
    uint64_t rank;
    uint64_t world_size;
    bool drop_last;
    bool pad;
};

/* A place between global batches; the same on every rank. */
struct stl_cursor {
    uint64_t epoch;
    uint64_t position;
    uint64_t lanes; /* the world size at the epoch's start */
};

struct stl_cursor stl_schedule_epoch_start(const struct stl_schedule *schedule, uint64_t epoch);

/* Whether no rank has a batch at `position`. */
bool stl_schedule_epoch_over(const struct stl_schedule *schedule, uint64_t position);

/* This rank's part of the global batch at `position`, which may be nothing. */
struct stl_span stl_schedule_batch(const struct stl_schedule *schedule, uint64_t position);

/* The position after the global batch at `position`. */
uint64_t stl_schedule_advance(const struct stl_schedule *schedule, uint64_t position);

/* `cursor`, or the start of the next epoch if this rank has no batch left in its epoch. */
struct stl_cursor stl_schedule_settle(const struct stl_schedule *schedule,
                                      struct stl_cursor cursor);

/* This rank's rows from `start` to the epoch's end. */
uint64_t stl_schedule_rows_left(const struct stl_schedule *schedule, uint64_t start);

/* Which of those rows is at `position`, or UINT64_MAX. Not for the block shuffle. */
uint64_t stl_schedule_index_of(const struct stl_schedule *schedule, uint64_t start,
                               uint64_t position);

#endif
