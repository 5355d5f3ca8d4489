/* How views are made, and the steps that several of them share. */
#ifndef STL_ARRAY_VIEW_H
#define STL_ARRAY_VIEW_H

#include "array/array.h"

/* Turns a plain array into a view of it, in place. The array is a copy that nobody else has seen.
 */
typedef int (*stl_view_edit)(stl_array *view, const void *arguments, stl_error *err);

/* Makes a view by editing a copy of the array, or of each of its parts. Unless the array is
 * plain, the edit may cut each row into several, but must not join rows or leave any out. */
int stl_view_by_editing(stl_array **out, const stl_array *array, stl_view_edit edit,
                        const void *arguments, stl_error *err);

/* Makes a view of an array that holds the rows of a larger one from `first_id` on. It is plain,
 * unless it was flattened from rows that lie apart. */
typedef int (*stl_view_maker)(stl_array **out, const stl_array *plain, uint64_t first_id,
                              const void *arguments, stl_error *err);

/* Makes a view in which a new row may consist of several old ones. A concatenation is taken apart
 * into plain arrays, and their views are concatenated again. Rows that were chosen one by one are
 * refused, with `advice`, because they do not lie evenly spaced. */
int stl_view_across_rows(stl_array **out, const stl_array *array, stl_view_maker make,
                         const void *arguments, const char *advice, stl_error *err);

/* Like stl_view_by_editing, for an edit that joins rows. */
int stl_view_by_joining_rows(stl_array **out, const stl_array *array, stl_view_edit edit,
                             const void *arguments, stl_error *err);

/* Brings the row map into its simplest form, so that evenly spaced rows need only a stride. */
void stl_view_simplify_rows(stl_array *view);

/* Splits or joins the rows so that each has `elements` elements. The caller sets the new shape. */
int stl_view_regroup(stl_array *view, uint64_t elements, stl_error *err);

/* Makes each row `count` times as long. `outer` says where the old rows lie within a new one. */
int stl_view_widen_rows(stl_array *view, struct stl_pattern outer, uint64_t count, stl_error *err);

/* The error for a pattern that would need more digits than it can hold. */
int stl_view_too_deep(stl_error *err);

#endif
