/* Keeps an engine full from jobs of planned reads, and sees each read through short results and
 * interruptions. It belongs to the reader thread, but for the counters. */
#ifndef STL_IO_QUEUE_H
#define STL_IO_QUEUE_H

#include "io/engine.h"
#include "io/file.h"

struct stl_read {
    struct stl_file *file;
    uint64_t offset;
    uint64_t place;  /* where it lands, from the job's buffer */
    uint32_t length; /* a multiple of the file's alignment */
    uint32_t needed; /* the rest may lie beyond the file's end */
};

enum stl_priority { STL_FOR_BATCH, STL_AHEAD, STL_PRIORITIES };

/* Reads that are waited for together. */
struct stl_job {
    struct stl_read *reads; /* owned; freed once all are started */
    size_t count;
    uint8_t *buffer;
    uint64_t batch; /* for the trace */

    enum stl_priority priority;
    size_t started;
    size_t unfinished;
    uint64_t bytes;
    uint64_t begin_ns;
    struct stl_job *next;
};

struct stl_flight {
    struct stl_transfer transfer; /* first, so that it leads back here */
    struct stl_read read;
    struct stl_job *job;
    uint32_t done;
    uint32_t fruitless; /* attempts in a row that brought nothing */
    struct stl_flight *next_free;
};

/* What is in flight. */
struct stl_traffic {
    size_t reads;
    uint64_t bytes;
};

struct stl_queue {
    struct stl_engine *engine; /* NULL if every file is in memory */
    size_t depth;              /* the most reads in flight */
    struct stl_files *files;
    stl_trace_callback trace;
    void *trace_context;

    struct stl_job *first[STL_PRIORITIES];
    struct stl_job *last[STL_PRIORITIES];
    uint64_t waiting[STL_PRIORITIES]; /* reads not started */
    struct stl_flight flights[STL_QUEUE_DEPTH];
    struct stl_flight *free_flights;
    size_t in_flight;
    struct stl_traffic traffic[STL_PRIORITIES];

    _Atomic uint64_t bytes_read;
    _Atomic uint64_t requests;
};

/* Readies a zeroed queue. The caller sets its engine, and may lower its depth. */
void stl_queue_init(struct stl_queue *queue, struct stl_files *files, stl_trace_callback trace,
                    void *trace_context);

/* The job must stay in place until it is done, or the queue is drained. */
void stl_queue_add(struct stl_queue *queue, struct stl_job *job, enum stl_priority priority);

static inline bool stl_job_done(const struct stl_job *job)
{
    return !job->unfinished;
}

/* Starts what there is room for, and takes in what has finished; with `wait`, at least one read if
 * any is in flight. Returns the number of reads that finished. */
int stl_queue_run(struct stl_queue *queue, bool wait, stl_error *err);

/* Drops the reads not started, and waits until no other can land. A job that lost a read never
 * becomes done. */
void stl_queue_drain(struct stl_queue *queue);

#endif
