/* Finds the local files that match a pattern. glob(3) is not used, because it passes over a folder
 * that it cannot enter without a word, and that folder's shards would be missing from training. */
#ifndef STL_STORAGE_GLOB_H
#define STL_STORAGE_GLOB_H

#include "storage/paths.h"

#define STL_WILDCARDS "*?["

/* Fills an empty list with the matches, in no order. The first `literal_bytes` of the pattern have
 * no wildcards. Fails if nothing matches or a folder cannot be listed. Warns of a dangling link, or
 * a folder that cannot be entered, on the way to a match. */
int stl_glob(struct stl_paths *matches, const char *pattern, size_t literal_bytes,
             struct stl_warnings *warnings, stl_error *err);

#endif
