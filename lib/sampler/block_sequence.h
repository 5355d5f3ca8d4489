/* The rows of a dataset, cut into blocks of consecutive rows, with the blocks in a random order. A
 * place is an index into that sequence of rows. Only the dataset's last block may be short. With
 * cuts, each block goes on to the next cut. */
#ifndef STL_SAMPLER_BLOCK_SEQUENCE_H
#define STL_SAMPLER_BLOCK_SEQUENCE_H

#include "base/range.h"
#include "sampler/cuts.h"
#include "sampler/permutation.h"

struct stl_block_sequence {
    uint64_t rows;
    uint64_t block_rows;
    uint64_t missing_rows;              /* that the short block lacks */
    uint64_t short_end;                 /* the place after the short block */
    struct stl_permutation permutation; /* from a block's slot in the sequence to its number */

    struct stl_cut_list *cuts; /* if it is not NULL, the three members before it are unused */
    uint64_t key;
};

/* `rows` is above 0. `cuts` may be NULL. */
void stl_block_sequence_init(struct stl_block_sequence *sequence, uint64_t rows,
                             uint64_t block_rows, struct stl_cut_list *cuts, uint64_t key);

/* Shuffles the rows at the places of `stretch` under `key`, and replaces each of the `indices`,
 * which count from 0 in that shuffled list, by its row. */
void stl_block_sequence_shuffle(const struct stl_block_sequence *sequence, struct stl_range stretch,
                                uint64_t key, uint64_t *indices, size_t count);

/* Writes the rows at the places of `stretch` as ranges, each plus `base`. Returns their number,
 * which is at most stretch.count / block_rows + STL_EXTRA_RANGES. */
size_t stl_block_sequence_ranges(const struct stl_block_sequence *sequence,
                                 struct stl_range stretch, uint64_t base, struct stl_range *ranges);

/* Beside whole blocks, a stretch may have a cut one at each end, and the short one. */
#define STL_EXTRA_RANGES 3

#endif
