/* Decodes images on the CPU, with libjpeg-turbo, libspng and libwebp. Each library is loaded when
 * the first image needs it. Any thread may call this. */
#ifndef STL_IMAGE_CPU_DECODE_H
#define STL_IMAGE_CPU_DECODE_H

#include "image/geometry.h"
#include "image/header.h"

/* One image to decode, on the CPU or the GPU. */
struct stl_decoding {
    const uint8_t *bytes;
    size_t count;
    struct stl_image_header header;
    struct stl_rectangle region; /* of the stored image */
    uint8_t *pixels;             /* gets that region row by row, with its channels interleaved */
};

/* `channels` is 1 or 3. */
int stl_decode_on_cpu(const struct stl_decoding *image, size_t channels, stl_error *err);

#endif
