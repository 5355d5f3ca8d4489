/* stloader: rows from disk to the GPU, ready before they are asked for.
 * SPDX-License-Identifier: MIT
 *
 * Errors. A call that can fail returns a negative errno and, when `err` is not NULL, describes the
 * cause there. The library never prints, exits or installs a signal handler.
 *
 * Structs. Those that begin with `size` only ever grow at the end. Zero the struct, set `size` to
 * its sizeof, and fill in what you need: zero always means the default.
 *
 * Streams. A `void *stream` is a cudaStream_t or CUstream of the device's primary context; NULL is
 * the legacy default stream. On the CPU it is ignored.
 *
 * Threads. Arrays are immutable, and different loaders, tables and batches are independent, so any
 * thread may use them. Calls on one loader or table may also run concurrently, except that its
 * destroy call must be the last. A loader, table or batch belongs to the process that made it: in a
 * forked child its calls fail with -ECHILD, and destroy and release do nothing.
 */
#ifndef STLOADER_H
#define STLOADER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Basics ---------------------------------------------------------------------------------- */

/* The most axes that an array may have, the row axis included. */
#define STL_MAX_RANK 32

/* In place of a stream: order nothing. */
#define STL_NO_STREAM ((void *)-1)

typedef struct stl_array stl_array;
typedef struct stl_loader stl_loader;
typedef struct stl_batch stl_batch;
typedef struct stl_table stl_table;

typedef enum stl_error_kind {
    STL_ERROR_NONE = 0,
    STL_ERROR_VALUE = 1,  /* an argument, or a file's content */
    STL_ERROR_INDEX = 2,  /* a row id or an index out of range */
    STL_ERROR_IO = 3,     /* the operating system refused or failed; `code` is its errno */
    STL_ERROR_DEVICE = 4, /* CUDA */
    STL_ERROR_MEMORY = 5, /* host memory ran out, or would */
    STL_ERROR_STATE = 6   /* the call cannot be made now, as in a forked child */
} stl_error_kind;

typedef struct stl_error {
    int32_t code;       /* the call's return value */
    uint32_t kind;      /* stl_error_kind */
    char message[2040]; /* one line of UTF-8 */
} stl_error;

typedef enum stl_dtype {
    STL_DTYPE_NONE = 0,
    STL_BOOL = 1,
    STL_UINT8 = 2,
    STL_INT8 = 3,
    STL_UINT16 = 4,
    STL_INT16 = 5,
    STL_UINT32 = 6,
    STL_INT32 = 7,
    STL_UINT64 = 8,
    STL_INT64 = 9,
    STL_FLOAT16 = 10,
    STL_BFLOAT16 = 11,
    STL_FLOAT32 = 12,
    STL_FLOAT64 = 13,
    STL_COMPLEX64 = 14,
    STL_COMPLEX128 = 15,
    STL_FLOAT8_E4M3FN = 16,
    STL_FLOAT8_E5M2 = 17,
    STL_VOID = 18,  /* opaque bytes: load them through stl_array_view */
    STL_RECORD = 19 /* a structured dtype: load it through stl_array_member */
} stl_dtype;

typedef enum stl_device_kind {
    STL_DEVICE_AUTO = 0, /* CUDA if it works, else the CPU */
    STL_DEVICE_CPU = 1,
    STL_DEVICE_CUDA = 2
} stl_device_kind;

/* A caller's contiguous elements: row ids, or rows. */
typedef struct stl_buffer {
    uint32_t size;
    uint32_t dtype; /* stl_dtype */
    void *data;
    uint64_t count;     /* elements */
    uint64_t on_device; /* nonzero: `data` is memory of the GPU */
} stl_buffer;

/* "major.minor.patch" of the library that is running. */
const char *stl_version(void);

/* A name such as "bfloat16", or NULL for a value that is no dtype. */
const char *stl_dtype_name(stl_dtype dtype);

/* STL_DTYPE_NONE for a name that is no numeric or bool dtype. */
stl_dtype stl_dtype_from_name(const char *name);

/* Bytes per element; 0 for STL_VOID and STL_RECORD, whose size is the array's to say. */
size_t stl_dtype_bytes(stl_dtype dtype);

/* The number of GPUs, or -ENODEV and the reason why this build or machine can use none. Creates no
 * CUDA context. */
int stl_cuda_device_count(stl_error *err);

/* Parses a byte count such as "4096", "512KiB", "1.5GB" or "4G". K, M, G and T alone are powers
 * of 1024. */
int stl_parse_bytes(const char *text, uint64_t *bytes, stl_error *err);

/* Writes `text` as a JSON string, quotes included, and returns its length as snprintf does. A byte
 * that is not UTF-8 becomes \udcXX, as in Python's file names. */
size_t stl_quote(char *out, size_t capacity, const char *text);

/* ---- Arrays: lazy descriptions of rows -------------------------------------------------------
 *
 * Each call makes a new array for the caller to destroy. Arrays, their views and loaders share what
 * they need, so they may be destroyed in any order. */

typedef struct stl_open_options {
    uint32_t size;
    uint32_t dtype;            /* stl_dtype of a raw file, in the machine's byte order */
    const char *descr;         /* instead of `dtype`: a .npy "descr" such as ">u2" or a list */
    const char *format;        /* such as "npy" or "raw"; NULL detects it */
    const char *key;           /* the tensor in a safetensors or .npz file */
    const uint64_t *row_shape; /* of a raw file; NULL means scalar rows */
    uint32_t row_rank;
    uint32_t has_offset; /* nonzero: `offset` is given even if it is 0, so the file is raw */
    uint64_t offset;     /* where a raw file's rows begin */
    /* The true row count of files allocated larger than their data: one number for every shard, or
     * one for each. */
    const uint64_t *rows;
    uint64_t rows_count;
} stl_open_options;

/* Opens a path or, when no such path exists, a glob, in natural order ("part-2" before "part-10").
 * Reads headers only. `options` may be NULL. */
int stl_array_open(stl_array **out, const char *pattern, const stl_open_options *options,
                   stl_error *err);

/* Opens the given paths as shards, in the given order. */
int stl_array_open_shards(stl_array **out, const char *const *paths, size_t count,
                          const stl_open_options *options, stl_error *err);

typedef struct stl_memory_options {
    uint32_t size;
    uint32_t dtype;    /* stl_dtype, in the machine's byte order */
    const char *descr; /* instead of `dtype`, as in stl_open_options */
    const uint64_t *shape;
    const int64_t *strides; /* in bytes, the first not negative; NULL means row-major */
    uint64_t rank;
} stl_memory_options;

/* Describes rows in host memory, which must stay valid and unchanged until the array, its views and
 * their loaders are destroyed. */
int stl_array_from_memory(stl_array **out, const void *data, const stl_memory_options *options,
                          stl_error *err);

void stl_array_destroy(stl_array *array);

uint64_t stl_array_rows(const stl_array *array);
uint32_t stl_array_rank(const stl_array *array);
/* stl_array_rank lengths, the row count first. */
const uint64_t *stl_array_shape(const stl_array *array);
stl_dtype stl_array_dtype(const stl_array *array);
uint64_t stl_array_item_bytes(const stl_array *array);
/* The bytes of one row in a batch. */
uint64_t stl_array_row_bytes(const stl_array *array);
/* The name of a record's member, or NULL past the last. */
const char *stl_array_member_name(const stl_array *array, size_t index);

typedef struct stl_shard_info {
    uint32_t size;
    uint32_t byte_swapped; /* stored in the other byte order */
    const char *path;      /* NULL where the rows are read from memory; owned by the array */
    uint64_t rows;
    uint64_t offset;     /* of the first row's first element */
    uint64_t row_stride; /* bytes from one row to the next; 0 where that varies */
} stl_shard_info;

/* Says where a shard's rows lie. Returns 1, or 0 past the last shard. */
int stl_array_shard(const stl_array *array, size_t index, stl_shard_info *info);

/* Keeps `count` entries of an axis: start, start + step, and so on. On axis 0, the rows, `step`
 * must be positive. */
int stl_array_slice(stl_array **out, const stl_array *array, uint32_t axis, uint64_t start,
                    uint64_t count, int64_t step, stl_error *err);

/* Keeps one entry of an axis other than 0, and drops the axis. */
int stl_array_select(stl_array **out, const stl_array *array, uint32_t axis, uint64_t index,
                     stl_error *err);

/* One member of a record. */
int stl_array_member(stl_array **out, const stl_array *array, const char *name, stl_error *err);

/* Reshapes rows, splits them, or joins them within a shard. One length may be -1. */
int stl_array_reshape(stl_array **out, const stl_array *array, const int64_t *shape, uint32_t rank,
                      stl_error *err);

/* Rows that are windows on a 1-D array. None crosses a shard. A stride of 0 means `length`. */
int stl_array_windows(stl_array **out, const stl_array *array, uint64_t length, uint64_t stride,
                      stl_error *err);

/* Converts, rounding to nearest even. Float to integer truncates and saturates, NaN giving 0;
 * integer to integer wraps; complex to real keeps the real part. */
int stl_array_astype(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err);

/* Reinterprets the bits. A dtype of another size rescales the last axis. */
int stl_array_view(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err);

typedef struct stl_normalize_options {
    uint32_t size;
    uint32_t dtype;    /* of the result, a float; default STL_FLOAT32 */
    const float *mean; /* `count` values each */
    const float *std;
    uint64_t count; /* 1, or the length of `axis` */
    uint32_t axis;  /* of the channels; 0 means none */
    float scale;    /* default 1 */
} stl_normalize_options;

/* (x * scale - mean) / std, each step rounded to float32. */
int stl_array_normalize(stl_array **out, const stl_array *array,
                        const stl_normalize_options *options, stl_error *err);

/* ---- What a file holds ----------------------------------------------------------------------- */

typedef struct stl_tensor_info {
    uint32_t size;
    uint32_t dtype; /* stl_dtype; STL_DTYPE_NONE for one that stloader lacks */
    const char *format;
    const char *key;     /* NULL in a format without keys */
    const char *refusal; /* why this tensor cannot be opened, or NULL */
    const uint64_t *shape;
    uint64_t item_bytes;
    uint64_t offset; /* of the first element: in the file, or in the inflated stream */
    uint32_t rank;
    uint32_t byte_swapped;
    uint32_t column_major;
    uint32_t compressed;
} stl_tensor_info;

/* `info` is valid during the call. A result other than 0 ends the inspection and is returned. */
typedef int (*stl_tensor_visitor)(void *context, const stl_tensor_info *info);

/* Calls `visit` for each tensor in a file, or for the one that `options` names. */
int stl_inspect(const char *path, const stl_open_options *options, stl_tensor_visitor visit,
                void *context, stl_error *err);

/* ---- Loaders --------------------------------------------------------------------------------- */

typedef enum stl_shuffle {
    STL_SHUFFLE_NONE = 0,
    STL_SHUFFLE_FULL = 1, /* a keyed permutation of all rows */
    STL_SHUFFLE_BLOCK = 2 /* large reads, rows mixed inside a window */
} stl_shuffle;

typedef enum stl_io {
    STL_IO_AUTO = 0,
    STL_IO_DIRECT = 1,   /* io_uring with O_DIRECT */
    STL_IO_BUFFERED = 2, /* io_uring through the page cache */
    STL_IO_PREAD = 3,    /* threads that call pread */
    STL_IO_RESIDENT = 4  /* read once, then kept in pinned memory */
} stl_io;

/* "auto", "direct", "buffered", "pread" or "resident"; NULL for any other value. */
const char *stl_io_name(stl_io io);

typedef enum stl_trace_stage { STL_TRACE_READ = 0, STL_TRACE_GATHER = 1 } stl_trace_stage;

/* One stage of a batch, or of a part of a large one. Times are CLOCK_MONOTONIC. */
typedef struct stl_trace_event {
    uint32_t size;
    uint32_t stage; /* stl_trace_stage */
    uint64_t batch; /* counted from the last start or seek; UINT64_MAX for a read ahead of any */
    uint64_t begin_ns;
    uint64_t end_ns;
    uint64_t bytes;
} stl_trace_event;

/* Called on one of the loader's threads, one call at a time. Must not call the loader. Small
 * batches may share a gather's times. The last gathers before a move or the end may go unreported.
 */
typedef void (*stl_trace_callback)(void *context, const stl_trace_event *event);

typedef struct stl_loader_options {
    uint32_t size;
    uint32_t shuffle;    /* stl_shuffle */
    uint64_t batch_size; /* rows per rank; 0: ids come from stl_loader_submit */
    uint64_t seed;
    uint64_t block_bytes;    /* the block shuffle's read size; default 1 MiB */
    uint64_t shuffle_window; /* the bytes that it mixes at once; default 128 MiB */
    uint64_t memory;         /* the host memory budget; default: from the machine's free memory */
    uint32_t rank;
    uint32_t world_size;  /* default 1 */
    uint32_t local_ranks; /* ranks on this host; default LOCAL_WORLD_SIZE, else `world_size` */
    uint32_t drop_last;   /* drop the epoch's last, short global batch */
    uint32_t no_pad;      /* do not fill up the last global batch: each row exactly once */
    uint32_t repeat;      /* report no end of an epoch */
    uint32_t with_index;  /* give each batch its row ids */
    uint32_t prefetch;    /* batches kept ready, at least; default 2 */
    uint32_t io;          /* stl_io */
    uint32_t no_sweep;    /* never serve the exact shuffle by sweeping the file */
    uint32_t device;      /* stl_device_kind */
    /* Which GPU, plus one. 0 is that of the calling thread's CUDA context, else the first. */
    uint32_t device_number;
    /* Only check the arguments: use no device, thread or row until stl_loader_start or the first
     * call that needs them. */
    uint64_t deferred;
    stl_trace_callback trace;
    void *trace_context;
} stl_loader_options;

/* Makes a loader over `count` fields of one length, and starts loading epoch 0. */
int stl_loader_create(stl_loader **out, stl_array *const *fields, size_t count,
                      const stl_loader_options *options, stl_error *err);

/* Starts a deferred loader. Does nothing to one that runs. */
int stl_loader_start(stl_loader *loader, stl_error *err);

/* Ends the threads and frees the loader. Batches still held stay valid until they are released. */
void stl_loader_destroy(stl_loader *loader);

/* Returns 1 with a batch that work queued on `stream` from now on may use; 0 once at the end of
 * each epoch, after which the next epoch follows; or -ETIMEDOUT, which may be retried. A negative
 * `timeout_ms` waits without limit. A failure in the background is returned by every call until the
 * loader is moved by stl_loader_begin_epoch, stl_loader_set_epoch or stl_loader_load_state. */
int stl_loader_next(stl_loader *loader, stl_batch **batch, void *stream, int64_t timeout_ms,
                    stl_error *err);

/* Waits as stl_loader_next does, but takes nothing: returns 0 once that would not have to wait. */
int stl_loader_wait(stl_loader *loader, int64_t timeout_ms, stl_error *err);

/* This rank's batches in a whole epoch; 0 where the ids come from the caller. */
uint64_t stl_loader_batches(const stl_loader *loader);

/* Leaves the current epoch for the next if a batch has been handed out since the loader was made
 * or last moved, or if a loaded state had used its epoch up. Where the ids come from the caller,
 * discards those that are waiting. */
int stl_loader_begin_epoch(stl_loader *loader, stl_error *err);

/* Moves to the start of an epoch. A position just loaded in that epoch is kept. */
int stl_loader_set_epoch(stl_loader *loader, uint64_t epoch, stl_error *err);

/* Enough for any saved state of this release. */
#define STL_STATE_BYTES 512

/* Writes the position after the batches handed out so far, as a JSON object that is the same on all
 * ranks. Returns its length, or -ERANGE if it does not fit. */
int stl_loader_save_state(stl_loader *loader, char *json, size_t capacity, stl_error *err);

/* Goes on from a saved state, with its seed and block sizes, on any world size and batch size. */
int stl_loader_load_state(stl_loader *loader, const char *json, stl_error *err);

/* Queues one batch of int32 or int64 row ids, of any count, on a loader whose batch_size is 0. The
 * ids are checked and copied before the call returns; for ids on the GPU it waits for `stream`. */
int stl_loader_submit(stl_loader *loader, const stl_buffer *ids, void *stream, stl_error *err);

/* Queues an end: stl_loader_next returns 0 once, after the batches submitted so far. */
int stl_loader_submit_end(stl_loader *loader, stl_error *err);

typedef struct stl_loader_stats {
    uint32_t size;
    uint32_t io;           /* stl_io of the largest field; STL_IO_AUTO until the loader starts */
    const char *io_reason; /* why, in a sentence; these strings live as long as the loader */
    const char *strategy;  /* "random", "sequential", "blocks", "sweep" or "resident" */
    uint32_t device;       /* stl_device_kind; STL_DEVICE_AUTO until the loader starts */
    uint32_t device_index;
    uint32_t direct_files; /* files read with O_DIRECT */
    uint32_t buffered_files;
    uint32_t uses_io_uring;
    uint32_t registered_buffers; /* io_uring accepted the staging memory */
    uint64_t epoch;
    uint64_t batches; /* handed out, as are the next two */
    uint64_t rows;
    uint64_t bytes_delivered;
    uint64_t bytes_read; /* from files, reads ahead included */
    uint64_t read_requests;
    uint64_t wait_ns;       /* that stl_loader_next spent waiting */
    uint64_t memory_budget; /* host bytes allowed, and in use */
    uint64_t memory_used;
    uint64_t batch_memory;   /* bytes of batch buffers, on the device */
    uint64_t resident_bytes; /* to be kept in memory, and how many of them have arrived */
    uint64_t resident_filled;
} stl_loader_stats;

/* Fills as much of `stats` as its `size` says. */
int stl_loader_get_stats(stl_loader *loader, stl_loader_stats *stats, stl_error *err);

/* ---- Batches --------------------------------------------------------------------------------- */

uint64_t stl_batch_rows(const stl_batch *batch);

/* A field's contiguous rows on the loader's device, aligned to 256 bytes; NULL for no such field.
 * They are the caller's to read and write until the release. */
void *stl_batch_data(const stl_batch *batch, size_t field);

/* The row ids, on the device; NULL without `with_index`. */
int64_t *stl_batch_ids(const stl_batch *batch);

/* Makes a further stream wait for the batch, and the batch's reuse wait for that stream. Every
 * stream that a batch was given must live until its release or, if it is capturing a graph then,
 * until the first stl_loader_next after the capture. */
int stl_batch_use_stream(stl_batch *batch, void *stream, stl_error *err);

/* Waits on the host until the batch is filled. */
int stl_batch_wait(stl_batch *batch, stl_error *err);

/* Gives the batch back. Its memory is reused only after the work queued so far on `stream` and on
 * every stream that it was given before. Does not wait for the GPU, but for the fill if `stream`
 * is new to the batch and is capturing. */
void stl_batch_release(stl_batch *batch, void *stream);

/* ---- Tables: mutable rows in pinned host memory ----------------------------------------------
 *
 * Gathers and scatters are queued on the caller's stream, and take effect in the order of the
 * calls, whatever their streams. Buffers on the GPU must stay valid until that stream has got past
 * the call; those on the host are done with when it returns. None may be made on a capturing
 * stream.
 *
 * A bad id cancels its whole call. Among ids on the host it fails that call. Among ids on the GPU
 * it fails the first call made after the GPU has found it, which then does nothing itself, and at
 * the latest the next that waits.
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
    uint64_t on_device; /* keep the rows in the GPU's own memory */
} stl_table_options;

/* Refuses a table that the machine's free memory cannot hold. */
int stl_table_create(stl_table **out, const stl_table_options *options, stl_error *err);

/* A table with an array's rows, such as those of a saved table. The options, which may be NULL,
 * give no shape and no init. */
int stl_table_from_array(stl_table **out, const stl_array *array, const stl_table_options *options,
                         stl_error *err);

/* Waits for the calls that are pending. Fetched batches stay valid until they are released. */
void stl_table_destroy(stl_table *table);

typedef struct stl_table_info {
    uint32_t size;
    uint32_t dtype;
    const uint64_t *shape; /* owned by the table */
    uint32_t rank;
    uint32_t on_device;
    uint32_t device; /* stl_device_kind */
    uint32_t device_index;
    void *data; /* the rows, row-major: the caller's from stl_table_wait until the next call */
    uint64_t row_bytes;
    uint64_t scratch_bytes; /* on the device; they follow the largest call, not the table */
} stl_table_info;

int stl_table_get_info(stl_table *table, stl_table_info *info, stl_error *err);

/* Writes row ids[i], converted to its dtype, as row i of `out`. Waits if `out` is on the host. */
int stl_table_gather(stl_table *table, const stl_buffer *ids, const stl_buffer *out, void *stream,
                     stl_error *err);

/* Gathers into field 0 of a batch, which `stream` may use. A `dtype` of 0 means the table's. */
int stl_table_fetch(stl_table *table, const stl_buffer *ids, stl_dtype dtype, stl_batch **batch,
                    void *stream, stl_error *err);

/* Writes row i of `rows` as row ids[i]. Of repeated ids the last wins, whole. */
int stl_table_scatter(stl_table *table, const stl_buffer *ids, const stl_buffer *rows, void *stream,
                      stl_error *err);

/* Adds row i of `rows` to row ids[i]. The rows of a repeated id are summed first, in at least
 * float32 and in no fixed order. Not for bool or complex dtypes. */
int stl_table_scatter_add(stl_table *table, const stl_buffer *ids, const stl_buffer *rows,
                          void *stream, stl_error *err);

/* Waits on the host for every earlier call. */
int stl_table_wait(stl_table *table, stl_error *err);

/* Waits, then replaces `path` by a .npy file atomically: a failure or a crash leaves the earlier
 * file whole. */
int stl_table_save(stl_table *table, const char *path, stl_error *err);

#ifdef __cplusplus
}
#endif

#endif
