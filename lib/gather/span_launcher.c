#include "gather/span_launcher.h"

#include "base/math.h"

#define WARPS_IN_BLOCK (STL_GATHER_THREADS / 32)

/* A warp waits for each move's bytes before it begins the next, so it takes this many blocks to
 * keep PCIe busy. A small GPU gives up no more than a quarter of its multiprocessors. */
#define LEAST_LINK_BLOCKS 4
#define MOST_LINK_BLOCKS 32

int stl_span_launcher_add(struct stl_span_launcher *launcher, struct stl_span_job job,
                          uint64_t moves_on_gpu, stl_error *err)
{
    const struct stl_device *device = launcher->device;
    const int rc =
        launcher->launch.job_count == STL_MAX_JOBS ? stl_span_launcher_flush(launcher, err) : 0;
    if (rc < 0)
        return rc;
    const struct stl_compiled for_link = {
        .blocks =
            (uint32_t)stl_clamp(device->multiprocessors / 4, LEAST_LINK_BLOCKS, MOST_LINK_BLOCKS)};
    const uint32_t most = stl_program_widen(for_link, device, job.move_count, moves_on_gpu).blocks;
    job.blocks = (uint32_t)stl_min(stl_div_up(job.move_count, WARPS_IN_BLOCK),
                                   stl_div_up(most, launcher->batches));
    launcher->blocks = (uint32_t)stl_max(launcher->blocks, job.blocks);
    launcher->launch.jobs[launcher->launch.job_count++] = job;
    return 0;
}

int stl_span_launcher_flush(struct stl_span_launcher *launcher, stl_error *err)
{
    struct stl_device *device = launcher->device;
    int rc = 0;
    if (launcher->launch.job_count)
        rc = device->ops->launch(device, STL_KERNEL_MOVE_SPANS, &launcher->launch, launcher->blocks,
                                 (uint32_t)launcher->launch.job_count, launcher->stream, err);
    launcher->launch.job_count = launcher->blocks = 0;
    return rc;
}
