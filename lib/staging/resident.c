/* The store for a track that fits: it is read once, from start to end, and kept. Until that is
 * done, batches that are wanted soon read the rows that they lack themselves. */
#include <stdlib.h>

#include "base/error.h"
#include "staging/run_set.h"

/* Waiting for this much of the fill is quicker than reading around it. */
#define WORTH_WAITING_BYTES (64 * STL_MIB)

struct resident {
    struct stl_store store;
    struct stl_segment_pool pool;
    struct stl_run_set set;
};

uint64_t stl_resident_bytes(const struct stl_track *track)
{
    return stl_segments_for(track, track->array->shape[0], 1).total_bytes;
}

static void reset(struct stl_store *store, struct stl_cursor start)
{
    struct resident *resident = (struct resident *)store;
    (void)start;
    stl_run_set_rewind(&resident->set, &resident->pool);
}

static int pump(struct stl_store *store, const struct stl_progress *progress, stl_error *err)
{
    struct resident *resident = (struct resident *)store;
    struct stl_run_set *set = &resident->set;
    (void)progress;
    if (store->complete)
        return 0;
    int moved = stl_run_set_collect(set);
    if (!stl_run_set_requested(set) && !store->setting.queue->waiting[STL_AHEAD])
        moved = stl_run_set_request(set, &resident->pool, err);
    store->complete = stl_run_set_ready(set);
    atomic_store(&store->filled, set->ready_bytes);
    if (store->complete)
        atomic_store(&store->wanted, set->ready_bytes);
    return moved < 0 ? moved : moved || store->complete;
}

static uint64_t available(struct stl_store *store, const struct stl_progress *progress,
                          struct stl_span span)
{
    const struct stl_run_set *set = &((struct resident *)store)->set;
    const struct stl_schedule *schedule = store->setting.schedule;
    const struct stl_track *track = store->setting.track;
    if (store->complete)
        return span.count;

    const struct stl_run *last = set->ready_runs ? &set->runs[set->ready_runs - 1] : NULL;
    const uint64_t ready_rows = last ? (last->first + last->count) / track->piece_count : 0;
    uint64_t needed_rows = schedule->recipe.rows;
    if (schedule->batch_size && schedule->recipe.shuffle == STL_SHUFFLE_NONE) {
        if (span.first < ready_rows)
            return stl_min(span.count, ready_rows - span.first);
        needed_rows = stl_min(span.first + 1, needed_rows);
    }
    const uint64_t to_come = stl_track_footprint(track, needed_rows - ready_rows, 1, 0);
    return progress->hurry && to_come > WORTH_WAITING_BYTES ? span.count : 0;
}

static size_t locate(struct stl_store *store, struct stl_place place, const uint64_t *ids,
                     size_t count, uint64_t *addresses)
{
    (void)place;
    return stl_run_set_locate(&((struct resident *)store)->set, store->setting.track, ids, count,
                              addresses);
}

static void destroy(struct stl_store *store)
{
    struct resident *resident = (struct resident *)store;
    stl_run_set_clear(&resident->set, &resident->pool);
    stl_segment_pool_clear(&resident->pool);
    free(resident);
}

int stl_resident_create(struct stl_store **out, const struct stl_store_setting *setting,
                        stl_error *err)
{
    static const struct stl_store_ops ops = {reset, pump, available, locate, destroy};
    struct resident *resident = calloc(1, sizeof *resident);
    struct stl_range *all = malloc(sizeof *all);
    if (!resident || !all) {
        free(resident);
        free(all);
        return stl_fail_memory(err);
    }
    *all = (struct stl_range){0, setting->track->array->shape[0]};
    const struct stl_segment_need need = stl_segments_for(setting->track, all->count, 1);
    resident->store.ops = &ops;
    resident->store.setting = *setting;
    resident->store.wanted = stl_track_footprint(setting->track, all->count, 1, 0);
    /* The need is an upper bound, so no limit is set. */
    resident->pool = (struct stl_segment_pool){
        .store = &resident->store, .segment_bytes = need.segment_bytes, .limit = UINT64_MAX};
    stl_run_set_begin(&resident->set, setting->track, all, 1);
    *out = &resident->store;
    return 0;
}
