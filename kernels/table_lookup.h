/* A lookup, update or prefetch on a table, as C and CUDA share it, and the kernels that begin one.
 *
 * The ids of all the call's parts are numbered by one *index*. Each id and its index make a *key*,
 * and the keys are sorted. A *position* is a place among the sorted keys. Equal ids are then
 * neighbours, and the first of them, the *head*, stands for the row: only it crosses PCIe. The rows
 * are also visited in the order of their addresses, which spares the GPU address translations.
 *
 * Every kernel here and in table_admit.h, table_pool.h and table_update.h is a function of one work
 * item. The items of a launch do not depend on each other, so the GPU runs them side by side and
 * the CPU in a loop. Where items move rows, `1 << lane_bits` neighbouring items share a row. */
#ifndef STL_KERNELS_TABLE_LOOKUP_H
#define STL_KERNELS_TABLE_LOOKUP_H

#include "table_cache.h"
#include "table_numbers.h"

#define STL_CALL_TABLES (1 + STL_MAX_STATE_TABLES)
#define STL_LAUNCH_PARTS 16

/* An optimizer's arithmetic for one step. The host has worked out all that depends on the step. */
struct stl_update_rule {
    uint32_t kind; /* STL_OPTIMIZER_SGD, _ADAGRAD, _ROWWISE_ADAGRAD or _ADAM */
    uint32_t nesterov;
    double rate;
    double weight_decay; /* this much of a weight is added to its gradient */
    double shrink;       /* each weight is multiplied by this first */
    double momentum;     /* the momentum becomes this much of itself, */
    double gain;         /* plus this much of the gradient */
    double beta2;        /* Adam's mean of the squares keeps this much of itself */
    double root_scale;   /* multiplies the root of that mean, before epsilon is added */
    double epsilon;
    uint64_t rounding_key; /* seeds stochastic rounding; 0 rounds to the nearest */
};

/* What the ids are read for. */
enum stl_lookup_purpose {
    STL_FOR_DIRECT_LOOKUP, /* no sort: each id's row is read where it lies */
    STL_FOR_SORTED_LOOKUP,
    STL_FOR_UPDATE,
    STL_FOR_ADMISSION /* only brings rows into the caches */
};

struct stl_lookup_call {
    uint64_t items; /* of this launch */
    uint64_t count; /* of ids */
    uint64_t table_rows;
    uint64_t row_elements;
    uint32_t purpose;
    uint32_t index_bits; /* a key is id << index_bits | index */
    uint32_t lane_bits;
    uint32_t rows_dtype; /* of the caller's results or gradients */
    uint32_t sum_dtype;  /* of summed gradients: float32 or float64 */
    uint32_t table_count;
    uint64_t is_prefetch;
    struct stl_table_rows tables[STL_CALL_TABLES]; /* the weights, then the optimizer's state */
    struct stl_cancel cancel;
    uint64_t counters; /* two uint64 that count the first table's hits and misses, or 0 */

    /* Scratch memory, with an entry for each index or position. */
    uint64_t keys;        /* uint64 */
    uint64_t merged_keys; /* uint64: what a pass of the sort writes */
    uint64_t sources;     /* uint64: the address of an index's row or gradient; 0 for padding */
    uint64_t scales;      /* double: what an index's gradient is multiplied by */
    uint64_t admissions;  /* struct stl_admission, for each table */
    uint64_t buffer;      /* a row for each position: a copy of the weights, or summed gradients */

    uint64_t stride; /* of this launch, if it is one pass of several */
    uint64_t fan_in; /* how many runs a pass of the sort merges */
    struct stl_update_rule rule;
};

/* One stl_lookup_args of the public header. Without pooling, each id counts as a bag of its own. */
struct stl_lookup_part {
    uint64_t ids;
    uint64_t offsets;
    uint64_t weights;
    uint64_t rows;
    uint64_t count;
    uint64_t bags;
    uint64_t first_index;
    uint64_t first_row;
    uint64_t row_count;
    uint64_t padding; /* the id that is left out, plus one */
    uint8_t id_bytes;
    uint8_t offset_bytes;
    uint8_t weights_dtype;
    uint8_t pooling;
    uint8_t offsets_include_end;
    int8_t sign;         /* -1 negates the gradients, to maximize */
    uint8_t ids_on_host; /* as the caller gave them; the kernels get a pinned copy of such */
    uint8_t offsets_on_host;
};

/* For the kernels that work on the caller's buffers. */
struct stl_parts_launch {
    struct stl_lookup_call call;
    uint64_t part_count;
    struct stl_lookup_part parts[STL_LAUNCH_PARTS];
};

/* The items of a part: the lanes of its bags in stl_pool_bags, and else one for each id or bag. */
STL_INLINE uint64_t stl_part_items(const struct stl_parts_launch *launch, uint64_t part, bool pools)
{
    const uint64_t count = launch->parts[part].count, bags = launch->parts[part].bags;
    return pools ? bags << launch->call.lane_bits : count > bags ? count : bags;
}

STL_INLINE struct stl_lane stl_lane_of(const struct stl_lookup_call *call, uint64_t item)
{
    const uint32_t count = 1U << call->lane_bits;
    const struct stl_lane lane = {(uint32_t)item & (count - 1), count};
    return lane;
}

/* The id at a position. It is `table_rows` for padding, which therefore sorts last. */
STL_INLINE uint64_t stl_id_at(const struct stl_lookup_call *call, uint64_t position)
{
    return STL_ARRAY_AT(const uint64_t, call->keys)[position] >> call->index_bits;
}

STL_INLINE uint64_t stl_index_at(const struct stl_lookup_call *call, uint64_t position)
{
    const uint64_t key = STL_ARRAY_AT(const uint64_t, call->keys)[position];
    return key & ((UINT64_C(1) << call->index_bits) - 1);
}

/* Whether a position is the first of its id, and that id is not padding. */
STL_INLINE bool stl_is_head(const struct stl_lookup_call *call, uint64_t position)
{
    const uint64_t id = stl_id_at(call, position);
    return id < call->table_rows && (!position || stl_id_at(call, position - 1) != id);
}

/* The number of keys below `key` among `count` sorted ones. */
STL_INLINE uint32_t stl_count_below(const uint64_t *keys, uint32_t count, uint64_t key)
{
    uint32_t below = 0;
    while (count) {
        const uint32_t half = count / 2;
        const bool is_below = keys[below + half] < key;
        below += is_below ? count - half : 0;
        count = half;
    }
    return below;
}

STL_INLINE uint64_t stl_bag_begin(const struct stl_lookup_part *part, uint64_t bag)
{
    return part->pooling ? stl_load_index(part->offsets, bag, part->offset_bytes) : bag;
}

STL_INLINE uint64_t stl_bag_end(const struct stl_lookup_part *part, uint64_t bag)
{
    const bool has_end = bag + 1 < part->bags || part->offsets_include_end;
    return has_end ? stl_bag_begin(part, bag + 1) : part->count;
}

/* The caller's row for a bag: its result in a lookup, and its gradient in an update. */
STL_INLINE uint64_t stl_bag_row(const struct stl_lookup_call *call,
                                const struct stl_lookup_part *part, uint64_t bag)
{
    return part->rows + bag * call->row_elements * stl_element_bytes(call->rows_dtype);
}

/* The per-sample weight of a part's `i`th id. */
STL_INLINE double stl_sample_weight(const struct stl_lookup_part *part, uint64_t i)
{
    const uint32_t dtype = part->weights_dtype;
    return part->weights ? stl_load_number(part->weights + i * stl_element_bytes(dtype), dtype) : 1;
}

/* Checks a part's `i`th id, and writes its key, or its row's address if there will be no sort. */
STL_INLINE void stl_read_id(const struct stl_lookup_call *call, const struct stl_lookup_part *part,
                            uint64_t i)
{
    const uint64_t id = stl_load_index(part->ids, i, part->id_bytes);
    const uint64_t index = part->first_index + i, row = part->first_row + id;
    if (id >= part->row_count) {
        stl_cancel_call(&call->cancel, STL_BAD_LOOKUP_ID, id, i, part->row_count);
        return;
    }
    /* Without pooling, a lookup returns the padding row like any other. */
    const bool is_left_out =
        id + 1 == part->padding && (part->pooling || call->purpose == STL_FOR_UPDATE);
    uint64_t *sources = STL_ARRAY_AT(uint64_t, call->sources);
    uint64_t *keys = STL_ARRAY_AT(uint64_t, call->keys);
    if (call->purpose == STL_FOR_DIRECT_LOOKUP)
        sources[index] = is_left_out ? 0 : stl_row_address(&call->tables[0], row, false);
    else
        keys[index] = (is_left_out ? call->table_rows : row) << call->index_bits | index;
}

/* Checks the offsets of one bag. Returns false, and cancels the call, if they are bad. */
STL_INLINE bool stl_check_bag(const struct stl_lookup_call *call,
                              const struct stl_lookup_part *part, uint64_t bag)
{
    const uint64_t begin = stl_bag_begin(part, bag), end = stl_bag_end(part, bag);
    const bool bad_begin = begin > (bag ? part->count : 0);
    if (!bad_begin && begin <= end &&
        (bag + 1 < part->bags ? end <= part->count : end == part->count))
        return true;
    stl_cancel_call(&call->cancel, STL_BAD_OFFSET, bad_begin ? begin : end, bag + !bad_begin,
                    part->count);
    return false;
}

/* For each id of a bag, writes where its gradient is and what that is multiplied by. */
STL_INLINE void stl_note_gradients(const struct stl_lookup_call *call,
                                   const struct stl_lookup_part *part, uint64_t bag)
{
    const uint64_t begin = stl_bag_begin(part, bag), end = stl_bag_end(part, bag);
    const bool is_mean = part->pooling == STL_POOLING_MEAN;
    uint64_t pooled = end - begin;
    for (uint64_t i = begin; is_mean && part->padding && i < end; i++)
        pooled -= stl_load_index(part->ids, i, part->id_bytes) + 1 == part->padding;
    const double scale = is_mean && pooled ? part->sign / (double)pooled : part->sign;
    uint64_t *sources = STL_ARRAY_AT(uint64_t, call->sources) + part->first_index;
    double *scales = STL_ARRAY_AT(double, call->scales) + part->first_index;
    for (uint64_t i = begin; i < end; i++) {
        sources[i] = stl_bag_row(call, part, bag);
        scales[i] = scale * stl_sample_weight(part, i);
    }
}

/* The first kernel of every call. Item i reads a part's id i and checks its bag i. */
STL_INLINE void stl_read_ids(const struct stl_lookup_call *call, const struct stl_lookup_part *part,
                             uint64_t item)
{
    if (item < part->count)
        stl_read_id(call, part, item);
    if (item < part->bags && stl_check_bag(call, part, item) && call->purpose == STL_FOR_UPDATE)
        stl_note_gradients(call, part, item);
}

/* One pass of a merge sort: joins `fan_in` sorted runs of `stride` keys into one. An item is a key.
 * Its place in the joined run is the number of smaller keys, which binary searches find. No two
 * keys are equal, so the result is the same however the threads are scheduled. */
STL_INLINE void stl_merge_keys(const struct stl_lookup_call *call, uint64_t item)
{
    const uint64_t *keys = STL_ARRAY_AT(const uint64_t, call->keys);
    const uint64_t key = keys[item], joined = call->stride * call->fan_in;
    const uint64_t first = item & ~(joined - 1);
    const uint64_t end = first + joined < call->count ? first + joined : call->count;
    uint64_t place = first;
    for (uint64_t run = first; run < end; run += call->stride) {
        const uint64_t length = end - run < call->stride ? end - run : call->stride;
        place +=
            item - run < length ? item - run : stl_count_below(keys + run, (uint32_t)length, key);
    }
    STL_ARRAY_AT(uint64_t, call->merged_keys)[place] = key;
}

#endif
