/* Turns packed numbers into floats, as NetCDF's scale_factor, add_offset and _FillValue ask. */
#ifndef STL_CHUNKS_UNPACK_H
#define STL_CHUNKS_UNPACK_H

#include "base/type.h"

#define STL_MAX_MISSING_VALUES 8

struct stl_unpacking {
    stl_dtype dtype; /* of the result; STL_DTYPE_NONE if nothing is unpacked */
    stl_dtype stored_dtype;
    bool swapped; /* the stored numbers are not in the machine's byte order */
    double scale;
    double offset;
    size_t missing_count;
    double missing[STL_MAX_MISSING_VALUES];
};

/* Checks the caller's options against the stored type. `label` names the array in a message. */
int stl_unpacking_init(struct stl_unpacking *unpacking, const stl_unpack_options *options,
                       const struct stl_type *stored, const char *label, stl_error *err);

/* Neither `in` nor `out` need be aligned. */
void stl_unpack(const struct stl_unpacking *unpacking, const uint8_t *in, uint8_t *out,
                uint64_t count);

#endif
