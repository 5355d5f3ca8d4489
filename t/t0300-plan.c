/* The plan as a function: its reads are aligned, cover what is wanted, and are no more than needed.
 */
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"
#include "storage/read_plan.h"

#define MOST 200

/* Plays the reads into a buffer from files whose content is a pattern, and looks for each extent.
 */
static bool plan_is_right(uint64_t seed)
{
    static const uint64_t alignments[] = {1, 512, 4096, 65536};
    struct stl_file files[3];
    for (size_t i = 0; i < 3; i++)
        files[i].alignment = alignments[random_below(&seed, 4)];
    const size_t count = random_below(&seed, MOST);
    const uint64_t gap = random_below(&seed, 2) * 3000;
    const uint64_t spread = UINT64_C(1) << (10 + random_below(&seed, 26));
    struct stl_extent wanted[MOST], sorted[MOST];
    uint64_t addresses[MOST] = {0}, bound = 65536;
    for (size_t i = 0; i < count; i++) {
        const uint64_t length = 1 + random_below(&seed, i ? 2000 : 2500000);
        wanted[i] = sorted[i] = (struct stl_extent){
            &files[random_below(&seed, 3)], random_below(&seed, spread), length, &addresses[i]};
        bound += stl_extent_bound(length, wanted[i].file->alignment, gap);
    }
    uint8_t *memory = malloc(bound + 100), *expected = malloc(2500000);
    struct stl_read_group job = {.buffer = memory + random_below(&seed, 100)};
    const int64_t used = stl_plan_reads(&job, bound, sorted, count, gap, NULL);

    bool right = memory && expected && used >= 0 && (uint64_t)used <= bound;
    for (size_t i = 0; i < job.count && right; i++) {
        const struct stl_read *read = &job.reads[i];
        const uintptr_t address = (uintptr_t)job.buffer + read->place;
        right = (read->offset | read->length | address) % read->file->alignment == 0 &&
                read->needed <= read->length && read->place + read->length <= (uint64_t)used &&
                (!i || read->file != read[-1].file ||
                 read->offset >= read[-1].offset + read[-1].length);
        pattern_fill(job.buffer + read->place, (uint64_t)(read->file - files), read->offset,
                     read->needed);
    }
    for (size_t i = 0; i < count && right; i++) {
        pattern_fill(expected, (uint64_t)(wanted[i].file - files), wanted[i].offset,
                     wanted[i].length);
        right = !memcmp((void *)(uintptr_t)addresses[i], expected, wanted[i].length);
    }
    free(job.reads);
    free(memory);
    free(expected);
    return right;
}

static void check_reads(const char *what, uint64_t alignment, uint64_t gap, const uint64_t *offsets,
                        uint64_t length, uint64_t reads, uint64_t bytes)
{
    struct stl_file file = {.alignment = alignment};
    struct stl_extent extents[3];
    uint64_t address = 0, total = 0;
    for (size_t i = 0; i < 3; i++)
        extents[i] = (struct stl_extent){&file, offsets[i], length, &address};
    struct stl_read_group job = {0};
    TAP_MUST(stl_plan_reads(&job, UINT64_MAX, extents, 3, gap, NULL), NULL);
    for (size_t i = 0; i < job.count; i++)
        total += job.reads[i].length;
    tap_ok(job.count == reads && total == bytes, "%s", what);
    free(job.reads);
}

int main(void)
{
    uint64_t seed = 0;
    while (seed < 200 && plan_is_right(seed))
        seed++;
    tap_equal(seed, 200, "random extents arrive whole, by aligned reads that never overlap");
    check_reads("repeats are read once", 512, 0, (uint64_t[]){8192, 8192, 8192}, 512, 1, 512);
    check_reads("neighbours merge in any order", 512, 0, (uint64_t[]){1024, 0, 512}, 512, 1, 1536);
    check_reads("a row off the sectors takes one more", 512, 0, (uint64_t[]){128, 81920, 40960},
                4096, 3, 3 * 4096 + 512);
    check_reads("a gap within the limit is read", 1, 100, (uint64_t[]){0, 110, 221}, 10, 2, 130);
    check_reads("a long stretch is cut", 4096, 0, (uint64_t[]){0, 1 << 20, 2 << 20}, 1 << 20, 3,
                3 << 20);

    struct stl_read_group job = {0};
    stl_error err;
    struct stl_extent extent = {&(struct stl_file){.alignment = 512}, 1, 512, &seed};
    tap_fails((int)stl_plan_reads(&job, 1023, &extent, 1, 0, &err), &err, STL_ERROR_MEMORY,
              "do not fit", "a plan never runs past its buffer");
    return tap_done();
}
