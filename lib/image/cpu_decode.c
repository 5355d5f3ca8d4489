/* The libraries' calls and constants are declared here, so that the build needs none of them. */
#include "image/cpu_decode.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/library.h"

/* Each decoder writes the whole image, with as many channels as stored_channels says. */
static size_t stored_channels(const struct stl_image_header *header, size_t wanted)
{
    if (header->format != STL_JPEG)
        return 3;
    return header->is_cmyk ? 4 : wanted;
}

/* ---- JPEG ---- */

enum { TJ_RGB = 0, TJ_GRAY = 6, TJ_CMYK = 11, TJ_LIMIT_SCANS = 32768, TJ_WARNING = 0 };

static struct {
    void *(*tjInitDecompress)(void);
    int (*tjDecompress2)(void *handle, const uint8_t *bytes, unsigned long count, uint8_t *out,
                         int width, int pitch, int height, int format, int flags);
    int (*tjGetErrorCode)(void *handle);
    char *(*tjGetErrorStr2)(void *handle);
    int (*tjDestroy)(void *handle);
} tj;

static struct stl_library turbojpeg = {
    .soname = "libturbojpeg.so.0",
    .package = "libturbojpeg0-dev",
    .symbols = (const struct stl_symbol[]){STL_SYMBOL(tj, tjInitDecompress),
                                           STL_SYMBOL(tj, tjDecompress2),
                                           STL_SYMBOL(tj, tjGetErrorCode),
                                           STL_SYMBOL(tj, tjGetErrorStr2),
                                           STL_SYMBOL(tj, tjDestroy),
                                           {0}}};

/* Whether a warning of libjpeg's says that all pixels are right nonetheless. Many cameras and
 * editors write such files. TurboJPEG also calls an error that follows a warning a warning. */
static bool is_harmless(const char *warning)
{
    static const char *const harmless[] = {
        "extraneous bytes before marker", "unknown JFIF revision",
        "Invalid SOS parameters",         "Unknown Adobe color",
        "Inconsistent progression",       "bad ICC marker"};
    for (size_t i = 0; i < STL_COUNT_OF(harmless); i++)
        if (strstr(warning, harmless[i]))
            return true;
    return false;
}

static int decode_jpeg(const struct stl_decoding *image, size_t channels, uint8_t *out,
                       stl_error *err)
{
    int rc = stl_library_load(&turbojpeg, "decoding JPEG on the CPU", err);
    if (rc < 0)
        return rc;
    void *handle = tj.tjInitDecompress();
    if (!handle)
        return stl_fail_memory(err);
    const int format = channels == 1 ? TJ_GRAY : channels == 3 ? TJ_RGB : TJ_CMYK;
    if (tj.tjDecompress2(handle, image->bytes, image->count, out, (int)image->header.width, 0,
                         (int)image->header.height, format, TJ_LIMIT_SCANS) != 0) {
        const char *problem = tj.tjGetErrorStr2(handle);
        if (strstr(problem, "Insufficient memory"))
            rc = stl_fail_memory(err);
        else if (tj.tjGetErrorCode(handle) != TJ_WARNING || !is_harmless(problem))
            rc = stl_fail_value(err, "libjpeg-turbo says %s", QUOTED(problem));
    }
    tj.tjDestroy(handle);
    return rc;
}

/* ---- PNG ---- */

enum { SPNG_RGB8 = 4, SPNG_ENDS_EARLY = -1, SPNG_NO_MEMORY = 2 };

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

static int decode_png(const struct stl_decoding *image, uint8_t *out, size_t bytes, stl_error *err)
{
    const int rc = stl_library_load(&spng, "decoding PNG", err);
    if (rc < 0)
        return rc;
    void *context = png.spng_ctx_new(0);
    if (!context)
        return stl_fail_memory(err);
    png.spng_set_chunk_limits(context, MOST_PNG_METADATA_BYTES, MOST_PNG_METADATA_BYTES);
    png.spng_set_png_buffer(context, image->bytes, image->count);
    const int result = png.spng_decode_image(context, out, bytes, SPNG_RGB8, 0);
    png.spng_ctx_free(context);
    if (result == SPNG_NO_MEMORY)
        return stl_fail_memory(err);
    if (result == SPNG_ENDS_EARLY)
        return stl_fail_value(err, "it is a PNG file that is cut short after %zu bytes",
                              image->count);
    return result ? stl_fail_value(err, "libspng says %s", QUOTED(png.spng_strerror(result))) : 0;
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

/* ---- From the whole image to its region ---- */

/* Converts a row of RGB or CMYK as Pillow does. JPEG files hold 255 minus each ink. */
static void convert_row(uint8_t *out, size_t channels, const uint8_t *in, size_t in_channels,
                        size_t width)
{
    for (size_t x = 0; x < width; x++, in += in_channels) {
        uint32_t rgb[3];
        for (size_t i = 0; i < 3; i++)
            rgb[i] = in_channels == 3 ? in[i] : ((uint32_t)in[i] * in[3] + 127) / 255;
        if (channels == 1)
            rgb[0] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
        for (size_t i = 0; i < channels; i++)
            *out++ = (uint8_t)rgb[i];
    }
}

static void copy_region(const struct stl_decoding *image, size_t channels, const uint8_t *whole,
                        size_t in_channels)
{
    const struct stl_rectangle region = image->region;
    for (size_t y = 0; y < region.height; y++) {
        const uint8_t *in =
            whole + ((region.top + y) * image->header.width + region.left) * in_channels;
        uint8_t *out = image->pixels + y * region.width * channels;
        if (channels == in_channels)
            memcpy(out, in, region.width * channels);
        else
            convert_row(out, channels, in, in_channels, region.width);
    }
}

int stl_decode_on_cpu(const struct stl_decoding *image, size_t channels, stl_error *err)
{
    const struct stl_image_header *header = &image->header;
    const size_t in_channels = stored_channels(header, channels);
    const size_t bytes = (size_t)header->height * header->width * in_channels;
    uint8_t *whole = malloc(bytes);
    if (!whole)
        return stl_fail_memory(err);
    const int rc = header->format == STL_JPEG  ? decode_jpeg(image, in_channels, whole, err)
                   : header->format == STL_PNG ? decode_png(image, whole, bytes, err)
                                               : decode_webp(image, whole, bytes, err);
    if (rc == 0)
        copy_region(image, channels, whole, in_channels);
    free(whole);
    return rc;
}
