/* Addresses of remote files: s3://bucket/key, https://... and http://... */
#ifndef STL_STORAGE_URL_H
#define STL_STORAGE_URL_H

#include <stdbool.h>

#include "stloader.h"

#define STL_S3_SCHEME "s3://"

/* Room for a URL. S3's longest key takes 3,072 bytes once it is encoded. */
#define STL_URL_BYTES 16384

bool stl_is_s3_address(const char *address);
bool stl_is_remote_address(const char *address);

/* Returns a copy of an address, for the caller to free, without the parts of a URL that may be
 * secret: its query, user name and password. Returns NULL if memory ran out. */
char *stl_public_address(const char *address);

/* A URL under construction. A zeroed struct is empty. */
struct stl_url {
    size_t length;
    bool too_long; /* something did not fit, so the text must not be used */
    char text[STL_URL_BYTES];
};

/* Appends `length` bytes as they are. */
void stl_url_append(struct stl_url *url, const char *text, size_t length);

/* Appends `text` with every byte percent-encoded, except letters, digits, "-._~" and those in
 * `also_kept`. */
void stl_url_append_encoded(struct stl_url *url, const char *text, const char *also_kept);

/* Appends an http(s) address that the user gave, encoding only what no URL may contain. */
void stl_url_append_address(struct stl_url *url, const char *address);

/* Where S3 requests go. */
struct stl_s3_endpoint {
    const char *url; /* NULL for Amazon's own */
    bool bucket_in_host;
};

/* Appends the URL of "s3://bucket/key" at an endpoint. The key may be empty. */
int stl_url_append_s3(struct stl_url *url, const char *address,
                      const struct stl_s3_endpoint *endpoint, const char *region, stl_error *err);

/* Whether `length` bytes are all letters, digits, '-', '.' or '_', and so safe in a host name. */
bool stl_is_plain_name(const char *text, size_t length);

#endif
