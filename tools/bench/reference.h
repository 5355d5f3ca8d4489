/* What the rows should be: hashes of them, from plain reads of the files. */
#ifndef BENCH_REFERENCE_H
#define BENCH_REFERENCE_H

#include "dataset.h"

uint64_t hash_row(uint64_t id, const uint8_t *row, size_t bytes);

/* An epoch, whatever its order, in constant memory: sums over ranges of ids. */
enum { TALLY_RANGES = 65536 };
struct tally {
    uint64_t range_rows;
    struct {
        uint64_t ids;
        uint64_t hashes;
    } ranges[TALLY_RANGES];
};

struct tally *tally_create(uint64_t rows);
void tally_add(struct tally *tally, uint64_t id, uint64_t hash);

/* These need a plain dataset. */
int reference_tally(const struct dataset *dataset, struct tally *tally);

struct reference {
    const struct dataset *dataset;
    struct file file; /* the last one used */
    uint8_t *buffer;
    size_t buffer_bytes;
};

int reference_open(struct reference *reference, const struct dataset *dataset);
void reference_close(struct reference *reference);
int reference_hash(struct reference *reference, uint64_t id, uint64_t *hash);

#endif
