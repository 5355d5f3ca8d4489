#include "reference.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READ_BYTES (MIB + MIB / 2)
#define ALL_BUFFER_BYTES (32 * MIB)

/* Each step is a bijection of its lane, so a change to any one word always changes the hash. */
uint64_t hash_row(uint64_t id, const uint8_t *row, size_t bytes)
{
    uint64_t lanes[4] = {1, 2, 3, 4}, words[4];
    for (size_t at = 0; at < bytes; at += sizeof words) {
        if (bytes - at >= sizeof words) {
            memcpy(words, row + at, sizeof words);
        } else {
            memset(words, 0, sizeof words);
            memcpy(words, row + at, bytes - at);
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < COUNT_OF(lanes); i++) {
            uint64_t product = (lanes[i] ^ words[i]) * 0x9e3779b97f4a7c15;
            lanes[i] = product ^ (product >> 29);
        }
    }
    uint64_t hash = mix(id);
    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        hash = mix(hash ^ lanes[i]);
    return hash;
}

struct tally *tally_create(uint64_t rows)
{
    struct tally *tally = calloc(1, sizeof *tally);
    if (tally)
        tally->range_rows = divide_up(rows, TALLY_RANGES);
    else
        complain("out of memory");
    return tally;
}

void tally_add(struct tally *tally, uint64_t id, uint64_t hash)
{
    uint64_t range = id / tally->range_rows;
    tally->ranges[range].ids += mix(id + 1);
    tally->ranges[range].hashes += hash;
}

static size_t buffer_bytes(const struct dataset *dataset)
{
    return MAX(READ_BYTES, dataset->row_bytes) + 2 * MAX_ALIGNMENT;
}

int reference_open(struct reference *reference, const struct dataset *dataset)
{
    *reference = (struct reference){
        .dataset = dataset, .file.fd = -1, .buffer_bytes = buffer_bytes(dataset)};
    reference->buffer = buffer_allocate(reference->buffer_bytes);
    return reference->buffer ? 0 : -1;
}

void reference_close(struct reference *reference)
{
    if (reference->file.fd >= 0)
        close(reference->file.fd);
    buffer_free(reference->buffer, reference->buffer_bytes);
}

static void swap_bytes(const struct dataset *dataset, uint8_t *row)
{
    stl_dtype dtype = stl_array_dtype(dataset->array);
    size_t unit = stl_dtype_bytes(dtype);
    if (dtype == STL_COMPLEX64 || dtype == STL_COMPLEX128)
        unit /= 2;
    for (uint8_t *number = row; number < row + dataset->row_bytes; number += unit)
        for (size_t i = 0; i < unit / 2; i++) {
            uint8_t byte = number[i];
            number[i] = number[unit - 1 - i];
            number[unit - 1 - i] = byte;
        }
}

/* Reads row `id` and up to `*count` - 1 more, as far as the shard and the buffer go. Returns the
 * first, in the machine's byte order, or NULL. Direct reads leave the page cache as it was. */
static const uint8_t *read_rows(struct reference *reference, uint64_t id, uint64_t *count)
{
    const struct dataset *dataset = reference->dataset;
    const stl_shard_info *shard = dataset->shards;
    uint64_t row = id;
    while (row >= shard->rows)
        row -= shard++->rows;
    if (reference->file.shard != shard) {
        if (reference->file.fd >= 0)
            close(reference->file.fd);
        if (file_open(&reference->file, shard, true) < 0)
            return NULL;
    }
    *count = MIN(MIN(*count, shard->rows - row), MAX(READ_BYTES / shard->row_stride, 1));
    uint64_t offset = shard->offset + row * shard->row_stride;
    struct extent extent = file_extent(&reference->file, offset,
                                       (*count - 1) * shard->row_stride + dataset->row_bytes);
    if (extent_read(&extent, reference->buffer, 0) < 0)
        return NULL;
    uint8_t *first = reference->buffer + (offset - extent.offset);
    for (uint64_t i = 0; shard->byte_swapped && i < *count; i++)
        swap_bytes(dataset, first + i * shard->row_stride);
    return first;
}

int reference_hash(struct reference *reference, uint64_t id, uint64_t *hash)
{
    const uint8_t *row = read_rows(reference, id, &(uint64_t){1});
    if (!row)
        return -1;
    *hash = hash_row(id, row, reference->dataset->row_bytes);
    return 0;
}

/* One thread's rows. They are whole ranges, so no two threads touch one sum. */
struct part {
    const struct dataset *dataset;
    struct tally *tally;
    uint64_t first, end;
    int rc;
};

static void *tally_part(void *argument)
{
    struct part *part = argument;
    struct reference reference;
    part->rc = reference_open(&reference, part->dataset);
    for (uint64_t id = part->first; id < part->end && part->rc == 0;) {
        if (part->first == 0)
            progress("reading the files to verify", (double)id / (double)part->end);
        uint64_t count = part->end - id;
        const uint8_t *row = read_rows(&reference, id, &count);
        if (!row)
            part->rc = -1;
        for (; row && count; count--, id++, row += reference.file.shard->row_stride)
            tally_add(part->tally, id, hash_row(id, row, part->dataset->row_bytes));
    }
    reference_close(&reference);
    return NULL;
}

int reference_tally(const struct dataset *dataset, struct tally *tally)
{
    struct part parts[8];
    uint64_t most = MAX(MIN(COUNT_OF(parts), ALL_BUFFER_BYTES / buffer_bytes(dataset)), 1);
    uint64_t share = round_up(divide_up(dataset->rows, most), tally->range_rows);
    unsigned count = 0;
    for (uint64_t first = 0; first < dataset->rows; first += share)
        parts[count++] = (struct part){dataset, tally, first, MIN(first + share, dataset->rows), 0};
    int rc = run_threads(tally_part, parts, sizeof *parts, count);
    for (unsigned i = 0; i < count; i++)
        rc = MIN(rc, parts[i].rc);
    return rc;
}
