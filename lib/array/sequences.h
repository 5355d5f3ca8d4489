/* Sequences say which items make up each row of a ragged, padded or packed array. An item is a row
 * of the array's values. A span is some consecutive items. A ragged row is exactly one span, which
 * may be empty, and a packed row has one for each document.
 *
 * Sequences are immutable and shared by reference count, so any thread may use them. Each function
 * that makes some returns NULL if memory runs out, and takes references of its own. */
#ifndef STL_ARRAY_SEQUENCES_H
#define STL_ARRAY_SEQUENCES_H

#include "array/id_map.h"

/* The spans of some rows. Begin with a zeroed struct, and clear it at the end. */
struct stl_span_list {
    struct stl_range *spans;
    size_t count;
    size_t capacity;
    size_t *row_ends; /* for each row, the number of spans up to its end */
    size_t rows;
    size_t row_capacity;
    bool out_of_memory; /* so the list is incomplete */
};

struct stl_sequences;

struct stl_sequences_ops {
    /* Appends the rows with these ids, of which there are at most STL_IDS_AT_ONCE. */
    void (*list)(const struct stl_sequences *, const uint64_t *ids, size_t count,
                 struct stl_span_list *list);
    /* Releases what the sequences refer to, other than `reach`. May be NULL. */
    void (*clear)(struct stl_sequences *);
};

#define STL_IDS_AT_ONCE 512

/* The first member of each kind's own struct. */
struct stl_sequences {
    const struct stl_sequences_ops *ops;
    atomic_size_t references;
    uint64_t rows;
    uint64_t longest;    /* no row has more items */
    uint64_t most_spans; /* or more spans */
    uint64_t group_rows; /* this many consecutive rows take their items from one stretch */
    uint32_t depth;      /* the calls recurse this deep */

    /* For the caches: its `cover` gives ranges of items that include those of the rows. It maps an
     * id to one item near its row. One reference. */
    struct stl_id_map *reach;
};

/* ---- sequences.c ---- */

/* Allocates zeroed sequences of `bytes`, whose rows have one span. Takes over `reach`, on failure
 * too. It may be NULL, and then so is the result. */
void *stl_sequences_allocate(size_t bytes, const struct stl_sequences_ops *ops,
                             struct stl_id_map *reach);

/* Both accept NULL. */
struct stl_sequences *stl_sequences_retain(struct stl_sequences *sequences);
void stl_sequences_release(struct stl_sequences *sequences);

/* Empties the list, and fills it with the rows of any number of ids. Returns false if memory runs
 * out. */
bool stl_sequences_list(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                        struct stl_span_list *list);

/* The same for the rows from `first` on, up to STL_IDS_AT_ONCE of them. */
bool stl_sequences_list_from(const struct stl_sequences *sequences, uint64_t first,
                             struct stl_span_list *list);

/* Appends rows that have `span_count` spans in all, and returns where the caller writes those, or
 * NULL. Each row gets one span, and the last gets all the rest. */
struct stl_range *stl_span_list_add(struct stl_span_list *list, size_t rows, size_t span_count);
void stl_span_list_clear(struct stl_span_list *list);

static inline size_t stl_span_list_row_start(const struct stl_span_list *list, size_t row)
{
    return row ? list->row_ends[row - 1] : 0;
}

static inline uint64_t stl_span_list_row_items(const struct stl_span_list *list, size_t row)
{
    uint64_t items = 0;
    for (size_t i = stl_span_list_row_start(list, row); i < list->row_ends[row]; i++)
        items += list->spans[i].count;
    return items;
}

/* ---- offsets.c ---- */

/* Row i is the items from offsets[i] up to offsets[i + 1]. Takes over the `rows` + 1 ascending
 * offsets, which came from malloc, on failure too. */
struct stl_sequences *stl_sequences_from_offsets(uint64_t *offsets, uint64_t rows);

/* Row i is the `length` items from i * stride on. */
struct stl_sequences *stl_sequences_evenly(uint64_t rows, uint64_t length, uint64_t stride);

/* ---- sequence_choice.c ---- */

/* Row i is the row map(i) of `whole`. */
struct stl_sequences *stl_sequences_choose(struct stl_sequences *whole, struct stl_id_map *map);

/* Cuts each ragged row as stl_array_slice_each does. */
struct stl_sequences *stl_sequences_cut(struct stl_sequences *whole, int64_t start, int64_t stop);

/* The rows of several sequences, one after another. The items of parts[i] count from bases[i]. */
struct stl_sequences *stl_sequences_join(struct stl_sequences *const *parts, const uint64_t *bases,
                                         size_t count);

/* ---- pack.c ---- */

/* Groups ragged rows into rows of at most `length` items. */
struct stl_sequences *stl_sequences_pack(struct stl_sequences *documents, uint64_t length);

#endif
