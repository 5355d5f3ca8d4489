/* A second way to gather and scatter. Small rows spread over a large table make the GPU wait for an
 * address translation for each one. There, CPU threads move the rows between the table and a packed
 * buffer, one stage of which is on the link while they work on another. Where that pays depends on
 * the machine, so a table's first large calls try both ways, and the quicker one is kept.
 *
 * A packer belongs to its table's lock, and its memory to the call that the stream has reached. */
#ifndef STL_TABLE_PACKER_H
#define STL_TABLE_PACKER_H

#include "base/crew.h"
#include "device/device.h"
#include "table_call.h"

enum stl_way { STL_WAY_IN_PLACE, STL_WAY_PACKED };

/* One packed call. It must stay in place until its stream has got past it. */
struct stl_packing {
    struct stl_packer *packer;
    struct stl_table_call call;
    bool scatters;
    uint64_t
        *ids; /* pinned, with room for the call's; a gather's are here if they are the host's */
    uint64_t task_rows;
    uint64_t stage_rows;
    uint64_t stages_passed;
    uint64_t first_row; /* of the crew's job */
};

struct stl_trials {
    void *begun; /* timed events around the latest */
    void *ended;
    uint64_t pending_bytes; /* of the latest, until its time is known */
    unsigned count;
    double best_speed[2]; /* of each way */
};

struct stl_packer {
    struct stl_crew *crew;
    uint8_t *rows; /* pinned */
    uint64_t bytes;
    struct stl_trials trials[2]; /* of gathers, and of scatters */
};

struct stl_choice {
    enum stl_way way;
    struct stl_trials *trial; /* if this call is one */
};

/* For a call on pinned rows. Takes the threads and memory that the chosen way needs, for which it
 * may first wait for the event `idle`. */
struct stl_choice stl_packer_choose(struct stl_packer *packer, struct stl_device *device,
                                    const struct stl_table_call *call, bool scatters, void *idle);

/* Queues the call's moving of rows, after its ids have been checked and claimed. */
int stl_packer_enqueue(struct stl_packing *packing, struct stl_device *device, void *stream,
                       stl_error *err);

/* Called before and after a trial is queued. A failure only ends the trials. */
void stl_trial_begin(struct stl_trials *trials, struct stl_device *device, void *stream);
void stl_trial_end(struct stl_trials *trials, struct stl_device *device,
                   const struct stl_table_call *call, void *stream);

void stl_packer_clear(struct stl_packer *packer, struct stl_device *device);

#endif
