/* The orders that give every row once an epoch, and the choice between those and draws.
 *
 * The block shuffle lists the blocks in a random order, and gives each lane one contiguous stretch
 * of that sequence. Position p belongs to the lane p % lanes. A lane's stretch is cut into windows
 * of equal length, and the rows of each window are permuted. */
#include "sampler/order.h"

#include "base/math.h"
#include "random.h"
#include "sampler/alias_table.h"
#include "sampler/mixture.h"

#define CHUNK 4096

/* Makes the windows as equal as possible, each a whole number of runs long in every lane. */
static void cut_into_windows(struct stl_order *order)
{
    const uint64_t runs = stl_div_up(order->recipe.rows, order->lanes * order->lane_run);
    const uint64_t most_runs = stl_max(order->recipe.window_rows / order->lane_run, 1);
    const uint64_t window_runs = stl_div_up(runs, stl_div_up(runs, most_runs));
    order->lane_window = window_runs * order->lane_run;
    order->windows = stl_div_up(runs, window_runs);
}

void stl_order_init(struct stl_order *order, const struct stl_recipe *recipe,
                    struct stl_cursor cursor)
{
    const bool takes_turns_by_batch = recipe->draws && cursor.lanes > 1;
    *order = (struct stl_order){.recipe = *recipe,
                                .epoch = cursor.epoch,
                                .key = stl_derive(stl_mix(recipe->seed), cursor.epoch),
                                .lanes = cursor.lanes,
                                .lane_run = takes_turns_by_batch ? cursor.lane_batch : 1,
                                .windows = 1};
    if (recipe->shuffle == STL_SHUFFLE_FULL && !recipe->draws)
        stl_permutation_init(&order->permutation, recipe->rows, order->key);
    if (recipe->shuffle != STL_SHUFFLE_BLOCK || !recipe->rows)
        return;
    cut_into_windows(order);
    if (!recipe->draws)
        stl_block_sequence_init(&order->blocks, recipe->rows, recipe->block_rows,
                                stl_recipe_cuts(recipe, 0), order->key);
}

/* The places in the sequence of blocks that make up one window of one lane. */
static struct stl_range stretch_of(const struct stl_order *order, uint64_t lane, uint64_t window)
{
    const uint64_t share = order->recipe.rows / order->lanes;
    const uint64_t longer_lanes = order->recipe.rows % order->lanes;
    const uint64_t before = window * order->lane_window;
    return (struct stl_range){
        lane * share + stl_min(lane, longer_lanes) + before,
        stl_min(order->lane_window, stl_sub_capped(share + (lane < longer_lanes), before))};
}

static void list_positions(struct stl_positions positions, uint64_t *list)
{
    for (uint64_t i = 0; i < positions.count; i++)
        list[i] = positions.first + i * positions.stride;
}

/* Writes the ids of some entries of one lane, `spacing` apart. */
static void write_lane_ids(const struct stl_order *order, uint64_t lane,
                           struct stl_positions entries, uint64_t *ids, uint64_t spacing)
{
    const uint64_t lane_key = stl_derive(stl_mix(order->key), lane);
    uint64_t scratch[CHUNK];
    while (entries.count) {
        const uint64_t window = entries.first / order->lane_window;
        const uint64_t within = entries.first % order->lane_window;
        const struct stl_range stretch = stretch_of(order, lane, window);
        const size_t count = stl_min(stl_min(entries.count, CHUNK),
                                     stl_div_up(stretch.count - within, entries.stride));
        uint64_t *rows = spacing == 1 ? ids : scratch;
        list_positions((struct stl_positions){within, entries.stride, count}, rows);
        stl_block_sequence_shuffle(&order->blocks, stretch, stl_derive(lane_key, window), rows,
                                   count);
        for (size_t i = 0; spacing > 1 && i < count; i++)
            ids[i * spacing] = rows[i];
        entries.first += count * entries.stride;
        entries.count -= count;
        ids += entries.count ? count * spacing : 0;
    }
}

static void write_block_ids(const struct stl_order *order, struct stl_positions positions,
                            uint64_t *ids)
{
    /* Every `period`-th of the positions is in the same lane. */
    const uint64_t period = order->lanes / stl_gcd(order->lanes, positions.stride);
    for (uint64_t i = 0; i < stl_min(period, positions.count); i++) {
        const uint64_t position = positions.first + i * positions.stride;
        const struct stl_positions entries = {position / order->lanes,
                                              positions.stride * period / order->lanes,
                                              stl_div_up(positions.count - i, period)};
        write_lane_ids(order, position % order->lanes, entries, ids + i, period);
    }
}

/* Writes the ids at positions that all lie before the epoch's end. */
static void write_ids(const struct stl_order *order, struct stl_positions positions, uint64_t *ids)
{
    const stl_draws *draws = order->recipe.draws;
    if (stl_draws_are_mixture(draws)) {
        stl_mixture_ids(order, positions, ids);
    } else if (order->recipe.shuffle == STL_SHUFFLE_BLOCK) {
        write_block_ids(order, positions, ids);
    } else {
        list_positions(positions, ids);
        if (draws)
            stl_alias_table_draw(draws->alias_table, draws->rows, order->key, ids, positions.count);
        else if (order->recipe.shuffle == STL_SHUFFLE_FULL)
            stl_permutation_apply(&order->permutation, ids, positions.count);
    }
}

void stl_order_ids(const struct stl_order *order, struct stl_positions positions, uint64_t *ids)
{
    const uint64_t rows = order->recipe.rows;
    while (positions.count) {
        const uint64_t first = positions.first % rows;
        const uint64_t count = stl_min(positions.count, stl_div_up(rows - first, positions.stride));
        write_ids(order, (struct stl_positions){first, positions.stride, count}, ids);
        ids += count;
        positions.first += count * positions.stride;
        positions.count -= count;
    }
}

uint64_t stl_order_window_at(const struct stl_order *order, uint64_t position)
{
    return stl_min(position / order->lanes / order->lane_window, order->windows - 1);
}

uint64_t stl_order_window_end(const struct stl_order *order, uint64_t window)
{
    return window + 1 < order->windows ? (window + 1) * order->lane_window * order->lanes
                                       : UINT64_MAX;
}

struct stl_window_size stl_order_window_size(const struct stl_order *order)
{
    if (order->recipe.draws)
        return stl_mixture_window_size(order);
    return (struct stl_window_size){
        order->lane_window, order->lane_window / order->recipe.block_rows + STL_EXTRA_RANGES};
}

size_t stl_order_window_ranges(const struct stl_order *order, uint64_t lane, uint64_t window,
                               struct stl_range *ranges)
{
    if (order->recipe.draws)
        return stl_mixture_window_ranges(order, lane, window, ranges);
    return stl_block_sequence_ranges(&order->blocks, stretch_of(order, lane, window), 0, ranges);
}
