/* A pool of batch buffers, which belongs to a loader or a table.
 *
 * CUDA events order the use of a buffer in both directions: the consumer's streams wait until it is
 * filled, and its next fill waits for the consumer's streams. So the host waits for neither.
 *
 * A pool lives until its owner has closed it and every batch has come back. Make the calls below
 * between the device's enter and leave, unless their comment says otherwise. */
#ifndef STL_BATCH_POOL_H
#define STL_BATCH_POOL_H

#include <pthread.h>
#include <sys/types.h>

#include "device/device.h"

#define STL_COLUMN_ALIGNMENT UINT64_C(256)

/* A stream that a batch was given. */
struct stl_stream_use {
    void *stream;
    void *released; /* an event, recorded on the stream when the batch is released */
    bool recorded;  /* whether that has been done */
};

/* Where a ragged, padded or packed field lies in one batch. It is zeroed for any other field. */
struct stl_field_size {
    uint64_t length; /* as stl_batch_length gives it */
    uint64_t items;
    uint64_t data_start; /* within the memory of the spanned fields, as is the next */
    uint64_t offsets_start;
    bool is_spanned; /* false for the input of an image field, which is not in the batch */
    bool has_offsets;
};

/* What a batch must have room for. */
struct stl_batch_size {
    uint64_t rows;
    uint64_t spanned_bytes;              /* of the spanned fields, which follow the columns */
    const struct stl_field_size *fields; /* NULL if there are no spanned ones */
};

/* A batch has one owner at a time: the thread that fills it, the consumer, or the pool. A column is
 * one field's rows, or the row ids. */
struct stl_batch {
    struct stl_batch_pool *pool;
    struct stl_batch *next; /* in the list that it is in */
    uint8_t *memory;
    uint64_t capacity;         /* rows */
    uint64_t spanned_capacity; /* bytes */
    uint64_t rows;
    uint64_t bytes;               /* of its rows, for the loader's statistics */
    struct stl_field_size *sizes; /* of each field; NULL if none is spanned */
    uint64_t gpu_hits;            /* rows that came from a cache in GPU memory */
    uint64_t host_hits;
    uint64_t bad_images;        /* that are zeros in it */
    void *filled;               /* an event, recorded after the last kernel that writes it */
    bool seen_filled;           /* that event has happened, so no stream need wait for it */
    bool filled_with_next;      /* one launch fills both this batch and `next` */
    bool used_temporary_stream; /* it was given a stream that may be destroyed by now */
    uint64_t release_number;    /* the pool's `releases` when the batch last came back */
    struct stl_stream_use *uses;
    size_t use_count;
    size_t use_capacity; /* entries that have an event, which is kept when the batch is reused */
    uint64_t offsets[];  /* of each column in `memory`, and then of the spanned fields */
};

/* A first-in, first-out queue. A zeroed one is empty. */
struct stl_batch_list {
    struct stl_batch *first;
    struct stl_batch *last;
    size_t count;
};

struct stl_batch_pool {
    struct stl_device *device;
    pid_t process; /* that made it */
    size_t field_count;
    size_t column_count; /* the fields, then the ids if there are any */
    uint64_t least_rows; /* that every buffer has room for, as with the next */
    uint64_t least_spanned_bytes;

    /* An idle batch is freed only while the pool exceeds both of these. */
    size_t most_idle;
    size_t most_batches;

    _Atomic uint64_t bytes;             /* of all buffers */
    _Atomic uint64_t releases;          /* batches that have come back so far */
    _Atomic uint64_t finished_releases; /* `releases` at the last wait for all streams */

    pthread_mutex_t lock; /* guards the members up to `row_bytes` */
    struct stl_batch_list idle;
    struct stl_batch_list postponed; /* released, but with an event still to be recorded */
    size_t batch_count;              /* all that exist, wherever they are */
    bool closed;
    bool cleaning_up; /* stl_batch_pool_free_returned is running, or about to */

    uint64_t row_bytes[]; /* of each column; constant once a batch exists */
};

void stl_batch_list_push(struct stl_batch_list *list, struct stl_batch *batch);
struct stl_batch *stl_batch_list_pop(struct stl_batch_list *list);

/* Makes an empty pool. The caller then sets `row_bytes`, the least sizes and the two limits. */
int stl_batch_pool_create(struct stl_batch_pool **out, struct stl_device *device,
                          size_t field_count, bool with_ids, stl_error *err);

/* Frees the idle batches, and the pool too unless callers still hold some. Call it outside the
 * device's enter and leave. */
void stl_batch_pool_close(struct stl_batch_pool *pool);

/* Gives a batch of this size, which work queued on `stream` from now on may overwrite. */
int stl_batch_pool_take(struct stl_batch_pool *pool, struct stl_batch **out,
                        struct stl_batch_size size, void *stream, stl_error *err);

/* Records an event on each stream of a batch that is being released. Returns false if one could not
 * be recorded yet, as on a stream that is capturing a graph. */
bool stl_batch_record_release(struct stl_batch *batch);

/* Takes a batch back. `recorded` is the result of the call above, or true for a batch that no
 * consumer had. Returns true if the pool is closed, and the caller must have the next call made. */
bool stl_batch_pool_give(struct stl_batch *batch, bool recorded);

/* Frees the batches that have come back to a closed pool, and the pool with its last batch. It may
 * wait for the GPU. Call it outside the device's enter and leave. */
void stl_batch_pool_free_returned(struct stl_batch_pool *pool);

/* Tries again to record the events of the batches that were released during a graph capture. */
void stl_batch_pool_record_postponed(struct stl_batch_pool *pool);

/* Asks the GPU whether the launch that fills this batch and the following ones has finished. If it
 * has, no stream need wait for any of them. */
void stl_batch_poll_shared_launch(struct stl_batch *batch);

/* Does what stl_batch_use_stream does, for a caller that has entered the device. */
int stl_batch_add_stream(struct stl_batch *batch, void *stream, stl_error *err);

#endif
