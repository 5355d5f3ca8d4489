/* Replaces rows of a table. Of the indices that repeat an id, only the last writes its row. */
#include "table/row_move.h"

static int prepare(struct stl_request *request, stl_error *err)
{
    const int rc = stl_row_move_reserve_scratch((struct stl_row_move *)request, 0, err);
    return rc < 0 ? rc : stl_row_move_prepare_copy(request, err);
}

static const struct stl_table_operation scatter = {
    .check = stl_row_move_check,
    .prepare = prepare,
    .enqueue = stl_row_move_enqueue_copy,
};

int stl_table_scatter(stl_table *table, const stl_buffer *ids, const stl_buffer *rows, void *stream,
                      stl_error *err)
{
    struct stl_row_move move = {
        .request = {.operation = &scatter, .table = table, .stream = stream}, .writes_table = true};
    return stl_row_move_run(&move, ids, rows, err);
}
