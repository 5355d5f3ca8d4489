/* Decides which tracks are kept whole in host memory. */
#include "base/error.h"
#include "loader/chunk_budget.h"

/* A larger budget also gives the ready batches and the planner's lists a little more. */
#define SIZE_ADVICE_MARGIN (4 * STL_MIB)

#define MANY_BLOCKS 8

static bool may_become_resident(const struct stl_share *share, const struct stl_demand *demand)
{
    const struct stl_schedule *schedule = demand->schedule;
    const stl_io io = demand->config->options.io;
    if (stl_share_supplies_rows(share))
        return false;
    if (io == STL_IO_RESIDENT || stl_track_in_memory(share->setting.track))
        return true;
    /* Under the block shuffle, each of several ranks reads only its own share of an epoch. But
     * if a chunk spans many blocks, as one of labels may, each rank needs every chunk. */
    const struct stl_track *track = share->setting.track;
    return io == STL_IO_AUTO &&
           !(schedule && schedule->recipe.shuffle == STL_SHUFFLE_BLOCK &&
             schedule->world_size > 1 &&
             stl_track_chunk_cost(track).row_bytes / MANY_BLOCKS / schedule->recipe.block_rows <
                 stl_max(stl_track_id_bytes(track), 1));
}

/* Returns the smallest track that may still become resident, or NULL. Adds up the bytes of all such
 * tracks in `*all_bytes`. */
static struct stl_share *smallest_candidate(struct stl_share *shares,
                                            const struct stl_demand *demand, uint64_t *all_bytes)
{
    struct stl_share *smallest = NULL;
    uint64_t least = UINT64_MAX;
    *all_bytes = 0;
    for (size_t i = 0; i < demand->config->track_count; i++) {
        if (!may_become_resident(&shares[i], demand))
            continue;
        const uint64_t bytes = stl_resident_bytes(&shares[i].setting);
        *all_bytes = stl_add_capped(*all_bytes, bytes);
        if (bytes <= least) {
            least = bytes;
            smallest = &shares[i];
        }
    }
    return smallest;
}

/* The smallest tracks are kept first, since each one saves a request for every row.
 * If not all fit, a track may take only a quarter of what is left: the others need it more. */
int stl_choose_resident(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left,
                        stl_error *err)
{
    stl_choose_shared(budget, demand, left);
    uint64_t all;
    struct stl_share *share;
    while ((share = smallest_candidate(budget->shares, demand, &all))) {
        if (all > *left && demand->config->options.io == STL_IO_RESIDENT)
            return stl_fail_value(
                err, "io=\"resident\" needs a memory budget of %s, not %s: raise `memory`",
                BYTES(stl_add_capped(all + all / 16, budget->total - *left) + SIZE_ADVICE_MARGIN),
                BYTES(budget->total));
        const uint64_t bytes = stl_resident_bytes(&share->setting);
        if (bytes > (all <= *left ? *left : *left / 4))
            break;
        stl_share_give(share, STL_CACHE_RESIDENT, bytes);
        *left -= bytes;
    }
    return 0;
}
