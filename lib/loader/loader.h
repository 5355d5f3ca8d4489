/* A loader: what it was asked for, its two threads, and what they hand each other.
 *
 * The reader thread cuts batches into parts, plans their reads and keeps the disk busy. The gather
 * thread takes the parts whose rows have arrived and launches their kernel. Moving to another place
 * ends both threads and starts new ones, so neither ever sees the schedule change. */
#ifndef STL_LOADER_LOADER_H
#define STL_LOADER_LOADER_H

#include "batch/pool.h"
#include "gather/program.h"
#include "staging/budget.h"
#include "staging/ring.h"

#define STL_PARTS 512
#define STL_STREAMS 2

/* Some rows of one batch. A part is the reader's, but for the time between being staged and being
 * launched, when it is the gather thread's. */
struct stl_part {
    struct stl_job job;
    struct stl_place place;
    uint64_t batch_rows;
    uint64_t first_row;
    uint64_t rows;
    uint64_t *ids;       /* in the ring, if the batch carries them */
    uint64_t *addresses; /* in the ring: each track's units, one track after the other */
    uint64_t ring_mark;

    /* Of the first part of a launch. */
    uint64_t launched_parts;
    void *gathered; /* an event */
    void *begun;    /* an event, and the host's times around the launch, for the trace */
    uint64_t launch_ns[2];
};

/* One batch of the caller's ids, or the end of an epoch of them. */
struct stl_submission {
    struct stl_submission *next;
    uint64_t count; /* of an end: the batches before it */
    uint64_t ids[];
};

struct stl_submissions {
    struct stl_submission *first;
    struct stl_submission *last;
};

/* How the cursor came to be where it is. Naming a loaded state's epoch keeps the loader in it, even
 * if it is used up. */
enum stl_arrival { STL_WALKED, STL_LOADED, STL_LOADED_AND_NAMED };

/* The reader thread's. */
struct stl_reader {
    struct stl_queue queue;
    struct stl_ring ring;
    struct stl_store **stores; /* of each track, or NULL */
    uint64_t *ids;
    struct stl_extent *extents;

    struct stl_cursor cursor; /* of the batch being planned */
    struct stl_order order;
    struct stl_submission *submission;
    struct stl_span rest; /* of that batch; for the caller's ids, indices into them */
    uint64_t batch_rows;
    bool in_batch;
    uint64_t batches; /* wholly planned */
    uint64_t epoch_batches;
    struct stl_progress progress;

    uint64_t planned; /* parts */
    uint64_t staged;
    uint64_t retired;
    void *trace_origin; /* an event, and when it happened */
    uint64_t trace_origin_ns;
};

struct stl_loader {
    /* Constant once made. */
    pid_t process;
    stl_loader_options options; /* with the defaults filled in */
    size_t field_count;
    stl_array **fields;
    struct stl_field_layout *layouts;
    size_t track_count;
    struct stl_track *tracks;
    uint64_t row_bytes; /* of all fields in a batch */
    uint64_t row_units; /* of all tracks */
    uint64_t batches;   /* in an epoch */

    /* Held while starting and moving. It owns the following, which are constant to everyone else
     * while `started` is set; `schedule` changes only with `lock` held too and the threads ended.
     */
    pthread_mutex_t control;
    atomic_bool started;
    struct stl_schedule schedule;
    struct stl_files files;
    struct stl_device *device;
    struct stl_budget budget;
    struct stl_share *shares;
    stl_loader_stats choices; /* the members that say how it reads */
    char io_reason[1024];
    struct stl_compiled *programs; /* of each field, then of the ids */
    void *streams[STL_STREAMS];
    struct stl_pool *pool;
    pthread_t threads[2];
    size_t thread_count;

    struct stl_reader reader;
    struct stl_part parts[STL_PARTS];
    struct stl_batch_list filling; /* the gather thread's */

    pthread_mutex_t lock; /* owns the rest */
    pthread_cond_t for_reader;
    pthread_cond_t for_gatherer;
    pthread_cond_t for_consumer;

    bool stopping;
    stl_error failure;
    uint64_t news; /* counts changes that the reader may act on */
    uint64_t staged;
    uint64_t launched;
    struct stl_batch_list ready;
    struct stl_submissions submitted;
    struct stl_submissions ends;
    uint64_t submitted_count;
    uint64_t handed; /* batches since the threads started */

    struct stl_cursor cursor; /* after the batches handed out */
    bool yielded;             /* a batch was handed out since the last move */
    enum stl_arrival arrival;
    bool end_reported;
    bool more_epochs;
    stl_loader_stats totals; /* the members that count */
};

static inline struct stl_part *stl_part_at(stl_loader *loader, uint64_t number)
{
    return &loader->parts[number % STL_PARTS];
}

/* options.c: checks the arguments, and fills in what is constant. */
int stl_loader_describe(stl_loader *loader, stl_array *const *fields, size_t count,
                        const stl_loader_options *options, stl_error *err);

/* setup.c: refuses a budget that cannot work, before anything is known of the device or the files;
 * takes everything that the threads need; gives it back. */
int stl_loader_check_budget(stl_loader *loader, stl_error *err);
int stl_loader_set_up(stl_loader *loader, stl_error *err);
void stl_loader_tear_down(stl_loader *loader);

/* io_choice.c: picks the engine and each file's mode, and later says what was chosen and why. */
struct stl_io_choice {
    bool cached;
    stl_error uring_refusal;
    const struct stl_source *direct_refusal;
};
int stl_loader_choose_io(stl_loader *loader, struct stl_io_choice *choice, stl_error *err);
void stl_loader_explain_io(stl_loader *loader, const struct stl_io_choice *choice);

/* threads.c, with `control` held. The threads start at `cursor`, and a failure to start them
 * becomes the loader's. */
int stl_loader_run(stl_loader *loader, stl_error *err);
void stl_loader_halt(stl_loader *loader);

/* Keeps the first failure for the consumer, and makes the threads end. */
void stl_loader_fail(stl_loader *loader, const stl_error *failure);

/* With `lock` held. */
void stl_loader_tell_reader(stl_loader *loader);

/* With `lock` held. A deep queue of small batches is refilled in bursts, which saves wake-ups. */
bool stl_loader_runs_low(const stl_loader *loader);

/* The threads' work, inside the device. Each returns when the loader stops or fails. */
int stl_reader_work(stl_loader *loader, stl_error *err);
int stl_gatherer_work(stl_loader *loader, stl_error *err);

/* planner.c, for the reader. stl_plan_part returns 0 if no part can be planned yet. */
void stl_planner_reset(stl_loader *loader, struct stl_cursor start);
int stl_plan_part(stl_loader *loader, stl_error *err);

/* submit.c */
struct stl_submission *stl_submissions_pop(struct stl_submissions *list);
void stl_submissions_clear(struct stl_submissions *list);

/* loader.c: refuses NULL and a forked child. */
int stl_loader_check(const stl_loader *loader, stl_error *err);

#endif
