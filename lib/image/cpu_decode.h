/* Decodes images on the CPU, with libjpeg-turbo, libspng and libwebp. Each library is loaded when
 * the first image needs it. Any thread may call this. */
#ifndef STL_IMAGE_CPU_DECODE_H
#define STL_IMAGE_CPU_DECODE_H

#include "image/header.h"

/* One image to decode, on the CPU or the GPU. */
struct stl_decoding {
    const uint8_t *bytes;
    size_t count;
    struct stl_image_header header;
    struct stl_rectangle region; /* of the stored image */
    uint8_t *pixels;             /* gets that region row by row, with its channels interleaved */
    uint8_t *planes;             /* only for nvJPEG: the room for the planes of the whole image */
};

/* `channels` is 1 or 3. */
int stl_decode_on_cpu(const struct stl_decoding *image, size_t channels, stl_error *err);

/* The same for the numbers in a PNG that has `index_bits`, as one channel. */
int stl_decode_indices(const struct stl_decoding *image, stl_error *err);

/* jpeg.c: the same, for a JPEG. */
int stl_decode_jpeg(const struct stl_decoding *image, size_t channels, stl_error *err);

/* Converts a row of RGB or CMYK as Pillow does. CMYK is as JPEG holds it, 255 minus each ink. */
void stl_convert_pixels(uint8_t *out, size_t channels, const uint8_t *in, size_t in_channels,
                        size_t width);

#endif
