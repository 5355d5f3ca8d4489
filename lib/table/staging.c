#include "table/staging.h"

#include "base/math.h"

int stl_staging_take(struct stl_staging_ring *ring, struct stl_staging_buffer **out,
                     struct stl_device *device, uint64_t bytes, stl_error *err)
{
    /* Reuse the latest buffer if it is free, so that a caller who waits for each call pins one. */
    struct stl_staging_buffer *buffer = &ring->buffers[ring->latest % STL_STAGING_BUFFERS];
    if (buffer->released && device->ops->event_query(device, buffer->released, NULL) != 1)
        buffer = &ring->buffers[++ring->latest % STL_STAGING_BUFFERS];
    int rc = buffer->released ? device->ops->event_finish(device, buffer->released, err)
                              : device->ops->event_create(device, &buffer->released, false, err);
    if (rc == 0 && buffer->bytes < bytes) {
        bytes = stl_regrown(buffer->bytes, bytes);
        device->ops->unpin(device, buffer->memory, buffer->bytes);
        buffer->memory = NULL;
        rc = device->ops->pin(device, (void **)&buffer->memory, bytes, err);
        buffer->bytes = rc < 0 ? 0 : bytes;
    }
    *out = rc < 0 ? NULL : buffer;
    return rc;
}

void stl_staging_clear(struct stl_staging_ring *ring, struct stl_device *device)
{
    for (size_t i = 0; i < STL_STAGING_BUFFERS; i++) {
        device->ops->unpin(device, ring->buffers[i].memory, ring->buffers[i].bytes);
        device->ops->event_destroy(device, ring->buffers[i].released);
    }
}
