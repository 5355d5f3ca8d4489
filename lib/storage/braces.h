/* Ranges of numbers in a path, such as shard-{000..127}.tar, which is how WebDataset names shards.
 */
#ifndef STL_STORAGE_BRACES_H
#define STL_STORAGE_BRACES_H

#include <stddef.h>
#include <stdint.h>

/* Further ranges, and those with longer numbers, stay text. */
#define STL_MOST_BRACES 8
#define STL_MOST_BRACE_DIGITS 18

struct stl_brace {
    size_t start; /* of its text in the pattern */
    size_t end;
    uint64_t first;
    uint64_t count;
    int width; /* that zeros fill each number up to */
};

struct stl_braces {
    const char *pattern;
    struct stl_brace ranges[STL_MOST_BRACES];
    size_t count;
    uint64_t path_count; /* stops at UINT64_MAX */
};

/* Finds the ranges that begin in the first `length` bytes of a pattern. */
struct stl_braces stl_braces_find(const char *pattern, size_t length);

/* Returns one of the paths, for the caller to free, or NULL if memory ran out. */
char *stl_braces_spell(const struct stl_braces *braces, uint64_t index);

#endif
