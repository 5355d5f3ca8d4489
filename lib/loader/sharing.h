/* Decides which tracks a loader keeps in copies that it shares with the host's other processes. */
#ifndef STL_LOADER_SHARING_H
#define STL_LOADER_SHARING_H

#include "base/warnings.h"
#include "cache/shared_copy.h"

struct stl_budget;
struct stl_demand;

/* What came of a loader's attempts to share. */
struct stl_shared_tracks {
    struct stl_device *device;      /* that must be able to pin the copies; set beforehand */
    struct stl_shared_copy *copies; /* a list; the loader closes them after its caches */
    stl_error refusal;              /* why the largest track that is not shared is not; or code 0 */
};

/* Makes those tracks resident that can be shared, and takes their cost from `*left`. The others are
 * left as they are, to be read privately. */
void stl_choose_shared(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left);

/* Warns if sharing was asked for, and a track that is read from files is not shared. */
int stl_warn_if_not_shared(const struct stl_shared_tracks *shared,
                           const stl_loader_options *options, struct stl_warnings *warnings,
                           stl_error *err);

#endif
