/* Memory that a kernel can reach, and copies. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define POISON 0xa5

enum kind { DEVICE, PINNED, REGISTERED };

struct region {
    struct region *next;
    uint8_t *start;
    size_t bytes;
    enum kind kind;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region *regions;

/* The end of the region that holds an address, or 0. */
static uint64_t end_of_region(uint64_t address, enum kind *kind)
{
    pthread_mutex_lock(&lock);
    struct region **link = &regions;
    while (*link && address - (uintptr_t)(*link)->start >= (*link)->bytes)
        link = &(*link)->next;
    struct region *region = *link;
    const uint64_t end = region ? (uintptr_t)region->start + region->bytes : 0;
    if (region) {
        *kind = region->kind;
        /* To the front, where the next lookup most likely ends. */
        *link = region->next;
        region->next = regions;
        regions = region;
    }
    pthread_mutex_unlock(&lock);
    return end;
}

/* Registered regions may adjoin, and a kernel may then read across their border. */
bool fake_can_reach(uint64_t address, uint64_t bytes)
{
    enum kind kind = DEVICE;
    const uint64_t end = end_of_region(address, &kind);
    return end && (address + bytes <= end ||
                   (kind == REGISTERED && fake_can_reach(end, address + bytes - end)));
}

static int add_region(void **memory, size_t bytes, enum kind kind)
{
    int result = bytes ? fake_refusal() : INVALID_VALUE;
    if (result)
        return result;
    fake_note_unsafe_call();
    _Atomic long *used = kind == DEVICE ? &fake_controls.device_bytes : &fake_controls.pinned_bytes;
    const long most =
        kind == DEVICE ? fake_controls.most_device_bytes : fake_controls.most_pinned_bytes;
    if (most && *used + (long)bytes > most)
        return CUDA_OUT_OF_MEMORY;
    struct region *region = malloc(sizeof *region);
    if (!region || (kind != REGISTERED && posix_memalign(memory, 256, bytes) != 0)) {
        free(region);
        return CUDA_OUT_OF_MEMORY;
    }
    if (kind != REGISTERED)
        memset(*memory, POISON, bytes);
    pthread_mutex_lock(&lock);
    *region = (struct region){regions, *memory, bytes, kind};
    regions = region;
    pthread_mutex_unlock(&lock);
    fake_controls.live++;
    *used += (long)bytes;
    return 0;
}

static int remove_region(void *memory, enum kind kind)
{
    fake_note_unsafe_call();
    /* The real driver may wait for any of the three, but promises it for none of the host's. */
    if (kind == DEVICE)
        fake_stall_device();
    else
        fake_controls.device_stalls++;
    pthread_mutex_lock(&lock);
    struct region **link = &regions;
    while (*link && (*link)->start != memory)
        link = &(*link)->next;
    struct region *region = *link;
    if (!region || region->kind != kind)
        fake_abort("memory was freed that was not allocated so");
    *link = region->next;
    pthread_mutex_unlock(&lock);
    if (kind != REGISTERED)
        free(memory);
    *(kind == DEVICE ? &fake_controls.device_bytes : &fake_controls.pinned_bytes) -=
        (long)region->bytes;
    free(region);
    fake_controls.live--;
    return 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes)
{
    return add_region(memory, bytes, DEVICE);
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    const long most = fake_controls.most_device_bytes, used = fake_controls.device_bytes;
    *total_bytes = most ? (size_t)most : (size_t)16 << 30;
    *free_bytes = *total_bytes > (size_t)used ? *total_bytes - (size_t)used : 0;
    return fake_refusal();
}

int cuMemFree_v2(void *memory)
{
    return remove_region(memory, DEVICE);
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    (void)flags;
    return add_region(memory, bytes, PINNED);
}

int cuMemFreeHost(void *memory)
{
    return remove_region(memory, PINNED);
}

int cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags)
{
    if (fake_controls.cannot_register || !(flags & CUDA_HOST_DEVICEMAP))
        fake_abort("registered memory would not be reachable at its address");
    return add_region(&memory, bytes, REGISTERED);
}

int cuMemHostUnregister(void *memory)
{
    return remove_region(memory, REGISTERED);
}

struct copy {
    void *to;
    const void *from;
    size_t bytes;
};

static void delay_if_large(const struct copy *copy, long factor)
{
    if (copy->bytes >= 1 << 20 && fake_controls.large_copy_delay_us)
        usleep((useconds_t)(factor * fake_controls.large_copy_delay_us));
}

static void run_copy(void *argument)
{
    const struct copy *copy = argument;
    delay_if_large(copy, 1);
    memcpy(copy->to, copy->from, copy->bytes);
}

int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream)
{
    const struct copy copy = {to, from, bytes};
    if (!bytes)
        return 0;
    const bool reaches_to = fake_can_reach((uintptr_t)to, bytes);
    const bool reaches_from = fake_can_reach((uintptr_t)from, bytes);
    if (!reaches_to && !reaches_from)
        return INVALID_VALUE;
    int result = fake_enqueue(stream, run_copy, &copy, sizeof copy);
    /* The driver is done with pageable memory when it returns. */
    while (!result && !(reaches_to && reaches_from) && cuStreamSynchronize(stream))
        continue;
    return result;
}

static void run_zero(void *argument)
{
    const struct copy *copy = argument;
    delay_if_large(copy, 2);
    memset(copy->to, 0, copy->bytes);
}

int cuMemsetD8Async(void *memory, unsigned char value, size_t bytes, void *stream)
{
    const struct copy copy = {memory, NULL, bytes};
    if (value || !fake_can_reach((uintptr_t)memory, bytes))
        return INVALID_VALUE;
    return fake_enqueue(stream, run_zero, &copy, sizeof copy);
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream)
{
    return cuMemcpyAsync(to, from, bytes, stream);
}
