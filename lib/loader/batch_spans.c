#include "loader/batch_spans.h"

#include "base/error.h"
#include "base/grow.h"

int stl_batch_spans_init(struct stl_batch_spans *spans, stl_error *err)
{
    spans->lists = calloc(spans->config->field_count, sizeof *spans->lists);
    spans->sizes = calloc(spans->config->field_count, sizeof *spans->sizes);
    return spans->lists && spans->sizes ? 0 : stl_fail_memory(err);
}

void stl_batch_spans_clear(struct stl_batch_spans *spans)
{
    for (size_t i = 0; spans->lists && i < spans->config->field_count; i++)
        stl_span_list_clear(&spans->lists[i]);
    free(spans->lists);
    free(spans->sizes);
    free(spans->ids);
}

static struct stl_field_size measure(const stl_array *array, const struct stl_span_list *list)
{
    struct stl_field_size size = {.has_offsets = stl_array_is_ragged(array)};
    for (size_t row = 0; !array->form.length && row < list->rows; row++) {
        const uint64_t items = stl_span_list_row_items(list, row);
        size.length = stl_max(size.length, items);
        size.items = stl_add_capped(size.items, items);
    }
    if (size.has_offsets)
        return size;
    const struct stl_row_form *form = &array->form;
    size.length = form->length
                      ? form->width
                      : stl_mul_capped(stl_div_up(size.length, form->multiple), form->multiple);
    size.items = stl_mul_capped(size.length, list->rows);
    return size;
}

/* Gives the next `bytes` of the batch's spanned fields to one column, and returns where it begins.
 */
static uint64_t add_column(struct stl_batch_spans *spans, uint64_t bytes)
{
    const uint64_t start = spans->bytes;
    spans->bytes = stl_align_up(stl_min(stl_add_capped(start, stl_max(bytes, 1)), INT64_MAX),
                                STL_COLUMN_ALIGNMENT);
    return start;
}

static int add_field(struct stl_batch_spans *spans, const struct stl_spanned_field *field,
                     size_t rows, stl_error *err)
{
    const stl_array *array = spans->config->fields[field->field];
    struct stl_span_list *list = &spans->lists[field->list_field];
    if (field->list_field == field->field &&
        !stl_sequences_list(array->sequences, spans->ids, rows, list))
        return stl_fail_memory(err);
    struct stl_field_size *size = &spans->sizes[field->field];
    *size = measure(array, list);
    if (size->has_offsets && size->items > INT32_MAX)
        return stl_fail_value(err,
                              "the %zu rows of a batch from %s have %" PRIu64 " items, and its "
                              "int32 offsets count only to %d: lower `batch_size`, or cut the "
                              "rows, as a[:, :length] does",
                              rows, QUOTED(stl_array_name(array)), size->items, INT32_MAX);
    size->is_spanned = !spans->config->images[field->field];
    if (!size->is_spanned)
        return 0;
    size->data_start = add_column(spans, stl_mul_capped(size->items, field->item_bytes));
    if (size->has_offsets)
        size->offsets_start = add_column(spans, (rows + 1) * sizeof(int32_t));
    return 0;
}

static uint64_t longest_row(const struct stl_batch_spans *spans)
{
    uint64_t longest = 0;
    for (size_t i = 0; i < spans->config->field_count; i++)
        longest = stl_max(longest, spans->sizes[i].length);
    return longest;
}

int stl_batch_spans_list(struct stl_batch_spans *spans, struct stl_sampler *sampler,
                         struct stl_positions positions, stl_error *err)
{
    const struct stl_config *config = spans->config;
    if (!STL_GROW(spans->ids, spans->id_capacity, positions.count + 1))
        return stl_fail_memory(err);
    if (positions.count)
        sampler->ops->ids(sampler, positions, spans->ids);
    spans->bytes = 0;
    int rc = 0;
    for (size_t i = 0; i < config->spanned_count && rc == 0; i++)
        rc = add_field(spans, &config->spanned[i], positions.count, err);
    const uint64_t bytes =
        stl_add_capped(spans->bytes, stl_mul_capped(positions.count, config->fixed_row_bytes));
    /* Decoded images have one size, so no unexpected row can make their batch large. */
    if (rc < 0 || !spans->bytes || bytes <= spans->most_bytes)
        return rc;
    return stl_fail_value(err,
                          "a batch of %" PRIu64 " rows with up to %" PRIu64 " items takes %s, and "
                          "the memory budget is %s: raise `memory`, lower `batch_size`, or cut the "
                          "rows, as a[:, :length] does",
                          positions.count, longest_row(spans), BYTES(bytes),
                          BYTES(spans->most_bytes));
}
