/* The steps that lookup.c, update.c and prefetch.c share: they check the caller's lookups, sort the
 * ids, and bring the rows into the caches. kernels/table_lookup.h describes the kernels. */
#ifndef STL_TABLE_LOOKUP_CALL_H
#define STL_TABLE_LOOKUP_CALL_H

#include "table/request.h"
#include "table_lookup.h"

/* A call has fewer ids than this. */
#define STL_LOOKUP_ID_LIMIT (UINT64_C(1) << 31)

struct stl_lookup_request {
    struct stl_request request;
    const stl_lookup_args *lookups; /* the caller's, of which there are `part_count` */
    size_t part_count;
    struct stl_lookup_part *parts; /* one for each of those */
    struct stl_lookup_call call;
};

/* What a kernel is told of a table alone, with no ids. */
struct stl_lookup_call stl_lookup_call_on(const stl_table *table);

/* The body of a public call: gives the request memory for its parts, and runs it. */
int stl_lookup_run(struct stl_lookup_request *request, stl_error *err);

/* Checks the caller's lookups, and fills in `parts` and `call`. A prefetch reads only their ids. */
int stl_lookup_check(struct stl_lookup_request *request, enum stl_lookup_purpose purpose,
                     stl_error *err);

/* Whether so many ids, each with its index, fit into the 64-bit keys of a call on this table. */
bool stl_lookup_fits(const stl_table *table, uint64_t count);

/* Reserves the scratch memory that the call's purpose needs, and points `call` to it and to the
 * request's tables. A row of the buffer has `buffer_row_bytes`. Also stages ids from the host. */
int stl_lookup_reserve(struct stl_lookup_request *request, uint64_t buffer_row_bytes,
                       stl_error *err);

/* Whether the table or any of its states has a cache. Valid after stl_lookup_reserve. */
bool stl_lookup_has_cache(const struct stl_lookup_call *call);

/* Launches a kernel that takes the request's `call`. */
int stl_lookup_launch(struct stl_lookup_request *request, enum stl_kernel kernel, uint64_t items,
                      stl_error *err);

/* Launches a kernel over all the parts: STL_KERNEL_TABLE_READ_IDS or STL_KERNEL_TABLE_POOL. */
int stl_lookup_launch_parts(const struct stl_lookup_request *request, enum stl_kernel kernel,
                            stl_error *err);

/* Queues the sort of the keys, and then the admission of their rows to each table's cache. */
int stl_lookup_sort_and_admit(struct stl_lookup_request *request, stl_error *err);

/* An operation's `finish`. On the CPU the kernels have run, so a bad id fails its own call. */
int stl_lookup_finish(struct stl_request *request, stl_error *err);

#endif
