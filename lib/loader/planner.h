/* The planner cuts the coming batches into parts. For each row it finds an address in a cache, or
 * plans a read into the ring. It belongs to the reader thread. */
#ifndef STL_LOADER_PLANNER_H
#define STL_LOADER_PLANNER_H

#include "loader/pipeline.h"
#include "loader/ring.h"
#include "loader/span_planner.h"

struct stl_planner {
    const struct stl_config *config;
    struct stl_sampler *sampler;
    struct stl_cache **caches; /* of each track: the first to ask, or NULL */
    struct stl_ring *ring;
    struct stl_span_planner spans; /* unused if no field is spanned */

    /* Working lists, which hold the units of `list_rows` rows. */
    uint64_t list_rows;
    uint64_t *ids;
    uint64_t *track_rows;
    struct stl_extent *extents; /* those of spanned fields come on top */
    size_t extent_capacity;
    bool *found_whole; /* of each track: it is spanned, or one cache had all rows of the part */
    bool *is_counted;  /* of each track: it belongs to the field that the statistics describe */

    bool has_batch;                           /* the sampler has given the batch to plan next */
    bool has_spans;                           /* and its spans are listed */
    struct stl_positions unplanned_positions; /* of that batch */
    uint64_t batch_rows;
    uint64_t random_key;
    uint64_t batches_planned; /* since the last reset */
    uint64_t batches_planned_in_epoch;
    struct stl_progress progress;
};

/* Makes the working lists. Clear the planner afterwards, on failure too. */
int stl_planner_init(struct stl_planner *planner, const struct stl_resources *resources,
                     stl_error *err);
void stl_planner_clear(struct stl_planner *planner);

/* Starts at the sampler's next batch. */
void stl_planner_reset(struct stl_planner *planner);

/* Fills in the next part, and returns 1. Returns 0 if there is nothing to plan yet, if the ring is
 * full, or if a cache will soon have the rows. The caller queues the part's reads. */
int stl_plan_part(struct stl_planner *planner, struct stl_part *part, stl_error *err);

#endif
