/* Chooses how the rows of a table's large gathers and scatters cross PCIe.
 *
 * The quickest method depends on the machine and on what else it is doing. So now and then there is
 * a round of trials, in which real calls use each method in turn and are timed. The calls until the
 * next round use the winner. */
#ifndef STL_TABLE_TRANSFER_METHOD_H
#define STL_TABLE_TRANSFER_METHOD_H

#include "device/device.h"
#include "table_call.h"

enum stl_transfer_method {
    STL_TRANSFER_IN_PLACE, /* a kernel reaches each row where it lies */
    STL_TRANSFER_SORTED,   /* the same, with the ids sorted first: see sorter.h */
    STL_TRANSFER_PACKED,   /* sorted, and then copied by CPU threads: see packer.h */
    /* Each further method packs a smaller share, while a kernel moves the rest in place. */
    STL_TRANSFER_METHODS = STL_TRANSFER_PACKED + 6
};

/* The trials of a table's gathers, or of its scatters. They belong to the table's lock. */
struct stl_method_trials {
    unsigned winner;            /* the method that the last round chose */
    uint64_t calls_until_round; /* 0 during a round */
    uint64_t round_interval;    /* the calls between the last round and the next */

    unsigned turn;                           /* counts the trials of this round */
    double best_speed[STL_TRANSFER_METHODS]; /* in this round, in bytes per nanosecond */
    void *begun;                             /* timed events around the latest trial */
    void *ended;
    uint64_t pending_bytes; /* that the latest trial moves; 0 once its time has been read */
};

/* How one call moves its rows. All zeros means in place. */
struct stl_method_choice {
    bool sorts;
    uint64_t packed_count; /* the rows that go through the packer */
    bool is_trial;
};

/* Chooses for a call on rows in pinned host memory. */
struct stl_method_choice stl_choose_transfer_method(struct stl_method_trials *trials,
                                                    struct stl_device *device,
                                                    const struct stl_table_call *call);

/* Record the events before and after a trial's work. If that fails, the round ends early. */
void stl_trial_begin(struct stl_method_trials *trials, struct stl_device *device, void *stream);
void stl_trial_end(struct stl_method_trials *trials, struct stl_device *device,
                   const struct stl_table_call *call, void *stream);

/* Makes calls move their rows in place until the next round, because another method has failed. */
void stl_trials_give_up(struct stl_method_trials *trials);

void stl_trials_clear(struct stl_method_trials *trials, struct stl_device *device);

#endif
