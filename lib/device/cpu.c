/* The CPU as a device. The calling thread does each piece of work at once, so streams and events
 * are NULL, and the calls that order or wait for them have nothing to do. */
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"
#include "device/device.h"
#include "device/host_gather.h"
#include "device/host_look_ahead.h"
#include "device/host_picture.h"
#include "device/host_spans.h"
#include "device/host_table.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static int enter(struct stl_device *device, struct stl_scope *scope, stl_error *err)
{
    return 0;
}

static void leave(struct stl_device *device, const struct stl_scope *scope)
{
}

static void close_device(struct stl_device *device)
{
    free(device);
}

/* There is no GPU to pin memory for, so this only maps zeroed pages. */
static int pin(struct stl_device *device, void **out, uint64_t bytes, stl_error *err)
{
    return stl_pages_map(out, bytes, err);
}

static void unpin(struct stl_device *device, void *memory, uint64_t bytes)
{
    stl_pages_unmap(memory, bytes);
}

static int pin_existing(struct stl_device *device, void *memory, uint64_t bytes, stl_error *err)
{
    return 0;
}

/* The CPU has no device memory of its own. */
static int count_memory(struct stl_device *device, uint64_t *free_bytes, uint64_t *total_bytes,
                        stl_error *err)
{
    *free_bytes = *total_bytes = 0;
    return 0;
}

/* Allocates from the heap. Unlike the pages that `pin` maps, a forked child inherits it, and so can
 * still read the batches that its parent held. */
static int allocate(struct stl_device *device, void **out, uint64_t bytes, stl_error *err)
{
    *out = bytes <= INT64_MAX ? aligned_alloc(256, stl_align_up(bytes, 256)) : NULL;
    if (*out)
        return 0;
    return stl_fail(err, STL_ERROR_MEMORY, ENOMEM, "cannot allocate %s of host memory",
                    BYTES(bytes));
}

static void free_memory(struct stl_device *device, void *memory)
{
    free(memory);
}

static int copy(struct stl_device *device, void *to, const void *from, uint64_t bytes, void *stream,
                stl_error *err)
{
    memcpy(to, from, bytes);
    return 0;
}

static int zero(struct stl_device *device, void *memory, uint64_t bytes, void *stream,
                stl_error *err)
{
    memset(memory, 0, bytes);
    return 0;
}

static int stream_create(struct stl_device *device, void **out, stl_error *err)
{
    *out = NULL;
    return 0;
}

static int event_create(struct stl_device *device, void **out, bool timed, stl_error *err)
{
    return stream_create(device, out, err);
}

static void release_nothing(struct stl_device *device, void *handle)
{
}

static int finish_all_streams(struct stl_device *device, stl_error *err)
{
    return 0;
}

static int wait_for_nothing(struct stl_device *device, void *handle, stl_error *err)
{
    return 0;
}

static int order_nothing(struct stl_device *device, void *handle, void *other, stl_error *err)
{
    return 0;
}

static int stream_wait_count(struct stl_device *device, void *stream, _Atomic uint32_t *count,
                             uint32_t least, stl_error *err)
{
    return stl_fail(err, STL_ERROR_DEVICE, ENOTSUP, "the CPU has no stream to hold");
}

static bool stream_captures(struct stl_device *device, void *stream)
{
    return false;
}

/* Every event has happened already. */
static int event_query(struct stl_device *device, void *event, stl_error *err)
{
    return 1;
}

static uint64_t event_interval_ns(struct stl_device *device, void *from, void *to)
{
    return 0;
}

static int call_function(struct stl_device *device, void (*function)(void *), void *argument,
                         void *stream, stl_error *err)
{
    function(argument);
    return 0;
}

/* Runs the C function that does the kernel's work. It needs no grid. */
static int launch(struct stl_device *device, enum stl_kernel kernel, void *argument,
                  uint32_t blocks, uint32_t jobs, void *stream, stl_error *err)
{
    switch (kernel) {
#define RUN(number, name, on_host, type)                                                           \
    case number:                                                                                   \
        on_host(argument);                                                                         \
        break;
        STL_KERNEL_LIST(RUN)
#undef RUN
    default:
        break;
    }
    return 0;
}

int stl_cpu_open(struct stl_device **out, stl_error *err)
{
    static const struct stl_device_ops ops = {
        .enter = enter,
        .leave = leave,
        .close = close_device,
        .pin = pin,
        .unpin = unpin,
        .pin_existing = pin_existing,
        .unpin_existing = release_nothing,
        .count_memory = count_memory,
        .allocate = allocate,
        .free = free_memory,
        .copy = copy,
        .zero = zero,
        .stream_create = stream_create,
        .stream_destroy = release_nothing,
        .finish_all_streams = finish_all_streams,
        .stream_finish = wait_for_nothing,
        .stream_wait = order_nothing,
        .stream_wait_count = stream_wait_count,
        .stream_captures = stream_captures,
        .event_create = event_create,
        .event_destroy = release_nothing,
        .event_record = order_nothing,
        .event_query = event_query,
        .event_finish = wait_for_nothing,
        .event_interval_ns = event_interval_ns,
        .call = call_function,
        .launch = launch,
    };
    *out = calloc(1, sizeof **out);
    if (!*out)
        return stl_fail_memory(err);
    (*out)->ops = &ops;
    (*out)->kind = STL_DEVICE_CPU;
    (*out)->multiprocessors = 1;
    return 0;
}
