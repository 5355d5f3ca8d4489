/* Opens and shares devices, and has the helpers that work on either kind. */
#include "device/device.h"

#include "base/error.h"
#include "base/math.h"

int stl_device_check(uint32_t kind, uint32_t number, stl_error *err)
{
    if (kind > STL_DEVICE_CUDA)
        return stl_fail_value(err, "%" PRIu32 " is no stl_device_kind", kind);
    if (kind == STL_DEVICE_CPU && number)
        return stl_fail_value(err, "device_number names a GPU, but the device is the CPU");
    return 0;
}

int stl_device_open(struct stl_device **out, stl_device_kind kind, uint32_t number, stl_error *err)
{
    /* STL_DEVICE_AUTO falls back to the CPU only if there is no GPU. If there is one and it cannot
     * be opened, that is an error. */
    const bool on_gpu = kind == STL_DEVICE_CUDA ||
                        (kind == STL_DEVICE_AUTO && (number || stl_cuda_device_count(NULL) > 0));
    int rc = on_gpu ? stl_cuda_open(out, number, err) : stl_cpu_open(out, err);
    if (rc == 0)
        atomic_init(&(*out)->references, 1);
    return rc;
}

struct stl_device *stl_device_retain(struct stl_device *device)
{
    atomic_fetch_add(&device->references, 1);
    return device;
}

void stl_device_release(struct stl_device *device)
{
    if (device && atomic_fetch_sub(&device->references, 1) == 1)
        device->ops->close(device);
}

/* Copies on `stream`, and waits for the copy. Even if the wait fails, the copy no longer runs when
 * this returns, so the caller may free its memory. */
int stl_device_copy_now(struct stl_device *device, void *to, const void *from, uint64_t bytes,
                        void *stream, stl_error *err)
{
    int rc = device->ops->copy(device, to, from, bytes, stream, err);
    if (rc == 0 && (rc = device->ops->stream_finish(device, stream, err)) < 0)
        stl_device_drain_stream(device, stream);
    return rc;
}

/* Makes sure that the scratch has at least `bytes`. If it must grow, this first waits for the event
 * `idle`, which follows its last use. The contents are then lost. */
int stl_scratch_reserve(struct stl_scratch *scratch, struct stl_device *device, uint64_t bytes,
                        void *idle, stl_error *err)
{
    int rc = 0;
    if (scratch->bytes >= bytes ||
        (scratch->memory && (rc = device->ops->event_finish(device, idle, err)) < 0))
        return rc;
    bytes = stl_regrown(scratch->bytes, bytes);
    device->ops->free(device, scratch->memory);
    rc = device->ops->allocate(device, (void **)&scratch->memory, bytes, err);
    scratch->bytes = rc < 0 ? 0 : bytes;
    return rc;
}

/* Waits for a stream where there is no way to report a failure, such as before memory is freed. */
void stl_device_drain_stream(struct stl_device *device, void *stream)
{
    /* If the wait fails three times, the CUDA context is lost, and nothing runs in it any more. */
    for (int attempt = 0; attempt < 3; attempt++)
        if (device->ops->stream_finish(device, stream, NULL) == 0)
            return;
}
