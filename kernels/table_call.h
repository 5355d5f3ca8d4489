/* One gather or scatter on a table, as C and CUDA share it.
 *
 * A first kernel checks the ids and, for a scatter, finds the last index of each: `claims` is a
 * hash table with one entry for each distinct id, which holds that index plus one. Only the last
 * index of an id then writes its row, so rows are never torn and never written by two threads. */
#ifndef STL_KERNELS_TABLE_CALL_H
#define STL_KERNELS_TABLE_CALL_H

#include "gather.h"

#define STL_BAD_IDS 64

/* In pinned memory, and written by the device alone: a bad id of each of the latest calls that were
 * cancelled, in a ring, and then their count. */
struct stl_bad_ids {
    uint64_t count;
    int64_t ids[STL_BAD_IDS];
    uint64_t indices[STL_BAD_IDS];
};

struct stl_table_call {
    uint64_t table;
    uint64_t table_rows;
    uint64_t row_elements;
    uint64_t ids; /* 0: the first `count` rows */
    uint64_t count;
    uint64_t rows;   /* the caller's, packed */
    uint64_t places; /* for each id, which of those is its row, in 32 bits; 0: they are in order */
    uint64_t place_count; /* of the caller's rows, if there are places */
    uint32_t id_bytes;
    uint32_t table_dtype;
    uint32_t rows_dtype;
    uint32_t sum_dtype; /* float32, float64 or int64 */
    uint64_t program;

    uint64_t serial;    /* of this call, from 1 */
    uint64_t cancelled; /* where the serial of the latest call with a bad id is kept */
    uint64_t report;    /* a stl_bad_ids */
    uint64_t claims;    /* zeroed; 0 for a gather, or if no id repeats */
    uint64_t claim_mask;
    uint64_t sums; /* zeroed: for each row, the sum of the earlier ones with its id */
};

/* A negative id becomes a very large one. */
STL_INLINE uint64_t stl_call_id(const struct stl_table_call *call, uint64_t index)
{
    if (!call->ids)
        return index;
    const uint64_t id = stl_load_element(call->ids + index * call->id_bytes, call->id_bytes);
    return call->id_bytes == 4 ? (uint64_t)(int64_t)(int32_t)id : id;
}

STL_INLINE bool stl_call_cancelled(const struct stl_table_call *call)
{
    return stl_load_element(call->cancelled, 8) == call->serial;
}

STL_INLINE uint64_t stl_call_row_bytes(const struct stl_table_call *call)
{
    return call->row_elements * stl_element_bytes(call->table_dtype);
}

STL_INLINE uint64_t stl_call_row(const struct stl_table_call *call, uint64_t index)
{
    return call->table + stl_call_id(call, index) * stl_call_row_bytes(call);
}

STL_INLINE uint64_t stl_call_place(const struct stl_table_call *call, uint64_t index)
{
    return call->places ? ((const uint32_t *)(uintptr_t)call->places)[index] : index;
}

STL_INLINE uint64_t stl_call_callers_rows(const struct stl_table_call *call)
{
    return call->places ? call->place_count : call->count;
}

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

STL_INLINE uint64_t stl_call_last_of(const struct stl_table_call *call, uint64_t index)
{
    return call->claims ? *stl_call_claim(call, stl_call_id(call, index)) - 1 : index;
}

/* Whether a scatter writes the row of this id. */
STL_INLINE bool stl_call_writes(const struct stl_table_call *call, uint64_t index)
{
    return stl_call_id(call, index) < call->table_rows && stl_call_last_of(call, index) == index;
}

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
    const uint64_t at = stl_call_row(call, index) + element * bytes;
    const uint64_t stored = stl_real_cast(stl_load_element(at, bytes), call->table_dtype, dtype);
    const uint64_t others = stl_load_element(
        call->sums + (index * call->row_elements + element) * sum_bytes, sum_bytes);
    const uint64_t total = stl_add_bits(others, stl_call_addend(call, index, element), dtype);
    const struct stl_bits result = {
        stl_real_cast(stl_add_bits(stored, total, dtype), dtype, call->table_dtype), 0};
    stl_store_element(at, result, bytes);
}

#endif
