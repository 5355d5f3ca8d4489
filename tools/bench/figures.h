/* What follows from the measurements, the bottleneck included. A figure that was not measured is
 * NaN. */
#ifndef BENCH_FIGURES_H
#define BENCH_FIGURES_H

#include <sys/utsname.h>

#include "measure.h"
#include "verify.h"

struct figures {
    const struct bench *bench;
    const struct measurements *measured;
    const struct verified *verified;
    char device[32];
    struct utsname system;
    double bytes_per_s;
    double ceiling_ratio;
    double read_amplification;
    double load_ms; /* of one batch */
    double step_ms;
    double cpu_cores;
    uint64_t peak_rss_bytes;
    const char *bottleneck; /* one word, for programs */
    const char *finding;    /* the same for people, and what to change */
};

void figures_derive(struct figures *figures, const struct bench *bench,
                    const struct measurements *measured, const struct verified *verified);

#endif
