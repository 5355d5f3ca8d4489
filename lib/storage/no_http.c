/* Takes the place of http.c in a build without libcurl's headers. stl_http_load always fails, so
 * the other calls are never made, and exist only for the linker. */
#include <stdlib.h>

#include "base/error.h"
#include "storage/http.h"

int stl_http_load(stl_error *err)
{
    return stl_fail(err, STL_ERROR_IO, ENOSYS,
                    "this stloader was built without libcurl, so it reads no remote files: install "
                    "libcurl4-openssl-dev, and build it again");
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

struct stl_sha256 stl_sha256(const char *text)
{
    abort();
}

struct stl_sha256 stl_hmac_sha256(const void *key, size_t key_bytes, const char *text)
{
    abort();
}

int stl_http_claim_session(struct stl_http_session **out, const atomic_bool *cancelled,
                           stl_error *err)
{
    abort();
}

void stl_http_release_session(struct stl_http_session *session)
{
    abort();
}

int stl_http_start(struct stl_http_session *session, struct stl_http_request *request,
                   const struct stl_http_target *target, stl_error *err)
{
    abort();
}

void stl_http_advance(struct stl_http_session *session, int milliseconds)
{
    abort();
}

void stl_http_stop(struct stl_http_session *session, struct stl_http_request *request)
{
    abort();
}

/* NOLINTEND(misc-unused-parameters) */
