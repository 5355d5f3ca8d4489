/* One copy of a track's rows, which the processes of one user on one host hold together. Its memory
 * has the rows, as the layout places them, and then a flag for each segment that says it is filled.
 */
#ifndef STL_CACHE_SHARED_COPY_H
#define STL_CACHE_SHARED_COPY_H

#include "cache/shared_layout.h"
#include "device/device.h"

struct stl_shared_copy {
    struct stl_shared_copy *next; /* in its loader's list */
    struct stl_shared_layout layout;
    struct stl_shared_memory memory;
    _Atomic uint8_t *filled; /* the flags, in `memory` */

    /* The loader sets these. */
    uint32_t ranks;           /* that are expected to hold it */
    uint64_t least_available; /* filling stops once the host has less memory available than this */
};

/* Fails unless the track's files are such that it can be shared. */
int stl_shared_copy_check_track(const struct stl_track *track, stl_error *err);

/* Joins the copy of a track's files as they are now, or creates it empty. Call it outside the
 * device, which must be able to pin the copy. */
int stl_shared_copy_open(struct stl_shared_copy **out, const struct stl_track *track,
                         struct stl_device *device, struct stl_layout_limits limits,
                         struct stl_host_limit *host_limit, stl_error *err);

/* Closes a list of copies. None may be pinned any more, or have a read in flight. */
void stl_shared_copies_close(struct stl_shared_copy *first);

#endif
