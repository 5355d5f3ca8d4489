/* Turns waiting entries into jobs as memory allows. A job first has its stored bytes read through
 * the read queue, and then goes to the workers. All of this belongs to the reader thread. */
#ifndef STL_CHUNKS_JOBS_H
#define STL_CHUNKS_JOBS_H

#include "chunks/needs.h"
#include "chunks/workers.h"

struct stl_jobs {
    /* The caller sets these, and zeroes the rest. */
    struct stl_chunk_entries *entries;
    struct stl_workers *workers;
    struct stl_read_queue *queue;
    const struct stl_files *files;
    struct stl_chunk_decoder_sizes sizes;

    struct stl_list reading; /* the jobs that the workers do not have yet */

    /* Jobs of nested chunks wait for other jobs, so the two kinds are counted apart. */
    uint64_t counts[2];
    uint64_t bytes[2];
};

/* Makes the jobs that there is room for, and hands on those whose reads are done. Returns 1 if it
 * did anything. */
int stl_jobs_advance(struct stl_jobs *jobs, stl_error *err);

/* Frees a job that is in no list, and settles its entries. Its pieces must be gone. */
void stl_jobs_retire(struct stl_jobs *jobs, struct stl_job *job);

#endif
