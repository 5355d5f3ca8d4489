/* stl_array_settle_image_size: learns the size of decoded images from a few of them. A loader on
 * the CPU reads those. */
#include "array/row_origin.h"
#include "base/error.h"
#include "image/geometry.h"
#include "image/header.h"

#define SAMPLED_ROWS 16

/* Finds the size of one encoded image after the recipe's steps. */
static int measure(const struct stl_image_recipe *recipe, const stl_batch *batch,
                   struct stl_picture_size *size, stl_error *err)
{
    struct stl_image_header header;
    int rc =
        stl_image_read_header(&header, stl_batch_data(batch, 0), stl_batch_items(batch, 0), err);
    const bool turns = recipe->decoding.apply_exif_orientation && header.orientation > 4;
    *size = turns ? (struct stl_picture_size){header.width, header.height}
                  : (struct stl_picture_size){header.height, header.width};
    for (uint32_t i = 0; i < recipe->step_count && rc == 0; i++)
        rc = stl_image_step_size(&recipe->steps[i], size, err);
    return rc;
}

/* Takes the size of the first good image, and checks the others against it. A bad image is left to
 * the loader, unless all are bad. */
static int read_sizes(stl_loader *loader, const struct stl_image *image, uint64_t step,
                      struct stl_image_step *expected, stl_error *err)
{
    stl_error cause = {0};
    stl_batch *batch;
    uint64_t row = 0;
    int rc;
    for (; (rc = stl_loader_next(loader, &batch, STL_NO_STREAM, -1, err)) > 0; row += step) {
        struct stl_picture_size size;
        const bool is_good = measure(&image->recipe, batch, &size, &cause) == 0;
        stl_batch_release(batch, STL_NO_STREAM);
        if (is_good && !expected->options.height) {
            expected->options.height = size.height;
            expected->options.width = size.width;
        }
        if (is_good && stl_image_step_size(expected, &size, &cause) < 0)
            break;
    }
    if (rc < 0 || (rc == 0 && expected->options.height))
        return rc;
    return stl_fail_value(err, "cannot load the image in %s: %.800s",
                          stl_row_origin_of(image->input, rc ? row : row - step).text,
                          cause.message);
}

int stl_array_settle_image_size(stl_array **out, const stl_array *images, stl_error *err)
{
    int rc = stl_array_check_given(images, err);
    if (rc < 0 || !out)
        return rc < 0 ? rc
                      : stl_fail_value(err, "there is nowhere to return the array: `out` is NULL");
    if (stl_image_check_size(images, "", NULL) == 0)
        return stl_array_copy(out, images, err);
    if (!images->shape[0])
        return stl_fail_value(err, "there is no image to take the size from: crop the images, or "
                                   "resize them to two lengths");
    const uint64_t count = stl_min(images->shape[0], SAMPLED_ROWS), step = images->shape[0] / count;
    /* With a named way of reading, the loader keeps none of what it has read. */
    const stl_loader_options options = {.size = sizeof options,
                                        .batch_size = 1,
                                        .local_ranks = 1,
                                        .io = STL_IO_PREAD,
                                        .device = STL_DEVICE_CPU};
    struct stl_image_step expected = {.kind = STL_EXPECT_SIZE};
    stl_array *sample = NULL;
    stl_loader *loader = NULL;
    rc = stl_array_slice(&sample, images->image->input, 0, 0, count, (int64_t)step, err);
    if (rc == 0)
        rc = stl_loader_create(&loader, &sample, 1, &options, err);
    if (rc == 0)
        rc = read_sizes(loader, images->image, step, &expected, err);
    stl_loader_destroy(loader);
    stl_array_destroy(sample);
    return rc < 0 ? rc : stl_image_add_step(out, images, expected, err);
}
