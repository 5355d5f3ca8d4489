/* A batch in the consumer's hands. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "batch/reaper.h"

uint64_t stl_batch_rows(const stl_batch *batch)
{
    return batch->rows;
}

void *stl_batch_data(const stl_batch *batch, size_t field)
{
    return field < batch->pool->field_count ? batch->memory + batch->offsets[field] : NULL;
}

int64_t *stl_batch_ids(const stl_batch *batch)
{
    const struct stl_pool *pool = batch->pool;
    if (pool->column_count == pool->field_count)
        return NULL;
    return (int64_t *)(batch->memory + batch->offsets[pool->field_count]);
}

/* cudaStreamPerThread names another stream on each thread, and a batch may be released on any. The
 * legacy stream is ordered against all of those. */
#define LEGACY_STREAM ((void *)1)
#define PER_THREAD_STREAM ((void *)2)

static int add_use(stl_batch *batch, void *stream, bool may_record, stl_error *err)
{
    struct stl_device *device = batch->pool->device;
    int rc = 0;
    if (batch->use_count == batch->use_capacity) {
        struct stl_use *uses = realloc(batch->uses, (batch->use_count + 1) * sizeof *uses);
        if (!uses)
            return stl_fail_memory(err);
        batch->uses = uses;
        uses[batch->use_count].recorded = false;
        if ((rc = device->ops->event_create(device, &uses[batch->use_count].released, false, err)) <
            0)
            return rc;
        batch->use_capacity++;
    }
    /* A release cannot report a stream that takes no event, such as another GPU's, so try it now.
     */
    struct stl_use *use = &batch->uses[batch->use_count];
    if (may_record && !(use->recorded && use->stream == stream) &&
        (rc = device->ops->event_record(device, use->released, stream, err)) < 0)
        return rc;
    use->stream = stream;
    use->recorded = false;
    batch->use_count++;
    return 0;
}

void stl_batch_look_at_fill(stl_batch *batch)
{
    struct stl_device *device = batch->pool->device;
    if (batch->seen_filled || !batch->filled_with_next ||
        device->ops->event_query(device, batch->filled, NULL) != 1)
        return;
    for (; batch; batch = batch->filled_with_next ? batch->next : NULL)
        batch->seen_filled = true;
}

int stl_batch_share(stl_batch *batch, void *stream, stl_error *err)
{
    struct stl_device *device = batch->pool->device;
    if (stream == STL_NO_STREAM || device->kind == STL_DEVICE_CPU)
        return 0;
    if (stream == PER_THREAD_STREAM)
        stream = LEGACY_STREAM;
    for (size_t i = 0; i < batch->use_count; i++)
        if (batch->uses[i].stream == stream)
            return 0;
    /* A capture may not wait for an event from outside it. */
    const bool captures = device->ops->stream_captures(device, stream);
    int rc = 0;
    if (!batch->seen_filled)
        rc = captures ? device->ops->event_finish(device, batch->filled, err)
                      : device->ops->stream_wait(device, stream, batch->filled, err);
    return rc < 0 ? rc : add_use(batch, stream, !captures, err);
}

static int enter(const stl_batch *batch, struct stl_scope *scope, stl_error *err)
{
    if (!batch)
        return stl_fail_value(err, "the batch is NULL");
    struct stl_device *device = batch->pool->device;
    int rc = stl_check_process(batch->pool->process, "batch", err);
    return rc < 0 ? rc : device->ops->enter(device, scope, err);
}

static int leave(const stl_batch *batch, const struct stl_scope *scope, int rc)
{
    batch->pool->device->ops->leave(batch->pool->device, scope);
    return rc;
}

int stl_batch_use_stream(stl_batch *batch, void *stream, stl_error *err)
{
    struct stl_scope scope;
    int rc = enter(batch, &scope, err);
    return rc < 0 ? rc : leave(batch, &scope, stl_batch_share(batch, stream, err));
}

int stl_batch_wait(stl_batch *batch, stl_error *err)
{
    struct stl_scope scope;
    int rc = enter(batch, &scope, err);
    if (rc < 0)
        return rc;
    struct stl_device *device = batch->pool->device;
    return leave(batch, &scope, device->ops->event_finish(device, batch->filled, err));
}

void stl_batch_release(stl_batch *batch, void *stream)
{
    struct stl_scope scope;
    int rc = enter(batch, &scope, NULL);
    if (!batch || rc == -ECHILD)
        return;
    struct stl_pool *pool = batch->pool;
    bool recorded = false;
    if (rc == 0) {
        /* With no event to be had, waiting is the only safe course. */
        if (stl_batch_share(batch, stream, NULL) < 0)
            stl_device_settle(pool->device, stream);
        recorded = stl_pool_record(batch);
        leave(batch, &scope, 0);
    } else if (stream != STL_NO_STREAM) {
        add_use(batch, stream, false, NULL);
    }
    if (stl_pool_give(batch, recorded))
        stl_reaper_start(pool);
}
