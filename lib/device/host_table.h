/* What a table's kernels do, on the CPU. */
#ifndef STL_DEVICE_HOST_TABLE_H
#define STL_DEVICE_HOST_TABLE_H

#include "table_kernels.h"
#include "table_lookup.h"
#include "table_sort.h"

void stl_host_table_claim(const struct stl_table_call *call);
void stl_host_table_gather(const struct stl_table_call *call);
void stl_host_table_scatter(const struct stl_table_call *call);
void stl_host_table_count(const struct stl_table_sort *sort);
void stl_host_table_sort(const struct stl_table_sort *sort);
void stl_host_table_sum(const struct stl_table_call *call);
void stl_host_table_add(const struct stl_table_call *call);
void stl_host_table_read_ids(const struct stl_parts_launch *launch);
void stl_host_table_pool(const struct stl_parts_launch *launch);

#define STL_DECLARE_ON_HOST(unused, number, function)                                              \
    void function##_on_host(const struct stl_lookup_call *call);
STL_TABLE_ITEM_KERNELS(STL_DECLARE_ON_HOST, )
#undef STL_DECLARE_ON_HOST

#endif
