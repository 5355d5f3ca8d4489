#include "storage/paths.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/grow.h"
#include "base/math.h"
#include "storage/glob.h"
#include "storage/listing.h"
#include "storage/url.h"

#define DIGITS "0123456789"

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

int stl_paths_find(struct stl_paths *paths, const char *pattern, stl_remote *remote,
                   struct stl_warnings *warnings, stl_error *err)
{
    int rc;
    if (stl_is_s3_address(pattern) && stl_s3_needs_listing(pattern))
        rc = stl_s3_list(paths, pattern, remote, err);
    else if (is_url(pattern) || stl_is_s3_address(pattern))
        rc = stl_paths_add(paths, pattern, "", err); /* in a URL, '?' is no wildcard */
    else
        rc = find_local_paths(paths, pattern, warnings, err);
    if (rc == 0)
        qsort(paths->names, paths->count, sizeof *paths->names, compare_paths);
    return rc;
}
