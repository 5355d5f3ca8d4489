/* The command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "common.h"

#define STEP_AUTO (-1.0)

struct options {
    const char *const *files;
    size_t file_count; /* 0: generate a dataset */
    stl_open_options open;
    uint64_t row_shape[STL_MAX_RANK - 1];
    uint64_t rows; /* of each file */
    uint64_t generated_bytes;
    const char *folder;
    stl_loader_options loader;
    double step_seconds; /* 0 for no step, or STEP_AUTO */
    double seconds;
    uint64_t epochs; /* 0: time by `seconds` */
    const char *trace_path;
    bool cold;
    bool verify;
    bool json;
};

enum parsed { PARSED_RUN, PARSED_DONE, PARSED_WRONG };

enum parsed options_parse(struct options *options, int argc, char **argv);

const char *shuffle_name(uint32_t shuffle);

#endif
