/* The list of the kinds of cache, and what they have in common. */
#include "cache/cache.h"

#include <stdlib.h>

#include "base/error.h"

static const struct {
    int (*create)(struct stl_cache **, const struct stl_cache_setting *, struct stl_cache *,
                  stl_error *);
    enum stl_origin origin;
    const char *strategy; /* NULL for a cache that leaves the way of reading as it is */
} kinds[STL_CACHE_KINDS] = {
    [STL_CACHE_LOOK_AHEAD] = {stl_look_ahead_create, STL_FROM_HOST, NULL},
    [STL_CACHE_GPU_COPY] = {stl_gpu_copy_create, STL_FROM_GPU, NULL},
    [STL_CACHE_GPU_ROWS] = {stl_gpu_rows_create, STL_FROM_GPU, NULL},
    [STL_CACHE_IN_PLACE] = {stl_in_place_create, STL_FROM_HOST, "resident"},
    [STL_CACHE_RESIDENT] = {stl_resident_create, STL_FROM_HOST, "resident"},
    [STL_CACHE_HOST_ROWS] = {stl_host_rows_create, STL_FROM_HOST, NULL},
    [STL_CACHE_BLOCKS] = {stl_blocks_create, STL_FROM_STORAGE, "blocks"},
    [STL_CACHE_SWEEP] = {stl_sweep_create, STL_FROM_STORAGE, "sweep"},
    [STL_CACHE_READ_AHEAD] = {stl_read_ahead_create, STL_FROM_STORAGE, "sweep"},
};

/* The last cache is made first, so that each can be given the ones after it. */
int stl_caches_create(struct stl_cache **first, const struct stl_share *share,
                      struct stl_read_queue *queue, struct stl_device *device, void *stream,
                      stl_error *err)
{
    struct stl_cache_setting setting = share->setting;
    setting.queue = queue;
    setting.device = device;
    setting.stream = stream;
    int rc = 0;
    *first = NULL;
    for (int kind = STL_CACHE_KINDS - 1; kind >= 0 && rc == 0; kind--) {
        setting.budget = share->bytes[kind];
        if (!share->uses[kind])
            continue;
        rc = kinds[kind].create(first, &setting, *first, err);
        if (rc == 0)
            (*first)->origin = kinds[kind].origin;
    }
    return rc;
}

void stl_caches_destroy(struct stl_cache *first)
{
    while (first) {
        struct stl_cache *next = first->next;
        first->ops->destroy(first);
        first = next;
    }
}

const char *stl_share_strategy(const struct stl_share *share)
{
    for (int kind = 0; kind < STL_CACHE_KINDS; kind++)
        if (share->uses[kind] && kinds[kind].strategy)
            return kinds[kind].strategy;
    return NULL;
}

void *stl_cache_allocate(size_t bytes, const struct stl_cache_ops *ops,
                         const struct stl_cache_setting *setting, struct stl_cache *next)
{
    struct stl_cache *cache = calloc(1, bytes);
    if (cache) {
        cache->ops = ops;
        cache->setting = *setting;
        cache->next = next;
    }
    return cache;
}

struct stl_run stl_cache_find_run(const struct stl_run_table *table, uint64_t unit, uint64_t count)
{
    const struct stl_run *run = table->run_count ? stl_run_table_search(table, unit) : NULL;
    if (!run || unit - run->first >= run->count)
        return (struct stl_run){0};
    return (struct stl_run){unit, stl_min(count, run->first + run->count - unit),
                            run->address + (unit - run->first) * table->stride};
}

bool stl_cache_byte_order(const struct stl_cache_setting *setting, uint64_t *mark)
{
    const stl_array *array = setting->track->array;
    const bool swapped = array->shards[0].type->swapped;
    *mark = swapped ? STL_ADDRESS_SWAPPED : 0;
    for (size_t i = 1; i < array->shard_count; i++)
        if (array->shards[i].type->swapped != swapped)
            return false;
    return true;
}

int stl_allocate_gpu_memory(struct stl_device *device, void **out, uint64_t bytes, bool is_required,
                            stl_error *err)
{
    stl_error failure;
    const int rc = device->ops->allocate(device, out, bytes, &failure);
    if (rc == 0)
        return 0;
    *out = NULL;
    if (rc != -ENOMEM)
        return stl_fail_again(err, &failure);
    if (!is_required)
        return 0;
    return stl_fail(err, STL_ERROR_DEVICE, ENOMEM, "%.200s: lower `gpu_memory`", failure.message);
}

int stl_cache_allocate_on_gpu(struct stl_cache *cache, void **out, uint64_t bytes, stl_error *err)
{
    struct stl_device *device = cache->setting.device;
    int rc =
        stl_allocate_gpu_memory(device, out, bytes, cache->setting.gpu_memory_is_required, err);
    if (rc < 0)
        return rc;
    if (!*out) {
        cache->memory_was_refused = true;
        return 0;
    }
    cache->gpu_bytes += bytes;
    /* The gather loads whole aligned words, so it also reads a few bytes beside a row. */
    void *stream = cache->setting.stream;
    rc = device->ops->zero(device, *out, bytes, stream, err);
    return rc < 0 ? rc : device->ops->stream_finish(device, stream, err);
}

void stl_cache_reset_nothing(struct stl_cache *cache, struct stl_cursor start)
{
    (void)cache, (void)start;
}

int stl_cache_prefetch_nothing(struct stl_cache *cache, const struct stl_progress *progress,
                               stl_error *err)
{
    (void)cache, (void)progress, (void)err;
    return 0;
}

uint64_t stl_cache_all_rows_ready(struct stl_cache *cache, const struct stl_progress *progress,
                                  struct stl_positions positions)
{
    (void)cache, (void)progress;
    return positions.count;
}
