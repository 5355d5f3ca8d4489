/* The kernel that turns a region of a decoded JPEG into RGB or grey. nvJPEG gives the luma and the
 * two colour planes as the file has them, often at half the size. Its own conversion rounds
 * differently from batch to batch. This one has the results of libjpeg's. C and CUDA share this
 * file.
 */
#ifndef STL_KERNELS_COLOUR_H
#define STL_KERNELS_COLOUR_H

#include "element.h"

struct stl_rectangle {
    uint32_t top;
    uint32_t left;
    uint32_t height;
    uint32_t width;
};

/* How the colour planes are stored. */
enum stl_chroma { STL_NO_CHROMA, STL_FULL_CHROMA, STL_HALF_WIDTH, STL_HALF_WIDTH_AND_HEIGHT };

struct stl_colour_job {
    uint64_t planes[3]; /* the addresses of Y, Cb and Cr */
    uint64_t out;       /* gets the region row by row, with its channels interleaved */
    struct stl_rectangle region;
    uint32_t luma_pitch;
    uint32_t chroma_pitch;
    uint32_t chroma_height;
    uint32_t chroma_width;
    uint32_t chroma; /* enum stl_chroma */
    uint32_t channels;
};

struct stl_colour_launch {
    uint64_t jobs; /* the address of their list */
    uint64_t job_count;
};

/* Of a plane at half the size: the entry that is second nearest to a pixel. */
STL_INLINE uint32_t stl_other_neighbour(uint32_t pixel, uint32_t length)
{
    const uint32_t nearest = pixel / 2;
    return pixel % 2 ? nearest + (nearest + 1 < length) : nearest - (nearest > 0);
}

/* A colour plane's value at a pixel. The nearest entry counts three times as much as the next. Even
 * and odd columns round ties in opposite ways. */
STL_INLINE int32_t stl_chroma_at(const struct stl_colour_job *job, uint64_t address, uint32_t y,
                                 uint32_t x)
{
    const uint8_t *plane = (const uint8_t *)(uintptr_t)address;
    const size_t pitch = job->chroma_pitch;
    if (job->chroma == STL_FULL_CHROMA)
        return plane[y * pitch + x];
    const uint32_t near = x / 2, far = stl_other_neighbour(x, job->chroma_width);
    const int32_t is_odd = (int32_t)(x % 2);
    if (job->chroma == STL_HALF_WIDTH)
        return (3 * plane[y * pitch + near] + plane[y * pitch + far] + 1 + is_odd) >> 2;
    const uint8_t *row = plane + y / 2 * pitch;
    const uint8_t *other = plane + stl_other_neighbour(y, job->chroma_height) * pitch;
    return (9 * row[near] + 3 * (row[far] + other[near]) + other[far] + 8 - is_odd) >> 4;
}

/* `change` has 16 bits after the point. */
STL_INLINE uint8_t stl_add_colour(int32_t luma, int32_t change)
{
    const int32_t value = luma + ((change + 32768) >> 16);
    return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
}

/* Writes the region's pixel with this number. */
STL_INLINE void stl_convert_pixel(const struct stl_colour_job *job, uint32_t number)
{
    const uint32_t y = job->region.top + number / job->region.width;
    const uint32_t x = job->region.left + number % job->region.width;
    const uint8_t luma =
        ((const uint8_t *)(uintptr_t)job->planes[0])[(size_t)y * job->luma_pitch + x];
    uint8_t *out = (uint8_t *)(uintptr_t)job->out + (size_t)number * job->channels;
    if (job->chroma == STL_NO_CHROMA) {
        for (uint32_t i = 0; i < job->channels; i++)
            out[i] = luma;
        return;
    }
    /* JFIF's 1.402, 0.34414, 0.71414 and 1.772. */
    const int32_t blue = stl_chroma_at(job, job->planes[1], y, x) - 128;
    const int32_t red = stl_chroma_at(job, job->planes[2], y, x) - 128;
    out[0] = stl_add_colour(luma, 91881 * red);
    out[1] = stl_add_colour(luma, -22554 * blue - 46802 * red);
    out[2] = stl_add_colour(luma, 116130 * blue);
}

#endif
