/* One small dataset, and the options that make a loader read it in each way. */
#ifndef T_WAYS_H
#define T_WAYS_H

#include "dataset.h"

/* No row, and no shard, begins or ends with a sector. */
#define WAYS_ROWS 2003
#define WAYS_ROW_BYTES 701
#define WAYS_DATASET                                                                               \
    {                                                                                              \
        .rows = WAYS_ROWS, .row_bytes = WAYS_ROW_BYTES, .header = 80, .shards = 3                  \
    }
#define WAYS_BATCH 32

#define WHOLE_EPOCH UINT64_MAX

enum way { WAY_RANDOM, WAY_SEQUENTIAL, WAY_BLOCKS, WAY_SWEEP, WAY_RESIDENT, WAYS };

#define FOR_EACH_WAY(way) for (enum way way = WAY_RANDOM; (way) < WAYS; (way)++)

/* The strategies, as the statistics name them. */
extern const char *const way_names[WAYS];

/* WAY_RESIDENT ignores `io`. */
stl_loader_options way_options(enum way way, stl_io io, stl_device_kind device);

/* Checks a batch that was taken on the default stream, and releases it. Writes its ids, unless
 * `ids` is NULL. */
bool batch_is_right(stl_batch *batch, stl_device_kind device, const struct dataset *dataset,
                    int64_t *ids);

/* Whether the rest of the loader's epoch has every row once, each with the right bytes. */
bool epoch_is_right(stl_loader *loader, const struct dataset *dataset);

#endif
