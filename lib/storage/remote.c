#include "storage/remote.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"
#include "base/system.h"
#include "storage/disk_cache.h"
#include "storage/http.h"

#define DEFAULT_CONNECTIONS 64
#define DEFAULT_ATTEMPTS 10
#define DEFAULT_TIMEOUT_MS 15000

/* `given` if it is set, else the variable `name` if that is set and not empty, else NULL. */
static const char *or_variable(const char *given, const char *name)
{
    const char *value = given ? given : getenv(name);
    return value && *value ? value : NULL;
}

/* Copies one part of the credentials. It goes into a header, so it may hold no line break. */
static int copy_key_part(char *out, size_t capacity, const char *text, const char *what,
                         stl_error *err)
{
    const size_t length = strlen(text);
    bool valid = length < capacity;
    for (size_t i = 0; valid && i < length; i++)
        valid = text[i] >= ' ' && text[i] <= '~';
    if (!valid)
        return stl_fail_value(err, "the %s must be printable ASCII, of under %zu characters", what,
                              capacity);
    memcpy(out, text, length + 1);
    return 0;
}

static int copy_keys(struct stl_s3_keys *keys, const stl_credentials *given, stl_error *err)
{
    stl_credentials ours;
    int rc = STL_READ_SIZED(stl_credentials, &ours, given, err);
    if (rc < 0)
        return rc;
    if (!ours.access_key_id || !ours.secret_access_key)
        return stl_fail_value(err, "credentials need both an access key id and a secret key");
    struct stl_s3_keys copy = {0};
    rc = copy_key_part(copy.id, sizeof copy.id, ours.access_key_id, "access key id", err);
    if (rc == 0)
        rc = copy_key_part(copy.secret, sizeof copy.secret, ours.secret_access_key, "secret key",
                           err);
    if (rc == 0 && ours.session_token)
        rc = copy_key_part(copy.token, sizeof copy.token, ours.session_token, "session token", err);
    if (rc == 0)
        *keys = copy;
    return rc;
}

int stl_remote_set_credentials(stl_remote *remote, const stl_credentials *credentials,
                               stl_error *err)
{
    if (!remote)
        return stl_fail_value(err, "the stl_remote is NULL");
    stl_process_lock(&remote->lock);
    const int rc = copy_keys(&remote->keys, credentials, err);
    stl_process_unlock(&remote->lock);
    return rc;
}

static int set_first_keys(stl_remote *remote, const stl_remote_options *options, stl_error *err)
{
    if (options->credentials)
        return copy_keys(&remote->keys, options->credentials, err);
    const stl_credentials from_environment = {
        .size = sizeof from_environment,
        .access_key_id = or_variable(NULL, "AWS_ACCESS_KEY_ID"),
        .secret_access_key = or_variable(NULL, "AWS_SECRET_ACCESS_KEY"),
        .session_token = or_variable(NULL, "AWS_SESSION_TOKEN")};
    const bool wanted = !options->anonymous && !options->get_credentials;
    return wanted && from_environment.access_key_id && from_environment.secret_access_key
               ? copy_keys(&remote->keys, &from_environment, err)
               : 0;
}

/* With the lock held. */
static int ask_callback_for_keys(stl_remote *remote, const char *address, stl_error *err)
{
    stl_credentials fresh = {.size = sizeof fresh};
    int rc = remote->get_credentials(remote->credentials_context, &fresh);
    if (rc < 0)
        return stl_fail_errno(err, -rc, "the callback gave no credentials for %s", QUOTED(address));
    rc = copy_keys(&remote->keys, &fresh, err);
    if (rc < 0)
        return rc;
    remote->keys_obtained_ns = stl_now_ns();
    remote->keys_expire_ns =
        fresh.valid_seconds ? remote->keys_obtained_ns + fresh.valid_seconds * STL_NS_PER_SECOND
                            : UINT64_MAX;
    return 0;
}

int stl_remote_get_keys(stl_remote *remote, const char *address, struct stl_s3_keys *keys,
                        stl_error *err)
{
    stl_process_lock(&remote->lock);
    const bool expired = remote->get_credentials && stl_now_ns() >= remote->keys_expire_ns;
    const int rc = expired ? ask_callback_for_keys(remote, address, err) : 0;
    *keys = remote->keys;
    stl_process_unlock(&remote->lock);
    if (rc == 0 && !*keys->id)
        return stl_fail(err, STL_ERROR_IO, EACCES,
                        "there are no credentials for %s: set AWS_ACCESS_KEY_ID and "
                        "AWS_SECRET_ACCESS_KEY, or install botocore to use a profile or a role; "
                        "for a public bucket, give storage_options={\"anon\": True}",
                        QUOTED(address));
    return rc;
}

void stl_remote_expire_keys(stl_remote *remote, uint64_t signed_ns)
{
    stl_process_lock(&remote->lock);
    if (remote->keys_obtained_ns <= signed_ns)
        remote->keys_expire_ns = 0;
    stl_process_unlock(&remote->lock);
}

void stl_remote_get_region(stl_remote *remote, char region[STL_REGION_BYTES])
{
    stl_process_lock(&remote->lock);
    memcpy(region, remote->region, STL_REGION_BYTES);
    stl_process_unlock(&remote->lock);
}

void stl_remote_set_region(stl_remote *remote, const char region[STL_REGION_BYTES])
{
    stl_process_lock(&remote->lock);
    memcpy(remote->region, region, STL_REGION_BYTES);
    stl_process_unlock(&remote->lock);
}

/* Copies `text` to `*out` unless it is NULL. Returns false if memory ran out. */
static bool copy_if_set(char **out, const char *text)
{
    *out = text ? strdup(text) : NULL;
    return *out || !text;
}

/* Sets the endpoint, the region and the certificates, from the options or else the environment. */
static int set_server(stl_remote *remote, const stl_remote_options *options, stl_error *err)
{
    const char *endpoint =
        or_variable(or_variable(options->endpoint_url, "AWS_ENDPOINT_URL_S3"), "AWS_ENDPOINT_URL");
    /* The message leaves the endpoint out, because it may hold a password. */
    if (endpoint && (!stl_is_remote_address(endpoint) || stl_is_s3_address(endpoint) ||
                     strpbrk(endpoint, "@?# \t\r\n")))
        return stl_fail_value(err, "`endpoint_url` must be an https:// or http:// URL, with no "
                                   "user name, query or white space");
    const char *region =
        or_variable(or_variable(options->region, "AWS_REGION"), "AWS_DEFAULT_REGION");
    region = region ? region : "us-east-1";
    if (strlen(region) >= STL_REGION_BYTES || !stl_is_plain_name(region, strlen(region)))
        return stl_fail_value(err, "%s is no name of a region", QUOTED(region));
    memcpy(remote->region, region, strlen(region) + 1);

    const char *s3_bundle = or_variable(options->ca_bundle, "AWS_CA_BUNDLE");
    const bool copied =
        copy_if_set(&remote->endpoint_url, endpoint) &&
        copy_if_set(&remote->s3_ca_bundle, or_variable(s3_bundle, "SSL_CERT_FILE")) &&
        copy_if_set(&remote->https_ca_bundle, or_variable(options->ca_bundle, "SSL_CERT_FILE"));
    return copied ? 0 : stl_fail_memory(err);
}

static int configure(stl_remote *remote, const stl_remote_options *options, stl_error *err)
{
    if (options->cache_bytes && !options->cache_dir)
        return stl_fail_value(err, "`cache_bytes` limits a cache on disk: give `cache_dir` too");
    remote->anonymous = options->anonymous;
    remote->bucket_in_host = options->bucket_in_host;
    remote->requester_pays = options->requester_pays;
    remote->get_credentials = options->get_credentials;
    remote->credentials_context = options->credentials_context;
    remote->connections = options->connections
                              ? (uint32_t)stl_min(options->connections, STL_MOST_CONNECTIONS)
                              : DEFAULT_CONNECTIONS;
    remote->max_attempts = options->max_attempts ? options->max_attempts : DEFAULT_ATTEMPTS;
    remote->timeout_ns =
        stl_mul_capped(options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS, 1000000);
    int rc = set_server(remote, options, err);
    if (rc == 0)
        rc = set_first_keys(remote, options, err);
    if (rc == 0 && options->cache_dir)
        rc = stl_disk_cache_open(&remote->cache, options->cache_dir, options->cache_bytes, err);
    return rc;
}

int stl_remote_create(stl_remote **out, const stl_remote_options *options, stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the stl_remote: `out` is NULL");
    stl_remote_options ours;
    int rc = STL_READ_SIZED(stl_remote_options, &ours, options, err);
    if (rc == 0)
        rc = stl_http_load(err);
    if (rc < 0)
        return rc;
    stl_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return stl_fail_memory(err);
    atomic_init(&remote->references, 1);
    rc = configure(remote, &ours, err);
    if (rc < 0)
        stl_remote_destroy(remote);
    else
        *out = remote;
    return rc;
}

stl_remote *stl_remote_retain(stl_remote *remote)
{
    atomic_fetch_add(&remote->references, 1);
    return remote;
}

void stl_remote_destroy(stl_remote *remote)
{
    if (!remote || atomic_fetch_sub(&remote->references, 1) != 1)
        return;
    free(remote->cache);
    free(remote->endpoint_url);
    free(remote->s3_ca_bundle);
    free(remote->https_ca_bundle);
    explicit_bzero(&remote->keys, sizeof remote->keys);
    free(remote);
}
