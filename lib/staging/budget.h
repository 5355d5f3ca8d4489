/* Shares the memory budget out, and so decides how each track is read. It does no I/O. */
#ifndef STL_STAGING_BUDGET_H
#define STL_STAGING_BUDGET_H

#include "staging/store.h"

enum stl_strategy {
    STL_STREAM,   /* each batch reads its own rows */
    STL_IN_PLACE, /* the CPU gathers from the array's own memory */
    STL_RESIDENT,
    STL_WINDOWS,
    STL_SWEEP
};

struct stl_demand {
    const stl_loader_options *options; /* with the defaults filled in */
    const struct stl_schedule *schedule;
    const struct stl_track *tracks;
    size_t track_count;
    const struct stl_files *files;
    uint64_t batch_row_bytes; /* of all columns */
    uint64_t available;       /* host memory */
    bool on_cpu;
    bool cached;
};

/* A loop holds its batch while it asks for the next. */
#define STL_HELD_BATCHES 2

struct stl_share {
    enum stl_strategy strategy;
    uint64_t bytes;
};

struct stl_budget {
    uint64_t total;
    uint64_t decoded_bytes;
    uint64_t scratch_bytes;
    uint64_t ring_bytes;
    uint64_t part_units;  /* the most whose reads are planned at once */
    uint64_t ready_bytes; /* for batches whose size the caller decides */
    uint32_t depth;       /* batches kept ready */
};

/* Fills in `shares`, one for each track, or refuses a budget that is too small. */
int stl_budget_share(struct stl_budget *budget, struct stl_share *shares,
                     const struct stl_demand *demand, stl_error *err);

/* What aligning its lists adds to a part of a batch. */
#define STL_PART_SLACK 256

/* The most staging that one row of a track takes, if it must be read for its batch. */
uint64_t stl_staged_row_bytes(const struct stl_track *track);

bool stl_track_in_memory(const struct stl_track *track);

#endif
