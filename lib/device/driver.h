/* The part of the CUDA driver API that stloader uses, declared here so that the host code builds
 * without the toolkit. Names carry the suffix that cuda.h adds by macro. Handles and device
 * addresses are pointers, and results and enums are ints, as in the 64-bit ABI. */
#ifndef STL_DEVICE_DRIVER_H
#define STL_DEVICE_DRIVER_H

#include "stloader.h"

/* The values of cuda.h's constants, under shorter names. */
enum {
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_READY = 600,

    CUDA_ATTRIBUTE_MULTIPROCESSORS = 16,
    CUDA_ATTRIBUTE_UNIFIED_ADDRESSING = 41,
    CUDA_ATTRIBUTE_HOST_POINTER_FOR_REGISTERED = 91,
    CUDA_ATTRIBUTE_HOST_NUMA_ID = 134,
    CUDA_FUNCTION_MAX_THREADS = 0,

    CUDA_HOST_PORTABLE = 1,
    CUDA_HOST_DEVICEMAP = 2,
    CUDA_STREAM_NON_BLOCKING = 1,
    CUDA_WAIT_AT_LEAST = 0,
    CUDA_EVENT_BLOCKING_SYNC = 1,
    CUDA_EVENT_DISABLE_TIMING = 2,
    CUDA_CAPTURE_RELAXED = 2
};

#define STL_DRIVER_CALLS(X)                                                                        \
    X(cuInit, (unsigned flags))                                                                    \
    X(cuGetErrorString, (int result, const char **text))                                           \
    X(cuDriverGetVersion, (int *version))                                                          \
    X(cuDeviceGetCount, (int *count))                                                              \
    X(cuDeviceGet, (int *device, int index))                                                       \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                               \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                      \
    X(cuDevicePrimaryCtxRelease_v2, (int device))                                                  \
    X(cuCtxGetCurrent, (void **context))                                                           \
    X(cuCtxGetDevice, (int *device))                                                               \
    X(cuCtxPushCurrent_v2, (void *context))                                                        \
    X(cuCtxPopCurrent_v2, (void **context))                                                        \
    X(cuCtxSynchronize, (void))                                                                    \
    X(cuCtxGetStreamPriorityRange, (int *least, int *greatest))                                    \
    X(cuThreadExchangeStreamCaptureMode, (int *mode))                                              \
    X(cuModuleLoadData, (void **module, const void *image))                                        \
    X(cuModuleUnload, (void *module))                                                              \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                      \
    X(cuFuncGetAttribute, (int *value, int attribute, void *function))                             \
    X(cuLaunchKernel, (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,          \
                       unsigned block_x, unsigned block_y, unsigned block_z,                       \
                       unsigned shared_bytes, void *stream, void **arguments, void **extra))       \
    X(cuLaunchHostFunc, (void *stream, void (*function)(void *), void *argument))                  \
    X(cuMemAlloc_v2, (void **memory, size_t bytes))                                                \
    X(cuMemGetInfo_v2, (size_t * free_bytes, size_t * total_bytes))                                \
    X(cuMemFree_v2, (void *memory))                                                                \
    X(cuMemHostAlloc, (void **memory, size_t bytes, unsigned flags))                               \
    X(cuMemFreeHost, (void *memory))                                                               \
    X(cuMemHostRegister_v2, (void *memory, size_t bytes, unsigned flags))                          \
    X(cuMemHostUnregister, (void *memory))                                                         \
    X(cuMemcpyAsync, (void *to, const void *from, size_t bytes, void *stream))                     \
    X(cuMemsetD8Async, (void *memory, unsigned char value, size_t bytes, void *stream))            \
    X(cuStreamCreateWithPriority, (void **stream, unsigned flags, int priority))                   \
    X(cuStreamDestroy_v2, (void *stream))                                                          \
    X(cuStreamSynchronize, (void *stream))                                                         \
    X(cuStreamWaitEvent, (void *stream, void *event, unsigned flags))                              \
    X(cuStreamWaitValue32_v2, (void *stream, void *address, uint32_t value, unsigned flags))       \
    X(cuStreamIsCapturing, (void *stream, int *status))                                            \
    X(cuEventCreate, (void **event, unsigned flags))                                               \
    X(cuEventDestroy_v2, (void *event))                                                            \
    X(cuEventRecord, (void *event, void *stream))                                                  \
    X(cuEventQuery, (void *event))                                                                 \
    X(cuEventSynchronize, (void *event))                                                           \
    X(cuEventElapsedTime, (float *milliseconds, void *from, void *to))

struct stl_driver {
#define STL_DRIVER_MEMBER(name, parameters) int(*name) parameters; // NOLINT(*-macro-parentheses)
    STL_DRIVER_CALLS(STL_DRIVER_MEMBER)
#undef STL_DRIVER_MEMBER
};

/* Loads and initialises the driver, and returns the number of GPUs, which is at least 1. */
int stl_driver_load(const struct stl_driver **out, stl_error *err);

/* Turns a driver call's result into 0, or into an error that says "cannot `what`" and why. */
int stl_driver_check(const struct stl_driver *driver, int result, const char *what, stl_error *err);

/* The kernels as a fat binary, and the CUDA release that built them, which is "" without any. */
extern const unsigned char stl_kernel_image[];
extern const char stl_kernel_release[];

#endif
