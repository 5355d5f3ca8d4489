/* Frees batches that come back after their loader or table was destroyed. Freeing GPU memory waits
 * for the GPU, which a release must not do, so a short-lived thread does it. */
#ifndef STL_BATCH_CLEANUP_H
#define STL_BATCH_CLEANUP_H

#include "batch/pool.h"

/* Has the returned batches of a closed pool freed, unless the process is exiting. */
void stl_batch_pool_start_cleanup(struct stl_batch_pool *pool);

#endif
