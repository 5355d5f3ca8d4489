/* Collects the jobs of kernels/spans.h into as few launches as possible. */
#ifndef STL_GATHER_SPAN_LAUNCHER_H
#define STL_GATHER_SPAN_LAUNCHER_H

#include "gather/program.h"

struct stl_span_launcher {
    struct stl_device *device;
    void *stream;
    uint32_t batches; /* in this launch; together they get the blocks of one */
    struct stl_span_launch launch;
    uint32_t blocks; /* the most that any of the jobs has */
};

/* Adds a job, and sets its blocks. `moves_on_gpu` counts those that need nothing from host memory.
 * If the launch is full, it is first sent off. */
int stl_span_launcher_add(struct stl_span_launcher *launcher, struct stl_span_job job,
                          uint64_t moves_on_gpu, stl_error *err);

/* Launches the jobs that have been added. */
int stl_span_launcher_flush(struct stl_span_launcher *launcher, stl_error *err);

#endif
