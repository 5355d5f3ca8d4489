/* The libFuzzer target for what a server sends. The input is tried as the head of a response, as a
 * page of an S3 listing, as an address, and as a path with ranges. Nothing is sent anywhere. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "storage/braces.h"
#include "storage/listing.h"
#include "storage/url.h"
#include "target.h"

static void try_head(const char *text, size_t size)
{
    struct stl_response response = {.object_bytes = STL_UNKNOWN_SIZE};
    for (const char *line = text, *end; line < text + size; line = end) {
        const char *newline = memchr(line, '\n', (size_t)(text + size - line));
        end = newline ? newline + 1 : text + size;
        stl_response_parse_line(&response, line, (size_t)(end - line));
    }
    require(response.object_bytes == STL_UNKNOWN_SIZE ||
                (response.range_start < response.range_end &&
                 response.range_end <= response.object_bytes),
            "a range that lies within its object");
    require(!strpbrk(response.bucket_region, "/@:?# \r\n"), "a region that is safe in a host name");
}

static void try_listing(const char *text, size_t size, const char *pattern)
{
    struct stl_paths matches = {0};
    struct stl_listing listing = {
        .address = "s3://b/", .bucket = "s3://b/", .pattern = pattern, .matches = &matches};
    stl_error err;
    if (stl_listing_parse_page(&listing, (struct stl_text){text, size}, &err) < 0)
        check_message(err.message);
    for (size_t i = 0; i < matches.count; i++)
        require(!strncmp(matches.names[i], "s3://b/d/", strlen("s3://b/d/")), "keys in the folder");
    stl_paths_clear(&matches);
}

static void try_address(const char *text, size_t size)
{
    char *address = strndup(text, size), *name = stl_public_address(address);
    struct stl_url url = {0};
    if (stl_is_s3_address(address)) {
        stl_url_append_s3(&url, address, &(struct stl_s3_endpoint){0}, "r", NULL);
        require(!strpbrk(url.text, "?#@ \r\n"), "a key that stays in the path");
    } else if (stl_is_remote_address(address)) {
        stl_url_append_address(&url, address);
        require(!strpbrk(url.text, " \r\n") && !strchr(name, '?'), "a clean URL and name");
    }
    free(name);
    free(address);
}

static void try_ranges(const char *text, size_t size)
{
    char *pattern = strndup(text, size);
    const struct stl_braces braces = stl_braces_find(pattern, strlen(pattern));
    char *last = stl_braces_spell(&braces, braces.path_count - 1);
    require(braces.count ? strlen(last) < strlen(pattern) : !strcmp(last, pattern),
            "a path that is shorter by its ranges alone");
    free(last);
    free(pattern);
}

void try_server_text(const uint8_t *data, size_t size)
{
    try_head((const char *)data, size);
    try_listing((const char *)data, size, "d/");
    try_listing((const char *)data, size, "d/*/[a-z]*");
    try_address((const char *)data, size);
    try_ranges((const char *)data, size);
}
