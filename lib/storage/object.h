/* An object is one version of a remote file. It is constant, and any thread may read from it. */
#ifndef STL_STORAGE_OBJECT_H
#define STL_STORAGE_OBJECT_H

#include "storage/fetch.h"

/* The unit of the disk cache, and the amount that opening fetches. */
#define STL_OBJECT_PAGE_BYTES 4096

struct stl_object {
    atomic_uint references;
    stl_remote *remote;
    char *name; /* the address without its secrets; owned */
    struct stl_object_version version;
    char address[];
};

/* Makes an object for the version that the server has now. The same request brings the file's first
 * page, or all of a shorter file, to `first_page`. `cancelled` may be NULL. */
int stl_object_open(struct stl_object **out, const char *address, stl_remote *remote,
                    uint8_t first_page[STL_OBJECT_PAGE_BYTES], const atomic_bool *cancelled,
                    stl_error *err);

struct stl_object *stl_object_retain(struct stl_object *object);
void stl_object_release(struct stl_object *object);

/* Whether reads go through the disk cache. They do not if the server gives no way to notice a new
 * version of the file. */
static inline bool stl_object_is_cached(const struct stl_object *object)
{
    return object->remote->cache && stl_object_version_hash(&object->version);
}

/* Reads `length` bytes, or fewer at the file's end, and returns how many. If the object is cached,
 * `offset` and `length` must be multiples of the page. `cancelled` may be NULL. */
int64_t stl_object_read(const struct stl_object *object, uint64_t offset, uint64_t length,
                        uint8_t *out, const atomic_bool *cancelled, stl_error *err);

#endif
