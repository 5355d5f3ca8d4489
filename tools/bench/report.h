/* The results on standard output. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "figures.h"

void report_text(const struct figures *figures);
void report_json(const struct figures *figures);

#endif
