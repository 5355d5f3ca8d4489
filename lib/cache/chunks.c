#include "cache/chunks.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"

#define MOST_CHUNK_BYTES (2 * STL_MIB)

/* Each unit of a chunk has an address and two tags. */
#define NUMBERS_PER_UNIT 3

/* Smaller rows count as this size, which keeps a chunk's lists smaller than its buffer. */
#define LEAST_UNIT_BYTES 128

struct stl_chunk_sizes stl_chunk_sizes_for(const struct stl_track *track, uint64_t bytes,
                                           uint64_t count)
{
    struct stl_chunk_sizes sizes = {.count = count};
    sizes.bytes = stl_align_up(stl_clamp(bytes / count, 16 * STL_KIB, MOST_CHUNK_BYTES),
                               stl_max(track->alignment, 4096));
    const uint64_t one_unit = stl_extent_bound(track->piece_bytes, track->alignment, 0);
    sizes.units = stl_sub_capped(sizes.bytes, one_unit) /
                  stl_max(stl_min(track->run_stride, track->piece_bytes), LEAST_UNIT_BYTES);
    return sizes;
}

uint64_t stl_chunk_queue_bytes(struct stl_chunk_sizes sizes)
{
    const uint64_t list_bytes = sizes.units * NUMBERS_PER_UNIT * sizeof(uint64_t);
    return sizes.count * (sizes.bytes + list_bytes) + sizes.units * sizeof(struct stl_extent);
}

int stl_chunk_queue_init(struct stl_chunk_queue *queue, const struct stl_cache_setting *setting,
                         struct stl_chunk_sizes sizes, stl_error *err)
{
    const uint64_t numbers = sizes.units * NUMBERS_PER_UNIT;
    queue->setting = setting;
    queue->sizes = sizes;
    queue->lists = calloc(numbers * sizes.count, sizeof *queue->lists);
    queue->extents = calloc(sizes.units, sizeof *queue->extents);
    if (!queue->lists || !queue->extents)
        return stl_fail_memory(err);
    int rc = stl_pages_map((void **)&queue->buffers, sizes.count * sizes.bytes, err);
    for (size_t i = 0; i < sizes.count && rc == 0; i++)
        queue->chunks[i] = (struct stl_chunk){
            .reads = {.buffer = queue->buffers + i * sizes.bytes, .batch = UINT64_MAX},
            .addresses = queue->lists + i * numbers,
            .tags = queue->lists + i * numbers + sizes.units,
        };
    return rc;
}

void stl_chunk_queue_clear(struct stl_chunk_queue *queue)
{
    stl_pages_unmap(queue->buffers, queue->sizes.count * queue->sizes.bytes);
    free(queue->lists);
    free(queue->extents);
    *queue = (struct stl_chunk_queue){0};
}

static struct stl_chunk *next_to_submit(struct stl_chunk_queue *queue)
{
    return &queue->chunks[queue->submitted % queue->sizes.count];
}

struct stl_chunk *stl_chunk_queue_begin(struct stl_chunk_queue *queue)
{
    next_to_submit(queue)->count = 0;
    return next_to_submit(queue);
}

void stl_chunk_queue_add(struct stl_chunk_queue *queue, uint64_t unit, uint64_t first_tag,
                         uint64_t second_tag)
{
    struct stl_chunk *chunk = next_to_submit(queue);
    const size_t i = chunk->count++;
    queue->extents[i] = stl_track_extent(queue->setting->track, unit, &chunk->addresses[i]);
    chunk->tags[2 * i] = first_tag;
    chunk->tags[2 * i + 1] = second_tag;
}

int stl_chunk_queue_submit(struct stl_chunk_queue *queue, stl_error *err)
{
    struct stl_chunk *chunk = next_to_submit(queue);
    const int64_t used = stl_plan_reads(&chunk->reads, queue->sizes.bytes, queue->extents,
                                        chunk->count, STL_REQUEST_COST_BYTES, err);
    if (used < 0)
        return (int)used;
    stl_read_queue_add(queue->setting->queue, &chunk->reads, STL_AHEAD);
    queue->submitted++;
    return 0;
}

const struct stl_chunk *stl_chunk_queue_take(struct stl_chunk_queue *queue)
{
    const struct stl_chunk *oldest = &queue->chunks[queue->finished % queue->sizes.count];
    if (queue->finished == queue->submitted || !stl_read_group_done(&oldest->reads))
        return NULL;
    queue->finished++;
    return oldest;
}
