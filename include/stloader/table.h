/* Tables: rows that the GPU reads and writes.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_TABLE_H
#define STLOADER_TABLE_H

#include "base.h"

STL_BEGIN_PUBLIC

/* ---- Tables: mutable rows in pinned host memory ----------------------------------------------
 *
 * Calls that read or write rows are queued on the caller's stream, and take effect in the order of
 * the calls, whatever their streams. A buffer on the GPU must stay valid until the stream has
 * finished the call's work. A buffer on the host is free again when the call returns. No call may
 * use a stream that is capturing a CUDA graph.
 *
 * An id that is out of range cancels its whole call. If the ids are on the host, that call fails.
 * If they are on the GPU, the error comes later: the first call made after the GPU has found the id
 * fails, and does nothing. At the latest, that is the next call that waits.
 *
 * A call that fails with a CUDA error may still have taken effect.
 *
 * A forked child has no copy of the rows of a table whose device is a GPU. */

typedef enum stl_init {
    STL_INIT_ZEROS = 0,
    STL_INIT_UNIFORM = 1, /* from parameters[0] to parameters[1] */
    STL_INIT_NORMAL = 2   /* of mean parameters[0] and standard deviation parameters[1] */
} stl_init;

typedef struct stl_table_options {
    uint32_t size;
    uint32_t dtype; /* stl_dtype; default STL_FLOAT32, or the array's */
    const uint64_t *shape;
    uint32_t rank;
    uint32_t init; /* stl_init; the values depend on the seed and the shape, never on the device */
    double parameters[2];
    uint64_t seed;
    uint32_t device; /* as in stl_loader_options, as is the next */
    uint32_t device_number;
    uint64_t on_device;  /* keep the rows in the GPU's own memory */
    uint64_t gpu_memory; /* bytes for a cache of hot rows: see stl_table_set_gpu_memory */
    /* For one share of a larger table: row i gets the random values that row
     * init_first_row + i * init_row_step would get there. A step of 0 means 1. */
    uint64_t init_first_row;
    uint64_t init_row_step;
} stl_table_options;

/* Makes a table, and fills it as `init` says. Fails if the machine's free memory cannot hold it. */
int stl_table_create(stl_table **out, const stl_table_options *options, stl_error *err);

/* Makes a table with a copy of an array's rows, such as those of a saved table. `options` may be
 * NULL, and must not give a shape or an init. */
int stl_table_from_array(stl_table **out, const stl_array *array, const stl_table_options *options,
                         stl_error *err);

/* Waits, then replaces every row by those of an array of the table's shape, converted to the
 * table's dtype. If reading the array fails, some rows may have been replaced. */
int stl_table_copy_from_array(stl_table *table, const stl_array *array, stl_error *err);

/* Waits for the pending calls, and frees the table. Fetched batches stay valid until they are
 * released. */
void stl_table_destroy(stl_table *table);

typedef struct stl_table_info {
    uint32_t size;
    uint32_t dtype;
    const uint64_t *shape; /* owned by the table */
    uint32_t rank;
    uint32_t on_device;
    uint32_t device; /* stl_device_kind */
    uint32_t device_index;
    void *data; /* the rows, row-major; use them only between stl_table_wait and the next call */
    uint64_t row_bytes;
    uint64_t scratch_bytes; /* working memory on the device, sized by the largest call so far */
} stl_table_info;

int stl_table_get_info(stl_table *table, stl_table_info *info, stl_error *err);

/* Copies the table's row ids[i] to row i of `out`, and converts it to the dtype of `out`. If `out`
 * is on the host, it waits until the rows have arrived. */
int stl_table_gather(stl_table *table, const stl_buffer *ids, const stl_buffer *out, void *stream,
                     stl_error *err);

/* Gathers as above, into field 0 of a new batch, which work queued on `stream` may use. Give it
 * back with stl_batch_release. A `dtype` of 0 means the table's. */
int stl_table_fetch(stl_table *table, const stl_buffer *ids, stl_dtype dtype, stl_batch **batch,
                    void *stream, stl_error *err);

/* Copies row i of `rows` to the table's row ids[i]. If an id comes several times, the table gets
 * the last of its rows, and never a mixture. */
int stl_table_scatter(stl_table *table, const stl_buffer *ids, const stl_buffer *rows, void *stream,
                      stl_error *err);

/* Adds row i of `rows` to row ids[i]. The rows of a repeated id are summed first, in at least
 * float32 and in no fixed order. Not for bool or complex dtypes. */
int stl_table_scatter_add(stl_table *table, const stl_buffer *ids, const stl_buffer *rows,
                          void *stream, stl_error *err);

/* Waits on the host for every earlier call. Then writes the cache back and empties it, so that the
 * caller may read and write `data`. */
int stl_table_wait(stl_table *table, stl_error *err);

/* Waits on the host for every earlier call, and leaves the cache as it is. */
int stl_table_synchronize(stl_table *table, stl_error *err);

/* Waits, then replaces `path` by a .npy file atomically: a failure or a crash leaves the earlier
 * file whole. */
int stl_table_save(stl_table *table, const char *path, stl_error *err);

/* ---- The cache of hot rows --------------------------------------------------------------------
 *
 * A host table may keep often used rows in GPU memory. Gathers, lookups, updates and prefetches
 * bring rows in, and every call sees their latest values. The cache never changes a result. */

/* Each cached row takes this many bytes beside its own. */
#define STL_TABLE_CACHE_ROW_OVERHEAD 17

/* Gives the table a cache of at most `bytes`, or none for 0. Waits if the size changes. On the CPU
 * the cache is ordinary memory, and gains nothing. */
int stl_table_set_gpu_memory(stl_table *table, uint64_t bytes, stl_error *err);

typedef struct stl_table_stats {
    uint32_t size;
    uint32_t unused;
    uint64_t gpu_memory;      /* as it was set */
    uint64_t gpu_memory_used; /* by the cache */
    uint64_t gpu_hits; /* distinct rows of each gather and lookup that were found in the cache, */
    uint64_t misses;   /* and those that were not. Neither is counted without a cache. */
} stl_table_stats;

/* Waits for the pending calls. */
int stl_table_get_stats(stl_table *table, stl_table_stats *stats, stl_error *err);

/* ---- Training: lookups, bags and optimizers ---------------------------------------------------
 *
 * A lookup names some rows by their ids, and may pool each bag, or group, of ids into one row.
 * These calls take an array of lookups, whose `size` is also the array's stride. Rows and weights
 * must be on the table's device; ids and offsets may also be on the host. No call waits for the GPU
 * unless it needs more memory than any before it. Tables, rows and weights are float16, bfloat16,
 * float32 or float64. A call has fewer than 2^31 ids. Bad offsets cancel a call as bad ids do.
 * Results are the same on every run. */

typedef enum stl_pooling {
    STL_POOLING_NONE = 0, /* a row for each id */
    STL_POOLING_SUM = 1,  /* a row for each bag of ids; an empty bag gives zeros */
    STL_POOLING_MEAN = 2
} stl_pooling;

typedef struct stl_lookup_args {
    uint32_t size;
    uint32_t pooling; /* stl_pooling */
    const stl_buffer *ids;
    /* With pooling: int32 or int64, the index of each bag's first id. The first is 0. */
    const stl_buffer *offsets;
    const stl_buffer *weights; /* NULL, or with STL_POOLING_SUM a factor for each id */
    /* A row for each bag, or for each id: the result of a lookup, or its gradient in an update. All
     * the lookups of a call have one dtype. */
    const stl_buffer *rows;
    uint64_t offsets_include_end; /* there is one more offset, which equals the number of ids */
    uint64_t padding; /* an id plus one, or 0. That id counts in no bag, and is never updated. */
    /* Several embeddings may share a table. Id 0 is then row `first_row`, and ids must be below
     * `row_count`, for which 0 means the rest of the table. */
    uint64_t first_row;
    uint64_t row_count;
} stl_lookup_args;

/* Writes the rows of each lookup. A cancelled call writes zeros. */
int stl_table_lookup(stl_table *table, const stl_lookup_args *lookups, size_t count, void *stream,
                     stl_error *err);

/* Each follows PyTorch's optimizer of that name. The comments list the state tables, which have
 * the table's shape. */
typedef enum stl_optimizer_kind {
    STL_OPTIMIZER_SGD = 0,             /* the momentum, unless `momentum` is 0 */
    STL_OPTIMIZER_ADAGRAD = 1,         /* the sum of squares */
    STL_OPTIMIZER_ROWWISE_ADAGRAD = 2, /* one number for each row: the sum of its mean squares */
    STL_OPTIMIZER_ADAM = 3, /* the mean, the mean square, and with `amsgrad` its maximum */
    STL_OPTIMIZER_ADAMW = 4,
    STL_OPTIMIZER_SPARSE_ADAM = 5
} stl_optimizer_kind;

#define STL_MAX_STATE_TABLES 3

/* No setting has a default other than 0. A kind ignores the settings that it lacks. */
typedef struct stl_optimizer {
    uint32_t size;
    uint32_t kind;                           /* stl_optimizer_kind */
    stl_table *states[STL_MAX_STATE_TABLES]; /* the caller makes them, on the table's device */
    uint64_t step;                           /* counts from 1, for all rows alike */
    double learning_rate;
    double learning_rate_decay;
    double weight_decay;
    double momentum;
    double dampening;
    double betas[2];
    double epsilon;
    uint64_t nesterov;
    uint64_t amsgrad;
    uint64_t maximize;
    /* For a 16-bit table: round each new weight up or down at random, so that small updates count
     * on average. The choice depends on `seed`, `step` and the element. */
    uint64_t stochastic_rounding;
    uint64_t seed;
} stl_optimizer;

/* Sums the gradients of each row over all the lookups, and takes one step on those rows and their
 * state. Other rows do not change. */
int stl_table_update(stl_table *table, const stl_lookup_args *lookups, size_t count,
                     const stl_optimizer *optimizer, void *stream, stl_error *err);

/* Brings the rows of the lookups' ids into the caches of the table and of `states`, while `stream`
 * goes on with other work. It ignores their bags and rows, and takes tables of any dtype. A host
 * table with no gpu_memory is given a cache of three rows for each id, which it keeps. */
int stl_table_prefetch(stl_table *table, const stl_lookup_args *lookups, size_t count,
                       stl_table *const *states, size_t state_count, void *stream, stl_error *err);

STL_END_PUBLIC

#endif
