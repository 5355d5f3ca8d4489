/* Files whose format another library knows. The public calls are in stloader/chunks.h. */
#ifndef STL_FORMAT_RAW_FILE_H
#define STL_FORMAT_RAW_FILE_H

#include "storage/source.h"

/* Makes a source of all of a file's bytes. A remote file needs `remote`. */
int stl_source_from_path(struct stl_source **out, const char *path, stl_remote *remote,
                         stl_error *err);

#endif
