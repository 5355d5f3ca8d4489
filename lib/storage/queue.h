/* The read queue feeds an engine from groups of planned reads, and retries reads that come back
 * short or interrupted. It belongs to the reader thread. Other threads may read the two atomic
 * counters. */
#ifndef STL_STORAGE_QUEUE_H
#define STL_STORAGE_QUEUE_H

#include "storage/chunk_decoder.h"
#include "storage/engine.h"
#include "storage/file.h"

struct stl_read {
    struct stl_file *file;
    uint64_t offset;
    uint64_t place;  /* where it lands, as an offset into the group's buffer */
    uint32_t length; /* a multiple of the file's alignment */
    uint32_t
        needed; /* the bytes that must arrive; the rest of `length` may be past the file's end */
};

/* Reads that a batch is waiting for start before those that fill a cache ahead of time. The
 * reads of stored chunks come first, because reads of both other kinds wait for them. */
enum stl_priority { STL_FOR_DECODER, STL_FOR_BATCH, STL_AHEAD, STL_PRIORITIES };

/* Reads that are waited for together. */
struct stl_read_group {
    struct stl_read *reads; /* owned; freed once all are started */
    size_t count;
    uint8_t *buffer;
    uint64_t batch; /* for the trace */

    /* The queue sets the rest. */
    enum stl_priority priority;
    size_t started;
    size_t unfinished;
    uint64_t bytes;
    uint64_t begin_ns;
    struct stl_read_group *next;
};

/* A read in flight. */
struct stl_read_slot {
    struct stl_transfer transfer; /* first, so that a pointer to it is a pointer to the slot */
    struct stl_read read;
    struct stl_read_group *group;
    uint32_t done;           /* bytes so far */
    uint32_t empty_attempts; /* attempts in a row that brought nothing */
    struct stl_read_slot *next_free;
};

struct stl_in_flight {
    size_t reads;
    uint64_t bytes;
};

struct stl_read_queue {
    struct stl_engine *engine;         /* NULL if every file is in memory */
    struct stl_chunk_decoder *decoder; /* NULL if no file has chunks */
    size_t depth;                      /* the most reads in flight */
    stl_trace_callback trace;
    void *trace_context;

    struct stl_read_group *first[STL_PRIORITIES];
    struct stl_read_group *last[STL_PRIORITIES];
    uint64_t waiting[STL_PRIORITIES]; /* reads not started */
    struct stl_read_slot slots[STL_QUEUE_DEPTH];
    struct stl_read_slot *free_slots;
    size_t in_flight;
    struct stl_in_flight by_priority[STL_PRIORITIES];

    _Atomic uint64_t bytes_read;
    _Atomic uint64_t requests;
};

/* Initializes a zeroed queue. The caller sets its engine and depth from stl_choose_io. */
void stl_read_queue_init(struct stl_read_queue *queue, stl_trace_callback trace,
                         void *trace_context);

/* The group must stay in place until it is done, or the queue is drained. */
void stl_read_queue_add(struct stl_read_queue *queue, struct stl_read_group *group,
                        enum stl_priority priority);

static inline bool stl_read_group_done(const struct stl_read_group *group)
{
    return !group->unfinished;
}

/* For the decoder: counts one of a group's reads as finished. */
void stl_read_queue_count_read(const struct stl_read_queue *queue, struct stl_read_group *group,
                               uint64_t bytes);

/* Starts the reads that there is room for, and collects those that have finished. With `wait`, it
 * sleeps until some finish, if any are in flight; but for remote files, no longer than 2 ms.
 * It never waits for the decoder. Returns how many finished, or more if the decoder did anything.
 */
int stl_read_queue_run(struct stl_read_queue *queue, bool wait, stl_error *err);

/* Drops the reads that have not started, cancels remote ones, and waits for those in flight, so
 * that nothing more is written to any buffer. A group that lost a read never becomes done. */
void stl_read_queue_drain(struct stl_read_queue *queue);

#endif
