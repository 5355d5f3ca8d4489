/* Row ids from a caller. */
#ifndef STL_BASE_IDS_H
#define STL_BASE_IDS_H

#include "stloader.h"

/* Reads a caller's description of int32 or int64 ids. */
int stl_ids_describe(stl_buffer *ids, const stl_buffer *given, stl_error *err);

/* Widens ids on the host into `out`, which may be where they are, and checks each against `rows`.
 */
int stl_ids_widen(uint64_t *out, const void *in, uint64_t count, stl_dtype dtype, uint64_t rows,
                  stl_error *err);

int stl_fail_id(stl_error *err, int64_t id, uint64_t index, uint64_t rows);

#endif
