/* Brings rows into the caches of a table and its optimizer's state before they are needed. */
#include "table/cache.h"
#include "table/lookup_call.h"

/* A table without gpu_memory gets a cache with room for three steps' rows: the last, which may
 * still be there, this one and the next. It is replaced when it has room for fewer than two. */
#define STEPS_OF_A_NEW_CACHE 3
#define LEAST_STEPS 2

static int check(struct stl_request *request, stl_error *err)
{
    return stl_lookup_check((struct stl_lookup_request *)request, STL_FOR_ADMISSION, err);
}

static int make_room(stl_table *table, uint64_t count, stl_error *err)
{
    if (table->gpu_memory || table->on_device || table->device->kind == STL_DEVICE_CPU ||
        table->cache.sets * STL_SET_SLOTS >= LEAST_STEPS * count)
        return 0;
    return stl_table_cache_resize(table, STEPS_OF_A_NEW_CACHE * count + STL_SET_SLOTS, err);
}

static int prepare(struct stl_request *base, stl_error *err)
{
    struct stl_lookup_request *request = (struct stl_lookup_request *)base;
    request->call.is_prefetch = true;
    int rc = 0;
    for (size_t t = 0; t <= base->state_count && rc == 0; t++)
        rc = make_room(stl_request_table(base, t), request->call.count, err);
    return rc < 0 ? rc : stl_lookup_reserve(request, 0, err);
}

/* Reads the ids on the caller's stream, which may then reuse their memory. The rest runs on the
 * table's own stream, beside whatever the caller queues next. */
static int enqueue(struct stl_request *base, stl_error *err)
{
    struct stl_lookup_request *request = (struct stl_lookup_request *)base;
    stl_table *table = base->table;
    struct stl_device *device = table->device;
    int rc = stl_lookup_launch_parts(request, STL_KERNEL_TABLE_READ_IDS, err);
    if (rc < 0 || !stl_lookup_has_cache(&request->call) ||
        (rc = device->ops->event_record(device, table->last_call, base->stream, err)) < 0 ||
        (rc = device->ops->stream_wait(device, table->stream, table->last_call, err)) < 0)
        return rc;
    base->stream = table->stream;
    return stl_lookup_sort_and_admit(request, err);
}

static const struct stl_table_operation prefetch = {check, prepare, enqueue, stl_lookup_finish};

int stl_table_prefetch(stl_table *table, const stl_lookup_args *lookups, size_t count,
                       stl_table *const *states, size_t state_count, void *stream, stl_error *err)
{
    struct stl_lookup_request request = {.request = {.operation = &prefetch,
                                                     .table = table,
                                                     .stream = stream,
                                                     .states = states,
                                                     .state_count = state_count},
                                         .lookups = lookups,
                                         .part_count = count};
    return stl_lookup_run(&request, err);
}
