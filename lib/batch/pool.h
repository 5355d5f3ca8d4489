/* Batch buffers, and the events that order their use in both directions: a consumer's stream waits
 * for the fill, and the next fill waits for the consumer's streams. A pool lives until its owner
 * has closed it and every batch has come back. */
#ifndef STL_BATCH_POOL_H
#define STL_BATCH_POOL_H

#include <pthread.h>
#include <sys/types.h>

#include "device/device.h"

/* A stream that a batch was given. */
struct stl_use {
    void *stream;
    void *released; /* an event, which is kept when the batch is reused */
    bool recorded;
};

/* A batch belongs to one thread at a time: the filler, the consumer, or the pool's lock. */
struct stl_batch {
    struct stl_pool *pool;
    struct stl_batch *next;
    uint8_t *memory;
    uint64_t capacity; /* rows */
    uint64_t rows;
    void *filled; /* an event */
    bool seen_filled;
    bool filled_with_next; /* by one launch, with the next in its list */
    struct stl_use *uses;
    size_t use_count;
    size_t use_capacity;
    uint64_t offsets[]; /* of each column, and the size of all last */
};

struct stl_batch_list {
    struct stl_batch *first;
    struct stl_batch *last;
    size_t count;
};

struct stl_pool {
    struct stl_device *device;
    pid_t process;
    size_t field_count;
    size_t column_count; /* the fields, then the ids if there are any */
    uint64_t least_rows; /* of any buffer */
    size_t most_idle;    /* more idle batches are freed, */
    size_t most_batches; /* unless there are no more than this in all */
    _Atomic uint64_t bytes;

    pthread_mutex_t lock; /* owns the rest */
    struct stl_batch_list idle;
    struct stl_batch_list unrecorded; /* released while one of their streams was capturing */
    size_t batch_count;
    bool closed;
    bool reaping;

    uint64_t row_bytes[]; /* of each column; constant once a batch exists */
};

void stl_batch_list_push(struct stl_batch_list *list, struct stl_batch *batch);
struct stl_batch *stl_batch_list_pop(struct stl_batch_list *list);

/* The caller fills in row_bytes, least_rows and the limits. */
int stl_pool_create(struct stl_pool **out, struct stl_device *device, size_t field_count,
                    bool with_ids, stl_error *err);

/* Called outside the device's enter and leave; all the others are called inside. */
void stl_pool_close(struct stl_pool *pool);

/* A batch that work queued on `stream` from now on may overwrite. */
int stl_pool_take(struct stl_pool *pool, struct stl_batch **out, uint64_t rows, void *stream,
                  stl_error *err);

/* Records on the streams of a batch that is no longer used. Returns false if one must be left for
 * later. */
bool stl_pool_record(struct stl_batch *batch);

/* Takes a batch back. Returns true if the pool is closed and the caller must see to it that
 * stl_pool_reap runs, outside enter and leave. That frees what has come back, and the pool with its
 * last batch; it may wait for the GPU. */
bool stl_pool_give(struct stl_batch *batch, bool recorded);
void stl_pool_reap(struct stl_pool *pool);

/* Tries again to record the releases that met a capture. */
void stl_pool_retry(struct stl_pool *pool);

/* Finds out at once whether the batches of one launch, from this one on, are filled. A stream then
 * need not wait for each. */
void stl_batch_look_at_fill(struct stl_batch *batch);

/* stl_batch_use_stream, inside the device. */
int stl_batch_share(struct stl_batch *batch, void *stream, stl_error *err);

#endif
