/* Puts a call's ids in the order of their rows' addresses, nearly, on the device. Neighbouring rows
 * then share an address translation, whether a kernel or the CPU moves them.
 *
 * A sorter belongs to its table's lock, and its memory to the call that the stream has reached. */
#ifndef STL_TABLE_SORTER_H
#define STL_TABLE_SORTER_H

#include "device/device.h"
#include "table_sort.h"

struct stl_sorter {
    struct stl_scratch scratch; /* the buckets, the sorted ids, then their places */
};

/* Takes the memory for `count` ids, for which it may wait for the event `idle`. */
int stl_sorter_prepare(struct stl_sorter *sorter, struct stl_device *device, uint64_t count,
                       void *idle);

/* Queues the sort of ids that have been checked and claimed, and makes `call` use its result. */
int stl_sorter_enqueue(const struct stl_sorter *sorter, struct stl_device *device,
                       struct stl_table_call *call, void *stream, stl_error *err);

static inline enum stl_kernel stl_move_kernel(bool scatters)
{
    return scatters ? STL_KERNEL_TABLE_SCATTER : STL_KERNEL_TABLE_GATHER;
}

/* Queues the moving of a sorted call's rows by a kernel. */
int stl_sorted_move(struct stl_device *device, struct stl_table_call *call, bool scatters,
                    void *stream, stl_error *err);

#endif
