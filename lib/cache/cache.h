/* A cache keeps some rows of one track in memory that the gather kernel can read: those that are
 * needed soon, or often. A row that no cache has is simply read for its batch. So a cache changes
 * the speed, but never a batch.
 *
 * A track has a chain of caches, which the planner asks in turn. They belong to the reader thread,
 * and every call on them is made inside the device. */
#ifndef STL_CACHE_CACHE_H
#define STL_CACHE_CACHE_H

#include "array/track.h"
#include "device/device.h"
#include "gather/program.h"
#include "run_table.h"
#include "sampler/schedule.h"

/* One more request costs a disk about as much as reading this many more bytes. */
#define STL_REQUEST_COST_BYTES (16 * STL_KIB)

/* Where one of this rank's rows comes in the order. */
struct stl_place {
    uint64_t epoch;
    uint64_t position;
    uint64_t sequence_number; /* how many of this rank's rows precede it since the last reset */
};

/* How far the pipeline has got. */
struct stl_progress {
    struct stl_place retired; /* no kernel still reads a row before this one */
    struct stl_place planned; /* the rows before this one have been looked up */
    uint64_t consumer_epoch;
    bool consumer_wants_more_epochs; /* it has shown that it goes on after an epoch */
    bool consumer_is_running_low;    /* few batches are planned ahead of it */
};

/* Consecutive rows of one part, whose addresses are wanted. */
struct stl_lookup {
    struct stl_place place; /* of the first */
    const uint64_t *rows;   /* the track's own row numbers, after any selection */
    size_t count;
    uint64_t *addresses; /* of each unit; 0 until a cache has found it */
};

/* Where the gather finds one track's rows for one part. The members are as in stl_gather_job. */
struct stl_row_source {
    uint64_t addresses;
    uint64_t packed;
    uint64_t stride;
    uint64_t units_on_gpu; /* how many lie in the GPU's own memory */
    void *event;           /* that the gather must wait for, or NULL */
};

/* A copy of some of a part's rows into a cache. It is launched together with the part's gather. */
struct stl_cache_fill {
    const struct stl_cache_fill *next; /* of the same part */
    const struct stl_compiled *program;
    struct stl_gather_job job;
};

/* The ring memory that a fill takes: once, and for each unit. */
#define STL_FILL_BYTES (sizeof(struct stl_cache_fill) + 2 * sizeof(uint64_t))
#define STL_FILL_BYTES_PER_UNIT (sizeof(uint64_t) + sizeof(uint32_t))

/* Where a cache's rows come from, for the statistics. A cache that reads each row ahead of one use
 * saves no read, so its rows count as misses. */
enum stl_origin { STL_FROM_STORAGE, STL_FROM_HOST, STL_FROM_GPU, STL_ORIGINS };

struct stl_cache;
struct stl_shared_copy;

struct stl_cache_ops {
    /* Starts again at a cursor. No read is in flight, and no kernel is running. */
    void (*reset)(struct stl_cache *, struct stl_cursor start);
    /* Frees rows that are retired, collects finished reads and starts more, without waiting.
     * Returns 1 if it did anything. */
    int (*prefetch)(struct stl_cache *, const struct stl_progress *progress, stl_error *err);
    /* How many rows to look up now, of the `positions` that begin at progress->planned. 0 means
     * that waiting for the cache is cheaper than reading them. */
    uint64_t (*rows_ready)(struct stl_cache *, const struct stl_progress *progress,
                           struct stl_positions positions);
    /* Fills in those addresses that are still 0 and that the cache has, and returns their number.
     * They stay valid until the rows are retired. */
    size_t (*lookup)(struct stl_cache *, const struct stl_lookup *lookup);
    void (*destroy)(struct stl_cache *);

    /* The others may be NULL. */

    /* Takes the place of `lookup` for a spanned track, which gets only caches that have this call.
     * Finds a unit for the part that begins at `place`, with as many of the `count` from there on
     * as follow it in the same run. The result has a count of 0 if the cache lacks the unit. */
    struct stl_run (*find_run)(struct stl_cache *, struct stl_place place, uint64_t unit,
                               uint64_t count);
    /* Finds all `count` rows from a place on, without being told their ids, or returns false. Only
     * a track's first cache is asked. */
    bool (*lookup_all)(struct stl_cache *, struct stl_place place, uint64_t count,
                       struct stl_row_source *source);
    /* Once every row of a part has its address, describes the copy of those that the cache wants to
     * keep. Writes it at `*memory`, which it advances. Returns NULL if it wants none. */
    struct stl_cache_fill *(*describe_fill)(struct stl_cache *, uint8_t **memory);
};

/* What a cache works with. All of it outlives the cache. The budget estimates a cache's needs from
 * the members before `queue`. */
struct stl_cache_setting {
    const struct stl_track *track;
    uint64_t ids;                              /* the loader's row count */
    struct stl_selection_density density;      /* how those ids spread over the track's rows */
    const struct stl_schedule *schedule;       /* NULL if the ids come from the caller */
    const struct stl_shared_copy *shared_copy; /* that a resident track is kept in, or NULL */
    bool gpu_memory_is_required; /* the caller asked for it, so its lack is an error */
    struct stl_read_queue *queue;
    struct stl_device *device;
    void *stream;    /* for copies while the cache is being made */
    uint64_t budget; /* bytes, of the GPU's memory for a cache that is on the GPU */
};

struct stl_cache {
    const struct stl_cache_ops *ops;
    struct stl_cache_setting setting;
    struct stl_cache *next; /* to ask for the rows that this one lacks */
    enum stl_origin origin;
    uint64_t skip_rows; /* an earlier cache holds the track's rows before this one, for good */
    bool has_every_row; /* and always will */
    bool needs_polling; /* it waits for something that cannot wake the reader thread */

    /* Any thread may read these. */
    atomic_bool memory_was_refused; /* so it is smaller than its budget allows */
    _Atomic uint64_t host_bytes;    /* in use, as are the next */
    _Atomic uint64_t gpu_bytes;
    _Atomic uint64_t bytes_to_keep; /* for good, and how many of those have arrived */
    _Atomic uint64_t bytes_kept;
};

/* The next cache that is still needed after this one, or NULL. */
static inline struct stl_cache *stl_cache_after(const struct stl_cache *cache)
{
    return cache->has_every_row ? NULL : cache->next;
}

/* ---- The kinds of cache, in the order in which they are asked ---- */

enum stl_cache_kind {
    STL_CACHE_LOOK_AHEAD,
    STL_CACHE_GPU_COPY,
    STL_CACHE_GPU_ROWS,
    STL_CACHE_IN_PLACE,
    STL_CACHE_RESIDENT,
    STL_CACHE_HOST_ROWS,
    STL_CACHE_BLOCKS,
    STL_CACHE_SWEEP,
    STL_CACHE_READ_AHEAD,
    STL_CACHE_KINDS
};

/* The caches that one track gets, and the bytes that each may use. */
struct stl_share {
    struct stl_cache_setting setting;
    bool uses[STL_CACHE_KINDS];
    uint64_t bytes[STL_CACHE_KINDS];
    uint64_t sorted_bytes; /* the track's size if its large parts are sorted by address, or 0 */
};

static inline void stl_share_give(struct stl_share *share, enum stl_cache_kind kind, uint64_t bytes)
{
    share->uses[kind] = true;
    share->bytes[kind] = bytes;
}

/* Makes a track's chain. Destroy it afterwards, on failure too. */
int stl_caches_create(struct stl_cache **first, const struct stl_share *share,
                      struct stl_read_queue *queue, struct stl_device *device, void *stream,
                      stl_error *err);
void stl_caches_destroy(struct stl_cache *first);

/* The `strategy` in a loader's statistics, or NULL if the share has no cache that names one. */
const char *stl_share_strategy(const struct stl_share *share);

/* Whether one of the share's caches supplies every row, so that none is read by itself. */
static inline bool stl_share_supplies_rows(const struct stl_share *share)
{
    return stl_share_strategy(share) != NULL;
}

/* The constructors all take the caches that are asked after the new one, as `next`. */

/* look_ahead.c: lets the GPU find the rows of many coming batches at once. It fetches them from a
 * resident cache, or only lists their addresses in a GPU copy. The first two calls give the GPU
 * memory for windows of `rows` rows, and the host memory that goes with them. */
uint64_t stl_look_ahead_gpu_bytes(const struct stl_cache_setting *setting, uint64_t rows,
                                  bool fetches);
uint64_t stl_look_ahead_host_bytes(const struct stl_cache_setting *setting, uint64_t rows);
bool stl_look_ahead_can_serve(const struct stl_cache_setting *setting);
int stl_look_ahead_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                          struct stl_cache *next, stl_error *err);

/* gpu_copy.c: copies a resident cache to the GPU. */
uint64_t stl_gpu_copy_bytes(const struct stl_cache_setting *setting);
int stl_gpu_copy_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err);

/* hot_rows.c: keeps the rows that are used most, on the GPU or in host memory. The first call gives
 * the units that a budget holds, or 0 if the cache cannot work. The second gives the host memory
 * that keeps track of them, which only the host's cache takes from its budget. */
uint64_t stl_hot_rows_capacity(const struct stl_cache_setting *setting, uint64_t budget,
                               bool on_gpu);
uint64_t stl_hot_rows_index_bytes(uint64_t capacity);
int stl_gpu_rows_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err);
int stl_host_rows_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                         struct stl_cache *next, stl_error *err);

/* in_place.c: on the CPU, gives the addresses of rows that are in memory already. */
int stl_in_place_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err);

/* resident.c: reads all rows once, and keeps them. As the host rows of a spanned track, it keeps as
 * many of the first as its budget holds. */
uint64_t stl_resident_bytes(const struct stl_cache_setting *setting);
int stl_resident_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err);

/* blocks.c: holds the block shuffle's present window and the next ones. The first call gives the
 * bytes of one window. */
uint64_t stl_blocks_window_bytes(const struct stl_cache_setting *setting);
/* The first epoch from `start` on that the block cache suits, or UINT64_MAX. A read-ahead with the
 * same budget does better on the earlier ones. */
uint64_t stl_blocks_first_epoch(const struct stl_cache_setting *setting, struct stl_cursor start);
int stl_blocks_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                      struct stl_cache *next, stl_error *err);

/* sweep.c: serves the exact shuffle by reading the whole track again and again. The first call
 * gives the bytes that it would read for each row delivered. */
uint64_t stl_sweep_cost(const struct stl_cache_setting *setting, uint64_t budget);
int stl_sweep_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                     struct stl_cache *next, stl_error *err);

/* read_ahead.c: reads the rows of many coming batches in file order, and keeps only those. The
 * first call gives the rows that it would take at once, or 0 if it cannot work. */
uint64_t stl_read_ahead_rows(const struct stl_cache_setting *setting, uint64_t budget);
int stl_read_ahead_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                          struct stl_cache *next, stl_error *err);

/* ---- For the caches themselves ---- */

/* A cache's find_run, in a table that may have no runs. */
struct stl_run stl_cache_find_run(const struct stl_run_table *table, uint64_t unit, uint64_t count);

/* Whether all shards have one byte order. If so, `*mark` is what addresses carry for it. */
bool stl_cache_byte_order(const struct stl_cache_setting *setting, uint64_t *mark);

/* Takes some of `gpu_memory`. If the GPU is full, that is an error only if `is_required`, and
 * otherwise `*out` becomes NULL. */
int stl_allocate_gpu_memory(struct stl_device *device, void **out, uint64_t bytes, bool is_required,
                            stl_error *err);

/* Allocates GPU memory, and counts it. If the GPU is full and the caller did not ask for GPU
 * memory, this is no error: `*out` is then NULL, and the cache does without. */
int stl_cache_allocate_on_gpu(struct stl_cache *cache, void **out, uint64_t bytes, stl_error *err);

/* Allocates `bytes` zeroed bytes that begin with a struct stl_cache, and fills that in. Returns
 * NULL if memory ran out. */
void *stl_cache_allocate(size_t bytes, const struct stl_cache_ops *ops,
                         const struct stl_cache_setting *setting, struct stl_cache *next);

/* Calls for a cache that has nothing to reset, nothing to prefetch, or no reason to wait. */
void stl_cache_reset_nothing(struct stl_cache *cache, struct stl_cursor start);
int stl_cache_prefetch_nothing(struct stl_cache *cache, const struct stl_progress *progress,
                               stl_error *err);
uint64_t stl_cache_all_rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                                  struct stl_positions positions);

#endif
