/* The most that the machine gives for one way of fetching rows. */
#ifndef BENCH_CEILING_H
#define BENCH_CEILING_H

#include "gpu.h"
#include "reader.h"

enum ceiling_kind { CEILING_RANDOM, CEILING_SEQUENTIAL, CEILING_LINK, CEILING_MEMCPY };

struct ceiling {
    enum ceiling_kind kind;
    struct gpu *gpu;
    struct reader reader;
    struct reader_setting setting; /* the best of those tried */
    char method[128];              /* in words */
    double rate_sum;
    unsigned samples;
};

/* For data in memory: the link to the GPU or, without one, memcpy. */
void ceiling_open_memory(struct ceiling *ceiling, struct gpu *gpu);

/* For data in files. Tries several queue depths, `seconds` each. */
int ceiling_open_files(struct ceiling *ceiling, const struct dataset *dataset,
                       enum ceiling_kind kind, bool direct, bool cold, double seconds);

void ceiling_close(struct ceiling *ceiling);

int ceiling_sample(struct ceiling *ceiling, double seconds);

/* The mean of the samples in bytes per second, or NaN. */
double ceiling_rate(const struct ceiling *ceiling);

#endif
