/* A table. Its calls form one chain: each waits for the event that the last one recorded, which
 * orders reads and writes of the rows, and lets them share the scratch memory. */
#ifndef STL_TABLE_TABLE_H
#define STL_TABLE_TABLE_H

#include "batch/pool.h"
#include "gather/program.h"
#include "table/packer.h"
#include "table/sorter.h"
#include "table/ways.h"

#define STL_DTYPES (STL_FLOAT8_E5M2 + 1)

/* Calls with host buffers that may be pending before one has to wait. */
#define STL_MAILBOXES 8

/* Pinned memory that carries one call's host buffers. */
struct stl_mailbox {
    uint8_t *memory;
    uint64_t bytes;
    void *emptied; /* an event */
    struct stl_packing packing;
};

struct stl_table {
    /* Constant once made. */
    pid_t process;
    struct stl_device *device;
    stl_dtype dtype;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
    uint64_t row_elements;
    uint64_t bytes;
    bool on_device;
    uint8_t *data;
    void *stream; /* for the table's own copies */
    uint64_t *cancelled;
    struct stl_bad_ids *report;

    pthread_mutex_t lock; /* owns the rest */
    void *last_call;      /* an event */
    uint64_t serial;
    uint64_t reported; /* cancelled calls that the caller has been told of */
    struct stl_compiled programs[2][STL_DTYPES]; /* to and from each dtype, made at first use */
    struct stl_pool *pools[STL_DTYPES];
    struct stl_scratch scratch;
    struct stl_mailbox mailboxes[STL_MAILBOXES];
    uint64_t mailed;
    struct stl_sorter sorter;
    struct stl_packer packer;
    struct stl_trials trials[2]; /* of gathers, and of scatters */
};

/* Takes the lock and enters the device. stl_table_leave undoes that, and returns `rc`. */
int stl_table_enter(stl_table *table, struct stl_scope *scope, stl_error *err);
int stl_table_leave(stl_table *table, const struct stl_scope *scope, int rc);

/* Between those two. The first fails, once, if the device has found a bad id; the second waits for
 * the pending calls before it looks. */
int stl_table_take_report(stl_table *table, stl_error *err);
int stl_table_finish(stl_table *table, stl_error *err);

/* A table whose rows are still to be filled. */
int stl_table_allocate(stl_table **out, const stl_table_options *options, stl_error *err);

#endif
