#include "storage/url.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define LOWER_CASE_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ" LOWER_CASE_AND_DIGITS

static bool starts_with(const char *text, const char *start)
{
    return !strncasecmp(text, start, strlen(start));
}

bool stl_is_s3_address(const char *address)
{
    return starts_with(address, STL_S3_SCHEME);
}

bool stl_is_remote_address(const char *address)
{
    return stl_is_s3_address(address) || starts_with(address, "https://") ||
           starts_with(address, "http://");
}

bool stl_is_plain_name(const char *text, size_t length)
{
    return length && strspn(text, LETTERS_AND_DIGITS "-._") >= length;
}

char *stl_public_address(const char *address)
{
    char *copy = strdup(address);
    char *host = copy ? strstr(copy, "://") : NULL;
    if (!host || stl_is_s3_address(address))
        return copy;
    host += strlen("://");
    const char *at_sign = memrchr(host, '@', strcspn(host, "/?#"));
    if (at_sign)
        memmove(host, at_sign + 1, strlen(at_sign + 1) + 1);
    host[strcspn(host, "?#")] = '\0';
    return copy;
}

void stl_url_append(struct stl_url *url, const char *text, size_t length)
{
    url->too_long = url->too_long || url->length + length >= sizeof url->text;
    if (url->too_long)
        return;
    memcpy(url->text + url->length, text, length);
    url->length += length;
    url->text[url->length] = '\0';
}

static void append_text(struct stl_url *url, const char *text)
{
    stl_url_append(url, text, strlen(text));
}

void stl_url_append_encoded(struct stl_url *url, const char *text, const char *also_kept)
{
    for (; *text; text++) {
        char encoded[4] = {*text};
        if (!strchr(LETTERS_AND_DIGITS "-._~", *text) && !strchr(also_kept, *text))
            snprintf(encoded, sizeof encoded, "%%%02X", (unsigned char)*text);
        append_text(url, encoded);
    }
}

void stl_url_append_address(struct stl_url *url, const char *address)
{
    stl_url_append_encoded(url, address, "%:/?#[]@!$&'()*+,;=");
}

/* Appends the scheme and host of an endpoint, with the bucket in front of the host unless
 * `bucket_bytes` is 0. */
static void append_endpoint(struct stl_url *url, const char *endpoint, const char *bucket,
                            size_t bucket_bytes)
{
    const char *host = strstr(endpoint, "://") + strlen("://");
    size_t host_bytes = strlen(host);
    while (host_bytes && host[host_bytes - 1] == '/')
        host_bytes--;
    stl_url_append(url, endpoint, (size_t)(host - endpoint));
    stl_url_append(url, bucket, bucket_bytes);
    append_text(url, bucket_bytes ? "." : "");
    stl_url_append(url, host, host_bytes);
}

int stl_url_append_s3(struct stl_url *url, const char *address,
                      const struct stl_s3_endpoint *endpoint, const char *region, stl_error *err)
{
    const char *bucket = address + strlen(STL_S3_SCHEME);
    const size_t bucket_bytes = strcspn(bucket, "/");
    const char *key = bucket + bucket_bytes + (bucket[bucket_bytes] == '/');
    if (!stl_is_plain_name(bucket, bucket_bytes))
        return stl_fail_value(err, "%s names no bucket: write s3://bucket/key", QUOTED(address));

    char amazon[128];
    snprintf(amazon, sizeof amazon, "https://s3.%s.amazonaws.com%s", region,
             starts_with(region, "cn-") ? ".cn" : "");
    /* Amazon's certificate covers one label before its own name, so a bucket with a dot in its name
     * goes into the path. */
    const bool in_host = endpoint->url ? endpoint->bucket_in_host
                                       : strspn(bucket, LOWER_CASE_AND_DIGITS "-") == bucket_bytes;
    append_endpoint(url, endpoint->url ? endpoint->url : amazon, bucket,
                    in_host ? bucket_bytes : 0);
    append_text(url, in_host ? "" : "/");
    stl_url_append(url, bucket, in_host ? 0 : bucket_bytes);
    append_text(url, in_host || *key ? "/" : "");
    stl_url_append_encoded(url, key, "/");
    return 0;
}
