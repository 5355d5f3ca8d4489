/* The steps that gather.c, scatter.c and scatter_add.c share. Each of those operations moves one of
 * the caller's rows for each id. */
#ifndef STL_TABLE_ROW_MOVE_H
#define STL_TABLE_ROW_MOVE_H

#include "table/request.h"

struct stl_row_move {
    struct stl_request request;
    bool writes_table;
    stl_buffer ids;
    stl_buffer rows;

    uint64_t rows_bytes;
    struct stl_table_call call;       /* what the kernels are told */
    struct stl_method_trials *trials; /* NULL if the rows always move in place */
    struct stl_method_choice choice;
    uint64_t zeroed_bytes; /* at the start of the table's scratch memory */
    bool copies_ids;       /* from the staging buffer to the scratch memory, after those bytes */
    /* If set, queues further work between the check of the ids and the copy of the rows. */
    int (*before_copy)(struct stl_row_move *move, stl_error *err);
};

/* The body of a public call: reads the caller's buffers into `move`, and runs its operation. */
int stl_row_move_run(struct stl_row_move *move, const stl_buffer *ids, const stl_buffer *rows,
                     stl_error *err);

/* An operation's `check`. If the arguments are good, it fills in `call`. */
int stl_row_move_check(struct stl_request *request, stl_error *err);

/* Reserves the scratch memory of a call that writes to the table, with `sums_bytes` for sums. */
int stl_row_move_reserve_scratch(struct stl_row_move *move, uint64_t sums_bytes, stl_error *err);

/* Gives the call a staging buffer if it needs one, and copies the host's ids and rows there. Fails
 * if one of those ids is out of range. */
int stl_row_move_stage_host_buffers(struct stl_row_move *move, stl_error *err);

/* Queues the kernel that checks the ids and, for a write, finds the last index of each. */
int stl_row_move_enqueue_claims(struct stl_row_move *move, stl_error *err);

/* The `prepare` and `enqueue` of a gather or scatter, which copy rows. `prepare` compiles the
 * conversion, chooses a transfer method and stages the host buffers. */
int stl_row_move_prepare_copy(struct stl_request *request, stl_error *err);
int stl_row_move_enqueue_copy(struct stl_request *request, stl_error *err);

#endif
