/* When each batch was read, gathered and stepped on. */
#ifndef BENCH_TRACE_H
#define BENCH_TRACE_H

#include <stdio.h>

#include "common.h"

#define TRACE_OPENING "{\"displayTimeUnit\""

struct trace;

struct trace *trace_create(void);
void trace_destroy(struct trace *trace);

/* An stl_trace_callback, whose context is the trace. */
void trace_loader_event(void *context, const stl_trace_event *event);
void trace_step(struct trace *trace, uint64_t batch, double begin, double end);

/* These two are for after the loader has gone. */
void trace_print_timeline(const struct trace *trace);
void trace_write_chrome(const struct trace *trace, FILE *out);

#endif
