#include "loader/image_fields.h"

#include "array/row_origin.h"
#include "base/error.h"
#include "base/grow.h"
#include "random.h"

/* The decoder that asks for the most: a field that needs nvJPEG, then one that would take it. */
static stl_decoder choose_decoder(const struct stl_config *config)
{
    stl_decoder chosen = STL_DECODER_CPU;
    for (size_t i = 0; i < config->field_count; i++) {
        const stl_array *array = config->images[i];
        while (array && array->image->input->image)
            array = array->image->input;
        if (array && array->image->recipe.decodes && chosen != STL_DECODER_GPU &&
            array->image->recipe.decoding.decoder != STL_DECODER_CPU)
            chosen = (stl_decoder)array->image->recipe.decoding.decoder;
    }
    return chosen;
}

static int init_field(struct stl_image_fields *images, struct stl_image_field *field,
                      const stl_array *array, stl_error *err)
{
    size_t count = 0;
    for (const stl_array *inner = array; inner->image; inner = inner->image->input)
        count++;
    field->stages = calloc(count + 1, sizeof *field->stages);
    if (!field->stages)
        return stl_fail_memory(err);
    field->stage_count = count;
    int rc = 0;
    for (; count-- && rc == 0; array = array->image->input)
        rc = stl_image_stage_init(&field->stages[count], array, images->maker.device,
                                  images->stream, err);
    return rc;
}

int stl_image_fields_init(struct stl_image_fields *images, const struct stl_config *config,
                          const struct stl_resources *resources, stl_error *err)
{
    if (!config->image_count)
        return 0;
    images->config = config;
    images->stream = resources->streams[0];
    images->fields = calloc(config->field_count, sizeof *images->fields);
    if (!images->fields)
        return stl_fail_memory(err);
    int rc = stl_image_maker_init(&images->maker, resources->device, choose_decoder(config),
                                  resources->budget.image_bytes, err);
    for (size_t i = 0; i < config->field_count && rc == 0; i++)
        if (config->images[i])
            rc = init_field(images, &images->fields[i], config->images[i], err);
    return rc;
}

void stl_image_fields_clear(struct stl_image_fields *images)
{
    for (size_t i = 0; images->fields && i < images->config->field_count; i++) {
        struct stl_image_field *field = &images->fields[i];
        for (size_t k = 0; k < field->stage_count; k++)
            stl_image_stage_clear(&field->stages[k], images->maker.device);
        stl_encoded_rows_clear(&field->encoded);
        free(field->stages);
    }
    stl_image_maker_clear(&images->maker);
    free(images->fields);
    free(images->inputs);
    memset(images, 0, sizeof *images);
}

void stl_image_fields_cancel(struct stl_image_fields *images)
{
    images->maker.is_cancelled = true;
}

void stl_image_fields_reset(struct stl_image_fields *images)
{
    images->maker.is_cancelled = false;
    for (size_t i = 0; images->fields && i < images->config->field_count; i++)
        images->fields[i].encoded.begun_bytes = 0;
}

int stl_image_fields_begin_part(struct stl_image_fields *images, const struct stl_part *part,
                                stl_error *err)
{
    struct stl_device *device = images->maker.device;
    if (!STL_GROW(images->inputs, images->input_capacity, part->rows))
        return stl_fail_memory(err);
    int rc =
        images->may_read_joined_rows ? device->ops->stream_finish(device, images->stream, err) : 0;
    images->may_read_joined_rows = false;
    for (size_t i = 0; i < images->config->field_count; i++)
        for (size_t k = 0; k < images->fields[i].stage_count && rc == 0; k++)
            rc = stl_image_maker_reserve_input(&images->maker, &images->fields[i].stages[k],
                                               part->batch_rows, err);
    return rc;
}

/* Fills in the inputs of one stage. */
static int list_inputs(struct stl_image_fields *images, const struct stl_part *part, size_t field,
                       const struct stl_image_stage *stage, stl_error *err)
{
    for (uint64_t i = 0; i < part->rows; i++)
        images->inputs[i].key =
            stl_derive(part->random_key, part->place.position + i * part->position_stride);
    if (stage->image->recipe.decodes) {
        const int rc = stl_encoded_rows_find(&images->fields[field].encoded, images->config, part,
                                             field, images->inputs, err);
        images->may_read_joined_rows |= rc > 0 && images->maker.nvjpeg;
        return rc < 0 ? rc : 0;
    }
    for (uint64_t i = 0; i < part->rows; i++)
        images->inputs[i].data =
            stage->input.memory + (part->first_row + i) * stage->input_row_bytes;
    return 0;
}

/* Puts the row and its file before the cause of a fault. `advice` ends the message. */
static int describe_fault(const struct stl_image_fields *images, const struct stl_part *part,
                          size_t field, const struct stl_image_faults *faults, const char *advice,
                          stl_error *err)
{
    const uint64_t row = part->ids[faults->input - images->inputs];
    return stl_fail_value(err, "cannot load the image in %s: %.800s%s",
                          stl_row_origin_of(images->config->fields[field], row).text,
                          faults->cause.message, advice);
}

static int make_field(struct stl_image_fields *images, const struct stl_part *part, size_t field,
                      stl_batch *batch, stl_error *first_bad, stl_error *err)
{
    const struct stl_image_stage *stage = images->fields[field].stages;
    const struct stl_image_stage *end = stage + images->fields[field].stage_count;
    int rc = 0;
    for (; stage < end && rc == 0 && (rc = list_inputs(images, part, field, stage, err)) == 0;
         stage++) {
        const uint8_t *out = stage + 1 < end ? stage[1].input.memory : stl_batch_data(batch, field);
        struct stl_image_faults faults = {.lock = PTHREAD_MUTEX_INITIALIZER};
        const struct stl_image_work work = {stage, images->inputs, part->rows,
                                            (uintptr_t)out + part->first_row * stage->row_bytes,
                                            &faults};
        rc = stl_image_maker_run(&images->maker, work, images->stream, err);
        pthread_mutex_destroy(&faults.lock);
        batch->bad_images += faults.zeroed;
        if (faults.is_fatal && faults.cause.kind == STL_ERROR_VALUE)
            rc = describe_fault(
                images, part, field, &faults,
                rc == -EINVAL ? "; leave the row out, or give errors=\"zeros\"" : "", err);
        else if (rc == 0 && faults.zeroed && !first_bad->code)
            describe_fault(images, part, field, &faults, "", first_bad);
    }
    return rc;
}

int stl_image_fields_make(struct stl_image_fields *images, const struct stl_part *part,
                          stl_batch *batch, stl_error *first_bad, stl_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < images->config->field_count && rc == 0; i++)
        if (images->fields[i].stage_count)
            rc = make_field(images, part, i, batch, first_bad, err);
    return rc;
}
