/* Checks the arguments of a lookup, update or prefetch, and describes them for the kernels. */
#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"
#include "table/lookup_call.h"

/* Reads the description of one of a lookup's buffers, which holds either indices or floats.
 * Floats must be on the table's device. Indices may also be on the host. */
static int read_buffer(const stl_table *table, stl_buffer *buffer, const stl_buffer *given,
                       const char *name, bool holds_floats, stl_error *err)
{
    if (!given)
        return stl_fail_value(err, "a lookup's %s are missing", name);
    const int rc = STL_READ_SIZED(stl_buffer, buffer, given, err);
    if (rc < 0)
        return rc;
    if (holds_floats ? !stl_is_trainable(buffer->dtype)
                     : buffer->dtype != STL_INT32 && buffer->dtype != STL_INT64)
        return stl_fail_value(err, "a lookup's %s must be %s", name,
                              holds_floats ? "floats of 16 bits or more" : "int32 or int64");
    if (!buffer->count)
        return 0;
    const bool on_gpu = table->device->kind != STL_DEVICE_CPU;
    if (buffer->on_device ? !on_gpu : on_gpu && holds_floats)
        return stl_fail_value(err, "a lookup's %s must be on the table's device, which is %s", name,
                              on_gpu ? "a GPU" : "the CPU");
    if (!buffer->data || (uintptr_t)buffer->data % stl_dtype_bytes(buffer->dtype))
        return stl_fail_value(err, "a lookup's %s, at %p, are missing or not aligned", name,
                              buffer->data);
    return 0;
}

static int describe_ids(const stl_table *table, const stl_lookup_args *lookup,
                        struct stl_lookup_part *part, stl_error *err)
{
    const uint64_t rows = table->shape[0];
    stl_buffer ids = {0};
    const int rc = read_buffer(table, &ids, lookup->ids, "row ids", false, err);
    if (rc < 0)
        return rc;
    if (lookup->first_row > rows || lookup->row_count > rows - lookup->first_row)
        return stl_fail_value(
            err, "a lookup's %" PRIu64 " rows from row %" PRIu64 " are not in a table of %" PRIu64,
            lookup->row_count, lookup->first_row, rows);
    *part = (struct stl_lookup_part){
        .ids = (uintptr_t)ids.data,
        .count = ids.count,
        .first_row = lookup->first_row,
        .row_count = lookup->row_count ? lookup->row_count : rows - lookup->first_row,
        .padding = lookup->padding,
        .id_bytes = (uint8_t)stl_dtype_bytes(ids.dtype),
        .sign = 1,
        .ids_on_host = !ids.on_device,
    };
    if (part->padding > part->row_count)
        return stl_fail_value(err,
                              "the padding id %" PRIu64 " is out of range for %" PRIu64 " rows",
                              part->padding - 1, part->row_count);
    return 0;
}

static int describe_bags(const stl_table *table, const stl_lookup_args *lookup,
                         struct stl_lookup_part *part, stl_error *err)
{
    part->bags = part->count;
    if (lookup->pooling > STL_POOLING_MEAN)
        return stl_fail_value(err, "%" PRIu32 " is no stl_pooling", lookup->pooling);
    if (lookup->pooling == STL_POOLING_NONE)
        return lookup->offsets ? stl_fail_value(err, "a lookup with offsets needs a pooling") : 0;
    stl_buffer offsets = {0};
    const int rc = read_buffer(table, &offsets, lookup->offsets, "offsets", false, err);
    if (rc < 0)
        return rc;
    const bool include_end = lookup->offsets_include_end;
    if (offsets.count < (uint64_t)include_end + (part->count > 0))
        return stl_fail_value(err, "%" PRIu64 " offsets%s are too few for %" PRIu64 " ids",
                              offsets.count, include_end ? ", with the end," : "", part->count);
    part->offsets = (uintptr_t)offsets.data;
    part->offset_bytes = (uint8_t)stl_dtype_bytes(offsets.dtype);
    part->offsets_on_host = !offsets.on_device;
    part->offsets_include_end = include_end;
    part->pooling = (uint8_t)lookup->pooling;
    part->bags = offsets.count - include_end;
    return 0;
}

static int describe_weights(const stl_table *table, const stl_lookup_args *lookup,
                            struct stl_lookup_part *part, stl_error *err)
{
    stl_buffer weights = {0};
    if (!lookup->weights)
        return 0;
    if (lookup->pooling != STL_POOLING_SUM)
        return stl_fail_value(err, "per-sample weights need bags that are summed");
    const int rc = read_buffer(table, &weights, lookup->weights, "weights", true, err);
    if (rc == 0 && weights.count != part->count)
        return stl_fail_value(err, "there are %" PRIu64 " per-sample weights for %" PRIu64 " ids",
                              weights.count, part->count);
    part->weights = (uintptr_t)weights.data;
    part->weights_dtype = (uint8_t)weights.dtype;
    return rc;
}

/* The rows are the results of a lookup, or the gradients of an update. */
static int describe_rows(struct stl_lookup_request *request, const stl_lookup_args *lookup,
                         struct stl_lookup_part *part, stl_error *err)
{
    const stl_table *table = request->request.table;
    stl_buffer rows = {0};
    int rc = read_buffer(table, &rows, lookup->rows, "rows", true, err);
    if (rc == 0)
        rc = stl_table_check_rows(table, &rows, part->bags, part->pooling ? "bags" : "ids", err);
    if (rc == 0 && part != request->parts && rows.dtype != request->call.rows_dtype)
        rc = stl_fail_value(err, "the rows of all the lookups in a call must have one dtype");
    request->call.rows_dtype = rows.dtype;
    part->rows = (uintptr_t)rows.data;
    return rc;
}

/* Checks the caller's `number`th lookup. Its `size` is also the stride of the array. */
static int describe_part(struct stl_lookup_request *request, size_t number, stl_error *err)
{
    const stl_table *table = request->request.table;
    const char *given = (const char *)request->lookups + number * request->lookups->size;
    struct stl_lookup_part *part = &request->parts[number];
    stl_lookup_args lookup;
    int rc = STL_READ_SIZED(stl_lookup_args, &lookup, given, err);
    if (rc < 0 || (rc = describe_ids(table, &lookup, part, err)) < 0)
        return rc;
    part->first_index = request->call.count;
    request->call.count += stl_min(part->count, STL_LOOKUP_ID_LIMIT);
    if (request->call.purpose == STL_FOR_ADMISSION ||
        (rc = describe_bags(table, &lookup, part, err)) < 0 ||
        (rc = describe_weights(table, &lookup, part, err)) < 0)
        return rc;
    return describe_rows(request, &lookup, part, err);
}

int stl_lookup_check(struct stl_lookup_request *request, enum stl_lookup_purpose purpose,
                     stl_error *err)
{
    const stl_table *table = request->request.table;
    if (purpose != STL_FOR_ADMISSION && !stl_is_trainable(table->dtype))
        return stl_fail_value(err, "lookups and updates need floats of 16 bits or more, not %s",
                              stl_dtype_name(table->dtype));
    request->call = stl_lookup_call_on(table);
    request->call.purpose = purpose;
    int rc = 0;
    for (size_t i = 0; i < request->part_count && rc == 0; i++)
        rc = describe_part(request, i, err);
    if (rc == 0 && !stl_lookup_fits(table, request->call.count))
        return stl_fail_value(err,
                              "a call takes fewer than 2^31 ids, and their number times the "
                              "table's %" PRIu64 " rows must be below 2^62",
                              table->shape[0]);
    return rc;
}
