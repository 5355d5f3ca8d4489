/* Sorts rows by their addresses, on the GPU, for a gather that then fetches them in that order.
 *
 * The GPU must translate an address for each row that it reads from host memory. On large data,
 * small rows in random order make that the limit, long before the link is full. */
#ifndef STL_GATHER_ROW_SORT_H
#define STL_GATHER_ROW_SORT_H

#include "device/device.h"

/* The GPU memory that a sort takes: the buckets, and each row's number, address and place. */
#define STL_SORT_FIXED_BYTES sizeof(struct stl_buckets)
#define STL_SORT_ROW_BYTES (2 * sizeof(uint64_t) + sizeof(uint32_t))

/* Gives a job the memory to sort up to `rows` rows. `span` is the range of their numbers, or of
 * their addresses if the job lists those. */
void stl_row_sort_prepare(struct stl_look_ahead_job *job, uint64_t memory, uint64_t rows,
                          uint64_t span);

/* Queues the kernels that write the job's addresses: sorted, and with their places, if the job was
 * prepared for that. */
int stl_find_addresses(struct stl_device *device, struct stl_look_ahead_job *job, void *stream,
                       stl_error *err);

#endif
