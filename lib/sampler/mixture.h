/* The order of a mixture.
 *
 * The epochs are consecutive pieces of one endless sequence of draws. The tree of shares (draws.h)
 * says from which source each draw is. A source's own draws are numbered from 0: with n rows, its
 * draw k is entry k % n of pass k / n, and each pass has an order of its own. */
#ifndef STL_SAMPLER_MIXTURE_H
#define STL_SAMPLER_MIXTURE_H

#include "random.h"
#include "sampler/order.h"

/* The draw at the epoch's first position. The sequence begins again before it would pass 2^64. */
static inline uint64_t stl_mixture_epoch_start(const struct stl_order *order)
{
    return order->epoch % (UINT64_MAX / order->recipe.rows) * order->recipe.rows;
}

static inline uint64_t stl_mixture_pass_key(const struct stl_order *order, size_t source,
                                            uint64_t pass)
{
    const uint64_t number = order->recipe.draws->sources[source].number;
    return stl_derive(stl_derive(stl_mix(order->recipe.seed), number), pass);
}

/* These implement the calls of order.h. The positions lie before the epoch's end. */
void stl_mixture_ids(const struct stl_order *order, struct stl_positions positions, uint64_t *ids);
struct stl_window_size stl_mixture_window_size(const struct stl_order *order);
size_t stl_mixture_window_ranges(const struct stl_order *order, uint64_t lane, uint64_t window,
                                 struct stl_range *ranges);

/* For the block shuffle: writes the rows, counted within the source, of some of its draws. They lie
 * in one pass and one window, and with several lanes in the run of positions that holds `position`.
 */
void stl_mixture_block_rows(const struct stl_order *order, size_t source, uint64_t position,
                            struct stl_range draws, uint64_t *rows);

#endif
