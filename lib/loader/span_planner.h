/* The part of the planner that serves ragged, padded and packed fields. It cuts their rows into the
 * moves of kernels/spans.h. A row may go on over several parts, so no row is too long for the ring.
 * Such a row counts for the part in which it ends. */
#ifndef STL_LOADER_SPAN_PLANNER_H
#define STL_LOADER_SPAN_PLANNER_H

#include "loader/batch_spans.h"
#include "loader/pipeline.h"

/* Some consecutive items of one field's row, which are still to be cut into moves. */
struct stl_stretch {
    const struct stl_spanned_field *field;
    uint64_t first; /* the item to copy, or the bits to make */
    uint64_t count;
    uint64_t place; /* in the batch's field, in items */
    bool is_made;
    uint32_t step; /* as in stl_span_move */
};

/* The moves that have one of the loader's programs. */
struct stl_move_list {
    struct stl_span_move *moves;
    size_t count;
    size_t capacity;
    uint64_t on_gpu;             /* how many need nothing from host memory */
    struct stl_span_move *moved; /* where they lie in the ring */
};

/* A move whose bytes no cache had. */
struct stl_missing_move {
    struct stl_extent extent;
    size_t list;
    size_t move;
};

struct stl_span_planner {
    const struct stl_config *config;
    struct stl_cache **caches; /* of each track: the first to ask, or NULL */
    struct stl_batch_spans batch;

    /* How far the batch has been cut up. */
    uint64_t *next_places;         /* of each field: where its next row begins */
    struct stl_stretch *stretches; /* of the present row */
    size_t stretch_count;
    size_t stretch_capacity;
    size_t next_stretch;
    uint64_t next_piece;        /* of that stretch's first item */
    enum stl_origin row_origin; /* the slowest place that the row has come from */
    bool row_has_origin;        /* if not, it is that of the row before */

    /* The part that is being planned. */
    struct stl_move_list *lists; /* of each program */
    struct stl_missing_move *missing;
    size_t missing_count;
    size_t missing_capacity;
    uint64_t bytes; /* that it takes of the ring, at most */
    bool out_of_memory;
};

/* Set `config`, `caches` and batch.most_bytes first. Clear it afterwards, on failure too. */
int stl_span_planner_init(struct stl_span_planner *planner, stl_error *err);
void stl_span_planner_clear(struct stl_span_planner *planner);

/* Measures the next batch, and goes to its first row. */
int stl_span_planner_begin_batch(struct stl_span_planner *planner, struct stl_sampler *sampler,
                                 struct stl_positions positions, stl_error *err);

/* Lists the moves of the part's rows, until they take `room` bytes of the ring. They may take up to
 * stl_span_overhead_bytes more. Lowers the part's rows to those that were finished. */
int stl_span_planner_list(struct stl_span_planner *planner, struct stl_part *part, uint64_t room,
                          stl_error *err);

/* Copies what was listed to `memory` in the ring, and returns the end. Writes an extent for each of
 * the `missing_count` moves that must be read. */
uint8_t *stl_span_planner_place(struct stl_span_planner *planner, struct stl_part *part,
                                uint8_t *memory, struct stl_extent *extents);

#endif
