/* What a table's kernels do, on the CPU. */
#ifndef STL_TABLE_HOST_TABLE_H
#define STL_TABLE_HOST_TABLE_H

#include "table_call.h"

void stl_host_table_claim(const struct stl_table_call *call);
void stl_host_table_gather(const struct stl_table_call *call);
void stl_host_table_scatter(const struct stl_table_call *call);
void stl_host_table_list(const struct stl_table_call *call);
void stl_host_table_sum(const struct stl_table_call *call);
void stl_host_table_add(const struct stl_table_call *call);

#endif
