/* The sort of a table call's ids, as C and CUDA share it. It is a counting sort on stretches of the
 * table, and leaves the ids of one stretch in any order. */
#ifndef STL_KERNELS_TABLE_SORT_H
#define STL_KERNELS_TABLE_SORT_H

#include "table_call.h"

#define STL_BUCKETS 4096

struct stl_buckets {
    uint32_t sizes[STL_BUCKETS];
    uint32_t placed[STL_BUCKETS];
};

struct stl_table_sort {
    struct stl_table_call call;
    uint64_t bucket_rows;
    uint64_t buckets; /* a zeroed stl_buckets */
    uint64_t ids;     /* the results: 64 bits each, */
    uint64_t places;  /* and the index that each had, in 32 */
};

/* A bad id goes last. */
STL_INLINE uint32_t stl_sort_bucket(const struct stl_table_sort *sort, uint64_t index)
{
    const uint64_t bucket = stl_call_id(&sort->call, index) / sort->bucket_rows;
    return bucket < STL_BUCKETS ? (uint32_t)bucket : STL_BUCKETS - 1;
}

/* An id whose row is not to be moved becomes one that is no row's. */
STL_INLINE void stl_sort_place(const struct stl_table_sort *sort, uint64_t index, uint32_t position)
{
    const struct stl_table_call *call = &sort->call;
    const bool counts = !stl_call_cancelled(call) && stl_call_writes(call, index);
    ((uint64_t *)(uintptr_t)sort->ids)[position] = counts ? stl_call_id(call, index) : UINT64_MAX;
    ((uint32_t *)(uintptr_t)sort->places)[position] = (uint32_t)index;
}

#endif
