/* Fits the block shuffle to the chunks of a loader's data. Its results are part of the order, so
 * they never change. docs/order.md defines them. */
#ifndef STL_LOADER_CHUNK_ORDER_H
#define STL_LOADER_CHUNK_ORDER_H

#include "base/warnings.h"
#include "loader/config.h"

/* Changes the sizes of a block shuffle if the data is in chunks, and sets its cuts if those differ
 * in size. The config then owns the cuts. `row_bytes` is the size of the widest row. */
int stl_fit_blocks_to_chunks(struct stl_config *config, struct stl_recipe *recipe,
                             uint64_t row_bytes, struct stl_warnings *warnings, stl_error *err);

#endif
