/* The sort of a table call's ids, as C and CUDA share it. It is a counting sort whose buckets
 * are equal ranges of the table's rows. The ids within one bucket stay in any order. */
#ifndef STL_KERNELS_TABLE_SORT_H
#define STL_KERNELS_TABLE_SORT_H

#include "buckets.h"
#include "table_call.h"

struct stl_table_sort {
    struct stl_table_call call;
    uint64_t bucket_rows;
    uint64_t buckets; /* a zeroed stl_buckets */
    uint64_t ids;     /* the result: the sorted ids, as uint64 */
    uint64_t places;  /* the result: the index that each sorted id had, as uint32 */
};

/* The bucket of the id at `index`. An id that is out of range goes into the last. */
STL_INLINE uint32_t stl_sort_bucket(const struct stl_table_sort *sort, uint64_t index)
{
    const uint64_t bucket = stl_call_id(&sort->call, index) / sort->bucket_rows;
    return bucket < STL_BUCKETS ? (uint32_t)bucket : STL_BUCKETS - 1;
}

/* Writes the id at `index` to its sorted position. If its row is not to be moved, because the call
 * is cancelled or a later index of a scatter has the same id, this writes UINT64_MAX instead. */
STL_INLINE void stl_sort_place(const struct stl_table_sort *sort, uint64_t index, uint32_t position)
{
    const struct stl_table_call *call = &sort->call;
    const bool is_moved = !stl_is_cancelled(&call->cancel) && stl_call_writes(call, index);
    ((uint64_t *)(uintptr_t)sort->ids)[position] = is_moved ? stl_call_id(call, index) : UINT64_MAX;
    ((uint32_t *)(uintptr_t)sort->places)[position] = (uint32_t)index;
}

#endif
