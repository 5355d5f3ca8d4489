#include "dataset.h"

#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 33) * UINT64_C(0xff51afd7ed558ccd);
    x = (x ^ x >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return x ^ x >> 33;
}

uint64_t random_next(uint64_t *state)
{
    return scramble(*state += UINT64_C(0x2545f4914f6cdd1d));
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return random_next(state) % bound;
}

void pattern_fill(void *out, uint64_t seed, uint64_t offset, size_t count)
{
    const uint64_t key = scramble(seed + 1);
    for (size_t done = 0; done < count;) {
        const uint64_t word = scramble(key + (offset + done) / 8);
        const size_t skip = (offset + done) % 8;
        const size_t bytes = count - done < 8 - skip ? count - done : 8 - skip;
        if (bytes == 8)
            memcpy((char *)out + done, &word, 8);
        else
            memcpy((char *)out + done, (const char *)&word + skip, bytes);
        done += bytes;
    }
}

void dataset_write(struct dataset *dataset)
{
    static _Atomic unsigned made;
    const unsigned number = made++;
    dataset->shards += !dataset->shards;
    dataset->paths = must_allocate(dataset->shards * sizeof *dataset->paths);
    for (size_t i = 0; i < dataset->shards; i++) {
        const uint64_t first = dataset->rows * i / dataset->shards;
        const uint64_t rows = dataset->rows * (i + 1) / dataset->shards - first;
        const size_t bytes = dataset->header + rows * dataset->row_bytes;
        uint8_t *content = must_allocate(bytes);
        pattern_fill(content + dataset->header, dataset->seed, first * dataset->row_bytes,
                     rows * dataset->row_bytes);
        dataset->paths[i] = tap_path("data-%u-%zu.bin", number, i);
        int fd = open(dataset->paths[i], O_WRONLY | O_CREAT | O_TRUNC, 0644);
        TAP_MUST(fd >= 0 && write(fd, content, bytes) == (ssize_t)bytes ? 0 : -1, NULL);
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        close(fd);
        free(content);
    }
    const stl_open_options options = {.size = sizeof options,
                                      .dtype = STL_UINT8,
                                      .row_shape = &dataset->row_bytes,
                                      .row_rank = 1,
                                      .has_offset = 1,
                                      .offset = dataset->header};
    stl_error err;
    TAP_MUST(
        stl_array_open_shards(&dataset->array, dataset->paths, dataset->shards, &options, &err),
        &err);
}

void dataset_remove(struct dataset *dataset)
{
    stl_array_destroy(dataset->array);
    for (size_t i = 0; i < dataset->shards; i++)
        unlink(dataset->paths[i]);
    free((void *)dataset->paths);
}

bool dataset_matches(const struct dataset *dataset, const void *rows, const int64_t *ids,
                     uint64_t count)
{
    uint8_t *expected = must_allocate(dataset->row_bytes);
    bool same = true;
    for (uint64_t i = 0; i < count && same; i++) {
        pattern_fill(expected, dataset->seed, (uint64_t)ids[i] * dataset->row_bytes,
                     dataset->row_bytes);
        same = (uint64_t)ids[i] < dataset->rows &&
               !memcmp(expected, (const char *)rows + i * dataset->row_bytes, dataset->row_bytes);
        if (!same)
            tap_note("row %" PRIu64 " of %" PRIu64 " is not the row %" PRId64, i, count, ids[i]);
    }
    free(expected);
    return same;
}

stl_loader *loader_over(stl_array *array, stl_loader_options options)
{
    stl_loader *loader;
    stl_error err;
    options.size = sizeof options;
    options.with_index = 1;
    TAP_MUST(stl_loader_create(&loader, &array, 1, &options, &err), &err);
    return loader;
}

void wait_until_resident(stl_loader *loader)
{
    for (stl_loader_stats stats;
         stats = loader_stats(loader), stats.resident_filled < stats.resident_bytes;)
        usleep(1000);
}

stl_loader_stats loader_stats(stl_loader *loader)
{
    stl_loader_stats stats = {.size = sizeof stats};
    stl_error err;
    TAP_MUST(stl_loader_get_stats(loader, &stats, &err), &err);
    return stats;
}

int64_t loader_take(stl_loader *loader, const struct dataset *dataset, uint64_t batches,
                    int64_t *ids)
{
    int64_t count = 0;
    for (; batches && count >= 0; batches--) {
        stl_batch *batch;
        stl_error err;
        int rc = stl_loader_next(loader, &batch, NULL, 60000, &err);
        if (rc < 0)
            tap_note("%s", err.message);
        if (rc <= 0)
            return rc < 0 ? -1 : count;
        const stl_device_kind device = loader_stats(loader).device;
        const uint64_t rows = stl_batch_rows(batch);
        int64_t *got_ids = device_read(device, stl_batch_ids(batch), rows * sizeof *got_ids);
        void *data = device_read(device, stl_batch_data(batch, 0), rows * dataset->row_bytes);
        stl_batch_release(batch, NULL);
        if (ids)
            memcpy(ids + count, got_ids, rows * sizeof *ids);
        count = dataset_matches(dataset, data, got_ids, rows) ? count + (int64_t)rows : -1;
        free(got_ids);
        free(data);
    }
    return count;
}

bool is_permutation(const int64_t *ids, uint64_t count)
{
    bool *seen = must_allocate(count);
    uint64_t distinct = 0;
    for (uint64_t i = 0; i < count && (uint64_t)ids[i] < count; i++) {
        distinct += !seen[ids[i]];
        seen[ids[i]] = true;
    }
    free(seen);
    return distinct == count;
}

bool io_works(stl_io io)
{
    struct io_uring ring;
    if (io != STL_IO_DIRECT && io != STL_IO_BUFFERED)
        return true;
    if (io_uring_queue_init(2, &ring, 0) < 0) {
        tap_skip("io_uring", "io_uring is refused here");
        return false;
    }
    io_uring_queue_exit(&ring);
    int fd = open(tap_write("direct", "x", 1), O_RDONLY | (io == STL_IO_DIRECT ? O_DIRECT : 0));
    if (fd < 0)
        tap_skip("o_direct", "the tests' folder refuses O_DIRECT");
    else
        close(fd);
    return fd >= 0;
}
