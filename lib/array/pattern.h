/* A pattern maps an element's row-major index to an offset, as a list of counts and strides does.
 * The index is written as digits, the outermost first, and each digit is multiplied by its stride.
 * For example, the digits {count 3, stride 100} and {count 2, stride 4} give 0, 4, 100, 104, 200,
 * 204.
 *
 * The digits need not match a view's axes. So any reshape of a row is free, and only a later slice
 * or transpose may have to be refused. */
#ifndef STL_ARRAY_PATTERN_H
#define STL_ARRAY_PATTERN_H

#include <stdbool.h>
#include <stdint.h>

#include "gather.h"

/* A pattern is always in its shortest form, so equal maps have equal digits: no count is 1, and no
 * two neighbouring digits could be written as one. */
struct stl_pattern {
    uint32_t depth;
    struct stl_dim dims[STL_MAX_DEPTH];
};

/* Add one innermost digit, or all those of `inner`. Return false if there would be too many digits.
 */
bool stl_pattern_append(struct stl_pattern *pattern, uint64_t count, int64_t stride);
bool stl_pattern_extend(struct stl_pattern *pattern, const struct stl_pattern *inner);

/* The number of indices. */
uint64_t stl_pattern_count(const struct stl_pattern *pattern);
int64_t stl_pattern_offset(const struct stl_pattern *pattern, uint64_t index);

/* Finds the least and the greatest offset. */
void stl_pattern_bounds(const struct stl_pattern *pattern, int64_t *low, int64_t *high);

bool stl_pattern_equal(const struct stl_pattern *a, const struct stl_pattern *b);

/* Cuts a pattern in two, so that `inner` covers `inner_count` consecutive indices. Returns false
 * where no digit can be cut there. */
bool stl_pattern_split(const struct stl_pattern *pattern, uint64_t inner_count,
                       struct stl_pattern *outer, struct stl_pattern *inner);

/* The entries start, start + step, and so on, of an axis that has `length` entries of `inner`
 * elements each. */
struct stl_cut {
    uint64_t length;
    uint64_t inner;
    uint64_t start;
    uint64_t count;
    int64_t step;
};

/* Keeps only the cut's elements, and adds the first one's offset to `*shift`. Returns false if they
 * are not spaced evenly enough to be a pattern. */
bool stl_pattern_cut(struct stl_pattern *pattern, const struct stl_cut *cut, int64_t *shift);

#endif
