/* Makes, reuses and frees batch buffers. A released batch goes to the idle list at once, though the
 * GPU may still be reading it. Whoever reuses or frees it waits for its events first. */
#include "batch/pool.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"

/* If the oldest idle batch is still in use on the GPU, the pool makes a new one, unless this many
 * others are idle too. The fill then waits, so a slow consumer cannot make the pool grow. */
#define MOST_BUSY_BATCHES 2

void stl_batch_list_push(struct stl_batch_list *list, struct stl_batch *batch)
{
    batch->next = NULL;
    *(list->count++ ? &list->last->next : &list->first) = batch;
    list->last = batch;
}

struct stl_batch *stl_batch_list_pop(struct stl_batch_list *list)
{
    if (!list->count)
        return NULL;
    struct stl_batch *batch = list->first;
    list->first = batch->next;
    list->count--;
    return batch;
}

int stl_batch_pool_create(struct stl_batch_pool **out, struct stl_device *device,
                          size_t field_count, bool with_ids, stl_error *err)
{
    struct stl_batch_pool *pool =
        calloc(1, sizeof *pool + (field_count + 1) * sizeof *pool->row_bytes);
    if (!pool)
        return stl_fail_memory(err);
    pool->device = stl_device_retain(device);
    pool->process = getpid();
    pool->field_count = field_count;
    pool->column_count = field_count + with_ids;
    pool->row_bytes[field_count] = sizeof(int64_t);
    pthread_mutex_init(&pool->lock, NULL);
    *out = pool;
    return 0;
}

/* How many events must happen before the batch's memory is unused: one for each stream that it was
 * given or, if there was none, the one for its fill. */
static size_t count_final_events(const struct stl_batch *batch)
{
    return stl_max(batch->use_count, 1);
}

/* One of those events. The fill's event stands in for a release event that was never recorded. */
static void *final_event(const struct stl_batch *batch, size_t index)
{
    return batch->use_count && batch->uses[index].recorded ? batch->uses[index].released
                                                           : batch->filled;
}

/* If a released batch was used on a temporary stream, waits for all streams, since no event can be
 * recorded on that one. One wait serves every batch that was released before it began. */
static int wait_for_temporary_streams(const struct stl_batch *batch, stl_error *err)
{
    struct stl_batch_pool *pool = batch->pool;
    if (!batch->used_temporary_stream || batch->release_number <= pool->finished_releases)
        return 0;
    const uint64_t releases = pool->releases;
    int rc = pool->device->ops->finish_all_streams(pool->device, err);
    if (rc == 0)
        pool->finished_releases = releases;
    return rc;
}

static uint64_t memory_bytes(const struct stl_batch *batch)
{
    return stl_add_capped(batch->offsets[batch->pool->column_count], batch->spanned_capacity);
}

/* Waits until the GPU has finished with the batch, and frees it. It may be only partly made. */
static void free_batch(struct stl_batch *batch)
{
    struct stl_batch_pool *pool = batch->pool;
    struct stl_device *device = pool->device;
    wait_for_temporary_streams(batch, NULL);
    for (size_t i = 0; batch->memory && i < count_final_events(batch); i++)
        device->ops->event_finish(device, final_event(batch, i), NULL);
    if (batch->memory)
        atomic_fetch_sub(&pool->bytes, memory_bytes(batch));
    device->ops->free(device, batch->memory);
    device->ops->event_destroy(device, batch->filled);
    for (size_t i = 0; i < batch->use_capacity; i++)
        device->ops->event_destroy(device, batch->uses[i].released);
    free(batch->uses);
    free(batch->sizes);
    free(batch);
}

/* The rows or bytes that a new buffer gets room for. It rounds up to one of four sizes in each
 * doubling (8, 10, 12, 14, 16, 20 and so on), so that batches of varying length can reuse each
 * other's buffers.
 */
static uint64_t capacity_for(uint64_t wanted, uint64_t least)
{
    if (wanted <= least)
        return least;
    const int bits = 64 - __builtin_clzll(wanted);
    return bits > 3 ? stl_align_up(wanted, UINT64_C(1) << (bits - 3)) : wanted;
}

/* Allocates a batch of at least this size. Its columns lie one after another in one buffer. */
static int make_batch(struct stl_batch_pool *pool, struct stl_batch **out,
                      struct stl_batch_size size, stl_error *err)
{
    struct stl_device *device = pool->device;
    struct stl_batch *batch =
        calloc(1, sizeof *batch + (pool->column_count + 1) * sizeof *batch->offsets);
    if (!batch)
        return stl_fail_memory(err);
    batch->pool = pool;
    batch->capacity = capacity_for(size.rows, pool->least_rows);
    batch->spanned_capacity = capacity_for(size.spanned_bytes, pool->least_spanned_bytes);
    for (size_t i = 0; i < pool->column_count; i++) {
        const uint64_t bytes = stl_max(stl_mul_capped(batch->capacity, pool->row_bytes[i]), 1);
        batch->offsets[i + 1] =
            stl_align_up(stl_add_capped(batch->offsets[i], bytes), STL_COLUMN_ALIGNMENT);
    }
    const uint64_t bytes = memory_bytes(batch);
    if (size.fields)
        batch->sizes = calloc(pool->field_count, sizeof *batch->sizes);
    int rc = size.fields && !batch->sizes
                 ? stl_fail_memory(err)
                 : device->ops->event_create(device, &batch->filled, false, err);
    if (rc == 0)
        rc = device->ops->allocate(device, (void **)&batch->memory, bytes, err);
    if (rc < 0) {
        free_batch(batch);
        return rc;
    }
    atomic_fetch_add(&pool->bytes, bytes);
    pthread_mutex_lock(&pool->lock);
    pool->batch_count++;
    pthread_mutex_unlock(&pool->lock);
    *out = batch;
    return 0;
}

/* Takes the batch that has been idle longest among those that are large enough, or returns NULL. On
 * the way, it moves batches beyond the pool's limits to `surplus`, for the caller to free outside
 * the lock. `*still_idle` gets the number that stay in the idle list. */
static struct stl_batch *take_idle_batch(struct stl_batch_pool *pool, struct stl_batch_size size,
                                         size_t *still_idle, struct stl_batch_list *surplus)
{
    pthread_mutex_lock(&pool->lock);
    struct stl_batch *picked = NULL;
    for (size_t left = pool->idle.count; left && !picked; left--) {
        struct stl_batch *batch = stl_batch_list_pop(&pool->idle);
        if (pool->idle.count >= pool->most_idle &&
            pool->batch_count - surplus->count > pool->most_batches)
            stl_batch_list_push(surplus, batch);
        else if (batch->capacity >= size.rows && batch->spanned_capacity >= size.spanned_bytes)
            picked = batch;
        else
            stl_batch_list_push(&pool->idle, batch);
    }
    pool->batch_count -= surplus->count;
    *still_idle = pool->idle.count;
    pthread_mutex_unlock(&pool->lock);
    return picked;
}

/* Whether the GPU may still be using a released batch. A failed query counts as yes. */
static bool is_busy(const struct stl_batch *batch)
{
    struct stl_device *device = batch->pool->device;
    for (size_t i = 0; i < count_final_events(batch); i++)
        if (device->ops->event_query(device, final_event(batch, i), NULL) != 1)
            return true;
    return false;
}

/* Makes an idle batch safe to overwrite from `stream`. If the GPU is still using it, either puts a
 * new batch in `*batch`, where `may_grow` allows that, or makes `stream` wait for the old one. */
static int prepare_for_reuse(struct stl_batch **batch, struct stl_batch_size size, bool may_grow,
                             void *stream, stl_error *err)
{
    struct stl_batch *idle = *batch;
    struct stl_device *device = idle->pool->device;
    int rc = wait_for_temporary_streams(idle, err);
    if (rc < 0 || !is_busy(idle))
        return rc;
    if (may_grow && make_batch(idle->pool, batch, size, NULL) == 0) {
        stl_batch_pool_give(idle, true);
        return 0;
    }
    for (size_t i = 0; i < count_final_events(idle) && rc == 0; i++)
        rc = device->ops->stream_wait(device, stream, final_event(idle, i), err);
    return rc;
}

/* Gives a batch that work queued on `stream` from now on may overwrite: an idle one, or a new one.
 */
int stl_batch_pool_take(struct stl_batch_pool *pool, struct stl_batch **out,
                        struct stl_batch_size size, void *stream, stl_error *err)
{
    struct stl_batch_list surplus = {0};
    size_t still_idle;
    struct stl_batch *batch = take_idle_batch(pool, size, &still_idle, &surplus);
    while (surplus.count)
        free_batch(stl_batch_list_pop(&surplus));

    const int rc =
        batch ? prepare_for_reuse(&batch, size, still_idle < MOST_BUSY_BATCHES, stream, err)
              : make_batch(pool, &batch, size, err);
    if (rc < 0) {
        if (batch)
            stl_batch_pool_give(batch, true);
        return rc;
    }
    batch->use_count = 0;
    batch->seen_filled = batch->filled_with_next = batch->used_temporary_stream = false;
    batch->rows = size.rows;
    if (size.fields)
        memcpy(batch->sizes, size.fields, pool->field_count * sizeof *size.fields);
    *out = batch;
    return 0;
}

/* Records an event on each stream that a released batch was given, so that its next fill can wait
 * for them. Returns whether all are recorded now. */
bool stl_batch_record_release(struct stl_batch *batch)
{
    struct stl_device *device = batch->pool->device;
    bool all = true;
    for (struct stl_stream_use *use = batch->uses; use && use < batch->uses + batch->use_count;
         use++) {
        /* Skip a stream that is capturing a CUDA graph. An event recorded there would become part
         * of the graph, and never happen. */
        if (!use->recorded && !device->ops->stream_captures(device, use->stream))
            use->recorded = !device->ops->event_record(device, use->released, use->stream, NULL);
        all = all && use->recorded;
    }
    return all;
}

/* Takes a batch back. It can be reused only once its release events are `recorded`. Returns true if
 * the pool is closed and nobody is freeing its batches yet, so the caller must start that. */
bool stl_batch_pool_give(struct stl_batch *batch, bool recorded)
{
    struct stl_batch_pool *pool = batch->pool;
    batch->release_number = ++pool->releases;
    pthread_mutex_lock(&pool->lock);
    stl_batch_list_push(recorded ? &pool->idle : &pool->postponed, batch);
    const bool needs_cleanup = pool->closed && !pool->cleaning_up;
    pool->cleaning_up = pool->closed;
    pthread_mutex_unlock(&pool->lock);
    return needs_cleanup;
}

/* Tries again to record the events of the batches that were released during a graph capture. Those
 * for which it works become idle. */
void stl_batch_pool_record_postponed(struct stl_batch_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    for (size_t left = pool->postponed.count; left; left--) {
        struct stl_batch *batch = stl_batch_list_pop(&pool->postponed);
        stl_batch_list_push(stl_batch_record_release(batch) ? &pool->idle : &pool->postponed,
                            batch);
    }
    pthread_mutex_unlock(&pool->lock);
}

/* Frees the batches that have come back to a closed pool, and the pool itself if no batch is left
 * in a caller's hands. It may wait for the GPU. */
void stl_batch_pool_free_returned(struct stl_batch_pool *pool)
{
    struct stl_device *device = pool->device;
    struct stl_scope scope;
    /* Go on even if the CUDA context is lost. The driver then refuses each call, but the host
     * memory is still freed. */
    const bool entered = device->ops->enter(device, &scope, NULL) == 0;
    /* Hold the device, since another thread may free the pool once this one has unlocked it. */
    stl_device_retain(device);
    pthread_mutex_lock(&pool->lock);
    while (pool->idle.count || pool->postponed.count) {
        struct stl_batch *batch =
            stl_batch_list_pop(pool->idle.count ? &pool->idle : &pool->postponed);
        pthread_mutex_unlock(&pool->lock);
        /* If a stream is still capturing, it gets no event. Freeing GPU memory then waits for that
         * stream's earlier work. */
        stl_batch_record_release(batch);
        free_batch(batch);
        pthread_mutex_lock(&pool->lock);
        pool->batch_count--;
    }
    pool->cleaning_up = false;
    const bool empty = !pool->batch_count;
    pthread_mutex_unlock(&pool->lock);
    if (entered)
        device->ops->leave(device, &scope);
    if (empty) {
        pthread_mutex_destroy(&pool->lock);
        free(pool);
        stl_device_release(device);
    }
    stl_device_release(device);
}

/* Ends the owner's use of the pool. Batches that callers still hold stay valid, and the last one to
 * come back frees the pool. */
void stl_batch_pool_close(struct stl_batch_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = pool->cleaning_up = true;
    pthread_mutex_unlock(&pool->lock);
    stl_batch_pool_free_returned(pool);
}
