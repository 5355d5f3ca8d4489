/* Public structs that begin with their size, so that callers built against an older or a newer
 * header keep working. */
#ifndef STL_BASE_SIZED_H
#define STL_BASE_SIZED_H

#include "stloader.h"

/* Copies a caller's struct (NULL for all defaults) into the library's. Members that the caller's
 * lacks become zero. Fails if the caller has set a member that the library's lacks. */
int stl_sized_read(void *library_struct, size_t library_size, const void *caller_struct,
                   const char *type_name, stl_error *err);

/* Copies the library's struct into the caller's, as far as the caller's `size` reaches. */
int stl_sized_write(void *caller_struct, const void *library_struct, size_t library_size,
                    const char *type_name, stl_error *err);

#define STL_READ_SIZED(type, library_struct, caller_struct, err)                                   \
    stl_sized_read(library_struct, sizeof(type), caller_struct, #type, err)
#define STL_WRITE_SIZED(type, caller_struct, library_struct, err)                                  \
    stl_sized_write(caller_struct, library_struct, sizeof(type), #type, err)

#endif
