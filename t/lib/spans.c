#include "spans.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "array/array.h"
#include "reference.h"

/* The longest row of one field, in a batch. */
#define MOST_ROW_BYTES 200000

#define FILLING UINT64_MAX

static stl_error err;

/* One place in a row. */
struct cell {
    uint64_t item; /* or FILLING */
    int64_t position;
    int64_t segment;
};

struct cells {
    struct cell *all;
    uint64_t *starts;
    uint64_t rows;
};

static struct cells make_cells(uint64_t rows, uint64_t count)
{
    return (struct cells){must_allocate(count * sizeof(struct cell)),
                          must_allocate((rows + 1) * sizeof(uint64_t)), rows};
}

static void replace_cells(struct cells *cells, struct cells other)
{
    free(cells->all);
    free(cells->starts);
    *cells = other;
}

static void replace_array(stl_array **array, stl_array *other)
{
    stl_array_destroy(*array);
    *array = other;
}

/* What all fields have in common, so that they end with equally many rows. */
struct plan {
    int64_t *offsets;
    uint64_t documents;
    uint64_t longest;
    uint64_t pack_length; /* or 0 */
    int64_t *ids;         /* the rows that are taken last, or NULL */
    uint64_t rows;
};

static void draw_offsets(struct plan *plan, uint64_t *random, uint64_t items)
{
    plan->offsets = must_allocate((2 * items + 2) * sizeof *plan->offsets);
    uint64_t end = one_in(random, 4) ? random_below(random, items / 4 + 1) : 0;
    plan->offsets[0] = (int64_t)end;
    do {
        const bool is_empty = one_in(random, 8) && plan->documents < items;
        end += is_empty ? 0 : stl_min(random_size(random, plan->longest), items - end);
        plan->offsets[++plan->documents] = (int64_t)end;
    } while (end < items && !one_in(random, 2 * items));
}

static uint64_t slice_place(int64_t index, uint64_t length)
{
    const int64_t place = index < 0 ? (int64_t)length + index : index;
    return place < 0 ? 0 : stl_min((uint64_t)place, length);
}

/* The documents' items from `start` to `stop`. */
static struct cells cut_documents(const struct plan *plan, int64_t start, int64_t stop)
{
    struct cells cells = make_cells(plan->documents, (uint64_t)plan->offsets[plan->documents]);
    for (uint64_t row = 0, count = 0; row < cells.rows; cells.starts[++row] = count) {
        const uint64_t first = (uint64_t)plan->offsets[row];
        const uint64_t length = (uint64_t)plan->offsets[row + 1] - first;
        for (uint64_t i = slice_place(start, length), k = 0; i < slice_place(stop, length); i++)
            cells.all[count++] = (struct cell){first + i, (int64_t)k++, 1};
    }
    return cells;
}

static struct cells list_packed_rows(const stl_array *packed, uint64_t length)
{
    struct cells cells = make_cells(packed->shape[0], packed->shape[0] * length);
    struct stl_span_list list = {0};
    for (uint64_t row = 0, count = 0; row < cells.rows; cells.starts[++row] = count) {
        TAP_MUST(stl_sequences_list(packed->sequences, &row, 1, &list) ? 0 : -1, NULL);
        for (size_t i = 0; i < list.count; i++)
            for (uint64_t k = 0; k < list.spans[i].count; k++)
                cells.all[count++] =
                    (struct cell){list.spans[i].first + k, (int64_t)k, (int64_t)i + 1};
    }
    stl_span_list_clear(&list);
    return cells;
}

/* Pads each row to `length`, and keeps `width` places of that from `skip` on. */
static void pad_cells(struct cells *cells, uint64_t length, bool left, uint64_t skip,
                      uint64_t width)
{
    struct cells padded = make_cells(cells->rows, cells->rows * width);
    for (uint64_t row = 0, count = 0; row < cells->rows; padded.starts[++row] = count) {
        const uint64_t kept = stl_min(cells->starts[row + 1] - cells->starts[row], length);
        for (uint64_t place = skip; place < skip + width; place++) {
            const uint64_t index = left ? place - (length - kept) : place;
            padded.all[count++] = index < kept ? cells->all[cells->starts[row] + index]
                                               : (struct cell){FILLING, 0, 0};
        }
    }
    replace_cells(cells, padded);
}

static void take_cells(struct cells *cells, const int64_t *ids, uint64_t rows)
{
    uint64_t count = 0;
    for (uint64_t i = 0; i < rows; i++)
        count += cells->starts[ids[i] + 1] - cells->starts[ids[i]];
    struct cells taken = make_cells(rows, count);
    for (uint64_t i = 0; i < rows; i++) {
        const uint64_t length = cells->starts[ids[i] + 1] - cells->starts[ids[i]];
        memcpy(taken.all + taken.starts[i], cells->all + cells->starts[ids[i]],
               length * sizeof *taken.all);
        taken.starts[i + 1] = taken.starts[i] + length;
    }
    replace_cells(cells, taken);
}

/* Makes the view's array ragged, and perhaps padded or packed, and returns its rows. */
static struct cells draw_form(struct sample *sample, struct view *view, const struct plan *plan,
                              uint64_t *random)
{
    struct row_model *model = view->model;
    stl_array *made;
    TAP_MUST(stl_array_ragged(&made, view->array, plan->offsets, plan->documents, &err), &err);
    replace_array(&view->array, made);
    int64_t start = 0, stop = INT64_MAX;
    if (!plan->pack_length && one_in(random, 3)) {
        start = (int64_t)random_below(random, 7) - 2;
        stop = (int64_t)random_size(random, plan->longest) * (one_in(random, 2) ? 1 : -1);
        TAP_MUST(stl_array_slice_each(&made, view->array, start, stop, &err), &err);
        replace_array(&view->array, made);
    }
    struct cells cells = cut_documents(plan, start, stop);
    model->is_ragged = !plan->pack_length && one_in(random, 3);
    sample->has[RAGGED] |= model->is_ragged;
    if (model->is_ragged)
        return cells;

    const int64_t one = 1;
    stl_pad_options options = {sizeof options, .value = &one, .value_dtype = STL_INT64};
    reference_cast(model->filling, view->dtype, &one, STL_INT64);
    if (plan->pack_length) {
        options.length = plan->pack_length;
        TAP_MUST(stl_array_pack(&made, view->array, &options, &err), &err);
        replace_cells(&cells, list_packed_rows(made, options.length));
    } else {
        options.left = model->fills_left = one_in(random, 3);
        options.length = one_in(random, 2) ? random_size(random, plan->longest) : 0;
        options.multiple = model->multiple = options.length ? 1 : random_size(random, 3);
        TAP_MUST(stl_array_pad(&made, view->array, &options, &err), &err);
    }
    replace_array(&view->array, made);
    sample->has[plan->pack_length ? PACKED : options.length ? PADDED : PADDED_TO_LONGEST] = true;
    if (!options.length)
        return cells;
    const uint64_t skip = one_in(random, 3) ? random_below(random, options.length) : 0;
    model->width = options.length - skip;
    model->width -= one_in(random, 3) ? random_below(random, model->width) : 0;
    TAP_MUST(stl_array_slice(&made, view->array, 1, skip, model->width, 1, &err), &err);
    replace_array(&view->array, made);
    pad_cells(&cells, options.length, options.left, skip, model->width);
    return cells;
}

static void repeat_filling(uint8_t *out, size_t bytes, const struct view *view)
{
    const size_t element_bytes = stl_dtype_bytes(view->dtype);
    for (size_t i = 0; i < bytes; i += element_bytes)
        memcpy(out + i, view->model->filling, element_bytes);
}

/* Replaces the view's bytes by those of the cells. */
static void write_cells(struct view *view, struct cells cells, stl_companion companion)
{
    struct row_model *model = view->model;
    if (companion) {
        view->dtype = STL_INT64;
        model->item_bytes = sizeof(int64_t);
        memset(model->filling, 0, sizeof model->filling);
    }
    const uint64_t count = cells.starts[cells.rows], bytes = model->item_bytes;
    uint8_t *all = must_allocate(count * bytes);
    for (uint64_t i = 0; i < count; i++) {
        const struct cell cell = cells.all[i];
        const int64_t number = companion == STL_MASK        ? 1
                               : companion == STL_POSITIONS ? cell.position
                                                            : cell.segment;
        if (cell.item == FILLING)
            repeat_filling(all + i * bytes, bytes, view);
        else
            memcpy(all + i * bytes,
                   companion ? (const uint8_t *)&number : view->bytes + cell.item * bytes, bytes);
    }
    free(view->bytes);
    free(cells.all);
    view->bytes = all;
    model->starts = cells.starts;
}

/* A conversion after the padding converts the filling too. */
static void cast_to_float(struct view *view, uint64_t rows)
{
    stl_array *made;
    TAP_MUST(stl_array_astype(&made, view->array, STL_FLOAT32, &err), &err);
    replace_array(&view->array, made);
    struct row_model *model = view->model;
    const size_t from_bytes = stl_dtype_bytes(view->dtype);
    model->item_bytes = model->item_bytes / from_bytes * sizeof(float);
    const uint64_t count = model->starts[rows] * model->item_bytes / sizeof(float);
    float *converted = must_allocate(count * sizeof *converted), filling;
    for (uint64_t i = 0; i < count; i++)
        reference_cast(&converted[i], STL_FLOAT32, view->bytes + i * from_bytes, view->dtype);
    reference_cast(&filling, STL_FLOAT32, model->filling, view->dtype);
    memcpy(model->filling, &filling, sizeof filling);
    free(view->bytes);
    view->bytes = (uint8_t *)converted;
    view->dtype = STL_FLOAT32;
}

static void take_array_rows(struct view *view, int64_t *ids, uint64_t rows)
{
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, rows, 0};
    stl_array *made;
    TAP_MUST(stl_array_take(&made, view->array, &buffer, &err), &err);
    replace_array(&view->array, made);
}

static int64_t *draw_ids(uint64_t *random, uint64_t count, uint64_t below)
{
    int64_t *ids = must_allocate(count * sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = (int64_t)random_below(random, below);
    return ids;
}

/* The first field to get here sets the number of rows. */
static void make_spanned(struct sample *sample, struct view *view, struct plan *plan,
                         uint64_t *random)
{
    view->model = must_allocate(sizeof *view->model);
    *view->model = (struct row_model){.item_bytes = view_row_bytes(view), .width = UINT64_MAX};
    struct cells cells = draw_form(sample, view, plan, random);
    if (!plan->rows) {
        plan->rows = one_in(random, 3) ? random_size(random, cells.rows + 1) : cells.rows;
        if (plan->rows != cells.rows || one_in(random, 8))
            plan->ids = draw_ids(random, plan->rows, cells.rows);
    }
    if (plan->ids) {
        take_array_rows(view, plan->ids, plan->rows);
        take_cells(&cells, plan->ids, plan->rows);
    }
    const stl_companion companion =
        !view->model->is_ragged && one_in(random, view == sample->fields ? 12 : 2)
            ? (stl_companion)(STL_MASK + random_below(random, 3))
            : 0;
    if (companion) {
        stl_array *made;
        TAP_MUST(stl_array_companion(&made, view->array, companion, &err), &err);
        replace_array(&view->array, made);
        sample->has[COMPANION] = true;
    }
    write_cells(view, cells, companion);
    if (stl_is_integer(view->dtype) && one_in(random, 4))
        cast_to_float(view, plan->rows);
}

/* A field that stays as it is gets the new number of rows. */
static void take_fixed_rows(struct view *view, uint64_t rows, uint64_t *random)
{
    int64_t *ids = draw_ids(random, rows, view->shape[0]);
    const struct expected taken = view_expect(view, ids, rows);
    take_array_rows(view, ids, rows);
    free(view->bytes);
    free(ids);
    view->bytes = taken.bytes;
    view->shape[0] = rows;
}

/* Items must lie in long stretches, and a row must fit a consumer's batch after a conversion. */
static bool can_be_items(const struct view *view)
{
    return (!view->array->map || stl_id_map_consists_of_ranges(view->array->map)) &&
           view_row_bytes(view) <= MOST_ROW_BYTES / 8;
}

void sample_make_spans(struct sample *sample, uint64_t *random)
{
    struct view *fields = sample->fields, *end = fields + sample->field_count;
    uint64_t widest = 0;
    for (const struct view *view = fields; view < end; view++)
        if (can_be_items(view))
            widest = stl_max(widest, stl_max(view_row_bytes(view), sizeof(int64_t)));
    if (!widest)
        return;
    struct plan plan = {
        .longest = random_size(random, stl_min(MOST_ROW_BYTES / 4 / widest, sample->rows / 4 + 2))};
    draw_offsets(&plan, random, sample->rows);
    if (one_in(random, 3) && plan.offsets[plan.documents] > plan.offsets[0])
        plan.pack_length = random_size(random, plan.longest + 1);
    for (struct view *view = fields; view < end; view++)
        if (can_be_items(view) && (!plan.rows || !one_in(random, 5)))
            make_spanned(sample, view, &plan, random);

    sample->rows = plan.rows;
    sample->row_bytes = 0;
    for (struct view *view = fields; view < end; view++) {
        if (!view->model)
            take_fixed_rows(view, plan.rows, random);
        sample->has[SPANNED_AND_FIXED] |= !view->model;
        sample->row_bytes +=
            view->model ? (plan.longest + 3) * view->model->item_bytes + 2 * sizeof(int32_t)
                        : view_row_bytes(view);
    }
    sample_tell(sample, "; as %" PRIu64 " documents of up to %" PRIu64 ", packed to %" PRIu64,
                plan.documents, plan.longest, plan.pack_length);
    free(plan.offsets);
    free(plan.ids);
}

static struct expected expect_fixed_rows(const struct view *view, const int64_t *ids, uint64_t rows)
{
    const uint64_t bytes = view_row_bytes(view);
    const struct expected expected = {must_allocate(rows * bytes), .size = rows * bytes};
    for (uint64_t row = 0; row < rows; row++)
        memcpy(expected.bytes + row * bytes, view->bytes + (uint64_t)ids[row] * bytes, bytes);
    return expected;
}

struct expected view_expect(const struct view *view, const int64_t *ids, uint64_t rows)
{
    const struct row_model *model = view->model;
    if (!model)
        return expect_fixed_rows(view, ids, rows);
    struct expected expected = {0};
    for (uint64_t row = 0; row < rows; row++) {
        const uint64_t length = model->starts[ids[row] + 1] - model->starts[ids[row]];
        expected.length = stl_max(expected.length, length);
        expected.items += length;
    }
    if (model->is_ragged) {
        expected.offsets = must_allocate((rows + 1) * sizeof *expected.offsets);
    } else {
        while (model->width == UINT64_MAX && expected.length % model->multiple)
            expected.length++;
        expected.length = model->width == UINT64_MAX ? expected.length : model->width;
        expected.items = rows * expected.length;
    }
    const uint64_t bytes = model->item_bytes;
    expected.size = expected.items * bytes;
    expected.bytes = must_allocate(expected.size);
    repeat_filling(expected.bytes, expected.size, view);
    for (uint64_t row = 0, place = 0; row < rows; row++) {
        const uint64_t length = model->starts[ids[row] + 1] - model->starts[ids[row]];
        const uint64_t width = model->is_ragged ? length : expected.length;
        memcpy(expected.bytes + (place + (model->fills_left ? width - length : 0)) * bytes,
               view->bytes + model->starts[ids[row]] * bytes, length * bytes);
        place += width;
        if (expected.offsets)
            expected.offsets[row + 1] = (int32_t)place;
    }
    return expected;
}
