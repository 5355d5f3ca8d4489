#include "storage/attempt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

/* A server that ignores Range sends the whole file for each read. Up to this size that is
 * tolerable, and the bytes before the range are dropped. */
#define LARGEST_UNRANGED_FILE STL_MIB

static bool is_success(const struct stl_response *response)
{
    return response->status == 200 || response->status == 206;
}

/* The bytes that the fetch needs in all. Before the file's size is known, that is all of `length`.
 */
static uint64_t wanted_bytes(const struct stl_fetch *fetch)
{
    return fetch->has_version
               ? stl_min(fetch->length, stl_sub_capped(fetch->version.bytes, fetch->offset))
               : fetch->length;
}

static int fail_changed(const struct stl_fetch *fetch, stl_error *err)
{
    return stl_fail(err, STL_ERROR_IO, ESTALE, "%s has changed since it was opened: open it again",
                    QUOTED(fetch->name));
}

/* The first answer gives the fetch its version. Every later one must agree with it. */
static int check_version(struct stl_fetch *fetch, const struct stl_response *response,
                         uint64_t file_bytes, stl_error *err)
{
    struct stl_object_version *version = &fetch->version;
    if (!fetch->has_version)
        *version = (struct stl_object_version){file_bytes, response->etag_hash,
                                               response->last_modified_hash};
    fetch->has_version = true;
    const bool same =
        file_bytes == version->bytes &&
        (version->etag_hash ? response->etag_hash == version->etag_hash
                            : response->last_modified_hash == version->last_modified_hash);
    return same ? 0 : fail_changed(fetch, err);
}

/* Finds which bytes of the file a successful answer holds, and checks that they can be used. */
static int check_range(struct stl_attempt *attempt, stl_error *err)
{
    struct stl_fetch *fetch = attempt->fetch;
    const struct stl_response *response = &attempt->request.response;
    const bool is_partial = response->status == 206;
    const uint64_t file_bytes = is_partial ? response->object_bytes : response->content_length;
    attempt->position = is_partial ? response->range_start : 0;
    attempt->body_end = is_partial ? response->range_end : file_bytes;
    if (is_partial &&
        (file_bytes == STL_UNKNOWN_SIZE || attempt->position != attempt->first_wanted))
        return stl_fail(err, STL_ERROR_IO, EPROTO,
                        "cannot read %s at offset %" PRIu64 ": the server sends another range",
                        QUOTED(fetch->name), attempt->first_wanted);
    const bool wants_all = !fetch->offset && file_bytes <= fetch->length;
    if (!is_partial && !wants_all && file_bytes > LARGEST_UNRANGED_FILE)
        return stl_fail(err, STL_ERROR_IO, EOPNOTSUPP,
                        "cannot read %s: the server ignores Range requests and sends the whole "
                        "file, so download the file first",
                        QUOTED(fetch->name));
    return check_version(fetch, response, file_bytes, err);
}

/* Checks a successful answer's headers, once. Returns whether its body can be used. */
static bool check_head(struct stl_attempt *attempt)
{
    if (!attempt->head_checked && !attempt->fetch->listing_query)
        check_range(attempt, &attempt->fatal);
    attempt->head_checked = true;
    return !attempt->fatal.code;
}

/* Copies what the fetch still lacks from a piece of the body. Two racing attempts take turns on one
 * thread, and neither is ever ahead of fetch->received, so the bytes in `out` have no gap. */
static bool store_range(struct stl_attempt *attempt, const uint8_t *bytes, size_t count)
{
    struct stl_fetch *fetch = attempt->fetch;
    const uint64_t start = fetch->offset + fetch->received;
    const uint64_t limit = stl_min(attempt->body_end, fetch->offset + wanted_bytes(fetch));
    const uint64_t end = stl_min(attempt->position + count, limit);
    if (start < end) {
        memcpy(fetch->out + fetch->received, bytes + (start - attempt->position), end - start);
        fetch->received += end - start;
    }
    attempt->position += count;
    return attempt->position <= limit;
}

static bool store_listing(struct stl_attempt *attempt, const uint8_t *bytes, size_t count)
{
    struct stl_fetch *fetch = attempt->fetch;
    if (count > fetch->length - fetch->received) {
        stl_error_set(&attempt->fatal, STL_ERROR_IO, EPROTO,
                      "cannot list %s: a page of the listing is larger than %s, the limit",
                      QUOTED(fetch->name), BYTES(fetch->length));
        return false;
    }
    memcpy(fetch->out + fetch->received, bytes, count);
    fetch->received += count;
    return true;
}

static bool store_error_body(struct stl_attempt *attempt, const uint8_t *bytes, size_t count)
{
    const size_t kept = stl_min(count, sizeof attempt->error_body - attempt->error_body_bytes);
    memcpy(attempt->error_body + attempt->error_body_bytes, bytes, kept);
    attempt->error_body_bytes += kept;
    return kept == count;
}

static bool store_body(struct stl_http_request *request, const uint8_t *bytes, size_t count)
{
    struct stl_attempt *attempt = (struct stl_attempt *)request;
    if (!is_success(&request->response))
        return store_error_body(attempt, bytes, count);
    if (!check_head(attempt))
        return false;
    return attempt->fetch->listing_query ? store_listing(attempt, bytes, count)
                                         : store_range(attempt, bytes, count);
}

/* The parts of a request. They take 35 KiB, so they are not on the stack. */
struct request_text {
    struct stl_url url;
    struct stl_s3_keys keys;
    struct stl_signed_headers signed_headers;
    char range[64];
    const char *headers[STL_MOST_SIGNED_HEADERS + 2];
};

static int build_url(struct stl_url *url, const struct stl_attempt *attempt, stl_error *err)
{
    const struct stl_fetch *fetch = attempt->fetch;
    const struct stl_s3_endpoint endpoint = {fetch->remote->endpoint_url,
                                             fetch->remote->bucket_in_host};
    int rc = 0;
    if (stl_is_s3_address(fetch->address))
        rc = stl_url_append_s3(url, fetch->address, &endpoint, attempt->region, err);
    else
        stl_url_append_address(url, fetch->address);
    if (fetch->listing_query)
        stl_url_append(url, fetch->listing_query, strlen(fetch->listing_query));
    if (rc == 0 && url->too_long)
        return stl_fail_value(err, "the URL of %s is longer than %d bytes, the limit",
                              QUOTED(fetch->name), STL_URL_BYTES);
    return rc;
}

static int build_headers(struct request_text *text, const struct stl_attempt *attempt,
                         stl_error *err)
{
    const struct stl_fetch *fetch = attempt->fetch;
    stl_remote *remote = fetch->remote;
    snprintf(text->range, sizeof text->range, "Range: bytes=%" PRIu64 "-%" PRIu64,
             attempt->first_wanted, fetch->offset + wanted_bytes(fetch) - 1);
    const char **next = text->headers;
    if (!fetch->listing_query)
        *next++ = text->range;
    if (!stl_is_s3_address(fetch->address) || remote->anonymous)
        return 0;
    int rc = stl_remote_get_keys(remote, fetch->name, &text->keys, err);
    if (rc == 0)
        rc = stl_sign_request(&text->signed_headers, text->url.text, &text->keys, attempt->region,
                              remote->requester_pays, time(NULL), err);
    memcpy(next, text->signed_headers.lines, text->signed_headers.count * sizeof *next);
    return rc;
}

int stl_attempt_start(struct stl_attempt *attempt, struct stl_fetch *fetch,
                      struct stl_http_session *session, const char *region, stl_error *err)
{
    if (fetch->listing_query)
        fetch->received = 0; /* a listing cannot be resumed */
    *attempt = (struct stl_attempt){.request.on_body = store_body,
                                    .fetch = fetch,
                                    .first_wanted = fetch->offset + fetch->received};
    snprintf(attempt->region, sizeof attempt->region, "%s", region);
    struct request_text *text = calloc(1, sizeof *text);
    if (!text)
        return stl_fail_memory(err);
    int rc = build_url(&text->url, attempt, err);
    if (rc == 0)
        rc = build_headers(text, attempt, err);
    /* A request to S3 follows no redirect, so its signature and token reach no other host. */
    const bool is_s3 = stl_is_s3_address(fetch->address);
    const struct stl_http_target target = {.url = text->url.text,
                                           .headers = text->headers,
                                           .ca_bundle = is_s3 ? fetch->remote->s3_ca_bundle
                                                              : fetch->remote->https_ca_bundle,
                                           .follows_redirects = !is_s3};
    attempt->started_ns = stl_now_ns();
    if (rc == 0)
        rc = stl_http_start(session, &attempt->request, &target, err);
    free(text);
    return rc;
}

static void describe_failure(const struct stl_attempt *attempt, int errno_value, const char *cause,
                             stl_error *failure)
{
    const struct stl_fetch *fetch = attempt->fetch;
    char place[48] = "";
    if (fetch->has_version)
        snprintf(place, sizeof place, " at offset %" PRIu64, fetch->offset + fetch->received);
    const char *action = fetch->listing_query ? "list" : fetch->has_version ? "read" : "open";
    stl_error_set(failure, STL_ERROR_IO, errno_value, "cannot %s %s%s: %s", action,
                  QUOTED(fetch->name), place, cause);
}

/* Reads a short name, such as S3's error code, from an error's body. Nothing else of the body is
 * used, because S3 may repeat the session token there. */
static void find_name_in_body(const struct stl_attempt *attempt, const char *element,
                              char name[STL_REGION_BYTES])
{
    const struct stl_text body = {attempt->error_body, attempt->error_body_bytes};
    stl_xml_find_text(body, element, name, STL_REGION_BYTES);
    if (!stl_is_plain_name(name, strlen(name)))
        *name = '\0';
}

/* If S3 says that the bucket is in another region, stores that in attempt->region. */
static bool learn_region(struct stl_attempt *attempt)
{
    const struct stl_response *response = &attempt->request.response;
    char region[STL_REGION_BYTES];
    memcpy(region, response->bucket_region, sizeof region);
    if (!*region)
        find_name_in_body(attempt, "Region", region);
    const bool moved = response->status >= 300 && response->status <= 400 && *region &&
                       strcmp(region, attempt->region) != 0;
    if (moved)
        memcpy(attempt->region, region, sizeof region);
    return moved;
}

static const char *advice_for_status(unsigned status, bool is_s3)
{
    if (status == 401 || status == 403)
        return is_s3 ? "; check the credentials, and that the key exists"
                     : "; if the URL is signed, it may have expired";
    if (status >= 300 && status < 400 && is_s3)
        return "; S3's redirects are not followed, so give the bucket's own `endpoint_url`";
    return "";
}

static enum stl_attempt_result check_error_status(struct stl_attempt *attempt, stl_error *failure)
{
    struct stl_fetch *fetch = attempt->fetch;
    const unsigned status = attempt->request.response.status;
    const bool is_s3 = stl_is_s3_address(fetch->address);
    /* 416 means that the range starts past the end: the file is empty, or it has shrunk. */
    if (status == 416 && !fetch->listing_query)
        return check_version(fetch, &attempt->request.response, 0, failure) == 0
                   ? STL_ATTEMPT_SUCCEEDED
                   : STL_ATTEMPT_FATAL;

    char code[STL_REGION_BYTES], cause[256];
    find_name_in_body(attempt, "Code", code);
    snprintf(cause, sizeof cause, "the server answers %u%s%s%s", status, *code ? " " : "", code,
             advice_for_status(status, is_s3));
    const bool is_denied = status == 401 || status == 403;
    describe_failure(attempt, status == 404 ? ENOENT : is_denied ? EACCES : EIO, cause, failure);
    if (is_s3 && learn_region(attempt))
        return STL_ATTEMPT_MOVED;

    /* Credentials that have expired, or that worked before, may be replaced by the next attempt. */
    const bool has_expired = !strcmp(code, "ExpiredToken") || !strcmp(code, "TokenRefreshRequired");
    if (is_s3 && !fetch->remote->anonymous && (has_expired || (is_denied && fetch->has_version))) {
        stl_remote_expire_keys(fetch->remote, attempt->started_ns);
        return STL_ATTEMPT_RETRY;
    }
    const bool may_pass =
        status >= 500 || status == 408 || status == 429 || !strcmp(code, "RequestTimeout");
    return may_pass ? STL_ATTEMPT_RETRY : STL_ATTEMPT_FATAL;
}

/* For a request that has ended, or stands silent, without giving the fetch all its bytes. */
static enum stl_attempt_result check_broken_request(struct stl_attempt *attempt, stl_error *failure)
{
    const struct stl_http_request *request = &attempt->request;
    const char *cause = request->outcome == STL_HTTP_RUNNING    ? "the server timed out"
                        : request->outcome == STL_HTTP_COMPLETE ? "the server's answer is too short"
                                                                : request->cause;
    describe_failure(attempt, EIO, cause, failure);
    return request->outcome == STL_HTTP_REFUSED       ? STL_ATTEMPT_FATAL
           : request->outcome == STL_HTTP_UNREACHABLE ? STL_ATTEMPT_UNREACHABLE
                                                      : STL_ATTEMPT_RETRY;
}

enum stl_attempt_result stl_attempt_check(struct stl_attempt *attempt, stl_error *failure)
{
    const struct stl_fetch *fetch = attempt->fetch;
    const struct stl_http_request *request = &attempt->request;
    const bool is_complete = request->outcome == STL_HTTP_COMPLETE;
    if (is_complete && !is_success(&request->response))
        return check_error_status(attempt, failure);
    if (is_complete)
        check_head(attempt); /* which has not run yet if the body is empty */
    if (attempt->fatal.code) {
        *failure = attempt->fatal;
        return STL_ATTEMPT_FATAL;
    }
    if (fetch->listing_query ? is_complete : fetch->received == wanted_bytes(fetch))
        return STL_ATTEMPT_SUCCEEDED;
    const bool is_silent = stl_now_ns() - request->last_heard_ns > fetch->remote->timeout_ns;
    if (request->outcome == STL_HTTP_RUNNING && !is_silent)
        return STL_ATTEMPT_RUNNING;
    return check_broken_request(attempt, failure);
}
