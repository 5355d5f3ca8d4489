/* Decodes JPEG on the CPU with libjpeg-turbo. It stops after the region's last row, and does no
 * more for the pixels beside and above the region than step over their codes. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
/* These two need stdio.h first. */
#include <jerror.h>
#include <jpeglib.h>

#include "base/error.h"
#include "base/library.h"
#include "base/math.h"
#include "image/cpu_decode.h"

/* Colours are interpolated from their neighbours, so this many more columns are decoded. */
#define MARGIN 8

/* Each scan of a progressive file goes over all pixels, so many tiny ones could take minutes. */
#define MOST_SCANS 500

#define JPEG_CALLS(X)                                                                              \
    X(jpeg_std_error)                                                                              \
    X(jpeg_CreateDecompress)                                                                       \
    X(jpeg_mem_src)                                                                                \
    X(jpeg_read_header)                                                                            \
    X(jpeg_start_decompress)                                                                       \
    X(jpeg_crop_scanline)                                                                          \
    X(jpeg_skip_scanlines)                                                                         \
    X(jpeg_read_scanlines)                                                                         \
    X(jpeg_destroy_decompress)

static struct {
#define MEMBER(name) __typeof__(name) *name; // NOLINT(*-macro-parentheses)
    JPEG_CALLS(MEMBER)
} calls;

#define SYMBOL(name) STL_SYMBOL(calls, name),

/* The library's structs depend on its soname, so that must be the one of these headers. */
static struct stl_library libjpeg = {.soname = JPEG_LIB_VERSION >= 80   ? "libjpeg.so.8"
                                               : JPEG_LIB_VERSION >= 70 ? "libjpeg.so.7"
                                                                        : "libjpeg.so.62",
                                     .package = JPEG_LIB_VERSION >= 80 ? "libjpeg-turbo8"
                                                                       : "libjpeg62-turbo",
                                     .symbols = (const struct stl_symbol[]){JPEG_CALLS(SYMBOL){0}}};

struct decoder {
    struct jpeg_decompress_struct state; /* first, so that libjpeg's pointer leads to the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_failure;
    stl_error failure;
};

static void fail(j_common_ptr state)
{
    struct decoder *decoder = (struct decoder *)state;
    char text[JMSG_LENGTH_MAX];
    state->err->format_message(state, text);
    if (state->err->msg_code == JERR_OUT_OF_MEMORY)
        (void)stl_fail_memory(&decoder->failure);
    else
        (void)stl_fail_value(&decoder->failure, "libjpeg-turbo says %s", QUOTED(text));
    longjmp(decoder->on_failure, 1);
}

/* Cameras and editors write many files that libjpeg warns of. Only some warnings mean wrong pixels.
 */
static void take_warning(j_common_ptr state, int level)
{
    const int code = state->err->msg_code;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_JPEG_EOF || code == JWRN_MUST_RESYNC))
        fail(state);
}

static void limit_scans(j_common_ptr state)
{
    struct decoder *decoder = (struct decoder *)state;
    if (decoder->state.input_scan_number <= MOST_SCANS)
        return;
    (void)stl_fail_value(&decoder->failure, "it is a JPEG file of more than %d scans", MOST_SCANS);
    longjmp(decoder->on_failure, 1);
}

static void read_region(struct jpeg_decompress_struct *state, const struct stl_decoding *image,
                        size_t channels)
{
    const struct stl_rectangle region = image->region;
    JDIMENSION left = (JDIMENSION)stl_sub_capped(region.left, MARGIN);
    JDIMENSION width =
        (JDIMENSION)stl_min(region.left + region.width + MARGIN, state->output_width) - left;
    calls.jpeg_crop_scanline(state, &left, &width); /* which moves `left` to a block's edge */
    calls.jpeg_skip_scanlines(state, region.top);
    const size_t in_channels = (size_t)state->output_components;
    /* The library frees this with its own memory. */
    JSAMPARRAY line = state->mem->alloc_sarray((j_common_ptr)state, JPOOL_IMAGE,
                                               width * (JDIMENSION)in_channels, 1);
    for (size_t y = 0; y < region.height; y++) {
        calls.jpeg_read_scanlines(state, line, 1);
        stl_convert_pixels(image->pixels + y * region.width * channels, channels,
                           *line + (region.left - left) * in_channels, in_channels, region.width);
    }
}

/* Returns false after a failure. */
static bool decode(struct decoder *decoder, const struct stl_decoding *image, size_t channels)
{
    struct jpeg_decompress_struct *state = &decoder->state;
    if (setjmp(decoder->on_failure))
        return false;
    calls.jpeg_CreateDecompress(state, JPEG_LIB_VERSION, sizeof *state);
    state->progress = &decoder->progress;
    calls.jpeg_mem_src(state, image->bytes, image->count);
    calls.jpeg_read_header(state, TRUE);
    if (state->image_height != image->header.height || state->image_width != image->header.width) {
        (void)stl_fail_value(&decoder->failure, "it is a JPEG file that gives two sizes");
        return false;
    }
    state->out_color_space = state->num_components == 4 ? JCS_CMYK
                             : channels == 1            ? JCS_GRAYSCALE
                                                        : JCS_RGB;
    calls.jpeg_start_decompress(state);
    read_region(state, image, channels);
    return true;
}

int stl_decode_jpeg(const struct stl_decoding *image, size_t channels, stl_error *err)
{
    const int rc = stl_library_load(&libjpeg, "decoding JPEG on the CPU", err);
    if (rc < 0)
        return rc;
    struct decoder decoder = {.progress.progress_monitor = limit_scans};
    decoder.state.err = calls.jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = fail;
    decoder.errors.emit_message = take_warning;
    const bool is_done = decode(&decoder, image, channels);
    calls.jpeg_destroy_decompress(&decoder.state);
    return is_done ? 0 : stl_fail_again(err, &decoder.failure);
}
