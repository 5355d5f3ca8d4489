#include "gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Member, exported symbol, parameters. Handles are opaque, so no CUDA header is needed. */
#define DRIVER_CALLS(X)                                                                            \
    X(init, cuInit, (unsigned))                                                                    \
    X(error_string, cuGetErrorString, (int, const char **))                                        \
    X(get_device, cuDeviceGet, (int *, int))                                                       \
    X(get_name, cuDeviceGetName, (char *, int, int))                                               \
    X(get_attribute, cuDeviceGetAttribute, (int *, int, int))                                      \
    X(retain_context, cuDevicePrimaryCtxRetain, (void **, int))                                    \
    X(release_context, cuDevicePrimaryCtxRelease_v2, (int))                                        \
    X(push_context, cuCtxPushCurrent_v2, (void *))                                                 \
    X(pop_context, cuCtxPopCurrent_v2, (void **))                                                  \
    X(create_stream, cuStreamCreate, (void **, unsigned))                                          \
    X(destroy_stream, cuStreamDestroy_v2, (void *))                                                \
    X(synchronize, cuStreamSynchronize, (void *))                                                  \
    X(load_module, cuModuleLoadData, (void **, const void *))                                      \
    X(unload_module, cuModuleUnload, (void *))                                                     \
    X(get_function, cuModuleGetFunction, (void **, void *, const char *))                          \
    X(launch, cuLaunchKernel,                                                                      \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))                                                                          \
    X(allocate, cuMemAlloc_v2, (uint64_t *, size_t))                                               \
    X(deallocate, cuMemFree_v2, (uint64_t))                                                        \
    X(allocate_pinned, cuMemHostAlloc, (void **, size_t, unsigned))                                \
    X(deallocate_pinned, cuMemFreeHost, (void *))                                                  \
    X(copy_to_device, cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, void *))              \
    X(copy_to_host, cuMemcpyDtoHAsync_v2, (void *, uint64_t, size_t, void *))

enum {
    ATTRIBUTE_MULTIPROCESSORS = 16,
    ATTRIBUTE_THREADS_PER_MULTIPROCESSOR = 39,
    STREAM_NON_BLOCKING = 1,
    BLOCK_THREADS = 256,
    /* Some tens of microseconds on a full multiprocessor. As with a model's kernels, other work
     * gets its turn only when a block ends. */
    BLOCK_ITERATIONS = 1024
};

/* The result is stored unless `sink` is NULL, which the compiler cannot know, so the loop stays. */
static const char step_ptx[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry bench_step(.param .u32 iterations, .param .u64 sink)\n"
    "{\n"
    "    .reg .pred %done;\n"
    "    .reg .u32 %left, %thread;\n"
    "    .reg .u64 %sink;\n"
    "    .reg .f32 %value;\n"
    "    ld.param.u32 %left, [iterations];\n"
    "    ld.param.u64 %sink, [sink];\n"
    "    mov.u32 %thread, %tid.x;\n"
    "    cvt.rn.f32.u32 %value, %thread;\n"
    "again:\n"
    "    fma.rn.f32 %value, %value, 0f3F7FF000, 0f3F800000;\n"
    "    sub.u32 %left, %left, 1;\n"
    "    setp.eq.u32 %done, %left, 0;\n"
    "    @!%done bra again;\n"
    "    setp.eq.u64 %done, %sink, 0;\n"
    "    @!%done st.global.f32 [%sink], %value;\n"
    "    ret;\n"
    "}\n";

struct gpu {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define DECLARE(member, symbol, parameters) int(*member) parameters;
    DRIVER_CALLS(DECLARE)
#undef DECLARE
    int device;
    char name[256];
    void *context;
    bool pushed;
    void *stream;
    void *module;
    void *step;
    unsigned wave_blocks; /* that the GPU runs at once */
};

static bool succeeded(const struct gpu *gpu, int result, const char *call)
{
    const char *text = NULL;
    if (result != 0) {
        gpu->error_string(result, &text);
        complain("CUDA error %d in %s: %s", result, call, text ? text : "unknown");
    }
    return result == 0;
}

#define CALL(gpu, member, ...) succeeded(gpu, (gpu)->member(__VA_ARGS__), #member)

static int load_driver(struct gpu *gpu)
{
    static const struct {
        const char *symbol;
        size_t offset;
    } calls[] = {
#define LOCATE(member, symbol, parameters) {#symbol, offsetof(struct gpu, member)},
        DRIVER_CALLS(LOCATE)
#undef LOCATE
    };
    /* Never closed: the driver has threads of its own. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return FAIL("cannot load the CUDA driver: %s", dlerror());
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *function = dlsym(library, calls[i].symbol);
        if (!function)
            return FAIL("the CUDA driver lacks %s: update it", calls[i].symbol);
        memcpy((char *)gpu + calls[i].offset, (const void *)&function, sizeof function);
    }
    return 0;
}

struct gpu *gpu_open(unsigned index)
{
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        complain("out of memory");
        return NULL;
    }
    int processors = 0, threads = 0;
    gpu->pushed =
        load_driver(gpu) == 0 && CALL(gpu, init, 0) &&
        CALL(gpu, get_device, &gpu->device, (int)index) &&
        CALL(gpu, get_name, gpu->name, sizeof gpu->name - 1, gpu->device) &&
        CALL(gpu, get_attribute, &processors, ATTRIBUTE_MULTIPROCESSORS, gpu->device) &&
        CALL(gpu, get_attribute, &threads, ATTRIBUTE_THREADS_PER_MULTIPROCESSOR, gpu->device) &&
        CALL(gpu, retain_context, &gpu->context, gpu->device) &&
        CALL(gpu, push_context, gpu->context);
    if (!gpu->pushed || !CALL(gpu, create_stream, &gpu->stream, STREAM_NON_BLOCKING) ||
        !CALL(gpu, load_module, &gpu->module, step_ptx) ||
        !CALL(gpu, get_function, &gpu->step, gpu->module, "bench_step")) {
        gpu_close(gpu);
        return NULL;
    }
    gpu->wave_blocks = (unsigned)MAX(processors * (threads / BLOCK_THREADS), 1);
    return gpu;
}

void gpu_close(struct gpu *gpu)
{
    void *popped;
    if (!gpu)
        return;
    if (gpu->stream) {
        gpu->synchronize(gpu->stream);
        gpu->destroy_stream(gpu->stream);
    }
    if (gpu->module)
        gpu->unload_module(gpu->module);
    if (gpu->pushed)
        gpu->pop_context(&popped);
    if (gpu->context)
        gpu->release_context(gpu->device);
    free(gpu);
}

const char *gpu_name(const struct gpu *gpu)
{
    return gpu->name;
}

void *gpu_stream(const struct gpu *gpu)
{
    return gpu ? gpu->stream : NULL;
}

static int finish(struct gpu *gpu, bool queued)
{
    return queued && CALL(gpu, synchronize, gpu->stream) ? 0 : -1;
}

int gpu_step(struct gpu *gpu, uint64_t work)
{
    work = MAX(work, 1);
    uint64_t waves = MIN(divide_up(work, BLOCK_ITERATIONS), INT32_MAX / gpu->wave_blocks);
    uint32_t iterations = (uint32_t)MIN(work / waves, UINT32_MAX);
    uint64_t sink = 0;
    void *parameters[] = {&iterations, &sink};
    return finish(gpu, CALL(gpu, launch, gpu->step, (unsigned)waves * gpu->wave_blocks, 1, 1,
                            BLOCK_THREADS, 1, 1, 0, gpu->stream, parameters, NULL));
}

int gpu_fetch(struct gpu *gpu, void *host, const void *device, size_t bytes)
{
    return finish(gpu, CALL(gpu, copy_to_host, host, (uintptr_t)device, bytes, gpu->stream));
}

int gpu_time_link(struct gpu *gpu, double seconds, double *bytes_per_s)
{
    enum { COPIES_PER_WAIT = 8 };
    const size_t bytes = 32 * MIB;
    void *host = NULL;
    uint64_t device = 0;
    /* The first copy wakes the link, and is not timed. */
    int rc = finish(gpu, CALL(gpu, allocate_pinned, &host, bytes, 0) &&
                             CALL(gpu, allocate, &device, bytes) &&
                             CALL(gpu, copy_to_device, device, host, bytes, gpu->stream));
    double start = now(), copied = 0;
    while (rc == 0 && (copied == 0 || now() - start < seconds)) {
        bool queued = true;
        for (int i = 0; i < COPIES_PER_WAIT && queued; i++)
            queued = CALL(gpu, copy_to_device, device, host, bytes, gpu->stream);
        rc = finish(gpu, queued);
        copied += COPIES_PER_WAIT * (double)bytes;
    }
    *bytes_per_s = copied / (now() - start);
    if (device)
        gpu->deallocate(device);
    if (host)
        gpu->deallocate_pinned(host);
    return rc;
}
