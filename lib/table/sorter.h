/* Sorts the ids of a gather or scatter on the device, roughly: see kernels/table_sort.h.
 * Neighbouring rows then share an address translation, whether a kernel or the CPU moves them.
 *
 * A sorter belongs to its table's lock. Its memory belongs to the call that is running. */
#ifndef STL_TABLE_SORTER_H
#define STL_TABLE_SORTER_H

#include "device/device.h"
#include "table_sort.h"

struct stl_sorter {
    struct stl_scratch scratch; /* the buckets, the sorted ids, then their places */
};

/* Reserves memory for `count` ids. Before it replaces a smaller buffer, it waits for the event
 * `idle`. */
int stl_sorter_prepare(struct stl_sorter *sorter, struct stl_device *device, uint64_t count,
                       void *idle);

/* Queues the sort, and changes `call` to use the sorted ids. The kernel that checks and claims the
 * ids must have been queued before. */
int stl_sorter_enqueue(const struct stl_sorter *sorter, struct stl_device *device,
                       struct stl_table_call *call, void *stream, stl_error *err);

static inline enum stl_kernel stl_move_kernel(bool scatters)
{
    return scatters ? STL_KERNEL_TABLE_SCATTER : STL_KERNEL_TABLE_GATHER;
}

/* Queues the kernel that gathers or scatters the rows of a sorted call. */
int stl_sorted_move(struct stl_device *device, struct stl_table_call *call, bool scatters,
                    void *stream, stl_error *err);

#endif
