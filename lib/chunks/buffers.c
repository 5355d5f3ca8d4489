#include "chunks/buffers.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

/* Smaller buffers come from malloc. They also pay for the entry that describes their chunk. */
#define LEAST_MAPPED_BYTES (128 * STL_KIB)
#define SMALL_OVERHEAD_BYTES 256

/* It lies in the buffer itself. */
struct stl_idle_buffer {
    struct stl_idle_buffer *next;
    uint64_t bytes;
};

/* There are eight sizes for each doubling, so that chunks of like sizes share buffers. */
uint64_t stl_buffer_size(uint64_t bytes)
{
    if (bytes + SMALL_OVERHEAD_BYTES < LEAST_MAPPED_BYTES)
        return bytes + SMALL_OVERHEAD_BYTES;
    const uint64_t step = UINT64_C(1) << (60 - __builtin_clzll(bytes));
    return stl_align_up(bytes, stl_max(step, STL_PAGES_ALIGNMENT));
}

static struct stl_idle_buffer *remove_idle(struct stl_buffer_pool *pool,
                                           struct stl_idle_buffer **link)
{
    struct stl_idle_buffer *idle = *link;
    *link = idle->next;
    pool->idle_bytes -= idle->bytes;
    return idle;
}

static void free_idle_beyond(struct stl_buffer_pool *pool, uint64_t bytes)
{
    while (pool->idle && pool->idle_bytes > bytes) {
        struct stl_idle_buffer *idle = remove_idle(pool, &pool->idle);
        stl_pages_unmap(idle, idle->bytes);
    }
}

int stl_buffer_take(struct stl_buffer_pool *pool, struct stl_chunk_buffer *buffer, uint64_t bytes,
                    stl_error *err)
{
    uint64_t size = stl_buffer_size(bytes);
    const uint64_t room = stl_max(stl_sub_capped(pool->limit, pool->used_bytes), size);
    const uint64_t largest = size < LEAST_MAPPED_BYTES ? 0 : stl_min(size + size / 4, room);
    struct stl_idle_buffer **link = &pool->idle;
    while (largest && *link && ((*link)->bytes < size || (*link)->bytes > largest))
        link = &(*link)->next;
    void *data = NULL;
    if (largest && *link) {
        size = (*link)->bytes;
        data = remove_idle(pool, link);
    } else {
        free_idle_beyond(pool, room - size);
        if (largest)
            stl_pages_map(&data, size, NULL);
        else
            data = malloc(stl_max(bytes, 1));
    }
    if (!data)
        return stl_fail_memory(err);
    *buffer = (struct stl_chunk_buffer){data, size};
    pool->used_bytes += size;
    return 0;
}

void stl_buffer_give(struct stl_buffer_pool *pool, struct stl_chunk_buffer *buffer)
{
    pool->used_bytes -= buffer->bytes;
    if (buffer->bytes < LEAST_MAPPED_BYTES) {
        free(buffer->data);
    } else {
        struct stl_idle_buffer *idle = (struct stl_idle_buffer *)buffer->data;
        *idle = (struct stl_idle_buffer){pool->idle, buffer->bytes};
        pool->idle = idle;
        pool->idle_bytes += buffer->bytes;
    }
    *buffer = (struct stl_chunk_buffer){0};
}

void stl_buffer_pool_clear(struct stl_buffer_pool *pool)
{
    free_idle_beyond(pool, 0);
}
