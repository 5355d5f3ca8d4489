/* Lists that grow. */
#ifndef STL_BASE_GROW_H
#define STL_BASE_GROW_H

#include <stdlib.h>

#include "base/math.h"

/* Returns the list, which is moved if it needs more room. If memory runs out, returns it as it was,
 * and leaves `*capacity` below `needed`. */
static inline void *stl_grown(void *list, size_t *capacity, size_t needed, size_t entry_bytes)
{
    if (needed <= *capacity)
        return list;
    const size_t count = stl_max(needed, 2 * *capacity + 16);
    void *moved = realloc(list, stl_min(stl_mul_capped(count, entry_bytes), INT64_MAX));
    *capacity = moved ? count : *capacity;
    return moved ? moved : list;
}

/* Makes room for `needed` entries in a list from malloc, and is false if memory runs out. */
#define STL_GROW(list, capacity, needed)                                                           \
    ((list) = stl_grown(list, &(capacity), needed, sizeof *(list)), (needed) <= (capacity))

#endif
