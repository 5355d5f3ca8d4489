/* The memory of a table's cache of hot rows. kernels/table_cache.h says how the cache works.
 *
 * These functions are called with the table locked. */
#ifndef STL_TABLE_CACHE_H
#define STL_TABLE_CACHE_H

#include "table/table.h"

/* Where the table's rows are now, for a kernel. */
struct stl_table_rows stl_table_describe_rows(const stl_table *table);

/* Replaces the cache by an empty one of `slots` rows, or by none if that is 0. `slots` is rounded
 * down to whole sets, and is capped by the table's size. Waits for the pending calls. If the memory
 * cannot be had, the table is left without a cache. */
int stl_table_cache_resize(stl_table *table, uint64_t slots, stl_error *err);

/* Gives the table a cache of at most `bytes`, as stl_table_set_gpu_memory does. */
int stl_table_cache_set_budget(stl_table *table, uint64_t bytes, stl_error *err);

/* Waits for the pending calls, and copies the cache's changed rows to the table's own memory. With
 * `empty`, the cache then forgets all its rows, so that the host may change that memory. */
int stl_table_cache_write_back(stl_table *table, bool empty, stl_error *err);

#endif
