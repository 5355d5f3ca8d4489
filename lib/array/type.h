/* How one element is stored. */
#ifndef STL_ARRAY_TYPE_H
#define STL_ARRAY_TYPE_H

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

/* Whether two types differ in byte order at most. */
bool stl_type_same_layout(const struct stl_type *a, const struct stl_type *b);

/* Numeric or bool: what a batch can hold. */
bool stl_dtype_is_loadable(stl_dtype dtype);

#endif
