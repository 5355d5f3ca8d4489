#include "storage/object.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "storage/disk_cache.h"
#include "storage/http.h"

struct stl_object *stl_object_retain(struct stl_object *object)
{
    atomic_fetch_add(&object->references, 1);
    return object;
}

void stl_object_release(struct stl_object *object)
{
    if (!object || atomic_fetch_sub(&object->references, 1) != 1)
        return;
    stl_remote_destroy(object->remote);
    free(object->name);
    free(object);
}

static int fetch_first_page(struct stl_object *object, uint8_t *page, const atomic_bool *cancelled,
                            stl_error *err)
{
    struct stl_fetch fetch = {.remote = object->remote,
                              .address = object->address,
                              .name = object->name,
                              .cancelled = cancelled,
                              .length = STL_OBJECT_PAGE_BYTES,
                              .out = page};
    const int rc = stl_fetch(&fetch, err);
    object->version = fetch.version;
    return rc;
}

int stl_object_open(struct stl_object **out, const char *address, stl_remote *remote,
                    uint8_t first_page[STL_OBJECT_PAGE_BYTES], const atomic_bool *cancelled,
                    stl_error *err)
{
    const size_t address_bytes = strlen(address) + 1;
    struct stl_object *object = calloc(1, sizeof *object + address_bytes);
    if (!object)
        return stl_fail_memory(err);
    atomic_init(&object->references, 1);
    memcpy(object->address, address, address_bytes);
    object->remote = stl_remote_retain(remote);
    object->name = stl_public_address(address);
    const int rc =
        object->name ? fetch_first_page(object, first_page, cancelled, err) : stl_fail_memory(err);
    if (rc < 0)
        stl_object_release(object);
    else
        *out = object;
    return rc;
}

/* One call of stl_object_read. */
struct object_read {
    const struct stl_object *object;
    const atomic_bool *cancelled;
};

static int fetch_range(void *context, uint64_t offset, uint64_t length, uint8_t *out,
                       stl_error *err)
{
    const struct object_read *read = context;
    const struct stl_object *object = read->object;
    struct stl_fetch fetch = {.remote = object->remote,
                              .address = object->address,
                              .name = object->name,
                              .cancelled = read->cancelled,
                              .offset = offset,
                              .length = length,
                              .out = out,
                              .has_version = true,
                              .version = object->version};
    return stl_fetch(&fetch, err);
}

/* The object's name in the disk cache: a hash of where it is and of its version. So no key can lead
 * out of the cache's folder, no secret is written there, and an old version is never served. */
static struct stl_sha256_hex cache_key(const struct stl_object *object)
{
    const struct stl_object_version *version = &object->version;
    const char *endpoint = stl_is_s3_address(object->address) ? object->remote->endpoint_url : NULL;
    char identity[256];
    snprintf(identity, sizeof identity, "%s %s %" PRIu64 " %" PRIu64,
             stl_sha256_to_hex(stl_sha256(endpoint ? endpoint : "")).text,
             stl_sha256_to_hex(stl_sha256(object->address)).text, version->bytes,
             stl_object_version_hash(version));
    return stl_sha256_to_hex(stl_sha256(identity));
}

int64_t stl_object_read(const struct stl_object *object, uint64_t offset, uint64_t length,
                        uint8_t *out, const atomic_bool *cancelled, stl_error *err)
{
    length = stl_min(length, stl_sub_capped(object->version.bytes, offset));
    if (!length)
        return 0;
    struct object_read read = {object, cancelled};
    int rc;
    if (stl_object_is_cached(object)) {
        const struct stl_sha256_hex key = cache_key(object);
        const struct stl_cache_origin origin = {key.text, fetch_range, &read, cancelled};
        rc = stl_disk_cache_read(object->remote->cache, &origin, offset, length, out, err);
    } else {
        rc = fetch_range(&read, offset, length, out, err);
    }
    return rc < 0 ? rc : (int64_t)length;
}
