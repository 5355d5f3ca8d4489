/* The view whose rows are the items of a ragged array. */
#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/grow.h"

/* The items so far, as segments of an id map into the parts of the values. */
struct item_list {
    struct stl_id_segment *segments;
    size_t count;
    size_t capacity;
    size_t last_part;
    struct stl_range stretch; /* from the first item to the end of the last, within the values */
    bool end_to_end;          /* each span began where the one before it ended */
};

/* Adds a span that is not empty. Returns false if memory runs out. */
static bool add_span(struct item_list *list, const stl_array *values, struct stl_range span)
{
    if (!list->count)
        list->stretch.first = span.first;
    list->end_to_end &= span.first == list->stretch.first + list->stretch.count;
    list->stretch.count += span.count;
    for (uint64_t done = 0, count; done < span.count; done += count) {
        uint64_t row = span.first + done;
        count = span.count - done;
        const size_t part = stl_values_locate(values, &row, &count);
        for (size_t i = 0; i < part; i++)
            row += stl_array_part(values, i)->shape[0];
        struct stl_id_segment *last = list->count ? &list->segments[list->count - 1] : NULL;
        if (last && part == list->last_part && last->start + last->count == row) {
            last->count += count;
            continue;
        }
        if (!STL_GROW(list->segments, list->capacity, list->count + 1))
            return false;
        list->segments[list->count] = (struct stl_id_segment){
            .count = count, .start = row, .step = 1, .continues = list->count > 0};
        list->count++;
        list->last_part = part;
    }
    return true;
}

static bool list_items(struct item_list *items, const stl_array *array)
{
    struct stl_span_list rows = {0};
    bool listed = true;
    for (uint64_t first = 0; listed && first < array->shape[0]; first += rows.rows) {
        listed = stl_sequences_list_from(array->sequences, first, &rows);
        for (size_t i = 0; listed && i < rows.count; i++)
            listed = !rows.spans[i].count || add_span(items, array->values, rows.spans[i]);
    }
    stl_span_list_clear(&rows);
    return listed;
}

int stl_array_flatten(stl_array **out, const stl_array *array, stl_error *err)
{
    int rc = stl_array_check_ragged(array, "flatten", err);
    if (rc < 0)
        return rc;
    struct item_list items = {.end_to_end = true};
    if (!list_items(&items, array))
        rc = stl_fail_memory(err);
    else if (items.end_to_end)
        rc = stl_array_slice(out, array->values, 0, items.stretch.first, items.stretch.count, 1,
                             err);
    else
        rc = stl_array_with_map(out, array->values,
                                stl_id_map_from_segments(items.segments, items.count), err);
    free(items.segments);
    return rc;
}
