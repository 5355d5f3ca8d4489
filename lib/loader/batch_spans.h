/* The spans of all rows of one batch, and the sizes that follow from them. The planner lists them
 * before the batch's first part, so the host knows every length before the GPU has any row. */
#ifndef STL_LOADER_BATCH_SPANS_H
#define STL_LOADER_BATCH_SPANS_H

#include "batch/pool.h"
#include "loader/config.h"

/* The host memory that the lists take for one row of a field, if the row has one span. */
#define STL_SPAN_LIST_ROW_BYTES 64

struct stl_batch_spans {
    const struct stl_config *config;
    uint64_t most_bytes; /* that a batch may take */

    uint64_t *ids;
    size_t id_capacity;
    struct stl_span_list *lists;  /* of each field; unused where `list_field` names another */
    struct stl_field_size *sizes; /* of each field */
    uint64_t bytes;               /* of all spanned fields in the batch */
};

/* Set `config` and `most_bytes` first. Clear it afterwards, on failure too. */
int stl_batch_spans_init(struct stl_batch_spans *spans, stl_error *err);
void stl_batch_spans_clear(struct stl_batch_spans *spans);

/* Lists and measures the batch at these positions, or refuses it as too large. */
int stl_batch_spans_list(struct stl_batch_spans *spans, struct stl_sampler *sampler,
                         struct stl_positions positions, stl_error *err);

#endif
