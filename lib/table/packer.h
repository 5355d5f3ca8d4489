/* A second way to gather. Small rows scattered over a large table make the GPU wait for an address
 * translation for each one, so there CPU threads pack the rows, and the GPU takes each stage of
 * them while the next is packed. Where that pays depends on the machine, so the first large gathers
 * of a table try both ways, and the quicker one is kept.
 *
 * A packer belongs to its table's lock, and its memory to the call that the stream has reached. */
#ifndef STL_TABLE_PACKER_H
#define STL_TABLE_PACKER_H

#include "base/crew.h"
#include "device/device.h"
#include "table_call.h"

#define STL_PACK_STAGES 4

/* One packed gather. It must stay in place until its stream has got past it. */
struct stl_packing {
    struct stl_packer *packer;
    struct stl_table_call call; /* with its ids on the host */
    uint64_t task_rows;
    uint64_t stage_tasks;
    uint64_t stages_awaited;
};

struct stl_packer {
    struct stl_crew *crew;
    uint8_t *rows; /* pinned */
    uint64_t bytes;

    void *begun; /* timed events around the trial that was made last */
    void *ended;
    uint64_t trial_bytes; /* of that trial, until its time is known */
    unsigned trials;
    double best_speed[2]; /* in place, and packed */
};

enum stl_gather_way { STL_WAY_IN_PLACE, STL_WAY_PACKED };

struct stl_gather_choice {
    enum stl_gather_way way;
    bool is_trial;
};

/* For a gather from pinned rows. */
struct stl_gather_choice stl_packer_choose(struct stl_packer *packer, struct stl_device *device,
                                           const struct stl_table_call *call);

/* Takes the threads and memory for a packed gather. It may first wait for the event `idle`. */
int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device,
                       const struct stl_table_call *call, void *idle, stl_error *err);

/* Queues the packing, and the kernels that take the packed rows to the caller's. */
int stl_packer_enqueue(struct stl_packing *packing, struct stl_device *device, void *stream,
                       stl_error *err);

/* Called before and after a trial is queued. A failure only leaves the trial out. */
void stl_packer_begin_trial(struct stl_packer *packer, struct stl_device *device, void *stream);
void stl_packer_end_trial(struct stl_packer *packer, struct stl_device *device,
                          const struct stl_table_call *call, void *stream);

void stl_packer_clear(struct stl_packer *packer, struct stl_device *device);

#endif
