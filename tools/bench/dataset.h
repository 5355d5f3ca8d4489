/* The array under test, and access to its files apart from the loader's. */
#ifndef BENCH_DATASET_H
#define BENCH_DATASET_H

#include <sys/types.h>

#include "options.h"

/* No file system is expected to want direct reads aligned more coarsely. */
#define MAX_ALIGNMENT (64 * KIB)

struct dataset {
    stl_array *array;
    uint64_t rows;
    uint64_t row_bytes;
    double bytes;
    stl_shard_info *shards;
    size_t shard_count;
    bool plain; /* every row is one stretch of a file, so the benchmark can read it itself */
};

int dataset_open(struct dataset *dataset, const struct options *options);
void dataset_close(struct dataset *dataset);

/* Drops the dataset's own files from the page cache. */
int dataset_evict(const struct dataset *dataset);

struct file {
    const stl_shard_info *shard;
    int fd;
    uint64_t alignment; /* of reads; 1 unless they are direct */
};

/* Opens for direct reads if `direct` is set and the file system allows them. */
int file_open(struct file *file, const stl_shard_info *shard, bool direct);

/* One aligned read, which has done its job once `needed` bytes have come. */
struct extent {
    const struct file *file;
    uint64_t offset;
    uint64_t bytes;
    uint64_t needed;
};

struct extent file_extent(const struct file *file, uint64_t offset, uint64_t bytes);

/* Reads an extent, whose first `done` bytes are in the buffer already. */
int extent_read(const struct extent *extent, uint8_t *buffer, uint64_t done);

#endif
