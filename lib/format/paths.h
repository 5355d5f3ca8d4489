/* From a path or a glob to a list of paths. */
#ifndef STL_FORMAT_PATHS_H
#define STL_FORMAT_PATHS_H

#include <glob.h>
#include <stdbool.h>

#include "stloader.h"

/* Whether `pattern` has a wildcard, and is not itself the name of something. */
bool stl_is_glob(const char *pattern);

/* Finds at least one match, in natural order. After success the caller calls globfree. */
int stl_glob(glob_t *matches, const char *pattern, stl_error *err);

#endif
