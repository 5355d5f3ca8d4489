/* A fetch gets one range of a remote file, or one page of a listing, and blocks until it has it. It
 * retries what fails, races a slow request with a second one, and accepts only bytes from the right
 * place in the right version of the file. */
#ifndef STL_STORAGE_FETCH_H
#define STL_STORAGE_FETCH_H

#include "storage/remote.h"

/* What tells one version of a remote file from the next. */
struct stl_object_version {
    uint64_t bytes;
    uint64_t etag_hash;          /* 0 if the server gives no ETag */
    uint64_t last_modified_hash; /* counts only without an ETag; 0 if that is missing too */
};

/* The hash that changes with the file, or 0 if the server gives no way to notice a change. */
static inline uint64_t stl_object_version_hash(const struct stl_object_version *version)
{
    return version->etag_hash ? version->etag_hash : version->last_modified_hash;
}

struct stl_fetch {
    stl_remote *remote;
    const char *address;
    const char *name;             /* for messages, with no secret in it */
    const char *listing_query;    /* NULL to get a range; else `address` is a bucket to list */
    const atomic_bool *cancelled; /* ends the fetch with -ECANCELED once set; may be NULL */
    uint64_t offset;
    uint64_t length; /* above 0; it may pass the file's end. For a listing, the room in `out` */
    uint8_t *out;

    /* If `has_version` is set, the file must still have this version. Else the fetch sets both. */
    bool has_version;
    struct stl_object_version version;

    uint64_t received; /* starts at 0, and counts the bytes in `out` */
};

int stl_fetch(struct stl_fetch *fetch, stl_error *err);

#endif
