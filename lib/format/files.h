/* Arrays with a row for each of many files, and what image folders and tar files share. */
#ifndef STL_FORMAT_FILES_H
#define STL_FORMAT_FILES_H

#include "array/array.h"
#include "storage/paths.h"

/* Makes the ragged array of some local files' bytes. Messages call it `name`. Takes over the paths
 * and leaves the list empty, on failure too. */
int stl_array_from_local_files(stl_array **out, const char *name, struct stl_paths *paths,
                               stl_error *err);

/* Whether the `length` bytes of a file's or folder's name say that a tool made it for itself, as
 * macOS does "._0.jpg" and Jupyter ".ipynb_checkpoints". */
bool stl_is_by_product(const char *name, size_t length);

#endif
