/* Describes how one element is stored in a file: a number, or a record with named members. */
#ifndef STL_BASE_TYPE_H
#define STL_BASE_TYPE_H

#include <stdbool.h>

#include "stloader.h"

struct stl_member;

struct stl_type {
    stl_dtype dtype; /* STL_DTYPE_NONE: a record's member that cannot be loaded, such as text */
    bool swapped;    /* not in the machine's byte order */
    uint64_t bytes;
    size_t member_count;
    struct stl_member *members; /* of STL_RECORD; owned */
};

struct stl_member {
    char *name; /* owned */
    uint64_t offset;
    uint32_t rank;   /* of a member that is itself an array */
    uint64_t *shape; /* owned; NULL at rank 0 */
    struct stl_type type;
};

/* Frees what a type owns, and zeroes it. */
void stl_type_clear(struct stl_type *type);

/* Whether two types are the same, apart from their byte order. */
bool stl_type_same_layout(const struct stl_type *a, const struct stl_type *b);

/* Whether a batch can hold this dtype, which is so for numbers and bool. */
bool stl_dtype_is_loadable(stl_dtype dtype);

#endif
