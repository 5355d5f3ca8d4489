/* The maker runs the stages of a loader's image fields, round by round. It owns the decoders and
 * the working memory. Use it inside the device, from one thread at a time, and always with the same
 * stream. */
#ifndef STL_IMAGE_MAKER_H
#define STL_IMAGE_MAKER_H

#include "base/thread_pool.h"
#include "image/nvjpeg.h"
#include "image/stage.h"

/* The memory of one round on a GPU. The host prepares one round while the GPU works on the last. */
struct stl_workspace {
    struct stl_scratch block;
    uint8_t *staging; /* pinned */
    uint64_t staging_bytes;
    void *finished; /* an event, recorded after the round's work */
    /* Whether the block is all zeros by that event. nvJPEG may skip a damaged image in silence,
     * which must not show an earlier one. It does not wait for the stream, so zeroing just before
     * its call would race with it. */
    bool is_zeroed;
};

struct stl_image_maker {
    struct stl_device *device;
    uint64_t most_staged_bytes; /* in a round of several rows */
    struct stl_nvjpeg *nvjpeg;  /* NULL if the CPU decodes all images */
    stl_error nvjpeg_refusal;   /* its code is 0 unless nvJPEG was wanted, and is not there */

    struct stl_thread_pool *threads; /* started when they are first needed */
    struct stl_workspace workspaces[STL_NVJPEG_SLOTS];
    size_t turn; /* the workspace that was used last */

    /* Any thread may set this. Work that needs the threads then ends early, with -ECANCELED. */
    _Atomic bool is_cancelled;

    /* Any thread may read these. nvJPEG's own memory is not included. */
    _Atomic uint64_t device_bytes;
    _Atomic uint64_t pinned_bytes;
    _Atomic uint64_t images_by_nvjpeg;
    _Atomic uint64_t images_by_cpu;
};

/* Readies a zeroed maker. `host_bytes` is its budget of pinned memory. Clear it afterwards, on
 * failure too, once its stream has finished. */
int stl_image_maker_init(struct stl_image_maker *maker, struct stl_device *device,
                         stl_decoder decoder, uint64_t host_bytes, stl_error *err);
void stl_image_maker_clear(struct stl_image_maker *maker);

/* Gives stage->input room for `rows` rows. It keeps its contents unless it grows. */
int stl_image_maker_reserve_input(struct stl_image_maker *maker, struct stl_image_stage *stage,
                                  uint64_t rows, stl_error *err);

/* Some rows for a stage to make. */
struct stl_image_work {
    const struct stl_image_stage *stage;
    const struct stl_image_input *inputs; /* encoded ones must stay until the stream has finished */
    size_t count;
    uint64_t out;
    struct stl_image_faults *faults;
};

/* Decodes what the CPU must, and queues the rest of the work on `stream`. If it fails for one
 * input, the faults say which. */
int stl_image_maker_run(struct stl_image_maker *maker, struct stl_image_work work, void *stream,
                        stl_error *err);

#endif
