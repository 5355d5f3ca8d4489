/* The cache for a track that the host's processes keep in one shared copy, and fill between them.
 *
 * To fill a segment, a process claims it by taking its lock, reads it, sets its flag and unlocks
 * it. If the process dies first, the kernel drops the lock, and another process claims the segment.
 * Every process pins each segment whose flag is set, and only then looks rows up in it. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "cache/resident.h"
#include "cache/shared_copy.h"

/* While one claimed segment is being read, the next is ready to keep the disk busy. */
#define MOST_CLAIMS 2
#define CLAIM_RETRY_NS (STL_NS_PER_SECOND / 1000)

/* If no segment arrives for this long, the process that claimed the missing ones may be stopped. */
#define MOST_WAIT_NS STL_NS_PER_SECOND

enum segment_state { MISSING, CLAIMED, PINNED };

struct shared {
    struct stl_resident base; /* its run set has every run, with no rows until they are pinned */
    const struct stl_shared_copy *copy;
    struct stl_segment *segments;
    uint8_t *states;      /* of each segment, in this process */
    size_t first_missing; /* all segments before it are pinned */
    size_t claims[MOST_CLAIMS];
    size_t claim_count;

    bool may_claim;         /* false once the host or the driver has refused memory */
    bool may_pin;           /* false once the driver has */
    uint64_t next_claim_ns; /* there was nothing to claim, so do not try again before then */
    uint64_t progress_ns;   /* when a segment last arrived */
    uint64_t bytes_read_for_batches; /* an estimate, of rows that were wanted before they arrived */
};

static uint64_t pinned_bytes(const struct shared *shared, size_t segment)
{
    return stl_align_up(stl_shared_segment_bytes(&shared->copy->layout, segment),
                        STL_PAGES_ALIGNMENT);
}

static bool allocate_segment(const struct shared *shared, size_t segment)
{
    const struct stl_shared_copy *copy = shared->copy;
    return stl_shared_memory_allocate(&copy->memory, segment * copy->layout.segment_bytes,
                                      pinned_bytes(shared, segment));
}

/* Gives up the claims whose reads are done, and flags their segments as filled. With `all`, also
 * gives up the others. Returns whether there were any. */
static bool release_claims(struct shared *shared, bool all)
{
    const size_t before = shared->claim_count;
    for (size_t i = before; i--;) {
        const size_t segment = shared->claims[i];
        if (stl_read_group_done(&shared->segments[segment].reads))
            shared->copy->filled[segment] = true;
        else if (!all)
            continue;
        stl_shared_memory_unlock(&shared->copy->memory, segment);
        shared->states[segment] = MISSING;
        shared->claims[i] = shared->claims[--shared->claim_count];
    }
    return shared->claim_count != before;
}

/* Locks the first segment that is neither filled nor claimed, and returns whether there was one. */
static bool lock_unclaimed_segment(const struct shared *shared, size_t *segment)
{
    const struct stl_shared_copy *copy = shared->copy;
    for (size_t i = shared->first_missing; i < copy->layout.segment_count; i++) {
        if (shared->states[i] != MISSING || copy->filled[i] ||
            !stl_shared_memory_try_lock(&copy->memory, i))
            continue;
        /* Look again: the last holder of the lock may have filled it just now. */
        *segment = i;
        if (!copy->filled[i])
            return true;
        stl_shared_memory_unlock(&copy->memory, i);
    }
    return false;
}

/* Processes that cannot see each other, as in separate containers, each fill a copy of their own.
 * So the host's memory is checked again before each segment. */
static bool host_has_memory_left(const struct stl_shared_copy *copy)
{
    return !copy->least_available || stl_available_memory("") >= copy->least_available;
}

/* Claims one more segment and queues its reads. Returns 1 if it did anything. */
static int claim_segment(struct shared *shared, stl_error *err)
{
    if (!shared->may_claim || shared->claim_count == MOST_CLAIMS ||
        stl_now_ns() < shared->next_claim_ns)
        return 0;
    size_t segment;
    if (!lock_unclaimed_segment(shared, &segment)) {
        shared->next_claim_ns = stl_now_ns() + CLAIM_RETRY_NS;
        return 0;
    }
    struct stl_read_group *reads = &shared->segments[segment].reads;
    shared->may_claim = host_has_memory_left(shared->copy) && allocate_segment(shared, segment);
    shared->base.cache.memory_was_refused = !shared->may_claim;
    const int rc = shared->may_claim
                       ? stl_shared_segment_plan_reads(&shared->copy->layout, segment, reads, err)
                       : 0;
    if (rc < 0 || !shared->may_claim) {
        stl_shared_memory_unlock(&shared->copy->memory, segment);
        return rc < 0 ? rc : 1;
    }
    stl_read_queue_add(shared->base.cache.setting.queue, reads, STL_AHEAD);
    shared->states[segment] = CLAIMED;
    shared->claims[shared->claim_count++] = segment;
    return 1;
}

/* Lets lookups find the rows of a segment that has just been pinned. */
static void add_rows_of_segment(struct shared *shared, size_t segment)
{
    const struct stl_shared_layout *layout = &shared->copy->layout;
    struct stl_cache *cache = &shared->base.cache;
    struct stl_run *runs = shared->base.set.runs;
    for (size_t i = layout->segments[segment].first_run; i < shared->segments[segment].end_run; i++)
        runs[i].count = runs[i + 1].first - runs[i].first;
    shared->states[segment] = PINNED;
    shared->progress_ns = stl_now_ns();
    cache->host_bytes += stl_shared_segment_bytes(layout, segment);
    cache->bytes_kept += stl_shared_segment_bytes(layout, segment);
    while (shared->first_missing < layout->segment_count &&
           shared->states[shared->first_missing] == PINNED)
        shared->first_missing++;
    cache->has_every_row = shared->first_missing == layout->segment_count;
}

/* Pins the first segment that is filled and not yet pinned. Returns 1 if there was one. */
static int pin_filled_segment(struct shared *shared, stl_error *err)
{
    const struct stl_shared_copy *copy = shared->copy;
    size_t segment = shared->first_missing;
    while (segment < copy->layout.segment_count &&
           (shared->states[segment] != MISSING || !copy->filled[segment]))
        segment++;
    if (!shared->may_pin || segment == copy->layout.segment_count)
        return 0;
    allocate_segment(shared, segment); /* it has its pages, but this maps them as huge ones */
    struct stl_device *device = shared->base.cache.setting.device;
    const int rc = device->ops->pin_existing(device, shared->segments[segment].reads.buffer,
                                             pinned_bytes(shared, segment), err);
    if (rc == -ENOMEM) {
        shared->base.cache.memory_was_refused = true;
        shared->may_pin = shared->may_claim = false;
    } else if (rc < 0) {
        return rc;
    } else {
        add_rows_of_segment(shared, segment);
    }
    return 1;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct shared *shared = (struct shared *)cache;
    (void)progress;
    if (cache->has_every_row)
        return 0;
    const bool released = release_claims(shared, false);
    const int claimed = claim_segment(shared, err);
    const int pinned = claimed < 0 ? claimed : pin_filled_segment(shared, err);
    cache->needs_polling = !cache->has_every_row && shared->may_pin;
    return pinned < 0 ? pinned : released || claimed || pinned;
}

/* The reads of the claimed segments were dropped when the loader's threads ended. */
static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct shared *shared = (struct shared *)cache;
    (void)start;
    release_claims(shared, true);
    shared->progress_ns = stl_now_ns();
}

static bool expects_more_segments(const struct shared *shared)
{
    return !shared->base.cache.has_every_row && shared->may_pin &&
           (shared->claim_count || stl_now_ns() - shared->progress_ns < MOST_WAIT_NS);
}

/* Waits for the copy, unless the consumer is running out of batches and the copy is far from whole.
 * Then a batch reads the rows that it lacks. Those reads repeat the copy's, so all ranks together
 * may spend only an eighth of its size on them. */
static uint64_t rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                           struct stl_positions positions)
{
    const struct shared *shared = (struct shared *)cache;
    const struct stl_shared_copy *copy = shared->copy;
    if (!expects_more_segments(shared))
        return positions.count;
    const size_t first_missing_run = copy->layout.segments[shared->first_missing].first_run;
    const uint64_t rows_arrived =
        shared->base.set.runs[first_missing_run].first / cache->setting.track->piece_count;
    const uint64_t awaited = stl_resident_bytes_awaited(cache, rows_arrived, &positions);
    const bool read_now = progress->consumer_is_running_low && awaited > STL_WORTH_WAITING_BYTES &&
                          shared->bytes_read_for_batches < copy->layout.bytes / 8 / copy->ranks;
    return !awaited || read_now ? positions.count : 0;
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    struct shared *shared = (struct shared *)cache;
    const struct stl_track *track = cache->setting.track;
    const size_t found = stl_resident_lookup(cache, lookup);
    const uint64_t missed = lookup->count * track->piece_count - found;
    shared->bytes_read_for_batches += missed * (track->piece_bytes + track->alignment);
    return found;
}

static struct stl_run find_run(struct stl_cache *cache, struct stl_place place, uint64_t unit,
                               uint64_t count)
{
    struct shared *shared = (struct shared *)cache;
    const struct stl_track *track = cache->setting.track;
    (void)place;
    const struct stl_run found = stl_cache_find_run(&shared->base.set.table, unit, count);
    if (!found.count)
        shared->bytes_read_for_batches += count * track->piece_bytes + track->alignment;
    return found;
}

/* The claims end when the loader closes the copy. */
static void destroy(struct stl_cache *cache)
{
    struct shared *shared = (struct shared *)cache;
    struct stl_device *device = cache->setting.device;
    for (size_t i = 0; shared->states && i < shared->copy->layout.segment_count; i++)
        if (shared->states[i] == PINNED)
            device->ops->unpin_existing(device, shared->segments[i].reads.buffer);
    free(shared->base.set.runs);
    free(shared->base.set.buckets);
    free(shared->segments);
    free(shared->states);
    free(shared);
}

/* Describes all segments and runs at the addresses that they have in this process. */
static void describe_copy(struct shared *shared)
{
    const struct stl_shared_layout *layout = &shared->copy->layout;
    struct stl_run_set *set = &shared->base.set;
    uint8_t *data = shared->copy->memory.data;
    for (size_t i = 0; i < layout->segment_count; i++) {
        const uint64_t bytes = stl_shared_segment_bytes(layout, i);
        shared->segments[i] = (struct stl_segment){
            .next = i + 1 < layout->segment_count ? &shared->segments[i + 1] : NULL,
            .reads = {.buffer = data + i * layout->segment_bytes,
                      .batch = UINT64_MAX,
                      .bytes = bytes},
            .end_run = layout->segments[i + 1].first_run,
        };
        shared->base.cache.bytes_to_keep += bytes;
    }
    for (size_t i = 0; i <= layout->run_count; i++)
        set->runs[i] =
            (struct stl_run){layout->runs[i].first, 0, layout->runs[i].address + (uintptr_t)data};
    set->track = shared->base.cache.setting.track;
    set->first = shared->segments;
    set->run_count = layout->run_count;
    set->table = (struct stl_run_table){
        .runs = set->runs, .run_count = set->run_count, .stride = set->track->run_stride};
    stl_run_set_build_index(set);
}

int stl_shared_cache_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                            struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy,
                                             .find_run = find_run};
    struct shared *shared = stl_cache_allocate(sizeof *shared, &ops, setting, next);
    if (!shared)
        return stl_fail_memory(err);
    *out = &shared->base.cache;
    const struct stl_shared_layout *layout = &setting->shared_copy->layout;
    shared->copy = setting->shared_copy;
    shared->may_claim = shared->may_pin = true;
    shared->segments = calloc(layout->segment_count, sizeof *shared->segments);
    shared->states = calloc(layout->segment_count, sizeof *shared->states);
    shared->base.set.runs = calloc(layout->run_count + 1, sizeof *layout->runs);
    if (!shared->segments || !shared->states || !shared->base.set.runs)
        return stl_fail_memory(err);
    describe_copy(shared);
    shared->base.cache.host_bytes = stl_shared_layout_list_bytes(layout);
    return 0;
}
