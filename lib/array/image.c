/* Makes image arrays, and applies the other views to them. */
#include "array/image.h"

#include <stdlib.h>

#include "array/parts.h"
#include "base/error.h"

stl_dtype stl_image_dtype(const struct stl_image *image)
{
    return image->recipe.decodes ? STL_UINT8 : stl_array_dtype(image->input);
}

uint64_t stl_image_planes(const struct stl_image *image)
{
    if (image->recipe.decodes)
        return image->recipe.decoding.gray || image->recipe.decoding.indices ? 1 : 3;
    uint64_t planes;
    stl_product(image->input->shape + 1, image->input->rank - 3, &planes);
    return planes;
}

void stl_image_destroy(struct stl_image *image)
{
    if (!image)
        return;
    stl_array_destroy(image->input);
    stl_array_destroy(image->views);
    free(image);
}

static void set_shape(stl_array *array)
{
    const struct stl_image *image = array->image;
    const stl_array *model = image->views ? image->views : image->input;
    array->rank = model->rank;
    memcpy(array->shape, model->shape, sizeof array->shape);
    array->shape[0] = image->input->shape[0];
    if (image->views)
        return;
    if (image->recipe.decodes) {
        array->rank = 4;
        array->shape[1] = stl_image_planes(image);
    }
    array->shape[array->rank - 2] = image->recipe.size.height;
    array->shape[array->rank - 1] = image->recipe.size.width;
}

int stl_image_make(stl_array **out, const struct stl_image *image, stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the array: `out` is NULL");
    stl_array *array = calloc(1, sizeof *array);
    if (!array)
        return stl_fail_memory(err);
    array->image = calloc(1, sizeof *array->image);
    int rc = array->image ? stl_array_copy(&array->image->input, image->input, err)
                          : stl_fail_memory(err);
    if (rc == 0 && image->views)
        rc = stl_array_copy(&array->image->views, image->views, err);
    if (rc < 0) {
        stl_array_destroy(array);
        return rc;
    }
    array->image->recipe = image->recipe;
    set_shape(array);
    *out = array;
    return 0;
}

int stl_image_check_size(const stl_array *array, const char *user, stl_error *err)
{
    if (!array->image || array->image->recipe.size.height != STL_ANY_LENGTH)
        return 0;
    return stl_fail_value(err,
                          "%s needs images of one size: first crop them or resize them to two "
                          "lengths, or call stl_array_settle_image_size if all have one size",
                          user);
}

int stl_image_refuse(const char *view, stl_error *err)
{
    return stl_fail_value(err,
                          "%s cannot split or join rows that are decoded, cropped, resized or "
                          "flipped: do that before those steps, or to the batch in a transform",
                          view);
}

int stl_image_with_input(stl_array **out, const stl_array *array, stl_array *input, stl_error *err)
{
    struct stl_image image = *array->image;
    image.input = input;
    const int rc = stl_image_make(out, &image, err);
    stl_array_destroy(input);
    return rc;
}

int stl_image_with_map(stl_array **out, const stl_array *array, struct stl_id_map *map,
                       stl_error *err)
{
    const stl_array *input = array->image->input;
    if (map && input->map) {
        struct stl_id_map *own = map;
        map = stl_id_map_chain(own, input->map);
        stl_id_map_release(own);
    }
    stl_array *chosen;
    const int rc = stl_array_with_map(&chosen, input, map, err);
    return rc < 0 ? rc : stl_image_with_input(out, array, chosen, err);
}

/* Makes the array of one picture, which views can be applied to. */
static int make_picture(stl_array **out, const stl_array *array, stl_error *err)
{
    static const uint8_t never_read;
    const stl_dtype dtype = stl_image_dtype(array->image);
    struct stl_type type = {.dtype = dtype, .bytes = stl_dtype_bytes(dtype)};
    uint64_t shape[STL_MAX_RANK];
    memcpy(shape, array->shape, sizeof shape);
    shape[0] = 1;
    return stl_array_from_strided(out, &never_read, &type, shape, NULL, array->rank, err);
}

int stl_image_by_editing(stl_array **out, const stl_array *array, stl_view_edit edit,
                         const void *arguments, stl_error *err)
{
    struct stl_image image = *array->image;
    stl_array *picture = NULL, *edited = NULL;
    int rc = stl_image_check_size(array, "this view", err);
    if (rc == 0 && !image.views)
        rc = make_picture(&picture, array, err);
    if (rc == 0)
        rc = stl_view_by_editing(&edited, picture ? picture : image.views, edit, arguments, err);
    image.views = edited;
    if (rc == 0)
        rc = edited->shape[0] == 1 ? stl_image_make(out, &image, err)
                                   : stl_image_refuse("a reshape", err);
    stl_array_destroy(picture);
    stl_array_destroy(edited);
    return rc;
}

/* The options have no padding, and no NaN. */
// NOLINTBEGIN(*suspicious-memory-comparison,cert-exp42-c,cert-flp37-c)
static bool are_made_alike(const struct stl_image *a, const struct stl_image *b)
{
    if (!a || !b || a->recipe.decodes != b->recipe.decodes || !a->views != !b->views ||
        a->recipe.step_count != b->recipe.step_count ||
        memcmp(&a->recipe.decoding, &b->recipe.decoding, sizeof a->recipe.decoding) != 0)
        return false;
    for (uint32_t i = 0; i < a->recipe.step_count; i++) {
        const struct stl_image_step *x = &a->recipe.steps[i], *y = &b->recipe.steps[i];
        if (x->kind != y->kind || memcmp(&x->options, &y->options, sizeof x->options) != 0)
            return false;
    }
    return !a->views || (stl_arrays_differ_only_in_shards(a->views, b->views) &&
                         a->views->shards->base == b->views->shards->base);
}
// NOLINTEND(*suspicious-memory-comparison,cert-exp42-c,cert-flp37-c)

int stl_image_concatenate(stl_array **out, stl_array *const *arrays, size_t count, stl_error *err)
{
    for (size_t i = 1; i < count; i++)
        if (!are_made_alike(arrays[0]->image, arrays[i]->image))
            return stl_fail_value(
                err,
                "array %zu (from %s) is not decoded, cropped and converted as array 0 (from %s) "
                "is: give all the same steps, or join them before those steps",
                i, QUOTED(stl_array_name(arrays[i])), QUOTED(stl_array_name(arrays[0])));
    stl_array **inputs = calloc(count + 1, sizeof(stl_array *)), *joined;
    if (!inputs)
        return stl_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        inputs[i] = arrays[i]->image->input;
    const int rc = stl_array_concatenate(&joined, inputs, count, err);
    free(inputs);
    return rc < 0 ? rc : stl_image_with_input(out, arrays[0], joined, err);
}
