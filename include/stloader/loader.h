/* Loaders, and the batches that they deliver.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_LOADER_H
#define STLOADER_LOADER_H

#include "base.h"
#include "draws.h"

STL_BEGIN_PUBLIC

/* ---- Loaders ---------------------------------------------------------------------------------
 *
 * A loader reads rows in the background, and hands them out in batches on the GPU or the CPU. Its
 * fields are arrays of one length, such as images and labels, and a batch has the same rows of
 * each. A row's id is its index in those arrays.
 *
 * In distributed training each process is a rank, and has a loader of its own. A global batch is
 * one batch of every rank. To move a loader is to send it to another epoch or to a saved state. */

typedef enum stl_shuffle {
    STL_SHUFFLE_NONE = 0, /* the rows in order */
    STL_SHUFFLE_FULL = 1, /* all rows in a random order, which the seed and the epoch fix */
    STL_SHUFFLE_BLOCK = 2 /* reads random blocks of rows, and mixes those of many blocks */
} stl_shuffle;

/* How a loader reads its files. The batches are the same with each. */
typedef enum stl_io {
    STL_IO_AUTO = 0,
    STL_IO_DIRECT = 1,   /* io_uring with O_DIRECT */
    STL_IO_BUFFERED = 2, /* io_uring through the page cache */
    STL_IO_PREAD = 3,    /* threads that call pread */
    STL_IO_RESIDENT = 4  /* read once, then kept in pinned memory */
} stl_io;

/* "auto", "direct", "buffered", "pread" or "resident"; NULL for any other value. */
const char *stl_io_name(stl_io io);

/* Whether the processes of one user on one host hold one copy of the same files. */
typedef enum stl_sharing {
    STL_SHARE_AUTO = 0, /* if the host has several ranks */
    STL_SHARE_ALWAYS = 1,
    STL_SHARE_NEVER = 2
} stl_sharing;

/* In place of a size: use no GPU memory beside the batches. */
#define STL_NO_GPU_MEMORY UINT64_MAX

typedef enum stl_trace_stage { STL_TRACE_READ = 0, STL_TRACE_GATHER = 1 } stl_trace_stage;

/* When a batch, or a part of a large one, was read from files or gathered into its buffer. Times
 * are those of CLOCK_MONOTONIC. */
typedef struct stl_trace_event {
    uint32_t size;
    uint32_t stage; /* stl_trace_stage */
    uint64_t batch; /* counted since the threads last started; UINT64_MAX for a cache's read */
    uint64_t begin_ns;
    uint64_t end_ns;
    uint64_t bytes;
} stl_trace_event;

/* Receives a loader's trace. It is called on one of the loader's threads, one call at a time, and
 * must not call the loader. Small batches that were gathered together have the same times. The last
 * gathers before the loader is moved or destroyed may not be reported. */
typedef void (*stl_trace_callback)(void *context, const stl_trace_event *event);

typedef struct stl_loader_options {
    uint32_t size;
    uint32_t shuffle;    /* stl_shuffle */
    uint64_t batch_size; /* rows per rank; 0: ids come from stl_loader_submit */
    uint64_t seed;
    uint64_t block_bytes;    /* the block shuffle's read size; default 1 MiB */
    uint64_t shuffle_window; /* the bytes that it mixes at once; default 128 MiB, or 16 chunks */
    uint64_t memory;         /* the host memory budget; default: from the machine's free memory */
    uint32_t rank;
    uint32_t world_size;  /* default 1 */
    uint32_t local_ranks; /* ranks on this host; default: as torchrun, MPI or Slurm says */
    uint32_t drop_last;   /* drop the epoch's last, short global batch */
    uint32_t no_pad;      /* do not repeat rows to give all ranks an equal last batch */
    uint32_t repeat;      /* go on from epoch to epoch, and report no end */
    uint32_t with_index;  /* give each batch its row ids */
    uint32_t prefetch;    /* batches kept ready, at least; default 2 */
    uint32_t io;          /* stl_io */
    uint32_t no_sweep;    /* never serve the full shuffle by repeated passes over the files */
    uint32_t device;      /* stl_device_kind */
    /* The GPU's index plus one. 0 means the GPU of the calling thread's CUDA context, or the first
     * GPU if the thread has none. */
    uint32_t device_number;
    /* Nonzero: creating the loader only checks the arguments. It opens no device, starts no thread
     * and reads no row until stl_loader_start, or the first call that needs them. */
    uint64_t deferred;
    stl_trace_callback trace;
    void *trace_context;
    const stl_draws *draws; /* weighted draws or a mixture; default: every row once an epoch */
    /* GPU memory that the loader may use beside its batches: to look ahead, to sort, or to keep
     * rows. Starting fails if the GPU has less free. The default is at most a hundredth of the
     * GPU's memory, and only where that gains speed. Ignored on the CPU. */
    uint64_t gpu_memory;
    uint64_t share; /* stl_sharing */
} stl_loader_options;

/* Makes a loader over `count` fields of one length, and starts loading epoch 0. */
int stl_loader_create(stl_loader **out, stl_array *const *fields, size_t count,
                      const stl_loader_options *options, stl_error *err);

/* Starts a deferred loader. Does nothing to one that runs. */
int stl_loader_start(stl_loader *loader, stl_error *err);

/* Ends the threads and frees the loader. Batches still held stay valid until they are released. */
void stl_loader_destroy(stl_loader *loader);

/* Takes the next batch, and waits up to `timeout_ms` for it; without limit if that is negative.
 *
 * Returns 1 with a batch, which work queued on `stream` from now on may use. Give it back with
 * stl_batch_release. Returns 0 once at the end of each epoch, and the next call goes on with the
 * next epoch. Returns -ETIMEDOUT if no batch was ready in time; nothing is lost, so call again.
 *
 * After a failure in the background, such as a read error, every call returns that failure.
 * stl_loader_begin_epoch, stl_loader_set_epoch and stl_loader_load_state clear it, and try again.
 */
int stl_loader_next(stl_loader *loader, stl_batch **batch, void *stream, int64_t timeout_ms,
                    stl_error *err);

/* Waits as stl_loader_next does, but takes nothing. Returns 0 once a batch or an end is ready. */
int stl_loader_wait(stl_loader *loader, int64_t timeout_ms, stl_error *err);

/* This rank's batches in a whole epoch; 0 where the ids come from the caller. */
uint64_t stl_loader_batches(const stl_loader *loader);

/* Call this at the top of each pass over the data. It moves to the start of the next epoch if a
 * batch has been taken since the loader was made or last moved, or if a state from the end of an
 * epoch was just loaded. Otherwise the loader stays where it is.
 *
 * Where the ids come from the caller, it discards the batches that have not been taken. */
int stl_loader_begin_epoch(stl_loader *loader, stl_error *err);

/* Moves to the start of an epoch. If a state of that same epoch was just loaded, the loader keeps
 * the state's position, so a loop that sets every epoch can resume in the middle of one. */
int stl_loader_set_epoch(stl_loader *loader, uint64_t epoch, stl_error *err);

/* Enough for any saved state of this release. */
#define STL_STATE_BYTES 512

/* Writes the position after the batches handed out so far, as a JSON object that is the same on all
 * ranks. Returns its length, or -ERANGE if it does not fit. */
int stl_loader_save_state(stl_loader *loader, char *json, size_t capacity, stl_error *err);

/* Goes on from a saved state, and takes over its seed and block sizes. The world size and the batch
 * size may differ from the saver's. The row count may differ only for a state from between two
 * epochs. That leaves a warning, as does a state from mid-epoch that was saved on other files. */
int stl_loader_load_state(stl_loader *loader, const char *json, stl_error *err);

/* Queues one batch of int32 or int64 row ids, of any count, on a loader whose batch_size is 0. The
 * ids are checked and copied before the call returns. If they are on the GPU, it first waits for
 * the work queued on `stream`. */
int stl_loader_submit(stl_loader *loader, const stl_buffer *ids, void *stream, stl_error *err);

/* The same, with two numbers that decide the batch's random crops and flips, so that a resumed run
 * can repeat them. Give each batch of an epoch, on all ranks, another `number`. stl_loader_submit
 * takes epoch 0, and counts its calls times the world size, plus the rank. */
int stl_loader_submit_numbered(stl_loader *loader, const stl_buffer *ids, uint64_t epoch,
                               uint64_t number, void *stream, stl_error *err);

/* Queues the end of an epoch: stl_loader_next returns 0 once, after the batches submitted so far.
 */
int stl_loader_submit_end(stl_loader *loader, stl_error *err);

/* One of the loader's warnings so far, or NULL past the last. Creating, starting and moving a
 * loader may add more, and so may taking a batch with a bad image. The text lives as long as the
 * loader. */
const char *stl_loader_warning(const stl_loader *loader, size_t index);

typedef struct stl_loader_stats {
    uint32_t size;
    uint32_t io;           /* stl_io of the largest field; STL_IO_AUTO until the loader starts */
    const char *io_reason; /* why, in words; these strings live as long as the loader */
    const char *strategy;  /* "random", "sequential", "blocks", "sweep" or "resident" */
    uint32_t device;       /* stl_device_kind; STL_DEVICE_AUTO until the loader starts */
    uint32_t device_index;
    uint32_t direct_files;   /* files read with O_DIRECT */
    uint32_t buffered_files; /* files read through the page cache */
    uint32_t uses_io_uring;
    uint32_t registered_buffers; /* io_uring has registered the read buffer, which saves time */
    uint64_t epoch;
    uint64_t batches; /* handed out, as are the next two */
    uint64_t rows;
    uint64_t bytes_delivered;
    uint64_t bytes_read; /* from files, reads ahead included */
    uint64_t read_requests;
    uint64_t wait_ns;       /* that stl_loader_next spent waiting */
    uint64_t memory_budget; /* host bytes allowed, and in use */
    uint64_t memory_used;
    uint64_t batch_memory;   /* bytes of batch buffers, and for making images, on the device */
    uint64_t resident_bytes; /* to be kept in memory, and how many of them have arrived */
    uint64_t resident_filled;
    uint64_t gpu_memory_used; /* beside the batches */
    /* The rows handed out, by where the largest field's came from: a copy that is kept on the GPU,
     * a copy that is kept in host memory, or a read that was made for this use. */
    uint64_t gpu_hits;
    uint64_t host_hits;
    uint64_t misses;
    uint64_t bad_images;     /* handed out as zeros */
    uint64_t chunks_decoded; /* those that were decoded ahead included */
    uint64_t bytes_decoded;
} stl_loader_stats;

/* Fills as much of `stats` as its `size` says. */
int stl_loader_get_stats(stl_loader *loader, stl_loader_stats *stats, stl_error *err);

/* Enough for any explanation of this release. */
#define STL_EXPLANATION_BYTES 4096

/* Writes a few sentences: where the rows come from, what has limited the loader so far, and which
 * option would help. Returns their length, or -ERANGE if they do not fit. */
int stl_loader_explain(stl_loader *loader, char *text, size_t capacity, stl_error *err);

/* ---- Batches --------------------------------------------------------------------------------- */

uint64_t stl_batch_rows(const stl_batch *batch);

/* The rows of one field, or NULL if there is no such field. They lie one after another in the
 * memory of the loader's device, aligned to 256 bytes. The caller may read and write them until it
 * releases the batch. */
void *stl_batch_data(const stl_batch *batch, size_t field);

/* The row ids, on the device; NULL without `with_index`. */
int64_t *stl_batch_ids(const stl_batch *batch);

/* Lets another stream use the batch: the stream waits until the batch is filled, and the batch is
 * not reused before the stream has finished with it.
 *
 * Every stream that a batch was given must exist until the batch is released. A stream that is
 * capturing a CUDA graph then must exist until the first stl_loader_next after the capture. */
int stl_batch_use_stream(stl_batch *batch, void *stream, stl_error *err);

/* As stl_batch_use_stream, for a stream that may be destroyed before the release. The batch's reuse
 * then waits for all streams of the GPU. That is slower, and spoils a CUDA graph that is being
 * captured at the time. */
int stl_batch_use_temporary_stream(stl_batch *batch, void *stream, stl_error *err);

/* Waits on the host until the batch is filled. */
int stl_batch_wait(stl_batch *batch, stl_error *err);

/* Gives the batch back. Its memory is reused only after the work queued so far on `stream`, and on
 * every stream that it was given before.
 *
 * It does not wait for the GPU, except in one case: if `stream` is capturing a CUDA graph and was
 * not given the batch before, it waits until the batch is filled. */
void stl_batch_release(stl_batch *batch, void *stream);

STL_END_PUBLIC

#endif
