/* Settings for files that are opened by an s3://, https:// or http:// address. docs/remote.md has
 * the details. Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_REMOTE_H
#define STLOADER_REMOTE_H

#include "base.h"

STL_BEGIN_PUBLIC

typedef struct stl_remote stl_remote;

/* What signs requests to S3. The library copies the strings. */
typedef struct stl_credentials {
    uint32_t size;
    uint32_t valid_seconds; /* from a callback: when to ask again; 0 means only after a refusal */
    const char *access_key_id;
    const char *secret_access_key;
    const char *session_token; /* may be NULL */
} stl_credentials;

/* Fills in `credentials`, whose strings must stay valid until the next call, and returns 0 or a
 * negative errno. The library's threads call it, one at a time, until the last array that uses the
 * stl_remote is destroyed. */
typedef int (*stl_credentials_callback)(void *context, stl_credentials *credentials);

typedef struct stl_remote_options {
    uint32_t size;
    uint32_t anonymous; /* nonzero: sign nothing, as for a public bucket */
    /* With neither of these two, credentials come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
     * AWS_SESSION_TOKEN. */
    const stl_credentials *credentials;
    stl_credentials_callback get_credentials;
    void *credentials_context;

    const char *endpoint_url; /* default AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, or Amazon's */
    const char *region;       /* default AWS_REGION, AWS_DEFAULT_REGION, or "us-east-1" */
    const char *ca_bundle;    /* default AWS_CA_BUNDLE (for S3), SSL_CERT_FILE, or the system's */
    uint32_t bucket_in_host;  /* nonzero: `endpoint_url` wants the bucket in its host name */
    uint32_t requester_pays;

    const char *cache_dir; /* a local folder that keeps what was fetched; NULL for none */
    uint64_t cache_bytes;  /* its limit; default half of the room on its disk */

    uint32_t connections;  /* the most requests in flight for one loader; default 64, at most 128 */
    uint32_t max_attempts; /* failures in a row after which a read fails; default 10 */
    uint64_t timeout_ms;   /* the silence after which an attempt fails; default 15,000 */
} stl_remote_options;

/* Loads libcurl, and makes settings for stl_open_options.remote. Sends no request. `options` may be
 * NULL. */
int stl_remote_create(stl_remote **out, const stl_remote_options *options, stl_error *err);

/* Replaces the credentials, also for running loaders. Any thread may call it. */
int stl_remote_set_credentials(stl_remote *remote, const stl_credentials *credentials,
                               stl_error *err);

/* Arrays that were opened with it keep working. */
void stl_remote_destroy(stl_remote *remote);

STL_END_PUBLIC

#endif
