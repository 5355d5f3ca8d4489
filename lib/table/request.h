/* How every call that reads or writes a table's rows is run.
 *
 * An operation, such as a gather, says what to check and what to queue. request.c does the rest: it
 * holds the table's lock, and makes the queued work wait for the table's previous call. */
#ifndef STL_TABLE_REQUEST_H
#define STL_TABLE_REQUEST_H

#include "table/table.h"

/* One call of an operation. It is the first member of the struct that has the call's arguments. */
struct stl_request {
    const struct stl_table_operation *operation;
    stl_table *table;
    void *stream;
    struct stl_staging_buffer *staging; /* set by `prepare` if the queued work uses one */
    /* Further tables that the call uses, which hold an optimizer's state. */
    stl_table *const *states;
    size_t state_count;
};

/* Table 0 is the request's own, and the states follow. */
static inline stl_table *stl_request_table(const struct stl_request *request, size_t number)
{
    return number ? request->states[number - 1] : request->table;
}

/* The steps run in this order, and stop at the first failure. */
struct stl_table_operation {
    /* Rejects bad arguments. Returns 1 if they are good but leave nothing to do. */
    int (*check)(struct stl_request *request, stl_error *err);
    /* Reserves programs and scratch memory. Changes no row. */
    int (*prepare)(struct stl_request *request, stl_error *err);
    /* Queues the kernels on the request's stream. */
    int (*enqueue)(struct stl_request *request, stl_error *err);
    /* May be NULL. Delivers a result to the host, for which it may wait. */
    int (*finish)(struct stl_request *request, stl_error *err);
};

/* Runs the operation's steps, with the table and the states locked. */
int stl_request_run(struct stl_request *request, stl_error *err);

/* The two halves of stl_request_run, for a caller that has locked the table itself. The first
 * settles the stream, and fails if the stream is capturing or an earlier call had a bad id. */
int stl_request_begin(struct stl_request *request, stl_error *err);
int stl_request_perform(struct stl_request *request, stl_error *err);

/* Launches a kernel on the request's stream, with a thread for each of `items`, but at most
 * `most_blocks` blocks. Does nothing if there are no items. */
int stl_request_launch(const struct stl_request *request, enum stl_kernel kernel, void *argument,
                       uint64_t items, uint64_t most_blocks, stl_error *err);

#endif
