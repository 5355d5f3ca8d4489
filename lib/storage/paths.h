/* Turns what the user wrote, a path, a glob or an S3 folder, into a list of files. */
#ifndef STL_STORAGE_PATHS_H
#define STL_STORAGE_PATHS_H

#include <stdbool.h>

#include "base/warnings.h"

/* A zeroed struct is an empty list. It owns its strings. */
struct stl_paths {
    char **names;
    size_t count;
    size_t capacity;
};

/* Appends `start` followed by `end`. */
int stl_paths_add(struct stl_paths *paths, const char *start, const char *end, stl_error *err);
void stl_paths_clear(struct stl_paths *paths);

/* Returns the first `length` bytes of `start` followed by `end`, for the caller to free. Returns
 * NULL if memory ran out. */
char *stl_join_text(const char *start, size_t length, const char *end);

/* Returns a copy of `path`, for the caller to free, in which a leading "~" or "~user" has become
 * that home folder. A file that is really named so is left alone. Returns NULL if memory ran out.
 */
char *stl_expand_home(const char *path);

/* Returns the path of the file `name` in the same folder as `path`, for the caller to free. It
 * drops the query of a URL. Returns NULL if memory ran out. */
char *stl_sibling_path(const char *path, const char *name);

/* Fills an empty list with the one path that `pattern` names or, if it has wildcards or ranges and
 * names nothing itself, with its matches in natural order ("part-2" before "part-10"). Fails if
 * there is no match, and warns if a folder had to be left out. The caller clears the list, on
 * failure too.
 */
int stl_paths_find(struct stl_paths *paths, const char *pattern, stl_remote *remote,
                   struct stl_warnings *warnings, stl_error *err);

#endif
