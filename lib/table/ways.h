/* Chooses how a table's large calls move their rows. What is quickest depends on the machine and on
 * what else it is doing, so now and then a few calls take turns at each way, and are timed. */
#ifndef STL_TABLE_WAYS_H
#define STL_TABLE_WAYS_H

#include "device/device.h"
#include "table_call.h"

enum stl_way {
    STL_WAY_IN_PLACE, /* a kernel reaches each row where it lies */
    STL_WAY_SORTED,   /* the same, after sorter.h */
    STL_WAY_PACKED,   /* sorted, then as packer.h describes */
    /* Each further way packs a smaller share, while a kernel moves the rest in place. */
    STL_WAYS = STL_WAY_PACKED + 6
};

/* Of a table's gathers, or of its scatters. They belong to its lock. */
struct stl_trials {
    unsigned kept;  /* the way */
    uint64_t rest;  /* calls until the next round */
    uint64_t pause; /* calls between the last two rounds */

    unsigned turn; /* of this round */
    double best_speed[STL_WAYS];
    void *begun; /* timed events around the latest */
    void *ended;
    uint64_t pending_bytes; /* of the latest, until its time is known */
};

struct stl_choice {
    bool sorts;
    uint64_t packed_count;    /* of the call's rows */
    struct stl_trials *trial; /* if this call is one */
};

/* For a call on pinned rows. */
struct stl_choice stl_way_choose(struct stl_trials *trials, struct stl_device *device,
                                 const struct stl_table_call *call);

/* Called before and after a trial is queued. A failure only ends the round. */
void stl_trial_begin(struct stl_trials *trials, struct stl_device *device, void *stream);
void stl_trial_end(struct stl_trials *trials, struct stl_device *device,
                   const struct stl_table_call *call, void *stream);

/* After sorting or packing has failed: calls stay in place until the next round. */
void stl_trials_give_up(struct stl_trials *trials);

void stl_trials_clear(struct stl_trials *trials, struct stl_device *device);

#endif
