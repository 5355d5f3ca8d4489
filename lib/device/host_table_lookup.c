/* The kernels of a table's lookups, updates and cache, as loops over their items for the CPU. */
#include "base/math.h"
#include "device/device.h"
#include "device/host_table.h"
#include "table_admit.h"
#include "table_pool.h"
#include "table_update.h"

#define PREFETCH_ROWS 4
#define MOST_PREFETCH_BYTES 1024
#define CACHE_LINE 64

static inline __attribute__((always_inline)) void prefetch_row(uint64_t row, uint64_t bytes)
{
    for (uint64_t at = 0; at < stl_min(bytes, MOST_PREFETCH_BYTES); at += CACHE_LINE)
        __builtin_prefetch(STL_ARRAY_AT(const char, row + at));
}

/* Prefetches the rows that a kernel will soon read at random: those of a later position in an
 * update, and the gradients of the next chunk in a sum. */
static inline __attribute__((always_inline)) void prefetch_for(const struct stl_lookup_call *call,
                                                               bool updates, uint64_t item)
{
    const uint64_t first = updates ? item + PREFETCH_ROWS : (item + 1) * STL_SUM_CHUNK;
    const uint64_t end = stl_min(first + (updates ? 1 : STL_SUM_CHUNK), call->count);
    for (uint64_t position = first; position < end; position++) {
        for (uint32_t t = 0; updates && t < call->table_count; t++)
            prefetch_row(call->tables[t].data +
                             stl_id_at(call, position) * call->tables[t].row_bytes,
                         call->tables[t].row_bytes);
        if (!updates)
            prefetch_row(STL_ARRAY_AT(uint64_t, call->sources)[stl_index_at(call, position)],
                         call->row_elements * sizeof(float));
    }
}

/* One pass of the sort that joins pairs of runs. One thread is quicker at that with a plain merge
 * than with the kernel's binary searches, and the result is the same. */
static void merge_pairs(const struct stl_lookup_call *call)
{
    const uint64_t *keys = STL_ARRAY_AT(const uint64_t, call->keys);
    uint64_t *merged = STL_ARRAY_AT(uint64_t, call->merged_keys);
    for (uint64_t first = 0; first < call->count; first += 2 * call->stride) {
        const uint64_t middle = stl_min(first + call->stride, call->count);
        const uint64_t end = stl_min(middle + call->stride, call->count);
        for (uint64_t at = first, left = first, right = middle; at < end; at++) {
            const uint64_t a = left < middle ? keys[left] : UINT64_MAX;
            const uint64_t b = right < end ? keys[right] : UINT64_MAX;
            merged[at] = stl_min(a, b);
            left += a < b;
            right += a >= b;
        }
    }
}

/* Whether the call is the usual one of a CPU table: float32 throughout, with no lanes. */
static bool is_plain(const struct stl_lookup_call *call)
{
    bool plain = !call->lane_bits && call->rows_dtype == STL_FLOAT32 && !call->rule.rounding_key;
    for (uint32_t t = 0; t < call->table_count; t++)
        plain = plain && call->tables[t].dtype == STL_FLOAT32;
    return plain;
}

/* A copy of a plain call with those facts as constants, so that the compiler drops other cases. */
static inline __attribute__((always_inline)) struct stl_lookup_call
as_plain(const struct stl_lookup_call *call)
{
    struct stl_lookup_call plain = *call;
    plain.lane_bits = 0;
    plain.rule.rounding_key = 0;
    plain.rows_dtype = plain.sum_dtype = STL_FLOAT32;
    STL_UNROLL
    for (uint32_t t = 0; t < STL_CALL_TABLES; t++)
        plain.tables[t].dtype = STL_FLOAT32;
    return plain;
}

#define DEFINE_ON_HOST(unused, number, function)                                                   \
    void function##_on_host(const struct stl_lookup_call *call)                                    \
    {                                                                                              \
        const bool updates = (number) == STL_KERNEL_TABLE_UPDATE;                                  \
        if (stl_is_cancelled(&call->cancel))                                                       \
            return;                                                                                \
        if ((number) == STL_KERNEL_TABLE_MERGE && call->fan_in == 2) {                             \
            merge_pairs(call);                                                                     \
        } else if ((updates || (number) == STL_KERNEL_TABLE_SUM_CHUNKS) && is_plain(call)) {       \
            const struct stl_lookup_call plain = as_plain(call);                                   \
            for (uint64_t item = 0; item < plain.items; item++) {                                  \
                prefetch_for(call, updates, item);                                                 \
                function(&plain, item);                                                            \
            }                                                                                      \
        } else {                                                                                   \
            for (uint64_t item = 0; item < call->items; item++)                                    \
                function(call, item);                                                              \
        }                                                                                          \
    }
STL_TABLE_ITEM_KERNELS(DEFINE_ON_HOST, )

void stl_host_table_read_ids(const struct stl_parts_launch *launch)
{
    for (uint64_t part = 0; part < launch->part_count; part++)
        for (uint64_t item = 0, items = stl_part_items(launch, part, false); item < items; item++)
            stl_read_ids(&launch->call, &launch->parts[part], item);
}

void stl_host_table_pool(const struct stl_parts_launch *launch)
{
    const struct stl_lookup_call *call = &launch->call;
    for (uint64_t number = 0; number < launch->part_count; number++) {
        const struct stl_lookup_part *part = &launch->parts[number];
        const uint64_t *sources = STL_ARRAY_AT(const uint64_t, call->sources) + part->first_index;
        uint64_t prefetched = 0;
        for (uint64_t item = 0, items = stl_part_items(launch, number, true); item < items;
             item++) {
            const uint64_t end = stl_bag_end(part, item >> call->lane_bits) + PREFETCH_ROWS;
            for (; prefetched < stl_min(end, part->count); prefetched++)
                prefetch_row(sources[prefetched], call->tables[0].row_bytes);
            stl_pool_bags(call, part, item);
        }
    }
}
