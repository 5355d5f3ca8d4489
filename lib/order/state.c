#include "order/state.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define STATE_VERSION 1

static const char *const shuffle_names[] = {
    [STL_SHUFFLE_NONE] = "none", [STL_SHUFFLE_FULL] = "full", [STL_SHUFFLE_BLOCK] = "block"};

int stl_state_write(const struct stl_recipe *recipe, struct stl_cursor cursor, char *json,
                    size_t capacity, stl_error *err)
{
    char blocks[128] = "";
    if (recipe->shuffle == STL_SHUFFLE_BLOCK)
        snprintf(blocks, sizeof blocks,
                 ", \"block_rows\": %" PRIu64 ", \"window_rows\": %" PRIu64 ", \"lanes\": %" PRIu64,
                 recipe->block_rows, recipe->window_rows, cursor.lanes);
    /* A seed that a double cannot hold is a string, which no JSON reader rounds. */
    const char *quote = recipe->seed >> 53 ? "\"" : "";
    int length =
        snprintf(json, json ? capacity : 0,
                 "{\"version\": %d, \"rows\": %" PRIu64 ", \"shuffle\": \"%s\", "
                 "\"seed\": %s%" PRIu64 "%s, \"epoch\": %" PRIu64 ", \"position\": %" PRIu64 "%s}",
                 STATE_VERSION, recipe->rows, shuffle_names[recipe->shuffle], quote, recipe->seed,
                 quote, cursor.epoch, cursor.position, blocks);
    if (!json || (size_t)length >= capacity)
        return stl_fail(err, STL_ERROR_VALUE, ERANGE, "the state needs a buffer of %d bytes",
                        length + 1);
    return length;
}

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

static int check_dataset(const json_t *state, const struct stl_recipe *recipe, stl_error *err)
{
    uint64_t version, rows;
    int rc = read_number(state, "version", 1, UINT64_MAX, &version, err);
    if (rc == 0 && version > STATE_VERSION)
        return stl_fail_value(err,
                              "the state has version %" PRIu64 ", and stloader %s reads up to %d: "
                              "upgrade stloader",
                              version, stl_version(), STATE_VERSION);
    if (rc < 0 || (rc = read_number(state, "rows", 0, INT64_MAX, &rows, err)) < 0)
        return rc;
    if (rows != recipe->rows)
        return stl_fail_value(
            err, "the state is of a dataset of %" PRIu64 " rows, and this one has %" PRIu64, rows,
            recipe->rows);
    const char *shuffle = json_string_value(json_object_get(state, "shuffle"));
    if (!shuffle || strcmp(shuffle, shuffle_names[recipe->shuffle]) != 0)
        return stl_fail_value(err, "the state is of the shuffle %s, and this loader's is \"%s\"",
                              QUOTED(shuffle), shuffle_names[recipe->shuffle]);
    return 0;
}

static int read_members(const json_t *state, struct stl_recipe *recipe, struct stl_cursor *cursor,
                        stl_error *err)
{
    const struct {
        const char *key;
        uint64_t least, most;
        uint64_t *number;
    } members[] = {
        {"seed", 0, UINT64_MAX, &recipe->seed},
        {"epoch", 0, INT64_MAX, &cursor->epoch},
        {"position", 0, recipe->rows, &cursor->position},
        {"block_rows", 1, recipe->rows ? recipe->rows : 1, &recipe->block_rows},
        {"window_rows", 1, INT64_MAX, &recipe->window_rows},
        {"lanes", 1, UINT32_MAX, &cursor->lanes},
    };
    const size_t count = recipe->shuffle == STL_SHUFFLE_BLOCK ? 6 : 3;
    int rc = check_dataset(state, recipe, err);
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = read_number(state, members[i].key, members[i].least, members[i].most,
                         members[i].number, err);
    return rc;
}

int stl_state_read(const char *json, struct stl_recipe *recipe, struct stl_cursor *cursor,
                   stl_error *err)
{
    json_error_t problem;
    json_t *state = json_loads(json ? json : "", JSON_REJECT_DUPLICATES, &problem);
    if (!state)
        return stl_fail_value(err, "the state is not valid JSON: %s", QUOTED(problem.text));
    int rc = read_members(state, recipe, cursor, err);
    json_decref(state);
    return rc;
}
