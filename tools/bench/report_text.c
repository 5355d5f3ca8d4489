#include "report.h"

#include <stdarg.h>
#include <string.h>

enum { LABEL_COLUMNS = 11, TEXT_COLUMNS = 80 - LABEL_COLUMNS };

/* Prints a labelled entry, wrapped at spaces. */
__attribute__((format(printf, 2, 3))) static void entry(const char *label, const char *format, ...)
{
    char buffer[2 * QUOTED_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer, sizeof buffer, format, arguments);
    va_end(arguments);
    for (const char *text = buffer; *text; label = "") {
        size_t length = strlen(text);
        if (length > TEXT_COLUMNS) {
            const char *space = memrchr(text, ' ', TEXT_COLUMNS + 1);
            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        printf("%-*s%.*s\n", LABEL_COLUMNS, label, (int)length, text);
        text += length + (text[length] == ' ');
    }
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_setting(const struct figures *figures)
{
    const struct bench *bench = figures->bench;
    const struct options *options = bench->options;
    const struct dataset *dataset = &bench->dataset;
    if (!options->file_count)
        entry("Data", "a generated %s file", options->open.format);
    else if (dataset->shard_count > 1)
        entry("Data", "%zu shards", dataset->shard_count);
    else
        entry("Data", "%s", QUOTED(options->files[0]));
    entry("", "%" PRIu64 " row%s of %s, %s in all%s", dataset->rows, plural(dataset->rows),
          SIZE(dataset->row_bytes), SIZE((uint64_t)dataset->bytes), options->cold ? ", cold" : "");
    entry("Machine", "%s%s%s, %u core%s, Linux %s", figures->device, bench->gpu ? " " : "",
          bench->gpu ? gpu_name(bench->gpu) : "", usable_cores(), plural(usable_cores()),
          figures->system.release);
    entry("Loader", "batches of %" PRIu64 ", shuffle %s, strategy %s", options->loader.batch_size,
          shuffle_name(options->loader.shuffle), bench->strategy);
    entry("I/O path", "%s: %s", stl_io_name((stl_io)bench->choice.io), bench->io_reason);
}

static void print_throughput(const struct figures *figures)
{
    const struct measurements *measured = figures->measured;
    uint64_t epochs = figures->bench->options->epochs;
    entry("Throughput", "%s, %.0f rows/s: %.2f of the ceiling", RATE(figures->bytes_per_s),
          rows_per_second(measured), figures->ceiling_ratio);
    if (epochs)
        entry("", "over %" PRIu64 " whole epoch%s, %.3g s from the loader's creation", epochs,
              plural(epochs), measured->load.seconds);
    else if (measured->from_creation)
        entry("", "over the sweep's first %.3g s; --epochs 1 gives its true rate",
              measured->load.seconds);
    entry("Ceiling", "%s: %s", RATE(ceiling_rate(&measured->ceiling)), measured->ceiling.method);
    if (measured->sweep_ceiling.samples)
        entry("", "%s: %s", RATE(ceiling_rate(&measured->sweep_ceiling)),
              measured->sweep_ceiling.method);
    entry("Reads", "amplification %.2f, %.0f reads/s, first batch after %.0f ms",
          figures->read_amplification,
          (double)measured->load.read_requests / measured->load.seconds,
          measured->first_batch_seconds * 1e3);
}

static void print_rounds(const struct measurements *measured)
{
    double least = INFINITY, most = -INFINITY, quickest = INFINITY, slowest = 0;
    for (unsigned round = 0; round < measured->rounds; round++) {
        const struct overlap *runs = &measured->pipeline_rounds[round];
        double load_ms = 1e3 * runs->load / (double)runs->batches;
        least = fmin(least, overlap_fraction(runs));
        most = fmax(most, overlap_fraction(runs));
        quickest = fmin(quickest, load_ms);
        slowest = fmax(slowest, load_ms);
    }
    entry("", "%.2f to %.2f in %u rounds, with loads of %.3g to %.3g ms", least, most,
          measured->rounds, quickest, slowest);
}

static void print_overlap(const struct figures *figures)
{
    const struct overlap *runs = &figures->measured->pipeline;
    if (!runs->batches)
        return;
    entry("Step", "%.3g ms of %s, beside %.3g ms of loading", figures->step_ms,
          figures->bench->gpu ? "a kernel that fills the GPU" : "sleep on the CPU",
          figures->load_ms);
    entry("Overlap", "%.2f (load %.3g s, step %.3g s, both %.3g s); serial control %.2f",
          overlap_fraction(runs), runs->load, runs->compute, runs->both,
          overlap_fraction(&figures->measured->serial));
    if (figures->measured->rounds > 1)
        print_rounds(figures->measured);
    if (fmax(runs->load, runs->compute) > 10 * fmin(runs->load, runs->compute))
        entry("", "mostly noise, with a load and a step so unequal: go by the stall");
    entry("Stall", "%.1f%% of the time went to waiting for data", 100 * stall_fraction(runs));
}

static void print_verified(const struct figures *figures)
{
    const struct verified *verified = figures->verified;
    if (!verified->rows)
        return;
    entry("Verified", "%" PRIu64 " row%s against %s", verified->rows, plural(verified->rows),
          figures->bench->dataset.plain
              ? "independent reads"
              : "the loader's own pass in order on the CPU, since no file holds them as they are");
    if (verified->epochs)
        entry("", "each row exactly once, in %" PRIu64 " epoch%s", verified->epochs,
              plural(verified->epochs));
    else
        entry("", "part of an epoch; --epochs 1 checks every row");
}

void report_text(const struct figures *figures)
{
    const struct bench *bench = figures->bench;
    print_setting(figures);
    putchar('\n');
    print_throughput(figures);
    print_overlap(figures);
    entry("CPU", "%.2f cores while loading alone", figures->cpu_cores);
    entry("Memory", "%s at the peak; the loader used %s of a budget of %s",
          SIZE(figures->peak_rss_bytes), SIZE(bench->memory_used),
          SIZE(bench->choice.memory_budget));
    print_verified(figures);
    putchar('\n');
    entry("Bottleneck", "%s", figures->finding);
}
