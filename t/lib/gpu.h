/* A consumer's side of CUDA, the same on a real GPU and on the test driver. Where a `device` is the
 * CPU, these do the plain thing at once. Failures end the test. */
#ifndef T_GPU_H
#define T_GPU_H

#include "../driver/driver.h"
#include "tap.h"

struct gpu {
#define MEMBER(name, parameters) int(*name) parameters; // NOLINT(*-macro-parentheses)
    STL_DRIVER_CALLS(MEMBER)
    TEST_DRIVER_CALLS(MEMBER)
#undef MEMBER
    struct fake_controls *fake; /* NULL on a real GPU */
};

extern struct gpu gpu;

/* Loads the real driver if it has a GPU, and otherwise the test driver, which STL_TEST_DRIVER=fake
 * also asks for. STL_TEST_REQUIRE=cuda makes that fallback a failure. Call before the library does.
 */
void gpu_load(void);

/* Makes GPU 0 current on this thread for good. */
void gpu_make_current(void);

/* Both of those. */
void gpu_open(void);

/* The same for a child process, which must print no test point. */
void gpu_open_silently(void);

#define FOR_EACH_DEVICE(device)                                                                    \
    for (stl_device_kind device = STL_DEVICE_CPU; (device) <= STL_DEVICE_CUDA; (device)++)

const char *device_name(stl_device_kind device);

#define GPU_MUST(call) gpu_must(gpu.call, #call)
void gpu_must(int result, const char *call);

void *stream_create(stl_device_kind device);
void stream_destroy(stl_device_kind device, void *stream);
void stream_finish(stl_device_kind device, void *stream);

/* Stands in for a long kernel. */
void stream_stall(stl_device_kind device, void *stream, unsigned microseconds);

/* Returns before the copy is made if both sides are the GPU's or pinned. */
void stream_copy(stl_device_kind device, void *to, const void *from, size_t bytes, void *stream);

void *pinned_allocate(stl_device_kind device, size_t bytes);
void pinned_free(stl_device_kind device, void *memory);

/* A copy, for free(), of device memory as the default stream sees it. */
void *device_read(stl_device_kind device, const void *memory, size_t bytes);

/* Device memory that holds these bytes. */
void *device_upload(stl_device_kind device, const void *data, size_t bytes);
void device_free(stl_device_kind device, void *memory);

#endif
