/* A stage does the work of one image array: it decodes rows, runs their passes, and applies the
 * views. A field has one stage for each of the image arrays that are nested in it. */
#ifndef STL_IMAGE_STAGE_H
#define STL_IMAGE_STAGE_H

#include "gather/program.h"
#include "image/geometry.h"

struct stl_image_stage {
    const struct stl_image *image;
    struct stl_passes passes;
    uint64_t planes;
    stl_dtype dtype;        /* of the pictures */
    uint64_t picture_bytes; /* of one row before the views */
    uint64_t row_bytes;     /* and after them */

    /* The pictures are made with their planes interleaved, since the views put the channels last.
     */
    bool interleaves;
    struct stl_compiled views; /* its program is NULL if the pictures are the rows */

    /* For an input that is dense: a batch of its rows, on the device. */
    uint64_t input_row_bytes;
    struct stl_scratch input;
};

/* Describes the stage of an image array whose size is fixed, and compiles its views. Clear it
 * afterwards, on failure too. Both calls need the device entered. */
int stl_image_stage_init(struct stl_image_stage *stage, const stl_array *array,
                         struct stl_device *device, void *stream, stl_error *err);
void stl_image_stage_clear(struct stl_image_stage *stage, struct stl_device *device);

/* One row for a stage to work on. */
struct stl_image_input {
    const uint8_t *data; /* an encoded image in host memory, or a dense row on the device */
    size_t bytes;        /* of an encoded image */
    uint64_t key;        /* its source of random numbers */
};

/* What went wrong with some inputs. Several threads may add to it. */
struct stl_image_faults {
    pthread_mutex_t lock;
    uint64_t zeroed; /* bad images that have become zeros */
    bool is_fatal;   /* there was a fault of another kind */
    /* The first input with a fatal fault or, if none has one, with any; and that fault. */
    const struct stl_image_input *input;
    stl_error cause;
};

/* Notes the fault of an input. Returns 0 if its row becomes zeros, and else the fault's code. */
int stl_image_stage_note_fault(const struct stl_image_stage *stage, struct stl_image_faults *faults,
                               const struct stl_image_input *input, const stl_error *cause);

#endif
