/* Finds the ids of a mixture. Consecutive positions go down the tree of shares together, so that
 * each source gets a run of consecutive draws, which it can permute in one call. */
#include "sampler/mixture.h"

#include <string.h>

#include "base/math.h"

#define CHUNK 4096

/* Up to CHUNK consecutive positions. An offset counts from the first of them. */
struct chunk {
    const struct stl_order *order;
    uint64_t position;
    uint64_t *ids;
    uint16_t right_offsets[CHUNK]; /* scratch, as is the next */
    uint64_t rows[CHUNK];
};

/* Writes the rows, counted within the source, of draws that lie in one pass. */
static void find_rows(struct chunk *chunk, size_t source, struct stl_range draws, uint64_t *rows)
{
    const struct stl_order *order = chunk->order;
    if (order->recipe.shuffle == STL_SHUFFLE_BLOCK) {
        stl_mixture_block_rows(order, source, chunk->position, draws, rows);
        return;
    }
    const uint64_t source_rows = order->recipe.draws->sources[source].ids.count;
    const uint64_t first_entry = draws.first % source_rows;
    for (uint64_t i = 0; i < draws.count; i++)
        rows[i] = first_entry + i;
    if (order->recipe.shuffle == STL_SHUFFLE_FULL) {
        struct stl_permutation permutation;
        stl_permutation_init(&permutation, source_rows,
                             stl_mixture_pass_key(order, source, draws.first / source_rows));
        stl_permutation_apply(&permutation, rows, draws.count);
    }
}

/* Writes the ids of consecutive draws of one source at the given offsets. */
static void write_source_ids(struct chunk *chunk, size_t source, struct stl_range draws,
                             const uint16_t *offsets)
{
    const struct stl_range source_ids = chunk->order->recipe.draws->sources[source].ids;
    for (uint64_t done = 0, length; done < draws.count; done += length) {
        const uint64_t draw = draws.first + done;
        length = stl_min(draws.count - done, source_ids.count - draw % source_ids.count);
        find_rows(chunk, source, (struct stl_range){draw, length}, chunk->rows + done);
    }
    for (uint64_t i = 0; i < draws.count; i++)
        chunk->ids[offsets[i]] = source_ids.first + chunk->rows[i];
}

/* Moves the offsets of a node's draws that go left to the front, and the others behind them, each
 * in their order. A draw goes left if stl_mixture_left_count grows with it, which is when the
 * fraction that the function rounds away overflows. Returns how many go left. */
static size_t divide_offsets(struct chunk *chunk, uint64_t left_share, struct stl_range draws,
                             uint16_t *offsets)
{
    uint64_t fraction = draws.first * left_share + (UINT64_C(1) << 63);
    size_t left = 0;
    for (size_t i = 0; i < draws.count; i++) {
        const uint16_t offset = offsets[i];
        offsets[left] = chunk->right_offsets[i - left] = offset; /* both, to avoid a branch */
        fraction += left_share;
        left += fraction < left_share;
    }
    memcpy(offsets + left, chunk->right_offsets, (draws.count - left) * sizeof *offsets);
    return left;
}

/* Writes the ids of consecutive draws of the node for sources low .. high - 1 at the given offsets.
 */
static void write_node_ids(struct chunk *chunk, size_t low, size_t high, struct stl_range draws,
                           uint16_t *offsets)
{
    if (!draws.count)
        return;
    if (high - low == 1) {
        write_source_ids(chunk, low, draws, offsets);
        return;
    }
    const size_t middle = (low + high) / 2;
    const uint64_t share = chunk->order->recipe.draws->sources[middle].left_share;
    const struct stl_range left = {stl_mixture_left_count(share, draws.first),
                                   divide_offsets(chunk, share, draws, offsets)};
    const struct stl_range right = {draws.first - left.first, draws.count - left.count};
    write_node_ids(chunk, low, middle, left, offsets);
    write_node_ids(chunk, middle, high, right, offsets + left.count);
}

/* How many of the positions can form one chunk. With the block shuffle, a chunk must stay within
 * one window and one lane. */
static uint64_t chunk_length(const struct stl_order *order, struct stl_positions positions)
{
    const uint64_t length = positions.stride == 1 ? stl_min(positions.count, CHUNK) : 1;
    if (order->recipe.shuffle != STL_SHUFFLE_BLOCK)
        return length;
    const uint64_t period = order->lanes > 1 ? order->lane_run : order->lane_window;
    return stl_min(length, period - positions.first % period);
}

void stl_mixture_ids(const struct stl_order *order, struct stl_positions positions, uint64_t *ids)
{
    struct chunk chunk;
    uint16_t offsets[CHUNK];
    chunk.order = order;
    chunk.ids = ids;
    while (positions.count) {
        const struct stl_range draws = {stl_mixture_epoch_start(order) + positions.first,
                                        chunk_length(order, positions)};
        for (size_t i = 0; i < draws.count; i++)
            offsets[i] = (uint16_t)i;
        chunk.position = positions.first;
        write_node_ids(&chunk, 0, order->recipe.draws->source_count, draws, offsets);
        chunk.ids += draws.count;
        positions.first += draws.count * positions.stride;
        positions.count -= draws.count;
    }
}
