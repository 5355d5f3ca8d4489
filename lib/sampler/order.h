/* An order says which row id stands at each position of one epoch. It is a pure function of the
 * recipe, the epoch and the lanes, and its values never change. docs/order.md defines it.
 *
 * A block shuffle is divided into lanes, so that each rank reads only its own blocks: a lane is the
 * positions that go to one rank. The epoch is also cut into windows, and each lane mixes the rows
 * of one window among themselves. */
#ifndef STL_SAMPLER_ORDER_H
#define STL_SAMPLER_ORDER_H

#include "sampler/block_sequence.h"
#include "sampler/draws.h"

/* What all epochs' orders have in common. */
struct stl_recipe {
    stl_shuffle shuffle;
    uint64_t rows; /* the positions of an epoch; without `draws`, that is the row count */
    uint64_t seed;
    uint64_t block_rows;    /* of the block shuffle, as is the next */
    uint64_t window_rows;   /* the most that a lane mixes at once */
    const stl_draws *draws; /* NULL if each epoch is a permutation of all rows */
    /* Where the block shuffle's blocks may end; NULL if they have one length. */
    struct stl_cuts *cuts;
    bool may_have_cuts; /* a loaded state may drop `cuts` or bring them back, but leaves this */
};

/* The cuts of all rows, or of a mixture's source; or NULL. */
static inline struct stl_cut_list *stl_recipe_cuts(const struct stl_recipe *recipe, size_t source)
{
    return recipe->cuts ? &recipe->cuts->lists[source] : NULL;
}

/* Whether each epoch is the file order, the exact shuffle or the block shuffle of all rows. */
static inline bool stl_recipe_is_permutation(const struct stl_recipe *recipe)
{
    return !recipe->draws;
}

/* A place between two global batches. It is the same on every rank. */
struct stl_cursor {
    uint64_t epoch;
    uint64_t position;
    /* The world size and the batch size with which the epoch began. They fix its lanes, so they
     * stay until its end, even if a job with other sizes resumes it. */
    uint64_t lanes;
    uint64_t lane_batch;
};

/* The positions first, first + stride, and so on. Those past the epoch's end wrap to its start. */
struct stl_positions {
    uint64_t first;
    uint64_t stride;
    uint64_t count;
};

struct stl_order {
    struct stl_recipe recipe;
    uint64_t epoch;
    uint64_t key;                       /* of the epoch */
    struct stl_permutation permutation; /* of the exact shuffle */

    /* Of the block shuffle. Position p belongs to the lane p / lane_run % lanes. */
    uint64_t lanes;
    uint64_t lane_run;
    uint64_t lane_window; /* one lane's positions in each window but the last */
    uint64_t windows;
    struct stl_block_sequence blocks; /* unused by a mixture, whose sources have their own */
};

/* Makes the order of the cursor's epoch. Only a block shuffle uses the cursor's lanes. */
void stl_order_init(struct stl_order *order, const struct stl_recipe *recipe,
                    struct stl_cursor cursor);

void stl_order_ids(const struct stl_order *order, struct stl_positions positions, uint64_t *ids);

/* The other calls are for the block shuffle. */

/* The window that holds a position. Positions past the epoch's end count to the last. */
uint64_t stl_order_window_at(const struct stl_order *order, uint64_t position);

/* The position after a window, or UINT64_MAX for the last. */
uint64_t stl_order_window_end(const struct stl_order *order, uint64_t window);

/* What stl_order_window_ranges gives for one lane and window. */
struct stl_window_size {
    uint64_t rows;   /* about the most */
    uint64_t ranges; /* the most */
};

struct stl_window_size stl_order_window_size(const struct stl_order *order);

/* Writes ranges of ids that hold the rows of one lane in one window, and returns their number. A
 * mixture's ranges may overlap, and may leave out rows that are cheaper to read one by one. */
size_t stl_order_window_ranges(const struct stl_order *order, uint64_t lane, uint64_t window,
                               struct stl_range *ranges);

#endif
