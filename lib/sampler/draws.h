/* The two kinds of draws: by a weight for each row, and from a mixture of sources. Saved states
 * depend on the ids that they give, so those never change. docs/order.md defines both. */
#ifndef STL_SAMPLER_DRAWS_H
#define STL_SAMPLER_DRAWS_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/range.h"
#include "stloader.h"

/* A source of a mixture whose weight is above 0.
 *
 * The sources are the leaves of a binary tree. The node for sources low .. high - 1 divides them at
 * middle = (low + high) / 2, and deals its draws out to the two halves as evenly as it can. */
struct stl_mixture_source {
    struct stl_range ids;
    uint64_t number;     /* in the caller's list, which may also have sources of weight 0 */
    uint64_t left_share; /* of the node whose middle is this source: the left half's, times 2^64 */
};

struct stl_draws {
    atomic_size_t references;
    uint64_t rows;       /* of the fields */
    uint64_t epoch_rows; /* the positions of an epoch */
    uint32_t digest;     /* of the weights and the sources' sizes, for saved states */

    struct stl_mixture_source *sources; /* NULL unless this is a mixture */
    size_t source_count;

    uint64_t *alias_table; /* NULL unless each row has a weight; see alias_table.h */
};

/* Accepts NULL. stl_draws_destroy gives the reference back. */
stl_draws *stl_draws_retain(const stl_draws *draws);

static inline bool stl_draws_are_mixture(const stl_draws *draws)
{
    return draws && draws->sources;
}

/* How many of a node's first `draws` draws go to its left half: the share, rounded to nearest. */
uint64_t stl_mixture_left_count(uint64_t left_share, uint64_t draws);

/* How many of a mixture's first `draws` draws are from the source with this index in `sources`. */
uint64_t stl_mixture_count(const stl_draws *mixture, size_t source, uint64_t draws);

#endif
