/* Signs a GET to S3 with AWS Signature Version 4. libcurl can sign too, but versions that are still
 * common, such as Ubuntu 22.04's, leave out headers that S3 wants signed. */
#ifndef STL_STORAGE_SIGNATURE_H
#define STL_STORAGE_SIGNATURE_H

#include <stdbool.h>
#include <time.h>

#include "stloader.h"

/* Credentials, held by value. All are printable ASCII. */
struct stl_s3_keys {
    char id[256];
    char secret[256];
    char token[8192]; /* "" if there is none */
};

#define STL_MOST_SIGNED_HEADERS 6

struct stl_signed_headers {
    size_t count;
    const char *lines[STL_MOST_SIGNED_HEADERS]; /* "name:value" each */
    size_t used;
    char text[sizeof(struct stl_s3_keys) + 2048]; /* holds the lines */
};

/* Makes the headers that authorize a GET of `url`. Its path and query must be in canonical form
 * already: percent-encoded, and with the parameters in order of their names. */
int stl_sign_request(struct stl_signed_headers *headers, const char *url,
                     const struct stl_s3_keys *keys, const char *region, bool requester_pays,
                     time_t now, stl_error *err);

#endif
