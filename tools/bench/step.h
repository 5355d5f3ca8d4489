/* The stand-in for a training step: a kernel that fills the GPU or, without one, a sleep. The sleep
 * leaves the cores to the loader, as waiting for an accelerator would. */
#ifndef BENCH_STEP_H
#define BENCH_STEP_H

#include "gpu.h"

struct step {
    struct gpu *gpu;
    uint64_t work;       /* multiply-adds, or nanoseconds of sleep */
    double overhead;     /* seconds that a step of no work takes */
    double work_seconds; /* and that each unit of work adds */
};

int step_calibrate(struct step *step, struct gpu *gpu);

/* Makes a step last this long, or as little more as it can. */
int step_set_length(struct step *step, double seconds);

int step_run(const struct step *step);

/* Times `count` steps alone. */
int step_time(const struct step *step, uint64_t count, double *seconds);

#endif
