#include "base/ids.h"

#include <stdbool.h>
#include <string.h>

#include "base/error.h"
#include "base/sized.h"

/* More than any memory holds, and small enough that sizes computed from it cannot overflow. */
#define MOST_IDS (UINT64_C(1) << 48)

int stl_ids_describe(stl_buffer *ids, const stl_buffer *given, stl_error *err)
{
    int rc = STL_READ_SIZED(stl_buffer, ids, given, err);
    if (rc < 0)
        return rc;
    if (ids->dtype != STL_INT32 && ids->dtype != STL_INT64)
        return stl_fail_value(err, "row ids must be int32 or int64, not %s",
                              stl_dtype_name(ids->dtype) ? stl_dtype_name(ids->dtype) : "untyped");
    if (ids->count > MOST_IDS || (ids->count && !ids->data))
        return stl_fail_value(err, "there are no %" PRIu64 " row ids at %p", ids->count, ids->data);
    return 0;
}

int stl_fail_id(stl_error *err, int64_t id, uint64_t index, uint64_t rows)
{
    return stl_fail_index(
        err, "the row id %" PRId64 ", at index %" PRIu64 ", is out of range for %" PRIu64 " rows",
        id, index, rows);
}

/* Copies int64 ids up to the first that is out of range, and returns its index or `count`. One
 * pass does both, because a training loop waits for this. */
static uint64_t copy_valid(uint64_t *out, const char *in, uint64_t count, uint64_t rows)
{
    for (uint64_t i = 0; i < count; i++) {
        uint64_t id;
        memcpy(&id, in + i * sizeof id, sizeof id);
        out[i] = id;
        if (id >= rows)
            return i;
    }
    return count;
}

int stl_ids_widen(uint64_t *out, const void *in, uint64_t count, stl_dtype dtype, uint64_t rows,
                  stl_error *err)
{
    /* Convert int32 from the end, because `out` may be `in` and each id grows to twice its size. */
    for (uint64_t i = dtype == STL_INT32 ? count : 0; i-- > 0;) {
        int32_t id;
        memcpy(&id, (const char *)in + i * sizeof id, sizeof id);
        out[i] = (uint64_t)(int64_t)id;
    }
    const uint64_t valid = copy_valid(out, dtype == STL_INT32 ? out : in, count, rows);
    return valid < count ? stl_fail_id(err, (int64_t)out[valid], valid, rows) : 0;
}
