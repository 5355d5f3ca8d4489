/* Gathers and scatters with the help of CPU threads.
 *
 * When small rows are spread over a large table, the GPU waits for an address translation for each
 * one. So CPU threads copy the rows between the table and one packed buffer, which needs few
 * translations. The buffer is cut into stages: a kernel moves one stage across PCIe while the
 * threads work on another.
 *
 * The stages' kernels run on one stream of the packer's own. In a gather they wait for a count that
 * the threads raise. In a scatter, a host function hands each stage to the threads; those run on a
 * second stream, because they are slow to start. Both streams branch from the caller's stream and
 * rejoin it. In between, the caller's stream can move a share of the rows in place.
 *
 * A packer belongs to its table's lock. Its memory belongs to the call that is running. */
#ifndef STL_TABLE_PACKER_H
#define STL_TABLE_PACKER_H

#include "base/thread_pool.h"
#include "device/device.h"
#include "table_call.h"

struct stl_packer {
    struct stl_device *device;
    struct stl_thread_pool *threads;
    void *kernel_stream;
    void *host_stream;
    void *handoff_event;          /* makes one stream wait for another */
    _Atomic uint32_t *tasks_done; /* pinned: the count that the threads raise */
    uint8_t *rows;                /* pinned: the packed buffer */
    uint64_t bytes;
};

/* The packed share of one sorted call: its last `count` rows. The threads read this struct, so it
 * must stay where it is until the call has finished. */
struct stl_packing {
    struct stl_packer *packer;
    struct stl_table_call call;
    uint64_t count;
    bool scatters;
    uint64_t *ids; /* pinned, with room for the ids of those rows */

    uint64_t task_rows; /* a task is what one thread copies at a time */
    uint64_t stage_rows;
    uint64_t stages_passed; /* of a scatter: those that the threads have been given */
};

/* Starts the threads, and pins a buffer for `bytes` of rows. Before it replaces a smaller buffer,
 * it waits for the event `idle`. */
int stl_packer_prepare(struct stl_packer *packer, struct stl_device *device, uint64_t bytes,
                       void *idle);

/* Queues the moving of all the call's rows, after its ids have been sorted. */
int stl_packer_enqueue(struct stl_packing *packing, void *stream, stl_error *err);

void stl_packer_clear(struct stl_packer *packer);

/* The host functions of pack_rows.c. Each takes a struct stl_packing. */

/* Sets the threads to work on all the rows of a gather, and returns at once. */
void stl_begin_packing(void *argument);

/* Waits until the threads have finished. */
void stl_await_packing(void *argument);

/* Gives the threads the next stage of a scatter, which has arrived in the packed buffer. After the
 * last stage, waits for them. */
void stl_unpack_stage(void *argument);

#endif
