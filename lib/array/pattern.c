#include "array/pattern.h"

#include <string.h>

bool stl_pattern_append(struct stl_pattern *pattern, uint64_t count, int64_t stride)
{
    if (count == 1)
        return true;
    /* Merge with the last digit if one step of that spans exactly the new one. */
    if (pattern->depth) {
        struct stl_dim *last = &pattern->dims[pattern->depth - 1];
        int64_t extent;
        if (!__builtin_mul_overflow(stride, count, &extent) && last->stride == extent) {
            *last = (struct stl_dim){last->count * count, stride};
            return true;
        }
    }
    if (pattern->depth == STL_MAX_DEPTH)
        return false;
    pattern->dims[pattern->depth++] = (struct stl_dim){count, stride};
    return true;
}

bool stl_pattern_extend(struct stl_pattern *pattern, const struct stl_pattern *inner)
{
    for (uint32_t i = 0; i < inner->depth; i++)
        if (!stl_pattern_append(pattern, inner->dims[i].count, inner->dims[i].stride))
            return false;
    return true;
}

uint64_t stl_pattern_count(const struct stl_pattern *pattern)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < pattern->depth; i++)
        count *= pattern->dims[i].count;
    return count;
}

int64_t stl_pattern_offset(const struct stl_pattern *pattern, uint64_t index)
{
    return stl_dims_offset(pattern->dims, pattern->depth, index);
}

void stl_pattern_bounds(const struct stl_pattern *pattern, int64_t *low, int64_t *high)
{
    *low = *high = 0;
    for (uint32_t i = 0; i < pattern->depth; i++) {
        int64_t extent = (int64_t)(pattern->dims[i].count - 1) * pattern->dims[i].stride;
        *(extent < 0 ? low : high) += extent;
    }
}

bool stl_pattern_equal(const struct stl_pattern *a, const struct stl_pattern *b)
{
    return a->depth == b->depth && !memcmp(a->dims, b->dims, a->depth * sizeof *a->dims);
}

bool stl_pattern_split(const struct stl_pattern *pattern, uint64_t inner_count,
                       struct stl_pattern *outer, struct stl_pattern *inner)
{
    const struct stl_pattern whole = *pattern;
    uint32_t at = whole.depth;
    uint64_t rest = inner_count;
    /* Take whole digits from the inside. What is then left of the count must divide the next digit.
     */
    while (at > 0 && rest > 1 && rest % whole.dims[at - 1].count == 0)
        rest /= whole.dims[--at].count;
    if (rest > 1 && (at == 0 || whole.dims[at - 1].count % rest))
        return false;

    *outer = whole;
    outer->depth = at;
    inner->depth = 0;
    if (rest > 1) {
        struct stl_dim *shared = &outer->dims[at - 1];
        stl_pattern_append(inner, rest, shared->stride);
        *shared = (struct stl_dim){shared->count / rest, shared->stride * (int64_t)rest};
    }
    for (; at < whole.depth; at++)
        stl_pattern_append(inner, whole.dims[at].count, whole.dims[at].stride);
    return true;
}

/* Finds the pattern of the entries start, start + step, and so on, of an axis that may span several
 * digits. Its offsets count from the first of those entries. Returns false if there is no such
 * pattern. */
static bool cut_digits(const struct stl_pattern *axis, uint64_t start, uint64_t count, int64_t step,
                       struct stl_pattern *kept)
{
    kept->depth = 0;
    if (count == 1 || !axis->depth)
        return true;
    const struct stl_dim last = axis->dims[axis->depth - 1];
    const uint64_t end = start + (count - 1) * (uint64_t)step;
    /* The entries differ only in the last digit. */
    if (start / last.count == end / last.count)
        return stl_pattern_append(kept, count, last.stride * step);

    struct stl_pattern outer = *axis;
    outer.depth--;
    const uint64_t distance = (uint64_t)(step < 0 ? -step : step);
    /* The entries all have the same last digit. */
    if (distance % last.count == 0)
        return cut_digits(&outer, start / last.count, count, step / (int64_t)last.count, kept);

    /* Otherwise, each value of the outer digits must get the same values of the last one. */
    const uint64_t per_pass = last.count / distance;
    const uint64_t skipped = step > 0 ? start % last.count : last.count - 1 - start % last.count;
    if (last.count % distance || skipped >= distance || count % per_pass)
        return false;
    return cut_digits(&outer, start / last.count, count / per_pass, step > 0 ? 1 : -1, kept) &&
           stl_pattern_append(kept, per_pass, last.stride * step);
}

bool stl_pattern_cut(struct stl_pattern *pattern, const struct stl_cut *cut, int64_t *shift)
{
    if (cut->count == cut->length && cut->step == 1)
        return true;
    struct stl_pattern outer, axis, inner, kept;
    if (!stl_pattern_split(pattern, cut->inner, &outer, &inner) ||
        !stl_pattern_split(&outer, cut->length, &outer, &axis) ||
        !cut_digits(&axis, cut->start, cut->count, cut->step, &kept) ||
        !stl_pattern_extend(&outer, &kept) || !stl_pattern_extend(&outer, &inner))
        return false;
    *shift += stl_pattern_offset(&axis, cut->start);
    *pattern = outer;
    return true;
}
