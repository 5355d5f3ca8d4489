/* What every measurement shares: the data, the device, and loaders over them. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "dataset.h"
#include "step.h"

struct bench {
    const struct options *options;
    struct dataset dataset;
    struct gpu *gpu; /* NULL on the CPU */
    struct step step;
    /* What a loader chose for this data and machine. Its strings are our own copies. */
    stl_loader_stats choice;
    char io_reason[1024];
    char strategy[32];
    uint64_t epoch_batches;
    uint64_t memory_used; /* the most that any loader reported */
    uint64_t batch_memory;
};

int bench_open(struct bench *bench, const struct options *options);
void bench_close(struct bench *bench);

bool bench_uses(const struct bench *bench, const char *strategy);

/* Whether rows come from memory once the loader is under way. */
bool bench_from_memory(const struct bench *bench);

/* Whether a cold run reads through the page cache, so that only its first epoch is cold. */
bool bench_warms_cache(const struct bench *bench);

/* Evicts the dataset if the run is to be cold. */
int bench_cool(const struct bench *bench);

int bench_create_loader(const struct bench *bench, const stl_loader_options *options,
                        stl_loader **loader);

/* Notes the loader's memory, and destroys it. */
void bench_destroy_loader(struct bench *bench, stl_loader *loader);

/* As stl_loader_next on the step's stream, without a time limit. */
int bench_next(const struct bench *bench, stl_loader *loader, stl_batch **batch);

/* Releases the batch, if there is one, and forgets it. */
void bench_release(const struct bench *bench, stl_batch **batch);

int wait_until_filled(stl_batch *batch);

stl_loader_stats stats_of(stl_loader *loader);

/* Whether rows that are to stay in memory are still arriving. */
bool is_filling(stl_loader *loader);

#endif
