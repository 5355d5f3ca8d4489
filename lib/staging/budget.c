#include "staging/budget.h"

#include "base/error.h"
#include "base/system.h"

#define MOST_PART_UNITS 16384
#define SCRATCH_PER_UNIT 160

/* Small batches go by faster than a thread wakes, so more of them are kept ready. On a GPU they go
 * by quicker still, and share launches. */
#define SMALL_BATCHES 16
#define SMALL_BATCHES_ON_GPU 64
#define SMALL_BATCHES_BYTES (4 * STL_MIB)

/* What one more request costs when the page cache answers it. */
#define CACHED_REQUEST_COST_BYTES (4 * STL_KIB)

uint64_t stl_staged_row_bytes(const struct stl_track *track)
{
    /* A piece follows a gap that is read with it, or the padding that aligns a new read: in the
     * ring, what comes before it is lists, or reads of any other alignment. */
    const uint64_t before = stl_max(STL_NEAR_BYTES, track->alignment);
    return stl_mul_capped(track->piece_count,
                          stl_extent_bound(track->span, track->alignment, before));
}

bool stl_track_in_memory(const struct stl_track *track)
{
    for (size_t i = 0; i < track->array->shard_count; i++)
        if (!stl_source_in_memory(track->array->shards[i].source))
            return false;
    return true;
}

/* What a row and a batch ask of the memory that every loader needs. */
struct needs {
    uint64_t row_units;
    uint64_t staged_row; /* at most, in the ring */
    uint64_t batch_bytes;
    uint64_t least_ring;
};

static struct needs measure(const struct stl_demand *demand, struct stl_share *shares)
{
    const uint64_t batch_size = stl_max(demand->schedule->batch_size, 1);
    struct needs needs = {.staged_row = sizeof(int64_t)};
    uint64_t stored_row = 0;
    for (size_t i = 0; i < demand->track_count; i++) {
        const struct stl_track *track = &demand->tracks[i];
        const bool in_place = demand->on_cpu && stl_track_in_memory(track);
        shares[i] = (struct stl_share){in_place ? STL_IN_PLACE : STL_STREAM, 0};
        needs.row_units = stl_add_capped(needs.row_units, track->piece_count);
        if (!in_place) {
            needs.staged_row = stl_add_capped(needs.staged_row, stl_staged_row_bytes(track));
            stored_row = stl_add_capped(stored_row, stl_track_row_bytes(track));
        }
    }
    needs.staged_row =
        stl_add_capped(needs.staged_row, stl_mul_capped(needs.row_units, sizeof(uint64_t)));
    const uint64_t rows = stl_min(batch_size, stl_max(demand->schedule->recipe.rows, 1));
    needs.batch_bytes = stl_mul_capped(rows, demand->batch_row_bytes);
    needs.least_ring = stl_align_up(
        stl_max(stl_mul_capped(rows, stored_row), stl_add_capped(needs.staged_row, STL_PART_SLACK)),
        STL_PAGES_ALIGNMENT);
    return needs;
}

static int check_decoded(struct stl_budget *budget, const struct stl_files *files, uint64_t room,
                         stl_error *err)
{
    const struct stl_source *largest = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const struct stl_source *source = files->all[i].source;
        if (!source->decode)
            continue;
        budget->decoded_bytes = stl_add_capped(budget->decoded_bytes, source->bytes);
        if (!largest || source->bytes > largest->bytes)
            largest = source;
    }
    if (!largest || budget->decoded_bytes <= room)
        return 0;
    return stl_fail_value(err,
                          "%s cannot be read in place, and decoding needs a memory budget of %s, "
                          "not %s: raise `memory`, or rewrite the file with: %s",
                          QUOTED(largest->name),
                          BYTES(stl_add_capped(budget->decoded_bytes, budget->total - room)),
                          BYTES(budget->total), largest->decode_advice);
}

/* Settles the total and the fixed costs, and finds what is left beyond the least ring. */
static int settle_total(struct stl_budget *budget, const struct stl_demand *demand,
                        const struct needs *needs, uint64_t *left, stl_error *err)
{
    const stl_loader_options *options = demand->options;
    const uint64_t host_batch = demand->on_cpu ? needs->batch_bytes : 0;
    const uint64_t least_units = stl_max(needs->row_units, 64);
    const uint64_t least = stl_add_capped(
        stl_add_capped(needs->least_ring, stl_mul_capped(least_units, SCRATCH_PER_UNIT)),
        stl_mul_capped(host_batch, 1 + STL_HELD_BATCHES));
    /* A third leaves room for a second loader, and for the program. */
    const uint64_t ours = demand->available / options->local_ranks;
    budget->total = options->io == STL_IO_RESIDENT ? ours / 5 * 4 : ours / 3;
    budget->total =
        options->memory ? options->memory : stl_max(budget->total, stl_min(least, ours));
    if (budget->total < least)
        return stl_fail_value(err,
                              "a memory budget of %s is too small for one batch: it needs %s "
                              "(%" PRIu64 " bytes); raise `memory` or lower `batch_size`",
                              BYTES(budget->total), BYTES(least), least);
    *left = budget->total - least;
    int rc = check_decoded(budget, demand->files, *left, err);
    if (rc < 0)
        return rc;
    *left -= budget->decoded_bytes;

    const uint64_t more_units =
        stl_min(stl_sub_capped(MOST_PART_UNITS, least_units), *left / 32 / SCRATCH_PER_UNIT);
    budget->part_units = least_units + more_units;
    budget->scratch_bytes = budget->part_units * SCRATCH_PER_UNIT;
    *left -= more_units * SCRATCH_PER_UNIT;

    uint64_t depth = options->prefetch;
    const uint64_t small =
        stl_min(demand->on_cpu ? SMALL_BATCHES : SMALL_BATCHES_ON_GPU,
                stl_min(SMALL_BATCHES_BYTES, *left / 16) / stl_max(needs->batch_bytes, 1));
    if (options->batch_size)
        depth = stl_max(depth, small);
    if (host_batch)
        depth = stl_min(depth, 1 + *left / 2 / host_batch);
    budget->depth = (uint32_t)depth;
    *left -= (depth - 1) * host_batch;
    budget->ready_bytes = UINT64_MAX;
    if (demand->on_cpu && !options->batch_size) {
        budget->ready_bytes = *left / 4;
        *left -= budget->ready_bytes;
    }
    return 0;
}

static bool may_stay(const struct stl_demand *demand, const struct stl_track *track)
{
    const struct stl_schedule *schedule = demand->schedule;
    if (demand->options->io == STL_IO_RESIDENT || stl_track_in_memory(track))
        return true;
    /* Under the block shuffle, a rank of several reads only its own share. */
    return demand->options->io == STL_IO_AUTO &&
           (schedule->recipe.shuffle != STL_SHUFFLE_BLOCK || schedule->world_size == 1);
}

/* Keeps the smallest tracks first: each one kept saves a request for every row. */
static int choose_resident(struct stl_share *shares, const struct stl_demand *demand,
                           const struct stl_budget *budget, uint64_t *left, stl_error *err)
{
    for (;;) {
        size_t best = SIZE_MAX;
        uint64_t least = UINT64_MAX, all = 0, candidates = 0;
        for (size_t i = 0; i < demand->track_count; i++) {
            if (shares[i].strategy != STL_STREAM || !may_stay(demand, &demand->tracks[i]))
                continue;
            const uint64_t bytes = stl_resident_bytes(&demand->tracks[i]);
            all = stl_add_capped(all, bytes);
            candidates++;
            if (bytes <= least) {
                least = bytes;
                best = i;
            }
        }
        if (all > *left && demand->options->io == STL_IO_RESIDENT)
            return stl_fail_value(
                err, "io=\"resident\" needs a memory budget of %s, not %s: raise `memory`",
                BYTES(stl_add_capped(all + all / 16, budget->total - *left) + SMALL_BATCHES_BYTES),
                BYTES(budget->total));
        /* Tracks that must stream need the memory more. */
        if (!candidates || least > (all <= *left ? *left : *left / 4))
            return 0;
        shares[best] = (struct stl_share){STL_RESIDENT, least};
        *left -= least;
    }
}

static bool is_streamed_file(const struct stl_demand *demand, const struct stl_share *shares,
                             size_t track)
{
    return shares[track].strategy == STL_STREAM && !stl_track_in_memory(&demand->tracks[track]);
}

static void choose_store(struct stl_share *share, const struct stl_demand *demand,
                         const struct stl_track *track, uint64_t bytes)
{
    const struct stl_schedule *schedule = demand->schedule;
    if (schedule->recipe.shuffle == STL_SHUFFLE_BLOCK)
        *share = (struct stl_share){STL_WINDOWS, bytes};
    if (schedule->recipe.shuffle != STL_SHUFFLE_FULL || demand->options->no_sweep ||
        stl_resident_bytes(track) <= bytes)
        return;
    /* Disks differ, so a sweep must promise twice the speed. */
    const uint64_t random_cost =
        (demand->cached ? CACHED_REQUEST_COST_BYTES : STL_REQUEST_COST_BYTES) + track->span;
    if (stl_sweep_cost(track, schedule, bytes) <= random_cost / 2)
        *share = (struct stl_share){STL_SWEEP, bytes};
}

/* Offers `room` to the tracks that still stream, by their size. Returns whether any took a part. */
static bool choose_stores(struct stl_share *shares, const struct stl_demand *demand, uint64_t room)
{
    double weights = 0;
    for (size_t i = 0; i < demand->track_count; i++)
        if (is_streamed_file(demand, shares, i))
            weights += (double)stl_resident_bytes(&demand->tracks[i]);
    bool any = false;
    for (size_t i = 0; i < demand->track_count; i++) {
        if (!is_streamed_file(demand, shares, i))
            continue;
        const double part = (double)stl_resident_bytes(&demand->tracks[i]) / weights;
        choose_store(&shares[i], demand, &demand->tracks[i],
                     (uint64_t)((double)stl_min(room, INT64_MAX) * part));
        any = any || shares[i].strategy != STL_STREAM;
    }
    return any;
}

/* Enough for a full queue of reads, and for the batches that wait behind it. */
static uint64_t useful_ring(const struct stl_demand *demand, const struct stl_share *shares,
                            const struct needs *needs)
{
    uint64_t streamed_row = 0;
    for (size_t i = 0; i < demand->track_count; i++)
        if (shares[i].strategy == STL_STREAM)
            streamed_row = stl_add_capped(streamed_row, stl_staged_row_bytes(&demand->tracks[i]));
    uint64_t bytes = 16 * STL_MIB;
    if (streamed_row)
        bytes = stl_clamp(stl_mul_capped(streamed_row, 4 * (uint64_t)STL_QUEUE_DEPTH), 32 * STL_MIB,
                          128 * STL_MIB);
    const uint64_t rows = demand->schedule->recipe.rows;
    bytes = stl_min(bytes, stl_max(stl_mul_capped(rows, needs->staged_row), STL_MIB));
    return stl_max(bytes, stl_mul_capped(needs->staged_row, 4));
}

int stl_budget_share(struct stl_budget *budget, struct stl_share *shares,
                     const struct stl_demand *demand, stl_error *err)
{
    *budget = (struct stl_budget){0};
    const struct needs needs = measure(demand, shares);
    uint64_t left;
    int rc = settle_total(budget, demand, &needs, &left, err);
    if (rc == 0 && demand->schedule->recipe.rows)
        rc = choose_resident(shares, demand, budget, &left, err);
    if (rc < 0)
        return rc;
    const uint64_t beside_stores = stl_min(left / 16, 128 * STL_MIB);
    if (demand->schedule->recipe.rows && choose_stores(shares, demand, left - beside_stores))
        left = beside_stores;
    /* A batch larger than the ring goes through it in parts. */
    budget->ring_bytes =
        stl_min(stl_align_up(useful_ring(demand, shares, &needs), STL_PAGES_ALIGNMENT),
                stl_align_down(needs.least_ring + left, STL_PAGES_ALIGNMENT));
    return 0;
}
