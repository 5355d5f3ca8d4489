/* Where a loader must be, and which rows it must give next, by the rules of the header. Only the
 * permutation is the library's: a pure function that knows no path, budget or device. */
#ifndef T_COURSE_H
#define T_COURSE_H

#include "sampler/order.h"
#include "tap.h"

struct place {
    struct stl_recipe recipe;
    uint64_t epoch;
    uint64_t position;
    uint64_t lanes;
    uint64_t lane_batch;
};

struct course {
    stl_loader_options options;
    struct place place;
    bool yielded; /* since the last move */
    bool ended;   /* the epoch's end has been reported */
    bool loaded;  /* no batch or other epoch has followed a loaded state */
    bool named;   /* and set_epoch has named its epoch */
};

/* For a loader that has just been made with these options. */
void course_start(struct course *course, stl_loader *loader, const stl_loader_options *options,
                  uint64_t rows);

/* Writes the next batch's ids, and returns their count, or 0 for an epoch's end. */
uint64_t course_next(struct course *course, int64_t *ids);

void course_begin_epoch(struct course *course);
void course_set_epoch(struct course *course, uint64_t epoch);
void course_load(struct course *course, struct place place);

/* Whether a saved state names the course's epoch and position. */
bool course_agrees(const struct course *course, const char *state);

#endif
