/* Reports to the caller's trace callback when each part's gather ran. */
#ifndef STL_LOADER_TRACE_H
#define STL_LOADER_TRACE_H

#include "loader/pipeline.h"

/* The GPU gives only the time between two events. This is an event whose host time is known. */
struct stl_trace_clock {
    void *event;
    uint64_t host_ns;
};

/* Records the event now, and creates it the first time. */
int stl_trace_clock_set(struct stl_trace_clock *clock, const struct stl_resources *resources,
                        stl_error *err);

/* Reports a part whose kernel has finished. `first` is the first part of the same launch. */
void stl_trace_gather(const struct stl_trace_clock *clock, const struct stl_pipeline *pipeline,
                      const struct stl_part *part, const struct stl_part *first);

#endif
