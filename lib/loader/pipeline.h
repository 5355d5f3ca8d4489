/* The pipeline is everything that a loader's threads hand to each other, and the one lock that
 * guards it. Only pipeline.c takes that lock.
 *
 *     reader thread --parts--> gather thread --batches--> consumer
 *
 * A part is the portion of a batch that one kernel launch copies. Parts are numbered from 0 at each
 * start of the threads, and go through these stages in order: planned, staged (its rows are in
 * memory), launched (its kernel is queued), and retired (its kernel has finished). */
#ifndef STL_LOADER_PIPELINE_H
#define STL_LOADER_PIPELINE_H

#include "cache/cache.h"
#include "loader/resources.h"

/* The most parts that may be planned and not yet retired. */
#define STL_PARTS 512

/* The moves of one part that have one program. The gather thread completes the job. */
struct stl_planned_span_job {
    struct stl_span_job job;
    size_t program;
    size_t field;
    uint64_t moves_on_gpu;
};

/* A part belongs to the gather thread from its staging to its launch, and else to the reader. */
struct stl_part {
    struct stl_read_group reads; /* of the rows that no cache had */
    struct stl_place place;      /* of its first row */
    uint64_t position_stride;    /* from each row's position to the next */
    uint64_t random_key;         /* with a row's position, it decides that row's random crops */
    uint64_t batch_rows;         /* of the whole batch */
    uint64_t spanned_bytes;      /* of the whole batch, too */
    uint64_t first_row;          /* within the batch */
    uint64_t rows;
    uint64_t *ids; /* in the ring; NULL unless batches carry them, or images are decoded */
    struct stl_row_source *sources;     /* in the ring: of each track */
    const struct stl_cache_fill *fills; /* in the ring: the first, or NULL */
    const struct stl_field_size *sizes; /* in the ring: of each field; NULL if none is spanned */
    struct stl_planned_span_job *span_jobs; /* in the ring */
    size_t span_job_count;
    uint64_t rows_from[STL_ORIGINS]; /* of the largest field, as far as caches had them */
    uint64_t ring_mark;              /* gives the part's ring memory back */

    /* Several small parts may share a launch. The first of them holds these. */
    uint64_t parts_in_launch;
    void *finished_event;
    void *begun_event;     /* only for the trace, as is the next */
    uint64_t launch_ns[2]; /* the host's time before and after the launch */
};

/* What the reader is busy with, and so what a consumer that has no batch waits for. */
enum stl_wait_cause { STL_WAIT_FOR_CPU, STL_WAIT_FOR_READS, STL_WAIT_FOR_IDS, STL_WAIT_CAUSES };

/* What the consumer has been given so far. */
struct stl_totals {
    uint64_t epoch;
    uint64_t batches;
    uint64_t rows;
    uint64_t bytes;
    uint64_t gpu_hits;
    uint64_t host_hits;
    uint64_t bad_images;
    uint64_t wait_ns;
    uint64_t wait_ns_for[STL_WAIT_CAUSES]; /* after the first batch */
    uint64_t first_batch_ns;               /* when the first and the last batch were taken */
    uint64_t last_batch_ns;
};

struct stl_pipeline {
    const struct stl_config *config;
    const struct stl_resources *resources;
    struct stl_part parts[STL_PARTS];

    pthread_mutex_t lock; /* guards the rest, and the consumer's place in the sampler */
    pthread_cond_t wake_reader;
    pthread_cond_t wake_gatherer;
    pthread_cond_t wake_consumer;
    struct stl_sampler *sampler;

    bool stopping;
    stl_error failure;             /* the first of either thread; its code is 0 if there is none */
    stl_error failure_after_ready; /* becomes `failure` once the ready batches have been taken */
    stl_error first_bad_image;     /* in words; its code is 0 until there is one */
    uint64_t wakeup_count;         /* counts the changes that the reader may want to act on */
    enum stl_wait_cause reader_state;
    uint64_t staged; /* parts */
    uint64_t launched;
    uint64_t launched_at_wakeup; /* when the gather thread last woke the reader */
    uint64_t batches_wanted;     /* until the queue of ready batches is full again */
    struct stl_batch_list ready;
    uint64_t batches_taken; /* since the threads started */
    struct stl_totals totals;
};

static inline struct stl_part *stl_part_at(struct stl_pipeline *pipeline, uint64_t number)
{
    return &pipeline->parts[number % STL_PARTS];
}

static inline bool stl_part_ends_batch(const struct stl_part *part)
{
    return part->first_row + part->rows == part->batch_rows;
}

/* The size of a part's whole batch. */
static inline uint64_t stl_part_batch_bytes(const struct stl_config *config,
                                            const struct stl_part *part)
{
    return stl_add_capped(stl_mul_capped(part->batch_rows, config->fixed_row_bytes),
                          part->spanned_bytes);
}

/* Readies a zeroed pipeline. Set its sampler before any other call. */
void stl_pipeline_init(struct stl_pipeline *pipeline, const struct stl_config *config,
                       const struct stl_resources *resources);
void stl_pipeline_clear(struct stl_pipeline *pipeline);

/* ---- For both threads ---- */

/* Keeps the first failure for the consumer, and makes both threads end. */
void stl_pipeline_fail(struct stl_pipeline *pipeline, const stl_error *failure);

/* ---- For the reader thread ---- */

/* What the other threads had done at one moment. */
struct stl_snapshot {
    uint64_t wakeup_count;
    uint64_t launched;
    uint64_t batches_taken;
    uint64_t consumer_epoch;
    bool consumer_wants_more_epochs;
};

/* Also notes what the reader is busy with. Returns false if the thread must end. */
bool stl_pipeline_take_snapshot(struct stl_pipeline *pipeline, enum stl_wait_cause state,
                                struct stl_snapshot *snapshot);

/* Hands the parts before number `staged` to the gather thread. */
void stl_pipeline_stage(struct stl_pipeline *pipeline, uint64_t staged);

/* Sleeps until something has changed since the snapshot, or until the time `deadline_ns`. */
void stl_pipeline_wait_for_change(struct stl_pipeline *pipeline,
                                  const struct stl_snapshot *snapshot, uint64_t deadline_ns);

/* ---- For the gather thread ---- */

/* The parts of one launch: some rows of one batch, or several whole batches. */
struct stl_launch_parts {
    uint64_t first;
    uint64_t count;
};

/* Sleeps until there are parts to launch. Returns false if the thread must end. `in_batch` says
 * that the next part continues a batch. */
bool stl_pipeline_wait_for_parts(struct stl_pipeline *pipeline, bool in_batch,
                                 struct stl_launch_parts *parts);

/* Records a launch. If it ended the batches in `filling`, moves them to the ready queue. */
void stl_pipeline_finish_launch(struct stl_pipeline *pipeline, struct stl_launch_parts parts,
                                struct stl_batch_list *filling);

/* Ends the gather thread's work with a failure that the consumer gets after the ready batches. */
void stl_pipeline_fail_after_ready(struct stl_pipeline *pipeline, const stl_error *failure);

void stl_pipeline_note_bad_image(struct stl_pipeline *pipeline, const stl_error *description);

/* ---- For the loader's callers ---- */

/* stl_loader_next and stl_loader_wait, once the loader has started. */
int stl_pipeline_next(struct stl_pipeline *pipeline, stl_batch **batch, void *stream,
                      int64_t timeout_ms, stl_error *err);
int stl_pipeline_wait(struct stl_pipeline *pipeline, int64_t timeout_ms, stl_error *err);

/* Wakes the reader and the consumer, after something was given to the submitted sampler. */
void stl_pipeline_note_submission(struct stl_pipeline *pipeline);

/* Any thread may call this. */
void stl_pipeline_wake_reader(struct stl_pipeline *pipeline);

int stl_pipeline_save_state(struct stl_pipeline *pipeline, char *json, size_t capacity,
                            stl_error *err);
stl_error stl_pipeline_first_bad_image(struct stl_pipeline *pipeline);
struct stl_totals stl_pipeline_totals(struct stl_pipeline *pipeline);

/* Makes a move at once and returns 0, if no thread runs or the batches on their way stay right.
 * Otherwise it tells the threads to stop and returns 1: end them, then call stl_pipeline_rewind. */
int stl_pipeline_move(struct stl_pipeline *pipeline, const struct stl_move *move, bool started,
                      struct stl_warnings *warnings, stl_error *err);

/* Tells both threads to end. */
void stl_pipeline_stop(struct stl_pipeline *pipeline);

/* These two need both threads ended and their streams finished. The first gives the ready batches
 * back to the pool. The second completes a move, so that new threads can start. */
void stl_pipeline_drop_batches(struct stl_pipeline *pipeline);
void stl_pipeline_rewind(struct stl_pipeline *pipeline);

#endif
