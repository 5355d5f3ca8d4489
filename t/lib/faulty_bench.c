/* Linked into a copy of stloader-bench, this spoils the CPU batches that --verify looks at, as
 * FAULT says, around the row whose id is FAULT_ROW. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "stloader.h"

/* The tests' files have rows of this size. */
enum { ROW_BYTES = 100 };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(stl_loader_next) __real_stl_loader_next, __wrap_stl_loader_next;
__typeof__(stl_batch_rows) __real_stl_batch_rows, __wrap_stl_batch_rows;

static bool drop_last_row;

static void spoil(const char *fault, int64_t *id, uint8_t *row, ptrdiff_t neighbour)
{
    if (strcmp(fault, "bit") == 0) {
        row[ROW_BYTES - 1] ^= 0x80;
    } else if (strcmp(fault, "swap") == 0) {
        int64_t other = id[neighbour];
        id[neighbour] = *id;
        *id = other;
    } else if (strcmp(fault, "repeat") == 0) {
        *id = id[neighbour];
        memcpy(row, row + neighbour * ROW_BYTES, ROW_BYTES);
    } else if (strcmp(fault, "range") == 0) {
        *id = -1;
    } else if (strcmp(fault, "drop") == 0) {
        drop_last_row = true;
    }
}

int __wrap_stl_loader_next(stl_loader *loader, stl_batch **batch, void *stream, int64_t timeout_ms,
                           stl_error *err)
{
    const char *fault = getenv("FAULT"), *target = getenv("FAULT_ROW");
    int rc = __real_stl_loader_next(loader, batch, stream, timeout_ms, err);
    int64_t *ids = rc > 0 ? stl_batch_ids(*batch) : NULL;
    drop_last_row = false;
    if (!ids || !fault || !target)
        return rc;
    uint8_t *rows = stl_batch_data(*batch, 0);
    for (uint64_t i = 0; i < __real_stl_batch_rows(*batch); i++) {
        if (ids[i] == strtoll(target, NULL, 10)) {
            spoil(fault, &ids[i], rows + i * ROW_BYTES, i ? -1 : 1);
            break;
        }
    }
    return rc;
}

uint64_t __wrap_stl_batch_rows(const stl_batch *batch)
{
    return __real_stl_batch_rows(batch) - drop_last_row;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
