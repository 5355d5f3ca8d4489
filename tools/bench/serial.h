/* The control: a loop that cannot overlap, since it asks for a batch only after the last step. */
#ifndef BENCH_SERIAL_H
#define BENCH_SERIAL_H

#include "bench.h"
#include "overlap.h"

/* Spends about `seconds` on the three runs together, with the step as it is set. */
int serial_measure(struct bench *bench, double seconds, struct overlap *runs);

#endif
