/* Keeps fetched bytes in a local folder, which any number of threads and processes may share.
 *
 * A remote file is cut into segments of 16 MiB. Each has a sparse local file: a table with a CRC
 * for each 4 KiB page, and then the pages. A page counts only if it matches its CRC, so a kill or a
 * crash at any moment loses at most what was being written. When the folder is full, the segments
 * that were used longest ago are deleted. If the folder fails, reads are simply fetched. */
#ifndef STL_STORAGE_DISK_CACHE_H
#define STL_STORAGE_DISK_CACHE_H

#include <stdatomic.h>

#include "stloader.h"

struct stl_disk_cache;

/* Makes the folder if it is missing, and checks that it can be written. A `limit_bytes` of 0 means
 * half of the room that the cache could have. The caller frees the cache with free(). */
int stl_disk_cache_open(struct stl_disk_cache **out, const char *folder, uint64_t limit_bytes,
                        stl_error *err);

/* Where the bytes of one remote file come from. */
struct stl_cache_origin {
    const char *key; /* names this version of the file; 64 hexadecimal digits */
    int (*fetch)(void *context, uint64_t offset, uint64_t length, uint8_t *out, stl_error *err);
    void *context;
    const atomic_bool *cancelled; /* ends any wait for another process; may be NULL */
};

/* Reads a range, fetching and storing the pages that are missing. The range starts on a page, and
 * ends on one or at the file's end. */
int stl_disk_cache_read(const struct stl_disk_cache *cache, const struct stl_cache_origin *origin,
                        uint64_t offset, uint64_t length, uint8_t *out, stl_error *err);

#endif
