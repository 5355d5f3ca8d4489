/* Image arrays: those whose rows are decoded, cropped, resized or flipped as they are loaded.
 *
 * Each row of the input becomes a picture. It is decoded first, if it is encoded, and then goes
 * through the steps. Choices of rows apply to the input, and all other views to the picture. A step
 * that follows such a view begins a new image array, whose input is the old one. */
#ifndef STL_ARRAY_IMAGE_H
#define STL_ARRAY_IMAGE_H

#include "array/view.h"

#define STL_MAX_IMAGE_STEPS 8

/* No side is longer. float32 then still tells the centres of pixels apart. */
#define STL_LONGEST_SIDE (UINT64_C(1) << 20)

enum stl_image_step_kind {
    /* The values of the random ones are part of their draws, so they never change. */
    STL_RANDOM_CROP,
    STL_RANDOM_RESIZED_CROP,
    STL_RANDOM_FLIP,
    STL_RESIZE,
    STL_CENTER_CROP,
    STL_EXPECT_SIZE /* changes nothing, and fails for a picture of another size */
};

struct stl_image_step {
    enum stl_image_step_kind kind;
    stl_image_options options; /* with the defaults filled in, and 0 in the unused members */
    uint64_t repeat;           /* how many earlier steps of the array have this kind and draw */
};

/* Both are STL_ANY_LENGTH if they differ from row to row. */
struct stl_picture_size {
    uint64_t height;
    uint64_t width;
};

/* How a row of the input becomes a picture. */
struct stl_image_recipe {
    bool decodes;
    stl_decode_options decoding;
    uint32_t step_count;
    struct stl_image_step steps[STL_MAX_IMAGE_STEPS];
    struct stl_picture_size size; /* after the steps */
};

struct stl_image {
    stl_array *input; /* owned; ragged bytes if the recipe decodes, and else dense */
    struct stl_image_recipe recipe;
    /* Owned; NULL until a view is applied. It has one row, a picture, which is never read. */
    stl_array *views;
};

/* ---- image.c ---- */

/* Makes an image array, with copies of the two arrays. */
int stl_image_make(stl_array **out, const struct stl_image *image, stl_error *err);
void stl_image_destroy(struct stl_image *image);

/* The array whose rows are read for an array: itself, or the first input of an image array. */
static inline const stl_array *stl_array_innermost(const stl_array *array)
{
    while (array->image)
        array = array->image->input;
    return array;
}

/* The dtype of the picture, and the product of its axes before the last two. */
stl_dtype stl_image_dtype(const struct stl_image *image);
uint64_t stl_image_planes(const struct stl_image *image);

/* Refuses an image array whose size is not fixed, on behalf of `user`. Any other array passes. */
int stl_image_check_size(const stl_array *array, const char *user, stl_error *err);

/* Makes the array that treats another input as `array` treats its own. Destroys that input. */
int stl_image_with_input(stl_array **out, const stl_array *array, stl_array *input, stl_error *err);

/* What other views do to an image array. The first takes over the map, and reports NULL as a lack
 * of memory. For the last, at least one of the arrays is an image array. */
int stl_image_with_map(stl_array **out, const stl_array *array, struct stl_id_map *map,
                       stl_error *err);
int stl_image_by_editing(stl_array **out, const stl_array *array, stl_view_edit edit,
                         const void *arguments, stl_error *err);
int stl_image_concatenate(stl_array **out, stl_array *const *arrays, size_t count, stl_error *err);

/* The error for a view that would split or join the rows. */
int stl_image_refuse(const char *view, stl_error *err);

/* ---- image_steps.c ---- */

/* The size that a picture has after a step. Fails if the picture does not suit the step, with a
 * message that speaks of it as "it". The code is -EINVAL for a bad image, and -EDOM for a good one
 * that lacks the expected size. */
int stl_image_step_size(const struct stl_image_step *step, struct stl_picture_size *size,
                        stl_error *err);

/* Makes the array that has one more step. */
int stl_image_add_step(stl_array **out, const stl_array *array, struct stl_image_step step,
                       stl_error *err);

#endif
