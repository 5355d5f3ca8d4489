#include "measure.h"

#include "serial.h"

#define ROUND_SECONDS 1.0
#define TRACE_SECONDS 0.5

static int open_ceilings(struct bench *bench, struct measurements *measured)
{
    const struct options *options = bench->options;
    if (bench_from_memory(bench)) {
        ceiling_open_memory(&measured->ceiling, bench->gpu);
        return 0;
    }
    /* A loader that draws on a warm page cache is not bound by the disk. */
    bool direct = options->cold || bench->choice.direct_files;
    double seconds = fmin(options->seconds / 30, 0.2);
    enum ceiling_kind kind =
        options->loader.shuffle == STL_SHUFFLE_FULL ? CEILING_RANDOM : CEILING_SEQUENTIAL;
    int rc = ceiling_open_files(&measured->ceiling, &bench->dataset, kind, direct, options->cold,
                                seconds);
    if (rc == 0 && bench_uses(bench, "sweep"))
        rc = ceiling_open_files(&measured->sweep_ceiling, &bench->dataset, CEILING_SEQUENTIAL,
                                direct, options->cold, seconds);
    return rc;
}

static int sample_ceilings(struct measurements *measured, double seconds)
{
    progress("the ceiling", (double)measured->ceiling.samples / (measured->rounds + 1));
    seconds = fmin(seconds, ROUND_SECONDS);
    int rc = ceiling_sample(&measured->ceiling, seconds);
    if (rc == 0 && measured->sweep_ceiling.kind == CEILING_SEQUENTIAL)
        rc = ceiling_sample(&measured->sweep_ceiling, seconds / 2);
    return rc;
}

static struct run_plan plan_load(const struct bench *bench, double seconds)
{
    const struct options *options = bench->options;
    struct run_plan plan = {.activity = "loading alone", .batches = UINT64_MAX, .seconds = seconds};
    if (options->epochs) {
        plan.seconds = INFINITY;
        if (__builtin_mul_overflow(options->epochs, bench->epoch_batches, &plan.batches))
            plan.batches = UINT64_MAX;
    } else if (bench_warms_cache(bench)) {
        /* A second epoch would come from the page cache. */
        plan.batches = MAX(bench->epoch_batches - 1, 1);
    }
    return plan;
}

static void add_totals(struct run_totals *sum, const struct run_totals *run)
{
    sum->seconds += run->seconds;
    sum->cpu_seconds += run->cpu_seconds;
    sum->batches += run->batches;
    sum->rows += run->rows;
    sum->bytes_read += run->bytes_read;
    sum->read_requests += run->read_requests;
}

/* Adds the joint run and the steps alone to a run of loading alone. */
static int time_overlap(struct runner *runner, struct run_totals load, double seconds,
                        struct overlap *runs)
{
    struct bench *bench = runner->bench;
    double step = bench->options->step_seconds;
    if (step == STEP_AUTO)
        step = load.seconds / (double)load.batches;
    if (step_set_length(&bench->step, step) < 0)
        return -1;

    struct run_plan plan = {.activity = "loading alone",
                            .batches = load.batches,
                            .seconds = INFINITY,
                            .amplification = read_amplification(bench, &load)};
    /* As many long steps as there were quick loads would take far more than the time given. */
    double affordable = ceil(seconds / fmax(step, bench->step.overhead));
    if (!bench->options->epochs && (double)load.batches > 2 * affordable) {
        plan.batches = (uint64_t)affordable;
        if (runner_run(runner, &plan, &load) < 0)
            return -1;
    }
    plan.activity = "loading beside the step";
    plan.with_step = true;
    struct run_totals both;
    double compute;
    if (runner_run(runner, &plan, &both) < 0 || step_time(&bench->step, plan.batches, &compute) < 0)
        return -1;
    *runs = (struct overlap){plan.batches, load.seconds, compute, both.seconds};
    return 0;
}

static int run_rounds(struct runner *runner, struct measurements *measured)
{
    struct bench *bench = runner->bench;
    double seconds = bench->options->seconds / measured->rounds;
    const struct run_plan plan = plan_load(bench, seconds);
    for (unsigned round = 0; round < measured->rounds; round++) {
        struct run_totals load;
        if (sample_ceilings(measured, seconds) < 0 || runner_run(runner, &plan, &load) < 0)
            return -1;
        add_totals(&measured->load, &load);
        if (round + 1 == measured->rounds && sample_ceilings(measured, seconds) < 0)
            return -1;
        struct overlap *runs = &measured->pipeline_rounds[round];
        if (bench->options->step_seconds != 0 && time_overlap(runner, load, seconds, runs) < 0)
            return -1;
        overlap_add(&measured->pipeline, runs);
    }
    return 0;
}

int measure(struct bench *bench, struct measurements *measured)
{
    const struct options *options = bench->options;
    /* A sweep delivers in bursts that are a pass over the file apart: no short run is steady. */
    measured->from_creation = options->epochs || bench_uses(bench, "sweep");
    measured->rounds = 1;
    if (!measured->from_creation)
        measured->rounds = (unsigned)fmin(ceil(options->seconds / ROUND_SECONDS), MAX_ROUNDS);

    struct runner runner = {.bench = bench, .from_creation = measured->from_creation};
    int rc = open_ceilings(bench, measured);
    if (rc == 0)
        rc = run_rounds(&runner, measured);
    measured->first_batch_seconds = runner.first_batch_seconds;
    runner_close(&runner);
    ceiling_close(&measured->ceiling);
    ceiling_close(&measured->sweep_ceiling);
    if (rc == 0 && options->step_seconds != 0)
        rc = serial_measure(bench, 2 * options->seconds, &measured->serial);
    return rc;
}

int measure_trace(struct bench *bench, const struct measurements *measured, struct trace *trace)
{
    struct runner runner = {
        .bench = bench, .from_creation = bench_uses(bench, "sweep"), .trace = trace};
    const struct run_plan plan = {.activity = "tracing",
                                  .batches = 1000,
                                  .seconds = fmin(bench->options->seconds, TRACE_SECONDS),
                                  .with_step = measured->pipeline.batches != 0};
    struct run_totals totals;
    int rc = runner_run(&runner, &plan, &totals);
    runner_close(&runner);
    return rc;
}
