/* One timed run of the loader, alone or beside the step. */
#ifndef BENCH_RUN_H
#define BENCH_RUN_H

#include "bench.h"
#include "trace.h"

/* Carries on from one run to the next. */
struct runner {
    struct bench *bench;
    bool from_creation;  /* time the loader's start too, not its steady state */
    struct trace *trace; /* or NULL */
    stl_loader *loader;  /* between runs, only a resident one lives */
    uint64_t runs;
    char position[STL_STATE_BYTES];
    double first_batch_seconds; /* of the first run */
};

/* A run ends at whichever limit comes first. */
struct run_plan {
    const char *activity;
    uint64_t batches;
    double seconds;
    bool with_step;
    double amplification; /* bytes read for each one delivered, where an earlier run has shown it */
};

struct run_totals {
    double seconds;
    double cpu_seconds;
    uint64_t batches;
    uint64_t rows;
    uint64_t bytes_read;
    uint64_t read_requests;
};

static inline double read_amplification(const struct bench *bench, const struct run_totals *totals)
{
    return (double)totals->bytes_read / (double)totals->rows / (double)bench->dataset.row_bytes;
}

int runner_run(struct runner *runner, const struct run_plan *plan, struct run_totals *totals);
void runner_close(struct runner *runner);

#endif
