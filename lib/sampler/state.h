/* A loader's place as JSON. Every later release must read what this one writes. */
#ifndef STL_SAMPLER_STATE_H
#define STL_SAMPLER_STATE_H

#include "base/warnings.h"
#include "sampler/schedule.h"

/* Hashes of a loader's shards, by which a loaded state notices that its row ids now mean other
 * rows. None depends on the folder that the files are in. */
struct stl_shard_digest {
    uint32_t count;
    uint32_t contents; /* of each shard's row count and first bytes, in order */
    uint32_t names;    /* of those and the file names, in order */
    uint32_t name_set; /* of the same, whatever the order */
};

struct stl_state {
    struct stl_schedule schedule;
    struct stl_cursor cursor;
    struct stl_shard_digest shards;
    bool lacks_shards;     /* the JSON has no digest, as in the first release */
    struct stl_cuts *cuts; /* of the loader's data, which a loaded state may not have used */
};

/* Returns the length of the JSON, or -ERANGE if it does not fit. */
int stl_state_write(const struct stl_state *state, char *json, size_t capacity, stl_error *err);

/* Checks that `json` suits the loader that `state` describes, and then overwrites the seed, the
 * block sizes and the cursor with the saved ones. Only a block shuffle saves the cursor's lanes. */
int stl_state_read(struct stl_state *state, const char *json, struct stl_warnings *warnings,
                   stl_error *err);

#endif
