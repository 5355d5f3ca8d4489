/* The public calls on a batch, and the ordering of the caller's streams around it. Each stream that
 * a batch is given waits until the batch is filled. At the release, an event is recorded on each of
 * those streams, and the batch's next fill waits for these events. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "batch/cleanup.h"

uint64_t stl_batch_rows(const stl_batch *batch)
{
    return batch->rows;
}

static struct stl_field_size size_of(const stl_batch *batch, size_t field)
{
    return batch->sizes && field < batch->pool->field_count && batch->sizes[field].is_spanned
               ? batch->sizes[field]
               : (struct stl_field_size){0};
}

static uint8_t *spanned_memory(const stl_batch *batch)
{
    return batch->memory + batch->offsets[batch->pool->column_count];
}

uint64_t stl_batch_length(const stl_batch *batch, size_t field)
{
    return size_of(batch, field).length;
}

uint64_t stl_batch_items(const stl_batch *batch, size_t field)
{
    return size_of(batch, field).items;
}

int32_t *stl_batch_offsets(const stl_batch *batch, size_t field)
{
    const struct stl_field_size size = size_of(batch, field);
    return size.has_offsets ? (int32_t *)(spanned_memory(batch) + size.offsets_start) : NULL;
}

void *stl_batch_data(const stl_batch *batch, size_t field)
{
    const struct stl_field_size size = size_of(batch, field);
    if (size.is_spanned)
        return spanned_memory(batch) + size.data_start;
    return field < batch->pool->field_count ? batch->memory + batch->offsets[field] : NULL;
}

int64_t *stl_batch_ids(const stl_batch *batch)
{
    const struct stl_batch_pool *pool = batch->pool;
    if (pool->column_count == pool->field_count)
        return NULL;
    return (int64_t *)(batch->memory + batch->offsets[pool->field_count]);
}

/* CUDA's handles cudaStreamLegacy and cudaStreamPerThread. */
#define LEGACY_STREAM ((void *)1)
#define PER_THREAD_STREAM ((void *)2)

/* Makes room for one more stream in the batch's list, with an event for its release. */
static int grow_uses(stl_batch *batch, stl_error *err)
{
    struct stl_device *device = batch->pool->device;
    struct stl_stream_use *uses = realloc(batch->uses, (batch->use_capacity + 1) * sizeof *uses);
    if (!uses)
        return stl_fail_memory(err);
    batch->uses = uses;
    struct stl_stream_use *added = &uses[batch->use_capacity];
    added->recorded = false;
    const int rc = device->ops->event_create(device, &added->released, false, err);
    batch->use_capacity += rc == 0;
    return rc;
}

/* Adds a stream to those that the batch's next fill must wait for. With `check_stream`, it first
 * records an event there as a test, unless that worked at the batch's last release. Some streams,
 * such as another GPU's, refuse the event, and a release has no way to report that. */
static int add_use(stl_batch *batch, void *stream, bool check_stream, stl_error *err)
{
    struct stl_device *device = batch->pool->device;
    int rc = batch->use_count == batch->use_capacity ? grow_uses(batch, err) : 0;
    if (rc < 0)
        return rc;
    struct stl_stream_use *use = &batch->uses[batch->use_count];
    if (check_stream && !(use->recorded && use->stream == stream) &&
        (rc = device->ops->event_record(device, use->released, stream, err)) < 0)
        return rc;
    use->stream = stream;
    use->recorded = false;
    batch->use_count++;
    return 0;
}

/* If one launch fills this batch and the next ones in its list, asks the GPU whether it has
 * finished. If so, marks them all as filled, which saves a stream wait for each. */
void stl_batch_poll_shared_launch(stl_batch *batch)
{
    struct stl_device *device = batch->pool->device;
    if (batch->seen_filled || !batch->filled_with_next ||
        device->ops->event_query(device, batch->filled, NULL) != 1)
        return;
    for (; batch; batch = batch->filled_with_next ? batch->next : NULL)
        batch->seen_filled = true;
}

/* Makes `stream` wait until the batch is filled. A stream that captures a graph may not wait for an
 * event from outside it, so the host waits instead. */
static int wait_for_fill(stl_batch *batch, void *stream, bool captures, stl_error *err)
{
    struct stl_device *device = batch->pool->device;
    if (batch->seen_filled)
        return 0;
    return captures ? device->ops->event_finish(device, batch->filled, err)
                    : device->ops->stream_wait(device, stream, batch->filled, err);
}

/* Makes `stream` wait until the batch is filled, and remembers the stream for the release. */
int stl_batch_add_stream(stl_batch *batch, void *stream, stl_error *err)
{
    struct stl_device *device = batch->pool->device;
    if (stream == STL_NO_STREAM || device->kind == STL_DEVICE_CPU)
        return 0;
    /* The per-thread handle means another stream on each thread, and any thread may release the
     * batch. So use the legacy stream, which is ordered against all per-thread streams. */
    if (stream == PER_THREAD_STREAM)
        stream = LEGACY_STREAM;
    for (size_t i = 0; i < batch->use_count; i++)
        if (batch->uses[i].stream == stream)
            return 0;
    const bool captures = device->ops->stream_captures(device, stream);
    int rc = wait_for_fill(batch, stream, captures, err);
    return rc < 0 ? rc : add_use(batch, stream, !captures, err);
}

/* Checks that the batch may be used in this process, and makes its GPU current on this thread. */
static int enter_device(const stl_batch *batch, struct stl_scope *scope, stl_error *err)
{
    if (!batch)
        return stl_fail_value(err, "the batch is NULL");
    struct stl_device *device = batch->pool->device;
    int rc = stl_check_process(batch->pool->process, "batch", err);
    return rc < 0 ? rc : device->ops->enter(device, scope, err);
}

/* Undoes enter_device, and passes `rc` through. */
static int leave_device(const stl_batch *batch, const struct stl_scope *scope, int rc)
{
    batch->pool->device->ops->leave(batch->pool->device, scope);
    return rc;
}

int stl_batch_use_stream(stl_batch *batch, void *stream, stl_error *err)
{
    struct stl_scope scope;
    int rc = enter_device(batch, &scope, err);
    return rc < 0 ? rc : leave_device(batch, &scope, stl_batch_add_stream(batch, stream, err));
}

/* Makes `stream` wait until the batch is filled, but does not keep the stream, which may be
 * destroyed before the release. The pool then waits for all streams before it reuses the batch. */
int stl_batch_use_temporary_stream(stl_batch *batch, void *stream, stl_error *err)
{
    struct stl_scope scope;
    int rc = enter_device(batch, &scope, err);
    if (rc < 0)
        return rc;
    struct stl_device *device = batch->pool->device;
    if (stream != STL_NO_STREAM && device->kind != STL_DEVICE_CPU) {
        batch->used_temporary_stream = true;
        rc = wait_for_fill(batch, stream, device->ops->stream_captures(device, stream), err);
    }
    return leave_device(batch, &scope, rc);
}

int stl_batch_wait(stl_batch *batch, stl_error *err)
{
    struct stl_scope scope;
    int rc = enter_device(batch, &scope, err);
    if (rc < 0)
        return rc;
    struct stl_device *device = batch->pool->device;
    return leave_device(batch, &scope, device->ops->event_finish(device, batch->filled, err));
}

/* Records an event on each of the batch's streams, and gives the batch back to its pool. Does
 * nothing in a forked child. */
void stl_batch_release(stl_batch *batch, void *stream)
{
    struct stl_scope scope;
    int rc = enter_device(batch, &scope, NULL);
    if (!batch || rc == -ECHILD)
        return;
    struct stl_batch_pool *pool = batch->pool;
    bool recorded = false;
    if (rc == 0) {
        /* If the stream cannot be added, the next fill will not wait for it. So wait here. */
        if (stl_batch_add_stream(batch, stream, NULL) < 0)
            stl_device_drain_stream(pool->device, stream);
        recorded = stl_batch_record_release(batch);
        leave_device(batch, &scope, 0);
    } else if (stream != STL_NO_STREAM) {
        /* The GPU could not be made current, so the pool records the events later. */
        add_use(batch, stream, false, NULL);
    }
    const bool needs_cleanup = stl_batch_pool_give(batch, recorded);
    if (needs_cleanup)
        stl_batch_pool_start_cleanup(pool);
}
