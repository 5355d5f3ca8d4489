/* The seam between the pipeline and where batches are made: a GPU, or the CPU. On the CPU, streams
 * and events are NULL and every call has finished when it returns.
 *
 * Every call on a device stands between its enter and leave. Pinned memory has the same address on
 * the host and on the device. */
#ifndef STL_DEVICE_DEVICE_H
#define STL_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "gather.h"

/* Each kernel's number, its name on the GPU, the function that does its work on the CPU, and the
 * struct that both take. */
#define STL_KERNEL_LIST(X)                                                                         \
    X(STL_KERNEL_GATHER, stl_gather, stl_host_gather, stl_gather_launch)                           \
    X(STL_KERNEL_TABLE_CLAIM, stl_table_claim_ids, stl_host_table_claim, stl_table_call)           \
    X(STL_KERNEL_TABLE_GATHER, stl_table_gather_rows, stl_host_table_gather, stl_table_call)       \
    X(STL_KERNEL_TABLE_SCATTER, stl_table_scatter_rows, stl_host_table_scatter, stl_table_call)    \
    X(STL_KERNEL_TABLE_COUNT, stl_table_count_ids, stl_host_table_count, stl_table_sort)           \
    X(STL_KERNEL_TABLE_SORT, stl_table_sort_ids, stl_host_table_sort, stl_table_sort)              \
    X(STL_KERNEL_TABLE_SUM, stl_table_sum_repeats, stl_host_table_sum, stl_table_call)             \
    X(STL_KERNEL_TABLE_ADD, stl_table_add_rows, stl_host_table_add, stl_table_call)

enum stl_kernel {
#define STL_KERNEL_NUMBER(number, name, on_host, argument) number,
    STL_KERNEL_LIST(STL_KERNEL_NUMBER)
#undef STL_KERNEL_NUMBER
        STL_KERNELS
};

struct stl_device;

/* What enter changed on the calling thread. */
struct stl_scope {
    bool pushed;
    int capture_mode;
};

struct stl_device_ops {
    int (*enter)(struct stl_device *, struct stl_scope *scope, stl_error *err);
    void (*leave)(struct stl_device *, const struct stl_scope *scope);
    void (*close)(struct stl_device *);

    /* Zeroed host memory, as from stl_pages_map. Freeing either kind may stall the GPU. */
    int (*pin)(struct stl_device *, void **out, uint64_t bytes, stl_error *err);
    void (*unpin)(struct stl_device *, void *memory, uint64_t bytes);
    int (*allocate)(struct stl_device *, void **out, uint64_t bytes, stl_error *err);
    void (*free)(struct stl_device *, void *memory);
    /* In any direction. */
    int (*copy)(struct stl_device *, void *to, const void *from, uint64_t bytes, void *stream,
                stl_error *err);
    int (*zero)(struct stl_device *, void *memory, uint64_t bytes, void *stream, stl_error *err);

    int (*stream_create)(struct stl_device *, void **out, stl_error *err);
    void (*stream_destroy)(struct stl_device *, void *stream);
    int (*stream_finish)(struct stl_device *, void *stream, stl_error *err);
    int (*stream_wait)(struct stl_device *, void *stream, void *event, stl_error *err);
    /* Holds the stream until the host has raised a count in pinned memory to `least`. */
    int (*stream_wait_count)(struct stl_device *, void *stream, _Atomic uint32_t *count,
                             uint32_t least, stl_error *err);
    /* Whether work on the stream would go into a CUDA graph, or spoil one. */
    bool (*stream_captures)(struct stl_device *, void *stream);

    int (*event_create)(struct stl_device *, void **out, bool timed, stl_error *err);
    void (*event_destroy)(struct stl_device *, void *event);
    int (*event_record)(struct stl_device *, void *event, void *stream, stl_error *err);
    /* 1 if the event has happened, else 0. */
    int (*event_query)(struct stl_device *, void *event, stl_error *err);
    int (*event_finish)(struct stl_device *, void *event, stl_error *err);
    uint64_t (*event_interval_ns)(struct stl_device *, void *from, void *to);

    /* Runs a function in the stream's order. It may make no call on a device. */
    int (*call)(struct stl_device *, void (*function)(void *), void *argument, void *stream,
                stl_error *err);
    /* Runs a kernel on a grid of `blocks` by `jobs`. `argument` is the one struct that it takes. */
    int (*launch)(struct stl_device *, enum stl_kernel kernel, void *argument, uint32_t blocks,
                  uint32_t jobs, void *stream, stl_error *err);
};

struct stl_device {
    const struct stl_device_ops *ops;
    stl_device_kind kind;
    uint32_t index;
    uint32_t multiprocessors;
    atomic_uint references;
};

/* `number` is the GPU's index plus one, or 0 for the current one. */
int stl_device_open(struct stl_device **out, stl_device_kind kind, uint32_t number, stl_error *err);
struct stl_device *stl_device_retain(struct stl_device *device);
/* Called outside enter and leave. */
void stl_device_release(struct stl_device *device);

/* Refuses values that name no device. */
int stl_device_check(uint32_t kind, uint32_t number, stl_error *err);

/* Copies, and waits until the copy is done. */
int stl_device_copy_now(struct stl_device *device, void *to, const void *from, uint64_t bytes,
                        void *stream, stl_error *err);

/* Memory on a device, for one use after another. */
struct stl_scratch {
    uint8_t *memory;
    uint64_t bytes;
};

/* Replaces scratch that is too small, once the event `idle` has happened. */
int stl_scratch_reserve(struct stl_scratch *scratch, struct stl_device *device, uint64_t bytes,
                        void *idle, stl_error *err);

/* Waits until nothing queued on a stream can still touch memory that is about to be reused. */
void stl_device_settle(struct stl_device *device, void *stream);

int stl_cpu_open(struct stl_device **out, stl_error *err);
int stl_cuda_open(struct stl_device **out, uint32_t number, stl_error *err);

#endif
