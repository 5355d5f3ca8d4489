/* What the look-ahead needs to know of a GPU copy. */
#ifndef STL_CACHE_GPU_COPY_H
#define STL_CACHE_GPU_COPY_H

#include "cache/cache.h"
#include "run_table.h"

/* Where the copy's rows are, or NULL until it has every one. The table itself is in host memory. */
const struct stl_run_table *stl_gpu_copy_table(const struct stl_cache *cache);

#endif
