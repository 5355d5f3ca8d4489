#include "storage/signature.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "storage/http.h"
#include "storage/url.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define SCOPE_END "s3/aws4_request"
#define LONGEST_HOST 300

/* What a signature covers. */
struct signing {
    char time[sizeof "20240101T000000Z"];
    char date[sizeof "20240101"];
    struct stl_sha256_hex body_hash; /* of the empty body */
    char header_names[128];          /* separated by semicolons */
};

static void add_header(struct stl_signed_headers *headers, const char *format, ...)
    STL_PRINTF(2, 3);

/* headers->text has room for all lines, because every part of them has a limited length. */
static void add_header(struct stl_signed_headers *headers, const char *format, ...)
{
    char *line = headers->text + headers->used;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof headers->text - headers->used, format, arguments);
    va_end(arguments);
    headers->used += strlen(line) + 1;
    headers->lines[headers->count++] = line;
}

static void list_header_names(const struct stl_signed_headers *headers, struct signing *signing)
{
    char *end = signing->header_names;
    for (size_t i = 0; i < headers->count; i++) {
        end = mempcpy(end, headers->lines[i], strcspn(headers->lines[i], ":"));
        *end++ = i + 1 < headers->count ? ';' : '\0';
    }
}

/* Hashes the "canonical request": the method, the path, the query, the headers, their names and the
 * body's hash, on lines of their own. */
static int hash_request(struct stl_sha256_hex *hash, const char *path,
                        const struct stl_signed_headers *headers, const struct signing *signing,
                        stl_error *err)
{
    char *text = malloc(strlen(path) + headers->used + sizeof *signing + 16);
    if (!text)
        return stl_fail_memory(err);
    const int path_bytes = (int)strcspn(path, "?");
    const char *query = path + path_bytes + (path[path_bytes] == '?');
    char *end = text + sprintf(text, "GET\n%.*s\n%s\n", path_bytes, path, query);
    for (size_t i = 0; i < headers->count; i++)
        end += sprintf(end, "%s\n", headers->lines[i]);
    sprintf(end, "\n%s\n%s", signing->header_names, signing->body_hash.text);
    *hash = stl_sha256_to_hex(stl_sha256(text));
    free(text);
    return 0;
}

/* Derives a key from the secret by a chain of HMACs, and signs the request's hash with it. */
static struct stl_sha256_hex compute_signature(const struct stl_sha256_hex *request_hash,
                                               const struct signing *signing,
                                               const struct stl_s3_keys *keys, const char *region)
{
    char first_key[sizeof keys->secret + 4], string_to_sign[256];
    snprintf(first_key, sizeof first_key, "AWS4%s", keys->secret);
    snprintf(string_to_sign, sizeof string_to_sign, ALGORITHM "\n%s\n%s/%s/" SCOPE_END "\n%s",
             signing->time, signing->date, region, request_hash->text);
    const char *const chain[] = {region, "s3", "aws4_request", string_to_sign};
    struct stl_sha256 key = stl_hmac_sha256(first_key, strlen(first_key), signing->date);
    for (size_t i = 0; i < STL_COUNT_OF(chain); i++)
        key = stl_hmac_sha256(key.bytes, sizeof key.bytes, chain[i]);
    return stl_sha256_to_hex(key);
}

int stl_sign_request(struct stl_signed_headers *headers, const char *url,
                     const struct stl_s3_keys *keys, const char *region, bool requester_pays,
                     time_t now, stl_error *err)
{
    const char *host = strstr(url, "://") + strlen("://"), *path = strchrnul(host, '/');
    struct signing signing = {.body_hash = stl_sha256_to_hex(stl_sha256(""))};
    struct tm utc;
    strftime(signing.time, sizeof signing.time, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
    memcpy(signing.date, signing.time, sizeof signing.date - 1);

    /* The signature wants the headers in alphabetical order. */
    headers->count = headers->used = 0;
    add_header(headers, "host:%.*s", (int)stl_min((size_t)(path - host), LONGEST_HOST), host);
    add_header(headers, "x-amz-content-sha256:%s", signing.body_hash.text);
    add_header(headers, "x-amz-date:%s", signing.time);
    if (requester_pays)
        add_header(headers, "x-amz-request-payer:requester");
    if (*keys->token)
        add_header(headers, "x-amz-security-token:%s", keys->token);
    list_header_names(headers, &signing);

    struct stl_sha256_hex request_hash;
    const int rc = hash_request(&request_hash, path, headers, &signing, err);
    if (rc == 0)
        add_header(headers,
                   "authorization:" ALGORITHM " Credential=%s/%s/%s/" SCOPE_END
                   ", SignedHeaders=%s, Signature=%s",
                   keys->id, signing.date, region, signing.header_names,
                   compute_signature(&request_hash, &signing, keys, region).text);
    return rc;
}
