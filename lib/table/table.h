/* A table of mutable rows.
 *
 * Each call's work waits for the event that the previous call recorded, whatever their streams.
 * That orders all reads and writes of the rows, and lets the calls share the scratch memory. */
#ifndef STL_TABLE_TABLE_H
#define STL_TABLE_TABLE_H

#include "batch/pool.h"
#include "gather/program.h"
#include "table/packer.h"
#include "table/sorter.h"
#include "table/staging.h"
#include "table/transfer_method.h"

#define STL_DTYPES (STL_FLOAT8_E5M2 + 1)

/* The few numbers that a table's kernels keep in the device's memory. */
struct stl_table_words {
    uint64_t cancelled;   /* the serial of the latest call with a bad id or offset */
    uint64_t counters[2]; /* the cache's hits and misses */
};

struct stl_table {
    /* These are constant once the table is made. */
    pid_t process;
    struct stl_device *device;
    stl_dtype dtype;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
    uint64_t row_elements;
    uint64_t bytes;
    bool on_device;
    uint8_t *data;
    void *stream; /* for the table's own copies, for prefetches, and for calls without a stream */
    struct stl_table_words *words;    /* on the device */
    struct stl_cancel_report *report; /* pinned */

    pthread_mutex_t lock; /* owns the rest */
    void *last_call;      /* an event, recorded after the latest call's work */
    uint64_t serial;      /* of the latest call; the first is 1 */
    uint64_t reported;    /* the number of cancelled calls that the caller has been told of */
    struct stl_compiled programs[2][STL_DTYPES]; /* [0] convert to each dtype, [1] from it */
    struct stl_batch_pool *pools[STL_DTYPES];    /* of fetched batches */
    struct stl_scratch scratch;
    struct stl_staging_ring staging;
    struct stl_sorter sorter;
    struct stl_packer packer;
    struct stl_method_trials trials[2]; /* [0] of gathers, [1] of scatters */
    uint64_t gpu_memory;                /* the cache's budget; with 0, a prefetch sizes the cache */
    struct stl_table_cache cache;
    /* In training, a small lookup leaves it to the update after it to admit and count its rows. */
    bool updated_since_lookup;
    bool lookup_was_not_counted;
    bool cache_has_rows; /* false if it is known to be empty */
};

static inline uint64_t stl_table_row_bytes(const stl_table *table)
{
    return table->row_elements * stl_dtype_bytes(table->dtype);
}

/* Whether lookups and updates can compute with this dtype. */
static inline bool stl_is_trainable(stl_dtype dtype)
{
    return dtype == STL_FLOAT16 || dtype == STL_BFLOAT16 || dtype == STL_FLOAT32 ||
           dtype == STL_FLOAT64;
}

/* How the kernels of the table's latest call can cancel it. */
static inline struct stl_cancel stl_table_cancel_of_call(const stl_table *table)
{
    return (struct stl_cancel){.serial = table->serial,
                               .cancelled = (uintptr_t)&table->words->cancelled,
                               .report = (uintptr_t)table->report};
}

/* Makes a table whose rows the caller has yet to fill. */
int stl_table_allocate(stl_table **out, const stl_table_options *options, stl_error *err);

/* Enters the table's device, unless the table is NULL or was made by another process. */
int stl_table_enter_device(stl_table *table, struct stl_scope *scope, stl_error *err);

/* Enters the table's device and takes its lock. stl_table_leave undoes that, and returns `rc`. The
 * functions below are called between the two. */
int stl_table_enter(stl_table *table, struct stl_scope *scope, stl_error *err);
int stl_table_leave(stl_table *table, const struct stl_scope *scope, int rc);

/* Fails if the device has found a bad id or offset since this last failed. It does not wait. */
int stl_table_report_bad_ids(stl_table *table, stl_error *err);

/* Waits for the pending calls. */
int stl_table_await_calls(stl_table *table, stl_error *err);

/* Waits for the pending calls, and then reports bad ids. */
int stl_table_finish(stl_table *table, stl_error *err);

/* Refuses a buffer that does not hold exactly `count` aligned rows of the table's width, or that
 * overlaps the table. `counted` says what there is one row for, such as "ids". */
int stl_table_check_rows(const stl_table *table, const stl_buffer *rows, uint64_t count,
                         const char *counted, stl_error *err);

#endif
