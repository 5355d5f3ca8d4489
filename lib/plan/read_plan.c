#include "plan/read_plan.h"

#include <stdlib.h>

#include "base/error.h"

static int compare_extents(const void *left, const void *right)
{
    const struct stl_extent *a = left;
    const struct stl_extent *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return stl_compare(a->offset, b->offset);
}

static void sort_extents(struct stl_extent *extents, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (compare_extents(&extents[i - 1], &extents[i]) > 0) {
            qsort(extents, count, sizeof *extents, compare_extents);
            return;
        }
}

/* Extents that are read as one stretch of a file. */
struct group {
    uint64_t start; /* aligned */
    uint64_t end;   /* of the wanted bytes */
    size_t count;
};

static struct group first_group(const struct stl_extent *extents, size_t count, uint64_t gap)
{
    const uint64_t alignment = extents->file->alignment;
    struct group group = {stl_align_down(extents->offset, alignment),
                          extents->offset + extents->length, 1};
    for (; group.count < count; group.count++) {
        const struct stl_extent *next = &extents[group.count];
        if (next->file != extents->file ||
            (next->offset > group.end + gap &&
             stl_align_down(next->offset, alignment) > stl_align_up(group.end, alignment)))
            break;
        group.end = stl_max(group.end, next->offset + next->length);
    }
    return group;
}

int64_t stl_plan_reads(struct stl_job *job, uint64_t room, struct stl_extent *extents, size_t count,
                       uint64_t gap, stl_error *err)
{
    job->reads = NULL;
    job->count = 0;
    if (!count)
        return 0;
    sort_extents(extents, count);
    size_t reads = 0;
    for (size_t at = 0; at < count;) {
        const struct group group = first_group(extents + at, count - at, gap);
        reads += stl_div_up(group.end - group.start, STL_READ_BYTES);
        at += group.count;
    }
    job->reads = malloc(stl_max(reads, 1) * sizeof *job->reads);
    if (!job->reads)
        return stl_fail_memory(err);

    const uint64_t buffer = (uintptr_t)job->buffer;
    uint64_t address = buffer;
    for (size_t at = 0; at < count;) {
        const struct group group = first_group(extents + at, count - at, gap);
        struct stl_file *file = extents[at].file;
        const bool whole_line = group.end - group.start >= STL_LINE_BYTES;
        address = stl_align_up(address, stl_max(file->alignment, whole_line ? STL_LINE_BYTES : 16));
        for (const size_t end = at + group.count; at < end; at++)
            *extents[at].address += address + (extents[at].offset - group.start);
        for (uint64_t offset = group.start; offset < group.end; offset += STL_READ_BYTES) {
            const uint32_t needed = (uint32_t)stl_min(group.end - offset, STL_READ_BYTES);
            const uint32_t length = (uint32_t)stl_align_up(needed, file->alignment);
            job->reads[job->count++] =
                (struct stl_read){file, offset, address - buffer, length, needed};
            address += length;
        }
    }
    if (address - buffer <= room)
        return (int64_t)(address - buffer);
    free(job->reads);
    job->reads = NULL;
    return stl_fail(err, STL_ERROR_MEMORY, ENOBUFS, "reads of %s do not fit their staging of %s",
                    BYTES(address - buffer), BYTES(room));
}
