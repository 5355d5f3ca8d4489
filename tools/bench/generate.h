/* The dataset that the benchmark makes when it is given none. */
#ifndef BENCH_GENERATE_H
#define BENCH_GENERATE_H

#include "options.h"

/* Fails if the options describe a dataset that cannot be generated. */
int generate_check(const struct options *options);

/* Writes random rows and returns the path, or NULL. The file is removed at exit, or by a signal
 * that ends the process. */
const char *generate_dataset(const struct options *options);

#endif
