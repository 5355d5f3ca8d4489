/* What all kinds of sequences share, and the list of spans. */
#include "array/sequences.h"

#include <stdlib.h>

#include "base/grow.h"

void *stl_sequences_allocate(size_t bytes, const struct stl_sequences_ops *ops,
                             struct stl_id_map *reach)
{
    struct stl_sequences *sequences = reach ? calloc(1, bytes) : NULL;
    if (!sequences) {
        stl_id_map_release(reach);
        return NULL;
    }
    *sequences = (struct stl_sequences){.ops = ops,
                                        .references = 1,
                                        .rows = reach->count,
                                        .most_spans = 1,
                                        .group_rows = 1,
                                        .depth = 1,
                                        .reach = reach};
    return sequences;
}

struct stl_sequences *stl_sequences_retain(struct stl_sequences *sequences)
{
    if (sequences)
        atomic_fetch_add(&sequences->references, 1);
    return sequences;
}

void stl_sequences_release(struct stl_sequences *sequences)
{
    if (!sequences || atomic_fetch_sub(&sequences->references, 1) > 1)
        return;
    if (sequences->ops->clear)
        sequences->ops->clear(sequences);
    stl_id_map_release(sequences->reach);
    free(sequences);
}

bool stl_sequences_list(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                        struct stl_span_list *list)
{
    list->count = list->rows = 0;
    list->out_of_memory = false;
    for (size_t done = 0; done < count && !list->out_of_memory; done += STL_IDS_AT_ONCE)
        sequences->ops->list(sequences, ids + done, stl_min(count - done, STL_IDS_AT_ONCE), list);
    return !list->out_of_memory;
}

bool stl_sequences_list_from(const struct stl_sequences *sequences, uint64_t first,
                             struct stl_span_list *list)
{
    uint64_t ids[STL_IDS_AT_ONCE];
    const size_t count = stl_min(sequences->rows - first, STL_IDS_AT_ONCE);
    for (size_t i = 0; i < count; i++)
        ids[i] = first + i;
    return stl_sequences_list(sequences, ids, count, list);
}

struct stl_range *stl_span_list_add(struct stl_span_list *list, size_t rows, size_t span_count)
{
    if (list->out_of_memory || !STL_GROW(list->spans, list->capacity, list->count + span_count) ||
        !STL_GROW(list->row_ends, list->row_capacity, list->rows + rows)) {
        list->out_of_memory = true;
        return NULL;
    }
    for (size_t i = 1; i <= rows; i++)
        list->row_ends[list->rows++] = list->count + i;
    list->count += span_count;
    if (rows)
        list->row_ends[list->rows - 1] = list->count;
    return list->spans + list->count - span_count;
}

void stl_span_list_clear(struct stl_span_list *list)
{
    free(list->spans);
    free(list->row_ends);
    *list = (struct stl_span_list){0};
}
