#include "order/order.h"

#include "base/math.h"
#include "base/random.h"

#define CHUNK 256

static uint64_t block_count(const struct stl_recipe *recipe)
{
    return stl_div_up(recipe->rows, recipe->block_rows);
}

/* The rows that the dataset's last block lacks. */
static uint64_t shortfall(const struct stl_recipe *recipe)
{
    return block_count(recipe) * recipe->block_rows - recipe->rows;
}

void stl_order_init(struct stl_order *order, const struct stl_recipe *recipe, uint64_t epoch,
                    uint64_t lanes)
{
    *order = (struct stl_order){.recipe = *recipe, .epoch = epoch, .lanes = lanes, .windows = 1};
    order->key = stl_derive(stl_mix(recipe->seed), epoch);
    if (recipe->shuffle == STL_SHUFFLE_FULL)
        stl_permutation_init(&order->permutation, recipe->rows, order->key);
    if (recipe->shuffle != STL_SHUFFLE_BLOCK || !recipe->rows)
        return;

    stl_permutation_init(&order->permutation, block_count(recipe), order->key);
    uint64_t short_slot = block_count(recipe) - 1;
    stl_permutation_invert(&order->permutation, &short_slot, 1);
    order->short_end = (short_slot + 1) * recipe->block_rows - shortfall(recipe);

    const uint64_t longest_lane = stl_div_up(recipe->rows, lanes);
    order->lane_window = stl_div_up(longest_lane, stl_div_up(longest_lane, recipe->window_rows));
    order->windows = stl_div_up(longest_lane, order->lane_window);
}

/* The stretch of the sequence of blocks that is one lane's window. */
static struct stl_range stretch_of(const struct stl_order *order, uint64_t lane, uint64_t window)
{
    const uint64_t share = order->recipe.rows / order->lanes;
    const uint64_t spare = order->recipe.rows % order->lanes;
    const uint64_t before = window * order->lane_window;
    return (struct stl_range){
        lane * share + stl_min(lane, spare) + before,
        stl_min(order->lane_window, stl_sub_capped(share + (lane < spare), before))};
}

/* Replaces up to CHUNK places in the sequence of blocks by the rows there. */
static void rows_at(const struct stl_order *order, uint64_t *places, size_t count)
{
    const uint64_t block_rows = order->recipe.block_rows;
    const uint64_t gap = shortfall(&order->recipe);
    uint64_t blocks[CHUNK];
    for (size_t i = 0; i < count; i++) {
        const uint64_t place = places[i] + (places[i] >= order->short_end ? gap : 0);
        blocks[i] = place / block_rows;
        places[i] = place % block_rows;
    }
    stl_permutation_apply(&order->permutation, blocks, count);
    for (size_t i = 0; i < count; i++)
        places[i] += blocks[i] * block_rows;
}

/* `span` counts positions of the lane. The ids are written `spacing` apart. */
static void lane_ids(const struct stl_order *order, uint64_t lane, struct stl_span span,
                     uint64_t *ids, uint64_t spacing)
{
    while (span.count) {
        const uint64_t window = span.first / order->lane_window;
        const uint64_t within = span.first % order->lane_window;
        const struct stl_range stretch = stretch_of(order, lane, window);
        const size_t count =
            stl_min(stl_min(span.count, CHUNK), stl_div_up(stretch.count - within, span.stride));

        struct stl_permutation mixer;
        stl_permutation_init(&mixer, stretch.count,
                             stl_derive(stl_derive(stl_mix(order->key), lane), window));
        uint64_t places[CHUNK];
        for (size_t i = 0; i < count; i++)
            places[i] = within + i * span.stride;
        stl_permutation_apply(&mixer, places, count);
        for (size_t i = 0; i < count; i++)
            places[i] += stretch.first;
        rows_at(order, places, count);
        for (size_t i = 0; i < count; i++, ids += spacing)
            *ids = places[i];
        span.first += count * span.stride;
        span.count -= count;
    }
}

static void block_ids(const struct stl_order *order, struct stl_span span, uint64_t *ids)
{
    /* The span returns to a lane every `period` positions. */
    const uint64_t period = order->lanes / stl_gcd(order->lanes, span.stride);
    for (uint64_t i = 0; i < stl_min(period, span.count); i++) {
        const uint64_t position = span.first + i * span.stride;
        const struct stl_span in_lane = {position / order->lanes,
                                         span.stride * period / order->lanes,
                                         stl_div_up(span.count - i, period)};
        lane_ids(order, position % order->lanes, in_lane, ids + i, period);
    }
}

void stl_order_ids(const struct stl_order *order, struct stl_span span, uint64_t *ids)
{
    const uint64_t rows = order->recipe.rows;
    while (span.count) {
        const uint64_t first = span.first % rows;
        const uint64_t count = stl_min(span.count, stl_div_up(rows - first, span.stride));
        if (order->recipe.shuffle == STL_SHUFFLE_BLOCK) {
            block_ids(order, (struct stl_span){first, span.stride, count}, ids);
        } else {
            for (uint64_t i = 0; i < count; i++)
                ids[i] = first + i * span.stride;
            if (order->recipe.shuffle == STL_SHUFFLE_FULL)
                stl_permutation_apply(&order->permutation, ids, count);
        }
        ids += count;
        span.first += count * span.stride;
        span.count -= count;
    }
}

uint64_t stl_order_window_at(const struct stl_order *order, uint64_t position)
{
    return stl_min(position / order->lanes / order->lane_window, order->windows - 1);
}

uint64_t stl_order_most_ranges(const struct stl_order *order)
{
    /* Whole blocks, a cut one at each end, and the short one. */
    return order->lane_window / order->recipe.block_rows + 3;
}

size_t stl_order_window_ranges(const struct stl_order *order, uint64_t lane, uint64_t window,
                               struct stl_range *ranges)
{
    const struct stl_recipe *recipe = &order->recipe;
    size_t count = 0;
    for (struct stl_range rest = stretch_of(order, lane, window); rest.count; count++) {
        uint64_t id = rest.first;
        rows_at(order, &id, 1);
        const uint64_t in_block =
            stl_min(recipe->block_rows - id % recipe->block_rows, recipe->rows - id);
        ranges[count] = (struct stl_range){id, stl_min(rest.count, in_block)};
        rest.first += ranges[count].count;
        rest.count -= ranges[count].count;
    }
    return count;
}
