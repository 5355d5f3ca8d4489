#include "image/stage.h"

#include "base/error.h"

/* The elements of a picture whose planes are moved to the last axis. */
static struct stl_pattern channels_last(const struct stl_image_stage *stage)
{
    const uint64_t bytes = stl_dtype_bytes(stage->dtype);
    const uint64_t plane_bytes = stage->picture_bytes / stage->planes;
    struct stl_pattern pattern = {0};
    stl_pattern_append(&pattern, plane_bytes / bytes, (int64_t)bytes);
    stl_pattern_append(&pattern, stage->planes, (int64_t)plane_bytes);
    return pattern;
}

static int compile_views(struct stl_image_stage *stage, struct stl_device *device, void *stream,
                         stl_error *err)
{
    const stl_array *views = stage->image->views;
    struct stl_program_source source = {.dtype = views->stored_dtype,
                                        .within = views->elements,
                                        .shift = (int64_t)views->shards->base,
                                        .conversions = views->conversions,
                                        .conversion_count = views->conversion_count};
    /* The passes can interleave at no cost, but the gather kernel would go element by element. */
    const struct stl_pattern interleaved = channels_last(stage);
    stage->interleaves = views->stored_bytes == stl_dtype_bytes(stage->dtype) &&
                         stl_pattern_equal(&source.within, &interleaved);
    if (stage->interleaves) {
        source.within = (struct stl_pattern){0};
        stl_pattern_append(&source.within, stl_pattern_count(&interleaved),
                           (int64_t)views->stored_bytes);
    }
    if (stage->interleaves && !source.conversion_count)
        return 0;
    return stl_program_compile(&stage->views, &source, device, stream, err);
}

int stl_image_stage_init(struct stl_image_stage *stage, const stl_array *array,
                         struct stl_device *device, void *stream, stl_error *err)
{
    const struct stl_image *image = array->image;
    const struct stl_picture_size size = image->recipe.size;
    *stage = (struct stl_image_stage){.image = image,
                                      .passes = stl_passes_of(&image->recipe),
                                      .planes = stl_image_planes(image),
                                      .dtype = stl_image_dtype(image),
                                      .row_bytes = stl_array_row_bytes(array),
                                      .input_row_bytes = stl_array_row_bytes(image->input)};
    stage->picture_bytes = stage->planes * size.height * size.width * stl_dtype_bytes(stage->dtype);
    return image->views && stage->row_bytes ? compile_views(stage, device, stream, err) : 0;
}

void stl_image_stage_clear(struct stl_image_stage *stage, struct stl_device *device)
{
    device->ops->free(device, stage->views.program);
    device->ops->free(device, stage->input.memory);
}

int stl_image_stage_note_fault(const struct stl_image_stage *stage, struct stl_image_faults *faults,
                               const struct stl_image_input *input, const stl_error *cause)
{
    const bool is_fatal =
        cause->code != -EINVAL || !stage->image->recipe.decoding.bad_images_are_zeros;
    pthread_mutex_lock(&faults->lock);
    if (!faults->input || (is_fatal == faults->is_fatal ? input < faults->input : is_fatal)) {
        faults->input = input;
        faults->cause = *cause;
    }
    faults->is_fatal |= is_fatal;
    faults->zeroed += !is_fatal;
    pthread_mutex_unlock(&faults->lock);
    return is_fatal ? cause->code : 0;
}
