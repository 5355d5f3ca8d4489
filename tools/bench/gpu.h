/* The GPU as a trainer sees it: one ordinary stream of the primary context. All calls are made on
 * the thread that opened it. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include "common.h"

struct gpu;

struct gpu *gpu_open(unsigned index);
void gpu_close(struct gpu *gpu);

const char *gpu_name(const struct gpu *gpu);

/* NULL for no GPU. */
void *gpu_stream(const struct gpu *gpu);

/* Fills the GPU for as long as a chain of `work` multiply-adds takes then, and waits. */
int gpu_step(struct gpu *gpu, uint64_t work);

/* Copies from the device, in stream order, and waits. */
int gpu_fetch(struct gpu *gpu, void *host, const void *device, size_t bytes);

/* Times copies from pinned memory to the device. */
int gpu_time_link(struct gpu *gpu, double seconds, double *bytes_per_s);

#endif
