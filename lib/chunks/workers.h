/* The threads that decode chunks and copy them to the reads that wait. The reader thread hands them
 * jobs, and later collects those. In between it touches nothing that a job refers to, except for
 * the members of an entry that no job uses. */
#ifndef STL_CHUNKS_WORKERS_H
#define STL_CHUNKS_WORKERS_H

#include "chunks/entries.h"

#define STL_MOST_WORKERS 192

struct stl_job_chunk {
    struct stl_chunk_entry *entry;
    struct stl_list pieces;
    uint64_t stored[STL_MAX_CHUNK_EXTENTS]; /* the addresses of its extents */
    bool is_decoded;                        /* before the job, and then after it */
};

/* Some chunks of one file. They are read together, and decoded by one thread. */
struct stl_job {
    struct stl_link link;
    struct stl_read_group reads; /* of the stored bytes */
    struct stl_chunk_buffer stored;
    uint64_t bytes; /* of the pool that it has taken */

    /* The results. */
    uint64_t bytes_read; /* not through the read queue */
    uint64_t requests;
    uint64_t chunks_decoded;
    uint64_t bytes_decoded;
    stl_error failure; /* its code is 0 unless a chunk that a read waits for has failed */

    size_t count;
    struct stl_job_chunk chunks[];
};

struct stl_workers_setting {
    size_t most_threads;
    uint64_t half_bytes; /* see stl_chunk_task */
    stl_io io;
    void (*notify)(void *context); /* called on a worker when there are jobs to collect */
    void *context;
};

struct stl_workers;

/* Threads start only when jobs wait for them. */
int stl_workers_create(struct stl_workers **out, const struct stl_workers_setting *setting,
                       stl_error *err);

/* All jobs must have been collected. `workers` may be NULL. */
void stl_workers_destroy(struct stl_workers *workers);

/* Fails, and does not take the job, only if no thread at all can be started. */
int stl_workers_submit(struct stl_workers *workers, struct stl_job *job, stl_error *err);

/* Returns the jobs that have finished since the last call. */
struct stl_list stl_workers_collect(struct stl_workers *workers);

/* Ends every job as soon as it can, and returns them all. Their results mean nothing. */
struct stl_list stl_workers_cancel(struct stl_workers *workers);

/* The working memory of the threads so far. */
uint64_t stl_workers_bytes(const struct stl_workers *workers);

#endif
