#include "base/sized.h"

#include <string.h>

#include "base/error.h"
#include "base/math.h"

/* A larger size means that the caller did not set it. */
#define LARGEST_STRUCT 4096

/* Reads the `size` member at the start of the caller's struct, and refuses an impossible one. */
static int read_size_member(const void *caller_struct, const char *type_name, uint32_t *size,
                            stl_error *err)
{
    memcpy(size, caller_struct, sizeof *size);
    if (*size < 8 || *size % 8 || *size > LARGEST_STRUCT)
        return stl_fail_value(err, "%s.size is %" PRIu32 ": set it to sizeof(%s)", type_name, *size,
                              type_name);
    return 0;
}

int stl_sized_read(void *library_struct, size_t library_size, const void *caller_struct,
                   const char *type_name, stl_error *err)
{
    memset(library_struct, 0, library_size);
    if (!caller_struct)
        return 0;
    uint32_t size;
    int rc = read_size_member(caller_struct, type_name, &size, err);
    if (rc < 0)
        return rc;
    /* A caller built against a newer header has more members. They must all be at their default. */
    for (size_t i = library_size; i < size; i++)
        if (((const char *)caller_struct)[i])
            return stl_fail(err, STL_ERROR_VALUE, E2BIG,
                            "%s sets an option that stloader %s does not have", type_name,
                            stl_version());
    memcpy(library_struct, caller_struct, stl_min(size, library_size));
    return 0;
}

int stl_sized_write(void *caller_struct, const void *library_struct, size_t library_size,
                    const char *type_name, stl_error *err)
{
    if (!caller_struct)
        return stl_fail_value(err, "the %s to fill is NULL", type_name);
    uint32_t size;
    int rc = read_size_member(caller_struct, type_name, &size, err);
    if (rc < 0)
        return rc;
    memset(caller_struct, 0, size);
    memcpy(caller_struct, library_struct, stl_min(size, library_size));
    memcpy(caller_struct, &size, sizeof size);
    return 0;
}
