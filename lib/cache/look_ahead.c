/* The cache that lets the GPU work many batches ahead, once another cache holds the whole track.
 *
 * It takes a window of coming rows, sorts them by address, and fetches them into GPU memory in that
 * order; gather/row_sort.h says why. Each batch is then a plain copy out of the window. While
 * batches come from one window, the other is fetched.
 *
 * The GPU also computes the shuffle, so the CPU does no work for a row. Only with draws, a
 * selection or uneven blocks does the CPU list the rows. If the track has a copy on the GPU, there
 * is nothing to fetch, and a window holds only the rows' addresses. */
#include <stdlib.h>

#include "base/error.h"
#include "cache/gpu_copy.h"
#include "cache/run_set.h"
#include "cache/upcoming.h"
#include "gather/row_sort.h"

/* Two windows hold rows on the GPU. The CPU lists the rows of a third meanwhile, so that the link
 * need not wait for that. */
#define WINDOWS 2
#define LISTS (WINDOWS + 1)

/* The CPU lists this many rows in one turn, so that the reader is not held up for long. */
#define ROWS_LISTED_A_TURN 65536

/* The GPU memory that does not grow with the rows: the buckets, and padding that aligns the lists.
 */
#define FIXED_BYTES (STL_SORT_FIXED_BYTES + 8 * LIST_ALIGNMENT)
#define LIST_ALIGNMENT UINT64_C(256)

struct window {
    struct stl_forecast forecast;
    uint64_t listed;    /* rows, where the CPU lists them */
    uint64_t *row_list; /* pinned; NULL where the GPU computes the rows */
    uint64_t memory;    /* on the GPU: the rows, or their addresses */
    void *filled;       /* an event */
};

struct look_ahead {
    struct stl_cache cache;
    bool fetches; /* the rows are in host memory */
    uint64_t byte_order_mark;
    uint64_t window_rows; /* at most */
    struct stl_upcoming upcoming;

    /* These count windows since the reset. Those from `retired` to `launched` hold rows. */
    struct window windows[LISTS];
    uint64_t window_memory[WINDOWS];
    uint64_t retired;
    uint64_t launched;
    bool next_is_chosen; /* the window after those has its forecast, and is being listed */
    uint64_t end;        /* the sequence number after the last window that was chosen */

    void *stream;
    uint8_t *memory; /* on the GPU; NULL if it was refused */
    uint64_t table_memory;
    bool has_table;                /* the run table is on the GPU, so windows can be launched */
    struct stl_look_ahead_job job; /* the members that are the same for every window */
    struct stl_compiled copy_program;
};

bool stl_look_ahead_can_serve(const struct stl_cache_setting *setting)
{
    const struct stl_track *track = setting->track;
    uint64_t mark;
    return setting->schedule && !track->sequences && track->piece_count == 1 &&
           stl_cache_byte_order(setting, &mark) &&
           !(track->selection && track->selection->partial) &&
           stl_schedule_rows_left(setting->schedule, 0) >= setting->schedule->batch_size;
}

/* The kernel knows only permutations of all rows, and blocks of one length. */
static bool cpu_lists_rows(const struct stl_cache_setting *setting)
{
    const struct stl_recipe *recipe = &setting->schedule->recipe;
    return setting->track->selection || !stl_recipe_is_permutation(recipe) || recipe->may_have_cuts;
}

/* Room for the run table on the GPU. It takes less than the bookkeeping of the same runs on the
 * host, but for its least index. */
static uint64_t table_bytes(const struct stl_cache_setting *setting)
{
    const struct stl_segment_need need = stl_segments_for(setting, setting->ids, 1);
    return need.total_bytes - need.count * need.segment_bytes + need.count * 64 + 16 * STL_KIB;
}

static uint64_t gpu_bytes_per_row(const struct stl_cache_setting *setting, bool fetches)
{
    return fetches ? WINDOWS * setting->track->piece_bytes + STL_SORT_ROW_BYTES
                   : WINDOWS * sizeof(uint64_t);
}

uint64_t stl_look_ahead_gpu_bytes(const struct stl_cache_setting *setting, uint64_t rows,
                                  bool fetches)
{
    return FIXED_BYTES + table_bytes(setting) + rows * gpu_bytes_per_row(setting, fetches);
}

uint64_t stl_look_ahead_host_bytes(const struct stl_cache_setting *setting, uint64_t rows)
{
    return cpu_lists_rows(setting) ? LISTS * rows * sizeof(uint64_t) : 0;
}

static struct window *window_at(struct look_ahead *ahead, uint64_t count)
{
    return &ahead->windows[count % LISTS];
}

static void reset(struct stl_cache *cache, struct stl_cursor start)
{
    struct look_ahead *ahead = (struct look_ahead *)cache;
    /* A window that was launched and never used may still be reading its list of rows. */
    stl_device_drain_stream(cache->setting.device, ahead->stream);
    stl_upcoming_reset(&ahead->upcoming, &cache->setting, start);
    ahead->retired = ahead->launched = ahead->end = 0;
    ahead->next_is_chosen = false;
}

/* The next cache's run table, or NULL until that cache has every row. */
static const struct stl_run_table *complete_table(const struct look_ahead *ahead)
{
    if (!ahead->fetches)
        return stl_gpu_copy_table(ahead->cache.next);
    const struct stl_run_set *set = stl_resident_rows(ahead->cache.next);
    return set ? &set->table : NULL;
}

/* Copies the run table to the GPU, once it is complete and if it fits its room. */
static int upload_table(struct look_ahead *ahead, stl_error *err)
{
    const struct stl_run_table *table = complete_table(ahead);
    if (!ahead->memory || !table)
        return 0;
    const uint64_t run_bytes = table->run_count * sizeof *table->runs;
    const uint64_t bucket_bytes =
        table->buckets ? (table->bucket_count + 1) * sizeof *table->buckets : 0;
    if (run_bytes + bucket_bytes > table_bytes(&ahead->cache.setting))
        return 0;
    struct stl_device *device = ahead->cache.setting.device;
    uint8_t *runs = (uint8_t *)(uintptr_t)ahead->table_memory, *buckets = runs + run_bytes;
    int rc = stl_device_copy_now(device, runs, table->runs, run_bytes, ahead->stream, err);
    if (rc == 0 && bucket_bytes)
        rc = stl_device_copy_now(device, buckets, table->buckets, bucket_bytes, ahead->stream, err);
    ahead->job.table = *table;
    ahead->job.table.runs = (const struct stl_run *)runs;
    ahead->job.table.buckets = bucket_bytes ? (const uint64_t *)buckets : NULL;
    ahead->has_table = rc == 0;
    return rc;
}

/* Chooses the rows of the next window, from those that the planner has not reached. The rest of an
 * epoch is cut into equal windows. Its last, short batch is left to the next cache. */
static void choose_next_window(struct look_ahead *ahead, uint64_t planned)
{
    struct stl_upcoming *upcoming = &ahead->upcoming;
    uint64_t index = stl_upcoming_seek(upcoming, stl_max(ahead->end, planned));
    if (index >= upcoming->whole_rows)
        index = stl_upcoming_seek(upcoming, upcoming->first_sequence_number + upcoming->rows);
    const uint64_t left = upcoming->whole_rows - index;
    uint64_t count = stl_div_up(left, stl_div_up(left, ahead->window_rows));
    /* End at a batch's end where that is possible, so that no batch needs two launches. */
    const uint64_t cut = (index + count) % upcoming->positions.batch_rows;
    count -= cut < count ? cut : 0;

    struct window *window = window_at(ahead, ahead->launched);
    window->forecast =
        (struct stl_forecast){upcoming->first_sequence_number + index, count, index, *upcoming};
    window->listed = window->row_list ? 0 : count;
    ahead->end = stl_forecast_end(&window->forecast);
    ahead->next_is_chosen = true;
}

static struct stl_look_ahead_job describe_job(const struct look_ahead *ahead,
                                              const struct window *window)
{
    const struct stl_upcoming *epoch = &window->forecast.epoch;
    const struct stl_order *order = &epoch->order;
    struct stl_look_ahead_job job = ahead->job;
    job.count = window->forecast.count;
    job.listed_rows = (uintptr_t)window->row_list;
    job.positions = epoch->positions;
    job.first_index = window->forecast.first_index;
    job.order = (struct stl_kernel_order){
        .shuffle = order->recipe.shuffle,
        .rows = order->recipe.rows,
        .key = order->key,
        .lanes = order->lanes,
        .lane_window = order->lane_window,
        .block_rows = order->blocks.block_rows,
        .blocks = order->blocks.permutation.count,
        .short_end = order->blocks.short_end,
    };
    if (!ahead->fetches)
        job.addresses = window->memory;
    return job;
}

/* Gathers each row of a sorted job into its place in the window. */
static int fetch_rows(struct look_ahead *ahead, const struct stl_look_ahead_job *job,
                      const struct window *window, stl_error *err)
{
    struct stl_device *device = ahead->cache.setting.device;
    struct stl_launcher launcher = {.device = device, .stream = ahead->stream, .batches = 1};
    const struct stl_gather_job gather = {.addresses = job->addresses,
                                          .places = job->places,
                                          .out = window->memory,
                                          .pieces = job->count};
    const int rc = stl_launcher_add(&launcher, &ahead->copy_program, gather, err);
    return rc < 0 ? rc : stl_launcher_flush(&launcher, err);
}

/* Lists some more rows of the chosen window if the CPU must, and launches it once all are known
 * and its GPU memory is free. Returns 1 if it did either. */
static int work_on_next_window(struct look_ahead *ahead, stl_error *err)
{
    struct window *window = window_at(ahead, ahead->launched);
    const struct stl_forecast *forecast = &window->forecast;
    if (window->listed < forecast->count) {
        const uint64_t count = stl_min(forecast->count - window->listed, ROWS_LISTED_A_TURN);
        stl_upcoming_rows(&forecast->epoch, forecast->first_index + window->listed, count,
                          window->row_list + window->listed);
        window->listed += count;
        return 1;
    }
    if (ahead->launched - ahead->retired == WINDOWS)
        return 0;
    window->memory = ahead->window_memory[ahead->launched % WINDOWS];
    struct stl_device *device = ahead->cache.setting.device;
    struct stl_look_ahead_job job = describe_job(ahead, window);
    int rc = stl_find_addresses(device, &job, ahead->stream, err);
    if (rc == 0 && ahead->fetches)
        rc = fetch_rows(ahead, &job, window, err);
    if (rc < 0 || (rc = device->ops->event_record(device, window->filled, ahead->stream, err)) < 0)
        return rc;
    ahead->launched++;
    ahead->next_is_chosen = false;
    return 1;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct look_ahead *ahead = (struct look_ahead *)cache;
    int rc = ahead->has_table ? 0 : upload_table(ahead, err);
    if (!ahead->has_table)
        return rc;
    cache->origin = cache->next->origin;
    while (ahead->retired < ahead->launched &&
           stl_forecast_end(&window_at(ahead, ahead->retired)->forecast) <=
               progress->retired.sequence_number)
        ahead->retired++;
    if (!ahead->next_is_chosen)
        choose_next_window(ahead, progress->planned.sequence_number);
    return work_on_next_window(ahead, err);
}

/* The first launched window that ends after a sequence number, or NULL. */
static struct window *window_for(struct look_ahead *ahead, uint64_t sequence_number)
{
    for (uint64_t i = ahead->retired; i < ahead->launched; i++)
        if (sequence_number < stl_forecast_end(&window_at(ahead, i)->forecast))
            return window_at(ahead, i);
    return NULL;
}

/* A part lies either wholly in one window, or wholly before it. Rows after the last launched window
 * wait for the next. */
static uint64_t rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                           struct stl_positions positions)
{
    struct look_ahead *ahead = (struct look_ahead *)cache;
    const uint64_t planned = progress->planned.sequence_number;
    if (!ahead->has_table)
        return positions.count;
    const struct window *window = window_for(ahead, planned);
    if (!window)
        return 0;
    const uint64_t first = window->forecast.first_sequence_number;
    const uint64_t end = planned < first ? first : stl_forecast_end(&window->forecast);
    return stl_min(positions.count, end - planned);
}

static bool lookup_all(struct stl_cache *cache, struct stl_place place, uint64_t count,
                       struct stl_row_source *source)
{
    struct look_ahead *ahead = (struct look_ahead *)cache;
    const struct window *window = window_for(ahead, place.sequence_number);
    if (!window || !stl_forecast_has(&window->forecast, place, count))
        return false;
    const uint64_t offset = place.sequence_number - window->forecast.first_sequence_number;
    *source = (struct stl_row_source){.units_on_gpu = count, .event = window->filled};
    if (ahead->fetches) {
        source->stride = cache->setting.track->piece_bytes;
        source->packed = (window->memory + offset * source->stride) | ahead->byte_order_mark;
    } else {
        source->addresses = window->memory + offset * sizeof(uint64_t);
    }
    return true;
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    (void)cache, (void)lookup;
    return 0;
}

static void destroy(struct stl_cache *cache)
{
    struct look_ahead *ahead = (struct look_ahead *)cache;
    struct stl_device *device = cache->setting.device;
    /* A window in flight reads the next cache, which is destroyed after this one. */
    if (ahead->stream)
        stl_device_drain_stream(device, ahead->stream);
    for (struct window *window = ahead->windows; window < ahead->windows + LISTS; window++) {
        device->ops->unpin(device, window->row_list, ahead->window_rows * sizeof(uint64_t));
        device->ops->event_destroy(device, window->filled);
    }
    device->ops->free(device, ahead->memory);
    device->ops->free(device, ahead->copy_program.program);
    device->ops->stream_destroy(device, ahead->stream);
    free(ahead);
}

/* Returns `*next`, and moves it on to the aligned end of `bytes` bytes. */
static uint64_t take_bytes(uint64_t *next, uint64_t bytes)
{
    const uint64_t start = *next;
    *next = stl_align_up(start + bytes, LIST_ALIGNMENT);
    return start;
}

static void divide_gpu_memory(struct look_ahead *ahead)
{
    const struct stl_track *track = ahead->cache.setting.track;
    const uint64_t rows = ahead->window_rows;
    uint64_t next = (uintptr_t)ahead->memory;
    ahead->table_memory = take_bytes(&next, table_bytes(&ahead->cache.setting));
    for (size_t i = 0; i < WINDOWS; i++)
        ahead->window_memory[i] =
            take_bytes(&next, rows * (ahead->fetches ? track->piece_bytes : sizeof(uint64_t)));
    if (ahead->fetches)
        stl_row_sort_prepare(&ahead->job, next, rows, track->array->shape[0]);
}

static int set_up_windows(struct look_ahead *ahead, stl_error *err)
{
    const struct stl_cache_setting *setting = &ahead->cache.setting;
    struct stl_device *device = setting->device;
    divide_gpu_memory(ahead);
    int rc = stl_program_compile_copy(&ahead->copy_program, setting->track->piece_bytes, device,
                                      ahead->stream, err);
    for (size_t i = 0; i < LISTS && rc == 0; i++) {
        struct window *window = &ahead->windows[i];
        rc = device->ops->event_create(device, &window->filled, false, err);
        if (rc == 0 && cpu_lists_rows(setting))
            rc = device->ops->pin(device, (void **)&window->row_list,
                                  ahead->window_rows * sizeof(uint64_t), err);
    }
    ahead->cache.host_bytes = stl_look_ahead_host_bytes(setting, ahead->window_rows);
    return rc;
}

int stl_look_ahead_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                          struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = reset,
                                             .prefetch = prefetch,
                                             .rows_ready = rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy,
                                             .lookup_all = lookup_all};
    struct look_ahead *ahead = stl_cache_allocate(sizeof *ahead, &ops, setting, next);
    if (!ahead)
        return stl_fail_memory(err);
    *out = &ahead->cache;
    ahead->fetches = next->origin != STL_FROM_GPU;
    stl_cache_byte_order(setting, &ahead->byte_order_mark);
    ahead->window_rows = (setting->budget - stl_look_ahead_gpu_bytes(setting, 0, ahead->fetches)) /
                         gpu_bytes_per_row(setting, ahead->fetches);
    int rc = setting->device->ops->stream_create(setting->device, &ahead->stream, err);
    if (rc == 0)
        rc =
            stl_cache_allocate_on_gpu(&ahead->cache, (void **)&ahead->memory, setting->budget, err);
    return rc == 0 && ahead->memory ? set_up_windows(ahead, err) : rc;
}
