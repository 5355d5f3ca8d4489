#include "storage/read_plan.h"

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

/* Sorts by file and offset. Extents are often in order already, so that is checked first. */
static void sort_extents(struct stl_extent *extents, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (compare_extents(&extents[i - 1], &extents[i]) > 0) {
            qsort(extents, count, sizeof *extents, compare_extents);
            return;
        }
}

/* Neighbouring extents that are read together, with the gaps between them. */
struct stretch {
    uint64_t start; /* rounded down to the file's alignment */
    uint64_t end;   /* of the last wanted byte */
    size_t count;
};

/* Joins the first of the sorted extents with those that follow it in the same file, as long as each
 * is within `gap` bytes of the last or touches the same aligned block. */
static struct stretch first_stretch(const struct stl_extent *extents, size_t count, uint64_t gap)
{
    const uint64_t alignment = extents->file->alignment;
    struct stretch stretch = {stl_align_down(extents->offset, alignment),
                              extents->offset + extents->length, 1};
    for (; stretch.count < count; stretch.count++) {
        const struct stl_extent *next = &extents[stretch.count];
        if (next->file != extents->file ||
            (next->offset > stretch.end + gap &&
             stl_align_down(next->offset, alignment) > stl_align_up(stretch.end, alignment)))
            break;
        stretch.end = stl_max(stretch.end, next->offset + next->length);
    }
    return stretch;
}

/* A read of chunks is left whole, so that they can be decoded straight into its buffer. */
static uint64_t longest_read(const struct stl_file *file)
{
    if (file->chunks)
        return STL_GIB;
    return file->is_remote ? 2 * STL_READ_BYTES : STL_READ_BYTES;
}

static size_t count_reads(const struct stl_extent *extents, size_t count, uint64_t gap)
{
    size_t reads = 0;
    for (size_t at = 0; at < count;) {
        const struct stretch stretch = first_stretch(extents + at, count - at, gap);
        reads += stl_div_up(stretch.end - stretch.start, longest_read(extents[at].file));
        at += stretch.count;
    }
    return reads;
}

/* Adds the reads of a stretch to the group, to land at the next aligned place from `address` on,
 * and tells each of its extents where that is. Returns the address after the last read. */
static uint64_t place_stretch(struct stl_read_group *group, const struct stl_extent *extents,
                              struct stretch stretch, uint64_t address)
{
    struct stl_file *file = extents->file;
    const bool whole_line = stretch.end - stretch.start >= STL_LINE_BYTES;
    address = stl_align_up(address, stl_max(file->alignment, whole_line ? STL_LINE_BYTES : 16));
    for (size_t i = 0; i < stretch.count; i++)
        *extents[i].address += address + (extents[i].offset - stretch.start);
    for (uint64_t offset = stretch.start; offset < stretch.end; offset += longest_read(file)) {
        const uint32_t needed = (uint32_t)stl_min(stretch.end - offset, longest_read(file));
        const uint32_t length = (uint32_t)stl_align_up(needed, file->alignment);
        group->reads[group->count++] =
            (struct stl_read){file, offset, address - (uintptr_t)group->buffer, length, needed};
        address += length;
    }
    return address;
}

int64_t stl_plan_reads(struct stl_read_group *group, uint64_t room, struct stl_extent *extents,
                       size_t count, uint64_t gap, stl_error *err)
{
    group->reads = NULL;
    group->count = 0;
    if (!count)
        return 0;
    sort_extents(extents, count);
    group->reads = malloc(stl_max(count_reads(extents, count, gap), 1) * sizeof *group->reads);
    if (!group->reads)
        return stl_fail_memory(err);

    uint64_t address = (uintptr_t)group->buffer;
    for (size_t at = 0; at < count;) {
        const struct stretch stretch = first_stretch(extents + at, count - at, gap);
        address = place_stretch(group, extents + at, stretch, address);
        at += stretch.count;
    }
    const uint64_t used = address - (uintptr_t)group->buffer;
    if (used <= room)
        return (int64_t)used;
    free(group->reads);
    group->reads = NULL;
    return stl_fail(err, STL_ERROR_MEMORY, ENOBUFS, "reads of %s do not fit their staging of %s",
                    BYTES(used), BYTES(room));
}
