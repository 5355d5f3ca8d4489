#include "figures.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define NEAR_CEILING 0.8
#define SMALL_ROW_BYTES (64 * KIB)

static uint64_t peak_rss_bytes(void)
{
    /* getrusage is second best: its figure may be that of the process that started us. */
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    uint64_t kibibytes = (uint64_t)usage.ru_maxrss;
    FILE *status = fopen("/proc/self/status", "re");
    if (status) {
        for (char line[256]; fgets(line, sizeof line, status);)
            if (strncmp(line, "VmHWM:", 6) == 0)
                kibibytes = strtoull(line + 6, NULL, 10);
        fclose(status);
    }
    return kibibytes * KIB;
}

static void blame(struct figures *figures, const char *bottleneck, const char *finding)
{
    figures->bottleneck = bottleneck;
    figures->finding = finding;
}

static void explain_ceiling(struct figures *figures)
{
    const struct bench *bench = figures->bench;
    const struct ceiling *ceiling = &figures->measured->ceiling;
    if (ceiling->kind == CEILING_LINK)
        blame(figures, "link",
              "The link to the GPU is full. Store a narrower dtype, and widen it on the GPU with "
              "astype or normalize.");
    else if (ceiling->kind == CEILING_MEMCPY)
        blame(figures, "memory",
              "Rows come as fast as memory can be copied. Only a narrower dtype would help.");
    else if (!ceiling->reader.direct && !bench->options->cold)
        blame(figures, "cache",
              "Rows come as fast as the page cache gives them. If they fit in memory, --io "
              "resident saves a copy; --cold shows the disk.");
    else if (ceiling->kind == CEILING_RANDOM && bench->dataset.row_bytes < SMALL_ROW_BYTES)
        blame(figures, "disk",
              "The disk can serve no more small random reads. Use --shuffle block, which reads "
              "large pieces, or give --memory enough to sweep or hold the dataset.");
    else
        blame(figures, "disk",
              "The disk's bandwidth is used up. Store a narrower dtype, use a faster disk, or give "
              "--memory enough to hold the dataset.");
}

static void explain_shortfall(struct figures *figures)
{
    const struct bench *bench = figures->bench;
    bool in_memory = bench_from_memory(bench);
    if (figures->measured->first_batch_seconds > figures->measured->load.seconds / 4 &&
        figures->measured->from_creation)
        blame(figures, "start",
              "Starting the loader took much of this short run. Give more --epochs, or use "
              "--seconds to see the steady state.");
    else if (figures->load_ms < 0.1 && figures->ceiling_ratio < 0.25)
        blame(figures, "batch",
              "Batches are so small that handing them over costs more than loading them. Raise "
              "--batch.");
    else if (in_memory && figures->read_amplification > 0)
        blame(figures, "disk",
              "The first epoch had to fill memory from the files. Later ones are faster: give more "
              "--epochs, or use --seconds to see them alone.");
    else if (in_memory)
        blame(figures, "gather",
              "Picking scattered rows out of memory is slower than one large copy. Longer rows or "
              "a larger --batch come closer.");
    else if (bench_warms_cache(bench))
        blame(figures, "cache",
              "Cold reads pass through the page cache, which costs a copy and reads whole pages. "
              "Use --io direct, on a file system that allows it.");
    else if (!bench->choice.uses_io_uring)
        blame(figures, "pread",
              "Threads that call pread keep too few reads in flight. Allow io_uring and use --io "
              "auto, or read larger pieces with --shuffle block.");
    else if (figures->cpu_cores > NEAR_CEILING)
        blame(figures, "cpu",
              "The loader is busy on the CPU while the storage could give more. Free some cores, "
              "or make fewer and larger reads with --shuffle block or a larger --block-bytes.");
    else
        blame(figures, "queue",
              "The loader keeps the storage less busy than a plain reader does. Raise --memory, "
              "--batch or --block-bytes, and check that nothing else uses the disk or the cores.");
}

static void find_bottleneck(struct figures *figures)
{
    const struct bench *bench = figures->bench;
    /* A step of automatic length always ties with the load, which says nothing. */
    bool step_is_longer = bench->options->step_seconds > 0 && figures->step_ms > figures->load_ms;
    if (step_is_longer && stall_fraction(&figures->measured->pipeline) < 0.1)
        blame(figures, "step", "The step takes longer than the load: the loader keeps up.");
    else if (step_is_longer && figures->step_ms > 1.25 * figures->load_ms)
        blame(figures, "overlap",
              "The load is shorter than the step, yet delays it. Raise --prefetch or --batch, and "
              "check that the loader has a core to run on.");
    else if (bench_uses(bench, "sweep") && figures->read_amplification > 1.1)
        blame(figures, "disk",
              "Each window of the shuffle costs one pass over the dataset. More --memory makes "
              "fewer passes, and --shuffle block needs only one.");
    else if (figures->ceiling_ratio >= NEAR_CEILING)
        explain_ceiling(figures);
    else
        explain_shortfall(figures);
}

void figures_derive(struct figures *figures, const struct bench *bench,
                    const struct measurements *measured, const struct verified *verified)
{
    const struct run_totals *load = &measured->load;
    const struct overlap *pipeline = &measured->pipeline;
    double row_bytes = (double)bench->dataset.row_bytes;
    *figures = (struct figures){
        .bench = bench,
        .measured = measured,
        .verified = verified,
        .device = "cpu",
        .bytes_per_s = rows_per_second(measured) * row_bytes,
        .read_amplification = read_amplification(bench, load),
        .load_ms = 1e3 * load->seconds / (double)load->batches,
        .step_ms = pipeline->batches ? 1e3 * pipeline->compute / (double)pipeline->batches : NAN,
        .cpu_cores = load->cpu_seconds / load->seconds,
        .peak_rss_bytes = peak_rss_bytes(),
    };
    figures->ceiling_ratio = figures->bytes_per_s / ceiling_rate(&measured->ceiling);
    if (bench->gpu)
        snprintf(figures->device, sizeof figures->device, "cuda:%u", bench->choice.device_index);
    uname(&figures->system);
    find_bottleneck(figures);
}
