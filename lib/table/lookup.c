/* Looks up rows, or bags of rows, for a model's forward pass. */
#include "base/math.h"
#include "table/lookup_call.h"

/* Up to this many bytes of rows, a sort takes longer than reading the repeated rows again. */
#define MOST_DIRECT_BYTES (2 * STL_MIB)

/* A bag reads its rows one after another, so across PCIe only short bags are read directly. */
#define MOST_DIRECT_BAG_IDS 8

/* Whether to sort the ids, so that each distinct row is fetched once. Admission to a cache needs
 * that too, unless an update is likely to follow and admit the same rows. */
static bool gains_from_sorting(const struct stl_lookup_request *request)
{
    const stl_table *table = request->request.table;
    if (table->cache.sets && !table->updated_since_lookup)
        return true;
    if (table->on_device || (table->device->kind == STL_DEVICE_CPU && !table->cache.sets))
        return false;
    for (size_t i = 0; i < request->part_count; i++)
        if (request->parts[i].count > MOST_DIRECT_BAG_IDS * request->parts[i].bags)
            return true;
    return stl_mul_capped(request->call.count, stl_table_row_bytes(table)) > MOST_DIRECT_BYTES;
}

static int check(struct stl_request *request, stl_error *err)
{
    return stl_lookup_check((struct stl_lookup_request *)request, STL_FOR_DIRECT_LOOKUP, err);
}

static int prepare(struct stl_request *base, stl_error *err)
{
    struct stl_lookup_request *request = (struct stl_lookup_request *)base;
    const bool sorts = gains_from_sorting(request);
    base->table->updated_since_lookup = false;
    base->table->lookup_was_not_counted = !sorts;
    if (!sorts)
        return stl_lookup_reserve(request, 0, err);
    request->call.purpose = STL_FOR_SORTED_LOOKUP;
    request->call.counters = (uintptr_t)base->table->words->counters;
    return stl_lookup_reserve(request, stl_table_row_bytes(base->table), err);
}

static int enqueue(struct stl_request *base, stl_error *err)
{
    struct stl_lookup_request *request = (struct stl_lookup_request *)base;
    const struct stl_lookup_call *call = &request->call;
    int rc = stl_lookup_launch_parts(request, STL_KERNEL_TABLE_READ_IDS, err);
    if (rc == 0 && call->purpose == STL_FOR_SORTED_LOOKUP &&
        (rc = stl_lookup_sort_and_admit(request, err)) == 0)
        rc =
            stl_lookup_launch(request, STL_KERNEL_TABLE_FETCH, call->count << call->lane_bits, err);
    return rc < 0 ? rc : stl_lookup_launch_parts(request, STL_KERNEL_TABLE_POOL, err);
}

static const struct stl_table_operation lookup = {check, prepare, enqueue, stl_lookup_finish};

int stl_table_lookup(stl_table *table, const stl_lookup_args *lookups, size_t count, void *stream,
                     stl_error *err)
{
    struct stl_lookup_request request = {
        .request = {.operation = &lookup, .table = table, .stream = stream},
        .lookups = lookups,
        .part_count = count};
    return stl_lookup_run(&request, err);
}
