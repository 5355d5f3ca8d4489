/* Frees batches that come back after their loader has gone. Freeing GPU memory waits for the GPU,
 * which a release must not do, so a short-lived thread does it. */
#ifndef STL_BATCH_REAPER_H
#define STL_BATCH_REAPER_H

#include "batch/pool.h"

/* Sees to it that stl_pool_reap runs, unless the process is exiting. */
void stl_reaper_start(struct stl_pool *pool);

#endif
