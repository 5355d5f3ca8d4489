/* A way to gather and scatter through the CPU. Small rows spread over a large table make the GPU
 * wait for an address translation for each one. There, CPU threads move the rows between the table
 * and a packed buffer, one stage of which is on the link while they work on another.
 *
 * The packer has two streams: one for the stages' kernels, and one for the host functions that give
 * the threads a scatter's stages, which take long to start. They branch from the caller's stream
 * and rejoin it, and in between, that can move a share of the rows in place. A gather's kernels
 * wait for a count that the threads raise.
 *
 * A packer belongs to its table's lock, and its memory to the call that the stream has reached. */
#ifndef STL_TABLE_PACKER_H
#define STL_TABLE_PACKER_H

#include "base/crew.h"
#include "device/device.h"
#include "table_call.h"

struct stl_packer {
    struct stl_device *device;
    struct stl_crew *crew;
    void *link_stream;
    void *host_stream;
    void *baton;                  /* an event, with which one stream follows another */
    _Atomic uint32_t *tasks_done; /* pinned */
    uint8_t *rows;                /* pinned */
    uint64_t bytes;
};

/* The last `count` rows of one sorted call. It must stay in place until its stream has got past it.
 */
struct stl_packing {
    struct stl_packer *packer;
    struct stl_table_call call;
    uint64_t count;
    bool scatters;
    uint64_t *ids; /* pinned, with room for those rows' */

    uint64_t task_rows;
    uint64_t stage_rows;
    uint64_t stages_passed;
};

/* Takes the threads and memory for `bytes` of rows, for which it may wait for the event `idle`. */
int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device, uint64_t bytes,
                       void *idle);

/* Queues the moving of all the call's rows, after its ids have been sorted. */
int stl_packer_enqueue(struct stl_packing *packing, void *stream, stl_error *err);

void stl_packer_clear(struct stl_packer *packer);

/* pack_rows.c: host functions, which take a packing. The first sets the threads to all of a gather,
 * and the second waits for them. The third gives them a scatter's stage that has arrived, and lets
 * the stream go on unless that was the last. */
void stl_begin_packing(void *argument);
void stl_await_packing(void *argument);
void stl_unpack_stage(void *argument);

#endif
