/* One batch in flight loads more slowly than a full queue. The control therefore times its own
 * loading alone: against the pipeline's, that slowness would pass for negative overlap. */
#include "serial.h"

#include <stdlib.h>

struct control {
    struct bench *bench;
    stl_loader *loader;
    int64_t *ids;
    uint64_t count;
    uint64_t random;
    uint64_t next_row;
};

/* Scattered rows for the full shuffle. The other orders read large pieces, as a range does. */
static void choose_ids(struct control *control)
{
    bool scattered = control->bench->options->loader.shuffle == STL_SHUFFLE_FULL;
    for (uint64_t i = 0; i < control->count; i++) {
        uint64_t row = scattered ? next_random(&control->random) : control->next_row++;
        control->ids[i] = (int64_t)(row % control->bench->dataset.rows);
    }
}

static int load_batch(struct control *control, bool with_step)
{
    struct bench *bench = control->bench;
    stl_error err;
    stl_batch *batch;
    stl_buffer ids = {
        .size = sizeof ids, .dtype = STL_INT64, .data = control->ids, .count = control->count};
    choose_ids(control);
    if (checked(stl_loader_submit(control->loader, &ids, STL_NO_STREAM, &err), &err) < 0 ||
        bench_next(bench, control->loader, &batch) <= 0)
        return -1;
    int rc = wait_until_filled(batch);
    if (rc == 0 && with_step)
        rc = step_run(&bench->step);
    bench_release(bench, &batch);
    return rc;
}

static int time_batches(struct control *control, uint64_t count, bool with_step, double *total)
{
    double start = now();
    for (uint64_t i = 0; i < count; i++)
        if (load_batch(control, with_step) < 0)
            return -1;
    *total += now() - start;
    return 0;
}

/* With no queue to drain, the three runs can take turns every few batches. A
 * pair of loads alone then follows as much idle time as a pair with steps holds, so a disk that
 * saves up credit favours neither. */
static int take_turns(struct control *control, double seconds, struct overlap *runs)
{
    enum { TURN_BATCHES = 2 };
    double warm_up = 0;
    do {
        if (time_batches(control, TURN_BATCHES, false, &warm_up) < 0)
            return -1;
    } while (warm_up < seconds / 20 || is_filling(control->loader));

    double start = now();
    do {
        progress("the serial control", (now() - start) / seconds);
        if (time_batches(control, TURN_BATCHES, false, &runs->load) < 0 ||
            time_batches(control, TURN_BATCHES, true, &runs->both) < 0)
            return -1;
        double steps_start = now();
        for (int i = 0; i < TURN_BATCHES; i++)
            if (step_run(&control->bench->step) < 0)
                return -1;
        runs->compute += now() - steps_start;
        runs->batches += TURN_BATCHES;
    } while (now() - start < seconds);
    return 0;
}

int serial_measure(struct bench *bench, double seconds, struct overlap *runs)
{
    const stl_loader_options *given = &bench->options->loader;
    const stl_loader_options options = {.size = sizeof options,
                                        .memory = given->memory,
                                        .io = given->io,
                                        .device = given->device,
                                        .device_number = given->device_number};
    struct control control = {.bench = bench,
                              .count = MIN(given->batch_size, bench->dataset.rows),
                              .random = given->seed};
    control.ids = calloc(control.count, sizeof *control.ids);
    int rc = control.ids ? bench_cool(bench) : FAIL("out of memory");
    if (rc == 0)
        rc = bench_create_loader(bench, &options, &control.loader);
    if (rc == 0) {
        rc = take_turns(&control, seconds, runs);
        stl_loader_destroy(control.loader);
    }
    free(control.ids);
    return rc;
}
