/* The public calls that decode, crop, resize and flip, and the sizes that follow from them. */
#include <math.h>

#include "array/image.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/sized.h"

/* Each image array that is the input of another costs a pass, and stack when it is copied. */
#define MOST_NESTED_IMAGES 8

#define MOST_CHANNELS 4
#define CHANNELS_ADVICE                                                                            \
    "if the last axis has the channels, first move it before the height, as transpose(0, 3, 1, "   \
    "2) "                                                                                          \
    "does"

/* Whether the items of a ragged array are bytes that lie in their files as they are. */
static bool holds_stored_bytes(const stl_array *array)
{
    for (size_t i = 0; i < stl_array_part_count(array); i++) {
        const stl_array *part = stl_array_part(array, i);
        const struct stl_row_map *map = &part->row_map;
        if (part->conversion_count ||
            (part->shape[0] > 1 && (map->stride != 1 || map->group.depth)))
            return false;
    }
    return true;
}

int stl_array_decode_image(stl_array **out, const stl_array *bytes,
                           const stl_decode_options *options, stl_error *err)
{
    struct stl_image image = {
        .input = (stl_array *)bytes,
        .recipe = {.decodes = true, .size = {STL_ANY_LENGTH, STL_ANY_LENGTH}}};
    stl_decode_options *decoding = &image.recipe.decoding;
    int rc = stl_array_check_ragged(bytes, "decode_image", err);
    if (rc < 0 || (rc = STL_READ_SIZED(stl_decode_options, decoding, options, err)) < 0)
        return rc;
    decoding->size = sizeof *decoding;
    if (decoding->decoder > STL_DECODER_GPU)
        return stl_fail_value(err, "%" PRIu64 " is no stl_decoder", decoding->decoder);
    if (bytes->rank != 2 || stl_array_dtype(bytes) != STL_UINT8)
        return stl_fail_value(err,
                              "decode_image needs rows of uint8 that each hold a file, but the "
                              "array from %s is %s of shape %s",
                              QUOTED(stl_array_name(bytes)), stl_dtype_name(stl_array_dtype(bytes)),
                              SHAPE(bytes->shape, bytes->rank));
    if (!holds_stored_bytes(bytes))
        return stl_fail_value(err,
                              "decode_image needs the bytes as %s stores them, with no conversion "
                              "or step between them: use view(\"uint8\") in place of astype",
                              QUOTED(stl_array_name(bytes)));
    return stl_image_make(out, &image, err);
}

/* ---- Sizes ---- */

static struct stl_picture_size with_shorter_side(struct stl_picture_size size, uint64_t length)
{
    if (size.height == STL_ANY_LENGTH)
        return size;
    return size.width <= size.height
               ? (struct stl_picture_size){length * size.height / size.width, length}
               : (struct stl_picture_size){length, length * size.width / size.height};
}

int stl_image_step_size(const struct stl_image_step *step, struct stl_picture_size *size,
                        stl_error *err)
{
    const stl_image_options *options = &step->options;
    const uint64_t *padding = options->padding;
    const struct stl_picture_size before = *size;
    if (step->kind == STL_RANDOM_FLIP)
        return 0;
    *size = options->width ? (struct stl_picture_size){options->height, options->width}
                           : with_shorter_side(before, options->height);
    if (before.height == STL_ANY_LENGTH)
        return 0;
    if (step->kind == STL_RANDOM_CROP && (before.height + padding[1] + padding[3] < size->height ||
                                          before.width + padding[0] + padding[2] < size->width))
        return stl_fail_value(err,
                              "it has %" PRIu64 " x %" PRIu64 " pixels, too few for a random crop "
                              "of %" PRIu64 " x %" PRIu64 " unless it is resized or padded more",
                              before.height, before.width, size->height, size->width);
    if (step->kind == STL_EXPECT_SIZE &&
        (before.height != size->height || before.width != size->width))
        return stl_fail(err, STL_ERROR_VALUE, EDOM,
                        "it has %" PRIu64 " x %" PRIu64 " pixels, and an earlier image has "
                        "%" PRIu64 " x %" PRIu64 ": images of different sizes need a crop, "
                        "or a resize to two lengths, before any other view",
                        before.height, before.width, size->height, size->width);
    if (stl_max(size->height, size->width) > STL_LONGEST_SIDE ||
        size->height * size->width > STL_MOST_PIXELS)
        return stl_fail_value(err,
                              "it has %" PRIu64 " x %" PRIu64 " pixels, and would be resized to "
                              "%" PRIu64 " x %" PRIu64 ", which is beyond the limit",
                              before.height, before.width, size->height, size->width);
    return 0;
}

/* ---- Steps ---- */

static int check_dense(const stl_array *array, stl_error *err)
{
    const int rc = stl_array_check_loadable(array, err);
    if (rc < 0)
        return rc;
    if (array->sequences && array->form.width == STL_ANY_LENGTH)
        return stl_fail_value(
            err,
            "the rows from %s differ in length, so they cannot be cropped, "
            "resized or flipped: call decode_image first, or pad them to a length",
            QUOTED(stl_array_name(array)));
    const uint64_t *sides = array->shape + array->rank - 2;
    if (array->rank < 3 || !stl_array_row_bytes(array) ||
        stl_max(sides[0], sides[1]) > STL_LONGEST_SIDE)
        return stl_fail_value(
            err,
            "a crop, resize or flip needs rows with elements, whose last two axes "
            "are a height and a width of up to %" PRIu64 ", but the shape is %s",
            STL_LONGEST_SIDE, SHAPE(array->shape, array->rank));
    return 0;
}

/* Counts the array's steps that draw as `step` does. Fails if there is no room for one more. */
static int count_repeats(const struct stl_image *image, struct stl_image_step *step, stl_error *err)
{
    if (image->recipe.step_count == STL_MAX_IMAGE_STEPS)
        return stl_fail_value(err, "at most %d crops, resizes and flips may follow each other",
                              STL_MAX_IMAGE_STEPS);
    for (uint32_t depth = 1; image; image = image->input->image, depth++) {
        if (depth > MOST_NESTED_IMAGES)
            return stl_fail_value(err, "crops and other views may take turns %d times at most",
                                  MOST_NESTED_IMAGES);
        for (const struct stl_image_step *earlier = image->recipe.steps;
             earlier < image->recipe.steps + image->recipe.step_count; earlier++)
            step->repeat +=
                earlier->kind == step->kind && earlier->options.draw == step->options.draw;
    }
    return 0;
}

/* Whether the rows look like pictures of (height, width, channels). */
static bool has_channels_last(const stl_array *array)
{
    const uint64_t *sides = array->shape + array->rank - 2;
    return array->rank > 3 && sides[1] <= MOST_CHANNELS && sides[-1] > MOST_CHANNELS;
}

int stl_image_add_step(stl_array **out, const stl_array *array, struct stl_image_step step,
                       stl_error *err)
{
    const bool extends = array->image && !array->image->views;
    int rc = extends ? 0 : check_dense(array, err);
    if (rc < 0)
        return rc;
    const uint64_t *sides = array->shape + array->rank - 2;
    struct stl_image image = extends ? *array->image
                                     : (struct stl_image){.input = (stl_array *)array,
                                                          .recipe.size = {sides[0], sides[1]}};
    const stl_dtype dtype = stl_image_dtype(&image);
    const bool resizes = step.kind == STL_RESIZE || step.kind == STL_RANDOM_RESIZED_CROP;
    if (resizes && !step.options.nearest && (dtype == STL_BOOL || stl_is_complex(dtype)))
        return stl_fail_value(err, "%s cannot be blended: give interpolation=\"nearest\"",
                              stl_dtype_name(dtype));
    if ((rc = count_repeats(&image, &step, err)) < 0)
        return rc;
    const bool is_doubtful = !extends && has_channels_last(array);
    stl_error cause;
    if (stl_image_step_size(&step, &image.recipe.size, &cause) < 0)
        return stl_fail_value(err, "this step does not suit a row from %s: %.500s%s",
                              QUOTED(stl_array_name(array)), cause.message,
                              is_doubtful ? "; " CHANNELS_ADVICE : "");
    image.recipe.steps[image.recipe.step_count++] = step;
    if ((rc = stl_image_make(out, &image, err)) < 0 || !is_doubtful)
        return rc;
    rc = stl_warn(&(*out)->warnings, err,
                  "crops, resizes and flips take the last two axes of %s for the height and the "
                  "width: " CHANNELS_ADVICE,
                  SHAPE(array->shape, array->rank));
    if (rc < 0) {
        stl_array_destroy(*out);
        *out = NULL;
    }
    return rc;
}

static int take_size(stl_image_options *kept, const stl_image_options *given, bool needs_width,
                     stl_error *err)
{
    kept->height = given->height;
    kept->width = given->width;
    if (!kept->height || (needs_width && !kept->width) ||
        stl_max(kept->height, kept->width) > STL_LONGEST_SIDE ||
        kept->height * kept->width > STL_MOST_PIXELS)
        return stl_fail_value(err,
                              "the size %" PRIu64 " x %" PRIu64 " needs sides from 1 to %" PRIu64
                              ", and at most %" PRIu64 " pixels",
                              kept->height, kept->width, STL_LONGEST_SIDE, STL_MOST_PIXELS);
    return 0;
}

static int take_padding(stl_image_options *kept, const stl_image_options *given, stl_error *err)
{
    for (size_t i = 0; i < STL_COUNT_OF(kept->padding); i++)
        if ((kept->padding[i] = given->padding[i]) > STL_LONGEST_SIDE)
            return stl_fail_value(err, "the padding %" PRIu64 " is more than %" PRIu64,
                                  given->padding[i], STL_LONGEST_SIDE);
    return 0;
}

/* `range` has the defaults. */
static int take_range(const char *name, double *range, const double *given, bool may_begin_at_0,
                      stl_error *err)
{
    if (given[0] != 0 || given[1] != 0)
        memcpy(range, given, 2 * sizeof *range);
    if ((range[0] > 0 || (may_begin_at_0 && range[0] == 0)) && range[0] <= range[1] &&
        isfinite(range[1]))
        return 0;
    return stl_fail_value(err, "%s must be two positive numbers, the smaller first, not (%g, %g)",
                          name, range[0], range[1]);
}

/* Checks the members that a step uses, and copies them to `kept`. */
static int take_options(enum stl_image_step_kind kind, stl_image_options *kept,
                        const stl_image_options *given, stl_error *err)
{
    if (kind == STL_RESIZE || kind == STL_RANDOM_RESIZED_CROP)
        kept->nearest = given->nearest != 0;
    if (kind != STL_RESIZE && kind != STL_CENTER_CROP)
        kept->draw = given->draw;
    if (kind == STL_RANDOM_FLIP) {
        kept->probability = given->probability;
        return given->probability >= 0 && given->probability <= 1
                   ? 0
                   : stl_fail_value(err, "the probability must be from 0 to 1, not %g",
                                    given->probability);
    }
    int rc = take_size(kept, given, kind != STL_RESIZE, err);
    if (rc == 0 && kind == STL_RANDOM_CROP)
        rc = take_padding(kept, given, err);
    if (rc < 0 || kind != STL_RANDOM_RESIZED_CROP)
        return rc;
    memcpy(kept->scale, (double[]){0.08, 1}, sizeof kept->scale);
    memcpy(kept->ratio, (double[]){3.0 / 4, 4.0 / 3}, sizeof kept->ratio);
    rc = take_range("scale", kept->scale, given->scale, true, err);
    return rc < 0 ? rc : take_range("ratio", kept->ratio, given->ratio, false, err);
}

static int add_step(stl_array **out, const stl_array *array, enum stl_image_step_kind kind,
                    const stl_image_options *options, stl_error *err)
{
    struct stl_image_step step = {.kind = kind};
    stl_image_options given;
    int rc = stl_array_check_given(array, err);
    if (rc == 0)
        rc = STL_READ_SIZED(stl_image_options, &given, options, err);
    if (rc == 0)
        rc = take_options(kind, &step.options, &given, err);
    return rc < 0 ? rc : stl_image_add_step(out, array, step, err);
}

int stl_array_resize(stl_array **out, const stl_array *array, const stl_image_options *options,
                     stl_error *err)
{
    return add_step(out, array, STL_RESIZE, options, err);
}

int stl_array_center_crop(stl_array **out, const stl_array *array, const stl_image_options *options,
                          stl_error *err)
{
    return add_step(out, array, STL_CENTER_CROP, options, err);
}

int stl_array_random_crop(stl_array **out, const stl_array *array, const stl_image_options *options,
                          stl_error *err)
{
    return add_step(out, array, STL_RANDOM_CROP, options, err);
}

int stl_array_random_resized_crop(stl_array **out, const stl_array *array,
                                  const stl_image_options *options, stl_error *err)
{
    return add_step(out, array, STL_RANDOM_RESIZED_CROP, options, err);
}

int stl_array_random_flip(stl_array **out, const stl_array *array, const stl_image_options *options,
                          stl_error *err)
{
    return add_step(out, array, STL_RANDOM_FLIP, options, err);
}
