#include "scarce.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "wrap.h"

struct scarce scarce;

static bool refuses(enum resource resource)
{
    long left = scarce.fail_in[resource];
    while (left > scarce.lasting &&
           !atomic_compare_exchange_weak(&scarce.fail_in[resource], &left, left - 1))
        continue;
    if (left != 1)
        return false;
    scarce.refused++;
    errno = ENOMEM;
    return true;
}

static void *count(void *block, long sign)
{
    if (block) {
        atomic_fetch_add_explicit(&scarce.blocks, sign, memory_order_relaxed);
        atomic_fetch_add_explicit(&scarce.heap_bytes, sign * (long)malloc_usable_size(block),
                                  memory_order_relaxed);
    }
    return block;
}

WRAP(void *, malloc, (size_t bytes))
{
    return refuses(ALLOCATION) ? NULL : count(REAL(malloc)(bytes), 1);
}

WRAP(void *, calloc, (size_t items, size_t bytes))
{
    return refuses(ALLOCATION) ? NULL : count(REAL(calloc)(items, bytes), 1);
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes))
{
    return refuses(ALLOCATION) ? NULL : count(REAL(aligned_alloc)(alignment, bytes), 1);
}

WRAP(void *, realloc, (void *block, size_t bytes))
{
    return refuses(ALLOCATION) ? NULL : count(REAL(realloc)(count(block, -1), bytes), 1);
}

WRAP(char *, strdup, (const char *text))
{
    return refuses(ALLOCATION) ? NULL : count(REAL(strdup)(text), 1);
}

WRAP(char *, realpath, (const char *path, char *out))
{
    if (out)
        return REAL(realpath)(path, out);
    return refuses(ALLOCATION) ? NULL : count(REAL(realpath)(path, NULL), 1);
}

WRAP(void, free, (void *block))
{
    REAL(free)(count(block, -1));
}

WRAP(void *, mmap, (void *place, size_t bytes, int protection, int flags, int fd, off_t offset))
{
    void *pages =
        refuses(MAPPING) ? MAP_FAILED : REAL(mmap)(place, bytes, protection, flags, fd, offset);
    if (pages != MAP_FAILED)
        scarce.mapped_bytes += (long)bytes;
    return pages;
}

WRAP(int, munmap, (void *pages, size_t bytes))
{
    scarce.mapped_bytes -= (long)bytes;
    return REAL(munmap)(pages, bytes);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument))
{
    return refuses(THREAD_START) ? EAGAIN : REAL(pthread_create)(thread, attributes, run, argument);
}
