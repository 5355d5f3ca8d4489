/* A loader, as its public calls see it. Its two threads never see this struct: each gets its own,
 * the pipeline, and the constant config and resources.
 *
 * To move to another place, a loader ends both threads and starts new ones. So no thread ever sees
 * the order change. */
#ifndef STL_LOADER_LOADER_H
#define STL_LOADER_LOADER_H

#include "loader/gatherer.h"
#include "loader/reader.h"

/* How the rows of the largest track are read, for the statistics. */
struct stl_io_report {
    stl_io io;
    const char *strategy;
    char reason[1024];
};

struct stl_loader {
    pid_t process; /* that made it */
    struct stl_config config;
    struct stl_sampler *sampler;
    struct stl_pipeline pipeline;
    _Atomic uint64_t submissions; /* calls of stl_loader_submit */

    /* Held while starting or moving. The rest changes only under it, or in the threads. */
    pthread_mutex_t control;
    struct stl_warnings warnings;
    atomic_bool started; /* the next four are set up */
    struct stl_resources resources;
    struct stl_io_report report;
    struct stl_reader reader;
    struct stl_gatherer gatherer;
    pthread_t threads[2];
    size_t thread_count;
};

/* Refuses NULL, and any use in a forked child. */
int stl_loader_check(const stl_loader *loader, stl_error *err);

/* threads.c, with `control` held. A failure to start the threads also becomes the pipeline's.
 * Ending them drops the batches that they had made. */
int stl_loader_start_threads(stl_loader *loader, stl_error *err);
void stl_loader_end_threads(stl_loader *loader);

/* report.c: fills in the report of a loader that is starting, and warns of a budget that will make
 * it slow. */
int stl_loader_make_report(stl_loader *loader, stl_error *err);

/* remote_warning.c and chunk_warning.c: call these once the caches are chosen. */
int stl_loader_warn_of_chunks(stl_loader *loader, stl_error *err);
int stl_loader_warn_of_small_requests(stl_loader *loader, stl_error *err);

#endif
