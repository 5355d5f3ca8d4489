#include "storage/http.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/library.h"
#include "base/math.h"
#include "base/system.h"
#include "storage/descriptors.h"
#include "storage/process_lock.h"

/* The options here are those of libcurl 7.42, so that one build runs with any later version. */
#define CURL_DISABLE_DEPRECATION
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#define MOST_SESSIONS 256
#define MOST_REDIRECTS 10L
#define RECEIVE_BUFFER_BYTES (256L << 10)

/* A session's idle connections: to a host, and to the one that it redirects to. */
#define KEPT_CONNECTIONS 2L

// clang-format off
#define CURL_CALLS(X) \
    X(global_init) X(easy_init) X(easy_setopt) X(easy_getinfo) \
    X(easy_cleanup) X(easy_strerror) X(slist_append) X(slist_free_all) \
    X(multi_init) X(multi_setopt) X(multi_add_handle) X(multi_remove_handle) \
    X(multi_wait) X(multi_perform) X(multi_info_read)
// clang-format on

/* libcurl is never unloaded, so this table is filled in once for the process. */
static struct {
#define DECLARE(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    CURL_CALLS(DECLARE)
#undef DECLARE
    const void *(*EVP_sha256)(void);
    uint8_t *(*SHA256)(const void *text, size_t bytes, uint8_t *out);
    uint8_t *(*HMAC)(const void *digest, const void *key, int key_bytes, const void *text,
                     size_t bytes, uint8_t *out, unsigned *out_bytes);
} curl;

struct stl_http_session {
    struct stl_process_lock claimed;
    pid_t process; /* that made `multi` */
    CURLM *multi;
};

static struct stl_http_session sessions[MOST_SESSIONS];

/* OpenSSL's calls are found too, since dlsym also searches the libraries that libcurl needs. */
#define SYMBOL(name) {"curl_" #name, &curl.name},
static const struct stl_symbol symbols[] = {STL_SYMBOL(curl, EVP_sha256), STL_SYMBOL(curl, SHA256),
                                            STL_SYMBOL(curl, HMAC), CURL_CALLS(SYMBOL){0}};
#undef SYMBOL
static struct stl_library libcurl = {"libcurl.so.4", "libcurl4", symbols, false};
static CURLcode start_result;

static void start_curl(void)
{
    start_result = curl.global_init(CURL_GLOBAL_DEFAULT);
}

int stl_http_load(stl_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int rc = stl_library_load(&libcurl, "a remote file", err);
    if (rc < 0)
        return rc;
    pthread_once(&once, start_curl);
    if (start_result == CURLE_OK)
        return 0;
    return stl_fail(err, STL_ERROR_IO, ENOSYS, "cannot start libcurl, which remote files need: %s",
                    curl.easy_strerror(start_result));
}

struct stl_sha256 stl_sha256(const char *text)
{
    struct stl_sha256 digest = {0};
    curl.SHA256(text, strlen(text), digest.bytes);
    return digest;
}

struct stl_sha256 stl_hmac_sha256(const void *key, size_t key_bytes, const char *text)
{
    struct stl_sha256 digest = {0};
    curl.HMAC(curl.EVP_sha256(), key, (int)key_bytes, text, strlen(text), digest.bytes, NULL);
    return digest;
}

/* Claims the first free session, which is the likeliest to have a connection. NULL if none is. */
static struct stl_http_session *claim_free_session(pid_t self)
{
    /* A session holds about four descriptors: its connections, and a pair of libcurl's own. */
    const size_t count = stl_min(MOST_SESSIONS, stl_descriptor_limit() / 4);
    for (size_t i = 0; i < count; i++)
        if (stl_process_try_lock(&sessions[i].claimed, self))
            return &sessions[i];
    return NULL;
}

int stl_http_claim_session(struct stl_http_session **out, const atomic_bool *cancelled,
                           stl_error *err)
{
    const pid_t self = getpid();
    struct stl_http_session *session;
    while (!(session = claim_free_session(self))) {
        if (cancelled && *cancelled)
            return stl_fail_errno(err, ECANCELED, "a request was not sent");
        usleep(2000);
    }
    /* A forked child abandons its parent's connections. Closing them would end the parent's TLS. */
    if (session->process != self || !session->multi) {
        session->process = self;
        session->multi = curl.multi_init();
        if (!session->multi) {
            stl_http_release_session(session);
            return stl_fail_errno(err, errno, "libcurl cannot start");
        }
        curl.multi_setopt(session->multi, CURLMOPT_MAXCONNECTS, KEPT_CONNECTIONS);
    }
    *out = session;
    return 0;
}

void stl_http_release_session(struct stl_http_session *session)
{
    stl_process_unlock(&session->claimed);
}

static size_t receive_header(char *line, size_t one, size_t length, void *context)
{
    (void)one;
    struct stl_http_request *request = context;
    request->last_heard_ns = stl_now_ns();
    stl_response_parse_line(&request->response, line, length);
    return length;
}

static size_t receive_body(char *bytes, size_t one, size_t count, void *context)
{
    (void)one;
    struct stl_http_request *request = context;
    request->last_heard_ns = stl_now_ns();
    return request->on_body(request, (const uint8_t *)bytes, count) ? count : 0;
}

static bool set_headers(struct stl_http_request *request, const char *const *headers)
{
    for (; *headers; headers++) {
        struct curl_slist *longer = curl.slist_append(request->header_list, *headers);
        if (!longer)
            return false;
        request->header_list = longer;
    }
    return curl.easy_setopt(request->handle, CURLOPT_HTTPHEADER, request->header_list) == CURLE_OK;
}

/* Returns false if memory ran out. Only the options that copy a string can fail. */
static bool set_options(struct stl_http_request *request, const struct stl_http_target *target)
{
    CURL *handle = request->handle;
    const bool is_plain = !strncasecmp(target->url, "http:", strlen("http:"));
    const long protocols = CURLPROTO_HTTPS | (is_plain ? CURLPROTO_HTTP : 0);
    curl.easy_setopt(handle, CURLOPT_PROTOCOLS, protocols);
    curl.easy_setopt(handle, CURLOPT_REDIR_PROTOCOLS, protocols);
    curl.easy_setopt(handle, CURLOPT_FOLLOWLOCATION, (long)target->follows_redirects);
    curl.easy_setopt(handle, CURLOPT_MAXREDIRS, MOST_REDIRECTS);
    /* An S3 key may contain "/../", which must reach the server as it is. */
    curl.easy_setopt(handle, CURLOPT_PATH_AS_IS, (long)!target->follows_redirects);
    /* HTTP/2 would put a racing request on the same connection as the slow one. */
    curl.easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_BUFFERSIZE, RECEIVE_BUFFER_BYTES);
    curl.easy_setopt(handle, CURLOPT_PRIVATE, request);
    curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
    curl.easy_setopt(handle, CURLOPT_HEADERDATA, request);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, request);
    return curl.easy_setopt(handle, CURLOPT_URL, target->url) == CURLE_OK &&
           curl.easy_setopt(handle, CURLOPT_USERAGENT, "stloader/" PACKAGE_VERSION) == CURLE_OK &&
           (!target->ca_bundle ||
            curl.easy_setopt(handle, CURLOPT_CAINFO, target->ca_bundle) == CURLE_OK) &&
           set_headers(request, target->headers);
}

int stl_http_start(struct stl_http_session *session, struct stl_http_request *request,
                   const struct stl_http_target *target, stl_error *err)
{
    request->last_heard_ns = stl_now_ns();
    request->handle = curl.easy_init();
    if (!request->handle || !set_options(request, target) ||
        curl.multi_add_handle(session->multi, request->handle) != CURLM_OK)
        return stl_fail_memory(err);
    return 0;
}

static void record_outcome(struct stl_http_request *request, CURLcode result)
{
    request->cause = curl.easy_strerror(result);
    request->outcome = STL_HTTP_REFUSED;
    switch (result) {
    case CURLE_OK:
    case CURLE_WRITE_ERROR:
        request->outcome = STL_HTTP_COMPLETE;
        break;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
        request->outcome = STL_HTTP_UNREACHABLE;
        break;
    case CURLE_PEER_FAILED_VERIFICATION:
        request->cause = "the server's certificate cannot be verified; if a private authority "
                         "signed it, name that authority's certificate in SSL_CERT_FILE";
        break;
    case CURLE_UNSUPPORTED_PROTOCOL:
        request->cause = "the server redirects to an insecure protocol, or does not speak HTTP";
        break;
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_SSL_CACERT_BADFILE:
        break;
    default:
        request->outcome = STL_HTTP_BROKEN;
    }
}

void stl_http_advance(struct stl_http_session *session, int milliseconds)
{
    int count;
    curl.multi_wait(session->multi, NULL, 0, milliseconds, NULL);
    curl.multi_perform(session->multi, &count);
    for (const CURLMsg *message; (message = curl.multi_info_read(session->multi, &count));) {
        char *request = NULL;
        curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &request);
        record_outcome((struct stl_http_request *)request, message->data.result);
    }
}

void stl_http_stop(struct stl_http_session *session, struct stl_http_request *request)
{
    if (!request->handle)
        return;
    curl.multi_remove_handle(session->multi, request->handle);
    curl.easy_cleanup(request->handle);
    curl.slist_free_all(request->header_list);
    request->handle = request->header_list = NULL;
}
