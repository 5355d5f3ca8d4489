/* Fuzzes the reading of an image's header, the planning of its crops, and the calls of the CPU's
 * decoders. An image must be refused with one line, or give a region that lies within it. */
#include <errno.h>
#include <stdlib.h>

#include "image/cpu_decode.h"
#include "image/geometry.h"
#include "target.h"

#define MOST_DECODED_PIXELS (1 << 20)

static bool is_accepted(int rc, const stl_error *err)
{
    if (rc < 0) {
        require(rc == -EINVAL && err->kind == STL_ERROR_VALUE, "an error that blames the image");
        check_message(err->message);
    }
    return rc == 0;
}

void try_image(uint8_t choice, const uint8_t *data, size_t size)
{
    const struct stl_image_recipe recipe = {
        .step_count = 2,
        .steps = {
            {.kind = (enum stl_image_step_kind)(choice % STL_EXPECT_SIZE),
             .options =
                 {.height = 9, .width = 7, .padding = {3}, .scale = {0.1, 1}, .ratio = {0.5, 2}}},
            {.kind = STL_RESIZE, .options.height = 5}}};
    struct stl_decoding image = {.bytes = data, .count = size};
    const struct stl_image_header *header = &image.header;
    struct stl_pass passes[2];
    stl_error err;
    if (!is_accepted(stl_image_read_header(&image.header, data, size, &err), &err))
        return;
    require(header->orientation >= 1 && header->orientation <= 8, "an orientation that exists");
    const struct stl_picture_size stored = {header->height, header->width};
    if (!is_accepted(stl_plan_passes(passes, &recipe, stored, header->orientation, size, &err),
                     &err))
        return;
    const struct stl_rectangle region = image.region = passes->region;
    require(region.height && region.top + region.height <= header->height && region.width &&
                region.left + region.width <= header->width,
            "a region within the image");
    if (stored.height * stored.width > MOST_DECODED_PIXELS)
        return;
    const size_t channels = choice & 0x20 ? 1 : 3;
    image.pixels = malloc((size_t)region.height * region.width * channels);
    is_accepted(stl_decode_on_cpu(&image, channels, &err), &err);
    if (header->index_bits)
        is_accepted(stl_decode_indices(&image, &err), &err);
    free(image.pixels);
}
