#include "course.h"

#include <stdlib.h>
#include <string.h>

#include "loader/loader.h"

static uint64_t member(const char *state, const char *key)
{
    const char *at = strstr(state, key);
    return at ? strtoull(strchr(at, ':') + 1, NULL, 10) : 1;
}

/* A copy of the loader's cuts, whose own tables belong to its reader thread. Every loader over one
 * sample has the same, so a saved place may keep the copy. */
static struct stl_cuts *copy_cuts(const struct stl_cuts *cuts)
{
    static struct stl_cuts *copy;
    if (copy && copy->digest == cuts->digest && copy->count == cuts->count)
        return copy;
    stl_cuts_destroy(copy);
    TAP_MUST((copy = stl_cuts_create(cuts->count)) ? 0 : -1, NULL);
    for (size_t i = 0; i < cuts->count; i++)
        for (const uint64_t *start = cuts->lists[i].starts;
             start < cuts->lists[i].starts + cuts->lists[i].count; start++)
            TAP_MUST(stl_cut_list_add(&copy->lists[i], start[1] - *start, NULL), NULL);
    TAP_MUST(stl_cuts_finish(copy, NULL), NULL);
    return copy;
}

static void enter_epoch(struct course *course, uint64_t epoch)
{
    course->place = (struct place){course->place.recipe, epoch, 0, course->options.world_size,
                                   course->options.batch_size};
    course->loaded = course->named = false;
}

void course_start(struct course *course, stl_loader *loader, const stl_loader_options *options,
                  uint64_t rows)
{
    char state[STL_STATE_BYTES];
    stl_error err;
    TAP_MUST(stl_loader_save_state(loader, state, sizeof state, &err), &err);
    *course = (struct course){.options = *options};
    course->options.world_size += !options->world_size;
    course->place.recipe =
        (struct stl_recipe){options->shuffle,
                            options->draws ? member(state, "epoch_rows") : rows,
                            options->seed,
                            member(state, "block_rows"),
                            member(state, "window_rows"),
                            options->draws,
                            loader->config.cuts ? copy_cuts(loader->config.cuts) : NULL,
                            loader->config.cuts != NULL};
    enter_epoch(course, 0);
}

/* The rows of the global batch at a position; 0 if the epoch is over. */
static uint64_t global_rows(const struct course *course, uint64_t position)
{
    const uint64_t whole = course->options.batch_size * course->options.world_size;
    const uint64_t left = course->place.recipe.rows - position;
    return left >= whole ? whole : course->options.drop_last ? 0 : left;
}

/* Deals the global batch at `first` out, and keeps this rank's share. `ids` may be NULL. */
static uint64_t deal(const struct course *course, uint64_t first, int64_t *ids)
{
    const struct place *place = &course->place;
    const uint64_t world = course->options.world_size, rows = global_rows(course, first);
    const uint64_t share = (rows + world - 1) / world;
    struct stl_order order;
    stl_order_init(&order, &place->recipe,
                   (struct stl_cursor){place->epoch, 0, place->lanes, place->lane_batch});
    uint64_t count = 0;
    for (uint64_t i = 0; i < (course->options.no_pad ? rows : share * world); i++) {
        const uint64_t owner = place->recipe.shuffle == STL_SHUFFLE_BLOCK && !place->recipe.draws
                                   ? (first + i) % world
                                   : i / share;
        if (owner == course->options.rank && ids)
            stl_order_ids(&order, (struct stl_positions){(first + i) % place->recipe.rows, 1, 1},
                          (uint64_t *)ids + count);
        count += owner == course->options.rank;
    }
    return count;
}

uint64_t course_next(struct course *course, int64_t *ids)
{
    struct place *place = &course->place;
    uint64_t count = deal(course, place->position, ids);
    if (!count && (course->options.repeat || (course->ended && deal(course, 0, NULL)))) {
        enter_epoch(course, place->epoch + 1);
        count = deal(course, 0, ids);
    }
    place->position += global_rows(course, place->position);
    course->ended = !count;
    if (count) {
        course->yielded = true;
        course->loaded = course->named = false;
    }
    return count;
}

void course_begin_epoch(struct course *course)
{
    const uint64_t position = course->place.position;
    const bool used_up = position && !global_rows(course, position);
    if (course->yielded || (used_up && (course->ended || (course->loaded && !course->named))))
        enter_epoch(course, course->place.epoch + 1);
    course->yielded = course->ended = false;
}

void course_set_epoch(struct course *course, uint64_t epoch)
{
    if (course->loaded && epoch == course->place.epoch)
        course->named = true;
    else
        enter_epoch(course, epoch);
    course->yielded = course->ended = false;
}

void course_load(struct course *course, struct place place)
{
    *course = (struct course){.options = course->options, .place = place, .loaded = true};
    if (place.position)
        return;
    course->place.lanes = course->options.world_size;
    course->place.lane_batch = course->options.batch_size;
}

bool course_agrees(const struct course *course, const char *state)
{
    return member(state, "epoch") == course->place.epoch &&
           member(state, "position") == course->place.position;
}
