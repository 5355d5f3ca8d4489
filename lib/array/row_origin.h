/* Tells where a row of bytes is stored, for a message about its content. */
#ifndef STL_ARRAY_ROW_ORIGIN_H
#define STL_ARRAY_ROW_ORIGIN_H

#include "array/array.h"

/* Such as: row 7 (the file "cats/3.jpg"), or: row 7 (at offset 1536 of "a.tar"). */
struct stl_row_origin {
    char text[2 * sizeof(struct stl_phrase) + 64];
};

/* `bytes` is a ragged array of uint8. */
struct stl_row_origin stl_row_origin_of(const stl_array *bytes, uint64_t row);

#endif
