#include "cache/shared_copy.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"

int stl_shared_copy_check_track(const struct stl_track *track, stl_error *err)
{
    for (size_t i = 0; i < track->array->shard_count; i++) {
        const struct stl_source *source = track->array->shards[i].source;
        if (!stl_source_is_local(source) && !source->set)
            return stl_fail_value(err, "%s is not read in place from a local file",
                                  QUOTED(source->name));
    }
    if (track->alignment > STL_SPAN_ALIGNMENT)
        return stl_fail_value(err, "the disk's blocks of %s are too large",
                              BYTES(track->alignment));
    return 0;
}

/* Tries to pin the start of the copy, because not every driver and GPU can pin shared memory. */
static int check_device_can_pin(const struct stl_shared_copy *copy, struct stl_device *device,
                                stl_error *err)
{
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    rc = device->ops->pin_existing(device, copy->memory.data, STL_PAGES_ALIGNMENT, err);
    if (rc == 0)
        device->ops->unpin_existing(device, copy->memory.data);
    device->ops->leave(device, &scope);
    return rc;
}

static int open_memory(struct stl_shared_copy *copy, const struct stl_track *track,
                       struct stl_host_limit *host_limit, stl_error *err)
{
    struct stl_shared_key key;
    int rc = stl_shared_key_make(&key, &copy->layout, track, err);
    if (rc < 0)
        return rc;
    const uint64_t flags_at = stl_align_up(copy->layout.bytes, STL_PAGES_ALIGNMENT);
    const uint64_t bytes = stl_align_up(flags_at + copy->layout.segment_count, STL_SPAN_ALIGNMENT);
    if ((rc = stl_shared_memory_open(&copy->memory, key, bytes, host_limit, err)) < 0)
        return rc;
    copy->filled = (_Atomic uint8_t *)(copy->memory.data + flags_at);
    return stl_shared_memory_allocate(&copy->memory, flags_at, bytes - flags_at)
               ? 0
               : stl_fail_memory(err);
}

int stl_shared_copy_open(struct stl_shared_copy **out, const struct stl_track *track,
                         struct stl_device *device, struct stl_layout_limits limits,
                         struct stl_host_limit *host_limit, stl_error *err)
{
    struct stl_shared_copy *copy = calloc(1, sizeof *copy);
    if (!copy)
        return stl_fail_memory(err);
    int rc = stl_shared_layout_plan(&copy->layout, track, limits, err);
    if (rc == 0)
        rc = open_memory(copy, track, host_limit, err);
    if (rc == 0)
        rc = check_device_can_pin(copy, device, err);
    if (rc < 0)
        stl_shared_copies_close(copy);
    else
        *out = copy;
    return rc;
}

void stl_shared_copies_close(struct stl_shared_copy *first)
{
    while (first) {
        struct stl_shared_copy *next = first->next;
        stl_shared_memory_close(&first->memory);
        stl_shared_layout_clear(&first->layout);
        free(first);
        first = next;
    }
}
