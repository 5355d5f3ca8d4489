/* A table's cache of hot rows in GPU memory, as C and CUDA share it.
 *
 * Each row may be kept in one set of eight slots. While it is, that slot holds its true value, and
 * every kernel reads and writes it there. A changed row is written back to the table when it is
 * evicted. So the cache changes where a row is, and never what it holds.
 *
 * Eviction is "least frequently used, with dynamic ageing". A hit raises a slot's priority by one,
 * the slot of lowest priority is evicted, and its new row starts one higher. So priorities rise as
 * long as a set has misses, and overtake a row that is no longer used. */
#ifndef STL_KERNELS_TABLE_CACHE_H
#define STL_KERNELS_TABLE_CACHE_H

#include "gather.h"
#include "table_cancel.h"

#define STL_SET_SLOTS 8
#define STL_NO_SLOT UINT64_MAX

/* A priority stays within this of its set's lowest, so that a row that was once hot can leave. */
#define STL_MOST_PRIORITY_LEAD 32

/* A row that one of this many earlier calls used is evicted last. It may have been prefetched for
 * the next step, or be waiting for its update. */
#define STL_RECENT_CALLS 2

/* The addresses are of arrays with an entry for each slot. All zeros is no cache. */
struct stl_table_cache {
    uint64_t sets;
    uint64_t rows;
    uint64_t tags;  /* uint64: the id of the slot's row plus one; 0 if it is empty */
    uint64_t usage; /* uint64: `clock` at its last use in the high half, and its priority */
    uint64_t dirty; /* uint8: whether the row has changed since it was read from the table */
    uint64_t clock; /* counts the calls that read or update rows; only its low 32 bits matter */
};

/* Where all the rows of one table are. */
struct stl_table_rows {
    uint64_t data;
    uint64_t row_bytes;
    uint64_t dtype;
    struct stl_table_cache cache;
};

/* The threads that share a row: this is thread `number` of `count`. */
struct stl_lane {
    uint32_t number;
    uint32_t count;
};

struct __attribute__((aligned(STL_VECTOR_BYTES))) stl_vector {
    uint64_t low;
    uint64_t high;
};

/* Mixes the bits of a number, so that each affects all the others. */
STL_INLINE uint64_t stl_hash(uint64_t x)
{
    x = (x ^ x >> 33) * UINT64_C(0xff51afd7ed558ccd);
    x = (x ^ x >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return x ^ x >> 33;
}

/* The first slot of a row's set. Each run of `sets` consecutive ids has one row in every set, and
 * starts at a set chosen by a hash. So neither a range of ids nor a stride crowds a set. */
STL_INLINE uint64_t stl_first_slot(const struct stl_table_cache *cache, uint64_t id)
{
    return (id + (stl_hash(id / cache->sets) >> 33)) % cache->sets * STL_SET_SLOTS;
}

/* The slot that holds a row, or STL_NO_SLOT. */
STL_INLINE uint64_t stl_find_slot(const struct stl_table_cache *cache, uint64_t id)
{
    if (!cache->sets)
        return STL_NO_SLOT;
    const uint64_t first = stl_first_slot(cache, id);
    uint64_t found = STL_NO_SLOT;
    for (uint32_t i = 0; i < STL_SET_SLOTS; i++)
        found = STL_ARRAY_AT(const uint64_t, cache->tags)[first + i] == id + 1 ? first + i : found;
    return found;
}

/* The address of a row's true value, in the cache or in the table. With `writes`, a cached row is
 * marked as changed. */
STL_INLINE uint64_t stl_locate_row(const struct stl_table_cache *cache, uint64_t table,
                                   uint64_t row_bytes, uint64_t id, bool writes)
{
    const uint64_t slot = stl_find_slot(cache, id);
    if (slot == STL_NO_SLOT)
        return table + id * row_bytes;
    if (writes)
        STL_ARRAY_AT(uint8_t, cache->dirty)[slot] = 1;
    return cache->rows + slot * row_bytes;
}

STL_INLINE uint64_t stl_row_address(const struct stl_table_rows *table, uint64_t id, bool writes)
{
    return stl_locate_row(&table->cache, table->data, table->row_bytes, id, writes);
}

/* Notes a hit: the slot's priority rises, and this call will not evict it. */
STL_INLINE void stl_touch_slot(const struct stl_table_cache *cache, uint64_t slot)
{
    uint64_t *usage = STL_ARRAY_AT(uint64_t, cache->usage);
    const uint32_t priority = (uint32_t)usage[slot];
    bool may_rise = true;
    for (uint32_t i = 0; i < STL_SET_SLOTS; i++) {
        const uint64_t other = (uint32_t)usage[slot - slot % STL_SET_SLOTS + i];
        may_rise = may_rise && priority < other + STL_MOST_PRIORITY_LEAD;
    }
    usage[slot] = cache->clock << 32 | (uint32_t)(priority + may_rise);
}

/* Ranks a slot for eviction, lowest first: empty slots, then by priority, then the recently used
 * ones by age. UINT64_MAX is a slot that this call uses. */
STL_INLINE uint64_t stl_eviction_rank(const struct stl_table_cache *cache, uint64_t usage)
{
    const uint32_t age = (uint32_t)(cache->clock - (usage >> 32));
    return !usage ? 0 : age <= STL_RECENT_CALLS ? UINT64_MAX - age : (uint32_t)usage;
}

/* Reserves a slot for a row that is not cached, and returns it. Returns STL_NO_SLOT if this call
 * uses every slot of the set, or if none is empty and `may_evict` is false. The call's hits must
 * all have been touched by an earlier kernel. */
STL_INLINE uint64_t stl_claim_slot(const struct stl_table_cache *cache, uint64_t id, bool may_evict)
{
    const uint64_t first = stl_first_slot(cache, id);
    uint64_t *usage = STL_ARRAY_AT(uint64_t, cache->usage) + first;
    /* Another thread may claim the chosen slot first. Then the next best is tried. */
    for (uint32_t lost = 0;;) {
        uint32_t best = 0;
        uint64_t best_rank = UINT64_MAX, best_usage = 0;
        for (uint32_t i = 0; i < STL_SET_SLOTS; i++) {
            const uint64_t seen = usage[i], rank = stl_eviction_rank(cache, seen);
            if (!(lost >> i & 1) && rank < best_rank) {
                best = i;
                best_rank = rank;
                best_usage = seen;
            }
        }
        if (best_rank == UINT64_MAX || (best_usage && !may_evict))
            return STL_NO_SLOT;
        const uint64_t claimed = cache->clock << 32 | (uint32_t)(best_usage + 1);
        if (stl_compare_and_swap(usage + best, best_usage, claimed) == best_usage)
            return first + best;
        lost |= 1U << best;
    }
}

/* Copies one lane's share of a row from `from` to `to`. Unless `saved` is 0, what `to` held goes
 * there. Both reads come before both writes, so that PCIe carries data in both directions. */
STL_INLINE void stl_replace_row(uint64_t to, uint64_t from, uint64_t saved, uint64_t bytes,
                                struct stl_lane lane)
{
    const uint64_t alignment = to | from | saved | bytes;
    if (alignment % STL_VECTOR_BYTES == 0) {
        for (uint64_t i = lane.number; i < bytes / STL_VECTOR_BYTES; i += lane.count) {
            const struct stl_vector value = STL_ARRAY_AT(const struct stl_vector, from)[i];
            if (saved)
                STL_ARRAY_AT(struct stl_vector, saved)[i] = STL_ARRAY_AT(struct stl_vector, to)[i];
            STL_ARRAY_AT(struct stl_vector, to)[i] = value;
        }
        return;
    }
    const uint32_t unit = alignment % 4 == 0 ? 4 : alignment % 2 == 0 ? 2 : 1;
    for (uint64_t at = (uint64_t)lane.number * unit; at < bytes;
         at += (uint64_t)lane.count * unit) {
        const struct stl_bits value = {stl_load_element(from + at, unit), 0};
        if (saved) {
            const struct stl_bits old = {stl_load_element(to + at, unit), 0};
            stl_store_element(saved + at, old, unit);
        }
        stl_store_element(to + at, value, unit);
    }
}

STL_INLINE void stl_copy_row(uint64_t to, uint64_t from, uint64_t bytes, struct stl_lane lane)
{
#ifndef __CUDA_ARCH__
    if (lane.count == 1 && bytes) {
        memcpy(STL_ARRAY_AT(void, to), STL_ARRAY_AT(void, from), bytes);
        return;
    }
#endif
    stl_replace_row(to, from, 0, bytes, lane);
}

/* Where a slot's row must be written back to, or 0 if it has not changed. */
STL_INLINE uint64_t stl_write_back_address(const struct stl_table_rows *table, uint64_t slot)
{
    if (!STL_ARRAY_AT(const uint8_t, table->cache.dirty)[slot])
        return 0;
    return table->data +
           (STL_ARRAY_AT(const uint64_t, table->cache.tags)[slot] - 1) * table->row_bytes;
}

#endif
