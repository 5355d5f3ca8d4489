/* Spanned arrays: those whose rows are made of spans of another array's rows. They are the ragged,
 * padded and packed arrays and their companions. array.h has their members, and sequences.h the
 * terms. */
#ifndef STL_ARRAY_RAGGED_H
#define STL_ARRAY_RAGGED_H

#include "array/view.h"

/* ---- ragged.c ---- */

/* Makes the ragged array whose row i is the rows from offsets[i] up to offsets[i + 1] of `values`,
 * after checking those numbers. Takes over the `rows` + 1 offsets, which came from malloc, on
 * failure too. */
int stl_array_from_offsets(stl_array **out, const stl_array *values, uint64_t *offsets,
                           uint64_t rows, stl_error *err);

/* What a spanned array is made of. */
struct stl_spanned_parts {
    const stl_array *values;
    const stl_array *filling; /* NULL for a ragged array */
    struct stl_sequences *sequences;
    struct stl_row_form form;
};

static inline struct stl_spanned_parts stl_spanned_parts_of(const stl_array *array)
{
    return (struct stl_spanned_parts){array->values, array->filling, array->sequences, array->form};
}

/* Makes a spanned array, with copies of the two arrays and a reference of its own. */
int stl_spanned_make(stl_array **out, struct stl_spanned_parts parts, stl_error *err);

/* The same, with other sequences, which it takes over. NULL is reported as a lack of memory. */
int stl_spanned_make_with(stl_array **out, struct stl_spanned_parts parts,
                          struct stl_sequences *sequences, stl_error *err);

/* Refuses an array that is not ragged, on behalf of the view that is named. */
int stl_array_check_ragged(const stl_array *array, const char *view, stl_error *err);

/* Finds the part of the values that holds an item, and makes `*item` count within that part. Lowers
 * `*count` to the items from there on that follow each other in the part. */
size_t stl_values_locate(const stl_array *values, uint64_t *item, uint64_t *count);

/* ---- padding.c ---- */

/* Makes dense rows that are `rows` windows of `values`, each `length` long and `stride` apart. */
int stl_spanned_windows(stl_array **out, const stl_array *values, uint64_t rows, uint64_t length,
                        uint64_t stride, stl_error *err);

/* ---- ragged_views.c and ragged_join.c: what other views do to a spanned array ---- */

/* Takes over the map. NULL is reported as a lack of memory. */
int stl_spanned_with_map(stl_array **out, const stl_array *array, struct stl_id_map *map,
                         stl_error *err);

/* Slices axis 1. The caller has checked that the slice fits. */
int stl_spanned_slice(stl_array **out, const stl_array *array, uint64_t start, uint64_t count,
                      int64_t step, stl_error *err);

/* Edits each item. The edit sees the values, whose axes are numbered one lower. */
int stl_spanned_by_editing(stl_array **out, const stl_array *array, stl_view_edit edit,
                           const void *arguments, stl_error *err);

/* The arrays agree in row shape and dtype, and at least one is spanned. */
int stl_spanned_concatenate(stl_array **out, stl_array *const *arrays, size_t count,
                            stl_error *err);

/* The error for a view that would change or move axis 1. */
int stl_spanned_refuse(const stl_array *array, const char *view, stl_error *err);

#endif
