#include "table/sorter.h"

#include "base/math.h"

#define BUCKETS_BYTES sizeof(struct stl_buckets)

/* A sorted call has few blocks. Each works through its own part of the table, so more blocks would
 * need more address translations at once. */
#define SORTED_BLOCKS 16

int stl_sorter_prepare(struct stl_sorter *sorter, struct stl_device *device, uint64_t count,
                       void *idle)
{
    const uint64_t bytes = BUCKETS_BYTES + count * (sizeof(uint64_t) + sizeof(uint32_t));
    return stl_scratch_reserve(&sorter->scratch, device, bytes, idle, NULL);
}

int stl_sorter_enqueue(const struct stl_sorter *sorter, struct stl_device *device,
                       struct stl_table_call *call, void *stream, stl_error *err)
{
    const uint64_t ids = (uintptr_t)sorter->scratch.memory + BUCKETS_BYTES;
    struct stl_table_sort sort = {
        .call = *call,
        .bucket_rows = stl_div_up(stl_max(call->table_rows, 1), STL_BUCKETS),
        .buckets = (uintptr_t)sorter->scratch.memory,
        .ids = ids,
        .places = ids + call->count * sizeof(uint64_t),
    };
    call->ids = sort.ids;
    call->id_bytes = sizeof(uint64_t);
    call->places = sort.places;
    call->place_count = call->count;
    call->claims = 0;

    const uint32_t blocks = device->multiprocessors;
    int rc = device->ops->zero(device, sorter->scratch.memory, BUCKETS_BYTES, stream, err);
    if (rc == 0)
        rc = device->ops->launch(device, STL_KERNEL_TABLE_COUNT, &sort, blocks, 1, stream, err);
    return rc < 0
               ? rc
               : device->ops->launch(device, STL_KERNEL_TABLE_SORT, &sort, blocks, 1, stream, err);
}

int stl_sorted_move(struct stl_device *device, struct stl_table_call *call, bool scatters,
                    void *stream, stl_error *err)
{
    return device->ops->launch(device, stl_move_kernel(scatters), call, SORTED_BLOCKS, 1, stream,
                               err);
}
