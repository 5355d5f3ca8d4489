/* Decides which caches the tracks that are not resident get in host memory. */
#include "base/error.h"
#include "loader/chunk_budget.h"

/* What one more request costs when the page cache answers it. */
#define CACHED_REQUEST_COST_BYTES (4 * STL_KIB)

/* The block cache reads up to this much ahead, if its windows are small. */
#define BLOCKS_AHEAD_BYTES (64 * STL_MIB)

/* Hot rows are kept if the cache holds at least one in this many of the track's rows. */
#define LEAST_SKEWED_FRACTION 1024

/* A way to read a track, and the bytes that it would read for each row. Every request counts as
 * some bytes more. */
struct offer {
    enum stl_cache_kind kind; /* STL_CACHE_KINDS: no cache */
    double cost;
};

static bool needs_reads(const struct stl_share *share)
{
    return !stl_share_supplies_rows(share) && !stl_track_in_memory(share->setting.track);
}

/* The fraction of the track that a cache of hot rows would hold. It is 0 if the caller has named
 * the way of reading, and so expects every row to be read that way. */
static double fraction_kept(const struct stl_share *share, const struct stl_demand *demand,
                            uint64_t bytes)
{
    const struct stl_track *track = share->setting.track;
    if (demand->config->options.io != STL_IO_AUTO || !track->array->shape[0])
        return 0;
    if (track->sequences)
        return (double)bytes / (double)stl_resident_bytes(&share->setting);
    return (double)stl_hot_rows_capacity(&share->setting, bytes, false) /
           (double)(track->array->shape[0] * track->piece_count);
}

/* If every row is used once an epoch, keeping some pays only if they are at least half. */
static bool keeps_enough(const struct stl_share *share, const struct stl_demand *demand,
                         uint64_t bytes)
{
    return fraction_kept(share, demand, bytes) >= 0.5;
}

/* The block cache comes with a read-ahead, for the epochs that it does not suit. The two share one
 * budget. On one rank, memory that they do not need may keep rows from epoch to epoch. */
static void choose_for_block_shuffle(struct stl_share *share, const struct stl_demand *demand,
                                     uint64_t bytes)
{
    const struct stl_cache_setting *setting = &share->setting;
    const uint64_t window = stl_blocks_window_bytes(setting);
    const uint64_t needed =
        stl_max(stl_mul_capped(window, 2), stl_min(BLOCKS_AHEAD_BYTES, bytes / 16));
    if (demand->schedule->world_size == 1 && !setting->track->selection &&
        stl_recipe_is_permutation(&demand->schedule->recipe) &&
        keeps_enough(share, demand, stl_sub_capped(bytes, needed))) {
        stl_share_give(share, STL_CACHE_HOST_ROWS, bytes - needed);
        bytes = needed;
    }
    stl_share_give(share, STL_CACHE_BLOCKS, bytes);
    if (stl_read_ahead_rows(setting, bytes))
        stl_share_give(share, STL_CACHE_READ_AHEAD, bytes);
}

static void take_if_cheaper(struct offer *best, enum stl_cache_kind kind, double cost)
{
    if (cost < best->cost)
        *best = (struct offer){kind, cost};
}

/* A read-ahead reads the whole track for each of its windows. */
static double read_ahead_cost(const struct stl_share *share, uint64_t bytes)
{
    const struct stl_cache_setting *setting = &share->setting;
    const struct stl_track *track = setting->track;
    const double rows = (double)stl_read_ahead_rows(setting, bytes) * setting->density.share;
    const uint64_t pass = stl_track_footprint(track, track->array->shape[0], 1, 0);
    return rows > 0 ? (double)pass / rows : (double)UINT64_MAX;
}

/* Weighs the caches for rows that come in no useful order against a read for each row. */
static struct offer best_for_exact_shuffle(const struct stl_share *share,
                                           const struct stl_demand *demand, uint64_t bytes)
{
    const struct stl_cache_setting *setting = &share->setting;
    const double row_cost =
        (double)((demand->cached ? CACHED_REQUEST_COST_BYTES : STL_REQUEST_COST_BYTES) +
                 stl_max(setting->track->piece_bytes,
                         stl_track_chunk_cost(setting->track).row_bytes));
    /* Disks differ, so a cache must promise about twice the speed. */
    struct offer best = {STL_CACHE_KINDS, row_cost / 2 + 1};
    if (!demand->config->options.no_sweep && stl_resident_bytes(setting) > bytes) {
        if (stl_recipe_is_permutation(&demand->schedule->recipe) && !setting->track->selection)
            take_if_cheaper(&best, STL_CACHE_SWEEP, (double)stl_sweep_cost(setting, bytes));
        else
            take_if_cheaper(&best, STL_CACHE_READ_AHEAD, read_ahead_cost(share, bytes));
    }
    /* Hot rows save nothing in the first epoch, which is counted as one of eight. */
    if (keeps_enough(share, demand, bytes)) {
        const double cost = row_cost * (1.125 - fraction_kept(share, demand, bytes));
        take_if_cheaper(&best, STL_CACHE_HOST_ROWS, best.kind == STL_CACHE_KINDS ? 0 : cost);
    }
    return best;
}

/* Whether some rows may be used much more often than others. */
static bool may_be_skewed(const struct stl_schedule *schedule)
{
    return !schedule || (schedule->recipe.draws && !stl_draws_are_mixture(schedule->recipe.draws));
}

/* Gives a track the caches that suit the order, if any does. */
static void choose_for_track(struct stl_share *share, const struct stl_demand *demand,
                             uint64_t bytes)
{
    const stl_shuffle shuffle = demand->schedule ? demand->schedule->recipe.shuffle : 0;
    if (shuffle == STL_SHUFFLE_BLOCK) {
        choose_for_block_shuffle(share, demand, bytes);
        return;
    }
    /* A spanned track keeps its first items, whichever are used most. */
    if (share->setting.track->sequences) {
        if (keeps_enough(share, demand, bytes))
            stl_share_give(share, STL_CACHE_HOST_ROWS, bytes);
        return;
    }
    enum stl_cache_kind kind = STL_CACHE_KINDS;
    if (shuffle == STL_SHUFFLE_FULL)
        kind = best_for_exact_shuffle(share, demand, bytes).kind;
    else if (keeps_enough(share, demand, bytes))
        kind = STL_CACHE_HOST_ROWS;
    if (kind == STL_CACHE_KINDS && may_be_skewed(demand->schedule) &&
        fraction_kept(share, demand, bytes) * LEAST_SKEWED_FRACTION >= 1)
        kind = STL_CACHE_HOST_ROWS;
    if (kind != STL_CACHE_KINDS)
        stl_share_give(share, kind, bytes);
}

/* Offers `room` to the tracks that are not resident, in proportion to their size. Returns whether
 * any took its part. */
static bool choose_for_tracks(struct stl_share *shares, const struct stl_demand *demand,
                              uint64_t room)
{
    const size_t count = demand->config->track_count;
    double all_bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (needs_reads(&shares[i]))
            all_bytes += (double)stl_resident_bytes(&shares[i].setting);
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        if (!needs_reads(&shares[i]))
            continue;
        const double part = (double)stl_resident_bytes(&shares[i].setting) / all_bytes;
        choose_for_track(&shares[i], demand, (uint64_t)((double)stl_min(room, INT64_MAX) * part));
        any = any || !needs_reads(&shares[i]) || shares[i].uses[STL_CACHE_HOST_ROWS];
    }
    return any;
}

int stl_choose_caches(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left,
                      stl_error *err)
{
    int rc = stl_choose_resident(budget, demand, left, err);
    if (rc < 0)
        return rc;
    stl_choose_gpu_caches(budget, demand, left);
    const uint64_t for_ring = stl_min(*left / 16, 128 * STL_MIB);
    if (choose_for_tracks(budget->shares, demand, *left - for_ring))
        *left = for_ring;
    return 0;
}
