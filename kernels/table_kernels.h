/* The table's part of STL_KERNEL_LIST in lib/device/device.h. Each line has a kernel's number, its
 * name on the GPU, the function that does its work on the CPU, and the struct that both take. */
#ifndef STL_KERNELS_TABLE_KERNELS_H
#define STL_KERNELS_TABLE_KERNELS_H

#define STL_TABLE_KERNEL_LIST(X)                                                                   \
    X(STL_KERNEL_TABLE_CLAIM, stl_table_claim_ids, stl_host_table_claim, stl_table_call)           \
    X(STL_KERNEL_TABLE_GATHER, stl_table_gather_rows, stl_host_table_gather, stl_table_call)       \
    X(STL_KERNEL_TABLE_SCATTER, stl_table_scatter_rows, stl_host_table_scatter, stl_table_call)    \
    X(STL_KERNEL_TABLE_COUNT, stl_table_count_ids, stl_host_table_count, stl_table_sort)           \
    X(STL_KERNEL_TABLE_SORT, stl_table_sort_ids, stl_host_table_sort, stl_table_sort)              \
    X(STL_KERNEL_TABLE_SUM, stl_table_sum_repeats, stl_host_table_sum, stl_table_call)             \
    X(STL_KERNEL_TABLE_ADD, stl_table_add_rows, stl_host_table_add, stl_table_call)                \
    X(STL_KERNEL_TABLE_READ_IDS, stl_table_read_ids, stl_host_table_read_ids, stl_parts_launch)    \
    X(STL_KERNEL_TABLE_POOL, stl_table_pool_bags, stl_host_table_pool, stl_parts_launch)           \
    STL_TABLE_ITEM_KERNELS(STL_LIST_ITEM_KERNEL, X)

/* The kernels that only call a function for each item of a struct stl_lookup_call. Their entry
 * points, for the GPU and for the CPU, are generated from this list. */
#define STL_TABLE_ITEM_KERNELS(Y, context)                                                         \
    Y(context, STL_KERNEL_TABLE_MERGE, stl_merge_keys)                                             \
    Y(context, STL_KERNEL_TABLE_HITS, stl_find_hits)                                               \
    Y(context, STL_KERNEL_TABLE_SLOTS, stl_claim_slots)                                            \
    Y(context, STL_KERNEL_TABLE_FILL, stl_fill_slots)                                              \
    Y(context, STL_KERNEL_TABLE_WRITE_BACK, stl_write_back_slots)                                  \
    Y(context, STL_KERNEL_TABLE_FETCH, stl_fetch_distinct)                                         \
    Y(context, STL_KERNEL_TABLE_SUM_CHUNKS, stl_sum_chunks)                                        \
    Y(context, STL_KERNEL_TABLE_JOIN_CARRIES, stl_join_carries)                                    \
    Y(context, STL_KERNEL_TABLE_ACCUMULATE, stl_accumulate_rows)                                   \
    Y(context, STL_KERNEL_TABLE_UPDATE, stl_update_rows)

#define STL_LIST_ITEM_KERNEL(X, number, function)                                                  \
    X(number, function##_kernel, function##_on_host, stl_lookup_call)

#endif
