/* Reads what the start of an encoded image says of it.
 *
 * Throughout this folder, a bad image gives -EINVAL, with a message that speaks of it as "it". The
 * loader adds the row and the file. */
#ifndef STL_IMAGE_HEADER_H
#define STL_IMAGE_HEADER_H

#include "colour.h"

enum stl_image_format { STL_JPEG, STL_PNG, STL_WEBP };

struct stl_image_header {
    enum stl_image_format format;
    uint32_t height; /* as stored; both are at least 1 */
    uint32_t width;
    uint32_t orientation;   /* EXIF's, from 1 to 8 */
    bool suits_nvjpeg;      /* a JPEG of the usual kind, which all of nvJPEG's decoders take */
    enum stl_chroma chroma; /* of such a JPEG */
    uint32_t index_bits;    /* per pixel, in a palette or grey PNG of up to 8 bits; else 0 */
};

/* Also refuses an image that is too large, and a JPEG that is cut short. */
int stl_image_read_header(struct stl_image_header *header, const uint8_t *bytes, size_t count,
                          stl_error *err);

#endif
