/* Single HTTP requests, made with libcurl. The library is loaded on first use, so that only
 * programs that read remote files need it. storage/fetch.h adds retries and checks the answers. */
#ifndef STL_STORAGE_HTTP_H
#define STL_STORAGE_HTTP_H

#include <stdatomic.h>

#include "storage/response.h"

/* Loads libcurl. The other calls here may be made only after this has succeeded. */
int stl_http_load(stl_error *err);

/* SHA-256 and its HMAC, from the OpenSSL that libcurl was linked with. */
#define STL_SHA256_BYTES 32
struct stl_sha256 {
    uint8_t bytes[STL_SHA256_BYTES];
};
struct stl_sha256_hex {
    char text[2 * STL_SHA256_BYTES + 1];
};
struct stl_sha256 stl_sha256(const char *text);
struct stl_sha256 stl_hmac_sha256(const void *key, size_t key_bytes, const char *text);

static inline struct stl_sha256_hex stl_sha256_to_hex(struct stl_sha256 digest)
{
    struct stl_sha256_hex hex = {""};
    for (size_t i = 0; i < sizeof hex.text - 1; i++)
        hex.text[i] = "0123456789abcdef"[digest.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return hex;
}

/* A session keeps connections open from one request to the next. The process has a limited number
 * of them, and a thread claims one for as long as it has requests running. */
struct stl_http_session;

/* Waits for a free session. Fails with -ECANCELED once `*cancelled` is set; that may be NULL. */
int stl_http_claim_session(struct stl_http_session **out, const atomic_bool *cancelled,
                           stl_error *err);
void stl_http_release_session(struct stl_http_session *session);

enum stl_http_outcome {
    STL_HTTP_RUNNING,
    STL_HTTP_COMPLETE,    /* the whole response came, or `on_body` stopped it */
    STL_HTTP_UNREACHABLE, /* no connection could be made */
    STL_HTTP_BROKEN,      /* the connection failed on the way */
    STL_HTTP_REFUSED      /* trying again cannot help, as with a bad certificate */
};

/* One GET and its response. */
struct stl_http_request {
    /* Receives the next piece of the body, and returns whether to go on. */
    bool (*on_body)(struct stl_http_request *request, const uint8_t *bytes, size_t count);

    struct stl_response response;
    enum stl_http_outcome outcome;
    const char *cause;      /* of a failure; it never contains a URL */
    uint64_t last_heard_ns; /* when the request started, or the server last sent something */

    void *handle; /* libcurl's; NULL unless the request has been started and not yet stopped */
    void *header_list;
};

struct stl_http_target {
    const char *url;
    const char *const *headers; /* "Name: value" each, and then NULL */
    const char *ca_bundle;      /* NULL for the system's */
    bool follows_redirects;     /* never from https to http */
};

/* The caller zeroes the request, sets `on_body`, and later stops it, on failure too. */
int stl_http_start(struct stl_http_session *session, struct stl_http_request *request,
                   const struct stl_http_target *target, stl_error *err);

/* Waits up to `milliseconds` for the network, and then moves the session's requests along. */
void stl_http_advance(struct stl_http_session *session, int milliseconds);

/* Frees a request, which need not have finished. Does nothing if it is not started. */
void stl_http_stop(struct stl_http_session *session, struct stl_http_request *request);

#endif
