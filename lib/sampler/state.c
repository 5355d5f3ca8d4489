#include "sampler/state.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"

#define STATE_VERSION 1

/* Draws have names of their own, so that a release without draws refuses their states. */
static const char *name_order(const struct stl_recipe *recipe)
{
    static const char *const shuffles[] = {
        [STL_SHUFFLE_NONE] = "none", [STL_SHUFFLE_FULL] = "full", [STL_SHUFFLE_BLOCK] = "block"};
    static const char *const mixtures[] = {[STL_SHUFFLE_NONE] = "mix-none",
                                           [STL_SHUFFLE_FULL] = "mix-full",
                                           [STL_SHUFFLE_BLOCK] = "mix-block"};
    if (!recipe->draws)
        return shuffles[recipe->shuffle];
    return stl_draws_are_mixture(recipe->draws) ? mixtures[recipe->shuffle] : "weights";
}

/* A shard digest is saved as four groups of eight hexadecimal digits. */
#define DIGEST_GROUP 8
#define DIGEST_BYTES (4 * DIGEST_GROUP + 1)

static void spell_digest(const struct stl_shard_digest *shards, char text[DIGEST_BYTES])
{
    snprintf(text, DIGEST_BYTES, "%08" PRIx32 "%08" PRIx32 "%08" PRIx32 "%08" PRIx32, shards->count,
             shards->contents, shards->names, shards->name_set);
}

static void spell_weights(const stl_draws *draws, char text[DIGEST_BYTES])
{
    snprintf(text, DIGEST_BYTES, "%08" PRIx32, draws->digest);
}

static bool has_lane_batch(const struct stl_recipe *recipe)
{
    return recipe->draws && recipe->shuffle == STL_SHUFFLE_BLOCK;
}

/* Writes the members that only a state of draws has. */
static void spell_draws(const struct stl_state *state, char *text, size_t capacity)
{
    const struct stl_recipe *recipe = &state->schedule.recipe;
    char weights[DIGEST_BYTES];
    spell_weights(recipe->draws, weights);
    const size_t length =
        (size_t)snprintf(text, capacity, ", \"epoch_rows\": %" PRIu64 ", \"weights\": \"%s\"",
                         recipe->rows, weights);
    if (has_lane_batch(recipe))
        snprintf(text + length, capacity - length, ", \"lane_batch\": %" PRIu64,
                 state->cursor.lane_batch);
}

int stl_state_write(const struct stl_state *state, char *json, size_t capacity, stl_error *err)
{
    const struct stl_recipe *recipe = &state->schedule.recipe;
    const struct stl_cursor cursor = state->cursor;
    char digest[DIGEST_BYTES], shards[DIGEST_BYTES + 16] = "";
    spell_digest(&state->shards, digest);
    if (!state->lacks_shards)
        snprintf(shards, sizeof shards, ", \"shards\": \"%s\"", digest);
    char blocks[128] = "", cuts[32] = "", draws[160] = "";
    if (recipe->draws)
        spell_draws(state, draws, sizeof draws);
    if (recipe->shuffle == STL_SHUFFLE_BLOCK)
        snprintf(blocks, sizeof blocks,
                 ", \"block_rows\": %" PRIu64 ", \"window_rows\": %" PRIu64 ", \"lanes\": %" PRIu64,
                 recipe->block_rows, recipe->window_rows, cursor.lanes);
    if (recipe->cuts)
        snprintf(cuts, sizeof cuts, ", \"chunks\": %" PRIu32, recipe->cuts->digest);
    /* A seed that a double cannot hold is a string, which no JSON reader rounds. */
    const char *quote = recipe->seed >> 53 ? "\"" : "";
    int length = snprintf(
        json, json ? capacity : 0,
        "{\"version\": %d, \"rows\": %" PRIu64 ", \"shuffle\": \"%s\", "
        "\"seed\": %s%" PRIu64 "%s, \"epoch\": %" PRIu64 ", \"position\": %" PRIu64 "%s%s%s%s}",
        STATE_VERSION, recipe->draws ? recipe->draws->rows : recipe->rows, name_order(recipe),
        quote, recipe->seed, quote, cursor.epoch, cursor.position, blocks, cuts, draws, shards);
    if (!json || (size_t)length >= capacity)
        return stl_fail(err, STL_ERROR_VALUE, ERANGE, "the state needs a buffer of %d bytes",
                        length + 1);
    return length;
}

/* Reads a member that is an integer, or a string of digits, from `least` to `most`. */
static int read_number(const json_t *state, const char *key, uint64_t least, uint64_t most,
                       uint64_t *number, stl_error *err)
{
    const json_t *value = json_object_get(state, key);
    if (!value)
        return stl_fail_value(err, "this is no loader's state: it lacks \"%s\"", key);
    const char *digits = json_string_value(value);
    bool valid = json_is_integer(value) && json_integer_value(value) >= 0;
    *number = (uint64_t)json_integer_value(value);
    if (digits && *digits && !digits[strspn(digits, "0123456789")]) {
        errno = 0;
        *number = strtoull(digits, NULL, 10);
        valid = !errno;
    }
    if (!valid || *number < least || *number > most)
        return stl_fail_value(err,
                              "the state's \"%s\" must be an integer from %" PRIu64 " to %" PRIu64,
                              key, least, most);
    return 0;
}

static int check_version(const json_t *saved, stl_error *err)
{
    uint64_t version;
    int rc = read_number(saved, "version", 1, UINT64_MAX, &version, err);
    if (rc < 0 || version <= STATE_VERSION)
        return rc;
    return stl_fail_value(err,
                          "the state has version %" PRIu64 ", and stloader %s reads up to %d: "
                          "upgrade stloader",
                          version, stl_version(), STATE_VERSION);
}

/* Refuses a state of another kind of order. */
static int check_order(const json_t *saved, const struct stl_recipe *recipe, stl_error *err)
{
    const char *shuffle = json_string_value(json_object_get(saved, "shuffle"));
    if (!shuffle || strcmp(shuffle, name_order(recipe)) != 0)
        return stl_fail_value(err, "the state is of the shuffle %s, and this loader's is \"%s\"",
                              QUOTED(shuffle), name_order(recipe));
    return 0;
}

/* Overwrites the recipe and the cursor with the saved numbers. The saved dataset has `rows` rows.
 */
static int read_numbers(const json_t *saved, struct stl_recipe *recipe, struct stl_cursor *cursor,
                        uint64_t rows, stl_error *err)
{
    int rc = check_order(saved, recipe, err);
    recipe->rows = rows;
    if (rc == 0 && recipe->draws)
        rc = read_number(saved, "epoch_rows", 1, INT64_MAX, &recipe->rows, err);
    const struct {
        const char *key;
        uint64_t least, most;
        uint64_t *number;
    } members[] = {
        {"seed", 0, UINT64_MAX, &recipe->seed},
        {"epoch", 0, INT64_MAX, &cursor->epoch},
        {"position", 0, recipe->rows, &cursor->position},
        {"block_rows", 1, stl_max(rows, 1), &recipe->block_rows},
        {"window_rows", 1, INT64_MAX, &recipe->window_rows},
        {"lanes", 1, UINT32_MAX, &cursor->lanes},
    };
    const size_t count = recipe->shuffle == STL_SHUFFLE_BLOCK ? 6 : 3;
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = read_number(saved, members[i].key, members[i].least, members[i].most,
                         members[i].number, err);
    if (rc == 0 && has_lane_batch(recipe))
        rc = read_number(saved, "lane_batch", 1, INT64_MAX / 2 / cursor->lanes, &cursor->lane_batch,
                         err);
    return rc;
}

static bool is_mid_epoch(const struct stl_state *state)
{
    return state->cursor.position &&
           !stl_schedule_epoch_over(&state->schedule, state->cursor.position);
}

/* `what` is "a dataset" or "an epoch". */
static int refuse_length(const char *what, uint64_t saved_rows, uint64_t rows, stl_error *err)
{
    return stl_fail_value(err,
                          "the state is of %s of %" PRIu64 " rows, and this one has %" PRIu64
                          ": only a state from the end of an epoch fits another length, so call "
                          "set_epoch instead",
                          what, saved_rows, rows);
}

/* Loads a state in which `what`, the dataset or the epoch, has another number of rows. That works
 * only if the state was saved between two epochs. */
static int adapt_to_new_length(struct stl_state *state, const struct stl_state *saved,
                               const char *what, uint64_t saved_rows, uint64_t rows,
                               struct stl_warnings *warnings, stl_error *err)
{
    if (is_mid_epoch(saved) || (!saved->cursor.epoch && !saved->cursor.position))
        return refuse_length(what, saved_rows, rows, err);
    const bool finished = saved->cursor.position != 0;
    state->schedule.recipe.seed = saved->schedule.recipe.seed;
    state->cursor = stl_schedule_epoch_start(&state->schedule, saved->cursor.epoch);
    state->cursor.position = finished ? state->schedule.recipe.rows : 0;
    const uint64_t next_epoch = saved->cursor.epoch + finished;
    return stl_warn(warnings, err,
                    "the state is of %s of %" PRIu64 " rows, and this one has %" PRIu64
                    ", so from epoch %" PRIu64
                    " on the batches differ from the saved run's: if that is "
                    "meant, call set_epoch(%" PRIu64 ") instead of loading the state",
                    what, saved_rows, rows, next_epoch, next_epoch);
}

/* Warns if the state was saved with other weights. That is harmless where an epoch of weighted
 * draws begins, but a mixture's passes go on across epochs. */
static int warn_of_other_weights(const struct stl_state *state, const char *saved,
                                 struct stl_warnings *warnings, stl_error *err)
{
    const stl_draws *draws = state->schedule.recipe.draws;
    if (!draws || !saved || !(stl_draws_are_mixture(draws) || is_mid_epoch(state)))
        return 0;
    char ours[DIGEST_BYTES];
    spell_weights(draws, ours);
    if (strcmp(saved, ours) == 0)
        return 0;
    return stl_warn(
        warnings, err,
        "the state was saved with other weights%s: give the same as before, or remove "
        "\"weights\" from the state if the change is meant",
        stl_draws_are_mixture(draws)
            ? " or sources, so each source goes on from another place, which repeats or "
              "skips some of its rows"
            : ", so other rows will follow than in the saved run");
}

/* Whether the saved digest is of other shards, or of the same in another order. A state without a
 * digest passes. So does one with another number of shards, since the same rows may be cut into
 * other files, and since fields may be added. */
static bool shards_differ(const char *saved, const struct stl_shard_digest *shards)
{
    char ours[DIGEST_BYTES];
    spell_digest(shards, ours);
    if (!saved || strlen(saved) != strlen(ours))
        return false;
    enum { COUNT, CONTENTS, NAMES, NAME_SET, GROUPS };
    bool same[GROUPS];
    for (size_t i = 0; i < GROUPS; i++)
        same[i] = !memcmp(saved + i * DIGEST_GROUP, ours + i * DIGEST_GROUP, DIGEST_GROUP);
    return same[COUNT] && (!same[CONTENTS] || (same[NAME_SET] && !same[NAMES]));
}

/* Takes the loader's cuts if the state was saved with any. Other cuts give another order, which
 * matters only within an epoch, or for a mixture's passes. */
static int read_cuts(struct stl_state *saved, const json_t *object, stl_error *err)
{
    struct stl_recipe *recipe = &saved->schedule.recipe;
    recipe->cuts = NULL;
    if (recipe->shuffle != STL_SHUFFLE_BLOCK || !json_object_get(object, "chunks"))
        return 0;
    uint64_t digest;
    const int rc = read_number(object, "chunks", 0, UINT32_MAX, &digest, err);
    recipe->cuts = saved->cuts;
    if (rc < 0 || (recipe->cuts && recipe->cuts->digest == digest) ||
        !(is_mid_epoch(saved) || recipe->draws))
        return rc;
    return stl_fail_value(err,
                          "the state's blocks follow the chunks of the data that it was saved on, "
                          "and this data has other chunks: open the same files and fields, or call "
                          "set_epoch instead");
}

static int read_object(struct stl_state *state, const json_t *object, struct stl_warnings *warnings,
                       stl_error *err)
{
    struct stl_state saved = *state;
    const struct stl_recipe *recipe = &state->schedule.recipe;
    const uint64_t rows = recipe->draws ? recipe->draws->rows : recipe->rows;
    uint64_t saved_rows;
    int rc = check_version(object, err);
    if (rc < 0 || (rc = read_number(object, "rows", 0, INT64_MAX, &saved_rows, err)) < 0)
        return rc;
    rc = read_numbers(object, &saved.schedule.recipe, &saved.cursor, saved_rows, err);
    if (saved_rows != rows)
        return rc < 0 ? refuse_length("a dataset", saved_rows, rows, err)
                      : adapt_to_new_length(state, &saved, "a dataset", saved_rows, rows, warnings,
                                            err);
    if (rc == 0 && saved.schedule.recipe.rows != recipe->rows)
        return adapt_to_new_length(state, &saved, "an epoch", saved.schedule.recipe.rows,
                                   recipe->rows, warnings, err);
    if (rc == 0)
        rc = read_cuts(&saved, object, err);
    const char *weights = json_string_value(json_object_get(object, "weights"));
    if (rc < 0 || (rc = warn_of_other_weights(&saved, weights, warnings, err)) < 0)
        return rc;
    const char *shards = json_string_value(json_object_get(object, "shards"));
    *state = saved;
    state->lacks_shards = !shards;
    if (!is_mid_epoch(state) || !shards_differ(shards, &state->shards))
        return 0;
    return stl_warn(
        warnings, err,
        "the state was saved on other files or rows, or on these in another order, so the rest "
        "of epoch %" PRIu64 " will repeat some rows and miss others: open the files as "
        "before, or remove \"shards\" from the state if the change is meant",
        state->cursor.epoch);
}

int stl_state_read(struct stl_state *state, const char *json, struct stl_warnings *warnings,
                   stl_error *err)
{
    json_error_t problem;
    json_t *object = json_loads(json ? json : "", JSON_REJECT_DUPLICATES, &problem);
    if (!object)
        return stl_fail_value(err, "the state is not valid JSON: %s", QUOTED(problem.text));
    int rc = read_object(state, object, warnings, err);
    json_decref(object);
    return rc;
}
