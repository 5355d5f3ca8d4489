/* The kernels that sum the gradients of each id and apply an optimizer. table_lookup.h explains
 * positions, heads and items.
 *
 * The sums use no atomic additions, so they are the same on every run and on every device. The
 * positions are cut into chunks, and each chunk sums its own runs of equal ids. Where a run goes on
 * from the previous chunk, its sum is a *carry*. A frequent id has many carries, which further
 * passes join into its first one. The id's gradient is then its head's sum plus that carry. */
#ifndef STL_KERNELS_TABLE_UPDATE_H
#define STL_KERNELS_TABLE_UPDATE_H

#include <math.h>

#include "table_lookup.h"

#define STL_SUM_CHUNK 16
#define STL_CARRY_FAN_IN 256

/* Unrolls the next loop, so that the arrays that it indexes can stay in registers. */
#ifdef __CUDACC__
#define STL_UNROLL _Pragma("unroll")
#else
#define STL_UNROLL _Pragma("GCC unroll 4")
#endif

/* The row of the buffer in which the run that starts at `position` is summed. */
STL_INLINE uint64_t stl_sum_row(const struct stl_lookup_call *call, uint64_t position)
{
    return call->buffer + position * call->row_elements * stl_number_bytes(call->sum_dtype);
}

/* What a run's sum starts from. Row-wise Adagrad takes its weight decay here, because it needs the
 * whole gradient of a row before the update begins. */
STL_INLINE struct stl_quad stl_initial_sum(const struct stl_lookup_call *call, uint64_t position,
                                           struct stl_columns columns)
{
    const struct stl_quad zeros = {{0}};
    if (call->rule.kind != STL_OPTIMIZER_ROWWISE_ADAGRAD || call->rule.weight_decay == 0 ||
        !stl_is_head(call, position))
        return zeros;
    const uint64_t row = stl_row_address(&call->tables[0], stl_id_at(call, position), false);
    return stl_add_scaled(zeros, stl_load_quad(row, (uint32_t)call->tables[0].dtype, columns),
                          call->rule.weight_decay);
}

/* Sums some columns of each run of equal ids among the positions `position` to `end`. */
STL_INLINE void stl_sum_runs(const struct stl_lookup_call *call, uint64_t position, uint64_t end,
                             struct stl_columns columns)
{
    while (position < end && stl_id_at(call, position) < call->table_rows) {
        const uint64_t start = position, id = stl_id_at(call, start);
        struct stl_quad sum = stl_initial_sum(call, start, columns);
        for (; position < end && stl_id_at(call, position) == id; position++) {
            const uint64_t index = stl_index_at(call, position);
            const uint64_t gradient = STL_ARRAY_AT(const uint64_t, call->sources)[index];
            sum = stl_add_scaled(sum, stl_load_quad(gradient, call->rows_dtype, columns),
                                 STL_ARRAY_AT(const double, call->scales)[index]);
        }
        stl_store_quad(stl_sum_row(call, start), call->sum_dtype, columns, sum);
    }
}

/* Sums the gradients within each chunk. An item is a lane of a chunk. */
STL_INLINE void stl_sum_chunks(const struct stl_lookup_call *call, uint64_t item)
{
    const struct stl_lane lane = stl_lane_of(call, item);
    const uint64_t begin = (item >> call->lane_bits) * STL_SUM_CHUNK;
    const uint64_t end = begin + STL_SUM_CHUNK < call->count ? begin + STL_SUM_CHUNK : call->count;
    for (uint64_t first = (uint64_t)lane.number * STL_QUAD; first < call->row_elements;
         first += (uint64_t)lane.count * STL_QUAD)
        stl_sum_runs(call, begin, end, stl_columns_from(first, call->row_elements));
}

/* Whether the chunk that begins at `position` begins with a carry of this id. */
STL_INLINE bool stl_has_carry(const struct stl_lookup_call *call, uint64_t position, uint64_t id)
{
    return position && position < call->count && stl_id_at(call, position - 1) == id &&
           stl_id_at(call, position) == id;
}

/* One pass over the carries. Before it, those left are an id's first one and the ones at multiples
 * of `stride`. Within each group of STL_CARRY_FAN_IN strides, the pass adds an id's carries to the
 * first of them. An item is a lane of a chunk. */
STL_INLINE void stl_join_carries(const struct stl_lookup_call *call, uint64_t item)
{
    const struct stl_lane lane = stl_lane_of(call, item);
    const uint64_t position = (item >> call->lane_bits) * STL_SUM_CHUNK;
    const uint64_t id = stl_id_at(call, position), group = call->stride * STL_CARRY_FAN_IN;
    const uint64_t next = (position | (call->stride - 1)) + 1, end = (position | (group - 1)) + 1;
    if (id >= call->table_rows || !stl_has_carry(call, position, id) ||
        (position & (group - 1) && stl_has_carry(call, position - STL_SUM_CHUNK, id)))
        return;
    const uint64_t row = stl_sum_row(call, position);
    for (uint64_t first = (uint64_t)lane.number * STL_QUAD; first < call->row_elements;
         first += (uint64_t)lane.count * STL_QUAD) {
        const struct stl_columns columns = stl_columns_from(first, call->row_elements);
        struct stl_quad sum = stl_load_quad(row, call->sum_dtype, columns);
        for (uint64_t at = next; at < end && stl_has_carry(call, at, id); at += call->stride)
            sum = stl_add_scaled(sum,
                                 stl_load_quad(stl_sum_row(call, at), call->sum_dtype, columns), 1);
        stl_store_quad(row, call->sum_dtype, columns, sum);
    }
}

/* Some columns of the whole gradient of the id whose head is at `position`. */
STL_INLINE struct stl_quad stl_total_gradient(const struct stl_lookup_call *call, uint64_t position,
                                              struct stl_columns columns)
{
    const uint64_t carry = (position | (STL_SUM_CHUNK - 1)) + 1;
    const struct stl_quad sum =
        stl_load_quad(stl_sum_row(call, position), call->sum_dtype, columns);
    if (!stl_has_carry(call, carry, stl_id_at(call, position)))
        return sum;
    return stl_add_scaled(sum, stl_load_quad(stl_sum_row(call, carry), call->sum_dtype, columns),
                          1);
}

/* For row-wise Adagrad: works out each row's new state, which is the old one plus the mean square
 * of its gradient. It goes into `scales`, which the sums no longer need. An item is a position. */
STL_INLINE void stl_accumulate_rows(const struct stl_lookup_call *call, uint64_t item)
{
    if (!stl_is_head(call, item))
        return;
    const struct stl_table_rows *state = &call->tables[1];
    const double earlier = stl_load_number(stl_row_address(state, stl_id_at(call, item), false),
                                           (uint32_t)state->dtype);
    double squares = 0;
    for (uint64_t first = 0; first < call->row_elements; first += STL_QUAD) {
        const struct stl_quad gradient =
            stl_total_gradient(call, item, stl_columns_from(first, call->row_elements));
        for (uint32_t i = 0; i < STL_QUAD; i++)
            squares += gradient.at[i] * gradient.at[i];
    }
    STL_ARRAY_AT(double, call->scales)[item] = earlier + squares / (double)call->row_elements;
}

/* Applies the rule to element `i` of each quad: of the weights in values[0], and of the states in
 * the next `states`. For row-wise Adagrad, values[1] holds the row's new state. */
STL_INLINE void stl_apply_rule(const struct stl_update_rule *rule, struct stl_quad *values,
                               uint32_t states, uint32_t i, double gradient)
{
    double *weight = &values[0].at[i], *first = &values[1].at[i], *second = &values[2].at[i];
    if (rule->weight_decay != 0 && rule->kind != STL_OPTIMIZER_ROWWISE_ADAGRAD)
        gradient += rule->weight_decay * *weight;
    double direction = gradient;
    if (rule->kind == STL_OPTIMIZER_ADAM) {
        double *largest = &values[3].at[i]; /* AMSGrad's third state */
        *first = rule->momentum * *first + rule->gain * gradient;
        *second = rule->beta2 * *second + (1 - rule->beta2) * gradient * gradient;
        *largest = states == 3 && *largest > *second ? *largest : *second;
        direction = *first / (sqrt(*largest) * rule->root_scale + rule->epsilon);
    } else if (rule->kind != STL_OPTIMIZER_SGD) {
        if (rule->kind == STL_OPTIMIZER_ADAGRAD)
            *first += gradient * gradient;
        direction = gradient / (sqrt(*first) + rule->epsilon);
    } else if (states) {
        *first = rule->momentum * *first + rule->gain * gradient;
        direction = rule->nesterov ? gradient + rule->momentum * *first : *first;
    }
    *weight = *weight * rule->shrink - rule->rate * direction;
}

/* Updates some columns of one row in each of `tables` tables, at the addresses `rows`. */
STL_INLINE void stl_update_columns(const struct stl_lookup_call *call, uint64_t position,
                                   const uint64_t *rows, uint32_t tables,
                                   struct stl_columns columns)
{
    struct stl_quad values[STL_CALL_TABLES] = {{{0}}};
    STL_UNROLL
    for (uint32_t t = 0; t < STL_CALL_TABLES; t++)
        if (t < tables)
            values[t] = stl_load_quad(rows[t], (uint32_t)call->tables[t].dtype, columns);
    const struct stl_quad gradient = stl_total_gradient(call, position, columns);
    const uint64_t element = stl_id_at(call, position) * call->row_elements + columns.first;
    STL_UNROLL
    for (uint32_t i = 0; i < STL_QUAD; i++) {
        if (call->rule.kind == STL_OPTIMIZER_ROWWISE_ADAGRAD)
            values[1].at[i] = STL_ARRAY_AT(const double, call->scales)[position];
        stl_apply_rule(&call->rule, values, tables - 1, i, gradient.at[i]);
        if (call->rule.rounding_key)
            values[0].at[i] =
                stl_round_stochastically(values[0].at[i], (uint32_t)call->tables[0].dtype,
                                         stl_hash(call->rule.rounding_key + element + i));
    }
    STL_UNROLL
    for (uint32_t t = 0; t < STL_CALL_TABLES; t++)
        if (t < tables)
            stl_store_quad(rows[t], (uint32_t)call->tables[t].dtype, columns, values[t]);
}

/* Updates each distinct row and its state where they lie, in the cache or across PCIe. An item is
 * a lane of a position. */
STL_INLINE void stl_update_rows(const struct stl_lookup_call *call, uint64_t item)
{
    const uint64_t position = item >> call->lane_bits;
    const struct stl_lane lane = stl_lane_of(call, item);
    if (!stl_is_head(call, position))
        return;
    uint64_t rows[STL_CALL_TABLES] = {0};
    STL_UNROLL
    for (uint32_t t = 0; t < STL_CALL_TABLES; t++)
        if (t < call->table_count)
            rows[t] = stl_row_address(&call->tables[t], stl_id_at(call, position), true);
    const bool is_rowwise = call->rule.kind == STL_OPTIMIZER_ROWWISE_ADAGRAD;
    for (uint64_t first = (uint64_t)lane.number * STL_QUAD; first < call->row_elements;
         first += (uint64_t)lane.count * STL_QUAD)
        stl_update_columns(call, position, rows, is_rowwise ? 1 : call->table_count,
                           stl_columns_from(first, call->row_elements));
    if (is_rowwise && lane.number == 0)
        stl_store_number(rows[1], (uint32_t)call->tables[1].dtype,
                         STL_ARRAY_AT(const double, call->scales)[position]);
}

#endif
