#include "chunks/grid.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"

/* Appends an axis, or joins it to the one before if a chunk has all of it, in the rows' order. */
static void add_axis(struct stl_grid *grid, struct stl_grid_axis axis)
{
    struct stl_grid_axis *outer = grid->rank ? &grid->axes[grid->rank - 1] : NULL;
    if (!outer || axis.chunk_length != axis.length ||
        (outer->chunk_length > 1 && outer->chunk_stride != axis.chunk_stride * axis.length)) {
        grid->axes[grid->rank++] = axis;
        return;
    }
    outer->length *= axis.length;
    outer->chunk_length *= axis.length;
    outer->stride = axis.stride;
    outer->chunk_stride = axis.chunk_stride;
}

void stl_grid_init(struct stl_grid *grid, const uint64_t *shape, const uint64_t *chunk_shape,
                   const uint32_t *order, uint32_t rank, uint64_t item_bytes)
{
    *grid = (struct stl_grid){
        .bytes = item_bytes, .count = 1, .band_chunks = 1, .chunk_bytes = item_bytes};
    struct stl_grid_axis axes[STL_MAX_RANK] = {0};
    for (uint32_t i = rank; i--;) {
        axes[i].length = shape[i];
        axes[i].chunk_length = chunk_shape[i];
        axes[i].chunks = stl_div_up(shape[i], chunk_shape[i]);
        axes[i].stride = grid->bytes;
        grid->bytes *= shape[i];
        grid->band_chunks = stl_max(grid->count, 1);
        grid->count *= axes[i].chunks;

        const uint32_t stored = order ? order[i] : i;
        axes[stored].chunk_stride = grid->chunk_bytes;
        grid->chunk_bytes *= chunk_shape[stored];
    }
    for (uint32_t i = 0; i < rank; i++)
        add_axis(grid, axes[i]);
    add_axis(grid, (struct stl_grid_axis){item_bytes, item_bytes, 1, 1, 1});
}

int stl_grid_init_uneven(struct stl_grid *grid, const uint64_t *sizes, uint64_t count,
                         uint64_t unit_bytes, stl_error *err)
{
    *grid = (struct stl_grid){.count = count, .band_chunks = 1, .rank = 1};
    uint64_t *lengths = calloc(count + 1, sizeof *lengths);
    if (!lengths)
        return stl_fail_memory(err);
    for (uint64_t i = 0; i < count; i++) {
        lengths[i] = sizes[i] * unit_bytes;
        grid->bytes += lengths[i];
        grid->chunk_bytes = stl_max(grid->chunk_bytes, lengths[i]);
    }
    grid->axes[0] = (struct stl_grid_axis){grid->bytes, grid->chunk_bytes, count, 1, 1};
    const bool made =
        !grid->bytes || stl_starts_init(&grid->starts, lengths, sizeof *lengths, count);
    free(lengths);
    return made ? 0 : stl_fail_memory(err);
}

void stl_grid_clear(struct stl_grid *grid)
{
    stl_starts_clear(&grid->starts);
}

uint64_t stl_grid_chunk_bytes(const struct stl_grid *grid, uint64_t chunk)
{
    const uint64_t *starts = grid->starts.values;
    return starts ? starts[chunk + 1] - starts[chunk] : grid->chunk_bytes;
}

uint64_t stl_grid_band_at(const struct stl_grid *grid, uint64_t offset)
{
    return grid->starts.values ? stl_starts_find(&grid->starts, offset)
                               : offset / grid->axes->stride / grid->axes->chunk_length;
}

struct stl_range stl_grid_find(const struct stl_grid *grid, struct stl_range bytes)
{
    uint64_t low = bytes.first, high = bytes.first + bytes.count - 1;
    uint64_t first = stl_grid_band_at(grid, low), last = stl_grid_band_at(grid, high);
    /* An axis narrows the search only while all the bytes have one index on each axis before it. */
    bool narrows = true;
    for (const struct stl_grid_axis *axis = grid->axes + 1; axis < grid->axes + grid->rank;
         axis++) {
        narrows = narrows && low / axis[-1].stride == high / axis[-1].stride;
        low %= axis[-1].stride;
        high %= axis[-1].stride;
        first = first * axis->chunks + (narrows ? low / axis->stride / axis->chunk_length : 0);
        last = last * axis->chunks +
               (narrows ? high / axis->stride / axis->chunk_length : axis->chunks - 1);
    }
    return (struct stl_range){first, last - first + 1};
}

/* Writes the indices that a chunk has on each axis, as far as they are within the array. */
static void find_box(const struct stl_grid *grid, uint64_t chunk, struct stl_range *box)
{
    if (grid->starts.values) {
        *box = (struct stl_range){grid->starts.values[chunk], stl_grid_chunk_bytes(grid, chunk)};
        return;
    }
    for (uint32_t i = grid->rank; i--; chunk /= grid->axes[i].chunks) {
        const struct stl_grid_axis *axis = &grid->axes[i];
        const uint64_t first = chunk % axis->chunks * axis->chunk_length;
        box[i] = (struct stl_range){first, stl_min(axis->chunk_length, axis->length - first)};
    }
}

uint64_t stl_grid_count_before(const struct stl_grid *grid, uint64_t chunk, uint64_t offset)
{
    struct stl_range box[STL_MAX_RANK + 1];
    find_box(grid, chunk, box);
    uint64_t count = 0;
    bool inside = true; /* the offset's indices on the axes so far are all in the box */
    for (uint32_t i = 0; i < grid->rank; offset %= grid->axes[i++].stride) {
        const uint64_t index = offset / grid->axes[i].stride;
        count *= box[i].count;
        count += inside ? stl_min(stl_sub_capped(index, box[i].first), box[i].count) : 0;
        inside = inside && index - box[i].first < box[i].count;
    }
    return count;
}

uint64_t stl_grid_plain_start(const struct stl_grid *grid, uint64_t chunk)
{
    if (grid->rank > 1)
        return UINT64_MAX;
    struct stl_range box;
    find_box(grid, chunk, &box);
    return box.count == stl_grid_chunk_bytes(grid, chunk) ? box.first : UINT64_MAX;
}

/* One call of stl_grid_copy. */
struct copy {
    const struct stl_grid *grid;
    struct stl_range box[STL_MAX_RANK + 1];
    uint64_t low; /* the wanted bytes of the rows */
    uint64_t high;
    uint8_t *out;
};

/* Copies `count` runs of `bytes`. A transposed chunk has a run for each element, so the common
 * sizes of those are constants. */
static void copy_runs(uint8_t *to, const uint8_t *from, const struct stl_grid_axis *axis,
                      uint64_t count, uint64_t bytes)
{
    const uint64_t to_stride = axis->stride, from_stride = axis->chunk_stride;
    for (uint64_t i = 0; i < count; i++, to += to_stride, from += from_stride)
        if (bytes == 4)
            memcpy(to, from, 4);
        else if (bytes == 8)
            memcpy(to, from, 8);
        else if (bytes == 2)
            memcpy(to, from, 2);
        else
            memcpy(to, from, bytes);
}

/* Copies the part of the chunk at `from`, whose indices before `depth` lead to the offset `at`. */
static void copy_part(const struct copy *copy, uint32_t depth, const uint8_t *from, uint64_t at)
{
    const struct stl_grid_axis *axis = &copy->grid->axes[depth];
    const struct stl_range *box = &copy->box[depth];
    const uint64_t stride = axis->stride;
    at += box->first * stride;
    const bool all_wanted = copy->low <= at && at + box->count * stride <= copy->high;
    if (all_wanted && depth + 2 == copy->grid->rank) {
        copy_runs(copy->out + (at + box[1].first - copy->low), from, axis, box->count,
                  box[1].count);
        return;
    }
    const uint64_t first = stl_sub_capped(copy->low, at) / stride;
    const uint64_t end = stl_min(box->count, stl_div_up(stl_sub_capped(copy->high, at), stride));
    if (depth + 1 < copy->grid->rank)
        for (uint64_t i = first; i < end; i++)
            copy_part(copy, depth + 1, from + i * axis->chunk_stride, at + i * stride);
    else if (first < end)
        memcpy(copy->out + (at + first - copy->low), from + first, end - first);
}

void stl_grid_copy(const struct stl_grid *grid, uint64_t chunk, const uint8_t *decoded,
                   struct stl_range bytes, uint8_t *out)
{
    struct copy copy = {grid, .low = bytes.first, .high = bytes.first + bytes.count, .out = out};
    find_box(grid, chunk, copy.box);
    copy_part(&copy, 0, decoded, 0);
}
