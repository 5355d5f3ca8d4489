#include "loader/sharing.h"

#include <unistd.h>

#include "base/error.h"
#include "base/system.h"
#include "loader/budget.h"

/* By default, a smaller track is not worth the search for its copy. */
#define LEAST_SHARED_BYTES STL_MIB

/* Other copies never lower a budget below this, which holds two default windows of the block
 * shuffle. */
#define LEAST_LOWERED_BUDGET (320 * STL_MIB)

static bool wants_to_share(const struct stl_demand *demand)
{
    const stl_loader_options *options = &demand->config->options;
    if (options->share != STL_SHARE_AUTO)
        return options->share == STL_SHARE_ALWAYS;
    /* Under the block shuffle, a job on several hosts needs only a part of the data on each. */
    const struct stl_schedule *schedule = demand->schedule;
    const bool reads_only_a_part = options->io != STL_IO_RESIDENT && schedule &&
                                   schedule->recipe.shuffle == STL_SHUFFLE_BLOCK &&
                                   options->world_size > options->local_ranks;
    return options->local_ranks > 1 && !reads_only_a_part;
}

/* The part of the host's available memory that all shared copies may take together. It is that of
 * the default budget, or 0 for no such limit if the caller gave a budget. */
static double host_fraction(const stl_loader_options *options)
{
    return options->memory ? 0 : options->io == STL_IO_RESIDENT ? 0.8 : 1.0 / 3;
}

/* The most that a track's copy may take. A copy holds the whole track, in whole disk blocks, so it
 * may be somewhat larger than a private one. `room` is what a budget from the caller has for it.
 * With the default budget, this only spares the work of laying out a copy that the host could never
 * hold. */
static uint64_t most_copy_bytes(const struct stl_share *share, const stl_loader_options *options,
                                uint64_t room)
{
    const double host_bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (!options->memory)
        room = stl_min((uint64_t)(host_bytes * host_fraction(options)),
                       stl_available_address_space() / 2);
    const uint64_t twice_private = stl_mul_capped(stl_resident_bytes(&share->setting), 2);
    return stl_min(stl_add_capped(twice_private, STL_MIB), room);
}

/* Makes the track resident. A budget from the caller must hold the whole copy. The default budget
 * is this rank's part of the host's, so it pays only this rank's part of the copy, and grows by the
 * rest. */
static void pay_for_copy(struct stl_budget *budget, struct stl_share *share,
                         const stl_loader_options *options, uint64_t *left)
{
    const struct stl_shared_copy *copy = share->setting.shared_copy;
    const uint64_t copy_bytes = copy ? copy->layout.bytes : stl_resident_bytes(&share->setting);
    const uint64_t list_bytes = copy ? stl_shared_layout_list_bytes(&copy->layout) : 0;
    stl_share_give(share, STL_CACHE_RESIDENT, copy_bytes + list_bytes);
    *left -= list_bytes;
    const uint64_t paid =
        options->memory ? copy_bytes : stl_min(copy_bytes / options->local_ranks, *left / 4 * 3);
    *left -= paid;
    budget->total += copy_bytes - paid;
}

/* Lowers the default budget to this rank's part of what the host's copies have left. Ranks that
 * load different files would otherwise take more together than the host's budget. */
static void leave_room_for_other_copies(struct stl_budget *budget, uint64_t rank_bytes,
                                        uint64_t *left)
{
    const uint64_t excess = stl_sub_capped(*left, stl_max(rank_bytes, LEAST_LOWERED_BUDGET));
    *left -= excess;
    budget->total -= excess;
}

static int open_copy(struct stl_budget *budget, struct stl_share *share,
                     const struct stl_demand *demand, uint64_t most_bytes, uint64_t *left,
                     stl_error *err)
{
    const stl_loader_options *options = &demand->config->options;
    struct stl_shared_tracks *shared = demand->shared;
    struct stl_shared_copy *copy;
    struct stl_host_limit host = {host_fraction(options), UINT64_MAX};
    const struct stl_layout_limits limits = {most_bytes, *left / 2};
    int rc = stl_shared_copy_open(&copy, share->setting.track, shared->device, limits, &host, err);
    if (host.bytes_left != UINT64_MAX)
        leave_room_for_other_copies(budget, host.bytes_left / options->local_ranks, left);
    if (rc < 0)
        return rc;
    copy->ranks = options->local_ranks;
    /* Half of what the copies were meant to leave free. */
    copy->least_available = (uint64_t)((double)demand->available * (1 - host.fraction) / 2);
    copy->next = shared->copies;
    share->setting.shared_copy = shared->copies = copy;
    return 0;
}

static int share_track(struct stl_budget *budget, struct stl_share *share,
                       const struct stl_demand *demand, uint64_t room, uint64_t *left,
                       stl_error *err)
{
    const stl_loader_options *options = &demand->config->options;
    if (options->io != STL_IO_AUTO && options->io != STL_IO_RESIDENT)
        return stl_fail_value(err, "io=\"%s\" keeps no copy", stl_io_name(options->io));
    int rc = stl_shared_copy_check_track(share->setting.track, err);
    if (rc < 0)
        return rc;
    const uint64_t most_bytes = most_copy_bytes(share, options, room);
    /* A budget that is only being checked opens nothing, and assumes that the copy can be had. */
    if (demand->shared)
        rc = open_copy(budget, share, demand, most_bytes, left, err);
    else if (stl_resident_bytes(&share->setting) > most_bytes)
        rc = -ENOMEM;
    if (rc == 0)
        pay_for_copy(budget, share, options, left);
    return rc;
}

/* Returns the track that follows `last` in the order of size, the smallest if that is NULL, and
 * NULL after the largest. */
static struct stl_share *next_by_size(struct stl_share *shares, size_t count,
                                      const struct stl_share *last)
{
    const uint64_t last_bytes = last ? stl_resident_bytes(&last->setting) : 0;
    struct stl_share *next = NULL;
    uint64_t next_bytes = 0;
    for (struct stl_share *share = shares; share < shares + count; share++) {
        const uint64_t bytes = stl_resident_bytes(&share->setting);
        const bool follows = !last || bytes > last_bytes || (bytes == last_bytes && share > last);
        if (follows && (!next || bytes < next_bytes)) {
            next = share;
            next_bytes = bytes;
        }
    }
    return next;
}

static uint64_t bytes_of_uncached_tracks(const struct stl_share *shares, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (!stl_share_supplies_rows(&shares[i]))
            bytes = stl_add_capped(bytes, stl_resident_bytes(&shares[i].setting));
    return bytes;
}

/* The smallest tracks go first. If not all fit a budget from the caller, a track may take only a
 * quarter of what is left, because the others need it more. */
void stl_choose_shared(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left)
{
    const size_t count = wants_to_share(demand) ? demand->config->track_count : 0;
    const uint64_t least = demand->config->options.share == STL_SHARE_AUTO ? LEAST_SHARED_BYTES : 0;
    for (struct stl_share *share = NULL; (share = next_by_size(budget->shares, count, share));) {
        const struct stl_track *track = share->setting.track;
        if (stl_share_supplies_rows(share) || stl_track_in_memory(track) ||
            !track->array->shape[0] || stl_resident_bytes(&share->setting) < least)
            continue;
        const uint64_t all = bytes_of_uncached_tracks(budget->shares, count);
        const uint64_t others = all - stl_resident_bytes(&share->setting);
        const uint64_t room = all <= *left || !others ? *left - others : *left / 4;
        share_track(budget, share, demand, room, left,
                    demand->shared ? &demand->shared->refusal : NULL);
    }
}

int stl_warn_if_not_shared(const struct stl_shared_tracks *shared,
                           const stl_loader_options *options, struct stl_warnings *warnings,
                           stl_error *err)
{
    if (options->share != STL_SHARE_ALWAYS || !shared->refusal.code)
        return 0;
    return stl_warn(warnings, err,
                    "share=True cannot be had, so this process reads the files for itself "
                    "(share=False accepts that): %.700s",
                    shared->refusal.message);
}
