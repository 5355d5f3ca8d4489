/* The sampler whose batches of ids come from the caller, through stl_loader_submit. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "sampler/sampler.h"

struct queue {
    struct stl_submission *first;
    struct stl_submission *last;
};

struct submitted_sampler {
    struct stl_sampler sampler;
    struct stl_submission *current; /* the batch that the reader got last */

    uint64_t batches_taken; /* by the consumer, since the reader was last rewound */
    bool took_batch;        /* since the last move */
    uint64_t target_epoch;  /* of the prepared move; epochs are only counted, for the statistics */

    pthread_mutex_t lock; /* guards the rest; no other lock is taken under it */
    struct queue batches; /* that the reader has not got yet */
    struct queue ends;    /* entries without ids, whose `count` is the batches before the end */
    uint64_t batches_submitted;
};

static struct submitted_sampler *self_of(struct stl_sampler *sampler)
{
    return (struct submitted_sampler *)sampler;
}

static void push(struct queue *queue, struct stl_submission *entry)
{
    entry->next = NULL;
    if (queue->first)
        queue->last->next = entry;
    else
        queue->first = entry;
    queue->last = entry;
}

static struct stl_submission *pop(struct queue *queue)
{
    struct stl_submission *first = queue->first;
    if (first)
        queue->first = first->next;
    return first;
}

void stl_submit_batch(struct stl_sampler *sampler, struct stl_submission *batch)
{
    struct submitted_sampler *self = self_of(sampler);
    pthread_mutex_lock(&self->lock);
    push(&self->batches, batch);
    self->batches_submitted++;
    pthread_mutex_unlock(&self->lock);
}

int stl_submit_end(struct stl_sampler *sampler, stl_error *err)
{
    struct submitted_sampler *self = self_of(sampler);
    struct stl_submission *end = malloc(sizeof *end);
    if (!end)
        return stl_fail_memory(err);
    pthread_mutex_lock(&self->lock);
    end->count = self->batches_submitted;
    push(&self->ends, end);
    pthread_mutex_unlock(&self->lock);
    return 0;
}

/* A batch's positions are simply the indices of its ids. */
static bool next_batch(struct stl_sampler *sampler, struct stl_upcoming_batch *batch)
{
    struct submitted_sampler *self = self_of(sampler);
    free(self->current);
    pthread_mutex_lock(&self->lock);
    self->current = pop(&self->batches);
    pthread_mutex_unlock(&self->lock);
    if (self->current)
        *batch =
            (struct stl_upcoming_batch){0, {0, 1, self->current->count}, self->current->random_key};
    return self->current != NULL;
}

static void write_ids(struct stl_sampler *sampler, struct stl_positions positions, uint64_t *ids)
{
    memcpy(ids, self_of(sampler)->current->ids + positions.first, positions.count * sizeof *ids);
}

static bool is_at_end(struct stl_sampler *sampler)
{
    struct submitted_sampler *self = self_of(sampler);
    pthread_mutex_lock(&self->lock);
    const bool at_end = self->ends.first && self->ends.first->count == self->batches_taken;
    pthread_mutex_unlock(&self->lock);
    return at_end;
}

static void pass_end(struct stl_sampler *sampler)
{
    struct submitted_sampler *self = self_of(sampler);
    pthread_mutex_lock(&self->lock);
    free(pop(&self->ends));
    pthread_mutex_unlock(&self->lock);
}

static void pass_batch(struct stl_sampler *sampler)
{
    self_of(sampler)->batches_taken++;
    self_of(sampler)->took_batch = true;
}

static int refuse_state(stl_error *err)
{
    return stl_fail_value(err, "a loader whose ids come from the caller has no state");
}

/* Every move discards what is waiting, so the reader can only go on if nothing is. */
static int prepare_move(struct stl_sampler *sampler, const struct stl_move *move,
                        struct stl_warnings *warnings, stl_error *err)
{
    struct submitted_sampler *self = self_of(sampler);
    (void)warnings;
    if (move->kind == STL_MOVE_LOAD_STATE)
        return refuse_state(err);
    self->target_epoch =
        move->kind == STL_MOVE_SET_EPOCH ? move->epoch : sampler->epoch + self->took_batch;
    pthread_mutex_lock(&self->lock);
    const bool nothing_waits = self->batches_taken == self->batches_submitted && !self->ends.first;
    pthread_mutex_unlock(&self->lock);
    return nothing_waits;
}

static void discard_submissions(struct submitted_sampler *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->batches.first)
        free(pop(&self->batches));
    while (self->ends.first)
        free(pop(&self->ends));
    self->batches_submitted = self->batches_taken = 0;
    pthread_mutex_unlock(&self->lock);
    free(self->current);
    self->current = NULL;
}

static void commit_move(struct stl_sampler *sampler, bool rewind_reader)
{
    struct submitted_sampler *self = self_of(sampler);
    sampler->epoch = self->target_epoch;
    self->took_batch = false;
    if (rewind_reader)
        discard_submissions(self);
}

// NOLINTNEXTLINE(*non-const-parameter): the table of calls fixes the type
static int save(struct stl_sampler *sampler, char *json, size_t capacity, stl_error *err)
{
    (void)sampler, (void)json, (void)capacity;
    return refuse_state(err);
}

static void destroy(struct stl_sampler *sampler)
{
    discard_submissions(self_of(sampler));
    pthread_mutex_destroy(&self_of(sampler)->lock);
    free(sampler);
}

int stl_submitted_sampler_create(struct stl_sampler **out, stl_error *err)
{
    static const struct stl_sampler_ops ops = {
        .next_batch = next_batch,
        .ids = write_ids,
        .is_at_end = is_at_end,
        .pass_end = pass_end,
        .pass_batch = pass_batch,
        .prepare_move = prepare_move,
        .commit_move = commit_move,
        .save = save,
        .destroy = destroy,
    };
    struct submitted_sampler *self = calloc(1, sizeof *self);
    if (!self)
        return stl_fail_memory(err);
    self->sampler.ops = &ops;
    pthread_mutex_init(&self->lock, NULL);
    *out = &self->sampler;
    return 0;
}
