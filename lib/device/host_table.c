/* The kernels of a table's gathers and scatters, as loops for the CPU. */
#include "device/host_table.h"

#include "device/host_gather.h"

#define PREFETCH_ROWS 8

/* Notes the last index of each id in the claims, if there are any. At the first id that is out of
 * range, cancels the call and reports the id. */
void stl_host_table_claim(const struct stl_table_call *call)
{
    for (uint64_t i = 0; i < call->count && stl_call_check_id(call, i); i++)
        if (call->claims)
            *stl_call_claim(call, stl_call_id(call, i)) = (uint32_t)i + 1;
}

/* The rows that the call moves: none if it is cancelled. */
static uint64_t row_count(const struct stl_table_call *call)
{
    return stl_is_cancelled(&call->cancel) ? 0 : call->count;
}

/* Copies and converts rows: from the caller to the table if `scatter`, and else the other way. */
static void move_rows(const struct stl_table_call *call, bool scatter)
{
    const struct stl_program *program = (const struct stl_program *)(uintptr_t)call->program;
    const uint64_t row_bytes = call->row_elements * stl_element_bytes(call->rows_dtype);
    for (uint64_t i = 0, count = row_count(call); i < count; i++) {
        if (i + PREFETCH_ROWS < count)
            __builtin_prefetch(
                (const void *)(uintptr_t)stl_call_row(call, i + PREFETCH_ROWS, false));
        if (scatter && !stl_call_writes(call, i))
            continue;
        const uint64_t ours = stl_call_row(call, i, scatter);
        const uint64_t theirs = call->rows + stl_call_place(call, i) * row_bytes;
        stl_host_convert((uint8_t *)(uintptr_t)(scatter ? ours : theirs), scatter ? theirs : ours,
                         program->run_elements, program, 0);
    }
}

void stl_host_table_gather(const struct stl_table_call *call)
{
    move_rows(call, false);
}

void stl_host_table_scatter(const struct stl_table_call *call)
{
    move_rows(call, true);
}

void stl_host_table_count(const struct stl_table_sort *sort)
{
    struct stl_buckets *buckets = (struct stl_buckets *)(uintptr_t)sort->buckets;
    for (uint64_t i = 0; i < sort->call.count; i++)
        buckets->sizes[stl_sort_bucket(sort, i)]++;
}

/* The second half of a counting sort, after stl_host_table_count has counted each bucket's ids. */
void stl_host_table_sort(const struct stl_table_sort *sort)
{
    struct stl_buckets *buckets = (struct stl_buckets *)(uintptr_t)sort->buckets;
    for (size_t bucket = 1; bucket < STL_BUCKETS; bucket++)
        buckets->placed[bucket] = buckets->placed[bucket - 1] + buckets->sizes[bucket - 1];
    for (uint64_t i = 0; i < sort->call.count; i++)
        stl_sort_place(sort, i, buckets->placed[stl_sort_bucket(sort, i)]++);
}

/* Sums the caller's rows of each id, all but the last one, into the sums of that last index. */
void stl_host_table_sum(const struct stl_table_call *call)
{
    const uint32_t bytes = stl_element_bytes(call->sum_dtype);
    for (uint64_t i = 0, count = row_count(call); i < count; i++) {
        const uint64_t last = stl_call_last_of(call, i);
        for (uint64_t element = 0; last != i && element < call->row_elements; element++) {
            const uint64_t at = call->sums + (last * call->row_elements + element) * bytes;
            const uint64_t sum = stl_add_bits(stl_load_element(at, bytes),
                                              stl_call_addend(call, i, element), call->sum_dtype);
            stl_store_element(at, (struct stl_bits){sum, 0}, bytes);
        }
    }
}

/* Adds each id's last row, and the sum of its other rows, to the table. */
void stl_host_table_add(const struct stl_table_call *call)
{
    /* With the common dtypes as constants, the compiler drops the conversions. */
    struct stl_table_call floats = *call;
    floats.table_dtype = floats.rows_dtype = floats.sum_dtype = STL_FLOAT32;
    const bool all_floats = call->table_dtype == STL_FLOAT32 && call->rows_dtype == STL_FLOAT32;
    for (uint64_t i = 0, count = row_count(call); i < count; i++) {
        if (stl_call_last_of(call, i) != i)
            continue;
        for (uint64_t element = 0; element < call->row_elements; element++)
            if (all_floats)
                stl_call_add_element(&floats, i, element);
            else
                stl_call_add_element(call, i, element);
    }
}
