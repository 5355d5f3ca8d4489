/* The cache for a track that fits on the GPU. Once the resident cache after it has every row, this
 * one copies that cache's segments to the GPU, and gives addresses there. */
#include "cache/gpu_copy.h"

#include <stdlib.h>

#include "base/error.h"
#include "cache/run_set.h"

enum state { WAITING_FOR_ROWS, COPYING, FINISHED };

struct gpu_copy {
    struct stl_cache cache;
    enum state state;
    uint8_t *memory; /* on the GPU, as large as the cache's budget */
    void *stream;
    void *copied;         /* an event */
    struct stl_run *runs; /* the resident cache's, with addresses in `memory` */
    struct stl_run_table table;
};

uint64_t stl_gpu_copy_bytes(const struct stl_cache_setting *setting)
{
    const struct stl_segment_need need = stl_segments_for(setting, setting->ids, 1);
    return stl_mul_capped(need.count, need.segment_bytes);
}

const struct stl_run_table *stl_gpu_copy_table(const struct stl_cache *cache)
{
    return cache->has_every_row ? &((const struct gpu_copy *)cache)->table : NULL;
}

/* Gives the runs of a segment, from `first_run` on, the addresses that they have if the segment is
 * copied to `target`. Returns the bytes of the segment that hold them. */
static uint64_t move_runs(struct gpu_copy *copy, const struct stl_run_set *set,
                          const struct stl_segment *segment, size_t first_run, uint64_t target)
{
    const uint64_t start = (uintptr_t)segment->reads.buffer;
    uint64_t used = 0;
    for (size_t i = first_run; i < segment->end_run; i++) {
        const struct stl_run run = set->runs[i];
        const uint64_t offset = (run.address & ~STL_ADDRESS_SWAPPED) - start;
        used =
            stl_max(used, offset + (run.count - 1) * set->table.stride + set->track->piece_bytes);
        copy->runs[i] = (struct stl_run){run.first, run.count, run.address - start + target};
    }
    return used;
}

/* Queues the copy of every segment. If they do not fit after all, the cache stays empty. */
static int begin_copy(struct gpu_copy *copy, const struct stl_run_set *set, stl_error *err)
{
    struct stl_device *device = copy->cache.setting.device;
    if (!copy->runs && !(copy->runs = calloc(set->run_count + 1, sizeof *copy->runs)))
        return stl_fail_memory(err);
    uint64_t offset = 0;
    size_t first_run = 0;
    for (const struct stl_segment *segment = set->first; segment; segment = segment->next) {
        const uint64_t bytes =
            move_runs(copy, set, segment, first_run, (uintptr_t)copy->memory + offset);
        if (offset + bytes > copy->cache.setting.budget) {
            copy->state = FINISHED;
            return 0;
        }
        int rc = device->ops->copy(device, copy->memory + offset, segment->reads.buffer, bytes,
                                   copy->stream, err);
        if (rc < 0)
            return rc;
        offset += stl_align_up(bytes, STL_LINE_BYTES);
        first_run = segment->end_run;
    }
    copy->table = set->table;
    copy->table.runs = copy->runs;
    int rc = device->ops->event_record(device, copy->copied, copy->stream, err);
    if (rc == 0)
        copy->state = COPYING;
    return rc;
}

static int prefetch(struct stl_cache *cache, const struct stl_progress *progress, stl_error *err)
{
    struct gpu_copy *copy = (struct gpu_copy *)cache;
    struct stl_device *device = cache->setting.device;
    const struct stl_run_set *set = stl_resident_rows(cache->next);
    (void)progress;
    int rc = 0;
    if (copy->state == WAITING_FOR_ROWS && set && set->run_count)
        rc = begin_copy(copy, set, err);
    if (copy->state == COPYING && (rc = device->ops->event_query(device, copy->copied, err)) == 1) {
        copy->state = FINISHED;
        cache->has_every_row = true;
    }
    cache->needs_polling = copy->state == COPYING;
    return rc;
}

static size_t lookup(struct stl_cache *cache, const struct stl_lookup *lookup)
{
    if (!cache->has_every_row)
        return 0;
    return stl_run_table_fill(((struct gpu_copy *)cache)->table, cache->setting.track->piece_count,
                              lookup->rows, lookup->count, lookup->addresses);
}

static struct stl_run find_run(struct stl_cache *cache, struct stl_place place, uint64_t unit,
                               uint64_t count)
{
    const struct stl_run_table *table = stl_gpu_copy_table(cache);
    (void)place;
    return table ? stl_cache_find_run(table, unit, count) : (struct stl_run){0};
}

static void destroy(struct stl_cache *cache)
{
    struct gpu_copy *copy = (struct gpu_copy *)cache;
    struct stl_device *device = cache->setting.device;
    /* A copy in flight reads the resident cache, which is destroyed next. */
    if (copy->stream)
        stl_device_drain_stream(device, copy->stream);
    device->ops->free(device, copy->memory);
    device->ops->event_destroy(device, copy->copied);
    device->ops->stream_destroy(device, copy->stream);
    free(copy->runs);
    free(copy);
}

int stl_gpu_copy_create(struct stl_cache **out, const struct stl_cache_setting *setting,
                        struct stl_cache *next, stl_error *err)
{
    static const struct stl_cache_ops ops = {.reset = stl_cache_reset_nothing,
                                             .prefetch = prefetch,
                                             .rows_ready = stl_cache_all_rows_ready,
                                             .lookup = lookup,
                                             .destroy = destroy,
                                             .find_run = find_run};
    struct gpu_copy *copy = stl_cache_allocate(sizeof *copy, &ops, setting, next);
    if (!copy)
        return stl_fail_memory(err);
    *out = &copy->cache;
    struct stl_device *device = setting->device;
    int rc = stl_cache_allocate_on_gpu(&copy->cache, (void **)&copy->memory, setting->budget, err);
    copy->state = copy->memory ? WAITING_FOR_ROWS : FINISHED;
    if (rc == 0)
        rc = device->ops->stream_create(device, &copy->stream, err);
    return rc < 0 ? rc : device->ops->event_create(device, &copy->copied, false, err);
}
