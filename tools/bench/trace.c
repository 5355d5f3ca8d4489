#include "trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum stage { STAGE_READ, STAGE_GATHER, STAGE_STEP, STAGES };
static const char *const stage_names[STAGES] = {"read", "gather", "step"};

enum { KEPT_SPANS = 16384, TIMELINE_COLUMNS = 64, TIMELINE_BATCHES = 16, MAX_LANES = 256 };

struct span {
    double begin, end;
    uint64_t batch;
    uint64_t bytes;
};

/* The latest spans of each stage. The step's are the main thread's; the others are written by the
 * loader, one call at a time. */
struct trace {
    struct span spans[STAGES][KEPT_SPANS];
    uint64_t recorded[STAGES];
};

struct trace *trace_create(void)
{
    struct trace *trace = calloc(1, sizeof *trace);
    if (!trace)
        complain("out of memory");
    return trace;
}

void trace_destroy(struct trace *trace)
{
    free(trace);
}

static void record(struct trace *trace, enum stage stage, struct span span)
{
    trace->spans[stage][trace->recorded[stage]++ % KEPT_SPANS] = span;
}

void trace_loader_event(void *context, const stl_trace_event *event)
{
    if (event->stage == STL_TRACE_READ || event->stage == STL_TRACE_GATHER)
        record(context, event->stage == STL_TRACE_READ ? STAGE_READ : STAGE_GATHER,
               (struct span){(double)event->begin_ns * 1e-9, (double)event->end_ns * 1e-9,
                             event->batch, event->bytes});
}

void trace_step(struct trace *trace, uint64_t batch, double begin, double end)
{
    record(trace, STAGE_STEP, (struct span){begin, end, batch, 0});
}

static size_t span_count(const struct trace *trace, enum stage stage)
{
    return MIN(trace->recorded[stage], KEPT_SPANS);
}

/* Index 0 is the oldest that was kept. */
static const struct span *span_at(const struct trace *trace, enum stage stage, size_t index)
{
    uint64_t dropped = trace->recorded[stage] - span_count(trace, stage);
    return &trace->spans[stage][(dropped + index) % KEPT_SPANS];
}

static void print_stage(const struct trace *trace, enum stage stage, double begin, double end)
{
    char line[TIMELINE_COLUMNS + 1] = {0};
    memset(line, '.', TIMELINE_COLUMNS);
    double scale = TIMELINE_COLUMNS / (end - begin);
    /* Newest first: where batches overlap, the one that is due next shows. */
    for (size_t i = span_count(trace, stage); i-- > 0;) {
        const struct span *span = span_at(trace, stage, i);
        if (span->end <= begin || span->begin >= end)
            continue;
        int first = (int)fmax((span->begin - begin) * scale, 0);
        int last = (int)fmin((span->end - begin) * scale, TIMELINE_COLUMNS - 1);
        for (int column = first; column <= last; column++)
            line[column] = "0123456789#"[span->batch == UINT64_MAX ? 10 : span->batch % 10];
    }
    printf("  %-8s %s\n", stage_names[stage], line);
}

void trace_print_timeline(const struct trace *trace)
{
    enum stage last = trace->recorded[STAGE_STEP] ? STAGE_STEP : STAGE_GATHER;
    size_t count = span_count(trace, last);
    if (!count)
        return;
    double begin = span_at(trace, last, count - MIN(count, TIMELINE_BATCHES))->begin;
    double end = span_at(trace, last, count - 1)->end;
    if (end <= begin)
        return;
    printf("\nTimeline of %.3g ms (a batch's last digit; # is a read for many batches)\n",
           (end - begin) * 1e3);
    for (enum stage stage = STAGE_READ; stage <= last; stage++)
        print_stage(trace, stage, begin, end);
}

/* Spans on one track must not overlap, so each takes the first lane that is free. */
static void write_stage(const struct trace *trace, enum stage stage, double origin, FILE *out)
{
    double free_from[MAX_LANES];
    int lanes = 0;
    for (size_t i = 0; i < span_count(trace, stage); i++) {
        const struct span *span = span_at(trace, stage, i);
        int lane = 0;
        while (lane < lanes && lane < MAX_LANES - 1 && free_from[lane] > span->begin)
            lane++;
        int track = 1 + (int)stage * MAX_LANES + lane;
        if (lane == lanes) {
            lanes++;
            fprintf(out,
                    ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":1,\"tid\":%d,"
                    "\"args\":{\"name\":\"%s\"}}",
                    track, stage_names[stage]);
        }
        free_from[lane] = span->end;
        fprintf(out,
                ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":1,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f,"
                "\"args\":{\"bytes\":%" PRIu64,
                stage_names[stage], track, (span->begin - origin) * 1e6,
                (span->end - span->begin) * 1e6, span->bytes);
        if (span->batch != UINT64_MAX)
            fprintf(out, ",\"batch\":%" PRIu64, span->batch);
        fputs("}}", out);
    }
}

void trace_write_chrome(const struct trace *trace, FILE *out)
{
    double origin = INFINITY;
    for (enum stage stage = STAGE_READ; stage < STAGES; stage++)
        for (size_t i = 0; i < span_count(trace, stage); i++)
            origin = fmin(origin, span_at(trace, stage, i)->begin);
    fputs(TRACE_OPENING
          ":\"ms\",\"traceEvents\":[\n"
          "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,\"args\":{\"name\":\"" PROGRAM "\"}}",
          out);
    for (enum stage stage = STAGE_READ; stage < STAGES; stage++)
        write_stage(trace, stage, origin, out);
    fputs("\n]}\n", out);
}
