/* Steps that views share. Each changes a copy that has not been returned to the caller yet. */
#ifndef STL_ARRAY_VIEW_H
#define STL_ARRAY_VIEW_H

#include "array/array.h"

/* Restores the row map's simplest form after a change. */
void stl_view_simplify_rows(stl_array *view);

/* Makes rows of `elements` elements out of the present ones. The shape is left to the caller. */
int stl_view_regroup(stl_array *view, uint64_t elements, stl_error *err);

int stl_view_too_deep(stl_error *err);

#endif
