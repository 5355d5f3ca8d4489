/* One gather or scatter on a table, as C and CUDA share it.
 *
 * A first kernel checks the ids and, for a scatter, finds the last index of each: `claims` is a
 * hash table with one entry for each distinct id, which holds that index plus one. Only the last
 * index of an id then writes its row, so rows are never torn and never written by two threads. */
#ifndef STL_KERNELS_TABLE_CALL_H
#define STL_KERNELS_TABLE_CALL_H

#include "table_cache.h"

struct stl_table_call {
    uint64_t table;
    uint64_t table_rows;
    uint64_t row_elements;
    uint64_t ids; /* 0 stands for the ids 0 to count - 1 */
    uint64_t count;
    uint64_t rows;        /* the caller's, end to end */
    uint64_t places;      /* uint32: which of the caller's rows goes with each id; 0 if the i-th */
    uint64_t place_count; /* the number of the caller's rows, if there are places */
    uint32_t id_bytes;
    uint32_t table_dtype;
    uint32_t rows_dtype;
    uint32_t sum_dtype; /* float32, float64 or int64 */
    uint64_t program;

    struct stl_table_cache cache;
    struct stl_cancel cancel;
    uint64_t claims; /* zeroed; 0 for a gather, or if no id repeats */
    uint64_t claim_mask;
    uint64_t sums; /* zeroed: for each row, the sum of the earlier ones with its id */
};

/* The id at `index`. A negative id becomes a very large one, so one comparison checks its range. */
STL_INLINE uint64_t stl_call_id(const struct stl_table_call *call, uint64_t index)
{
    return call->ids ? stl_load_index(call->ids, index, call->id_bytes) : index;
}

STL_INLINE uint64_t stl_call_row_bytes(const struct stl_table_call *call)
{
    return call->row_elements * stl_element_bytes(call->table_dtype);
}

/* The address of the table's row for the id at `index`, which may be in the cache. */
STL_INLINE uint64_t stl_call_row(const struct stl_table_call *call, uint64_t index, bool writes)
{
    return stl_locate_row(&call->cache, call->table, stl_call_row_bytes(call),
                          stl_call_id(call, index), writes);
}

/* Returns whether the id at `index` is in range, and cancels the call if it is not. */
STL_INLINE bool stl_call_check_id(const struct stl_table_call *call, uint64_t index)
{
    const uint64_t id = stl_call_id(call, index);
    if (id >= call->table_rows)
        stl_cancel_call(&call->cancel, STL_BAD_MOVE_ID, id, index, call->table_rows);
    return id < call->table_rows;
}

/* The number of the caller's row that goes with the id at `index`. */
STL_INLINE uint64_t stl_call_place(const struct stl_table_call *call, uint64_t index)
{
    return call->places ? ((const uint32_t *)(uintptr_t)call->places)[index] : index;
}

STL_INLINE uint64_t stl_call_callers_row_count(const struct stl_table_call *call)
{
    return call->places ? call->place_count : call->count;
}

/* Where the search for an id in `claims` begins. */
STL_INLINE uint64_t stl_call_first_slot(const struct stl_table_call *call, uint64_t id)
{
    return id * UINT64_C(0x9e3779b97f4a7c15) >> 32 & call->claim_mask;
}

/* The entry of `claims` that holds an id, or the empty one where it would go. */
STL_INLINE uint32_t *stl_call_claim(const struct stl_table_call *call, uint64_t id)
{
    uint32_t *claims = (uint32_t *)(uintptr_t)call->claims;
    uint64_t slot = stl_call_first_slot(call, id);
    while (claims[slot] && stl_call_id(call, claims[slot] - 1) != id)
        slot = (slot + 1) & call->claim_mask;
    return claims + slot;
}

/* The last index that has the same id as `index`. */
STL_INLINE uint64_t stl_call_last_of(const struct stl_table_call *call, uint64_t index)
{
    return call->claims ? *stl_call_claim(call, stl_call_id(call, index)) - 1 : index;
}

/* Whether a scatter writes the row at `index`: its id is in range, and no later index repeats it.
 */
STL_INLINE bool stl_call_writes(const struct stl_table_call *call, uint64_t index)
{
    return stl_call_id(call, index) < call->table_rows && stl_call_last_of(call, index) == index;
}

/* Adds two numbers, given as the bits of a float32, a float64 or an int64. */
STL_INLINE uint64_t stl_add_bits(uint64_t a, uint64_t b, uint32_t dtype)
{
    if (dtype == STL_FLOAT32)
        return stl_float_bits(stl_as_float((uint32_t)a) + stl_as_float((uint32_t)b));
    return dtype == STL_FLOAT64 ? stl_double_bits(stl_as_double(a) + stl_as_double(b)) : a + b;
}

/* An element of the caller's rows, in the dtype of the sums. */
STL_INLINE uint64_t stl_call_addend(const struct stl_table_call *call, uint64_t index,
                                    uint64_t element)
{
    const uint32_t bytes = stl_element_bytes(call->rows_dtype);
    const uint64_t at = call->rows + (index * call->row_elements + element) * bytes;
    return stl_real_cast(stl_load_element(at, bytes), call->rows_dtype, call->sum_dtype);
}

/* Adds an element of the last row of an id, and the sum of the others, to the table. */
STL_INLINE void stl_call_add_element(const struct stl_table_call *call, uint64_t index,
                                     uint64_t element)
{
    const uint32_t dtype = call->sum_dtype;
    const uint32_t sum_bytes = stl_element_bytes(dtype);
    const uint32_t bytes = stl_element_bytes(call->table_dtype);
    const uint64_t at = stl_call_row(call, index, true) + element * bytes;
    const uint64_t stored = stl_real_cast(stl_load_element(at, bytes), call->table_dtype, dtype);
    const uint64_t others = stl_load_element(
        call->sums + (index * call->row_elements + element) * sum_bytes, sum_bytes);
    const uint64_t total = stl_add_bits(others, stl_call_addend(call, index, element), dtype);
    const struct stl_bits result = {
        stl_real_cast(stl_add_bits(stored, total, dtype), dtype, call->table_dtype), 0};
    stl_store_element(at, result, bytes);
}

#endif
