/* Checks and converts the row ids that a caller passes in. */
#ifndef STL_BASE_IDS_H
#define STL_BASE_IDS_H

#include "stloader.h"

/* Copies the caller's description of a buffer to `ids`. Fails unless it holds int32 or int64. */
int stl_ids_describe(stl_buffer *ids, const stl_buffer *given, stl_error *err);

/* Converts ids in host memory to 64 bits, and fails if one is negative or not below `rows`. `out`
 * may be the same memory as `in`. */
int stl_ids_widen(uint64_t *out, const void *in, uint64_t count, stl_dtype dtype, uint64_t rows,
                  stl_error *err);

/* Reports that the id at `index` of the caller's list is out of range. */
int stl_fail_id(stl_error *err, int64_t id, uint64_t index, uint64_t rows);

#endif
