/* Public structs that begin with their size, so that callers built against an older or a newer
 * header keep working. */
#ifndef STL_BASE_SIZED_H
#define STL_BASE_SIZED_H

#include "stloader.h"

/* Copies a caller's struct (NULL for all defaults) into ours. Members that the caller lacks become
 * zero; members that we lack must be zero. */
int stl_sized_read(void *ours, size_t our_size, const void *theirs, const char *type_name,
                   stl_error *err);

/* Copies ours into as much of the caller's struct as it has. */
int stl_sized_write(void *theirs, const void *ours, size_t our_size, const char *type_name,
                    stl_error *err);

#define STL_READ_SIZED(type, ours, theirs, err)                                                    \
    stl_sized_read(ours, sizeof(type), theirs, #type, err)
#define STL_WRITE_SIZED(type, theirs, ours, err)                                                   \
    stl_sized_write(theirs, ours, sizeof(type), #type, err)

#endif
