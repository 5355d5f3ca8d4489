/* The gather thread's work on the fields that are image arrays.
 *
 * The rest of the loader sees only the innermost input of such a field. If that is dense, the
 * gather kernel writes it to a buffer of the first stage instead of the batch. If it is encoded, it
 * stays in host memory. The stages then make each part's rows, and the last writes them to the
 * batch. */
#ifndef STL_LOADER_IMAGE_FIELDS_H
#define STL_LOADER_IMAGE_FIELDS_H

#include "image/maker.h"
#include "loader/encoded_rows.h"

struct stl_image_field {
    size_t stage_count; /* 0 for a field that is no image array */
    struct stl_image_stage *stages;
    struct stl_encoded_rows encoded;
};

struct stl_image_fields {
    const struct stl_config *config;
    struct stl_image_maker maker;
    void *stream;
    struct stl_image_field *fields; /* of each field; NULL if none is an image array */
    struct stl_image_input *inputs;
    size_t input_capacity;
    bool may_read_joined_rows; /* nvJPEG may, until the stream has finished */
};

/* Sets up a zeroed struct. Clear it afterwards, on failure too. Both need the device entered. */
int stl_image_fields_init(struct stl_image_fields *images, const struct stl_config *config,
                          const struct stl_resources *resources, stl_error *err);
void stl_image_fields_clear(struct stl_image_fields *images);

/* Call this before the kernels of each part. */
int stl_image_fields_begin_part(struct stl_image_fields *images, const struct stl_part *part,
                                stl_error *err);

/* Where the kernels write the batch's first row of an image field's dense input. */
static inline uint64_t stl_image_field_input(const struct stl_image_fields *images, size_t field)
{
    return (uintptr_t)images->fields[field].stages->input.memory;
}

/* Makes the part's rows of each image field, after its kernels. Counts the bad images in the batch.
 * For the first of them, writes a warning to `*first_bad` if its code is 0. */
int stl_image_fields_make(struct stl_image_fields *images, const struct stl_part *part,
                          stl_batch *batch, stl_error *first_bad, stl_error *err);

/* Any thread may call this. Until the next reset, making images may fail with -ECANCELED. */
void stl_image_fields_cancel(struct stl_image_fields *images);

/* Forgets a batch that was not finished. */
void stl_image_fields_reset(struct stl_image_fields *images);

#endif
