/* What a loader sets up when it starts, and shares among its threads. It is constant from then on,
 * except that the reader thread opens and closes the descriptors in `files`. */
#ifndef STL_LOADER_RESOURCES_H
#define STL_LOADER_RESOURCES_H

#include "batch/pool.h"
#include "gather/program.h"
#include "loader/budget.h"
#include "loader/config.h"
#include "storage/io_choice.h"

struct stl_resources {
    struct stl_files files;
    struct stl_io_choice io;
    struct stl_device *device;
    uint64_t gpu_memory; /* that caches may use */
    struct stl_budget budget;
    struct stl_shared_tracks shared;
    struct stl_compiled *programs; /* numbered as config.h says */
    void *streams[STL_STREAMS];
    uint8_t *sort_memory; /* on the GPU, for each stream; NULL if it is not wanted or was refused */
    struct stl_batch_pool *pool;
};

/* Lists the files of a new loader. Clear the resources afterwards, on failure too. */
int stl_resources_init(struct stl_resources *resources, struct stl_config *config, stl_error *err);
void stl_resources_clear(struct stl_resources *resources);

/* Refuses a memory budget that cannot work, without touching the device or the files. */
int stl_resources_check_budget(struct stl_resources *resources, struct stl_config *config,
                               const struct stl_sampler *sampler, stl_error *err);

/* Opens the device, chooses how to read, divides the budget, and makes the streams, programs and
 * batch pool. */
int stl_resources_acquire(struct stl_resources *resources, struct stl_config *config,
                          const struct stl_sampler *sampler, stl_error *err);

/* These undo stl_resources_acquire, however far it got, except for the engine in `io`. Make the
 * first call inside the device, and then the second outside it. */
void stl_resources_free_on_device(struct stl_resources *resources, const struct stl_config *config);
void stl_resources_release(struct stl_resources *resources);

#endif
