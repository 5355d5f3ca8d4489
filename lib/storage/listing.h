/* Finds the objects that an S3 glob or folder stands for, with ListObjectsV2. */
#ifndef STL_STORAGE_LISTING_H
#define STL_STORAGE_LISTING_H

#include "storage/paths.h"
#include "storage/response.h"

/* Whether an s3:// address must be listed: it has a wildcard, or it names a bucket or ends with a
 * slash. */
bool stl_s3_needs_listing(const char *address);

/* Fills an empty list with the addresses that match, in no order. Fails if there is none. */
int stl_s3_list(struct stl_paths *matches, const char *address, stl_remote *remote, stl_error *err);

/* A listing in progress. It is declared here for the fuzzer. */
struct stl_listing {
    const char *address; /* as the user wrote it */
    const char *bucket;  /* "s3://bucket/" */
    const char *pattern; /* for the keys: a glob, or a folder that is "" or ends with a slash */
    struct stl_paths *matches;
    char token[4096]; /* asks for the next page; "" if there is none */
};

/* Adds the matching keys of one page, and sets the token. */
int stl_listing_parse_page(struct stl_listing *listing, struct stl_text page, stl_error *err);

#endif
