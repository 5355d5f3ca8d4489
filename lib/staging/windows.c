/* The store for the block shuffle: the blocks of the window that batches come from, and of the next
 * ones, which are read meanwhile. */
#include <stdlib.h>

#include "base/error.h"
#include "staging/run_set.h"

/* Two windows at least, and more if they are too small to keep a disk busy. */
#define MOST_WINDOWS 16
#define BUSY_BYTES (64 * STL_MIB)

/* An epoch with fewer windows is read into only once the consumer is known to want it. */
#define MANY_WINDOWS 8

struct window {
    uint64_t epoch;
    uint64_t index;
    struct stl_run_set set;
};

struct windows {
    struct stl_store store;
    struct stl_segment_pool pool;
    struct stl_cursor start;
    size_t limit;
    struct window live[MOST_WINDOWS]; /* a ring, from `oldest` to `end` */
    uint64_t oldest;
    uint64_t end;
    uint64_t next_epoch; /* with the next, the window to read after those */
    uint64_t next_index;
    struct stl_order order; /* of the epoch last asked about */
};

/* A rank takes from every lane that is congruent to it, modulo this. */
static uint64_t lane_spacing(const struct stl_order *order, const struct stl_schedule *schedule)
{
    return stl_gcd(order->lanes, schedule->world_size);
}

static struct stl_segment_need window_need(const struct stl_track *track,
                                           const struct stl_order *order)
{
    return stl_segments_for(track, order->lane_window, stl_order_most_ranges(order));
}

uint64_t stl_windows_bytes(const struct stl_track *track, const struct stl_schedule *schedule)
{
    struct stl_order order;
    stl_order_init(&order, &schedule->recipe, 0, schedule->world_size);
    return stl_mul_capped(window_need(track, &order).total_bytes, 2);
}

static const struct stl_order *order_of(struct windows *windows, uint64_t epoch)
{
    const struct stl_schedule *schedule = windows->store.setting.schedule;
    if (!windows->order.lanes || windows->order.epoch != epoch)
        stl_order_init(&windows->order, &schedule->recipe, epoch,
                       epoch == windows->start.epoch ? windows->start.lanes : schedule->world_size);
    return &windows->order;
}

static void drop_all(struct windows *windows)
{
    for (; windows->oldest < windows->end; windows->oldest++)
        stl_run_set_clear(&windows->live[windows->oldest % MOST_WINDOWS].set, &windows->pool);
}

static void reset(struct stl_store *store, struct stl_cursor start)
{
    struct windows *windows = (struct windows *)store;
    drop_all(windows);
    windows->start = start;
    windows->order.lanes = 0;
    windows->next_epoch = windows->next_index = 0;

    /* A loaded state may have brought another window size. */
    const struct stl_segment_need need =
        window_need(store->setting.track, order_of(windows, start.epoch));
    if (windows->pool.segment_bytes != need.segment_bytes)
        stl_segment_pool_clear(&windows->pool);
    windows->pool.segment_bytes = need.segment_bytes;
    windows->pool.limit = stl_max(store->setting.budget / stl_div_up(need.total_bytes, need.count),
                                  windows->pool.count);
    windows->limit = stl_clamp(BUSY_BYTES / need.total_bytes, 2, MOST_WINDOWS);
}

static bool comes_before(uint64_t epoch, uint64_t index, uint64_t other_epoch, uint64_t other_index)
{
    return epoch < other_epoch || (epoch == other_epoch && index < other_index);
}

static bool may_read(struct windows *windows, const struct stl_progress *progress, uint64_t epoch)
{
    return epoch <= progress->consumer_epoch || progress->more_epochs ||
           order_of(windows, epoch)->windows >= MANY_WINDOWS;
}

static int open_window(struct windows *windows, stl_error *err)
{
    const struct stl_store_setting *setting = &windows->store.setting;
    const struct stl_order *order = order_of(windows, windows->next_epoch);
    const uint64_t spacing = lane_spacing(order, setting->schedule);
    /* Lanes beyond what the segments could hold, or whose ranges alone would strain the budget, are
     * left to each batch's own reads. */
    const uint64_t lane_ranges = stl_order_most_ranges(order);
    const uint64_t fitting =
        stl_min(windows->pool.limit / window_need(setting->track, order).count + 1,
                setting->budget / 8 / sizeof(struct stl_range) / lane_ranges);
    const uint64_t lanes = stl_min(order->lanes / spacing, fitting);
    struct stl_range *ranges = calloc(lanes * lane_ranges + 1, sizeof *ranges);
    if (!ranges)
        return stl_fail_memory(err);
    size_t count = 0;
    for (uint64_t i = 0; i < lanes; i++)
        count += stl_order_window_ranges(order, setting->schedule->rank % spacing + i * spacing,
                                         windows->next_index, ranges + count);

    struct window *window = &windows->live[windows->end++ % MOST_WINDOWS];
    window->epoch = windows->next_epoch;
    window->index = windows->next_index;
    stl_run_set_begin(&window->set, setting->track, ranges, count);
    if (++windows->next_index == order->windows) {
        windows->next_epoch++;
        windows->next_index = 0;
    }
    return 1;
}

static bool drop_retired(struct windows *windows, struct stl_place retired)
{
    const uint64_t index = stl_order_window_at(order_of(windows, retired.epoch), retired.position);
    if (comes_before(windows->next_epoch, windows->next_index, retired.epoch, index)) {
        windows->next_epoch = retired.epoch;
        windows->next_index = index;
    }
    const uint64_t before = windows->oldest;
    for (; windows->oldest < windows->end; windows->oldest++) {
        struct window *window = &windows->live[windows->oldest % MOST_WINDOWS];
        if (window->set.reading ||
            !comes_before(window->epoch, window->index, retired.epoch, index))
            break;
        stl_run_set_clear(&window->set, &windows->pool);
    }
    return windows->oldest != before;
}

static int pump(struct stl_store *store, const struct stl_progress *progress, stl_error *err)
{
    struct windows *windows = (struct windows *)store;
    bool moved = false;
    for (uint64_t i = windows->oldest; i < windows->end; i++)
        moved |= stl_run_set_collect(&windows->live[i % MOST_WINDOWS].set);
    moved |= drop_retired(windows, progress->retired);
    if (store->setting.queue->waiting[STL_AHEAD] >= STL_QUEUE_DEPTH)
        return moved;

    const uint64_t count = windows->end - windows->oldest;
    struct stl_run_set *newest = &windows->live[(windows->end - 1) % MOST_WINDOWS].set;
    int rc = 0;
    if (count && !stl_run_set_requested(newest)) {
        rc = stl_run_set_request(newest, &windows->pool, err);
        /* No other window has segments to give back, so the budget holds only part of this one. */
        if (rc == 0 && count == 1) {
            stl_run_set_truncate(newest);
            rc = 1;
        }
    } else if (count < windows->limit && may_read(windows, progress, windows->next_epoch)) {
        rc = open_window(windows, err);
    }
    return rc ? rc : moved;
}

static const struct stl_run_set *find(struct windows *windows, struct stl_place place)
{
    const uint64_t index = stl_order_window_at(order_of(windows, place.epoch), place.position);
    for (uint64_t i = windows->oldest; i < windows->end; i++) {
        const struct window *window = &windows->live[i % MOST_WINDOWS];
        if (window->epoch == place.epoch && window->index == index)
            return &window->set;
    }
    return NULL;
}

static uint64_t available(struct stl_store *store, const struct stl_progress *progress,
                          struct stl_span span)
{
    struct windows *windows = (struct windows *)store;
    const struct stl_place place = progress->planned;
    if (!may_read(windows, progress, place.epoch))
        return progress->hurry ? span.count : 0;
    const struct stl_run_set *set = find(windows, place);
    if (!set || !stl_run_set_ready(set))
        return 0;
    const struct stl_order *order = order_of(windows, place.epoch);
    const uint64_t next = stl_order_window_at(order, place.position) + 1;
    if (next == order->windows)
        return span.count;
    return stl_min(span.count,
                   stl_div_up(next * order->lane_window * order->lanes - span.first, span.stride));
}

static size_t locate(struct stl_store *store, struct stl_place place, const uint64_t *ids,
                     size_t count, uint64_t *addresses)
{
    return stl_run_set_locate(find((struct windows *)store, place), store->setting.track, ids,
                              count, addresses);
}

static void destroy(struct stl_store *store)
{
    struct windows *windows = (struct windows *)store;
    drop_all(windows);
    stl_segment_pool_clear(&windows->pool);
    free(windows);
}

int stl_windows_create(struct stl_store **out, const struct stl_store_setting *setting,
                       stl_error *err)
{
    static const struct stl_store_ops ops = {reset, pump, available, locate, destroy};
    struct windows *windows = calloc(1, sizeof *windows);
    if (!windows)
        return stl_fail_memory(err);
    windows->store.ops = &ops;
    windows->store.setting = *setting;
    windows->pool.store = &windows->store;
    *out = &windows->store;
    return 0;
}
