/* NumPy's spelling of a dtype: a string such as '<f4', or a list of members. */
#ifndef STL_FORMAT_DESCR_H
#define STL_FORMAT_DESCR_H

#include "base/type.h"
#include "format/literal.h"

/* Reads a descr into a zeroed type, which the caller clears, on failure too. For one that is
 * well-formed but cannot be loaded, `*unloadable` says what it is and what to do; else it is NULL.
 */
int stl_descr_parse(struct stl_literal *text, struct stl_type *type, const char **unloadable);

/* The type that an options struct gives by `dtype` or by `descr`; STL_DTYPE_NONE if by neither. */
int stl_type_from_options(struct stl_type *type, uint32_t dtype, const char *descr, stl_error *err);

#endif
