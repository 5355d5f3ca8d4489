/* Arrays that choose their rows. Such an array has one or more parts, each a plain array, and an id
 * map. The map's rows count through the parts, one part after another. */
#ifndef STL_ARRAY_PARTS_H
#define STL_ARRAY_PARTS_H

#include "array/array.h"

/* Makes an array that maps its ids through `map` to the rows of `parts`. If the map is only a slice
 * of one part, the result is a plain array. Takes over the map, the parts and the list, which came
 * from malloc, on failure too. A NULL among these is reported as a lack of memory. */
int stl_array_from_parts(stl_array **out, stl_array **parts, size_t count, struct stl_id_map *map,
                         stl_error *err);

/* The same, with copies of the parts of `array`. For a spanned array or an image array, the map
 * gives its own rows. */
int stl_array_with_map(stl_array **out, const stl_array *array, struct stl_id_map *map,
                       stl_error *err);

/* Destroys the parts and frees the list. Either may be NULL. */
void stl_parts_destroy(stl_array **parts, size_t count);

/* Finds the part that holds a row of the array's map, and makes `*row` count within that part. */
size_t stl_array_find_part(const stl_array *array, uint64_t *row);

/* The plain array that holds the rows of a segment of the map, which has no inner map. */
int stl_array_from_segment(stl_array **out, const stl_array *array, struct stl_id_segment segment,
                           stl_error *err);

#endif
