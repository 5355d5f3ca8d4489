#include "base/sized.h"

#include <string.h>

#include "base/error.h"
#include "base/math.h"

#define LARGEST_STRUCT 4096

static int caller_size(const void *theirs, const char *type_name, uint32_t *size, stl_error *err)
{
    memcpy(size, theirs, sizeof *size);
    if (*size < 8 || *size % 8 || *size > LARGEST_STRUCT)
        return stl_fail_value(err, "%s.size is %" PRIu32 ": set it to sizeof(%s)", type_name, *size,
                              type_name);
    return 0;
}

int stl_sized_read(void *ours, size_t our_size, const void *theirs, const char *type_name,
                   stl_error *err)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return 0;
    uint32_t size;
    int rc = caller_size(theirs, type_name, &size, err);
    if (rc < 0)
        return rc;
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return stl_fail(err, STL_ERROR_VALUE, E2BIG,
                            "%s sets an option that stloader %s does not have", type_name,
                            stl_version());
    memcpy(ours, theirs, stl_min(size, our_size));
    return 0;
}

int stl_sized_write(void *theirs, const void *ours, size_t our_size, const char *type_name,
                    stl_error *err)
{
    if (!theirs)
        return stl_fail_value(err, "the %s to fill is NULL", type_name);
    uint32_t size;
    int rc = caller_size(theirs, type_name, &size, err);
    if (rc < 0)
        return rc;
    memset(theirs, 0, size);
    memcpy(theirs, ours, stl_min(size, our_size));
    memcpy(theirs, &size, sizeof size);
    return 0;
}
