/* A loader that has been left alone is far ahead, and would flatter a short run. So each run gets a
 * new loader, which also leaves the disk and the memory free between runs, and whatever that has
 * read ahead when the clock starts, it must have read ahead again before the clock stops. */
#include "run.h"

#include <math.h>
#include <time.h>

struct run {
    struct runner *runner;
    struct bench *bench;
    stl_batch *batch; /* in hand */
    uint64_t taken;   /* from this loader */
};

/* Moves a new loader on to data that the last run did not read. */
static int move_on(struct runner *runner, stl_error *err)
{
    if (runner->from_creation || !runner->runs)
        return 0;
    if (runner->bench->options->loader.shuffle == STL_SHUFFLE_NONE)
        return stl_loader_load_state(runner->loader, runner->position, err);
    return stl_loader_set_epoch(runner->loader, runner->runs, err);
}

static int start_loader(struct runner *runner)
{
    stl_error err;
    stl_loader_options options = runner->bench->options->loader;
    options.repeat = 1;
    options.deferred = 1;
    options.trace = runner->trace ? trace_loader_event : NULL;
    options.trace_context = runner->trace;
    if (bench_create_loader(runner->bench, &options, &runner->loader) < 0 ||
        checked(move_on(runner, &err), &err) < 0)
        return -1;
    return checked(stl_loader_start(runner->loader, &err), &err);
}

void runner_close(struct runner *runner)
{
    bench_destroy_loader(runner->bench, runner->loader);
    runner->loader = NULL;
}

/* On a GPU, a batch is handed out before it is filled. */
static int take_batch(struct run *run, bool wait)
{
    bench_release(run->bench, &run->batch);
    int rc = bench_next(run->bench, run->runner->loader, &run->batch);
    if (rc <= 0)
        return rc < 0 ? rc : FAIL("a repeating loader came to an end");
    run->taken++;
    return wait ? wait_until_filled(run->batch) : 0;
}

static int take_step(struct run *run)
{
    struct trace *trace = run->runner->trace;
    double begin = trace ? now() : 0;
    int rc = step_run(&run->bench->step);
    if (trace)
        trace_step(trace, run->taken - 1, begin, now());
    return rc;
}

static int wait_until_resident(struct run *run)
{
    stl_loader *loader = run->runner->loader;
    while (is_filling(loader)) {
        stl_loader_stats stats = stats_of(loader);
        progress("filling memory", (double)stats.resident_filled / (double)stats.resident_bytes);
        if (take_batch(run, true) < 0)
            return -1;
    }
    return 0;
}

/* The block shuffle delivers in bursts. Stops at the arrival of a window, which shows as a wait in
 * which much was read. A run that began in the middle of a window would be charged for all of the
 * last one. A consumer that never waits so long is as slow as the disk, and may begin anywhere. */
static int reach_window(struct run *run, double deadline)
{
    stl_loader_stats before = stats_of(run->runner->loader);
    while (now() < deadline) {
        if (take_batch(run, true) < 0)
            return -1;
        stl_loader_stats after = stats_of(run->runner->loader);
        if (after.bytes_read - before.bytes_read > after.memory_used / 16 ||
            after.bytes_delivered > 2 * after.memory_used)
            break;
        before = after;
    }
    return 0;
}

/* Takes batches as fast as they come, until the loader has used each of its buffers once. It cannot
 * get ahead meanwhile unless it would stay so. */
static int use_buffers(struct run *run, double longest)
{
    const struct bench *bench = run->bench;
    double start = now();
    if (bench_uses(bench, "blocks"))
        return reach_window(run, start + longest);
    uint64_t buffers = (uint64_t)bench->options->loader.prefetch + 6;
    while (now() < start + (run->taken < buffers ? longest : longest / 20))
        if (take_batch(run, true) < 0)
            return -1;
    return 0;
}

static int lead_in(struct run *run, bool with_step)
{
    double longest = fmin(run->bench->options->seconds, 1);
    if (bench_warms_cache(run->bench))
        return 0;
    if (wait_until_resident(run) < 0 || use_buffers(run, longest) < 0)
        return -1;
    /* A loop that starts with nothing in reserve stalls until it has enough to ride out the disk's
     * jitter. A training run pays that once, so no round should. */
    for (double end = now() + longest / 3; with_step && now() < end;)
        if (take_step(run) < 0 || take_batch(run, false) < 0)
            return -1;
    return wait_until_filled(run->batch);
}

/* Waits until the loader has read `bytes` in all, and returns when that was. Gives up on a loader
 * that has no more to read. */
static double wait_for_reads(stl_loader *loader, uint64_t bytes)
{
    double last_change = now();
    uint64_t seen = stats_of(loader).bytes_read;
    while (seen < bytes && now() - last_change < 0.05) {
        sleep_for(100e-6);
        uint64_t read = stats_of(loader).bytes_read;
        if (read != seen)
            last_change = now();
        seen = read;
    }
    return last_change;
}

static double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Starts with one batch in hand, and takes one more after each step. */
static int consume(struct run *run, const struct run_plan *plan, double start,
                   struct run_totals *totals)
{
    while (totals->batches < plan->batches) {
        double elapsed = now() - start;
        if (totals->batches && elapsed >= plan->seconds)
            break;
        progress(plan->activity,
                 fmax(elapsed / plan->seconds, (double)totals->batches / (double)plan->batches));
        if ((plan->with_step && take_step(run) < 0) || take_batch(run, !plan->with_step) < 0)
            return -1;
        totals->batches++;
        totals->rows += stl_batch_rows(run->batch);
    }
    return wait_until_filled(run->batch);
}

static int time_from_creation(struct run *run, const struct run_plan *plan, double start,
                              double cpu_start, struct run_totals *totals)
{
    totals->batches = 1;
    totals->rows = stl_batch_rows(run->batch);
    if (consume(run, plan, start, totals) < 0 || (plan->with_step && take_step(run) < 0))
        return -1;
    totals->seconds = now() - start;
    totals->cpu_seconds = cpu_seconds() - cpu_start;
    stl_loader_stats stats = stats_of(run->runner->loader);
    totals->bytes_read = stats.bytes_read;
    totals->read_requests = stats.read_requests;
    return 0;
}

static int time_steady(struct run *run, const struct run_plan *plan, struct run_totals *totals)
{
    const struct bench *bench = run->bench;
    stl_loader *loader = run->runner->loader;
    if (lead_in(run, plan->with_step) < 0)
        return -1;

    stl_loader_stats before = stats_of(loader);
    double cpu_start = cpu_seconds(), start = now();
    if (consume(run, plan, start, totals) < 0)
        return -1;
    /* Rows that were read before the clock started are paid for by as many read ahead now. */
    double delivered = (double)totals->rows * (double)bench->dataset.row_bytes;
    uint64_t owed =
        bench_from_memory(bench) ? 0 : (uint64_t)(delivered * fmax(plan->amplification, 1));
    totals->seconds = wait_for_reads(loader, before.bytes_read + owed) - start;
    totals->cpu_seconds = cpu_seconds() - cpu_start;
    stl_loader_stats after = stats_of(loader);
    totals->bytes_read = after.bytes_read - before.bytes_read;
    totals->read_requests = after.read_requests - before.read_requests;
    return 0;
}

/* The loader reports a gather when it reuses that memory, which takes more batches. */
static int flush_trace(struct run *run)
{
    enum { MOST_BATCHES = 256 };
    double deadline = now() + 0.1;
    for (int i = 0; i < MOST_BATCHES && now() < deadline; i++)
        if (take_batch(run, true) < 0)
            return -1;
    return 0;
}

int runner_run(struct runner *runner, const struct run_plan *plan, struct run_totals *totals)
{
    struct bench *bench = runner->bench;
    struct run run = {.runner = runner, .bench = bench};
    stl_error err;
    *totals = (struct run_totals){0};
    progress(plan->activity, 0);
    if (bench_cool(bench) < 0)
        return -1;

    double cpu_start = cpu_seconds(), start = now();
    int rc = runner->loader ? 0 : start_loader(runner);
    if (rc == 0)
        rc = take_batch(&run, true);
    if (!runner->runs++)
        runner->first_batch_seconds = now() - start;
    if (rc == 0)
        rc = runner->from_creation ? time_from_creation(&run, plan, start, cpu_start, totals)
                                   : time_steady(&run, plan, totals);
    if (rc == 0 && runner->trace)
        rc = flush_trace(&run);
    bench_release(bench, &run.batch);
    if (rc == 0)
        rc = checked(
            stl_loader_save_state(runner->loader, runner->position, sizeof runner->position, &err),
            &err);
    if (runner->from_creation || !bench_uses(bench, "resident"))
        runner_close(runner);
    return rc < 0 ? -1 : 0;
}
