/* The public calls by which the caller gives a loader each batch's ids. */
#include <stdlib.h>

#include "base/error.h"
#include "base/ids.h"
#include "loader/loader.h"
#include "random.h"

/* Checks that the loader takes ids, and starts it if it was deferred. */
static int prepare_to_submit(stl_loader *loader, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc == 0 && loader->sampler->schedule)
        rc = stl_fail_value(err, "only a loader with a batch_size of 0 takes ids from the caller");
    return rc < 0 ? rc : stl_loader_start(loader, err);
}

/* Copies ids from the GPU to `out`, after the work that is queued on `stream`. */
static int copy_ids_to_host(struct stl_device *device, void *out, const stl_buffer *ids,
                            void *stream, stl_error *err)
{
    if (device->kind != STL_DEVICE_CUDA)
        return stl_fail_value(err, "the row ids are on a GPU, but the loader is on the CPU");
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    rc = stl_device_copy_now(device, out, ids->data, ids->count * stl_dtype_bytes(ids->dtype),
                             stream == STL_NO_STREAM ? NULL : stream, err);
    device->ops->leave(device, &scope);
    return rc;
}

int stl_loader_submit_numbered(stl_loader *loader, const stl_buffer *given, uint64_t epoch,
                               uint64_t number, void *stream, stl_error *err)
{
    stl_buffer ids;
    int rc = stl_ids_describe(&ids, given, err);
    if (rc < 0 || (rc = prepare_to_submit(loader, err)) < 0)
        return rc;
    struct stl_submission *batch = malloc(sizeof *batch + ids.count * sizeof *batch->ids);
    if (!batch)
        return stl_fail_memory(err);
    batch->random_key = stl_derive(stl_mix(epoch), number);
    batch->count = ids.count;
    if (ids.on_device && ids.count) {
        rc = copy_ids_to_host(loader->resources.device, batch->ids, &ids, stream, err);
        ids.data = batch->ids;
    }
    if (rc == 0)
        rc = stl_ids_widen(batch->ids, ids.data, ids.count, ids.dtype, loader->config.rows, err);
    if (rc < 0) {
        free(batch);
        return rc;
    }
    stl_submit_batch(loader->sampler, batch);
    stl_pipeline_note_submission(&loader->pipeline);
    return 0;
}

int stl_loader_submit(stl_loader *loader, const stl_buffer *ids, void *stream, stl_error *err)
{
    const int rc = stl_loader_check(loader, err);
    if (rc < 0)
        return rc;
    const stl_loader_options *options = &loader->config.options;
    const uint64_t number = loader->submissions++ * options->world_size + options->rank;
    return stl_loader_submit_numbered(loader, ids, 0, number, stream, err);
}

int stl_loader_submit_end(stl_loader *loader, stl_error *err)
{
    int rc = prepare_to_submit(loader, err);
    if (rc == 0 && (rc = stl_submit_end(loader->sampler, err)) == 0)
        stl_pipeline_note_submission(&loader->pipeline);
    return rc;
}
