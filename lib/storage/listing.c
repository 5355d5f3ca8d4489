#include "storage/listing.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/math.h"
#include "storage/fetch.h"
#include "storage/glob.h"

/* A page has at most 1,000 keys, of at most 3 KiB each once they are encoded. */
#define MOST_PAGE_BYTES (8 * STL_MIB)
#define KEY_BYTES 4096
#define MOST_PAGES 100000

static const char *key_of(const char *address)
{
    const char *slash = strchrnul(address + strlen(STL_S3_SCHEME), '/');
    return *slash ? slash + 1 : slash;
}

static bool is_folder(const char *key)
{
    return !*key || key[strlen(key) - 1] == '/';
}

bool stl_s3_needs_listing(const char *address)
{
    const char *key = key_of(address);
    return is_folder(key) || strpbrk(key, STL_WILDCARDS);
}

/* A folder stands for the objects directly in it. Names that start with '.' or '_' are left out,
 * because tools leave markers such as _SUCCESS there. */
static bool key_matches(const char *pattern, const char *key)
{
    if (is_folder(key))
        return false; /* an empty object that consoles make to show a folder */
    if (!is_folder(pattern))
        return fnmatch(pattern, key, FNM_PATHNAME | FNM_PERIOD | FNM_NOESCAPE) == 0;
    const size_t length = strlen(pattern);
    return !strncmp(key, pattern, length) && !strchr(key + length, '/') && key[length] != '.' &&
           key[length] != '_';
}

static int fail_malformed(const struct stl_listing *listing, const char *what, stl_error *err)
{
    return stl_fail(err, STL_ERROR_IO, EPROTO, "cannot list %s: the server sends %s",
                    QUOTED(listing->address), what);
}

/* Sets the token for the next page. A page that was cut short must not pass for the last one, or
 * shards would be missing. */
static int parse_continuation(struct stl_listing *listing, struct stl_text page, stl_error *err)
{
    static const char end_tag[] = "</ListBucketResult>";
    char truncated[8];
    if (!memmem(page.start, page.length, end_tag, strlen(end_tag)) ||
        !stl_xml_find_text(page, "IsTruncated", truncated, sizeof truncated))
        return fail_malformed(listing, "something other than an S3 listing", err);
    const uint64_t last_token = stl_hash_text(listing->token, strlen(listing->token));
    *listing->token = '\0';
    if (!strcmp(truncated, "false"))
        return 0;
    stl_xml_find_text(page, "NextContinuationToken", listing->token, sizeof listing->token);
    if (!*listing->token || stl_hash_text(listing->token, strlen(listing->token)) == last_token)
        return fail_malformed(listing, "a part of a listing, and no way to get the rest", err);
    return 0;
}

int stl_listing_parse_page(struct stl_listing *listing, struct stl_text page, stl_error *err)
{
    /* Some services ignore the request to encode keys, and then do not say that they did. */
    char encoding[8];
    stl_xml_find_text(page, "EncodingType", encoding, sizeof encoding);
    int rc = parse_continuation(listing, page, err);
    for (struct stl_text entry; rc == 0 && stl_xml_next_element(&page, "Contents", &entry);) {
        char key[KEY_BYTES];
        if (!stl_xml_find_text(entry, "Key", key, sizeof key) ||
            (!strcmp(encoding, "url") && !stl_decode_listed_key(key)))
            return fail_malformed(listing, "a malformed key", err);
        /* As on a disk, a name that exists is never a glob. keep_only_literal finds it later. */
        if (key_matches(listing->pattern, key) ||
            (!is_folder(key) && !strcmp(key, listing->pattern)))
            rc = stl_paths_add(listing->matches, listing->bucket, key, err);
    }
    return rc;
}

static void append_parameter(struct stl_url *query, const char *name, const char *value)
{
    stl_url_append(query, query->length ? "&" : "?", 1);
    stl_url_append(query, name, strlen(name));
    stl_url_append(query, "=", 1);
    stl_url_append_encoded(query, value, "");
}

/* The working memory of a listing. */
struct page_buffers {
    struct stl_url query;
    uint8_t page[MOST_PAGE_BYTES];
};

/* Fetches and parses the next page of the keys that start with `prefix`. */
static int list_page(struct stl_listing *listing, const char *prefix, stl_remote *remote,
                     struct page_buffers *buffers, stl_error *err)
{
    /* The parameters are in the order of their names, as the signature needs. The delimiter keeps
     * subfolders out, unless the pattern goes on into them. */
    struct stl_url *query = &buffers->query;
    *query = (struct stl_url){0};
    if (*listing->token)
        append_parameter(query, "continuation-token", listing->token);
    if (!strchr(listing->pattern + strlen(prefix), '/'))
        append_parameter(query, "delimiter", "/");
    append_parameter(query, "encoding-type", "url");
    append_parameter(query, "list-type", "2");
    append_parameter(query, "prefix", prefix);
    if (query->too_long)
        return stl_fail_value(err, "%s is too long to be listed", QUOTED(listing->address));
    struct stl_fetch fetch = {.remote = remote,
                              .address = listing->bucket,
                              .name = listing->address,
                              .listing_query = query->text,
                              .length = sizeof buffers->page,
                              .out = buffers->page};
    const int rc = stl_fetch(&fetch, err);
    const struct stl_text page = {(const char *)buffers->page, fetch.received};
    return rc < 0 ? rc : stl_listing_parse_page(listing, page, err);
}

static int list_all_pages(struct stl_listing *listing, stl_remote *remote, stl_error *err)
{
    const char *pattern = listing->pattern;
    const size_t prefix_bytes =
        is_folder(pattern) ? strlen(pattern) : strcspn(pattern, STL_WILDCARDS);
    char *prefix = stl_join_text(pattern, prefix_bytes, "");
    struct page_buffers *buffers = malloc(sizeof *buffers);
    int rc = prefix && buffers ? 0 : stl_fail_memory(err);
    for (size_t pages = 0; rc == 0 && (!pages || *listing->token); pages++)
        rc = pages < MOST_PAGES ? list_page(listing, prefix, remote, buffers, err)
                                : fail_malformed(listing, "more pages than the limit", err);
    free(buffers);
    free(prefix);
    return rc;
}

/* If an object has the glob itself as its key, drops all other matches. */
static void keep_only_literal(struct stl_paths *matches, const char *address)
{
    for (size_t i = 0; i < matches->count; i++) {
        char *name = matches->names[i];
        if (strcmp(name, address) != 0)
            continue;
        matches->names[i] = matches->names[0];
        matches->names[0] = name;
        while (matches->count > 1)
            free(matches->names[--matches->count]);
    }
}

int stl_s3_list(struct stl_paths *matches, const char *address, stl_remote *remote, stl_error *err)
{
    const char *bucket_end = strchrnul(address + strlen(STL_S3_SCHEME), '/');
    char *bucket = stl_join_text(address, (size_t)(bucket_end - address), "/");
    struct stl_listing listing = {
        .address = address, .bucket = bucket, .pattern = key_of(address), .matches = matches};
    const int rc = bucket ? list_all_pages(&listing, remote, err) : stl_fail_memory(err);
    free(bucket);
    keep_only_literal(matches, address);
    if (rc == 0 && !matches->count)
        return stl_fail(err, STL_ERROR_IO, ENOENT, "no object %s %s",
                        is_folder(listing.pattern) ? "is in the folder" : "matches the glob",
                        QUOTED(address));
    return rc;
}
