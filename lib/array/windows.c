/* Views whose rows are windows: runs of consecutive rows of another array. */
#include <stdlib.h>
#include <string.h>

#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"
#include "base/starts.h"

struct windows {
    uint64_t length;
    uint64_t stride;
    const uint64_t *boundaries; /* ascending */
    size_t boundary_count;
};

static uint64_t count_windows(const struct windows *windows, uint64_t rows)
{
    return rows < windows->length ? 0 : (rows - windows->length) / windows->stride + 1;
}

/* Turns each shard's rows into its windows. Ignores the boundaries. */
static int edit_to_windows(stl_array *view, const void *arguments, stl_error *err)
{
    const struct windows *windows = arguments;
    struct stl_row_map *map = &view->row_map;
    const uint64_t row_elements = stl_array_elements_from(view, 1);
    const uint64_t row_extent = stl_max(stl_max(map->stride, row_elements), 1);
    if (stl_mul_capped(windows->length, row_extent) > INT64_MAX)
        return stl_fail_value(err, "a window cannot have the length %" PRIu64, windows->length);
    if (map->group.depth)
        return stl_fail_value(err, "windows need evenly spaced rows, and these have gaps: "
                                   "make the windows before slicing");

    struct stl_pattern rows_of_window = {0};
    stl_pattern_append(&rows_of_window, windows->length, (int64_t)map->stride);
    for (size_t i = 0; i < view->shard_count; i++)
        view->shards[i].rows = count_windows(windows, view->shards[i].rows);
    memmove(view->shape + 1, view->shape, view->rank++ * sizeof *view->shape);
    view->shape[1] = windows->length;
    map->step = windows->stride;
    stl_view_simplify_rows(view);
    return row_elements ? stl_view_widen_rows(view, rows_of_window, windows->length, err) : 0;
}

/* The rows of the shard `*index` and of those that continue it. Advances the index past them. */
static uint64_t take_file_rows(const stl_array *plain, size_t *index)
{
    uint64_t rows = plain->shards[(*index)++].rows;
    while (*index < plain->shard_count && plain->shards[*index].continues)
        rows += plain->shards[(*index)++].rows;
    return rows;
}

static size_t count_files(const stl_array *plain)
{
    size_t files = 0;
    for (size_t i = 0; i < plain->shard_count; i++)
        files += !plain->shards[i].continues;
    return files;
}

/* Makes the map that picks, from the windows of stride 1, those that lie within one episode and are
 * a whole number of strides from its start. An episode ends at a boundary or at a file's end. The
 * windows of stride 1 lack those that begin in the last `unused_rows` of each file. */
static struct stl_id_map *map_episodes(const stl_array *plain, uint64_t first_id,
                                       const struct windows *windows, uint64_t unused_rows)
{
    size_t next = stl_first_above(windows->boundaries, windows->boundary_count, first_id);
    const size_t inside =
        stl_first_above(windows->boundaries, windows->boundary_count, first_id + plain->shape[0]) -
        next;
    struct stl_id_segment *episodes = calloc(inside + plain->shard_count + 1, sizeof *episodes);
    if (!episodes)
        return NULL;
    size_t count = 0;
    uint64_t first_window = 0; /* of the file, among the windows of stride 1 */
    for (size_t i = 0; i < plain->shard_count;) {
        const uint64_t file_end = first_id + take_file_rows(plain, &i);
        for (uint64_t start = first_id, end; start < file_end; start = end) {
            while (next < windows->boundary_count && windows->boundaries[next] <= start)
                next++;
            end = next < windows->boundary_count ? stl_min(windows->boundaries[next], file_end)
                                                 : file_end;
            episodes[count++] =
                (struct stl_id_segment){.count = count_windows(windows, end - start),
                                        .start = first_window + start - first_id,
                                        .step = windows->stride};
        }
        first_window += stl_sub_capped(file_end - first_id, unused_rows);
        first_id = file_end;
    }
    struct stl_id_map *map = stl_id_map_from_segments(episodes, count);
    free(episodes);
    return map;
}

/* A window that crosses record batches does not lie in one piece, so it is made of spans. */
static int make_windows_across_batches(stl_array **out, const stl_array *plain, uint64_t first_id,
                                       const struct windows *windows, stl_error *err)
{
    const uint64_t rows = plain->shape[0], length = windows->length;
    if (!windows->boundary_count && count_files(plain) == 1)
        return stl_spanned_windows(out, plain, count_windows(windows, rows), length,
                                   windows->stride, err);
    stl_array *all;
    int rc = stl_spanned_windows(&all, plain, stl_sub_capped(rows, length - 1), length, 1, err);
    if (rc < 0)
        return rc;
    rc = stl_array_with_map(out, all, map_episodes(plain, first_id, windows, 0), err);
    stl_array_destroy(all);
    return rc;
}

static int make_windows(stl_array **out, const stl_array *plain, uint64_t first_id,
                        const void *arguments, stl_error *err)
{
    const struct windows *windows = arguments;
    if (plain->map && windows->boundary_count)
        return stl_fail_value(err, "windows with boundaries need flattened rows that lie end to "
                                   "end in their file: flatten before choosing or cutting rows");
    if (plain->map)
        return stl_spanned_windows(out, plain, count_windows(windows, plain->shape[0]),
                                   windows->length, windows->stride, err);
    if (count_files(plain) < plain->shard_count)
        return make_windows_across_batches(out, plain, first_id, windows, err);
    if (!windows->boundary_count)
        return stl_view_by_editing(out, plain, edit_to_windows, windows, err);
    const struct windows at_every_row = {.length = windows->length, .stride = 1};
    stl_array *all;
    int rc = stl_view_by_editing(&all, plain, edit_to_windows, &at_every_row, err);
    if (rc < 0)
        return rc;
    rc = stl_array_with_map(out, all, map_episodes(plain, first_id, windows, windows->length - 1),
                            err);
    stl_array_destroy(all);
    return rc;
}

static int check_boundaries(const uint64_t *boundaries, size_t count, uint64_t rows, stl_error *err)
{
    if (count && !boundaries)
        return stl_fail_value(err, "the boundaries are NULL");
    for (size_t i = 0; i < count; i++) {
        if (boundaries[i] > rows)
            return stl_fail_value(err,
                                  "the boundary %" PRId64
                                  ", at index %zu, is not between 0 and the "
                                  "row count, %" PRIu64,
                                  (int64_t)boundaries[i], i, rows);
        if (i && boundaries[i] < boundaries[i - 1])
            return stl_fail_value(err,
                                  "the boundary %" PRIu64 ", at index %zu, is below the one before "
                                  "it, %" PRIu64 ": give where each episode ends, not its length",
                                  boundaries[i], i, boundaries[i - 1]);
    }
    return 0;
}

int stl_array_windows_within(stl_array **out, const stl_array *array, uint64_t length,
                             uint64_t stride, const uint64_t *boundaries, size_t count,
                             stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0 || (rc = check_boundaries(boundaries, count, array->shape[0], err)) < 0)
        return rc;
    if (array->sequences)
        return stl_fail_value(err, "windows cannot be made of ragged, padded or packed rows: make "
                                   "them of the ragged array's flatten()");
    if (!length)
        return stl_fail_value(err, "a window cannot have the length 0");
    if (array->rank == STL_MAX_RANK)
        return stl_fail_value(err, "the windows would have more than %d axes", STL_MAX_RANK);
    const struct windows windows = {length, stride ? stride : length, boundaries, count};
    return stl_view_across_rows(
        out, array, make_windows, &windows,
        "make the windows first, with boundaries, and then choose among them", err);
}

int stl_array_windows(stl_array **out, const stl_array *array, uint64_t length, uint64_t stride,
                      stl_error *err)
{
    return stl_array_windows_within(out, array, length, stride, NULL, 0, err);
}
