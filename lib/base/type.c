#include "base/type.h"

#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "element.h"

static const char *const names[] = {
    [STL_BOOL] = "bool",
    [STL_UINT8] = "uint8",
    [STL_INT8] = "int8",
    [STL_UINT16] = "uint16",
    [STL_INT16] = "int16",
    [STL_UINT32] = "uint32",
    [STL_INT32] = "int32",
    [STL_UINT64] = "uint64",
    [STL_INT64] = "int64",
    [STL_FLOAT16] = "float16",
    [STL_BFLOAT16] = "bfloat16",
    [STL_FLOAT32] = "float32",
    [STL_FLOAT64] = "float64",
    [STL_COMPLEX64] = "complex64",
    [STL_COMPLEX128] = "complex128",
    [STL_FLOAT8_E4M3FN] = "float8_e4m3fn",
    [STL_FLOAT8_E5M2] = "float8_e5m2",
    [STL_VOID] = "void",
    [STL_RECORD] = "record",
};

const char *stl_dtype_name(stl_dtype dtype)
{
    return (size_t)dtype < STL_COUNT_OF(names) ? names[dtype] : NULL;
}

size_t stl_dtype_bytes(stl_dtype dtype)
{
    return stl_element_bytes(dtype);
}

bool stl_dtype_is_loadable(stl_dtype dtype)
{
    return stl_element_bytes(dtype) != 0;
}

stl_dtype stl_dtype_from_name(const char *name)
{
    for (size_t i = 0; name && i < STL_COUNT_OF(names); i++)
        if (stl_dtype_is_loadable((stl_dtype)i) && !strcmp(names[i], name))
            return (stl_dtype)i;
    return STL_DTYPE_NONE;
}

void stl_type_clear(struct stl_type *type)
{
    for (size_t i = 0; i < type->member_count; i++) {
        free(type->members[i].name);
        free(type->members[i].shape);
        stl_type_clear(&type->members[i].type);
    }
    free(type->members);
    memset(type, 0, sizeof *type);
}

bool stl_type_same_layout(const struct stl_type *a, const struct stl_type *b)
{
    if (a->dtype != b->dtype || a->bytes != b->bytes || a->member_count != b->member_count)
        return false;
    for (size_t i = 0; i < a->member_count; i++) {
        const struct stl_member *x = &a->members[i];
        const struct stl_member *y = &b->members[i];
        if (strcmp(x->name, y->name) != 0 || x->offset != y->offset || x->rank != y->rank ||
            (x->rank && memcmp(x->shape, y->shape, x->rank * sizeof *x->shape) != 0) ||
            !stl_type_same_layout(&x->type, &y->type))
            return false;
    }
    return true;
}
