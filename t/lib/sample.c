#include "sample.h"

#include <inttypes.h>
#include <stdarg.h>

#include "array/array.h"
#include "files.h"
#include "reference.h"
#include "spans.h"

/* The reference conversion is slow. */
#define MOST_CONVERTED 30000

/* Rows this far apart are read separately. */
#define FAR_BYTES 2048

const char *const trait_names[TRAITS] = {"mixed byte order",
                                         "an empty shard",
                                         "rows in memory",
                                         "a gzip file",
                                         "column-major files",
                                         "fields that share bytes",
                                         "scattered pieces",
                                         "split rows",
                                         "joined rows",
                                         "windows",
                                         "conversions",
                                         "remote files",
                                         "remote files with a cache",
                                         "a table of chunks",
                                         "a file for each chunk",
                                         "chunks from a function",
                                         "uneven chunks",
                                         "a sparse matrix",
                                         "transposed rows",
                                         "windows with boundaries",
                                         "a list of ids",
                                         "a mask",
                                         "a random split",
                                         "a concatenation of several parts",
                                         "fields that choose different rows",
                                         "ragged rows",
                                         "rows padded to a length",
                                         "rows padded to the longest",
                                         "packed rows",
                                         "a mask, positions or segments",
                                         "such rows beside fixed ones",
                                         "images that are files",
                                         "images in a tar file",
                                         "images in a ragged array",
                                         "a field that is flipped and cropped"};

uint64_t random_size(uint64_t *random, uint64_t most)
{
    const uint64_t bits = random_below(random, 65 - (uint64_t)__builtin_clzll(most));
    const uint64_t limit = UINT64_C(1) << bits < most ? UINT64_C(1) << bits : most;
    return limit - random_below(random, (limit + 1) / 2);
}

bool one_in(uint64_t *random, uint64_t count)
{
    return !random_below(random, count);
}

void sample_tell(struct sample *sample, const char *format, ...)
{
    const size_t used = strlen(sample->story);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sample->story + used, sizeof sample->story - used, format, arguments);
    va_end(arguments);
}

uint64_t view_bytes_from(const struct view *view, uint32_t axis)
{
    uint64_t bytes = stl_dtype_bytes(view->dtype);
    for (; axis < view->rank; axis++)
        bytes *= view->shape[axis];
    return bytes;
}

uint64_t view_row_bytes(const struct view *view)
{
    return view_bytes_from(view, 1);
}

static void view_clear(struct view *view)
{
    stl_array_destroy(view->array);
    free(view->bytes);
    if (view->model)
        free(view->model->starts);
    free(view->model);
    view->model = NULL;
}

/* ---- Views ---- */

/* Some reshapes of slices, and slices of those, cannot be described, and are left out. */
static bool accepted(int rc, const stl_error *err)
{
    if (rc < 0 && !strstr(err->message, "evenly spaced") && !strstr(err->message, "past the end") &&
        !strstr(err->message, "do not divide"))
        TAP_MUST(rc, err);
    return rc == 0;
}

/* A slice, of the array and of its bytes. It has no array if it is left out. */
static struct view sliced(const struct view *view, uint32_t axis, uint64_t start, uint64_t count,
                          int64_t step)
{
    struct view next = *view;
    stl_error err;
    if (!accepted(stl_array_slice(&next.array, view->array, axis, start, count, step, &err), &err))
        return (struct view){0};
    next.shape[axis] = count;
    uint8_t *out = next.bytes = must_allocate(view_bytes_from(&next, 0));
    const uint64_t entry = view_bytes_from(view, axis + 1), whole = view_bytes_from(view, axis);
    for (uint64_t at = 0, end = view_bytes_from(view, 0); at < end; at += whole)
        for (uint64_t i = 0; i < count; i++, out += entry)
            memcpy(out, view->bytes + at + (start + i * (uint64_t)step) * entry, entry);
    if (axis)
        return next;
    memset(next.shard_rows, 0, sizeof next.shard_rows);
    for (uint64_t i = 0, shard = 0, end = view->shard_rows[0]; i < count; i++) {
        while (start + i * (uint64_t)step >= end)
            end += view->shard_rows[++shard];
        next.shard_rows[shard]++;
    }
    return next;
}

static void slice(struct sample *sample, struct view *view, uint64_t *random, uint32_t axis)
{
    const uint64_t length = view->shape[axis];
    const uint64_t stride = random_size(random, 3);
    const uint64_t low = random_below(random, (length + 3) / 4);
    uint64_t count = (length - low + stride - 1) / stride;
    count -= random_below(random, axis ? count : (count + 3) / 4);
    const bool backwards = axis && one_in(random, 4);
    const uint64_t start = backwards ? low + (count - 1) * stride : low;
    const int64_t step = backwards ? -(int64_t)stride : (int64_t)stride;
    struct view next = sliced(view, axis, start, count, step);
    if (!next.array)
        return;
    sample_tell(sample, ".slice(%u, %" PRIu64 ", %" PRIu64 ", %" PRId64 ")", axis, start, count,
                step);
    sample->has[SCATTERED_PIECES] |=
        axis && next.shape[1] > 1 &&
        view_bytes_from(view, 2) - view_bytes_from(&next, 2) > FAR_BYTES;
    view_clear(view);
    *view = next;
}

static void select_entry(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint32_t axis = 1 + (uint32_t)random_below(random, view->rank - 1);
    const uint64_t index = random_below(random, view->shape[axis]);
    struct view next = sliced(view, axis, index, 1, 1);
    stl_error err;
    stl_array_destroy(next.array);
    TAP_MUST(stl_array_select(&next.array, view->array, axis, index, &err), &err);
    memmove(next.shape + axis, next.shape + axis + 1, (--next.rank - axis) * sizeof *next.shape);
    sample_tell(sample, ".select(%u, %" PRIu64 ")", axis, index);
    view_clear(view);
    *view = next;
}

/* To rows of `items` elements, or to a 1-D array if that is 0. */
static bool reshape(struct sample *sample, struct view *view, uint64_t items)
{
    const int64_t shape[] = {-1, (int64_t)items};
    stl_array *array;
    stl_error err;
    if (!accepted(stl_array_reshape(&array, view->array, shape, items ? 2 : 1, &err), &err))
        return false;
    const uint64_t before = view_row_bytes(view), total = view_bytes_from(view, 0);
    stl_array_destroy(view->array);
    view->array = array;
    view->rank = items ? 2 : 1;
    view->shape[1] = items;
    view->shape[0] = total / view_row_bytes(view);
    for (size_t i = 0; i < SAMPLE_SHARDS; i++)
        view->shard_rows[i] = view->shard_rows[i] * before / view_row_bytes(view);
    sample->has[SPLIT_ROWS] |= view_row_bytes(view) < before;
    sample->has[JOINED_ROWS] |= view_row_bytes(view) > before;
    sample_tell(sample, ".reshape(-1, %" PRIu64 ")", items);
    return true;
}

static void mark_chosen(struct view *view)
{
    view->chosen = true;
    memset(view->shard_rows, 0, sizeof view->shard_rows);
    view->shard_rows[0] = view->shape[0];
}

static void cut_windows(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint64_t length =
        view->shape[0] / 5000 + random_size(random, view->shape[0] / SAMPLE_SHARDS / 8 + 1);
    const uint64_t stride = length / 2 + 1 + random_below(random, length + 1);
    const uint64_t item = stl_dtype_bytes(view->dtype);
    struct view next = {.dtype = view->dtype, .rank = 2, .shape = {0, length}};
    stl_error err;
    uint64_t ends[SAMPLE_SHARDS];
    const size_t episodes = one_in(random, 2) ? 0 : random_size(random, SAMPLE_SHARDS);
    for (size_t i = 0; i < episodes; i++) {
        ends[i] = (i ? ends[i - 1] : length) + random_below(random, view->shape[0] / episodes + 1);
        ends[i] = ends[i] < view->shape[0] ? ends[i] : view->shape[0];
    }
    if (!accepted(stl_array_windows_within(&next.array, view->array, length, stride, ends, episodes,
                                           &err),
                  &err))
        return;
    next.bytes = must_allocate((view->shape[0] / stride + 2UL * SAMPLE_SHARDS) * length * item);
    for (uint64_t i = 0, end = 0, at = 0, episode = 0; i < SAMPLE_SHARDS; i++, at = end)
        for (end += view->shard_rows[i]; at < end;) {
            while (episode < episodes && ends[episode] <= at)
                episode++;
            const uint64_t limit = episode < episodes && ends[episode] < end ? ends[episode] : end;
            for (; at + length <= limit; at += stride, next.shard_rows[i]++)
                memcpy(next.bytes + next.shape[0]++ * length * item, view->bytes + at * item,
                       length * item);
            at = limit;
        }
    if (episodes)
        mark_chosen(&next);
    sample->has[BOUNDARIES] |= episodes > 0;
    sample->has[WINDOWS] = true;
    sample_tell(sample, ".windows(%" PRIu64 ", %" PRIu64 ", %zu ends)", length, stride, episodes);
    view_clear(view);
    *view = next;
}

static void convert(struct sample *sample, struct view *view, uint64_t *random)
{
    static const stl_dtype targets[] = {STL_UINT8, STL_INT64, STL_BFLOAT16, STL_FLOAT32};
    const size_t item = stl_dtype_bytes(view->dtype);
    const uint64_t count = view_bytes_from(view, 0) / item;
    /* A NaN has no one right result. */
    if (view->dtype > STL_INT64 || count > MOST_CONVERTED)
        return;
    struct view next = *view;
    stl_error err;
    next.dtype = targets[random_below(random, COUNT_OF(targets))];
    TAP_MUST(stl_array_astype(&next.array, view->array, next.dtype, &err), &err);
    next.bytes = must_allocate(view_bytes_from(&next, 0));
    for (uint64_t i = 0; i < count; i++)
        reference_cast(next.bytes + i * stl_dtype_bytes(next.dtype), next.dtype,
                       view->bytes + i * item, view->dtype);
    sample->has[CONVERTED] = true;
    sample_tell(sample, ".astype(%s)", stl_dtype_name(next.dtype));
    view_clear(view);
    *view = next;
}

static void transpose(struct sample *sample, struct view *view)
{
    struct view next = *view;
    stl_error err;
    if (!accepted(stl_array_transpose(&next.array, view->array, (uint32_t[]){0, 2, 1}, 3, &err),
                  &err))
        return;
    const uint64_t height = next.shape[2] = view->shape[1], width = next.shape[1] = view->shape[2];
    const size_t item = stl_dtype_bytes(view->dtype);
    uint8_t *out = next.bytes = must_allocate(view_bytes_from(view, 0));
    for (uint64_t row = 0; row < view->shape[0]; row++)
        for (uint64_t x = 0; x < width; x++)
            for (uint64_t y = 0; y < height; y++, out += item)
                memcpy(out, view->bytes + ((row * height + y) * width + x) * item, item);
    sample->has[TRANSPOSED] |= height > 1 && width > 1;
    sample_tell(sample, ".transpose");
    view_clear(view);
    *view = next;
}

static void change_columns(struct sample *sample, struct view *view, uint64_t *random)
{
    if (view->rank == 1 || one_in(random, 4))
        convert(sample, view, random);
    else if (one_in(random, 4))
        select_entry(sample, view, random);
    else if (view->rank == 3 && one_in(random, 3))
        transpose(sample, view);
    else
        slice(sample, view, random, 1 + (uint32_t)random_below(random, view->rank - 1));
}

/* ---- Choices of rows ---- */

/* Makes `array`, which has the view's rows `ids`, the new view. Frees the ids. */
static void keep_rows(struct view *view, stl_array *array, int64_t *ids)
{
    const uint64_t row_bytes = view_row_bytes(view), count = stl_array_rows(array);
    uint8_t *bytes = must_allocate(count * row_bytes);
    for (uint64_t i = 0; i < count; i++)
        memcpy(bytes + i * row_bytes, view->bytes + (uint64_t)ids[i] * row_bytes, row_bytes);
    free(ids);
    view_clear(view);
    view->array = array;
    view->bytes = bytes;
    view->shape[0] = count;
    mark_chosen(view);
}

/* Takes `count` rows, in runs of a random length from random places. */
static void take_rows(struct sample *sample, struct view *view, uint64_t *random, uint64_t count)
{
    const uint64_t rows = view->shape[0], run = random_size(random, count);
    int64_t *ids = must_allocate(count * sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] =
            (int64_t)(i % run ? ((uint64_t)ids[i - 1] + 1) % rows : random_below(random, rows));
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, count, 0};
    stl_array *array;
    stl_error err;
    TAP_MUST(stl_array_take(&array, view->array, &buffer, &err), &err);
    sample->has[ID_LIST] = true;
    sample_tell(sample, ".take(%" PRIu64 " in runs of %" PRIu64 ")", count, run);
    keep_rows(view, array, ids);
}

static void filter_rows(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint64_t rows = view->shape[0], odds = 1 + random_size(random, 20);
    const bool sparse = one_in(random, 3);
    int64_t *ids = must_allocate(rows * sizeof *ids);
    uint8_t *mask = must_allocate(rows);
    for (uint64_t row = 0, count = 0; row < rows; row++)
        if ((mask[row] = one_in(random, odds) == sparse || row == rows / 2))
            ids[count++] = (int64_t)row;
    stl_array *array;
    stl_error err;
    TAP_MUST(stl_array_filter(&array, view->array, mask, rows, &err), &err);
    free(mask);
    sample->has[MASK] = true;
    sample_tell(sample, ".filter(%" PRIu64 ")", stl_array_rows(array));
    keep_rows(view, array, ids);
}

/* Which rows the part has is the library's choice, as the order is. It is learnt from the same
 * split of a plain array, whose map leads straight to the row numbers. */
static void split_rows(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint64_t rows = view->shape[0], seed = random_next(random);
    const uint64_t few = random_size(random, rows), kept = one_in(random, 3) ? few : rows - few + 1;
    const uint64_t before = random_below(random, rows - kept + 1);
    const uint64_t sizes[] = {before, kept, rows - kept - before};
    const stl_memory_options options = {
        .size = sizeof options, .dtype = STL_UINT8, .shape = &rows, .rank = 1};
    stl_array *plain, *numbers, *array;
    stl_error err;
    TAP_MUST(stl_array_from_memory(&plain, view->bytes, &options, &err), &err);
    TAP_MUST(stl_array_random_split(&numbers, plain, sizes, 3, 1, seed, &err), &err);
    TAP_MUST(stl_array_random_split(&array, view->array, sizes, 3, 1, seed, &err), &err);
    uint64_t *ids = must_allocate(kept * sizeof *ids);
    for (uint64_t i = 0; i < kept; i++)
        ids[i] = i;
    if (numbers->map)
        stl_id_map_apply(numbers->map, ids, kept);
    stl_array_destroy(plain);
    stl_array_destroy(numbers);
    sample->has[RANDOM_SPLIT] |= kept < rows;
    sample_tell(sample, ".split(%" PRIu64 " after %" PRIu64 ")", kept, before);
    keep_rows(view, array, (int64_t *)ids);
}

/* Joins a few slices of the view. Those with another step, or in memory, become parts of their own.
 */
static void concatenate_slices(struct sample *sample, struct view *view, uint64_t *random)
{
    enum { SLICES = 4 };
    const uint64_t rows = view->shape[0], in_memory = random_below(random, 2UL * SLICES);
    int64_t *ids = must_allocate((rows + SLICES) * sizeof *ids), *next_id = ids;
    stl_array *arrays[SLICES], *array;
    sample_tell(sample, ".concatenate(");
    for (size_t i = 0; i < SLICES; i++) {
        const uint64_t step = random_size(random, 2), count = rows / SLICES + !i;
        const uint64_t start = random_below(random, rows - (count - !!count) * step);
        struct view slice = sliced(view, 0, start, count, (int64_t)step);
        sample_tell(sample, " %" PRIu64 " from %" PRIu64 " by %" PRIu64, count, start, step);
        if (i == in_memory && slice.bytes) {
            stl_array_destroy(slice.array);
            sample_store_in_memory(sample, &slice, 2 + sample->choices);
        }
        for (uint64_t k = 0; k < count; k++)
            *next_id++ = (int64_t)(start + k * step);
        arrays[i] = slice.array;
        free(slice.bytes);
    }
    stl_error err;
    TAP_MUST(stl_array_concatenate(&array, arrays, SLICES, &err), &err);
    for (size_t i = 0; i < SLICES; i++)
        stl_array_destroy(arrays[i]);
    sample->has[SEVERAL_PARTS] |= stl_array_part_count(array) > 1;
    sample_tell(sample, ")");
    keep_rows(view, array, ids);
}

static void choose_rows(struct sample *sample, struct view *view, uint64_t *random)
{
    const uint64_t choice = random_below(random, 5);
    if (choice == 0)
        take_rows(sample, view, random, 1 + random_below(random, view->shape[0] * 5 / 4));
    else if (choice == 1)
        filter_rows(sample, view, random);
    else if (choice == 2)
        split_rows(sample, view, random);
    else
        concatenate_slices(sample, view, random);
    sample->choices++;
}

/* ---- Whole samples ---- */

static void change_rows(struct sample *sample, struct view *view, uint64_t *random, bool large)
{
    const uint64_t items = view_row_bytes(view) / stl_dtype_bytes(view->dtype);
    const uint64_t choice = random_below(random, large ? 3 : 5);
    if (choice == 0)
        slice(sample, view, random, 0);
    else if (choice == 1)
        reshape(sample, view, view->rank == 3 ? view->shape[2] : items);
    else if (choice == 2)
        reshape(sample, view, items * (2 + random_below(random, 2)));
    else if (choice == 3)
        change_columns(sample, view, random);
    else if (!view->chosen && reshape(sample, view, 0))
        cut_windows(sample, view, random);
}

static void add_field(struct sample *sample, struct view view)
{
    sample->fields[sample->field_count++] = view;
    sample->row_bytes += view_row_bytes(&view);
}

void sample_draw(struct sample *sample, uint64_t *random, bool large)
{
    *sample = (struct sample){0};
    const bool wide = !large && one_in(random, 4);
    const uint64_t row_bytes = large  ? 100 + random_size(random, 500)
                               : wide ? 20000 + random_size(random, 100000)
                                      : random_size(random, 9000);
    const uint64_t bytes = large ? 1500000 + random_below(random, 1000000)
                                 : row_bytes * random_size(random, 600000 / (row_bytes + 200));
    struct view base = sample_draw_source(sample, 0, random, bytes / row_bytes, row_bytes);
    if (wide && one_in(random, 2))
        slice(sample, &base, random, 2);
    for (uint64_t left = random_below(random, large ? 2 : 4); left; left--)
        change_rows(sample, &base, random, large);
    while (sample->choices < SAMPLE_CHOICES && one_in(random, large ? 5 : 2)) {
        choose_rows(sample, &base, random);
        if (one_in(random, 3))
            change_rows(sample, &base, random, large);
    }

    /* Each field may begin a row later, as the targets of a language model do. */
    const uint64_t spare = base.shape[0] > 1 && one_in(random, 4);
    const uint64_t views = random_size(random, SAMPLE_FIELDS - 1);
    sample->rows = base.shape[0] - spare;
    sample->has[SHARED_BYTES] = views > 1;
    for (uint64_t i = 0; i < views; i++) {
        const uint64_t first = random_below(random, spare + 1);
        struct view view = sliced(&base, 0, first, sample->rows, 1);
        sample_tell(sample, "; [%" PRIu64 ":]", first);
        for (uint64_t left = large && !i ? 0 : random_below(random, 3); left; left--)
            change_columns(sample, &view, random);
        if (i && one_in(random, 6)) {
            take_rows(sample, &view, random, sample->rows);
            sample->has[FIELDS_CHOOSE_APART] = true;
        }
        add_field(sample, view);
    }
    view_clear(&base);
    if (one_in(random, 3)) {
        sample_tell(sample, "; and ");
        add_field(sample, sample_draw_source(sample, 1, random, sample->rows,
                                             random_size(random, 300000 / sample->rows + 1)));
    }
}

void sample_clear(struct sample *sample)
{
    for (size_t i = 0; i < sample->field_count; i++)
        view_clear(&sample->fields[i]);
    for (size_t i = 0; i < COUNT_OF(sample->memory); i++)
        free(sample->memory[i]);
    sample_clear_chunks();
}

stl_draws *random_draws(uint64_t *random, uint64_t rows, bool only_mixture)
{
    const bool mixture = only_mixture || one_in(random, 2);
    const uint64_t count = mixture ? random_size(random, rows < 20 ? rows : 20) : rows;
    const uint64_t epoch_rows = one_in(random, 2) ? 0 : 1 + random_below(random, 2 * rows);
    double *weights = must_allocate(count * sizeof *weights);
    uint64_t *source_rows = must_allocate(count * sizeof *source_rows);
    for (uint64_t i = 0, left = rows; i < count; left -= source_rows[i++]) {
        weights[i] = (double)(random_size(random, 1000) - (i > 0));
        source_rows[i] = i + 1 == count ? left : 1 + random_below(random, left / (count - i));
    }
    stl_draws *draws;
    stl_error err;
    TAP_MUST(mixture ? stl_draws_from_mixture(&draws, source_rows, weights, count, epoch_rows, &err)
                     : stl_draws_from_weights(&draws, weights, rows, epoch_rows, &err),
             &err);
    free(weights);
    free(source_rows);
    return draws;
}
