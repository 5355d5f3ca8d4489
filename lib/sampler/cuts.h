/* Cuts say at which ids the chunks of a dataset begin, so that the block shuffle can take whole
 * chunks even if they differ in size. docs/order.md defines the blocks that follow from them.
 *
 * Finding a place among uneven blocks takes a table for each order of them. The last two such
 * tables are kept here, so only the reader thread may ask for one. */
#ifndef STL_SAMPLER_CUTS_H
#define STL_SAMPLER_CUTS_H

#include "stloader.h"

/* The blocks in one random order. */
struct stl_block_table {
    uint64_t key;
    uint64_t least_rows; /* 0 while the table is unused */
    size_t count;
    uint64_t *ends;   /* of each block in that order: the place after it */
    uint64_t *shifts; /* and what turns its places into rows */
};

/* The cuts of all rows, or of one source of a mixture. */
struct stl_cut_list {
    uint64_t *starts; /* owned: of each chunk, from 0, and last the row count */
    size_t count;
    size_t capacity;

    uint64_t *block_starts; /* working memory */
    struct stl_block_table tables[2];
    size_t newest;
};

struct stl_cuts {
    uint32_t digest; /* for saved states */
    size_t count;
    struct stl_cut_list lists[];
};

/* Makes `count` empty lists. Returns NULL if memory runs out. */
struct stl_cuts *stl_cuts_create(size_t count);
void stl_cuts_destroy(struct stl_cuts *cuts);

/* Appends a chunk of `rows` rows. */
int stl_cut_list_add(struct stl_cut_list *list, uint64_t rows, stl_error *err);

/* Call this once all chunks have been added. */
int stl_cuts_finish(struct stl_cuts *cuts, stl_error *err);

/* The blocks that each have the fewest whole chunks with at least `least_rows`, shuffled under
 * `key`. The table is valid until the next call but one. */
const struct stl_block_table *stl_cut_list_blocks(struct stl_cut_list *list, uint64_t least_rows,
                                                  uint64_t key);

#endif
