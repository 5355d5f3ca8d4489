/* The cache for coming rows that lie close together in the file, but not so close that the file can
 * be kept as it is: one column of a table, a subset, or a block shuffle with too little memory.
 *
 * It takes a window of coming rows, and sorts them by their place in the file. It makes large reads
 * across the gaps, and copies out only the wanted rows. While batches come from one window, the
 * other is read. It works for any order that is known ahead. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "cache/chunks.h"
#include "cache/upcoming.h"

#define WINDOWS 2
#define CHUNKS 8
#define CHUNKS_A_TURN 2

/* Listing and sorting more rows at once would hold the reader up for too long. */
#define MOST_WINDOW_ROWS (UINT64_C(1) << 22)

/* An epoch with fewer windows than this is read only once the consumer is known to want it. */
#define MANY_WINDOWS 8

/* A key is a row's number, followed by this many bits for its index in the window. */
#define INDEX_BITS 22
#define DIGIT_BITS 11

struct window {
    struct stl_forecast forecast;
    uint8_t *rows; /* pinned; in the order in which they are needed */
};

struct read_ahead {
    struct stl_cache cache;
    uint64_t window_rows; /* at most */
    uint64_t byte_order_mark;
    uint64_t end_epoch; /* this epoch and later ones are left to the block cache */
    struct stl_upcoming upcoming;

    /* These count windows since the reset. Those from `retired` to `filled` hold rows, and one more
     * is being read if `begun` is above `filled`. */
    struct window windows[WINDOWS];
    uint64_t retired;
    uint64_t filled;
    uint64_t begun;
    uint64_t end; /* the sequence number after the last window that was begun */

    /* Of the window that is being read. A unit's first tag is its place in the window. */
    uint64_t *keys; /* sorted */
    uint64_t *spare_keys;
    uint64_t unit_count;
    uint64_t units_submitted;
    uint64_t units_per_chunk; /* a guess, which follows what has fitted so far */
    struct stl_chunk_queue chunks;
};

static struct stl_chunk_sizes chunk_sizes(const struct stl_cache_setting *setting, uint64_t budget)
{
    return stl_chunk_sizes_for(setting->track, budget / 4, CHUNKS);
}

/* A row has a place in each window, and two keys. */
static uint64_t bytes_per_row(const struct stl_cache_setting *setting)
{
    return WINDOWS * stl_track_row_bytes(setting->track) + 2 * sizeof(uint64_t);
}

uint64_t stl_read_ahead_rows(const struct stl_cache_setting *setting, uint64_t budget)
{
    const struct stl_chunk_sizes chunks = chunk_sizes(setting, budget);
    uint64_t mark;
    if (!setting->schedule || setting->track->sequences || !chunks.units ||
        !stl_cache_byte_order(setting, &mark) ||
        setting->track->array->shape[0] >> (64 - INDEX_BITS))
        return 0;
    const uint64_t room =
        stl_sub_capped(budget, stl_chunk_queue_bytes(chunks) + WINDOWS * STL_PAGES_ALIGNMENT);
    return stl_min(stl_min(room / bytes_per_row(setting), MOST_WINDOW_ROWS),
                   stl_schedule_rows_left(setting->schedule, 0));
}

static struct window *window_at(struct read_ahead *ahead, uint64_t count)
{
    return &ahead->windows[count % WINDOWS];
}

static uint64_t window_bytes(const struct read_ahead *ahead)
{
    return ahead->window_rows * stl_track_row_bytes(ahead->cache.setting.track);
}

static void free_memory(struct read_ahead *ahead)
{
    struct stl_device *device = ahead->cache.setting.device;
    for (size_t i = 0; i < WINDOWS; i++) {
        device->ops->unpin(device, ahead->windows[i].rows, window_bytes(ahead));
        ahead->windows[i].rows = NULL;
    }
    stl_chunk_queue_clear(&ahead->chunks);
    free(ahead->keys);
    free(ahead->spare_keys);
    ahead->keys = ahead->spare_keys = NULL;
    ahead->cache.host_bytes = 0;
}

static int allocate_memory(struct read_ahead *ahead, stl_error *err)
{
    const struct stl_cache_setting *setting = &ahead->cache.setting;
    const struct stl_chunk_sizes chunks = chunk_sizes(setting, setting->budget);
    ahead->cache.host_bytes =
        stl_chunk_queue_bytes(chunks) + ahead->window_rows * bytes_per_row(setting);
    ahead->units_per_chunk = chunks.units;
    ahead->keys = calloc(ahead->window_rows, sizeof *ahead->keys);
    ahead->spare_keys = calloc(ahead->window_rows, sizeof *ahead->spare_keys);
    int rc = ahead->keys && ahead->spare_keys ? 0 : stl_fail_memory(err);
    if (rc == 0)
        rc = stl_chunk_queue_init(&ahead->chunks, setting, chunks, err);
    for (size_t i = 0; i < WINDOWS && rc == 0; i++)
        rc = setting->device->ops->pin(setting->device, (void **)&ahead->windows[i].rows,
                                       window_bytes(ahead), err);
    if (rc < 0)
        free_memory(ahead);
    return rc;
}

static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct read_ahead *ahead = (struct read_ahead *)cache;
    const struct stl_cache_setting *setting = &cache->setting;
    stl_upcoming_reset(&ahead->upcoming, setting, start);
    ahead->retired = ahead->filled = ahead->begun = ahead->end = 0;
    ahead->chunks.submitted = ahead->chunks.finished = 0;
    ahead->end_epoch = UINT64_MAX;
    if (setting->schedule->recipe.shuffle == STL_SHUFFLE_BLOCK)
        ahead->end_epoch = stl_blocks_first_epoch(setting, start);
}

/* A radix sort by the row number, which is the part of a key above its index. */
static void sort_keys(struct read_ahead *ahead, uint64_t count)
{
    const uint64_t last_row = ahead->cache.setting.track->array->shape[0] - 1;
    for (uint32_t shift = INDEX_BITS; last_row >> (shift - INDEX_BITS); shift += DIGIT_BITS) {
        const uint64_t mask = (1U << DIGIT_BITS) - 1;
        uint64_t *keys = ahead->keys;
        uint32_t starts[(1U << DIGIT_BITS) + 1] = {0};
        for (uint64_t i = 0; i < count; i++)
            starts[(keys[i] >> shift & mask) + 1]++;
        for (uint64_t digit = 0; digit < mask; digit++)
            starts[digit + 1] += starts[digit];
        for (uint64_t i = 0; i < count; i++)
            ahead->spare_keys[starts[keys[i] >> shift & mask]++] = keys[i];
        ahead->keys = ahead->spare_keys;
        ahead->spare_keys = keys;
    }
}

/* How many rows the window that begins at `index` gets. Under the block shuffle it ends where a
 * shuffle window ends, if one does, so that no block is read for two of our windows in vain. */
static uint64_t choose_window_rows(const struct read_ahead *ahead, uint64_t index)
{
    const struct stl_upcoming *upcoming = &ahead->upcoming;
    const struct stl_order *order = &upcoming->order;
    const uint64_t left = upcoming->rows - index, count = stl_min(left, ahead->window_rows);
    if (count == left || order->recipe.shuffle != STL_SHUFFLE_BLOCK)
        return count;
    /* Search for the first row that lies in the same shuffle window as the row after ours. */
    const uint64_t last =
        stl_order_window_at(order, stl_upcoming_position(upcoming, index + count));
    uint64_t low = 0, high = count;
    while (low < high) {
        const uint64_t middle = (low + high) / 2;
        if (stl_order_window_at(order, stl_upcoming_position(upcoming, index + middle)) < last)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? low : count;
}

/* Lists and sorts the rows of the next window, which begins at `index` of the present epoch. */
static void begin_window(struct read_ahead *ahead, uint64_t index)
{
    const struct stl_upcoming *upcoming = &ahead->upcoming;
    const uint64_t count = choose_window_rows(ahead, index);
    struct window *window = window_at(ahead, ahead->begun++);
    window->forecast =
        (struct stl_forecast){upcoming->first_sequence_number + index, count, index, *upcoming};
    ahead->end = stl_forecast_end(&window->forecast);

    stl_upcoming_rows(upcoming, index, count, ahead->keys);
    uint64_t key_count = 0;
    for (uint64_t i = 0; i < count; i++)
        if (ahead->keys[i] != STL_NO_ROW)
            ahead->keys[key_count++] = ahead->keys[i] << INDEX_BITS | i;
    sort_keys(ahead, key_count);
    ahead->unit_count = key_count * ahead->cache.setting.track->piece_count;
    ahead->units_submitted = 0;
}

static bool may_read_epoch(const struct read_ahead *ahead, const struct stl_progress *progress,
                           uint64_t epoch)
{
    const uint64_t epoch_rows = stl_schedule_rows_left(ahead->cache.setting.schedule, 0);
    return epoch <= progress->consumer_epoch || progress->consumer_wants_more_epochs ||
           epoch_rows / ahead->window_rows >= MANY_WINDOWS;
}

/* Begins the next window if there is room for it. Returns 1 if anything has changed. */
static int try_to_begin_window(struct read_ahead *ahead, const struct stl_progress *progress,
                               stl_error *err)
{
    if (ahead->begun > ahead->filled || ahead->begun - ahead->retired == WINDOWS)
        return 0;
    const uint64_t index =
        stl_upcoming_seek(&ahead->upcoming, stl_max(ahead->end, progress->planned.sequence_number));
    const uint64_t epoch = ahead->upcoming.cursor.epoch;
    if (epoch >= ahead->end_epoch || !may_read_epoch(ahead, progress, epoch))
        return 0;
    const int rc = ahead->keys ? 0 : allocate_memory(ahead, err);
    if (rc == 0)
        begin_window(ahead, index);
    /* Without the memory, every batch reads its own rows. */
    ahead->cache.memory_was_refused = rc == -ENOMEM;
    return rc < 0 && rc != -ENOMEM ? rc : 1;
}

/* Queues the reads of as many of the next units as fit one chunk. */
static int submit_chunk(struct read_ahead *ahead, stl_error *err)
{
    const uint64_t pieces = ahead->cache.setting.track->piece_count;
    const uint64_t first = ahead->units_submitted;
    for (;;) {
        const uint64_t count = stl_min(ahead->units_per_chunk, ahead->unit_count - first);
        stl_chunk_queue_begin(&ahead->chunks);
        for (uint64_t i = first; i < first + count; i++) {
            const uint64_t key = ahead->keys[i / pieces], piece = i % pieces;
            const uint64_t index = key & ((UINT64_C(1) << INDEX_BITS) - 1);
            stl_chunk_queue_add(&ahead->chunks, (key >> INDEX_BITS) * pieces + piece,
                                index * pieces + piece, 0);
        }
        const int rc = stl_chunk_queue_submit(&ahead->chunks, err);
        if (rc == -ENOBUFS && count > 1) {
            ahead->units_per_chunk = count / 2;
            continue;
        }
        ahead->units_submitted += count;
        ahead->units_per_chunk = stl_min(ahead->units_per_chunk + ahead->units_per_chunk / 16 + 1,
                                         ahead->chunks.sizes.units);
        return rc;
    }
}

static void copy_rows(struct read_ahead *ahead, const struct stl_chunk *chunk)
{
    const uint64_t piece_bytes = ahead->cache.setting.track->piece_bytes;
    uint8_t *rows = window_at(ahead, ahead->filled)->rows;
    for (size_t i = 0; i < chunk->count; i++)
        memcpy(rows + chunk->tags[2 * i] * piece_bytes,
               (const void *)(uintptr_t)(chunk->addresses[i] & ~STL_ADDRESS_SWAPPED), piece_bytes);
}

/* Copies finished chunks into the window that is being read, and queues more. Returns 1 if it did
 * anything. */
static int read_window(struct read_ahead *ahead, stl_error *err)
{
    struct stl_chunk_queue *chunks = &ahead->chunks;
    const uint64_t before = chunks->submitted + chunks->finished;
    const struct stl_chunk *chunk;
    for (int i = 0; i < CHUNKS_A_TURN && (chunk = stl_chunk_queue_take(chunks)); i++)
        copy_rows(ahead, chunk);
    while (ahead->units_submitted < ahead->unit_count && !stl_chunk_queue_is_full(chunks)) {
        const int rc = submit_chunk(ahead, err);
        if (rc < 0)
            return rc;
    }
    const bool done = chunks->finished == chunks->submitted;
    ahead->filled += done;
    return done || chunks->submitted + chunks->finished != before;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct read_ahead *ahead = (struct read_ahead *)cache;
    while (ahead->retired < ahead->filled &&
           stl_forecast_end(&window_at(ahead, ahead->retired)->forecast) <=
               progress->retired.sequence_number)
        ahead->retired++;
    if (ahead->begun > ahead->filled)
        return read_window(ahead, err);
    /* The block cache takes the memory over for its epochs. */
    if (progress->retired.epoch >= ahead->end_epoch && ahead->keys) {
        free_memory(ahead);
        return 1;
    }
    return cache->memory_was_refused ? 0 : try_to_begin_window(ahead, progress, err);
}

/* The window that has been read and holds a sequence number, or NULL. */
static const struct window *window_for(struct read_ahead *ahead, uint64_t sequence_number)
{
    for (uint64_t i = ahead->retired; i < ahead->filled; i++) {
        const struct window *window = window_at(ahead, i);
        if (sequence_number - window->forecast.first_sequence_number < window->forecast.count)
            return window;
    }
    return NULL;
}

static uint64_t rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                           struct stl_positions positions)
{
    struct read_ahead *ahead = (struct read_ahead *)cache;
    const struct stl_place place = progress->planned;
    if (place.epoch >= ahead->end_epoch || cache->memory_was_refused)
        return positions.count;
    /* The consumer may be waiting for an epoch that it has not named, so that must not be held up.
     */
    if (!may_read_epoch(ahead, progress, place.epoch))
        return progress->consumer_is_running_low ? positions.count : 0;
    const struct window *window = window_for(ahead, place.sequence_number);
    if (!window)
        return 0;
    return stl_min(positions.count, stl_forecast_end(&window->forecast) - place.sequence_number);
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    struct read_ahead *ahead = (struct read_ahead *)cache;
    const struct stl_track *track = cache->setting.track;
    const struct window *window = window_for(ahead, lookup->place.sequence_number);
    if (!window || !stl_forecast_has(&window->forecast, lookup->place, lookup->count))
        return 0;
    const uint64_t offset = lookup->place.sequence_number - window->forecast.first_sequence_number;
    const uint64_t first =
        ((uintptr_t)window->rows + offset * stl_track_row_bytes(track)) | ahead->byte_order_mark;
    size_t found = 0;
    for (uint64_t i = 0; i < lookup->count * track->piece_count; i++)
        if (!lookup->addresses[i]) {
            lookup->addresses[i] = first + i * track->piece_bytes;
            found++;
        }
    return found;
}

static void destroy(struct stl_cache *cache)
{
    free_memory((struct read_ahead *)cache);
    free(cache);
}

int stl_read_ahead_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                          struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy};
    struct read_ahead *ahead = stl_cache_allocate(sizeof *ahead, &ops, setting, next);
    if (!ahead)
        return stl_fail_memory(err);
    ahead->window_rows = stl_read_ahead_rows(setting, setting->budget);
    stl_cache_byte_order(setting, &ahead->byte_order_mark);
    *out = &ahead->cache;
    return 0;
}
