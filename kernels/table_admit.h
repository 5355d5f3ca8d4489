/* The kernels that bring a call's rows into the caches of its tables, and that write a cache back.
 * table_lookup.h explains positions, heads and items.
 *
 * Admission takes three launches, since each step must be over for all rows before the next begins.
 * Only the last changes what a cache holds, so a call that fails in between leaves it correct. */
#ifndef STL_KERNELS_TABLE_ADMIT_H
#define STL_KERNELS_TABLE_ADMIT_H

#include "table_lookup.h"

/* What happens to the row at one position, in one table's cache. */
struct stl_admission {
    uint64_t slot;       /* that the row is to be copied to, or STL_NO_SLOT */
    uint64_t write_back; /* where that slot's present row must go; 0 if it can be dropped */
};

/* One in this many misses that do not repeat is admitted to a full set. */
#define STL_ADMISSION_ODDS 8

/* Stands for the slot of a miss until one has been claimed. */
#define STL_SLOT_WANTED (STL_NO_SLOT - 1)

STL_INLINE struct stl_admission *stl_admission_at(const struct stl_lookup_call *call,
                                                  uint64_t position, uint32_t table)
{
    return STL_ARRAY_AT(struct stl_admission, call->admissions) + position * call->table_count +
           table;
}

/* Step one: protects the slots of the rows that are cached, and notes the misses. An item is a
 * position. */
STL_INLINE void stl_find_hits(const struct stl_lookup_call *call, uint64_t item)
{
    const bool is_head = stl_is_head(call, item);
    for (uint32_t t = 0; t < call->table_count; t++) {
        const struct stl_table_cache *cache = &call->tables[t].cache;
        bool is_miss = false;
        if (is_head && cache->sets) {
            const uint64_t slot = stl_find_slot(cache, stl_id_at(call, item));
            is_miss = slot == STL_NO_SLOT;
            if (!is_miss)
                stl_touch_slot(cache, slot);
            /* With one address in each branch, the GPU joins a warp's additions into one. */
            if (call->counters && t == 0 && is_miss)
                stl_increment(STL_ARRAY_AT(uint64_t, call->counters) + 1);
            else if (call->counters && t == 0)
                stl_increment(STL_ARRAY_AT(uint64_t, call->counters));
        }
        stl_admission_at(call, item, t)->slot = is_miss ? STL_SLOT_WANTED : STL_NO_SLOT;
    }
}

/* Whether a miss is worth an eviction. Evicted rows go back to scattered addresses, which costs
 * twice as much as using the new row where it lies, and most misses are not seen again soon. So an
 * id must repeat within the call, or win a draw, which a frequent id soon does. */
STL_INLINE bool stl_may_evict_for(const struct stl_lookup_call *call, uint64_t position)
{
    const uint64_t id = stl_id_at(call, position);
    return call->is_prefetch ||
           (position + 1 < call->count && stl_id_at(call, position + 1) == id) ||
           stl_hash(id ^ call->tables[0].cache.clock << 40) % STL_ADMISSION_ODDS == 0;
}

/* Step two: claims a slot for each miss. An item is a position. */
STL_INLINE void stl_claim_slots(const struct stl_lookup_call *call, uint64_t item)
{
    for (uint32_t t = 0; t < call->table_count; t++) {
        struct stl_admission *admission = stl_admission_at(call, item, t);
        if (admission->slot != STL_SLOT_WANTED)
            continue;
        const uint64_t slot = stl_claim_slot(&call->tables[t].cache, stl_id_at(call, item),
                                             stl_may_evict_for(call, item));
        admission->slot = slot;
        admission->write_back =
            slot == STL_NO_SLOT ? 0 : stl_write_back_address(&call->tables[t], slot);
    }
}

/* Step three: writes each evicted row back, and reads the new row into its slot. No evicted row is
 * among the call's, so no two items touch one row. An item is a lane of a position. */
STL_INLINE void stl_fill_slots(const struct stl_lookup_call *call, uint64_t item)
{
    const uint64_t position = item >> call->lane_bits;
    const struct stl_lane lane = stl_lane_of(call, item);
    for (uint32_t t = 0; t < call->table_count; t++) {
        const struct stl_admission *admission = stl_admission_at(call, position, t);
        const uint64_t slot = admission->slot;
        if (slot == STL_NO_SLOT)
            continue;
        const struct stl_table_rows *table = &call->tables[t];
        const uint64_t id = stl_id_at(call, position), bytes = table->row_bytes;
        stl_replace_row(table->cache.rows + slot * bytes, table->data + id * bytes,
                        admission->write_back, bytes, lane);
        if (lane.number == 0) {
            STL_ARRAY_AT(uint64_t, table->cache.tags)[slot] = id + 1;
            STL_ARRAY_AT(uint8_t, table->cache.dirty)[slot] = 0;
        }
    }
}

/* Copies the changed rows of the first table's cache to the table. An item is a lane of a slot. */
STL_INLINE void stl_write_back_slots(const struct stl_lookup_call *call, uint64_t item)
{
    const struct stl_table_rows *table = &call->tables[0];
    const uint64_t slot = item >> call->lane_bits, to = stl_write_back_address(table, slot);
    if (to)
        stl_copy_row(to, table->cache.rows + slot * table->row_bytes, table->row_bytes,
                     stl_lane_of(call, item));
}

#endif
