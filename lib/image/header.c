#include "image/header.h"

#include <string.h>

#include "array/image.h"
#include "base/error.h"

/* nvJPEG gets the JPEGs whose sides are in this range. Smaller ones are quick on the CPU, and the
 * hardware takes no larger ones. */
#define SHORTEST_NVJPEG_SIDE 32
#define LONGEST_NVJPEG_SIDE 16384

struct bytes {
    const uint8_t *start;
    size_t count;
};

/* The `count` bytes at `offset`, or as many of them as there are. */
static struct bytes part_of(struct bytes whole, size_t offset, size_t count)
{
    offset = stl_min(offset, whole.count);
    return (struct bytes){whole.start + offset, stl_min(count, whole.count - offset)};
}

static bool has_text(struct bytes bytes, size_t offset, const char *text, size_t length)
{
    return offset + length <= bytes.count && !memcmp(bytes.start + offset, text, length);
}

#define HAS(bytes, offset, literal) has_text(bytes, offset, literal, sizeof(literal) - 1)

/* A number of `length` bytes. It is 0 if it lies past the end. */
static uint32_t number_at(struct bytes bytes, size_t offset, size_t length, bool big_endian)
{
    uint32_t number = 0;
    for (size_t i = 0; offset + length <= bytes.count && i < length; i++)
        number = number << 8 | bytes.start[offset + (big_endian ? i : length - 1 - i)];
    return number;
}

static int fail_cut_short(const char *format, size_t bytes, stl_error *err)
{
    return stl_fail_value(err, "it is a %s file that is cut short after %zu bytes", format, bytes);
}

/* EXIF data is a TIFF file, whose first directory may have the orientation. Data that makes no
 * sense is ignored, as viewers do. */
static void read_exif(struct stl_image_header *header, struct bytes tiff)
{
    enum { ORIENTATION_TAG = 0x112, LONG_TYPE = 4, ENTRY_BYTES = 12 };
    tiff = part_of(tiff, HAS(tiff, 0, "Exif\0\0") ? 6 : 0, SIZE_MAX);
    const bool big = HAS(tiff, 0, "MM\0*");
    if (!big && !HAS(tiff, 0, "II*\0"))
        return;
    const size_t directory = number_at(tiff, 4, 4, big);
    const size_t end = directory + 2 + (size_t)number_at(tiff, directory, 2, big) * ENTRY_BYTES;
    for (size_t at = directory + 2; at < stl_min(end, tiff.count); at += ENTRY_BYTES) {
        const size_t length = number_at(tiff, at + 2, 2, big) == LONG_TYPE ? 4 : 2;
        const uint32_t value = number_at(tiff, at + 8, length, big);
        if (number_at(tiff, at, 2, big) == ORIENTATION_TAG && value >= 1 && value <= 8)
            header->orientation = value;
    }
}

/* ---- JPEG ---- */

enum marker {
    BASELINE_FRAME = 0xc0,
    HUFFMAN_TABLES = 0xc4,
    START_OF_IMAGE = 0xd8,
    END_OF_IMAGE = 0xd9,
    START_OF_SCAN = 0xda,
    EXIF_DATA = 0xe1,
    ADOBE_DATA = 0xee
};

static bool begins_frame(unsigned marker)
{
    return (marker & 0xf0) == 0xc0 && (marker & 3 || marker == BASELINE_FRAME);
}

/* Finds the next marker from `*at` on that ends the image or has a segment, and moves past both.
 * Returns 0 if there is none. */
static unsigned next_segment(struct bytes file, size_t *at, struct bytes *segment)
{
    while (*at + 1 < file.count) {
        const uint8_t *found = memchr(file.start + *at, 0xff, file.count - *at - 1);
        if (!found)
            break;
        *at = (size_t)(found - file.start) + 1;
        const unsigned marker = found[1];
        if (marker == END_OF_IMAGE)
            return marker;
        if (marker < BASELINE_FRAME || marker == 0xff ||
            (marker >= 0xd0 && marker <= START_OF_IMAGE))
            continue;
        const size_t length = stl_max(number_at(file, *at + 1, 2, true), 2);
        *segment = part_of(file, *at + 3, length - 2);
        *at += 1 + length;
        return marker;
    }
    return 0;
}

/* Whether a frame is 8-bit grey, or 8-bit YCbCr that is sampled as 4:4:4, 4:2:2 or 4:2:0. */
static bool is_usual_frame(struct bytes frame)
{
    const uint32_t components = number_at(frame, 5, 1, true), luma = number_at(frame, 7, 1, true);
    if (number_at(frame, 0, 1, true) != 8)
        return false;
    if (components == 1)
        return luma == 0x11;
    return components == 3 && !HAS(frame, 6, "R") &&
           (luma == 0x11 || luma == 0x21 || luma == 0x22) && HAS(frame, 10, "\x11") &&
           HAS(frame, 13, "\x11");
}

/* Whether the file has the marker that ends the image. Other data may follow that. */
static bool reaches_end(struct bytes file, size_t at)
{
    struct bytes segment;
    unsigned marker =
        at + 2 <= file.count && HAS(file, file.count - 2, "\xff\xd9") ? END_OF_IMAGE : 1;
    while (marker && marker != END_OF_IMAGE)
        marker = next_segment(file, &at, &segment);
    return marker == END_OF_IMAGE;
}

static int read_jpeg(struct stl_image_header *header, struct bytes file, stl_error *err)
{
    struct bytes segment = {0}, frame = {0};
    bool is_baseline = false, has_tables = false, is_rgb = false, has_exif = false;
    size_t at = 2;
    unsigned marker;
    while ((marker = next_segment(file, &at, &segment)) != START_OF_SCAN) {
        if (!marker)
            return fail_cut_short("JPEG", file.count, err);
        if (marker == END_OF_IMAGE)
            return stl_fail_value(err, "it is a JPEG file without pixels");
        if (begins_frame(marker) && !frame.start) {
            frame = segment;
            is_baseline = marker == BASELINE_FRAME;
        }
        if (marker == EXIF_DATA && HAS(segment, 0, "Exif\0\0") && !has_exif) {
            read_exif(header, segment);
            has_exif = true;
        }
        has_tables |= marker == HUFFMAN_TABLES;
        is_rgb |= marker == ADOBE_DATA && HAS(segment, 0, "Adobe") && HAS(segment, 11, "\0");
    }
    if (!reaches_end(file, at))
        return fail_cut_short("JPEG", file.count, err);
    const uint32_t components = number_at(frame, 5, 1, true);
    header->height = number_at(frame, 1, 2, true);
    header->width = number_at(frame, 3, 2, true);
    header->chroma = components == 1         ? STL_NO_CHROMA
                     : HAS(frame, 7, "\x11") ? STL_FULL_CHROMA
                     : HAS(frame, 7, "\x21") ? STL_HALF_WIDTH
                                             : STL_HALF_WIDTH_AND_HEIGHT;
    header->suits_nvjpeg = is_baseline && has_tables && is_usual_frame(frame) &&
                           !(is_rgb && components == 3) &&
                           number_at(segment, 0, 1, true) == components &&
                           stl_min(header->height, header->width) >= SHORTEST_NVJPEG_SIDE &&
                           stl_max(header->height, header->width) <= LONGEST_NVJPEG_SIDE;
    return 0;
}

/* ---- PNG and WebP ---- */

static int read_png(struct stl_image_header *header, struct bytes file, stl_error *err)
{
    if (file.count < 24)
        return fail_cut_short("PNG", file.count, err);
    if (!HAS(file, 12, "IHDR"))
        return stl_fail_value(err, "it is a PNG file that does not begin with its size");
    header->width = number_at(file, 16, 4, true);
    header->height = number_at(file, 20, 4, true);
    enum { GREY = 0, PALETTE = 3 };
    const uint32_t bits = number_at(file, 24, 1, true), kind = number_at(file, 25, 1, true);
    header->index_bits = (kind == GREY || kind == PALETTE) && bits && 8 % bits == 0 ? bits : 0;
    /* A chunk is its length, its name, its data and a checksum. */
    for (size_t at = 8, length; at < file.count; at += 12 + length) {
        length = number_at(file, at, 4, true);
        if (HAS(file, at + 4, "eXIf"))
            read_exif(header, part_of(file, at + 8, length));
    }
    return 0;
}

static int read_webp(struct stl_image_header *header, struct bytes file, stl_error *err)
{
    const size_t end = (size_t)number_at(file, 4, 4, false) + 8;
    if (end > file.count)
        return fail_cut_short("WebP", file.count, err);
    if (HAS(file, 12, "VP8X")) {
        if (number_at(file, 20, 1, false) & 2)
            return stl_fail_value(err, "it is an animated WebP file");
        header->width = number_at(file, 24, 3, false) + 1;
        header->height = number_at(file, 27, 3, false) + 1;
    } else if (HAS(file, 12, "VP8L")) {
        header->width = (number_at(file, 21, 4, false) & 0x3fff) + 1;
        header->height = (number_at(file, 21, 4, false) >> 14 & 0x3fff) + 1;
    } else if (HAS(file, 12, "VP8 ")) {
        header->width = number_at(file, 26, 2, false) & 0x3fff;
        header->height = number_at(file, 28, 2, false) & 0x3fff;
    }
    /* A chunk is its name, its length and its data, which is filled up to an even length. */
    for (size_t at = 12, length; at < end; at += 8 + length + length % 2) {
        length = number_at(file, at + 4, 4, false);
        if (HAS(file, at, "EXIF"))
            read_exif(header, part_of(file, at + 8, length));
    }
    return 0;
}

/* ---- Any file ---- */

static int refuse_other(struct bytes file, stl_error *err)
{
    static const struct {
        size_t offset;
        const char *magic;
        const char *what;
    } others[] = {
        {0, "GIF8", "a GIF image"},
        {0, "BM", "a BMP image"},
        {0, "II*", "a TIFF image"},
        {0, "MM", "a TIFF image"},
        {0, "P5", "a PGM image"},
        {0, "P6", "a PPM image"},
        {4, "ftypavi", "an AVIF image"},
        {4, "ftyphei", "a HEIC image"},
        {4, "jP  ", "a JPEG 2000 image"},
        {0, "<", "a web page or other markup"},
        {0, "version https://git-lfs", "a Git LFS pointer"},
    };
    if (!file.count)
        return stl_fail_value(err, "it is empty (0 bytes)");
    for (size_t i = 0; i < STL_COUNT_OF(others); i++)
        if (has_text(file, others[i].offset, others[i].magic, strlen(others[i].magic)))
            return stl_fail_value(err, "it is %s, and only JPEG, PNG and WebP are decoded",
                                  others[i].what);
    return stl_fail_value(err, "it does not begin like a JPEG, PNG or WebP file");
}

int stl_image_read_header(struct stl_image_header *header, const uint8_t *bytes, size_t count,
                          stl_error *err)
{
    const struct bytes file = {bytes, count};
    *header = (struct stl_image_header){.orientation = 1};
    int rc;
    if (HAS(file, 0, "\xff\xd8")) {
        header->format = STL_JPEG;
        rc = read_jpeg(header, file, err);
    } else if (HAS(file, 0, "\x89PNG\r\n\x1a\n")) {
        header->format = STL_PNG;
        rc = read_png(header, file, err);
    } else if (HAS(file, 0, "RIFF") && HAS(file, 8, "WEBP")) {
        header->format = STL_WEBP;
        rc = read_webp(header, file, err);
    } else {
        rc = refuse_other(file, err);
    }
    if (rc < 0)
        return rc;
    if (!header->height || !header->width)
        return stl_fail_value(err, "its header gives no size");
    if ((uint64_t)header->height * header->width > STL_MOST_PIXELS ||
        stl_max(header->height, header->width) > STL_LONGEST_SIDE)
        return stl_fail_value(err,
                              "it declares %" PRIu32 " x %" PRIu32 " pixels, and the limit is "
                              "%" PRIu64 " pixels, with %" PRIu64 " on a side",
                              header->height, header->width, STL_MOST_PIXELS, STL_LONGEST_SIDE);
    return 0;
}
