#include "sampler/block_sequence.h"

#include "base/math.h"
#include "base/starts.h"

#define CHUNK 1024

void stl_block_sequence_init(struct stl_block_sequence *sequence, uint64_t rows,
                             uint64_t block_rows, struct stl_cut_list *cuts, uint64_t key)
{
    const uint64_t blocks = stl_div_up(rows, block_rows);
    sequence->cuts = cuts;
    sequence->key = key;
    sequence->rows = rows;
    sequence->block_rows = block_rows;
    sequence->missing_rows = blocks * block_rows - rows;
    stl_permutation_init(&sequence->permutation, blocks, key);
    uint64_t short_slot = blocks - 1;
    stl_permutation_invert(&sequence->permutation, &short_slot, 1);
    sequence->short_end = (short_slot + 1) * block_rows - sequence->missing_rows;
}

/* What a place would be if the short block were whole. Dividing that gives the block's slot. */
static uint64_t padded_place(const struct stl_block_sequence *sequence, uint64_t place)
{
    return place + (place >= sequence->short_end ? sequence->missing_rows : 0);
}

/* Replaces each index, which counts from the place `first`, by the row at that place. */
static void find_rows(const struct stl_block_sequence *sequence, uint64_t first, uint64_t *indices,
                      size_t count)
{
    const uint64_t block_rows = sequence->block_rows;
    uint64_t blocks[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK, indices += CHUNK) {
        const size_t length = stl_min(count - done, CHUNK);
        for (size_t i = 0; i < length; i++) {
            const uint64_t place = padded_place(sequence, first + indices[i]);
            blocks[i] = place / block_rows;
            indices[i] = place % block_rows;
        }
        stl_permutation_apply(&sequence->permutation, blocks, length);
        for (size_t i = 0; i < length; i++)
            indices[i] += blocks[i] * block_rows;
    }
}

/* The same for indices that lie in a few slots. It permutes each slot once instead of once for each
 * index, and divides by multiplying, which is exact while the slots hold fewer than 2^32 rows. */
static void find_rows_in_slots(struct stl_block_sequence sequence, uint64_t first,
                               struct stl_range slots, uint64_t *indices, size_t count)
{
    uint64_t shifts[CHUNK]; /* from a padded place in each slot to its row */
    for (size_t i = 0; i < slots.count; i++)
        shifts[i] = slots.first + i;
    stl_permutation_apply(&sequence.permutation, shifts, slots.count);
    for (size_t i = 0; i < slots.count; i++)
        shifts[i] = (shifts[i] - slots.first - i) * sequence.block_rows;

    const uint64_t slots_start = slots.first * sequence.block_rows;
    const uint64_t reciprocal = UINT64_MAX / sequence.block_rows + 1;
    for (size_t i = 0; i < count; i++) {
        const uint64_t place = padded_place(&sequence, first + indices[i]);
        indices[i] = place + shifts[stl_scale(reciprocal, place - slots_start)];
    }
}

/* The same for uneven blocks. It searches those of the stretch, without a branch. */
static void find_rows_by_cuts(const struct stl_block_sequence *sequence, struct stl_range stretch,
                              uint64_t *indices, size_t count)
{
    const struct stl_block_table *table =
        stl_cut_list_blocks(sequence->cuts, sequence->block_rows, sequence->key);
    const size_t first = stl_first_above(table->ends, table->count, stretch.first);
    const size_t last =
        stl_first_above(table->ends, table->count, stretch.first + stretch.count - 1);
    for (size_t i = 0; i < count; i++) {
        const uint64_t place = stretch.first + indices[i];
        size_t slot = first;
        for (size_t left = last - first + 1; left > 1; left -= left / 2)
            slot += table->ends[slot + left / 2 - 1] <= place ? left / 2 : 0;
        indices[i] = place + table->shifts[slot];
    }
}

static size_t list_ranges_by_cuts(const struct stl_block_sequence *sequence,
                                  struct stl_range stretch, uint64_t base, struct stl_range *ranges)
{
    const struct stl_block_table *table =
        stl_cut_list_blocks(sequence->cuts, sequence->block_rows, sequence->key);
    const uint64_t end = stretch.first + stretch.count;
    size_t count = 0, slot = stl_first_above(table->ends, table->count, stretch.first);
    for (uint64_t place = stretch.first; place < end; place = table->ends[slot++])
        ranges[count++] = (struct stl_range){base + place + table->shifts[slot],
                                             stl_min(table->ends[slot], end) - place};
    return count;
}

void stl_block_sequence_shuffle(const struct stl_block_sequence *sequence, struct stl_range stretch,
                                uint64_t key, uint64_t *indices, size_t count)
{
    if (!count)
        return;
    struct stl_permutation mixer;
    stl_permutation_init(&mixer, stretch.count, key);
    stl_permutation_apply(&mixer, indices, count);
    if (sequence->cuts) {
        find_rows_by_cuts(sequence, stretch, indices, count);
        return;
    }

    const uint64_t block_rows = sequence->block_rows;
    const uint64_t first_slot = padded_place(sequence, stretch.first) / block_rows;
    const uint64_t last_slot =
        padded_place(sequence, stretch.first + stretch.count - 1) / block_rows;
    const struct stl_range slots = {first_slot, last_slot - first_slot + 1};
    if (block_rows > 1 && slots.count <= stl_min(count, CHUNK) &&
        stl_mul_capped(slots.count, block_rows) <= UINT32_MAX)
        find_rows_in_slots(*sequence, stretch.first, slots, indices, count);
    else
        find_rows(sequence, stretch.first, indices, count);
}

size_t stl_block_sequence_ranges(const struct stl_block_sequence *sequence,
                                 struct stl_range stretch, uint64_t base, struct stl_range *ranges)
{
    if (sequence->cuts)
        return list_ranges_by_cuts(sequence, stretch, base, ranges);
    size_t count = 0;
    for (; stretch.count; count++) {
        uint64_t row = 0;
        find_rows(sequence, stretch.first, &row, 1);
        const uint64_t left_in_block =
            stl_min(sequence->block_rows - row % sequence->block_rows, sequence->rows - row);
        ranges[count] = (struct stl_range){base + row, stl_min(stretch.count, left_in_block)};
        stretch.first += ranges[count].count;
        stretch.count -= ranges[count].count;
    }
    return count;
}
