/* Opens a file that belongs to another, such as an index, or the description of a folder. */
#ifndef STL_FORMAT_BESIDE_H
#define STL_FORMAT_BESIDE_H

#include "base/error.h"
#include "format/input.h"

/* It points into itself, so it must not be copied. A zeroed struct is closed. */
struct stl_beside {
    char *path;
    struct stl_handle handle;
    struct stl_phrase label;
    struct stl_input input; /* all of the file, as it lies */
};

/* Opens the file whose path is `path` with `new_ending` in place of `ending`. The caller closes it,
 * on failure too. */
int stl_beside_open(struct stl_beside *file, const char *path, const char *ending,
                    const char *new_ending, stl_remote *remote, stl_error *err);

/* The same, but returns 1 if the file is open, and 0 if it is missing or forbidden, or if `path`
 * lacks that ending. */
int stl_beside_open_if_there(struct stl_beside *file, const char *path, const char *ending,
                             const char *new_ending, stl_remote *remote, stl_error *err);

void stl_beside_close(struct stl_beside *file);

/* Whether `name`, which may be NULL, is a relative path that cannot lead out of its folder. */
bool stl_stays_in_folder(const char *name);

#endif
