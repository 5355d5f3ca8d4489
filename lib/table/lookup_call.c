#include "table/lookup_call.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/ids.h"
#include "base/math.h"
#include "table/cache.h"
#include "table_admit.h"

#define WARP_BITS 5

/* A GPU merges many runs at once, to need few launches. In a small call launches are the main cost,
 * so it merges still more. For a CPU, two runs make the least work. */
#define SMALL_CALL_IDS 4096
#define SMALL_CALL_FAN_IN 64
#define GPU_FAN_IN 16
#define CPU_FAN_IN 2

#define MOST_BLOCKS (UINT64_C(1) << 20)
#define BACKGROUND_BLOCKS 16

/* The number of bits that every number below `count` fits into. */
static uint32_t bits_below(uint64_t count)
{
    return count > 1 ? 64 - (uint32_t)__builtin_clzll(count - 1) : 0;
}

struct stl_lookup_call stl_lookup_call_on(const stl_table *table)
{
    /* On a GPU a row gets a thread for every four elements, up to a warp. */
    const bool on_gpu = table->device->kind != STL_DEVICE_CPU;
    const uint32_t quad_bits = bits_below(stl_div_up(table->row_elements, STL_QUAD));
    return (struct stl_lookup_call){
        .table_rows = table->shape[0],
        .row_elements = table->row_elements,
        .lane_bits = on_gpu ? (uint32_t)stl_min(quad_bits, WARP_BITS) : 0,
        .sum_dtype = table->dtype == STL_FLOAT64 ? STL_FLOAT64 : STL_FLOAT32,
        .table_count = 1,
        .tables = {stl_table_describe_rows(table)},
        .cancel = stl_table_cancel_of_call(table),
    };
}

int stl_lookup_run(struct stl_lookup_request *request, stl_error *err)
{
    if (request->part_count && !request->lookups)
        return stl_fail_value(err, "the lookups are NULL");
    request->parts = calloc(stl_max(request->part_count, 1), sizeof *request->parts);
    const int rc = request->parts ? stl_request_run(&request->request, err) : stl_fail_memory(err);
    free(request->parts);
    return rc;
}

bool stl_lookup_fits(const stl_table *table, uint64_t count)
{
    return count < STL_LOOKUP_ID_LIMIT && stl_mul_capped(count, table->shape[0]) < UINT64_C(1)
                                                                                       << 62;
}

bool stl_lookup_has_cache(const struct stl_lookup_call *call)
{
    for (uint32_t t = 0; t < call->table_count; t++)
        if (call->tables[t].cache.sets)
            return true;
    return false;
}

/* Describes each of the request's tables to the kernels, and advances the clock of its cache. */
static void describe_tables(struct stl_lookup_request *request)
{
    struct stl_lookup_call *call = &request->call;
    call->table_count = 1 + (uint32_t)request->request.state_count;
    for (uint32_t t = 0; t < call->table_count; t++) {
        stl_table *table = stl_request_table(&request->request, t);
        table->cache.clock++;
        table->cache_has_rows = table->cache.sets != 0;
        call->tables[t] = stl_table_describe_rows(table);
    }
}

/* The bytes that a part's ids and offsets take in a staging buffer, where ids are widened. */
static uint64_t staged_id_bytes(const struct stl_lookup_part *part)
{
    return part->ids_on_host ? part->count * sizeof(uint64_t) : 0;
}

static uint64_t staged_offset_bytes(const struct stl_lookup_part *part)
{
    return part->offsets_on_host ? (part->bags + part->offsets_include_end) * part->offset_bytes
                                 : 0;
}

/* Copies the ids and offsets that a GPU cannot reach to a staging buffer, and checks those ids. */
static int stage_host_indices(struct stl_lookup_request *request, stl_error *err)
{
    stl_table *table = request->request.table;
    struct stl_lookup_part *const end = request->parts + request->part_count;
    uint64_t bytes = 0;
    for (const struct stl_lookup_part *part = request->parts; part < end; part++)
        bytes += staged_id_bytes(part) + stl_align_up(staged_offset_bytes(part), 8);
    if (!bytes || table->device->kind == STL_DEVICE_CPU)
        return 0;
    int rc =
        stl_staging_take(&table->staging, &request->request.staging, table->device, bytes, err);
    uint8_t *at = rc < 0 ? NULL : request->request.staging->memory;
    for (struct stl_lookup_part *part = request->parts; part < end && rc == 0; part++) {
        if (staged_id_bytes(part)) {
            rc = stl_ids_widen((uint64_t *)at, STL_ARRAY_AT(void, part->ids), part->count,
                               part->id_bytes == 4 ? STL_INT32 : STL_INT64, part->row_count, err);
            part->ids = (uintptr_t)at;
            part->id_bytes = sizeof(uint64_t);
            at += staged_id_bytes(part);
        }
        if (staged_offset_bytes(part)) {
            memcpy(at, STL_ARRAY_AT(void, part->offsets), staged_offset_bytes(part));
            part->offsets = (uintptr_t)at;
            at += stl_align_up(staged_offset_bytes(part), 8);
        }
    }
    return rc;
}

int stl_lookup_reserve(struct stl_lookup_request *request, uint64_t buffer_row_bytes,
                       stl_error *err)
{
    stl_table *table = request->request.table;
    struct stl_lookup_call *call = &request->call;
    describe_tables(request);
    const bool sorts = call->purpose != STL_FOR_DIRECT_LOOKUP;
    const struct {
        uint64_t *address;
        uint64_t bytes_per_id;
    } arrays[] = {
        {&call->keys, sorts * sizeof(uint64_t)},
        {&call->merged_keys, sorts * sizeof(uint64_t)},
        {&call->sources, (call->purpose != STL_FOR_ADMISSION) * sizeof(uint64_t)},
        {&call->scales, (call->purpose == STL_FOR_UPDATE) * sizeof(double)},
        {&call->admissions,
         (sorts && stl_lookup_has_cache(call)) * sizeof(struct stl_admission) * call->table_count},
        {&call->buffer, buffer_row_bytes},
    };
    uint64_t bytes = 0;
    for (size_t i = 0; i < STL_COUNT_OF(arrays); i++) {
        *arrays[i].address = bytes;
        /* The cap is beyond any memory, and keeps the sum from overflowing. */
        const uint64_t size = stl_mul_capped(call->count, arrays[i].bytes_per_id);
        bytes += stl_align_up(stl_min(size, UINT64_C(1) << 56), 256);
    }
    const int rc =
        stl_scratch_reserve(&table->scratch, table->device, bytes, table->last_call, err);
    for (size_t i = 0; i < STL_COUNT_OF(arrays); i++)
        *arrays[i].address += (uintptr_t)table->scratch.memory;
    call->index_bits = bits_below(call->count);
    return rc < 0 ? rc : stage_host_indices(request, err);
}

int stl_lookup_launch(struct stl_lookup_request *request, enum stl_kernel kernel, uint64_t items,
                      stl_error *err)
{
    /* A prefetch moves its rows while the model runs, so it leaves most of the GPU alone. */
    const bool in_background = request->call.is_prefetch && kernel == STL_KERNEL_TABLE_FILL;
    request->call.items = items;
    return stl_request_launch(&request->request, kernel, &request->call, items,
                              in_background ? BACKGROUND_BLOCKS : MOST_BLOCKS, err);
}

int stl_lookup_launch_parts(const struct stl_lookup_request *request, enum stl_kernel kernel,
                            stl_error *err)
{
    struct stl_device *device = request->request.table->device;
    int rc = 0;
    for (size_t first = 0; first < request->part_count && rc == 0; first += STL_LAUNCH_PARTS) {
        struct stl_parts_launch launch = {
            .call = request->call,
            .part_count = stl_min(request->part_count - first, STL_LAUNCH_PARTS)};
        uint64_t items = 0;
        for (size_t i = 0; i < launch.part_count; i++) {
            launch.parts[i] = request->parts[first + i];
            items = stl_max(items, stl_part_items(&launch, i, kernel == STL_KERNEL_TABLE_POOL));
        }
        const uint64_t blocks = stl_min(stl_div_up(items, STL_GATHER_THREADS), MOST_BLOCKS);
        if (blocks)
            rc = device->ops->launch(device, kernel, &launch, (uint32_t)blocks,
                                     (uint32_t)launch.part_count, request->request.stream, err);
    }
    return rc;
}

/* Queues the passes of the merge sort. Each reads one array of keys and writes the other. */
static int enqueue_sort(struct stl_lookup_request *request, stl_error *err)
{
    struct stl_lookup_call *call = &request->call;
    call->fan_in = request->request.table->device->kind == STL_DEVICE_CPU ? CPU_FAN_IN
                   : call->count <= SMALL_CALL_IDS                        ? SMALL_CALL_FAN_IN
                                                                          : GPU_FAN_IN;
    int rc = 0;
    for (call->stride = 1; call->stride < call->count && rc == 0; call->stride *= call->fan_in) {
        rc = stl_lookup_launch(request, STL_KERNEL_TABLE_MERGE, call->count, err);
        const uint64_t merged = call->merged_keys;
        call->merged_keys = call->keys;
        call->keys = merged;
    }
    return rc;
}

int stl_lookup_sort_and_admit(struct stl_lookup_request *request, stl_error *err)
{
    const uint64_t count = request->call.count;
    int rc = enqueue_sort(request, err);
    if (rc < 0 || !stl_lookup_has_cache(&request->call))
        return rc;
    if ((rc = stl_lookup_launch(request, STL_KERNEL_TABLE_HITS, count, err)) < 0 ||
        (rc = stl_lookup_launch(request, STL_KERNEL_TABLE_SLOTS, count, err)) < 0)
        return rc;
    return stl_lookup_launch(request, STL_KERNEL_TABLE_FILL, count << request->call.lane_bits, err);
}

int stl_lookup_finish(struct stl_request *request, stl_error *err)
{
    stl_table *table = request->table;
    return table->device->kind == STL_DEVICE_CPU ? stl_table_report_bad_ids(table, err) : 0;
}
