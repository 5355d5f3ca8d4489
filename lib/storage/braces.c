#include "storage/braces.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/math.h"

/* The length of the number at `text` if `after` follows it, and else 0. */
static size_t count_digits(const char *text, const char *after)
{
    const size_t digits = strspn(text, "0123456789");
    const bool is_followed = !strncmp(text + digits, after, strlen(after));
    return is_followed && digits <= STL_MOST_BRACE_DIGITS ? digits : 0;
}

/* As in the shell, a leading zero at either end gives all numbers the longer one's length. */
static bool parse_range(struct stl_brace *range, const char *pattern, size_t start)
{
    const char *from = pattern + start + 1;
    const size_t from_digits = pattern[start] == '{' ? count_digits(from, "..") : 0;
    if (!from_digits)
        return false;
    const char *to = from + from_digits + 2;
    const size_t to_digits = count_digits(to, "}");
    const uint64_t a = strtoull(from, NULL, 10), b = strtoull(to, NULL, 10);
    const bool is_padded = (*from == '0' && from_digits > 1) || (*to == '0' && to_digits > 1);
    *range = (struct stl_brace){.start = start,
                                .end = (size_t)(to - pattern) + to_digits + 1,
                                .first = stl_min(a, b),
                                .count = stl_max(a, b) - stl_min(a, b) + 1,
                                .width = is_padded ? (int)stl_max(from_digits, to_digits) : 0};
    return to_digits != 0;
}

struct stl_braces stl_braces_find(const char *pattern, size_t length)
{
    struct stl_braces braces = {.pattern = pattern, .path_count = 1};
    for (size_t at = 0; at < length && braces.count < STL_MOST_BRACES; at++)
        if (parse_range(&braces.ranges[braces.count], pattern, at))
            braces.path_count =
                stl_mul_capped(braces.path_count, braces.ranges[braces.count++].count);
    return braces;
}

/* No number is longer than its range's text, so no path is longer than the pattern. */
char *stl_braces_spell(const struct stl_braces *braces, uint64_t index)
{
    const size_t bytes = strlen(braces->pattern) + 1;
    char *path = malloc(bytes);
    if (!path)
        return NULL;
    size_t read = 0, written = 0;
    for (const struct stl_brace *range = braces->ranges; range < braces->ranges + braces->count;
         range++) {
        memcpy(path + written, braces->pattern + read, range->start - read);
        written += range->start - read;
        written += (size_t)snprintf(path + written, bytes - written, "%0*" PRIu64, range->width,
                                    range->first + index % range->count);
        index /= range->count;
        read = range->end;
    }
    memcpy(path + written, braces->pattern + read, bytes - read);
    return path;
}
