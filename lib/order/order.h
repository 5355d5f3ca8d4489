/* Which row stands at each position of an epoch: a pure function of the recipe and the epoch.
 *
 * The block shuffle permutes blocks of consecutive rows, and deals the resulting sequence out in
 * one contiguous stretch to each lane. Position p belongs to lane p mod lanes. A lane's stretch is
 * cut into equal windows, and the rows of each window are permuted. */
#ifndef STL_ORDER_ORDER_H
#define STL_ORDER_ORDER_H

#include "order/permutation.h"
#include "stloader.h"

struct stl_recipe {
    stl_shuffle shuffle;
    uint64_t rows;
    uint64_t seed;
    uint64_t block_rows;  /* of the block shuffle, as is the next */
    uint64_t window_rows; /* at most */
};

/* Positions first, first + stride, and so on. Those past the epoch's end wrap to its start. */
struct stl_span {
    uint64_t first;
    uint64_t stride;
    uint64_t count;
};

/* Consecutive row ids. */
struct stl_range {
    uint64_t first;
    uint64_t count;
};

struct stl_order {
    struct stl_recipe recipe;
    uint64_t epoch;
    uint64_t key;
    struct stl_permutation permutation; /* of the rows, or of the blocks */
    uint64_t lanes;
    uint64_t lane_window; /* rows */
    uint64_t windows;
    uint64_t short_end; /* where, in the sequence of blocks, the dataset's last block ends */
};

void stl_order_init(struct stl_order *order, const struct stl_recipe *recipe, uint64_t epoch,
                    uint64_t lanes);

void stl_order_ids(const struct stl_order *order, struct stl_span span, uint64_t *ids);

/* The block shuffle's window that holds a position; wrapped positions count to the last. */
uint64_t stl_order_window_at(const struct stl_order *order, uint64_t position);

/* The most ranges that one lane's window can have. */
uint64_t stl_order_most_ranges(const struct stl_order *order);

/* Writes the rows of one lane's window, and returns the number of ranges. */
size_t stl_order_window_ranges(const struct stl_order *order, uint64_t lane, uint64_t window,
                               struct stl_range *ranges);

#endif
