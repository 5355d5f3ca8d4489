/* Fuzzes the loading of a loader's saved state.
 *
 * A state must be refused, or lead to row ids that exist. Saved once more and loaded elsewhere, it
 * must lead to the same ids. */
#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "sampler/sampler.h"
#include "target.h"

#define ROWS 100 /* as in the seeds */
#define BATCH_ROWS 8
#define BATCHES 16 /* enough to cross into the next epoch */

enum { CHOICE_TWO_RANKS = 0x01, CHOICE_DROP_LAST = 0x02 };

struct batches {
    uint64_t ids[BATCHES][BATCH_ROWS];
};

/* Returns a sampler that stands where the state says, or NULL if the state is refused. */
static struct stl_sampler *resume(const struct stl_schedule *schedule, const char *json)
{
    const struct stl_shard_digest shards = {.count = 1};
    const struct stl_move move = {.kind = STL_MOVE_LOAD_STATE, .state = json};
    struct stl_warnings warnings = {0};
    struct stl_sampler *sampler;
    stl_error err;
    require(stl_epoch_sampler_create(&sampler, schedule, true, &shards, &err) == 0, "a sampler");
    const int rc = sampler->ops->prepare_move(sampler, &move, &warnings, &err);
    stl_warnings_clear(&warnings);
    if (rc < 0) {
        require(err.kind == STL_ERROR_VALUE, "an error that blames the state");
        check_message(err.message);
        sampler->ops->destroy(sampler);
        return NULL;
    }
    sampler->ops->commit_move(sampler, true);
    return sampler;
}

/* Takes the sampler's next batches, and destroys it. */
static struct batches drain(struct stl_sampler *sampler)
{
    struct batches batches = {0};
    for (size_t i = 0; i < BATCHES; i++) {
        struct stl_upcoming_batch batch;
        require(sampler->ops->next_batch(sampler, &batch), "another batch");
        require(batch.positions.count <= BATCH_ROWS, "no more rows than the batch size");
        sampler->ops->ids(sampler, batch.positions, batches.ids[i]);
        for (size_t row = 0; row < batch.positions.count; row++)
            require(batches.ids[i][row] < ROWS, "the id of a row that exists");
    }
    sampler->ops->destroy(sampler);
    return batches;
}

static void try_order(uint8_t choice, stl_shuffle shuffle, const stl_draws *draws, const char *json)
{
    const bool two_ranks = choice & CHOICE_TWO_RANKS;
    const struct stl_schedule schedule = {
        .recipe =
            {.shuffle = shuffle, .rows = ROWS, .block_rows = 4, .window_rows = 32, .draws = draws},
        .batch_size = BATCH_ROWS,
        .rank = two_ranks,
        .world_size = 1 + two_ranks,
        .drop_last = choice & CHOICE_DROP_LAST,
        .pad = true,
    };
    struct stl_sampler *first = resume(&schedule, json);
    if (!first)
        return;
    char saved[STL_STATE_BYTES];
    stl_error err;
    require(first->ops->save(first, saved, sizeof saved, &err) > 0, "the state to fit its buffer");
    struct stl_sampler *second = resume(&schedule, saved);
    require(second, "a saved state to load");
    const struct batches expected = drain(first), again = drain(second);
    require(!memcmp(&expected, &again, sizeof again), "the same ids after a second resume");
}

void try_state(uint8_t choice, const uint8_t *data, size_t size)
{
    static const stl_shuffle shuffles[] = {STL_SHUFFLE_NONE, STL_SHUFFLE_FULL, STL_SHUFFLE_BLOCK};
    static const uint64_t source_rows[] = {60, 33, 7};
    static const double weights[ROWS] = {5, 1, 2};
    stl_draws *mixture, *weighted;
    stl_error err;
    require(stl_draws_from_mixture(&mixture, source_rows, weights, STL_COUNT_OF(source_rows), 0,
                                   &err) == 0,
            "a mixture");
    require(stl_draws_from_weights(&weighted, weights, ROWS, 0, &err) == 0, "weighted draws");
    char *json = strndup((const char *)data, size);
    for (size_t i = 0; i < STL_COUNT_OF(shuffles); i++) {
        try_order(choice, shuffles[i], NULL, json);
        try_order(choice, shuffles[i], mixture, json);
    }
    try_order(choice, STL_SHUFFLE_FULL, weighted, json);
    free(json);
    stl_draws_destroy(mixture);
    stl_draws_destroy(weighted);
}
