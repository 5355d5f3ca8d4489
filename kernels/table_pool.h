/* The kernels that finish a lookup. table_lookup.h explains positions, heads and items. */
#ifndef STL_KERNELS_TABLE_POOL_H
#define STL_KERNELS_TABLE_POOL_H

#include "table_lookup.h"

/* Notes where the index at a position will find its row on the device: in the cache, or else in
 * the buffer, at the position of its id's head. */
STL_INLINE void stl_note_source(const struct stl_lookup_call *call, uint64_t position)
{
    const struct stl_table_rows *table = &call->tables[0];
    const uint64_t id = stl_id_at(call, position);
    uint64_t source = 0;
    if (id < call->table_rows) {
        const uint64_t slot = stl_find_slot(&table->cache, id);
        const uint64_t *keys = STL_ARRAY_AT(const uint64_t, call->keys);
        if (slot != STL_NO_SLOT)
            source = table->cache.rows + slot * table->row_bytes;
        else
            source = call->buffer + table->row_bytes * stl_count_below(keys, (uint32_t)position,
                                                                       id << call->index_bits);
    }
    STL_ARRAY_AT(uint64_t, call->sources)[stl_index_at(call, position)] = source;
}

/* Copies each distinct row that is not cached into the buffer. An item is a lane of a position. The
 * first items also note the source of one position each, which saves a launch. */
STL_INLINE void stl_fetch_distinct(const struct stl_lookup_call *call, uint64_t item)
{
    const struct stl_table_rows *table = &call->tables[0];
    const uint64_t position = item >> call->lane_bits, id = stl_id_at(call, position);
    if (item < call->count)
        stl_note_source(call, item);
    if (stl_is_head(call, position) && stl_find_slot(&table->cache, id) == STL_NO_SLOT)
        stl_copy_row(call->buffer + position * table->row_bytes,
                     table->data + id * table->row_bytes, table->row_bytes,
                     stl_lane_of(call, item));
}

/* Some columns of the sum or mean of a part's rows `begin` to `end`, added in that order. */
STL_INLINE struct stl_quad stl_pool_columns(const struct stl_lookup_call *call,
                                            const struct stl_lookup_part *part, uint64_t begin,
                                            uint64_t end, struct stl_columns columns)
{
    const uint64_t *sources = STL_ARRAY_AT(const uint64_t, call->sources) + part->first_index;
    const uint32_t dtype = (uint32_t)call->tables[0].dtype;
    if (!part->pooling && begin < end)
        return stl_load_quad(sources[begin], dtype, columns);
    struct stl_quad sum = {{0}};
    uint64_t pooled = 0;
    for (uint64_t i = begin; i < end; i++) {
        if (!sources[i])
            continue;
        sum = stl_add_scaled(sum, stl_load_quad(sources[i], dtype, columns),
                             stl_sample_weight(part, i));
        pooled++;
    }
    for (uint32_t i = 0; part->pooling == STL_POOLING_MEAN && pooled > 1 && i < STL_QUAD; i++)
        sum.at[i] /= (double)pooled;
    return sum;
}

/* Writes the results. An item is a lane of a bag. A cancelled call gives zeros, so that a model
 * does not train on whatever the memory held before the error is raised. */
STL_INLINE void stl_pool_bags(const struct stl_lookup_call *call,
                              const struct stl_lookup_part *part, uint64_t item)
{
    const uint64_t bag = item >> call->lane_bits;
    const struct stl_lane lane = stl_lane_of(call, item);
    const bool is_cancelled = stl_is_cancelled(&call->cancel);
    const uint64_t out = stl_bag_row(call, part, bag), begin = stl_bag_begin(part, bag);
    const uint64_t end = is_cancelled ? begin : stl_bag_end(part, bag);
    if (!is_cancelled && !part->pooling && call->rows_dtype == call->tables[0].dtype) {
        stl_copy_row(out, STL_ARRAY_AT(const uint64_t, call->sources)[part->first_index + bag],
                     call->tables[0].row_bytes, lane);
        return;
    }
    for (uint64_t first = (uint64_t)lane.number * STL_QUAD; first < call->row_elements;
         first += (uint64_t)lane.count * STL_QUAD) {
        const struct stl_columns columns = stl_columns_from(first, call->row_elements);
        stl_store_quad(out, call->rows_dtype, columns,
                       stl_pool_columns(call, part, begin, end, columns));
    }
}

#endif
