/* The kernel that crops, resizes and flips. A picture is some planes of one height and width, such
 * as an image's channels. A job makes one picture from another: it resizes a rectangle of the
 * source, and cuts the output out of the result. C and CUDA share this file. */
#ifndef STL_KERNELS_PICTURE_H
#define STL_KERNELS_PICTURE_H

#include <math.h>

#include "element.h"

/* A thread blends this many planes at once, which share their weights. */
#define STL_PLANES_AT_ONCE 3

/* What a block of threads makes at once. */
#define STL_PIXELS_IN_BLOCK 4096U

/* How a job treats one of the two axes. */
struct stl_picture_axis {
    int64_t stride;  /* bytes from one source pixel to the next; negative to flip */
    int32_t length;  /* of the source's rectangle */
    int32_t resized; /* its length once resized */
    int32_t count;   /* of the output */
    /* Output pixel i is the resized pixel first + i * step, if begin <= i < end. The rest are 0. */
    int32_t first;
    int32_t step;
    int32_t begin;
    int32_t end;
    int32_t unused;
};

struct stl_picture_job {
    uint64_t source; /* the address of the rectangle's first pixel */
    uint64_t out;
    int64_t plane_stride; /* of the source */
    struct stl_picture_axis y;
    struct stl_picture_axis x;
};

struct stl_picture_launch {
    uint64_t jobs; /* the address of their list */
    uint64_t job_count;
    uint64_t planes;
    uint32_t dtype;
    bool blends;      /* bilinear; otherwise a pixel is copied from the nearest one */
    bool interleaves; /* the output has the planes of each pixel together */
};

/* The source pixels that a resized one is blended from. Their weights form a triangle, which is as
 * wide as two pixels of the source or of the result, whichever are larger. */
struct stl_taps {
    int32_t first;
    int32_t end;
    float centre; /* in source pixels, from the middle of pixel 0 */
    float slope;
};

STL_INLINE struct stl_taps stl_taps_of(const struct stl_picture_axis *axis, int32_t output)
{
    const float scale = (float)axis->length / (float)axis->resized;
    const float reach = scale > 1 ? scale : 1;
    const float centre = ((float)(axis->first + output * axis->step) + 0.5F) * scale - 0.5F;
    const int32_t first = (int32_t)floorf(centre - reach) + 1, end = (int32_t)ceilf(centre + reach);
    const struct stl_taps taps = {first > 0 ? first : 0, end < axis->length ? end : axis->length,
                                  centre, 1 / reach};
    return taps;
}

/* The weights do not add up to 1. */
STL_INLINE float stl_tap_weight(struct stl_taps taps, int32_t pixel)
{
    return 1 - fabsf((float)pixel - taps.centre) * taps.slope;
}

/* The bytes from the source's first pixel to the one under an output pixel's centre. */
STL_INLINE int64_t stl_nearest_offset(const struct stl_picture_axis *axis, int32_t output)
{
    const int64_t pixel = axis->first + output * axis->step;
    return axis->stride * (axis->length == axis->resized
                               ? pixel
                               : (2 * pixel + 1) * axis->length / (2 * (int64_t)axis->resized));
}

STL_INLINE bool stl_axis_has_data(const struct stl_picture_axis *axis, int32_t output)
{
    return output >= axis->begin && output < axis->end;
}

STL_INLINE uint64_t stl_output_address(const struct stl_picture_launch *launch,
                                       const struct stl_picture_job *job, uint32_t bytes,
                                       uint64_t plane, int32_t y, int32_t x)
{
    const uint64_t width = (uint32_t)job->x.count, pixel = (uint32_t)y * width + (uint32_t)x;
    return job->out + bytes * (launch->interleaves
                                   ? pixel * launch->planes + plane
                                   : plane * (uint32_t)job->y.count * width + pixel);
}

STL_INLINE float stl_load_as_float(uint64_t address, uint32_t dtype)
{
    const uint64_t bits = stl_load_element(address, stl_element_bytes(dtype));
    return stl_as_float((uint32_t)stl_real_cast(bits, dtype, STL_FLOAT32));
}

/* An integer is rounded to the nearest. */
STL_INLINE void stl_store_float(uint64_t address, float value, uint32_t dtype)
{
    const float rounded = stl_is_integer(dtype) ? rintf(value) : value;
    const struct stl_bits bits = {dtype == STL_UINT8
                                      ? (uint32_t)rounded
                                      : stl_real_cast(stl_float_bits(rounded), STL_FLOAT32, dtype),
                                  0};
    stl_store_element(address, bits, stl_element_bytes(dtype));
}

STL_INLINE void stl_blend_pixel(const struct stl_picture_launch *launch,
                                const struct stl_picture_job *job, uint32_t dtype, int32_t y,
                                int32_t x)
{
    const struct stl_taps rows = stl_taps_of(&job->y, y), columns = stl_taps_of(&job->x, x);
    for (uint64_t plane = 0; plane < launch->planes; plane += STL_PLANES_AT_ONCE) {
        const uint64_t source = job->source + plane * (uint64_t)job->plane_stride;
        const uint64_t planes_left = launch->planes - plane;
        float sums[STL_PLANES_AT_ONCE] = {0}, total = 0;
        for (int32_t row = rows.first; row < rows.end; row++)
            for (int32_t column = columns.first; column < columns.end; column++) {
                const float weight = stl_tap_weight(rows, row) * stl_tap_weight(columns, column);
                const uint64_t at =
                    source + (uint64_t)(row * job->y.stride + column * job->x.stride);
                total += weight;
                for (uint32_t i = 0; i < STL_PLANES_AT_ONCE; i++)
                    if (i < planes_left)
                        sums[i] +=
                            weight * stl_load_as_float(at + i * (uint64_t)job->plane_stride, dtype);
            }
        const float share = 1 / total;
        for (uint32_t i = 0; i < STL_PLANES_AT_ONCE; i++)
            if (i < planes_left)
                stl_store_float(
                    stl_output_address(launch, job, stl_element_bytes(dtype), plane + i, y, x),
                    sums[i] * share, dtype);
    }
}

/* Writes one pixel of the output, in all planes. Callers pass STL_UINT8 as a constant if they can.
 */
STL_INLINE void stl_make_pixel(const struct stl_picture_launch *launch,
                               const struct stl_picture_job *job, uint32_t dtype, int32_t y,
                               int32_t x)
{
    const bool has_data = stl_axis_has_data(&job->y, y) && stl_axis_has_data(&job->x, x);
    if (has_data && launch->blends) {
        stl_blend_pixel(launch, job, dtype, y, x);
        return;
    }
    const uint32_t bytes = stl_element_bytes(dtype);
    uint64_t at = job->source;
    if (has_data)
        at += (uint64_t)(stl_nearest_offset(&job->y, y) + stl_nearest_offset(&job->x, x));
    for (uint64_t plane = 0; plane < launch->planes; plane++, at += (uint64_t)job->plane_stride) {
        const struct stl_bits bits = {has_data ? stl_load_element(at, bytes) : 0,
                                      has_data && bytes > 8 ? stl_load_element(at + 8, 8) : 0};
        stl_store_element(stl_output_address(launch, job, bytes, plane, y, x), bits, bytes);
    }
}

#endif
