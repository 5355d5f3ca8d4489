/* Three timed runs over the same number of batches, and what they say. */
#ifndef BENCH_OVERLAP_H
#define BENCH_OVERLAP_H

#include <math.h>
#include <stdint.h>

struct overlap {
    uint64_t batches; /* 0: not measured */
    double load;      /* seconds */
    double compute;
    double both;
};

static inline void overlap_add(struct overlap *sum, const struct overlap *runs)
{
    sum->batches += runs->batches;
    sum->load += runs->load;
    sum->compute += runs->compute;
    sum->both += runs->both;
}

/* How much of the shorter activity hid behind the longer. Noise is not clamped away. */
static inline double overlap_fraction(const struct overlap *runs)
{
    if (!runs->batches)
        return NAN;
    return (runs->load + runs->compute - runs->both) / fmin(runs->load, runs->compute);
}

/* The share of the joint run that the steps alone would not have taken. */
static inline double stall_fraction(const struct overlap *runs)
{
    return runs->batches ? fmax(1 - runs->compute / runs->both, 0) : NAN;
}

#endif
