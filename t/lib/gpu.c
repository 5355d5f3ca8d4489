#include "gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

struct gpu gpu;

static void *open_real(void)
{
    const char *wanted = getenv("STL_TEST_DRIVER");
    if ((wanted && !strcmp(wanted, "fake")) || !strcmp(stl_kernel_release, "none"))
        return NULL;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned) = library ? (int (*)(unsigned))dlsym(library, "cuInit") : NULL;
    if (init && init(0) == 0)
        return library;
    if (library)
        dlclose(library);
    return NULL;
}

/* Once a stand-in is loaded, asking for the library by its name finds it. */
static void *open_stand_in(const char *name)
{
    char program[PATH_MAX] = "", path[PATH_MAX + 32];
    TAP_MUST(readlink("/proc/self/exe", program, sizeof program - 1), NULL);
    snprintf(path, sizeof path, "%.*s/driver/%s", (int)(strrchr(program, '/') - program), program,
             name);
    return dlopen(path, RTLD_NOW);
}

static void *open_fake(void)
{
    open_stand_in("libnvjpeg.so.13"); /* a build without libjpeg lacks it */
    void *library = open_stand_in("libcuda.so.1");
    if (!library)
        tap_note("%s", dlerror());
    TAP_MUST(library ? 0 : -1, NULL);
    return library;
}

static void find_calls(void)
{
    void *library = open_real();
    if (!library)
        library = open_fake();
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FIND(name, parameters) gpu.name = (int(*) parameters)dlsym(library, #name);
    STL_DRIVER_CALLS(FIND)
    TEST_DRIVER_CALLS(FIND)
#undef FIND
    gpu.fake = dlsym(library, "fake_controls");
}

void gpu_load(void)
{
    find_calls();
    char name[128];
    struct utsname system;
    uname(&system);
    GPU_MUST(cuDeviceGetName(name, sizeof name, 0));
    tap_note("Linux %s, %s", system.release, name);
    if (gpu.fake && !getenv("STL_TEST_DRIVER"))
        tap_skip("cuda", "no GPU, so the kernels do not run: the host code meets the test driver");
}

void gpu_open(void)
{
    gpu_load();
    gpu_make_current();
}

void gpu_open_silently(void)
{
    find_calls();
    gpu_make_current();
}

void gpu_make_current(void)
{
    void *context;
    GPU_MUST(cuDevicePrimaryCtxRetain(&context, 0));
    GPU_MUST(cuCtxPushCurrent_v2(context));
}

const char *device_name(stl_device_kind device)
{
    return device == STL_DEVICE_CUDA ? "cuda" : "cpu";
}

void gpu_must(int result, const char *call)
{
    if (!result)
        return;
    tap_ok(false, "%s gave CUDA error %d", call, result);
    exit(tap_done());
}

void *stream_create(stl_device_kind device)
{
    void *stream = NULL;
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuStreamCreate(&stream, CUDA_STREAM_NON_BLOCKING));
    return stream;
}

void stream_destroy(stl_device_kind device, void *stream)
{
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuStreamDestroy_v2(stream));
}

void stream_finish(stl_device_kind device, void *stream)
{
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuStreamSynchronize(stream));
}

static void stall(void *microseconds)
{
    usleep((useconds_t)(uintptr_t)microseconds);
}

void stream_stall(stl_device_kind device, void *stream, unsigned microseconds)
{
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuLaunchHostFunc(stream, stall, (void *)(uintptr_t)microseconds));
}

void stream_copy(stl_device_kind device, void *to, const void *from, size_t bytes, void *stream)
{
    if (bytes && device == STL_DEVICE_CUDA)
        GPU_MUST(cuMemcpyAsync(to, from, bytes, stream));
    else if (bytes)
        memcpy(to, from, bytes);
}

void *pinned_allocate(stl_device_kind device, size_t bytes)
{
    void *memory = NULL;
    if (device != STL_DEVICE_CUDA)
        return must_allocate(bytes);
    GPU_MUST(cuMemHostAlloc(&memory, bytes + 1, 0));
    return memory;
}

void pinned_free(stl_device_kind device, void *memory)
{
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuMemFreeHost(memory));
    else
        free(memory);
}

void *device_read(stl_device_kind device, const void *memory, size_t bytes)
{
    void *copy = must_allocate(bytes);
    stream_copy(device, copy, memory, bytes, NULL);
    stream_finish(device, NULL);
    return copy;
}

void *device_upload(stl_device_kind device, const void *data, size_t bytes)
{
    void *memory = NULL;
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuMemAlloc_v2(&memory, bytes + 1));
    else
        memory = must_allocate(bytes);
    stream_copy(device, memory, data, bytes, NULL);
    stream_finish(device, NULL);
    return memory;
}

void device_free(stl_device_kind device, void *memory)
{
    if (device == STL_DEVICE_CUDA)
        GPU_MUST(cuMemFree_v2(memory));
    else
        free(memory);
}
