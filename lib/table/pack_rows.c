/* The CPU threads' part of a packed call: they copy rows between the table and the packed buffer.
 */
#include "table/packer.h"

#include "base/math.h"
#include "base/uncached.h"

#define PREFETCH_BYTES 4096
#define CACHE_LINE 64

/* Copies one task's rows, and prefetches the table's rows 4 KiB ahead of the copying. An id beyond
 * the table is skipped: the sort writes such an id where the call was cancelled, or where a later
 * index of a scatter has the same id. */
static void copy_task_rows(void *argument, uint64_t task)
{
    const struct stl_packing *packing = argument;
    const struct stl_table_call call = packing->call;
    const bool scatters = packing->scatters;
    uint8_t *table = (uint8_t *)(uintptr_t)call.table;
    uint8_t *packed = packing->packer->rows;
    const uint64_t bytes = stl_call_row_bytes(&call);
    /* Bypass the CPU's cache only for whole lines. Such a write to part of a line is slower. */
    const bool uncached = bytes % (scatters ? CACHE_LINE : STL_UNCACHED_UNIT) == 0;
    const uint64_t prefetched = scatters && uncached ? 0 : bytes;
    const uint64_t lead = stl_div_up(PREFETCH_BYTES, stl_max(bytes, CACHE_LINE));
    const uint64_t *ids = packing->ids;
    const uint64_t first = task * packing->task_rows;
    const uint64_t end = stl_min(first + packing->task_rows, packing->count);
    for (uint64_t i = first; i < end + lead; i++) {
        uint64_t id = i < end ? ids[i] : UINT64_MAX;
        for (uint64_t at = 0; id < call.table_rows && at < prefetched; at += CACHE_LINE)
            __builtin_prefetch(table + id * bytes + at);
        if (i < first + lead || (id = ids[i - lead]) >= call.table_rows)
            continue;
        uint8_t *spread = table + id * bytes;
        uint8_t *dense = packed + (i - lead) * bytes;
        uint8_t *to = scatters ? spread : dense, *from = scatters ? dense : spread;
        if (uncached)
            stl_copy_uncached(to, from, bytes);
        else
            memcpy(to, from, bytes);
    }
    stl_finish_uncached();
}

void stl_begin_packing(void *argument)
{
    struct stl_packing *packing = argument;
    stl_thread_pool_begin(packing->packer->threads, copy_task_rows, packing,
                          stl_div_up(packing->count, packing->task_rows),
                          packing->packer->tasks_done);
}

void stl_await_packing(void *argument)
{
    const struct stl_packing *packing = argument;
    stl_thread_pool_await(packing->packer->threads);
}

void stl_unpack_stage(void *argument)
{
    struct stl_packing *packing = argument;
    struct stl_thread_pool *threads = packing->packer->threads;
    if (!packing->stages_passed)
        stl_thread_pool_begin(threads, copy_task_rows, packing, 0, NULL);
    const uint64_t arrived =
        stl_min(++packing->stages_passed * packing->stage_rows, packing->count);
    stl_thread_pool_extend(threads, stl_div_up(arrived, packing->task_rows));
    if (arrived == packing->count)
        stl_thread_pool_await(threads);
}
