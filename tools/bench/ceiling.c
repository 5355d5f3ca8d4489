#include "ceiling.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

void ceiling_open_memory(struct ceiling *ceiling, struct gpu *gpu)
{
    ceiling->kind = gpu ? CEILING_LINK : CEILING_MEMCPY;
    ceiling->gpu = gpu;
    snprintf(ceiling->method, sizeof ceiling->method, "%s",
             gpu ? "copies from pinned memory to the GPU" : "memcpy on one core");
}

struct trial {
    struct reader_setting setting;
    double rate;
};

enum { MAX_TRIALS = 8, FINALISTS = 3 };

static size_t list_trials(const struct reader *reader, struct trial *trials)
{
    uint64_t row = MIN(reader->dataset->row_bytes, MIB);
    unsigned cores = MIN(usable_cores(), 16);
    const struct reader_setting random[MAX_TRIALS] = {
        {1, 16, row},    {1, 64, row}, {1, 128, row}, {1, 512, row}, {MIN(cores, 4), 128, row},
        {cores, 0, row}, {64, 0, row}};
    const struct reader_setting sequential[MAX_TRIALS] = {
        {1, 16, 256 * KIB}, {1, 64, 256 * KIB}, {1, 128, 256 * KIB}, {1, 8, MIB},
        {1, 32, MIB},       {cores, 0, MIB},    {32, 0, MIB}};

    bool has_io_uring = reader_has_io_uring();
    size_t count = 0;
    for (const struct reader_setting *s = reader->random ? random : sequential; s->threads; s++) {
        if (s->depth && !has_io_uring)
            continue;
        unsigned slots = (unsigned)(READER_BUFFER_BYTES / reader_slot_bytes(reader, s->read_bytes));
        unsigned threads = MIN(s->threads, slots);
        trials[count++].setting =
            (struct reader_setting){threads, MIN(s->depth, slots / threads), s->read_bytes};
    }
    return count;
}

/* Times the trials once more, and sorts them by their total, best first. */
static int run_trials(struct reader *reader, struct trial *trials, size_t count, double seconds)
{
    for (size_t i = 0; i < count; i++) {
        progress("finding the best queue depth", (double)i / (double)count);
        struct trial trial = trials[i];
        double rate;
        if (reader_time(reader, &trial.setting, seconds, &rate) < 0)
            return -1;
        trial.rate += rate;
        size_t place = i;
        for (; place && trials[place - 1].rate < trial.rate; place--)
            trials[place] = trials[place - 1];
        trials[place] = trial;
    }
    return 0;
}

int ceiling_open_files(struct ceiling *ceiling, const struct dataset *dataset,
                       enum ceiling_kind kind, bool direct, bool cold, double seconds)
{
    struct reader *reader = &ceiling->reader;
    ceiling->kind = kind;
    if (reader_open(reader, dataset, kind == CEILING_RANDOM, direct, cold) < 0)
        return -1;
    /* The trials only choose: the best of several noisy figures would be too high to report. */
    struct trial trials[MAX_TRIALS] = {0};
    size_t count = list_trials(reader, trials);
    if (run_trials(reader, trials, count, seconds) < 0 ||
        run_trials(reader, trials, MIN(count, FINALISTS), 2 * seconds) < 0)
        return -1;

    const struct reader_setting *best = &trials[0].setting;
    ceiling->setting = *best;
    snprintf(ceiling->method, sizeof ceiling->method, "%s %s reads of %s, %u in flight (%s)",
             reader->random ? "random" : "sequential", reader->direct ? "direct" : "buffered",
             SIZE(best->read_bytes), best->threads * MAX(best->depth, 1),
             best->depth ? "io_uring" : "pread");
    return 0;
}

void ceiling_close(struct ceiling *ceiling)
{
    reader_close(&ceiling->reader);
}

static int time_memcpy(double seconds, double *bytes_per_s)
{
    const size_t bytes = READER_BUFFER_BYTES / 2;
    uint8_t *buffer = buffer_allocate(2 * bytes);
    if (!buffer)
        return -1;
    double start = now(), copied = 0;
    do {
        memcpy(buffer + bytes, buffer, bytes);
        copied += (double)bytes;
    } while (now() - start < seconds);
    *bytes_per_s = copied / (now() - start);
    buffer_free(buffer, 2 * bytes);
    return 0;
}

int ceiling_sample(struct ceiling *ceiling, double seconds)
{
    double rate = 0;
    int rc;
    if (ceiling->kind == CEILING_LINK)
        rc = gpu_time_link(ceiling->gpu, seconds, &rate);
    else if (ceiling->kind == CEILING_MEMCPY)
        rc = time_memcpy(seconds, &rate);
    else
        rc = reader_time(&ceiling->reader, &ceiling->setting, seconds, &rate);
    ceiling->rate_sum += rate;
    ceiling->samples++;
    return rc;
}

double ceiling_rate(const struct ceiling *ceiling)
{
    return ceiling->samples ? ceiling->rate_sum / ceiling->samples : NAN;
}
