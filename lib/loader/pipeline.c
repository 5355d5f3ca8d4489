#include "loader/pipeline.h"

#include "base/error.h"
#include "base/system.h"

/* Waiting batches share a launch up to this size, because a launch costs more than filling a small
 * batch does. */
#define MOST_BYTES_IN_SHARED_LAUNCH (4 * STL_MIB)

void stl_pipeline_init(struct stl_pipeline *pipeline, const struct stl_config *config,
                       const struct stl_resources *resources)
{
    pipeline->config = config;
    pipeline->resources = resources;
    pthread_mutex_init(&pipeline->lock, NULL);
    stl_cond_init(&pipeline->wake_reader);
    pthread_cond_init(&pipeline->wake_gatherer, NULL);
    stl_cond_init(&pipeline->wake_consumer);
}

void stl_pipeline_clear(struct stl_pipeline *pipeline)
{
    pthread_cond_destroy(&pipeline->wake_consumer);
    pthread_cond_destroy(&pipeline->wake_gatherer);
    pthread_cond_destroy(&pipeline->wake_reader);
    pthread_mutex_destroy(&pipeline->lock);
}

/* The static functions of this file are all called with the lock held. */

static void wake_reader(struct stl_pipeline *pipeline)
{
    pipeline->wakeup_count++;
    pthread_cond_signal(&pipeline->wake_reader);
}

static void wake_threads(struct stl_pipeline *pipeline)
{
    wake_reader(pipeline);
    pthread_cond_signal(&pipeline->wake_gatherer);
}

static bool threads_may_run(const struct stl_pipeline *pipeline)
{
    return !pipeline->stopping && !pipeline->failure.code;
}

/* A long queue of small batches is refilled only when it is half empty, which saves wake-ups. */
static bool needs_refill(const struct stl_pipeline *pipeline)
{
    return pipeline->ready.count < stl_max(pipeline->config->options.prefetch,
                                           pipeline->resources->budget.ready_batches / 2);
}

void stl_pipeline_fail(struct stl_pipeline *pipeline, const stl_error *failure)
{
    pthread_mutex_lock(&pipeline->lock);
    if (!pipeline->failure.code)
        pipeline->failure = *failure;
    wake_threads(pipeline);
    pthread_cond_broadcast(&pipeline->wake_consumer);
    pthread_mutex_unlock(&pipeline->lock);
}

/* ---- The reader thread ---- */

bool stl_pipeline_take_snapshot(struct stl_pipeline *pipeline, enum stl_wait_cause state,
                                struct stl_snapshot *snapshot)
{
    pthread_mutex_lock(&pipeline->lock);
    pipeline->reader_state = state;
    *snapshot = (struct stl_snapshot){
        .wakeup_count = pipeline->wakeup_count,
        .launched = pipeline->launched,
        .batches_taken = pipeline->batches_taken,
        .consumer_epoch = pipeline->sampler->epoch,
        .consumer_wants_more_epochs = pipeline->sampler->wants_more_epochs,
    };
    const bool go_on = threads_may_run(pipeline);
    pthread_mutex_unlock(&pipeline->lock);
    return go_on;
}

void stl_pipeline_stage(struct stl_pipeline *pipeline, uint64_t staged)
{
    pthread_mutex_lock(&pipeline->lock);
    const bool gatherer_had_none = pipeline->launched == pipeline->staged;
    pipeline->staged = staged;
    pthread_mutex_unlock(&pipeline->lock);
    if (gatherer_had_none)
        pthread_cond_signal(&pipeline->wake_gatherer);
}

void stl_pipeline_wait_for_change(struct stl_pipeline *pipeline,
                                  const struct stl_snapshot *snapshot, uint64_t deadline_ns)
{
    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->wakeup_count == snapshot->wakeup_count && stl_now_ns() < deadline_ns)
        stl_cond_wait_until(&pipeline->wake_reader, &pipeline->lock, deadline_ns);
    pthread_mutex_unlock(&pipeline->lock);
}

/* ---- The gather thread ---- */

/* A batch may be begun if none is ready. Otherwise the queue must want one, and its size must suit
 * the memory that is set aside for ready batches. */
static bool may_begin_batch(const struct stl_pipeline *pipeline, const struct stl_part *part)
{
    const uint64_t batches = pipeline->ready.count + 1 + STL_HELD_BATCHES;
    return !pipeline->ready.count ||
           (pipeline->batches_wanted && stl_part_batch_bytes(pipeline->config, part) <=
                                            pipeline->resources->budget.ready_bytes / batches);
}

/* How many of the staged parts go in the next launch; 0 if it is not time for one. */
static uint64_t count_parts_to_launch(struct stl_pipeline *pipeline, bool in_batch)
{
    const uint64_t waiting = pipeline->staged - pipeline->launched;
    const struct stl_part *first = stl_part_at(pipeline, pipeline->launched);
    if (!waiting || (!in_batch && !may_begin_batch(pipeline, first)))
        return 0;
    /* On the CPU a launch is a plain call, so sharing it would only delay the first batch. Images
     * have launches of their own. */
    if (first->rows < first->batch_rows || pipeline->config->image_count ||
        pipeline->resources->device->kind == STL_DEVICE_CPU)
        return 1;
    uint64_t count = 1, bytes = stl_part_batch_bytes(pipeline->config, first);
    for (; count < stl_min(pipeline->batches_wanted, waiting); count++) {
        const struct stl_part *part = stl_part_at(pipeline, pipeline->launched + count);
        bytes = stl_add_capped(bytes, stl_part_batch_bytes(pipeline->config, part));
        if (!stl_part_ends_batch(part) || bytes > MOST_BYTES_IN_SHARED_LAUNCH)
            break;
    }
    return count;
}

bool stl_pipeline_wait_for_parts(struct stl_pipeline *pipeline, bool in_batch,
                                 struct stl_launch_parts *parts)
{
    pthread_mutex_lock(&pipeline->lock);
    *parts = (struct stl_launch_parts){pipeline->launched, 0};
    while (threads_may_run(pipeline)) {
        if (needs_refill(pipeline))
            pipeline->batches_wanted =
                stl_sub_capped(pipeline->resources->budget.ready_batches, pipeline->ready.count);
        parts->count = count_parts_to_launch(pipeline, in_batch);
        if (parts->count)
            break;
        pthread_cond_wait(&pipeline->wake_gatherer, &pipeline->lock);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return parts->count > 0;
}

void stl_pipeline_finish_launch(struct stl_pipeline *pipeline, struct stl_launch_parts parts,
                                struct stl_batch_list *filling)
{
    pthread_mutex_lock(&pipeline->lock);
    if (stl_part_ends_batch(stl_part_at(pipeline, parts.first))) {
        while (filling->count)
            stl_batch_list_push(&pipeline->ready, stl_batch_list_pop(filling));
        pipeline->batches_wanted = stl_sub_capped(pipeline->batches_wanted, parts.count);
        pthread_cond_broadcast(&pipeline->wake_consumer);
    }
    pipeline->launched += parts.count;
    /* A reader that is far ahead is woken only once a fifth of its parts have been launched. */
    const uint64_t unreported = pipeline->launched - pipeline->launched_at_wakeup;
    if (4 * unreported >= pipeline->staged - pipeline->launched) {
        pipeline->launched_at_wakeup = pipeline->launched;
        wake_reader(pipeline);
    }
    pthread_mutex_unlock(&pipeline->lock);
}

void stl_pipeline_fail_after_ready(struct stl_pipeline *pipeline, const stl_error *failure)
{
    pthread_mutex_lock(&pipeline->lock);
    pipeline->failure_after_ready = *failure;
    pthread_cond_broadcast(&pipeline->wake_consumer);
    pthread_mutex_unlock(&pipeline->lock);
}

void stl_pipeline_note_bad_image(struct stl_pipeline *pipeline, const stl_error *description)
{
    pthread_mutex_lock(&pipeline->lock);
    if (!pipeline->first_bad_image.code)
        pipeline->first_bad_image = *description;
    pthread_mutex_unlock(&pipeline->lock);
}

/* ---- The consumer ---- */

/* Returns 1 when the first ready batch may be taken, and 0 at the end of an epoch. */
static int wait_for_batch(struct stl_pipeline *pipeline, int64_t timeout_ms, stl_error *err)
{
    struct stl_sampler *sampler = pipeline->sampler;
    for (uint64_t since = 0, deadline = 0;;) {
        if (pipeline->failure.code)
            return stl_fail_again(err, &pipeline->failure);
        if (!pipeline->stopping && sampler->ops->is_at_end(sampler))
            return 0;
        if (!pipeline->stopping && pipeline->ready.count)
            return 1;
        if (!pipeline->stopping && pipeline->failure_after_ready.code) {
            pipeline->failure = pipeline->failure_after_ready;
            wake_threads(pipeline);
            continue;
        }
        if (!since) {
            /* The reader may be waiting for a cache, and reads for itself once we run low. */
            if (pipeline->launched == pipeline->staged)
                wake_reader(pipeline);
            since = stl_now_ns();
            deadline = stl_add_capped(since, stl_mul_capped((uint64_t)timeout_ms, 1000000));
        }
        if (since >= deadline)
            return stl_fail(err, STL_ERROR_STATE, ETIMEDOUT,
                            "no batch was ready within %" PRId64 " ms", timeout_ms);
        const enum stl_wait_cause cause =
            pipeline->launched < pipeline->staged ? STL_WAIT_FOR_CPU : pipeline->reader_state;
        stl_cond_wait_until(&pipeline->wake_consumer, &pipeline->lock, deadline);
        const uint64_t now = stl_now_ns();
        pipeline->totals.wait_ns += now - since;
        pipeline->totals.wait_ns_for[cause] += pipeline->totals.batches ? now - since : 0;
        since = now;
    }
}

/* Makes `stream` wait until the first ready batch is filled. */
static int order_stream_after_fill(struct stl_pipeline *pipeline, void *stream, stl_error *err)
{
    struct stl_device *device = pipeline->resources->device;
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    stl_batch_pool_record_postponed(pipeline->resources->pool);
    stl_batch_poll_shared_launch(pipeline->ready.first);
    rc = stl_batch_add_stream(pipeline->ready.first, stream, err);
    device->ops->leave(device, &scope);
    return rc;
}

static void count_batch(struct stl_totals *totals, const stl_batch *batch)
{
    totals->last_batch_ns = stl_now_ns();
    if (!totals->batches++)
        totals->first_batch_ns = totals->last_batch_ns;
    totals->rows += batch->rows;
    totals->bytes += batch->bytes;
    totals->gpu_hits += batch->gpu_hits;
    totals->host_hits += batch->host_hits;
    totals->bad_images += batch->bad_images;
}

static stl_batch *take_ready_batch(struct stl_pipeline *pipeline)
{
    struct stl_sampler *sampler = pipeline->sampler;
    stl_batch *batch = stl_batch_list_pop(&pipeline->ready);
    const uint64_t epoch = sampler->epoch;
    sampler->ops->pass_batch(sampler);
    if (sampler->epoch != epoch)
        wake_reader(pipeline);
    pipeline->batches_taken++;
    count_batch(&pipeline->totals, batch);
    return batch;
}

int stl_pipeline_next(struct stl_pipeline *pipeline, stl_batch **batch, void *stream,
                      int64_t timeout_ms, stl_error *err)
{
    pthread_mutex_lock(&pipeline->lock);
    int rc = wait_for_batch(pipeline, timeout_ms, err);
    if (rc == 0)
        pipeline->sampler->ops->pass_end(pipeline->sampler);
    /* The batch leaves the queue only after the stream was accepted, so a bad one loses none. */
    if (rc == 1 && (rc = order_stream_after_fill(pipeline, stream, err)) == 0) {
        *batch = take_ready_batch(pipeline);
        rc = 1;
    }
    const bool refill = rc == 1 && needs_refill(pipeline);
    pthread_mutex_unlock(&pipeline->lock);
    if (refill)
        pthread_cond_signal(&pipeline->wake_gatherer);
    return rc;
}

int stl_pipeline_wait(struct stl_pipeline *pipeline, int64_t timeout_ms, stl_error *err)
{
    pthread_mutex_lock(&pipeline->lock);
    const int rc = wait_for_batch(pipeline, timeout_ms, err);
    pthread_mutex_unlock(&pipeline->lock);
    return rc < 0 ? rc : 0;
}

void stl_pipeline_note_submission(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    wake_reader(pipeline);
    pthread_cond_broadcast(&pipeline->wake_consumer);
    pthread_mutex_unlock(&pipeline->lock);
}

void stl_pipeline_wake_reader(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    wake_reader(pipeline);
    pthread_mutex_unlock(&pipeline->lock);
}

int stl_pipeline_save_state(struct stl_pipeline *pipeline, char *json, size_t capacity,
                            stl_error *err)
{
    pthread_mutex_lock(&pipeline->lock);
    const int rc = pipeline->sampler->ops->save(pipeline->sampler, json, capacity, err);
    pthread_mutex_unlock(&pipeline->lock);
    return rc;
}

stl_error stl_pipeline_first_bad_image(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    const stl_error description = pipeline->first_bad_image;
    pthread_mutex_unlock(&pipeline->lock);
    return description;
}

struct stl_totals stl_pipeline_totals(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    struct stl_totals totals = pipeline->totals;
    totals.epoch = pipeline->sampler->epoch;
    pthread_mutex_unlock(&pipeline->lock);
    return totals;
}

/* ---- Moving and stopping ---- */

int stl_pipeline_move(struct stl_pipeline *pipeline, const struct stl_move *move, bool started,
                      struct stl_warnings *warnings, stl_error *err)
{
    struct stl_sampler *sampler = pipeline->sampler;
    pthread_mutex_lock(&pipeline->lock);
    const int still_valid = sampler->ops->prepare_move(sampler, move, warnings, err);
    /* After a failure the threads have ended, and a move is the caller's way to try again. */
    const bool restart = started && still_valid >= 0 && (!still_valid || pipeline->failure.code);
    if (restart) {
        pipeline->stopping = true; /* from here on, no consumer takes a batch */
    } else if (still_valid >= 0) {
        sampler->ops->commit_move(sampler, !started);
        wake_reader(pipeline);
        pthread_cond_broadcast(&pipeline->wake_consumer);
    }
    pthread_mutex_unlock(&pipeline->lock);
    return still_valid < 0 ? still_valid : restart;
}

void stl_pipeline_stop(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    pipeline->stopping = true;
    wake_threads(pipeline);
    pthread_mutex_unlock(&pipeline->lock);
}

void stl_pipeline_drop_batches(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    while (pipeline->ready.count)
        stl_batch_pool_give(stl_batch_list_pop(&pipeline->ready), true);
    pthread_mutex_unlock(&pipeline->lock);
}

void stl_pipeline_rewind(struct stl_pipeline *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    pipeline->sampler->ops->commit_move(pipeline->sampler, true);
    pipeline->staged = pipeline->launched = pipeline->launched_at_wakeup = 0;
    pipeline->batches_wanted = pipeline->batches_taken = 0;
    pipeline->stopping = false;
    pipeline->failure.code = pipeline->failure_after_ready.code = 0;
    pthread_cond_broadcast(&pipeline->wake_consumer);
    pthread_mutex_unlock(&pipeline->lock);
}
