/* A sampler decides which row ids form each batch.
 *
 * It keeps two places. The consumer's place is after the batches that were handed out, and is what
 * a saved state records. The reader thread's place runs ahead of it. */
#ifndef STL_SAMPLER_SAMPLER_H
#define STL_SAMPLER_SAMPLER_H

#include "base/warnings.h"
#include "sampler/schedule.h"
#include "sampler/state.h"

/* A batch that the reader is about to plan. */
struct stl_upcoming_batch {
    uint64_t epoch;
    struct stl_positions positions; /* one for each row, to be given to `ids` */
    uint64_t
        random_key; /* with the seed and a row's position, it decides that row's random crops */
};

enum stl_move_kind {
    STL_MOVE_BEGIN_EPOCH, /* see stl_loader_begin_epoch */
    STL_MOVE_SET_EPOCH,
    STL_MOVE_LOAD_STATE
};

/* A caller's request to change the consumer's place. */
struct stl_move {
    enum stl_move_kind kind;
    uint64_t epoch;    /* for STL_MOVE_SET_EPOCH */
    const char *state; /* for STL_MOVE_LOAD_STATE: JSON */
};

struct stl_sampler;

struct stl_sampler_ops {
    /* The reader thread makes these two calls. next_batch steps to the following batch, and returns
     * false if there is none yet. `ids` writes the ids at some positions of that batch. */
    bool (*next_batch)(struct stl_sampler *, struct stl_upcoming_batch *batch);
    void (*ids)(struct stl_sampler *, struct stl_positions positions, uint64_t *ids);

    /* The consumer makes the other calls, one at a time. These three ask whether it must be told
     * that an epoch has ended, and record that it was told so or was handed a batch. */
    bool (*is_at_end)(struct stl_sampler *);
    void (*pass_end)(struct stl_sampler *);
    void (*pass_batch)(struct stl_sampler *);

    /* Checks a move and remembers where it leads, but moves nothing. Returns 1 if the batches that
     * the reader has begun are still the right ones afterwards, else 0. */
    int (*prepare_move)(struct stl_sampler *, const struct stl_move *move,
                        struct stl_warnings *warnings, stl_error *err);
    /* Makes the prepared move. With `rewind_reader`, which is only allowed while no reader runs,
     * the reader's place becomes the consumer's. */
    void (*commit_move)(struct stl_sampler *, bool rewind_reader);

    /* Writes the consumer's place as JSON, and returns its length. */
    int (*save)(struct stl_sampler *, char *json, size_t capacity, stl_error *err);
    void (*destroy)(struct stl_sampler *);
};

struct stl_sampler {
    const struct stl_sampler_ops *ops;

    /* NULL if the ids come from the caller. Otherwise the reader will ask for exactly the batches
     * of this schedule from `reader_start` on, so a cache can work out the coming ids for itself.
     * Both change only when the reader is rewound. */
    const struct stl_schedule *schedule;
    struct stl_cursor reader_start;
    uint64_t batches_per_epoch; /* of this rank; 0 without a schedule */

    /* These belong to the consumer's place. */
    uint64_t epoch;
    bool wants_more_epochs; /* the consumer has shown that it goes on after an epoch */
};

/* Follows a schedule, epoch after epoch. With `repeat`, it reports no end between them. */
int stl_epoch_sampler_create(struct stl_sampler **out, const struct stl_schedule *schedule,
                             bool repeat, const struct stl_shard_digest *shards, stl_error *err);

/* Gives the batches of ids that the caller submits. */
int stl_submitted_sampler_create(struct stl_sampler **out, stl_error *err);

/* One submitted batch. */
struct stl_submission {
    struct stl_submission *next;
    uint64_t random_key; /* as in stl_upcoming_batch */
    uint64_t count;
    uint64_t ids[];
};

/* Any thread may make these two calls on a submitted sampler. The first takes over a batch that
 * came from malloc. The second queues the end of an epoch. */
void stl_submit_batch(struct stl_sampler *sampler, struct stl_submission *batch);
int stl_submit_end(struct stl_sampler *sampler, stl_error *err);

#endif
