#include "step.h"

#include <math.h>
#include <sys/prctl.h>

int step_run(const struct step *step)
{
    if (step->gpu)
        return gpu_step(step->gpu, step->work);
    sleep_for((double)step->work * 1e-9);
    return 0;
}

int step_time(const struct step *step, uint64_t count, double *seconds)
{
    double start = now();
    for (uint64_t i = 0; i < count; i++) {
        progress("the step alone", (double)i / (double)count);
        if (step_run(step) < 0)
            return -1;
    }
    *seconds = now() - start;
    return 0;
}

/* The shortest of some steps: interruptions only ever add time. */
static int time_shortest(const struct step *step, unsigned count, double *shortest)
{
    *shortest = INFINITY;
    for (unsigned i = 0; i < count; i++) {
        double start = now();
        if (step_run(step) < 0)
            return -1;
        *shortest = fmin(*shortest, now() - start);
    }
    return 0;
}

int step_calibrate(struct step *step, struct gpu *gpu)
{
    *step = (struct step){.gpu = gpu, .work = 1, .work_seconds = 1e-9};
    if (!gpu)
        prctl(PR_SET_TIMERSLACK, 1UL); /* the default would add 50 microseconds to each sleep */
    if (time_shortest(step, 16, &step->overhead) < 0)
        return -1;
    if (!gpu)
        return 0;

    double seconds = 0;
    while (seconds < step->overhead + 0.005 && step->work < UINT32_MAX) {
        step->work *= 2;
        if (time_shortest(step, 2, &seconds) < 0)
            return -1;
    }
    /* Long enough for the GPU's clock to rise. */
    if (time_shortest(step, 12, &seconds) < 0)
        return -1;
    step->work_seconds = fmax(seconds - step->overhead, seconds / 2) / (double)step->work;
    return 0;
}

static void add_seconds(struct step *step, double seconds)
{
    step->work = (uint64_t)fmax((double)step->work + seconds / step->work_seconds, 1);
}

int step_set_length(struct step *step, double seconds)
{
    step->work = 0;
    add_seconds(step, seconds - step->overhead);
    if (seconds > 0.05)
        return 0;
    /* The overhead matters to a short step, and varies with its length. */
    double taken;
    if (time_shortest(step, seconds > 0.002 ? 2 : 8, &taken) < 0)
        return -1;
    add_seconds(step, fmax(seconds - taken, -seconds / 2));
    return 0;
}
