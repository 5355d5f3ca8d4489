#include "ways.h"

#include <stdlib.h>
#include <string.h>

const char *const way_names[WAYS] = {"random", "sequential", "blocks", "sweep", "resident"};

stl_loader_options way_options(enum way way, stl_io io, stl_device_kind device)
{
    return (stl_loader_options){
        .size = sizeof(stl_loader_options),
        .shuffle = way == WAY_SEQUENTIAL ? STL_SHUFFLE_NONE
                   : way == WAY_BLOCKS   ? STL_SHUFFLE_BLOCK
                                         : STL_SHUFFLE_FULL,
        .batch_size = WAYS_BATCH,
        .block_bytes = 20000,
        .shuffle_window = 150000,
        .memory = way == WAY_RESIDENT ? 8000000
                  : way == WAY_SWEEP  ? 1400000
                                      : 700000,
        .with_index = 1,
        .io = way == WAY_RESIDENT ? STL_IO_RESIDENT : io,
        .no_sweep = way != WAY_SWEEP,
        .device = device,
    };
}

bool batch_is_right(stl_batch *batch, stl_device_kind device, const struct dataset *dataset,
                    int64_t *ids)
{
    const uint64_t rows = stl_batch_rows(batch);
    void *data = device_read(device, stl_batch_data(batch, 0), rows * dataset->row_bytes);
    int64_t *own_ids = device_read(device, stl_batch_ids(batch), rows * sizeof *ids);
    stl_batch_release(batch, NULL);
    const bool right = dataset_matches(dataset, data, own_ids, rows);
    if (ids)
        memcpy(ids, own_ids, rows * sizeof *ids);
    free(data);
    free(own_ids);
    return right;
}

bool epoch_is_right(stl_loader *loader, const struct dataset *dataset)
{
    int64_t *ids = must_allocate(dataset->rows * sizeof *ids);
    const bool right = loader_take(loader, dataset, WHOLE_EPOCH, ids) == (int64_t)dataset->rows &&
                       is_permutation(ids, dataset->rows);
    free(ids);
    return right;
}
