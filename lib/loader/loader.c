/* A loader's life, and the handing out of its batches. */
#include "loader/loader.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/sized.h"
#include "base/system.h"

int stl_loader_check(const stl_loader *loader, stl_error *err)
{
    if (!loader)
        return stl_fail_value(err, "the loader is NULL");
    return stl_check_process(loader->process, "loader", err);
}

int stl_loader_create(stl_loader **out, stl_array *const *fields, size_t count,
                      const stl_loader_options *options, stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the loader: `out` is NULL");
    stl_loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return stl_fail_memory(err);
    loader->process = getpid();
    pthread_mutex_init(&loader->control, NULL);
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->for_reader, NULL);
    pthread_cond_init(&loader->for_gatherer, NULL);
    stl_cond_init(&loader->for_consumer);

    int rc = stl_loader_describe(loader, fields, count, options, err);
    if (rc == 0)
        rc = loader->options.deferred ? stl_loader_check_budget(loader, err)
                                      : stl_loader_start(loader, err);
    if (rc < 0) {
        stl_loader_destroy(loader);
        return rc;
    }
    *out = loader;
    return 0;
}

int stl_loader_start(stl_loader *loader, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0 || loader->started)
        return rc;
    pthread_mutex_lock(&loader->control);
    if (!loader->started && (rc = stl_loader_set_up(loader, err)) == 0) {
        rc = stl_loader_run(loader, err);
        loader->started = true;
    }
    pthread_mutex_unlock(&loader->control);
    return rc;
}

void stl_loader_destroy(stl_loader *loader)
{
    if (stl_loader_check(loader, NULL) < 0)
        return;
    if (loader->started)
        stl_loader_halt(loader);
    stl_loader_tear_down(loader);
    stl_files_clear(&loader->files);
    for (size_t i = 0; i < loader->track_count; i++)
        stl_track_clear(&loader->tracks[i]);
    for (size_t i = 0; i < loader->field_count; i++)
        stl_array_destroy(loader->fields[i]);
    free(loader->shares);
    free(loader->tracks);
    free(loader->layouts);
    free(loader->fields);
    pthread_cond_destroy(&loader->for_consumer);
    pthread_cond_destroy(&loader->for_gatherer);
    pthread_cond_destroy(&loader->for_reader);
    pthread_mutex_destroy(&loader->lock);
    pthread_mutex_destroy(&loader->control);
    free(loader);
}

static bool is_at_end(const stl_loader *loader)
{
    if (!loader->options.batch_size)
        return loader->ends.first && loader->ends.first->count == loader->handed;
    return !loader->options.repeat && !(loader->end_reported && loader->batches) &&
           !stl_schedule_batch(&loader->schedule, loader->cursor.position).count;
}

static void take_end(stl_loader *loader)
{
    struct stl_cursor *cursor = &loader->cursor;
    if (!loader->options.batch_size) {
        free(stl_submissions_pop(&loader->ends));
        return;
    }
    /* Other ranks may have had one more batch, and the state must be theirs too. */
    if (!stl_schedule_epoch_over(&loader->schedule, cursor->position))
        cursor->position = stl_schedule_advance(&loader->schedule, cursor->position);
    loader->end_reported = true;
}

static void count_batch(stl_loader *loader, const stl_batch *batch)
{
    if (loader->options.batch_size) {
        const uint64_t epoch = loader->cursor.epoch;
        loader->cursor = stl_schedule_settle(&loader->schedule, loader->cursor);
        loader->cursor.position = stl_schedule_advance(&loader->schedule, loader->cursor.position);
        if (loader->cursor.epoch != epoch) {
            loader->more_epochs = true;
            stl_loader_tell_reader(loader);
        }
    }
    loader->yielded = true;
    loader->end_reported = false;
    loader->arrival = STL_WALKED;
    loader->handed++;
    loader->totals.batches++;
    loader->totals.rows += batch->rows;
    loader->totals.bytes_delivered += batch->rows * loader->row_bytes;
}

/* With the lock held. Returns 1 when the first ready batch may be taken, and 0 at an end. */
static int await_batch(stl_loader *loader, int64_t timeout_ms, stl_error *err)
{
    for (uint64_t since = 0, deadline = 0;;) {
        if (loader->failure.code)
            return stl_fail_again(err, &loader->failure);
        if (!loader->stopping && is_at_end(loader))
            return 0;
        if (!loader->stopping && loader->ready.count)
            return 1;
        if (!since) {
            /* The reader may be holding back until the consumer runs short. */
            if (loader->launched == loader->staged)
                stl_loader_tell_reader(loader);
            since = stl_now_ns();
            deadline = stl_add_capped(since, stl_mul_capped((uint64_t)timeout_ms, 1000000));
        }
        if (since >= deadline)
            return stl_fail(err, STL_ERROR_STATE, ETIMEDOUT,
                            "no batch was ready within %" PRId64 " ms", timeout_ms);
        stl_cond_wait_until(&loader->for_consumer, &loader->lock, deadline);
        const uint64_t now = stl_now_ns();
        loader->totals.wait_ns += now - since;
        since = now;
    }
}

static int share_first_ready(stl_loader *loader, void *stream, stl_error *err)
{
    struct stl_device *device = loader->device;
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    stl_pool_retry(loader->pool);
    stl_batch_look_at_fill(loader->ready.first);
    rc = stl_batch_share(loader->ready.first, stream, err);
    device->ops->leave(device, &scope);
    return rc;
}

int stl_loader_next(stl_loader *loader, stl_batch **batch, void *stream, int64_t timeout_ms,
                    stl_error *err)
{
    if (!batch)
        return stl_fail_value(err, "there is nowhere to return the batch: `batch` is NULL");
    *batch = NULL;
    int rc = stl_loader_start(loader, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&loader->lock);
    rc = await_batch(loader, timeout_ms, err);
    if (rc == 0)
        take_end(loader);
    /* The batch stays in the queue until this has worked, so that a bad stream loses none. */
    if (rc == 1 && (rc = share_first_ready(loader, stream, err)) == 0) {
        *batch = stl_batch_list_pop(&loader->ready);
        count_batch(loader, *batch);
        rc = 1;
    }
    const bool refill = rc == 1 && stl_loader_runs_low(loader);
    pthread_mutex_unlock(&loader->lock);
    if (refill)
        pthread_cond_signal(&loader->for_gatherer);
    return rc;
}

int stl_loader_wait(stl_loader *loader, int64_t timeout_ms, stl_error *err)
{
    int rc = stl_loader_start(loader, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&loader->lock);
    rc = await_batch(loader, timeout_ms, err);
    pthread_mutex_unlock(&loader->lock);
    return rc < 0 ? rc : 0;
}

uint64_t stl_loader_batches(const stl_loader *loader)
{
    return loader->batches;
}

static void add_memory(const stl_loader *loader, stl_loader_stats *stats)
{
    const struct stl_budget *budget = &loader->budget;
    stats->memory_budget = budget->total;
    stats->batch_memory = loader->pool->bytes;
    stats->memory_used = budget->decoded_bytes + budget->scratch_bytes + budget->ring_bytes;
    if (loader->device->kind == STL_DEVICE_CPU)
        stats->memory_used += stats->batch_memory;
    for (size_t i = 0; i < loader->track_count; i++) {
        const struct stl_store *store = loader->reader.stores[i];
        if (!store)
            continue;
        stats->memory_used += store->bytes;
        stats->resident_bytes += store->wanted;
        stats->resident_filled += store->filled;
    }
}

int stl_loader_get_stats(stl_loader *loader, stl_loader_stats *out, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0)
        return rc;
    stl_loader_stats stats = {.io_reason = "the loader has not started", .strategy = ""};
    if (loader->started) {
        stats = loader->choices;
        stats.device = loader->device->kind;
        stats.device_index = loader->device->index;
        stats.bytes_read = loader->reader.queue.bytes_read;
        stats.read_requests = loader->reader.queue.requests;
        add_memory(loader, &stats);
    }
    pthread_mutex_lock(&loader->lock);
    stats.epoch = loader->cursor.epoch;
    stats.batches = loader->totals.batches;
    stats.rows = loader->totals.rows;
    stats.bytes_delivered = loader->totals.bytes_delivered;
    stats.wait_ns = loader->totals.wait_ns;
    pthread_mutex_unlock(&loader->lock);
    return STL_WRITE_SIZED(stl_loader_stats, out, &stats, err);
}
