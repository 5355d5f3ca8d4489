/* Checks delivered rows, in a pass of its own after the timed runs. */
#ifndef BENCH_VERIFY_H
#define BENCH_VERIFY_H

#include "bench.h"

struct verified {
    uint64_t rows;
    uint64_t epochs; /* in which every row came exactly once */
};

/* Checks whole epochs if they were asked for or, at `rows_per_s`, one is quick; else the first rows
 * of one. A wrong row is a failure. */
int verify(struct bench *bench, double rows_per_s, struct verified *verified);

#endif
