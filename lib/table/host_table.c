#include "table/host_table.h"

#include "gather/host_gather.h"

#define PREFETCH_ROWS 8

void stl_host_table_claim(const struct stl_table_call *call)
{
    struct stl_bad_ids *report = (struct stl_bad_ids *)(uintptr_t)call->report;
    for (uint64_t i = 0; i < call->count; i++) {
        const uint64_t id = stl_call_id(call, i);
        if (id < call->table_rows) {
            if (call->claims)
                *stl_call_claim(call, id) = (uint32_t)i + 1;
            continue;
        }
        *(uint64_t *)(uintptr_t)call->cancelled = call->serial;
        report->ids[report->count % STL_BAD_IDS] = (int64_t)id;
        report->indices[report->count % STL_BAD_IDS] = i;
        __atomic_store_n(&report->count, report->count + 1, __ATOMIC_RELEASE);
        return;
    }
}

/* The rows that the call moves: none if it is cancelled. */
static uint64_t row_count(const struct stl_table_call *call)
{
    return stl_call_cancelled(call) ? 0 : call->count;
}

static void move_rows(const struct stl_table_call *call, bool scatter)
{
    const struct stl_program *program = (const struct stl_program *)(uintptr_t)call->program;
    const uint64_t row_bytes = call->row_elements * stl_element_bytes(call->rows_dtype);
    for (uint64_t i = 0, count = row_count(call); i < count; i++) {
        if (i + PREFETCH_ROWS < count)
            __builtin_prefetch((const void *)(uintptr_t)stl_call_row(call, i + PREFETCH_ROWS));
        const uint64_t ours = stl_call_row(call, i);
        const uint64_t theirs = call->rows + stl_call_place(call, i) * row_bytes;
        if (!scatter || stl_call_writes(call, i))
            stl_host_make_run((uint8_t *)(uintptr_t)(scatter ? ours : theirs),
                              scatter ? theirs : ours, program, 0);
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

void stl_host_table_sort(const struct stl_table_sort *sort)
{
    struct stl_buckets *buckets = (struct stl_buckets *)(uintptr_t)sort->buckets;
    for (size_t bucket = 1; bucket < STL_BUCKETS; bucket++)
        buckets->placed[bucket] = buckets->placed[bucket - 1] + buckets->sizes[bucket - 1];
    for (uint64_t i = 0; i < sort->call.count; i++)
        stl_sort_place(sort, i, buckets->placed[stl_sort_bucket(sort, i)]++);
}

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
