/* For each struct that a table's kernel takes, a check that the GPU can reach the memory that it
 * names. kernel.c includes this file after it has defined `reach`. */
#ifndef T_DRIVER_TABLE_CHECKS_H
#define T_DRIVER_TABLE_CHECKS_H

#include "device/host_table.h"

static void reach_cache(const struct stl_table_cache *cache, uint64_t row_bytes)
{
    const uint64_t slots = cache->sets * STL_SET_SLOTS;
    reach(cache->rows, slots * row_bytes);
    reach(cache->tags, slots * sizeof(uint64_t));
    reach(cache->usage, slots * sizeof(uint64_t));
    reach(cache->dirty, slots);
}

static void check_stl_table_call(const struct stl_table_call *call)
{
    reach_cache(&call->cache, stl_call_row_bytes(call));
    reach(call->table,
          call->table_rows * call->row_elements * stl_element_bytes(call->table_dtype));
    reach(call->places, call->places ? call->count * sizeof(uint32_t) : 0);
    reach(call->rows, stl_call_callers_row_count(call) * call->row_elements *
                          stl_element_bytes(call->rows_dtype));
    reach(call->ids, call->count * call->id_bytes);
    reach(call->claims, call->claims ? (call->claim_mask + 1) * sizeof(uint32_t) : 0);
}

static void check_stl_table_sort(const struct stl_table_sort *sort)
{
    check_stl_table_call(&sort->call);
    reach(sort->buckets, sizeof(struct stl_buckets));
    reach(sort->ids, sort->call.count * sizeof(uint64_t));
    reach(sort->places, sort->call.count * sizeof(uint32_t));
}

static void check_stl_lookup_call(const struct stl_lookup_call *call)
{
    for (uint32_t t = 0; t < call->table_count; t++) {
        reach(call->tables[t].data, call->table_rows * call->tables[t].row_bytes);
        reach_cache(&call->tables[t].cache, call->tables[t].row_bytes);
    }
    reach(call->keys, call->count * sizeof(uint64_t));
    if (call->purpose == STL_FOR_SORTED_LOOKUP)
        reach(call->buffer, call->count * call->tables[0].row_bytes);
    if (call->purpose == STL_FOR_UPDATE)
        reach(call->buffer, call->count * call->row_elements * stl_element_bytes(call->sum_dtype));
}

static void check_stl_parts_launch(const struct stl_parts_launch *launch)
{
    const struct stl_lookup_call *call = &launch->call;
    check_stl_lookup_call(call);
    for (uint64_t i = 0; i < launch->part_count; i++) {
        const struct stl_lookup_part *part = &launch->parts[i];
        reach(part->ids, part->count * part->id_bytes);
        reach(part->offsets, (part->bags + part->offsets_include_end) * part->offset_bytes);
        reach(part->weights, part->count * stl_element_bytes(part->weights_dtype));
        reach(part->rows, part->bags * call->row_elements * stl_element_bytes(call->rows_dtype));
    }
}

#endif
