/* Counts the program's own allocations and mappings, and refuses them, or new threads, on request.
 * A test that uses it links with SCARCE_WRAPS. */
#ifndef T_SCARCE_H
#define T_SCARCE_H

#include <stdatomic.h>
#include <stdbool.h>

enum resource { ALLOCATION, MAPPING, THREAD_START, RESOURCES };

struct scarce {
    atomic_long fail_in[RESOURCES]; /* if above 0: the request, counted from now, that fails */
    atomic_bool lasting;            /* every later one fails too */
    atomic_long refused;

    atomic_long blocks; /* of the heap, and their sizes */
    atomic_long heap_bytes;
    atomic_long mapped_bytes;
};

extern struct scarce scarce;

#endif
