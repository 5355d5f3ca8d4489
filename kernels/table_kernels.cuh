/* The entry points of the table's kernels, as table_kernels.h lists them. kernels.cu includes this
 * file after it has defined KERNEL. */
#ifndef STL_KERNELS_TABLE_KERNELS_CUH
#define STL_KERNELS_TABLE_KERNELS_CUH

#include "move.cuh"
#include "table.cuh"
#include "table_admit.h"
#include "table_kernels.h"
#include "table_pool.h"
#include "table_update.h"

KERNEL stl_table_claim_ids(const stl_table_call call)
{
    for (uint64_t i = thread_number(); i < call.count; i += thread_count())
        claim_id(call, i);
}

static __device__ __forceinline__ Packed callers_rows(const stl_table_call &call)
{
    return {call.rows, stl_call_callers_row_count(&call),
            reinterpret_cast<const uint32_t *>(call.places)};
}

KERNEL stl_table_gather_rows(const stl_table_call call)
{
    if (!stl_is_cancelled(&call.cancel))
        move_pieces<false>(
            call.program, call.count, callers_rows(call),
            [&](const stl_program &, uint64_t i) { return stl_call_row(&call, i, false); });
}

KERNEL stl_table_scatter_rows(const stl_table_call call)
{
    if (!stl_is_cancelled(&call.cancel))
        move_pieces<true>(call.program, call.count, callers_rows(call),
                          [&](const stl_program &, uint64_t i) {
                              return stl_call_writes(&call, i) ? stl_call_row(&call, i, true) : 0;
                          });
}

/* The first half of the counting sort: counts the ids of each bucket. */
KERNEL stl_table_count_ids(const stl_table_sort sort)
{
    stl_buckets *buckets = reinterpret_cast<stl_buckets *>(sort.buckets);
    for (uint64_t i = thread_number(); i < sort.call.count; i += thread_count())
        atomicAdd(&buckets->sizes[stl_sort_bucket(&sort, i)], 1);
}

/* The second half: writes each id to the next free position of its bucket. */
KERNEL stl_table_sort_ids(const stl_table_sort sort)
{
    __shared__ uint32_t starts[STL_BUCKETS];
    stl_buckets *buckets = reinterpret_cast<stl_buckets *>(sort.buckets);
    find_starts(starts, buckets->sizes);
    for (uint64_t i = thread_number(); i < sort.call.count; i += thread_count()) {
        const uint32_t bucket = stl_sort_bucket(&sort, i);
        stl_sort_place(&sort, i, starts[bucket] + atomicAdd(&buckets->placed[bucket], 1));
    }
}

/* Sums the caller's rows of each id, all but the last one, into the sums of that last index. */
KERNEL stl_table_sum_repeats(const stl_table_call call)
{
    for_each_element(call, [&](uint64_t i, uint64_t last, uint64_t element) {
        if (i != last)
            add_to_sum(call, last * call.row_elements + element,
                       stl_call_addend(&call, i, element));
    });
}

/* Adds each id's last row, and the sum of its other rows, to the table. */
KERNEL stl_table_add_rows(const stl_table_call call)
{
    for_each_element(call, [&](uint64_t i, uint64_t last, uint64_t element) {
        if (i == last)
            stl_call_add_element(&call, i, element);
    });
}

/* A kernel that calls a function for each of its items, unless the call is cancelled. */
#define ITEM_KERNEL(unused, number, function)                                                      \
    KERNEL function##_kernel(const stl_lookup_call call)                                           \
    {                                                                                              \
        if (!stl_is_cancelled(&call.cancel))                                                       \
            for (uint64_t item = thread_number(); item < call.items; item += thread_count())       \
                function(&call, item);                                                             \
    }
STL_TABLE_ITEM_KERNELS(ITEM_KERNEL, )

/* In these two, each row of the grid works on one part. */

KERNEL stl_table_read_ids(const stl_parts_launch launch)
{
    const uint64_t items = stl_part_items(&launch, blockIdx.y, false);
    for (uint64_t item = thread_number(); item < items; item += thread_count())
        stl_read_ids(&launch.call, &launch.parts[blockIdx.y], item);
}

KERNEL stl_table_pool_bags(const stl_parts_launch launch)
{
    const uint64_t items = stl_part_items(&launch, blockIdx.y, true);
    for (uint64_t item = thread_number(); item < items; item += thread_count())
        stl_pool_bags(&launch.call, &launch.parts[blockIdx.y], item);
}

#endif
