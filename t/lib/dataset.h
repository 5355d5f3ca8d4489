/* Datasets whose every byte is a known function of its place, and loaders over them. Failures end
 * the test. */
#ifndef T_DATASET_H
#define T_DATASET_H

#include "gpu.h"

/* A seeded generator for the tests' own choices. */
uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Writes bytes `offset` to `offset + count` of the endless sequence that `seed` names. */
void pattern_fill(void *out, uint64_t seed, uint64_t offset, size_t count);

struct dataset {
    uint64_t seed;
    uint64_t rows;
    uint64_t row_bytes;
    uint64_t header; /* bytes before the rows of each shard */
    size_t shards;   /* of nearly equal length; 0 means 1 */

    const char **paths; /* these two are set by dataset_write */
    stl_array *array;   /* uint8, of shape (rows, row_bytes) */
};

/* Writes the files, and takes them out of the page cache. */
void dataset_write(struct dataset *dataset);
void dataset_remove(struct dataset *dataset);

/* Whether `rows` are the dataset's rows `ids`. Notes the first that is not. */
bool dataset_matches(const struct dataset *dataset, const void *rows, const int64_t *ids,
                     uint64_t count);

/* Sets the options' size and with_index. */
stl_loader *loader_over(stl_array *array, stl_loader_options options);
stl_loader_stats loader_stats(stl_loader *loader);
void wait_until_resident(stl_loader *loader);

/* Takes up to `batches` batches, stopping at an epoch's end, and checks their first field. Appends
 * their ids, unless `ids` is NULL, and returns their count, or -1 after noting what was wrong. */
int64_t loader_take(stl_loader *loader, const struct dataset *dataset, uint64_t batches,
                    int64_t *ids);

/* Whether `ids` holds each of 0 .. count - 1. */
bool is_permutation(const int64_t *ids, uint64_t count);

/* Whether this machine, and the tests' folder, allow an I/O path. Skips a point if not. */
bool io_works(stl_io io);

#endif
