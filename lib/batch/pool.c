#include "batch/pool.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"

#define COLUMN_ALIGNMENT 256

/* Up to this many released batches may still be in use on the GPU before a fill waits for one. */
#define MOST_BUSY 2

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

int stl_pool_create(struct stl_pool **out, struct stl_device *device, size_t field_count,
                    bool with_ids, stl_error *err)
{
    struct stl_pool *pool = calloc(1, sizeof *pool + (field_count + 1) * sizeof *pool->row_bytes);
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

/* What a batch's memory must wait for is its releases or, if it was given no stream, its fill. */
static size_t hold_count(const struct stl_batch *batch)
{
    return stl_max(batch->use_count, 1);
}

static void *hold(const struct stl_batch *batch, size_t index)
{
    return batch->use_count && batch->uses[index].recorded ? batch->uses[index].released
                                                           : batch->filled;
}

static void free_batch(struct stl_batch *batch)
{
    struct stl_pool *pool = batch->pool;
    struct stl_device *device = pool->device;
    for (size_t i = 0; batch->memory && i < hold_count(batch); i++)
        device->ops->event_finish(device, hold(batch, i), NULL);
    if (batch->memory)
        atomic_fetch_sub(&pool->bytes, batch->offsets[pool->column_count]);
    device->ops->free(device, batch->memory);
    device->ops->event_destroy(device, batch->filled);
    for (size_t i = 0; i < batch->use_capacity; i++)
        device->ops->event_destroy(device, batch->uses[i].released);
    free(batch->uses);
    free(batch);
}

/* Rounds up to one of four sizes in each doubling, so that batches of varying length share buffers.
 */
static uint64_t capacity_for(const struct stl_pool *pool, uint64_t rows)
{
    if (rows <= pool->least_rows)
        return pool->least_rows;
    const int bits = 64 - __builtin_clzll(rows);
    return bits > 3 ? stl_align_up(rows, UINT64_C(1) << (bits - 3)) : rows;
}

static int make_batch(struct stl_pool *pool, struct stl_batch **out, uint64_t rows, stl_error *err)
{
    struct stl_device *device = pool->device;
    struct stl_batch *batch =
        calloc(1, sizeof *batch + (pool->column_count + 1) * sizeof *batch->offsets);
    if (!batch)
        return stl_fail_memory(err);
    batch->pool = pool;
    batch->capacity = capacity_for(pool, rows);
    for (size_t i = 0; i < pool->column_count; i++) {
        const uint64_t bytes = stl_max(stl_mul_capped(batch->capacity, pool->row_bytes[i]), 1);
        batch->offsets[i + 1] =
            stl_align_up(stl_add_capped(batch->offsets[i], bytes), COLUMN_ALIGNMENT);
    }
    const uint64_t bytes = batch->offsets[pool->column_count];
    int rc = device->ops->event_create(device, &batch->filled, false, err);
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

/* Takes the longest idle batch that is large enough, and moves to `surplus` what need not stay. */
static struct stl_batch *pick_idle(struct stl_pool *pool, uint64_t rows, size_t *others,
                                   struct stl_batch_list *surplus)
{
    pthread_mutex_lock(&pool->lock);
    struct stl_batch *picked = NULL;
    for (size_t left = pool->idle.count; left && !picked; left--) {
        struct stl_batch *batch = stl_batch_list_pop(&pool->idle);
        if (pool->idle.count >= pool->most_idle &&
            pool->batch_count - surplus->count > pool->most_batches)
            stl_batch_list_push(surplus, batch);
        else if (batch->capacity >= rows)
            picked = batch;
        else
            stl_batch_list_push(&pool->idle, batch);
    }
    pool->batch_count -= surplus->count;
    *others = pool->idle.count;
    pthread_mutex_unlock(&pool->lock);
    return picked;
}

static bool is_busy(const struct stl_batch *batch)
{
    struct stl_device *device = batch->pool->device;
    for (size_t i = 0; i < hold_count(batch); i++)
        if (device->ops->event_query(device, hold(batch, i), NULL) != 1)
            return true;
    return false;
}

int stl_pool_take(struct stl_pool *pool, struct stl_batch **out, uint64_t rows, void *stream,
                  stl_error *err)
{
    struct stl_device *device = pool->device;
    struct stl_batch_list surplus = {0};
    size_t others;
    struct stl_batch *batch = pick_idle(pool, rows, &others, &surplus);
    while (surplus.count)
        free_batch(stl_batch_list_pop(&surplus));

    int rc = 0;
    struct stl_batch *fresh;
    if (!batch) {
        rc = make_batch(pool, &batch, rows, err);
    } else if (is_busy(batch)) {
        if (others < MOST_BUSY && make_batch(pool, &fresh, rows, NULL) == 0) {
            stl_pool_give(batch, true);
            batch = fresh;
        } else {
            for (size_t i = 0; i < hold_count(batch) && rc == 0; i++)
                rc = device->ops->stream_wait(device, stream, hold(batch, i), err);
            if (rc < 0)
                stl_pool_give(batch, true);
        }
    }
    if (rc < 0)
        return rc;
    batch->use_count = 0;
    batch->seen_filled = batch->filled_with_next = false;
    batch->rows = rows;
    *out = batch;
    return 0;
}

bool stl_pool_record(struct stl_batch *batch)
{
    struct stl_device *device = batch->pool->device;
    bool all = true;
    for (struct stl_use *use = batch->uses; use && use < batch->uses + batch->use_count; use++) {
        /* An event recorded in a capture would belong to the graph, and never happen. */
        if (!use->recorded && !device->ops->stream_captures(device, use->stream))
            use->recorded = !device->ops->event_record(device, use->released, use->stream, NULL);
        all = all && use->recorded;
    }
    return all;
}

bool stl_pool_give(struct stl_batch *batch, bool recorded)
{
    struct stl_pool *pool = batch->pool;
    pthread_mutex_lock(&pool->lock);
    stl_batch_list_push(recorded ? &pool->idle : &pool->unrecorded, batch);
    const bool must_reap = pool->closed && !pool->reaping;
    pool->reaping = pool->closed;
    pthread_mutex_unlock(&pool->lock);
    return must_reap;
}

void stl_pool_retry(struct stl_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    for (size_t left = pool->unrecorded.count; left; left--) {
        struct stl_batch *batch = stl_batch_list_pop(&pool->unrecorded);
        stl_batch_list_push(stl_pool_record(batch) ? &pool->idle : &pool->unrecorded, batch);
    }
    pthread_mutex_unlock(&pool->lock);
}

void stl_pool_reap(struct stl_pool *pool)
{
    struct stl_device *device = pool->device;
    struct stl_scope scope;
    /* Without the context the driver refuses each call, and host memory is still freed. */
    const bool entered = device->ops->enter(device, &scope, NULL) == 0;
    stl_device_retain(device);
    pthread_mutex_lock(&pool->lock);
    while (pool->idle.count || pool->unrecorded.count) {
        struct stl_batch *batch =
            stl_batch_list_pop(pool->idle.count ? &pool->idle : &pool->unrecorded);
        pthread_mutex_unlock(&pool->lock);
        /* If a stream is capturing even now, the driver's free waits for its earlier work. */
        stl_pool_record(batch);
        free_batch(batch);
        pthread_mutex_lock(&pool->lock);
        pool->batch_count--;
    }
    pool->reaping = false;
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

void stl_pool_close(struct stl_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = pool->reaping = true;
    pthread_mutex_unlock(&pool->lock);
    stl_pool_reap(pool);
}
