#include "storage/paths.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/grow.h"
#include "base/math.h"
#include "storage/braces.h"
#include "storage/glob.h"
#include "storage/listing.h"
#include "storage/url.h"

#define DIGITS "0123456789"
#define MOST_RANGE_PATHS 1000000

char *stl_join_text(const char *start, size_t length, const char *end)
{
    const size_t end_bytes = strlen(end) + 1;
    char *text = malloc(length + end_bytes);
    if (text)
        memcpy(mempcpy(text, start, length), end, end_bytes);
    return text;
}

int stl_paths_add(struct stl_paths *paths, const char *start, const char *end, stl_error *err)
{
    if (!STL_GROW(paths->names, paths->capacity, paths->count + 1))
        return stl_fail_memory(err);
    char *name = stl_join_text(start, strlen(start), end);
    if (!name)
        return stl_fail_memory(err);
    paths->names[paths->count++] = name;
    return 0;
}

void stl_paths_clear(struct stl_paths *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        free(paths->names[i]);
    free(paths->names);
    *paths = (struct stl_paths){0};
}

/* Whether the path starts with a scheme other than s3://. */
static bool is_url(const char *path)
{
    return !stl_is_s3_address(path) && !strncmp(path + strcspn(path, ":/*?["), "://", 3);
}

char *stl_sibling_path(const char *path, const char *name)
{
    const char *slash = memrchr(path, '/', strcspn(path, is_url(path) ? "?#" : ""));
    return stl_join_text(path, slash ? (size_t)(slash + 1 - path) : 0, name);
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

/* Room for the strings of one entry of the user database. */
struct user_entry {
    char text[4096];
};

/* The home folder that `tilde` ("~" or "~user") stands for, or NULL if there is none. */
static const char *find_home(const char *tilde, struct user_entry *room)
{
    const char *user = tilde + 1, *home = getenv("HOME");
    if (!*user && home && *home)
        return home;
    struct passwd entry, *found = NULL;
    if (*user)
        getpwnam_r(user, &entry, room->text, sizeof room->text, &found);
    else
        getpwuid_r(getuid(), &entry, room->text, sizeof room->text, &found);
    return found ? found->pw_dir : NULL;
}

char *stl_expand_home(const char *path)
{
    if (*path != '~')
        return strdup(path);
    const size_t length = strcspn(path, "/");
    char *tilde = stl_join_text(path, length, "");
    if (!tilde)
        return NULL;
    struct user_entry room;
    const char *home = exists(tilde) ? NULL : find_home(tilde, &room);
    free(tilde);
    return home ? stl_join_text(home, strlen(home), path + length) : strdup(path);
}

/* Compares runs of digits as numbers, of any length, and everything else by bytes. The locale plays
 * no part, so that all ranks get the same order. */
static int compare_naturally(const char *a, const char *b)
{
    while (*a || *b) {
        if (!strspn(a, DIGITS) || !strspn(b, DIGITS)) {
            if (*a != *b)
                return (unsigned char)*a - (unsigned char)*b;
            a++;
            b++;
            continue;
        }
        a += strspn(a, "0");
        b += strspn(b, "0");
        size_t a_digits = strspn(a, DIGITS), b_digits = strspn(b, DIGITS);
        if (a_digits != b_digits)
            return a_digits < b_digits ? -1 : 1;
        int order = memcmp(a, b, a_digits);
        if (order)
            return order;
        a += a_digits;
        b += b_digits;
    }
    return 0;
}

static int compare_paths(const void *first, const void *second)
{
    const char *a = *(const char *const *)first, *b = *(const char *const *)second;
    int order = compare_naturally(a, b);
    return order ? order : strcmp(a, b);
}

static int find_local_paths(struct stl_paths *paths, const char *pattern,
                            struct stl_warnings *warnings, stl_error *err)
{
    char *path = stl_expand_home(pattern);
    if (!path)
        return stl_fail_memory(err);
    int rc;
    /* A brace is no wildcard, and the search says so. */
    if (!strpbrk(pattern, STL_WILDCARDS "{") || exists(path)) {
        rc = stl_paths_add(paths, path, "", err);
    } else {
        /* Wildcards count only in what the user wrote, and not in the home folder's name. */
        const size_t written = strlen(strcmp(path, pattern) ? strchrnul(pattern, '/') : pattern);
        rc = stl_glob(paths, path, strlen(path) - written, warnings, err);
    }
    free(path);
    return rc;
}

/* Fills an empty list, in no order. Braces are only text here. */
static int match(struct stl_paths *paths, const char *pattern, stl_remote *remote,
                 struct stl_warnings *warnings, stl_error *err)
{
    if (stl_is_s3_address(pattern) && stl_s3_needs_listing(pattern))
        return stl_s3_list(paths, pattern, remote, err);
    if (is_url(pattern) || stl_is_s3_address(pattern))
        return stl_paths_add(paths, pattern, "", err); /* in a URL, '?' is no wildcard */
    return find_local_paths(paths, pattern, warnings, err);
}

/* The same for each path of some ranges. A local name may really have braces, so that comes first.
 */
static int match_ranges(struct stl_paths *paths, const struct stl_braces *braces,
                        stl_remote *remote, struct stl_warnings *warnings, stl_error *err)
{
    if (!is_url(braces->pattern) && !stl_is_s3_address(braces->pattern)) {
        stl_error failure;
        const int rc = match(paths, braces->pattern, remote, warnings, &failure);
        if (rc != -ENOENT)
            return rc < 0 ? stl_fail_again(err, &failure) : 0;
    }
    if (braces->path_count > MOST_RANGE_PATHS)
        return stl_fail_value(err, "the ranges in braces stand for more than %d paths",
                              MOST_RANGE_PATHS);
    int rc = 0;
    for (uint64_t i = 0; i < braces->path_count && rc == 0; i++) {
        struct stl_paths found = {0};
        char *pattern = stl_braces_spell(braces, i);
        rc = pattern ? match(&found, pattern, remote, warnings, err) : stl_fail_memory(err);
        for (size_t k = 0; k < found.count && rc == 0; k++)
            rc = stl_paths_add(paths, found.names[k], "", err);
        stl_paths_clear(&found);
        free(pattern);
    }
    return rc;
}

/* A file may match twice, as part-10 does for part-{1..10}*. */
static void sort_and_drop_repeats(struct stl_paths *paths)
{
    qsort(paths->names, paths->count, sizeof *paths->names, compare_paths);
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        if (kept && !strcmp(paths->names[i], paths->names[kept - 1]))
            free(paths->names[i]);
        else
            paths->names[kept++] = paths->names[i];
    }
    paths->count = kept;
}

int stl_paths_find(struct stl_paths *paths, const char *pattern, stl_remote *remote,
                   struct stl_warnings *warnings, stl_error *err)
{
    const struct stl_braces braces =
        stl_braces_find(pattern, strcspn(pattern, is_url(pattern) ? "?#" : ""));
    const int rc = braces.count ? match_ranges(paths, &braces, remote, warnings, err)
                                : match(paths, pattern, remote, warnings, err);
    if (rc == 0)
        sort_and_drop_repeats(paths);
    return rc;
}
