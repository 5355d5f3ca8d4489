/* The public calls that save a loader's place, or move it to another epoch or a saved state. */
#include "base/error.h"
#include "loader/loader.h"

/* Restarts both threads, unless the prefetched batches already follow the new place. */
static int move_loader(stl_loader *loader, struct stl_move move, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&loader->control);
    rc = stl_pipeline_move(&loader->pipeline, &move, loader->started, &loader->warnings, err);
    if (rc == 1) {
        stl_loader_end_threads(loader);
        stl_pipeline_rewind(&loader->pipeline);
        rc = stl_loader_start_threads(loader, err);
    }
    pthread_mutex_unlock(&loader->control);
    return rc;
}

int stl_loader_begin_epoch(stl_loader *loader, stl_error *err)
{
    return move_loader(loader, (struct stl_move){.kind = STL_MOVE_BEGIN_EPOCH}, err);
}

int stl_loader_set_epoch(stl_loader *loader, uint64_t epoch, stl_error *err)
{
    if (epoch > INT64_MAX)
        return stl_fail_value(err, "the epoch %" PRIu64 " is too large", epoch);
    return move_loader(loader, (struct stl_move){.kind = STL_MOVE_SET_EPOCH, .epoch = epoch}, err);
}

int stl_loader_load_state(stl_loader *loader, const char *json, stl_error *err)
{
    return move_loader(loader, (struct stl_move){.kind = STL_MOVE_LOAD_STATE, .state = json}, err);
}

int stl_loader_save_state(stl_loader *loader, char *json, size_t capacity, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    return rc < 0 ? rc : stl_pipeline_save_state(&loader->pipeline, json, capacity, err);
}
