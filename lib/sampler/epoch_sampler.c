/* The sampler that goes through the epochs of a schedule, and can save and load its place. */
#include <stdlib.h>

#include "base/math.h"
#include "sampler/sampler.h"

/* How the consumer came to its place. A state that was saved at an epoch's end normally goes on
 * with the next epoch. But a loop such as `for epoch in range(saved_epoch, n)` first names the
 * saved epoch, and must then find it empty. */
enum arrival {
    BY_ITERATING,
    BY_LOADING,
    BY_LOADING_AND_NAMING /* a state was loaded, and then its epoch was set */
};

struct place {
    struct stl_cursor cursor;
    enum arrival arrival;
    bool lacks_shards; /* loaded from a state without a digest of shards, so saved without one */
};

struct epoch_sampler {
    struct stl_sampler sampler;
    struct stl_schedule schedule;
    struct stl_shard_digest shards;
    struct stl_cuts *cuts;
    bool repeat;

    struct stl_cursor reader_cursor; /* at the batch that the reader gets next */
    struct stl_order reader_order;   /* of the batch that it got last; `lanes` is 0 before that */

    struct place consumer;
    bool took_batch;   /* since the last move */
    bool end_reported; /* and no batch was taken since */

    /* Where the prepared move leads. A loaded state may bring another seed and block sizes. */
    struct place target;
    struct stl_recipe target_recipe;
};

static struct epoch_sampler *self_of(struct stl_sampler *sampler)
{
    return (struct epoch_sampler *)sampler;
}

static bool next_batch(struct stl_sampler *sampler, struct stl_upcoming_batch *batch)
{
    struct epoch_sampler *self = self_of(sampler);
    if (!sampler->batches_per_epoch)
        return false;
    const struct stl_schedule *schedule = &self->schedule;
    struct stl_cursor cursor = stl_schedule_skip_finished_epoch(schedule, self->reader_cursor);
    if (!self->reader_order.lanes || self->reader_order.epoch != cursor.epoch)
        stl_order_init(&self->reader_order, &schedule->recipe, cursor);
    *batch = (struct stl_upcoming_batch){
        cursor.epoch, stl_schedule_batch(schedule, cursor.position), cursor.epoch};
    cursor.position = stl_schedule_advance(schedule, cursor.position);
    self->reader_cursor = cursor;
    return true;
}

static void write_ids(struct stl_sampler *sampler, struct stl_positions positions, uint64_t *ids)
{
    stl_order_ids(&self_of(sampler)->reader_order, positions, ids);
}

/* An end is reported once, and the next call goes on with the next epoch, which the caches may then
 * read. A rank that has no batch in any epoch is always at an end. */
static bool is_at_end(struct stl_sampler *sampler)
{
    const struct epoch_sampler *self = self_of(sampler);
    sampler->wants_more_epochs |= self->end_reported;
    if (self->repeat || (self->end_reported && sampler->batches_per_epoch))
        return false;
    return !stl_schedule_batch(&self->schedule, self->consumer.cursor.position).count;
}

static void pass_end(struct stl_sampler *sampler)
{
    struct epoch_sampler *self = self_of(sampler);
    uint64_t *position = &self->consumer.cursor.position;
    /* Step over a last batch that only other ranks had, so that all ranks save the same state. */
    if (!stl_schedule_epoch_over(&self->schedule, *position))
        *position = stl_schedule_advance(&self->schedule, *position);
    self->end_reported = true;
}

static void pass_batch(struct stl_sampler *sampler)
{
    struct epoch_sampler *self = self_of(sampler);
    struct stl_cursor cursor =
        stl_schedule_skip_finished_epoch(&self->schedule, self->consumer.cursor);
    cursor.position = stl_schedule_advance(&self->schedule, cursor.position);
    self->consumer = (struct place){.cursor = cursor};
    self->took_batch = true;
    self->end_reported = false;
    sampler->wants_more_epochs |= cursor.epoch != sampler->epoch;
    sampler->epoch = cursor.epoch;
}

static struct place start_of_epoch(const struct epoch_sampler *self, uint64_t epoch)
{
    return (struct place){.cursor = stl_schedule_epoch_start(&self->schedule, epoch)};
}

/* A new pass over the loader starts the next epoch if the present one was begun or is used up. */
static struct place place_for_new_pass(const struct epoch_sampler *self)
{
    const struct stl_cursor cursor = self->consumer.cursor;
    const bool used_up = (self->consumer.arrival == BY_LOADING || self->end_reported) &&
                         cursor.position &&
                         stl_schedule_epoch_over(&self->schedule, cursor.position);
    return self->took_batch || used_up ? start_of_epoch(self, cursor.epoch + 1) : self->consumer;
}

/* Naming the epoch of a state that was just loaded keeps the state's position. */
static struct place place_for_named_epoch(const struct epoch_sampler *self, uint64_t epoch)
{
    if (self->consumer.arrival != BY_ITERATING && epoch == self->consumer.cursor.epoch)
        return (struct place){self->consumer.cursor, BY_LOADING_AND_NAMING,
                              self->consumer.lacks_shards};
    return start_of_epoch(self, epoch);
}

static struct stl_state consumer_state(const struct epoch_sampler *self)
{
    return (struct stl_state){self->schedule, self->consumer.cursor, self->shards,
                              self->consumer.lacks_shards, self->cuts};
}

static int target_saved_state(struct epoch_sampler *self, const char *json,
                              struct stl_warnings *warnings, stl_error *err)
{
    struct stl_state state = consumer_state(self);
    int rc = stl_state_read(&state, json, warnings, err);
    /* An epoch that has not begun is shared out among the ranks that there are now. */
    if (!state.cursor.position)
        state.cursor = stl_schedule_epoch_start(&self->schedule, state.cursor.epoch);
    self->target = (struct place){state.cursor, BY_LOADING, state.lacks_shards};
    self->target_recipe = state.schedule.recipe;
    return rc;
}

/* Whether the same batches follow the consumer's place and the prepared move's. */
static bool prefetch_is_still_valid(const struct epoch_sampler *self)
{
    const struct stl_schedule *schedule = &self->schedule;
    const struct stl_recipe *recipe = &schedule->recipe, *target = &self->target_recipe;
    const struct stl_cursor now = stl_schedule_skip_finished_epoch(schedule, self->consumer.cursor);
    const struct stl_cursor then = stl_schedule_skip_finished_epoch(schedule, self->target.cursor);
    return recipe->seed == target->seed && recipe->block_rows == target->block_rows &&
           recipe->window_rows == target->window_rows && recipe->cuts == target->cuts &&
           now.epoch == then.epoch && now.position == then.position && now.lanes == then.lanes &&
           now.lane_batch == then.lane_batch;
}

static int prepare_move(struct stl_sampler *sampler, const struct stl_move *move,
                        struct stl_warnings *warnings, stl_error *err)
{
    struct epoch_sampler *self = self_of(sampler);
    int rc = 0;
    self->target_recipe = self->schedule.recipe;
    if (move->kind == STL_MOVE_BEGIN_EPOCH)
        self->target = place_for_new_pass(self);
    else if (move->kind == STL_MOVE_SET_EPOCH)
        self->target = place_for_named_epoch(self, move->epoch);
    else
        rc = target_saved_state(self, move->state, warnings, err);
    return rc < 0 ? rc : prefetch_is_still_valid(self);
}

static void rewind_to_consumer(struct epoch_sampler *self)
{
    self->reader_cursor = self->consumer.cursor;
    if (self->sampler.batches_per_epoch)
        self->reader_cursor =
            stl_schedule_skip_finished_epoch(&self->schedule, self->reader_cursor);
    self->sampler.reader_start = self->reader_cursor;
    self->reader_order.lanes = 0;
}

static void commit_move(struct stl_sampler *sampler, bool rewind_reader)
{
    struct epoch_sampler *self = self_of(sampler);
    const uint64_t epoch = self->target.cursor.epoch;
    sampler->wants_more_epochs |= self->took_batch && epoch == sampler->epoch + 1;
    sampler->epoch = epoch;
    self->consumer = self->target;
    self->took_batch = self->end_reported = false;
    if (rewind_reader) {
        self->schedule.recipe = self->target_recipe;
        rewind_to_consumer(self);
    }
}

static int save(struct stl_sampler *sampler, char *json, size_t capacity, stl_error *err)
{
    const struct stl_state state = consumer_state(self_of(sampler));
    return stl_state_write(&state, json, capacity, err);
}

static void destroy(struct stl_sampler *sampler)
{
    free(sampler);
}

int stl_epoch_sampler_create(struct stl_sampler **out, const struct stl_schedule *schedule,
                             bool repeat, const struct stl_shard_digest *shards, stl_error *err)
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
    struct epoch_sampler *self = calloc(1, sizeof *self);
    if (!self)
        return stl_fail_memory(err);
    self->sampler = (struct stl_sampler){
        .ops = &ops,
        .schedule = &self->schedule,
        .batches_per_epoch = stl_div_up(stl_schedule_rows_left(schedule, 0), schedule->batch_size),
        .wants_more_epochs = repeat,
    };
    self->schedule = *schedule;
    self->shards = *shards;
    self->cuts = schedule->recipe.cuts;
    self->repeat = repeat;
    self->consumer = start_of_epoch(self, 0);
    rewind_to_consumer(self);
    *out = &self->sampler;
    return 0;
}
