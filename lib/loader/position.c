/* Moves a loader: to another epoch, or to a saved state. */
#include "base/error.h"
#include "loader/loader.h"
#include "order/state.h"

struct move {
    struct stl_recipe recipe;
    struct stl_cursor cursor;
    enum stl_arrival arrival;
};

/* Whether the batches on their way are already those that follow the move. */
static bool is_on_course(const stl_loader *loader, const struct move *move)
{
    const struct stl_recipe *recipe = &loader->schedule.recipe;
    if (loader->failure.code)
        return false;
    if (!loader->options.batch_size)
        return loader->handed == loader->submitted_count && !loader->ends.first;
    const struct stl_cursor now = stl_schedule_settle(&loader->schedule, loader->cursor);
    const struct stl_cursor then = stl_schedule_settle(&loader->schedule, move->cursor);
    return recipe->seed == move->recipe.seed && recipe->block_rows == move->recipe.block_rows &&
           recipe->window_rows == move->recipe.window_rows && now.epoch == then.epoch &&
           now.position == then.position && now.lanes == then.lanes;
}

/* Takes both locks, and describes a move to where the loader is. */
static int begin_move(stl_loader *loader, struct move *move, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&loader->control);
    pthread_mutex_lock(&loader->lock);
    *move = (struct move){loader->schedule.recipe, loader->cursor, loader->arrival};
    return 0;
}

/* Makes the move if `rc` is 0, and gives both locks back. */
static int end_move(stl_loader *loader, const struct move *move, int rc, stl_error *err)
{
    const bool restart = rc == 0 && loader->started && !is_on_course(loader, move);
    if (restart) {
        loader->stopping = true;
        pthread_mutex_unlock(&loader->lock);
        stl_loader_halt(loader);
        pthread_mutex_lock(&loader->lock);
    }
    if (rc == 0) {
        if (restart || !loader->started)
            loader->schedule.recipe = move->recipe;
        loader->more_epochs |= loader->yielded && move->cursor.epoch == loader->cursor.epoch + 1;
        loader->cursor = move->cursor;
        loader->arrival = move->arrival;
        loader->yielded = loader->end_reported = false;
        stl_loader_tell_reader(loader);
    }
    pthread_mutex_unlock(&loader->lock);
    if (restart)
        rc = stl_loader_run(loader, err);
    pthread_mutex_lock(&loader->lock);
    pthread_cond_broadcast(&loader->for_consumer);
    pthread_mutex_unlock(&loader->lock);
    pthread_mutex_unlock(&loader->control);
    return rc;
}

int stl_loader_begin_epoch(stl_loader *loader, stl_error *err)
{
    struct move move;
    int rc = begin_move(loader, &move, err);
    if (rc < 0)
        return rc;
    const bool used_up = (loader->arrival == STL_LOADED || loader->end_reported) &&
                         move.cursor.position &&
                         stl_schedule_epoch_over(&loader->schedule, move.cursor.position);
    if (loader->yielded || used_up) {
        move.cursor = stl_schedule_epoch_start(&loader->schedule, move.cursor.epoch + 1);
        move.arrival = STL_WALKED;
    }
    return end_move(loader, &move, 0, err);
}

int stl_loader_set_epoch(stl_loader *loader, uint64_t epoch, stl_error *err)
{
    struct move move;
    int rc = begin_move(loader, &move, err);
    if (rc < 0)
        return rc;
    if (epoch > INT64_MAX)
        rc = stl_fail_value(err, "the epoch %" PRIu64 " is too large", epoch);
    const bool keep = loader->arrival != STL_WALKED && epoch == move.cursor.epoch;
    if (!keep)
        move.cursor = stl_schedule_epoch_start(&loader->schedule, epoch);
    move.arrival = keep ? STL_LOADED_AND_NAMED : STL_WALKED;
    return end_move(loader, &move, rc, err);
}

static int check_has_state(const stl_loader *loader, stl_error *err)
{
    if (loader->options.batch_size)
        return 0;
    return stl_fail_value(err, "a loader whose ids come from the caller has no state");
}

int stl_loader_save_state(stl_loader *loader, char *json, size_t capacity, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0 || (rc = check_has_state(loader, err)) < 0)
        return rc;
    pthread_mutex_lock(&loader->lock);
    rc = stl_state_write(&loader->schedule.recipe, loader->cursor, json, capacity, err);
    pthread_mutex_unlock(&loader->lock);
    return rc;
}

int stl_loader_load_state(stl_loader *loader, const char *json, stl_error *err)
{
    struct move move;
    int rc = begin_move(loader, &move, err);
    if (rc < 0)
        return rc;
    rc = check_has_state(loader, err);
    if (rc == 0)
        rc = stl_state_read(json, &move.recipe, &move.cursor, err);
    /* An epoch that has not begun takes its lanes from the present world. */
    if (!move.cursor.position)
        move.cursor.lanes = loader->schedule.world_size;
    move.arrival = STL_LOADED;
    return end_move(loader, &move, rc, err);
}
