#include "format/paths.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"

#define DIGITS "0123456789"

bool stl_is_glob(const char *pattern)
{
    struct stat status;
    return strpbrk(pattern, "*?[") && lstat(pattern, &status) != 0;
}

/* Runs of digits compare as numbers, of any length, and all else by bytes, so that no locale can
 * give two ranks different orders. */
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

/* Passing over a folder that cannot be read would drop its shards without a word. */
static int stops_search(const char *folder, int errno_value)
{
    (void)folder;
    errno = errno_value;
    return errno_value != ENOENT && errno_value != ENOTDIR;
}

int stl_glob(glob_t *matches, const char *pattern, stl_error *err)
{
    memset(matches, 0, sizeof *matches);
    int status = glob(pattern, GLOB_NOSORT | GLOB_NOESCAPE, stops_search, matches);
    if (status == 0) {
        qsort(matches->gl_pathv, matches->gl_pathc, sizeof *matches->gl_pathv, compare_paths);
        return 0;
    }
    int errno_value = errno;
    globfree(matches);
    if (status == GLOB_NOSPACE)
        return stl_fail_memory(err);
    if (status == GLOB_NOMATCH)
        return stl_fail(err, STL_ERROR_IO, ENOENT, "no file matches the glob %s", QUOTED(pattern));
    return stl_fail_errno(err, errno_value, "cannot search a folder of the glob %s",
                          QUOTED(pattern));
}
