/* Limits on what a file may claim, so that a damaged or hostile one cannot take all memory or time.
 * Each is far above real files. docs/formats.md lists them. */
#ifndef STL_FORMAT_BOUNDS_H
#define STL_FORMAT_BOUNDS_H

#include "base/math.h"

#define STL_MAX_NPY_HEADER (4 * STL_MIB)
#define STL_MAX_JSON_BYTES (100 * STL_MIB)
#define STL_MAX_JSON_VALUES (UINT64_C(1) << 22)
#define STL_MAX_ZIP_DIRECTORY (100 * STL_MIB)
#define STL_MAX_ARROW_METADATA (100 * STL_MIB)
#define STL_MAX_ARROW_FIELDS 100000
#define STL_MAX_ARROW_KEY 4096
#define STL_MAX_NESTING 16
#define STL_MAX_DECODED (1024 * STL_GIB)

/* The most that is inflated only to count the rows of a file whose header does not say. */
#define STL_MAX_MEASURED (4 * STL_GIB)

#endif
