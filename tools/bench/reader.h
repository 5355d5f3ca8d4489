/* A plain reader that does nothing with the data: what the storage gives without a loader. */
#ifndef BENCH_READER_H
#define BENCH_READER_H

#include "dataset.h"

/* Its buffers together stay within this, so that they do not set the process's peak memory. */
#define READER_BUFFER_BYTES (32 * MIB)

/* Of more shards than this, it reads an even sample. */
enum { READER_FILES = 64 };

struct reader {
    const struct dataset *dataset;
    struct file files[READER_FILES];
    struct extent spans[READER_FILES]; /* all the rows of each */
    size_t file_count;
    uint64_t rows; /* in those files */
    uint64_t alignment;
    bool random; /* single rows from anywhere, not large pieces in order */
    bool direct;
    bool evict;              /* its own reads would warm a cold dataset */
    _Atomic uint64_t cursor; /* bytes into the rows; goes on from one run to the next */
    uint64_t seed;
};

struct reader_setting {
    unsigned threads;
    unsigned depth; /* of each thread's io_uring; 0 means pread */
    uint64_t read_bytes;
};

int reader_open(struct reader *reader, const struct dataset *dataset, bool random, bool direct,
                bool cold);
void reader_close(struct reader *reader);

bool reader_has_io_uring(void);

/* The buffer that one read needs. */
uint64_t reader_slot_bytes(const struct reader *reader, uint64_t read_bytes);

/* Reads for about `seconds`. The rate leaves out the padding that alignment adds. */
int reader_time(struct reader *reader, const struct reader_setting *setting, double seconds,
                double *bytes_per_s);

#endif
