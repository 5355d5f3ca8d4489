/* libspng's and libwebp's calls and constants are declared here, so that the build needs neither.
 * Both decode the whole image. */
#include "image/cpu_decode.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/library.h"
#include "base/math.h"

/* ---- PNG ---- */

enum { SPNG_RGB8 = 4, SPNG_AS_STORED = 256, SPNG_ENDS_EARLY = -1, SPNG_NO_MEMORY = 2 };

/* The most that the compressed texts and colour profile of a PNG may inflate to. */
#define MOST_PNG_METADATA_BYTES (64 * STL_MIB)

static struct {
    void *(*spng_ctx_new)(int flags);
    int (*spng_set_chunk_limits)(void *context, size_t each, size_t all);
    int (*spng_set_png_buffer)(void *context, const void *bytes, size_t count);
    int (*spng_decode_image)(void *context, void *out, size_t bytes, int format, int flags);
    const char *(*spng_strerror)(int result);
    void (*spng_ctx_free)(void *context);
} png;

static struct stl_library spng = {
    .soname = "libspng.so.0",
    .package = "libspng0",
    .symbols = (const struct stl_symbol[]){STL_SYMBOL(png, spng_ctx_new),
                                           STL_SYMBOL(png, spng_set_chunk_limits),
                                           STL_SYMBOL(png, spng_set_png_buffer),
                                           STL_SYMBOL(png, spng_decode_image),
                                           STL_SYMBOL(png, spng_strerror),
                                           STL_SYMBOL(png, spng_ctx_free),
                                           {0}}};

static int decode_png(const struct stl_decoding *image, int format, uint8_t *out, size_t bytes,
                      stl_error *err)
{
    const int rc = stl_library_load(&spng, "decoding PNG", err);
    if (rc < 0)
        return rc;
    void *context = png.spng_ctx_new(0);
    if (!context)
        return stl_fail_memory(err);
    png.spng_set_chunk_limits(context, MOST_PNG_METADATA_BYTES, MOST_PNG_METADATA_BYTES);
    png.spng_set_png_buffer(context, image->bytes, image->count);
    const int result = png.spng_decode_image(context, out, bytes, format, 0);
    png.spng_ctx_free(context);
    if (result == SPNG_NO_MEMORY)
        return stl_fail_memory(err);
    if (result == SPNG_ENDS_EARLY)
        return stl_fail_value(err, "it is a PNG file that is cut short after %zu bytes",
                              image->count);
    return result ? stl_fail_value(err, "libspng says %s", QUOTED(png.spng_strerror(result))) : 0;
}

/* Each row starts with a new byte, and a byte's first pixel lies in its high bits. */
int stl_decode_indices(const struct stl_decoding *image, stl_error *err)
{
    const size_t bits = image->header.index_bits;
    const size_t pitch = stl_div_up(image->header.width * bits, 8);
    const size_t bytes = image->header.height * pitch;
    uint8_t *whole = calloc(bytes, 1), *out = image->pixels;
    if (!whole)
        return stl_fail_memory(err);
    const int rc = decode_png(image, SPNG_AS_STORED, whole, bytes, err);
    const struct stl_rectangle region = image->region;
    for (size_t y = region.top; y < region.top + region.height && rc == 0; y++)
        for (size_t at = region.left * bits; at < (region.left + region.width) * bits; at += bits)
            *out++ = (uint8_t)(whole[y * pitch + at / 8] << at % 8) >> (8 - bits);
    free(whole);
    return rc;
}

/* ---- WebP ---- */

static struct {
    uint8_t *(*WebPDecodeRGBInto)(const uint8_t *bytes, size_t count, uint8_t *out,
                                  size_t out_bytes, int pitch);
} webp;

static struct stl_library libwebp = {
    .soname = "libwebp.so.7",
    .package = "libwebp7",
    .symbols = (const struct stl_symbol[]){STL_SYMBOL(webp, WebPDecodeRGBInto), {0}}};

static int decode_webp(const struct stl_decoding *image, uint8_t *out, size_t bytes, stl_error *err)
{
    const int rc = stl_library_load(&libwebp, "decoding WebP", err);
    if (rc < 0 || webp.WebPDecodeRGBInto(image->bytes, image->count, out, bytes,
                                         3 * (int)image->header.width))
        return rc;
    return stl_fail_value(err, "it is a WebP file that libwebp finds damaged");
}

/* ---- Any format ---- */

void stl_convert_pixels(uint8_t *out, size_t channels, const uint8_t *in, size_t in_channels,
                        size_t width)
{
    if (channels == in_channels) {
        memcpy(out, in, width * channels);
        return;
    }
    for (size_t x = 0; x < width; x++, in += in_channels) {
        uint32_t rgb[3];
        for (size_t i = 0; i < 3; i++)
            rgb[i] = in_channels == 3 ? in[i] : ((uint32_t)in[i] * in[3] + 127) / 255;
        if (channels == 1)
            rgb[0] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
        for (size_t i = 0; i < (channels == 1 ? 1 : 3); i++)
            *out++ = (uint8_t)rgb[i];
    }
}

int stl_decode_on_cpu(const struct stl_decoding *image, size_t channels, stl_error *err)
{
    const struct stl_image_header *header = &image->header;
    if (header->format == STL_JPEG)
        return stl_decode_jpeg(image, channels, err);
    const size_t bytes = (size_t)header->height * header->width * 3;
    uint8_t *whole = malloc(bytes);
    if (!whole)
        return stl_fail_memory(err);
    const int rc = header->format == STL_PNG ? decode_png(image, SPNG_RGB8, whole, bytes, err)
                                             : decode_webp(image, whole, bytes, err);
    const struct stl_rectangle region = image->region;
    for (size_t y = 0; y < region.height && rc == 0; y++)
        stl_convert_pixels(image->pixels + y * region.width * channels, channels,
                           whole + ((region.top + y) * header->width + region.left) * 3, 3,
                           region.width);
    free(whole);
    return rc;
}
