/* The part of nvJPEG 12 and 13 that stloader uses, declared here so that the build does not need
 * it. Handles are pointers, and results and enums are ints. */
#ifndef STL_IMAGE_NVJPEG_CALLS_H
#define STL_IMAGE_NVJPEG_CALLS_H

#include <stddef.h>
#include <stdint.h>

/* The values of nvjpeg.h's constants, under shorter names. */
enum {
    NVJPEG_NO_MEMORY = 5,

    NVJPEG_BY_KERNELS = 2,
    NVJPEG_BY_HARDWARE = 3,

    NVJPEG_ALL_PLANES = 1,
    NVJPEG_LUMA = 2
};

struct nvjpeg_image {
    uint8_t *planes[4];
    size_t pitches[4];
};

#define STL_NVJPEG_CALLS(X)                                                                        \
    X(nvjpegCreateEx, (int backend, void *device_allocator, void *pinned_allocator,                \
                       unsigned flags, void **handle))                                             \
    X(nvjpegDestroy, (void *handle))                                                               \
    X(nvjpegSetDeviceMemoryPadding, (size_t bytes, void *handle))                                  \
    X(nvjpegSetPinnedMemoryPadding, (size_t bytes, void *handle))                                  \
    X(nvjpegJpegStateCreate, (void *handle, void **state))                                         \
    X(nvjpegJpegStateDestroy, (void *state))                                                       \
    X(nvjpegDecodeBatchedInitialize,                                                               \
      (void *handle, void *state, int count, int threads, int format))                             \
    X(nvjpegDecodeBatched, (void *handle, void *state, const uint8_t *const *bytes,                \
                            const size_t *counts, struct nvjpeg_image *outputs, void *stream))

#endif
