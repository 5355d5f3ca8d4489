/* The gather thread. It launches the kernels that copy staged parts into batches, and queues each
 * batch for the consumer once its last kernel is launched. */
#ifndef STL_LOADER_GATHERER_H
#define STL_LOADER_GATHERER_H

#include "loader/image_fields.h"
#include "loader/pipeline.h"

struct stl_gatherer {
    const struct stl_config *config;
    const struct stl_resources *resources;
    struct stl_pipeline *pipeline;
    struct stl_batch_list filling; /* taken from the pool, and not yet queued for the consumer */
    struct stl_image_fields images;
};

/* The thread's work, inside the device. Returns when the pipeline stops or fails. */
int stl_gatherer_run(struct stl_gatherer *gatherer, stl_error *err);

/* Gives unfinished batches back to the pool, once the thread has ended and its streams are idle. */
void stl_gatherer_drop_batches(struct stl_gatherer *gatherer);

/* Destroys the events that the thread has made, inside the device. */
void stl_gatherer_destroy_events(struct stl_gatherer *gatherer);

#endif
