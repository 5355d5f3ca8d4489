#include "sampler/cuts.h"

#include "base/error.h"
#include "base/grow.h"
#include "random.h"
#include "sampler/permutation.h"

struct stl_cuts *stl_cuts_create(size_t count)
{
    struct stl_cuts *cuts = calloc(1, sizeof *cuts + count * sizeof *cuts->lists);
    if (cuts)
        cuts->count = count;
    return cuts;
}

void stl_cuts_destroy(struct stl_cuts *cuts)
{
    for (size_t i = 0; cuts && i < cuts->count; i++) {
        free(cuts->lists[i].starts);
        free(cuts->lists[i].block_starts);
    }
    free(cuts);
}

int stl_cut_list_add(struct stl_cut_list *list, uint64_t rows, stl_error *err)
{
    if (!STL_GROW(list->starts, list->capacity, list->count + 2))
        return stl_fail_memory(err);
    list->starts[0] = 0;
    list->starts[list->count + 1] = list->starts[list->count] + rows;
    list->count++;
    return 0;
}

/* One allocation holds the working memory and the tables. */
int stl_cuts_finish(struct stl_cuts *cuts, stl_error *err)
{
    uint64_t hash = 0;
    for (struct stl_cut_list *list = cuts->lists; list < cuts->lists + cuts->count; list++) {
        const size_t length = list->count + 1;
        if (!(list->block_starts = calloc(5 * length, sizeof *list->block_starts)))
            return stl_fail_memory(err);
        for (size_t i = 0; i < 2; i++) {
            list->tables[i].ends = list->block_starts + (1 + 2 * i) * length;
            list->tables[i].shifts = list->tables[i].ends + length;
        }
        for (size_t i = 1; i < length; i++)
            hash = stl_derive(hash, list->starts[i]);
    }
    cuts->digest = (uint32_t)hash;
    return 0;
}

/* Writes block_starts, and returns the number of blocks. */
static size_t join_chunks(const struct stl_cut_list *list, uint64_t least_rows)
{
    size_t count = 0;
    for (size_t i = 1; i <= list->count; i++)
        if (i == list->count || list->starts[i] - list->block_starts[count] >= least_rows)
            list->block_starts[++count] = list->starts[i];
    return count;
}

const struct stl_block_table *stl_cut_list_blocks(struct stl_cut_list *list, uint64_t least_rows,
                                                  uint64_t key)
{
    for (size_t i = 0; i < 2; i++)
        if (list->tables[i].key == key && list->tables[i].least_rows == least_rows)
            return &list->tables[list->newest = i];
    struct stl_block_table *table = &list->tables[list->newest ^= 1];
    table->key = key;
    table->least_rows = least_rows;
    table->count = join_chunks(list, least_rows);

    uint64_t *blocks = table->shifts, place = 0;
    struct stl_permutation permutation;
    stl_permutation_init(&permutation, table->count, key);
    for (size_t i = 0; i < table->count; i++)
        blocks[i] = i;
    stl_permutation_apply(&permutation, blocks, table->count);
    for (size_t i = 0; i < table->count; i++) {
        const uint64_t *start = &list->block_starts[blocks[i]];
        table->shifts[i] = *start - place;
        table->ends[i] = place += start[1] - *start;
    }
    return table;
}
