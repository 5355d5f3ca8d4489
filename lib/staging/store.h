/* A store brings one track's upcoming rows into pinned memory by reads that are cheaper than one
 * for each row. It is only ever a cache: a row that it lacks is read for its batch like any other,
 * so neither a store nor the budget can change a batch. Stores belong to the reader thread. */
#ifndef STL_STAGING_STORE_H
#define STL_STAGING_STORE_H

#include "device/device.h"
#include "order/schedule.h"
#include "plan/track.h"

/* One of this rank's rows. */
struct stl_place {
    uint64_t epoch;
    uint64_t position;
    uint64_t ticket; /* this rank's rows before it, since the last reset */
};

struct stl_progress {
    struct stl_place retired; /* no gather still reads a row before this */
    struct stl_place planned; /* the rows before this have been located */
    uint64_t consumer_epoch;
    bool more_epochs; /* the consumer has shown that it goes on after an epoch */
    bool hurry;       /* few batches are planned ahead of the consumer */
};

struct stl_store;

struct stl_store_ops {
    /* Forgets what it meant to read. The queue is drained, and no gather is running. */
    void (*reset)(struct stl_store *, struct stl_cursor start);
    /* Frees what is retired, takes in finished reads and adds more. Returns 1 if it did any. */
    int (*pump)(struct stl_store *, const struct stl_progress *progress, stl_error *err);
    /* How many rows of the span, which begins at progress->planned, to locate now; 0 to wait. */
    uint64_t (*available)(struct stl_store *, const struct stl_progress *progress,
                          struct stl_span span);
    /* Writes the address of each unit of those rows, or 0. Returns the number of zeros. */
    size_t (*locate)(struct stl_store *, struct stl_place place, const uint64_t *ids, size_t count,
                     uint64_t *addresses);
    void (*destroy)(struct stl_store *);
};

/* What every store works with. All of it outlives the store. */
struct stl_store_setting {
    const struct stl_track *track;
    const struct stl_schedule *schedule; /* changes only before a reset */
    struct stl_queue *queue;
    struct stl_device *device;
    uint64_t budget;
};

struct stl_store {
    const struct stl_store_ops *ops;
    struct stl_store_setting setting;
    bool complete;           /* it has every row for good */
    _Atomic uint64_t bytes;  /* of host memory in use; for any thread, as are the next two */
    _Atomic uint64_t wanted; /* bytes to keep for good */
    _Atomic uint64_t filled;
};

/* Keeps all rows, filled in the background. */
uint64_t stl_resident_bytes(const struct stl_track *track);
int stl_resident_create(struct stl_store **out, const struct stl_store_setting *setting,
                        stl_error *err);

/* Holds the block shuffle's present and coming windows. The first gives the bytes of two. */
uint64_t stl_windows_bytes(const struct stl_track *track, const struct stl_schedule *schedule);
int stl_windows_create(struct stl_store **out, const struct stl_store_setting *setting,
                       stl_error *err);

/* Serves the exact shuffle by reading the track over and over, keeping the rows that come next. The
 * first gives the bytes that it would read for each row delivered. */
uint64_t stl_sweep_cost(const struct stl_track *track, const struct stl_schedule *schedule,
                        uint64_t budget);
int stl_sweep_create(struct stl_store **out, const struct stl_store_setting *setting,
                     stl_error *err);

/* One more request costs a disk about as much as reading this many more bytes. */
#define STL_REQUEST_COST_BYTES (16 * STL_KIB)

#endif
