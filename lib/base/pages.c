/* Maps memory that disks and GPUs access directly. */
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

#define MOST_NUMA_NODES 1024

static uint64_t mapped_length(uint64_t bytes)
{
    return stl_align_up(stl_max(bytes, 1), STL_PAGES_ALIGNMENT);
}

/* mmap aligns only to a page. So this maps more than it needs, and unmaps both ends. */
int stl_pages_map(void **out, uint64_t bytes, stl_error *err)
{
    const uint64_t length = mapped_length(bytes);
    const uint64_t alignment =
        length >= STL_HUGE_PAGE_BYTES ? STL_HUGE_PAGE_BYTES : STL_PAGES_ALIGNMENT;
    uint8_t *mapped = mmap(NULL, stl_add_capped(length, alignment), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return stl_fail_errno(err, errno, "cannot allocate %s of host memory", BYTES(bytes));
    const uint64_t padding = stl_align_up((uintptr_t)mapped, alignment) - (uintptr_t)mapped;
    uint8_t *pages = mapped + padding;
    if (padding)
        munmap(mapped, padding);
    munmap(pages + length, alignment - padding);

    madvise(pages, length, MADV_HUGEPAGE);
    /* Keep the pages out of a forked child. Copy-on-write would otherwise give this process a new
     * page while a disk or the GPU still uses the old one. */
    madvise(pages, length, MADV_DONTFORK);
    *out = pages;
    return 0;
}

void stl_pages_unmap(void *pages, uint64_t bytes)
{
    if (pages)
        munmap(pages, mapped_length(bytes));
}

bool stl_pages_make_huge(void *pages, uint64_t bytes)
{
    return madvise(pages, bytes, MADV_COLLAPSE) == 0;
}

/* Failures are ignored, since the node only affects speed. Containers often refuse both calls. */
void stl_pages_prefer_node(void *pages, uint64_t bytes, int node)
{
    int policy;
    if (node < 0 || node >= MOST_NUMA_NODES ||
        syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 || policy != MPOL_DEFAULT)
        return;
    uint64_t node_mask[MOST_NUMA_NODES / 64] = {0};
    node_mask[node / 64] = UINT64_C(1) << node % 64;
    /* The kernel reads one bit fewer than it is told to. */
    syscall(SYS_mbind, pages, mapped_length(bytes), MPOL_PREFERRED, node_mask,
            MOST_NUMA_NODES + 1UL, 0U);
}
