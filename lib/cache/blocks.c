/* The cache for the block shuffle. It holds the blocks of the shuffle window that batches are drawn
 * from, and meanwhile reads those of the next windows. */
#include <stdlib.h>

#include "base/error.h"
#include "cache/run_set.h"

/* It holds two windows, or more if together they are too small to keep a disk busy. */
#define MOST_WINDOWS 16
#define BUSY_BYTES (64 * STL_MIB)
#define REMOTE_BUSY_BYTES (600 * STL_MIB) /* the same for a hundred connections to a server */

/* An epoch with fewer windows than this is read only once the consumer is known to want it. */
#define MANY_WINDOWS 8
/* The same for remote files, where bytes that are fetched in vain may cost money. */
#define MANY_REMOTE_WINDOWS 32

/* Names one window of one epoch. */
struct window_number {
    uint64_t epoch;
    uint64_t index;
};

struct window {
    struct window_number number;
    struct stl_run_set set;
};

struct blocks {
    struct stl_cache cache;
    struct stl_segment_pool pool;
    struct stl_cursor start;
    struct stl_order order; /* of the epoch that was last asked about */

    /* The windows in memory form a ring, from count `oldest` up to count `end`. */
    struct window windows[MOST_WINDOWS];
    uint64_t oldest;
    uint64_t end;
    size_t most_windows;
    struct window_number next; /* to read after those */

    /* The epochs before this are left to the read-ahead, which is the next cache if there is one.
     */
    uint64_t first_epoch;
};

static struct window *window_at(struct blocks *blocks, uint64_t count)
{
    return &blocks->windows[count % MOST_WINDOWS];
}

static bool comes_before(struct window_number a, struct window_number b)
{
    return a.epoch < b.epoch || (a.epoch == b.epoch && a.index < b.index);
}

/* An epoch that was begun on another world size keeps its lanes. Later ones have one per rank. */
static struct stl_cursor start_of(const struct blocks *blocks, uint64_t epoch)
{
    if (epoch == blocks->start.epoch)
        return blocks->start;
    return stl_schedule_epoch_start(blocks->cache.setting.schedule, epoch);
}

static const struct stl_order *order_of(struct blocks *blocks, uint64_t epoch)
{
    if (!blocks->order.lanes || blocks->order.epoch != epoch)
        stl_order_init(&blocks->order, &blocks->cache.setting.schedule->recipe,
                       start_of(blocks, epoch));
    return &blocks->order;
}

static struct window_number window_of(struct blocks *blocks, struct stl_place place)
{
    return (struct window_number){
        place.epoch, stl_order_window_at(order_of(blocks, place.epoch), place.position)};
}

/* The segments for one lane's share of a window. */
static struct stl_segment_need lane_need(const struct stl_cache_setting *setting,
                                         const struct stl_order *order)
{
    const struct stl_window_size size = stl_order_window_size(order);
    return stl_segments_for(setting, size.rows, size.ranges);
}

uint64_t stl_blocks_window_bytes(const struct stl_cache_setting *setting)
{
    struct stl_order order;
    stl_order_init(&order, &setting->schedule->recipe,
                   stl_schedule_epoch_start(setting->schedule, 0));
    return lane_need(setting, &order).total_bytes;
}

/* Whether the budget holds this rank's blocks for one window of the epoch that goes on from
 * `start`, and those blocks can be read with few requests. */
static bool suits_epoch(const struct stl_cache_setting *setting, struct stl_cursor start)
{
    const struct stl_track *track = setting->track;
    const bool scattered = (!track->run_stride || setting->density.ranges_per_id > 0.5) &&
                           track->piece_bytes < STL_REQUEST_COST_BYTES;
    struct stl_order order;
    stl_order_init(&order, &setting->schedule->recipe, start);
    const uint64_t lanes = order.lanes / stl_schedule_lane_spacing(setting->schedule, start);
    return !scattered &&
           stl_mul_capped(lane_need(setting, &order).total_bytes, lanes) <= setting->budget;
}

/* An epoch that was resumed on another world size may need too many blocks at once, while the
 * epochs after it do not. */
uint64_t stl_blocks_first_epoch(const struct stl_cache_setting *setting, struct stl_cursor start)
{
    if (!suits_epoch(setting, stl_schedule_epoch_start(setting->schedule, 0)))
        return UINT64_MAX;
    return start.epoch + !suits_epoch(setting, start);
}

static void drop_all_windows(struct blocks *blocks)
{
    while (blocks->oldest < blocks->end)
        stl_run_set_clear(&window_at(blocks, blocks->oldest++)->set, &blocks->pool);
}

static bool is_remote(const struct blocks *blocks)
{
    return blocks->cache.setting.track->files[0]->is_remote;
}

static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct blocks *blocks = (struct blocks *)cache;
    drop_all_windows(blocks);
    blocks->start = start;
    blocks->order.lanes = 0;
    blocks->next = (struct window_number){0, 0};

    /* The sizes are worked out again, because a loaded state may have brought another window. */
    blocks->first_epoch = cache->next ? stl_blocks_first_epoch(&cache->setting, start) : 0;
    const bool starts_later = blocks->first_epoch > start.epoch;
    const struct stl_segment_need need =
        lane_need(&cache->setting, order_of(blocks, start.epoch + starts_later));
    if (starts_later || blocks->pool.segment_bytes != need.segment_bytes)
        stl_segment_pool_clear(&blocks->pool);
    blocks->pool.segment_bytes = need.segment_bytes;
    blocks->pool.limit = cache->setting.budget / stl_div_up(need.total_bytes, need.count);
    const uint64_t busy_bytes = is_remote(blocks) ? REMOTE_BUSY_BYTES : BUSY_BYTES;
    blocks->most_windows = stl_clamp(busy_bytes / need.total_bytes, 2, MOST_WINDOWS);
}

/* Chunks are never decoded for an epoch that may not be wanted. */
static bool may_read_epoch(struct blocks *blocks, const struct stl_progress *progress,
                           uint64_t epoch)
{
    if (epoch <= progress->consumer_epoch || progress->consumer_wants_more_epochs)
        return true;
    return !blocks->cache.setting.track->files[0]->chunks &&
           order_of(blocks, epoch)->windows >=
               (is_remote(blocks) ? MANY_REMOTE_WINDOWS : MANY_WINDOWS);
}

/* Cuts off the rows that an earlier cache holds for good. */
static void leave_out_first_rows(struct stl_range *ranges, size_t count, uint64_t rows)
{
    for (struct stl_range *range = ranges; range < ranges + count; range++) {
        const uint64_t cut = stl_min(stl_sub_capped(rows, range->first), range->count);
        *range = (struct stl_range){range->first + cut, range->count - cut};
    }
}

/* Lists the ids that this rank may get from the next window, in `*ranges`, which the caller frees.
 * A rank normally has one lane, but after a change of world size it draws from several. */
static int list_next_window(struct blocks *blocks, struct stl_range **ranges, size_t *count,
                            stl_error *err)
{
    const struct stl_cache_setting *setting = &blocks->cache.setting;
    const struct stl_order *order = order_of(blocks, blocks->next.epoch);
    const uint64_t spacing =
        stl_schedule_lane_spacing(setting->schedule, start_of(blocks, blocks->next.epoch));
    /* Leave out the lanes for which there are no segments, or whose ranges alone would take an
     * eighth of the budget. Each batch reads its rows of those for itself. */
    const uint64_t lane_ranges = stl_order_window_size(order).ranges;
    const uint64_t fitting = stl_min(blocks->pool.limit / lane_need(setting, order).count + 1,
                                     setting->budget / 8 / sizeof **ranges / lane_ranges);
    const uint64_t lanes = stl_min(order->lanes / spacing, fitting);
    *ranges = calloc(lanes * lane_ranges + 1, sizeof **ranges);
    if (!*ranges)
        return stl_fail_memory(err);
    *count = 0;
    for (uint64_t i = 0; i < lanes; i++)
        *count += stl_order_window_ranges(order, setting->schedule->rank % spacing + i * spacing,
                                          blocks->next.index, *ranges + *count);
    leave_out_first_rows(*ranges, *count, blocks->cache.skip_rows);
    return 0;
}

/* Adds the next window to the ring, with nothing requested yet. */
static int open_next_window(struct blocks *blocks, stl_error *err)
{
    struct window *window = window_at(blocks, blocks->end);
    struct stl_range *ranges;
    size_t count;
    int rc = list_next_window(blocks, &ranges, &count, err);
    if (rc < 0 ||
        (rc = stl_run_set_begin(&window->set, blocks->cache.setting.track, ranges, count, err)) < 0)
        return rc;
    window->number = blocks->next;
    blocks->end++;
    if (++blocks->next.index == order_of(blocks, window->number.epoch)->windows)
        blocks->next = (struct window_number){window->number.epoch + 1, 0};
    return 1;
}

/* Frees the windows before the one that holds `retired`, and returns whether there were any. */
static bool drop_retired_windows(struct blocks *blocks, struct stl_place retired)
{
    const struct window_number in_use = window_of(blocks, retired);
    if (comes_before(blocks->next, in_use))
        blocks->next = in_use;
    const uint64_t before = blocks->oldest;
    for (; blocks->oldest < blocks->end; blocks->oldest++) {
        struct window *window = window_at(blocks, blocks->oldest);
        if (window->set.reading || !comes_before(window->number, in_use))
            break;
        stl_run_set_clear(&window->set, &blocks->pool);
    }
    return blocks->oldest != before;
}

/* Requests one more segment of the newest window, or else opens the next. Returns 1 if it did. */
static int request_more(struct blocks *blocks, const struct stl_progress *progress, stl_error *err)
{
    const uint64_t count = blocks->end - blocks->oldest;
    struct stl_run_set *newest = &window_at(blocks, blocks->end - 1)->set;
    if (!count || stl_run_set_all_requested(newest)) {
        const bool may_open =
            count < blocks->most_windows && may_read_epoch(blocks, progress, blocks->next.epoch);
        return may_open ? open_next_window(blocks, err) : 0;
    }
    const int rc = stl_run_set_request(newest, &blocks->pool, err);
    if (rc != 0 || count > 1)
        return rc;
    /* No other window can give segments back, so the budget holds only a part of this one. */
    stl_run_set_truncate(newest);
    return 1;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct blocks *blocks = (struct blocks *)cache;
    /* The two share one budget, so this cache waits until the read-ahead has freed its memory. */
    if (progress->retired.epoch < blocks->first_epoch || (cache->next && cache->next->host_bytes))
        return 0;
    bool did_work = false;
    for (uint64_t i = blocks->oldest; i < blocks->end; i++)
        did_work |= stl_run_set_collect(&window_at(blocks, i)->set);
    did_work |= drop_retired_windows(blocks, progress->retired);
    if (cache->setting.queue->waiting[STL_AHEAD] >= STL_QUEUE_DEPTH)
        return did_work;
    const int requested = request_more(blocks, progress, err);
    return requested ? requested : did_work;
}

/* The rows of the window that holds a place, or NULL if that window is not open. */
static const struct stl_run_set *find_window(struct blocks *blocks, struct stl_place place)
{
    const struct window_number wanted = window_of(blocks, place);
    for (uint64_t i = blocks->oldest; i < blocks->end; i++) {
        const struct window *window = window_at(blocks, i);
        if (window->number.epoch == wanted.epoch && window->number.index == wanted.index)
            return &window->set;
    }
    return NULL;
}

/* Waits until the whole window has arrived, and then allows the rows up to the window's end. */
static uint64_t rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                           struct stl_positions positions)
{
    struct blocks *blocks = (struct blocks *)cache;
    const struct stl_place place = progress->planned;
    if (place.epoch < blocks->first_epoch)
        return positions.count;
    if (!may_read_epoch(blocks, progress, place.epoch))
        return progress->consumer_is_running_low ? positions.count : 0;
    const struct stl_run_set *set = find_window(blocks, place);
    if (!set || !stl_run_set_all_arrived(set))
        return 0;
    const struct stl_order *order = order_of(blocks, place.epoch);
    const uint64_t window_end =
        stl_order_window_end(order, stl_order_window_at(order, place.position));
    return stl_min(positions.count, stl_div_up(window_end - positions.first, positions.stride));
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    const struct stl_run_set *set = find_window((struct blocks *)cache, lookup->place);
    return set ? stl_run_set_lookup(set, lookup) : 0;
}

static struct stl_run find_run(struct stl_cache *cache, struct stl_place place, uint64_t unit,
                               uint64_t count)
{
    const struct stl_run_set *set = find_window((struct blocks *)cache, place);
    return set ? stl_cache_find_run(&set->table, unit, count) : (struct stl_run){0};
}

static void destroy(struct stl_cache *cache)
{
    struct blocks *blocks = (struct blocks *)cache;
    drop_all_windows(blocks);
    stl_segment_pool_clear(&blocks->pool);
    free(blocks);
}

int stl_blocks_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                      struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy,
                                             .find_run = find_run};
    struct blocks *blocks = stl_cache_allocate(sizeof *blocks, &ops, setting, next);
    if (!blocks)
        return stl_fail_memory(err);
    blocks->pool.cache = &blocks->cache;
    *out = &blocks->cache;
    return 0;
}
