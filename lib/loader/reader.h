/* The reader thread. It plans parts, keeps the disk busy with their reads and the caches' own, and
 * hands each part to the gather thread once its rows are in memory. */
#ifndef STL_LOADER_READER_H
#define STL_LOADER_READER_H

#include "loader/planner.h"
#include "loader/trace.h"

/* Other threads read only the atomic counters in the queue and the caches. */
struct stl_reader {
    const struct stl_config *config;
    const struct stl_resources *resources;
    struct stl_pipeline *pipeline;

    struct stl_read_queue queue;
    struct stl_ring ring;
    bool ring_is_registered;   /* with io_uring, which makes reads into it cheaper */
    struct stl_cache **caches; /* of each track: the first to ask, or NULL */
    struct stl_planner planner;
    struct stl_trace_clock clock;

    uint64_t planned; /* parts, as are the next two */
    uint64_t staged;
    uint64_t retired;
};

/* Makes the ring and the caches. Clear the reader afterwards, on failure too. Both calls are made
 * inside the device, while the thread is not running. */
int stl_reader_init(struct stl_reader *reader, struct stl_pipeline *pipeline,
                    struct stl_sampler *sampler, stl_error *err);
void stl_reader_clear(struct stl_reader *reader);

/* The thread's work, inside the device. Returns when the pipeline stops or fails, and no read is in
 * flight any more. */
int stl_reader_run(struct stl_reader *reader, stl_error *err);

#endif
