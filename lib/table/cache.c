#include "table/cache.h"

#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"
#include "table/lookup_call.h"

_Static_assert(STL_TABLE_CACHE_ROW_OVERHEAD == 2 * sizeof(uint64_t) + sizeof(uint8_t),
               "a slot has a tag, a usage and a dirty flag");

struct stl_table_rows stl_table_describe_rows(const stl_table *table)
{
    return (struct stl_table_rows){.data = (uintptr_t)table->data,
                                   .row_bytes = stl_table_row_bytes(table),
                                   .dtype = table->dtype,
                                   .cache = table->cache};
}

static uint64_t slot_count(const stl_table *table)
{
    return table->cache.sets * STL_SET_SLOTS;
}

static uint64_t cache_bytes(const stl_table *table)
{
    return slot_count(table) * (stl_table_row_bytes(table) + STL_TABLE_CACHE_ROW_OVERHEAD);
}

/* Clears the dirty flags, and with `empty` also the tags and usage, which lie just before them.
 * Then waits for the table's stream. */
static int clear_slots(stl_table *table, bool empty, stl_error *err)
{
    struct stl_device *device = table->device;
    const uint64_t start = empty ? table->cache.tags : table->cache.dirty;
    const int rc =
        device->ops->zero(device, (void *)(uintptr_t)start,
                          table->cache.dirty + slot_count(table) - start, table->stream, err);
    return rc < 0 ? rc : device->ops->stream_finish(device, table->stream, err);
}

int stl_table_cache_write_back(stl_table *table, bool empty, stl_error *err)
{
    int rc = stl_table_await_calls(table, err);
    if (rc < 0 || !table->cache_has_rows)
        return rc;
    table->serial++; /* or the kernel would do nothing after a call that was cancelled */
    const struct stl_request request = {.table = table, .stream = table->stream};
    struct stl_lookup_call call = stl_lookup_call_on(table);
    call.items = slot_count(table) << call.lane_bits;
    if ((rc = stl_request_launch(&request, STL_KERNEL_TABLE_WRITE_BACK, &call, call.items,
                                 table->device->multiprocessors, err)) < 0 ||
        (rc = clear_slots(table, empty, err)) < 0)
        stl_device_drain_stream(table->device, table->stream);
    else
        table->cache_has_rows = !empty;
    return rc;
}

static void free_cache(stl_table *table)
{
    table->device->ops->free(table->device, (void *)(uintptr_t)table->cache.rows);
    table->cache = (struct stl_table_cache){0};
    table->cache_has_rows = false;
}

/* One allocation holds the rows, then the tags, the usage and the dirty flags. */
static int allocate_cache(stl_table *table, uint64_t sets, stl_error *err)
{
    struct stl_table_cache *cache = &table->cache;
    void *memory = NULL;
    cache->sets = sets;
    int rc = table->device->ops->allocate(table->device, &memory, cache_bytes(table), err);
    cache->rows = (uintptr_t)memory;
    cache->tags = cache->rows + slot_count(table) * stl_table_row_bytes(table);
    cache->usage = cache->tags + slot_count(table) * sizeof(uint64_t);
    cache->dirty = cache->usage + slot_count(table) * sizeof(uint64_t);
    /* Zero the rows too. A gather loads whole vectors, which may reach into an empty slot. */
    if (rc == 0 && ((rc = table->device->ops->zero(table->device, memory, cache->tags - cache->rows,
                                                   table->stream, err)) < 0 ||
                    (rc = clear_slots(table, true, err)) < 0))
        stl_device_drain_stream(table->device, table->stream);
    if (rc < 0)
        free_cache(table);
    return rc;
}

int stl_table_cache_resize(stl_table *table, uint64_t slots, stl_error *err)
{
    const uint64_t sets =
        table->bytes ? stl_min(slots / STL_SET_SLOTS, stl_div_up(table->shape[0], STL_SET_SLOTS))
                     : 0;
    if (sets == table->cache.sets)
        return 0;
    const int rc = stl_table_cache_write_back(table, false, err);
    if (rc < 0)
        return rc;
    free_cache(table);
    return sets ? allocate_cache(table, sets, err) : 0;
}

int stl_table_cache_set_budget(stl_table *table, uint64_t bytes, stl_error *err)
{
    if (bytes && table->on_device)
        return stl_fail_value(err, "gpu_memory is for a cache of rows that are kept on the host, "
                                   "but this table is kept on the GPU");
    const uint64_t slot_bytes = stl_table_row_bytes(table) + STL_TABLE_CACHE_ROW_OVERHEAD;
    const int rc = stl_table_cache_resize(table, bytes / slot_bytes, err);
    if (rc == 0)
        table->gpu_memory = bytes;
    return rc;
}

int stl_table_set_gpu_memory(stl_table *table, uint64_t bytes, stl_error *err)
{
    struct stl_scope scope;
    const int rc = stl_table_enter(table, &scope, err);
    return rc < 0 ? rc
                  : stl_table_leave(table, &scope, stl_table_cache_set_budget(table, bytes, err));
}

static int read_stats(stl_table *table, stl_table_stats *out, stl_error *err)
{
    uint64_t counters[2];
    int rc = stl_table_await_calls(table, err);
    if (rc < 0 || (rc = stl_device_copy_now(table->device, counters, table->words->counters,
                                            sizeof counters, table->stream, err)) < 0)
        return rc;
    const stl_table_stats stats = {.gpu_memory = table->gpu_memory,
                                   .gpu_memory_used = cache_bytes(table),
                                   .gpu_hits = counters[0],
                                   .misses = counters[1]};
    return STL_WRITE_SIZED(stl_table_stats, out, &stats, err);
}

int stl_table_get_stats(stl_table *table, stl_table_stats *stats, stl_error *err)
{
    struct stl_scope scope;
    const int rc = stl_table_enter(table, &scope, err);
    return rc < 0 ? rc : stl_table_leave(table, &scope, read_stats(table, stats, err));
}
