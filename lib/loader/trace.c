#include "loader/trace.h"

#include "base/system.h"

int stl_trace_clock_set(struct stl_trace_clock *clock, const struct stl_resources *resources,
                        stl_error *err)
{
    struct stl_device *device = resources->device;
    int rc = clock->event ? 0 : device->ops->event_create(device, &clock->event, true, err);
    if (rc == 0)
        rc = device->ops->event_record(device, clock->event, resources->streams[0], err);
    if (rc == 0)
        rc = device->ops->stream_finish(device, resources->streams[0], err);
    clock->host_ns = stl_now_ns();
    return rc;
}

/* On the CPU a launch does the work itself, so the host's times around it are the gather's. */
void stl_trace_gather(const struct stl_trace_clock *clock, const struct stl_pipeline *pipeline,
                      const struct stl_part *part, const struct stl_part *first)
{
    const struct stl_config *config = pipeline->config;
    struct stl_device *device = pipeline->resources->device;
    stl_trace_event event = {
        .size = sizeof event,
        .stage = STL_TRACE_GATHER,
        .batch = part->reads.batch,
        .begin_ns = first->launch_ns[0],
        .end_ns = first->launch_ns[1],
        .bytes = part->rows * config->row_bytes,
    };
    if (device->kind == STL_DEVICE_CUDA) {
        void *begun = first->begun_event, *finished = first->finished_event;
        event.begin_ns =
            clock->host_ns + device->ops->event_interval_ns(device, clock->event, begun);
        event.end_ns = event.begin_ns + device->ops->event_interval_ns(device, begun, finished);
    }
    config->options.trace(config->options.trace_context, &event);
}
