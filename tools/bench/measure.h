/* Which runs are made, and in what order. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "ceiling.h"
#include "overlap.h"
#include "run.h"

/* A disk's speed drifts from second to second, so runs that are compared take turns. But each
 * run's ends are uncertain by a batch or two, so more time makes rounds longer, not more. */
#define MAX_ROUNDS 5

struct measurements {
    unsigned rounds;
    bool from_creation;
    double first_batch_seconds;
    struct run_totals load; /* loading alone, over all rounds */
    struct ceiling ceiling;
    struct ceiling sweep_ceiling; /* sequential reads, where the strategy is a sweep */
    struct overlap pipeline;      /* the sum of its rounds */
    struct overlap pipeline_rounds[MAX_ROUNDS];
    struct overlap serial;
};

int measure(struct bench *bench, struct measurements *measured);

/* Records a short run of its own, so that tracing costs the figures nothing. */
int measure_trace(struct bench *bench, const struct measurements *measured, struct trace *trace);

static inline double rows_per_second(const struct measurements *measured)
{
    return (double)measured->load.rows / measured->load.seconds;
}

#endif
