/* What a table's kernels do, on the CPU. */
#ifndef STL_TABLE_HOST_TABLE_H
#define STL_TABLE_HOST_TABLE_H

#include "table_sort.h"

void stl_host_table_claim(const struct stl_table_call *call);
void stl_host_table_gather(const struct stl_table_call *call);
void stl_host_table_scatter(const struct stl_table_call *call);
void stl_host_table_count(const struct stl_table_sort *sort);
void stl_host_table_sort(const struct stl_table_sort *sort);
void stl_host_table_sum(const struct stl_table_call *call);
void stl_host_table_add(const struct stl_table_call *call);

#endif
