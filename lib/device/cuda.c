/* A GPU as a device. It works in the GPU's primary context, as PyTorch and other frameworks do, so
 * that they can share memory and streams with it. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"
#include "device/device.h"
#include "device/driver.h"

static const char *const kernel_names[STL_KERNELS] = {
#define NAME(number, name, on_host, argument) #name,
    STL_KERNEL_LIST(NAME)
#undef NAME
};

struct cuda {
    struct stl_device device;
    const struct stl_driver *driver;
    int handle; /* the driver's CUdevice */
    void *context;
    void *module;
    void *kernels[STL_KERNELS];
    int priority;          /* the highest that a stream can have */
    int numa_node;         /* of the host memory nearest to the GPU, or -1 */
    bool registers_memory; /* memory that is pinned in place has the same address on the GPU */
};

static const struct stl_driver *driver_of(const struct stl_device *device)
{
    return ((const struct cuda *)device)->driver;
}

/* Makes a driver call on `device`, and describes a failure in `err`. */
#define CALL(what, call) stl_driver_check(driver_of(device), driver_of(device)->call, what, err)

/* Makes the GPU's context current on this thread, and records in `scope` how to undo that. */
static int enter(struct stl_device *device, struct stl_scope *scope, stl_error *err)
{
    const struct cuda *cuda = (struct cuda *)device;
    void *current = NULL;
    cuda->driver->cuCtxGetCurrent(&current);
    scope->pushed = current != cuda->context;
    int rc = scope->pushed ? CALL("use the GPU", cuCtxPushCurrent_v2(cuda->context)) : 0;
    if (rc < 0)
        return rc;
    /* Relax this thread's capture mode. In the default mode, our allocations and waits would spoil
     * a CUDA graph that any other thread is capturing. */
    scope->capture_mode = CUDA_CAPTURE_RELAXED;
    cuda->driver->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return 0;
}

static void leave(struct stl_device *device, const struct stl_scope *scope)
{
    int mode = scope->capture_mode;
    void *popped;
    driver_of(device)->cuThreadExchangeStreamCaptureMode(&mode);
    if (scope->pushed)
        driver_of(device)->cuCtxPopCurrent_v2(&popped);
}

static void close_device(struct stl_device *device)
{
    struct cuda *cuda = (struct cuda *)device;
    struct stl_scope scope;
    if (cuda->module && enter(device, &scope, NULL) == 0) {
        cuda->driver->cuModuleUnload(cuda->module);
        leave(device, &scope);
    }
    if (cuda->context)
        cuda->driver->cuDevicePrimaryCtxRelease_v2(cuda->handle);
    free(cuda);
}

/* Turns the result of a memory call into 0, or an error such as "cannot pin 2 GiB of host memory".
 */
static int check_memory_call(struct stl_device *device, int result, const char *verb,
                             uint64_t bytes, const char *kind, stl_error *err)
{
    char what[128];
    if (result)
        snprintf(what, sizeof what, "%s %.32s of %s memory", verb, BYTES(bytes), kind);
    return result ? stl_driver_check(driver_of(device), result, what, err) : 0;
}

/* Gets pinned memory from the driver, for a GPU that cannot pin memory in place. The driver aligns
 * it less than we promise, so this asks for more and skips the start. It stores the driver's
 * address just before ours, for `unpin`. */
static int pin_by_allocating(struct stl_device *device, void **out, uint64_t bytes, stl_error *err)
{
    uint8_t *memory;
    int result = driver_of(device)->cuMemHostAlloc((void **)&memory, bytes + STL_PAGES_ALIGNMENT,
                                                   CUDA_HOST_PORTABLE | CUDA_HOST_DEVICEMAP);
    if (result)
        return check_memory_call(device, result, "pin", bytes, "host", err);
    *out = memory + (STL_PAGES_ALIGNMENT - (uintptr_t)memory % STL_PAGES_ALIGNMENT);
    ((void **)*out)[-1] = memory;
    memset(*out, 0, bytes);
    return 0;
}

/* Pins memory that is mapped already, and asks for its new pages on the GPU's NUMA node. */
static int pin_existing(struct stl_device *device, void *memory, uint64_t bytes, stl_error *err)
{
    const struct cuda *cuda = (struct cuda *)device;
    if (!cuda->registers_memory)
        return stl_fail(err, STL_ERROR_DEVICE, ENOTSUP, "this GPU cannot pin memory in place");
    stl_pages_prefer_node(memory, bytes, cuda->numa_node);
#ifdef MADV_POPULATE_WRITE
    /* Fault the pages in first. The driver would do it while it holds locks that the training
     * loop's own CUDA calls need. */
    madvise(memory, bytes, MADV_POPULATE_WRITE);
#endif
    const int result =
        cuda->driver->cuMemHostRegister_v2(memory, bytes, CUDA_HOST_PORTABLE | CUDA_HOST_DEVICEMAP);
    return check_memory_call(device, result, "pin", bytes, "host", err);
}

static void unpin_existing(struct stl_device *device, void *memory)
{
    driver_of(device)->cuMemHostUnregister(memory);
}

/* Gives zeroed pinned memory: pages of our own if the GPU can pin them, else the driver's. */
static int pin(struct stl_device *device, void **out, uint64_t bytes, stl_error *err)
{
    bytes = stl_align_up(stl_max(bytes, 1), STL_PAGES_ALIGNMENT);
    if (!((struct cuda *)device)->registers_memory)
        return pin_by_allocating(device, out, bytes, err);
    void *memory;
    int rc = stl_pages_map(&memory, bytes, err);
    if (rc < 0)
        return rc;
    rc = pin_existing(device, memory, bytes, err);
    if (rc < 0)
        stl_pages_unmap(memory, bytes);
    else
        *out = memory;
    return rc;
}

static void unpin(struct stl_device *device, void *memory, uint64_t bytes)
{
    if (!memory)
        return;
    if (!((struct cuda *)device)->registers_memory) {
        driver_of(device)->cuMemFreeHost(((void **)memory)[-1]);
        return;
    }
    unpin_existing(device, memory);
    stl_pages_unmap(memory, bytes);
}

static int allocate(struct stl_device *device, void **out, uint64_t bytes, stl_error *err)
{
    *out = NULL;
    return check_memory_call(device,
                             driver_of(device)->cuMemAlloc_v2(out, stl_align_up(bytes, 256)),
                             "allocate", bytes, "GPU", err);
}

static void free_memory(struct stl_device *device, void *memory)
{
    if (memory)
        driver_of(device)->cuMemFree_v2(memory);
}

static int count_memory(struct stl_device *device, uint64_t *free_bytes, uint64_t *total_bytes,
                        stl_error *err)
{
    return CALL("examine the GPU's memory", cuMemGetInfo_v2(free_bytes, total_bytes));
}

static int copy(struct stl_device *device, void *to, const void *from, uint64_t bytes, void *stream,
                stl_error *err)
{
    return CALL("copy to or from the GPU", cuMemcpyAsync(to, from, bytes, stream));
}

static int zero(struct stl_device *device, void *memory, uint64_t bytes, void *stream,
                stl_error *err)
{
    return CALL("clear GPU memory", cuMemsetD8Async(memory, 0, bytes, stream));
}

/* Makes a stream that does not wait for the default stream. It has the highest priority, so that a
 * gather starts soon even while the model's kernels fill the GPU. */
static int stream_create(struct stl_device *device, void **out, stl_error *err)
{
    return CALL("create a stream", cuStreamCreateWithPriority(out, CUDA_STREAM_NON_BLOCKING,
                                                              ((struct cuda *)device)->priority));
}

static void stream_destroy(struct stl_device *device, void *stream)
{
    if (stream)
        driver_of(device)->cuStreamDestroy_v2(stream);
}

static int stream_finish(struct stl_device *device, void *stream, stl_error *err)
{
    return CALL("wait for a stream", cuStreamSynchronize(stream));
}

static int finish_all_streams(struct stl_device *device, stl_error *err)
{
    return CALL("wait for the GPU", cuCtxSynchronize());
}

static int stream_wait(struct stl_device *device, void *stream, void *event, stl_error *err)
{
    return CALL("make a stream wait", cuStreamWaitEvent(stream, event, 0));
}

/* Makes the stream wait until the host has raised `*count`, in pinned memory, to `least`. */
static int stream_wait_count(struct stl_device *device, void *stream, _Atomic uint32_t *count,
                             uint32_t least, stl_error *err)
{
    if (!driver_of(device)->cuStreamWaitValue32_v2)
        return stl_fail(err, STL_ERROR_DEVICE, ENOTSUP, "this CUDA driver cannot wait for a count");
    return CALL("make a stream wait for the host",
                cuStreamWaitValue32_v2(stream, (void *)count, least, CUDA_WAIT_AT_LEAST));
}

/* Whether the stream is capturing a CUDA graph. A failure counts as yes, since the driver refuses
 * to answer for the default stream while another stream captures. */
static bool stream_captures(struct stl_device *device, void *stream)
{
    int status = 0;
    return driver_of(device)->cuStreamIsCapturing(stream, &status) || status;
}

/* Makes an event. A thread that waits for it sleeps instead of spinning. */
static int event_create(struct stl_device *device, void **out, bool timed, stl_error *err)
{
    const unsigned flags = CUDA_EVENT_BLOCKING_SYNC | (timed ? 0 : CUDA_EVENT_DISABLE_TIMING);
    return CALL("create an event", cuEventCreate(out, flags));
}

static void event_destroy(struct stl_device *device, void *event)
{
    if (event)
        driver_of(device)->cuEventDestroy_v2(event);
}

static int event_record(struct stl_device *device, void *event, void *stream, stl_error *err)
{
    return CALL("record an event", cuEventRecord(event, stream));
}

static int event_query(struct stl_device *device, void *event, stl_error *err)
{
    const int result = driver_of(device)->cuEventQuery(event);
    if (result == CUDA_NOT_READY)
        return 0;
    return result ? stl_driver_check(driver_of(device), result, "query an event", err) : 1;
}

static int event_finish(struct stl_device *device, void *event, stl_error *err)
{
    return CALL("wait for an event", cuEventSynchronize(event));
}

static uint64_t event_interval_ns(struct stl_device *device, void *from, void *to)
{
    float milliseconds = 0;
    driver_of(device)->cuEventElapsedTime(&milliseconds, from, to);
    return milliseconds > 0 ? (uint64_t)(milliseconds * 1e6) : 0;
}

static int call_function(struct stl_device *device, void (*function)(void *), void *argument,
                         void *stream, stl_error *err)
{
    return CALL("queue work for the host", cuLaunchHostFunc(stream, function, argument));
}

static int launch(struct stl_device *device, enum stl_kernel kernel, void *argument,
                  uint32_t blocks, uint32_t jobs, void *stream, stl_error *err)
{
    return CALL("launch a kernel",
                cuLaunchKernel(((struct cuda *)device)->kernels[kernel], blocks, jobs, 1,
                               STL_GATHER_THREADS, 1, 1, 0, stream, &argument, NULL));
}

static const struct stl_device_ops ops = {
    .enter = enter,
    .leave = leave,
    .close = close_device,
    .finish_all_streams = finish_all_streams,
    .pin = pin,
    .unpin = unpin,
    .pin_existing = pin_existing,
    .unpin_existing = unpin_existing,
    .count_memory = count_memory,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .zero = zero,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_finish = stream_finish,
    .stream_wait = stream_wait,
    .stream_wait_count = stream_wait_count,
    .stream_captures = stream_captures,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
    .event_finish = event_finish,
    .event_interval_ns = event_interval_ns,
    .call = call_function,
    .launch = launch,
};

/* Loads every kernel, and finds the highest stream priority. CUDA would otherwise load a kernel at
 * its first launch, which can stall the whole GPU. Asking for an attribute forces the load. */
static int load_kernels(struct cuda *cuda, stl_error *err)
{
    struct stl_device *device = &cuda->device;
    int version = 0, least;
    cuda->driver->cuDriverGetVersion(&version);
    char what[128];
    snprintf(what, sizeof what, "load kernels built with CUDA %s on a driver for CUDA %d.%d",
             stl_kernel_release, version / 1000, version % 1000 / 10);
    int rc = CALL(what, cuModuleLoadData(&cuda->module, stl_kernel_image));
    for (int i = 0; i < STL_KERNELS && rc == 0; i++) {
        int threads;
        rc = CALL(what, cuModuleGetFunction(&cuda->kernels[i], cuda->module, kernel_names[i]));
        if (rc == 0)
            rc = CALL(what,
                      cuFuncGetAttribute(&threads, CUDA_FUNCTION_MAX_THREADS, cuda->kernels[i]));
    }
    return rc < 0 ? rc
                  : CALL("examine the GPU", cuCtxGetStreamPriorityRange(&least, &cuda->priority));
}

/* Asks the driver what the GPU can do, and refuses one that cannot read pinned host memory at the
 * host's addresses. */
static int read_attributes(struct cuda *cuda, stl_error *err)
{
    static const int attributes[] = {CUDA_ATTRIBUTE_MULTIPROCESSORS,
                                     CUDA_ATTRIBUTE_UNIFIED_ADDRESSING,
                                     CUDA_ATTRIBUTE_HOST_POINTER_FOR_REGISTERED};
    struct stl_device *device = &cuda->device;
    int values[STL_COUNT_OF(attributes)] = {0};
    int rc = CALL("find the GPU", cuDeviceGet(&cuda->handle, (int)device->index));
    for (size_t i = 0; i < STL_COUNT_OF(attributes) && rc == 0; i++)
        rc = CALL("examine the GPU", cuDeviceGetAttribute(&values[i], attributes[i], cuda->handle));
    if (rc == 0 && !values[1])
        rc = stl_fail(err, STL_ERROR_DEVICE, ENODEV, "GPU %" PRIu32 " lacks unified addressing",
                      device->index);
    device->multiprocessors = (uint32_t)values[0];
    cuda->registers_memory = values[2];
    /* Older drivers do not know this attribute. */
    if (rc == 0 && cuda->driver->cuDeviceGetAttribute(&cuda->numa_node, CUDA_ATTRIBUTE_HOST_NUMA_ID,
                                                      cuda->handle))
        cuda->numa_node = -1;
    return rc;
}

/* `number` is the GPU's index plus one, or 0 for the calling thread's current GPU. */
int stl_cuda_open(struct stl_device **out, uint32_t number, stl_error *err)
{
    const struct stl_driver *driver;
    const int count = stl_driver_load(&driver, err);
    if (count < 0)
        return count;
    if (number > (uint32_t)count)
        return stl_fail(err, STL_ERROR_DEVICE, ENODEV, "there is no GPU %" PRIu32 ": CUDA sees %d",
                        number - 1, count);
    const int index = number ? (int)number - 1 : stl_cuda_current_device(err);
    if (index < 0)
        return index;

    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return stl_fail_memory(err);
    struct stl_device *device = &cuda->device;
    cuda->driver = driver;
    device->ops = &ops;
    device->kind = STL_DEVICE_CUDA;
    device->index = (uint32_t)index;

    struct stl_scope scope;
    int rc = read_attributes(cuda, err);
    if (rc == 0)
        rc = CALL("open the GPU", cuDevicePrimaryCtxRetain(&cuda->context, cuda->handle));
    if (rc == 0 && (rc = enter(device, &scope, err)) == 0) {
        rc = load_kernels(cuda, err);
        leave(device, &scope);
    }
    if (rc < 0)
        close_device(device);
    else
        *out = device;
    return rc;
}
