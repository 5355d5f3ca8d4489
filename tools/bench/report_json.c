/* Programs rely on these keys: add to them, but change none. */
#include "report.h"

static void put_key(const char *key)
{
    printf(",\n  \"%s\": ", key);
}

static void put_text(const char *key, const char *text)
{
    put_key(key);
    fputs(text ? QUOTED(text) : "null", stdout);
}

static void put_real(const char *key, double value)
{
    put_key(key);
    if (isfinite(value))
        printf("%.9g", value);
    else
        fputs("null", stdout);
}

static void put_count(const char *key, uint64_t value)
{
    put_key(key);
    printf("%" PRIu64, value);
}

static void put_flag(const char *key, bool value)
{
    put_key(key);
    fputs(value ? "true" : "false", stdout);
}

static void print_runs(const struct overlap *runs)
{
    if (runs->batches)
        printf("{\"batches\": %" PRIu64 ", \"load_seconds\": %.9g, \"compute_seconds\": %.9g, "
               "\"both_seconds\": %.9g}",
               runs->batches, runs->load, runs->compute, runs->both);
    else
        fputs("null", stdout);
}

static void put_runs(const char *key, const struct overlap *runs)
{
    put_key(key);
    print_runs(runs);
}

static void put_rounds(const char *key, const struct measurements *measured)
{
    put_key(key);
    if (!measured->pipeline.batches) {
        fputs("null", stdout);
        return;
    }
    for (unsigned round = 0; round < measured->rounds; round++) {
        fputs(round ? ",\n    " : "[\n    ", stdout);
        print_runs(&measured->pipeline_rounds[round]);
    }
    putchar(']');
}

static void put_setting(const struct figures *figures)
{
    const struct bench *bench = figures->bench;
    put_text("kernel", figures->system.release);
    put_text("device", figures->device);
    put_text("gpu", bench->gpu ? gpu_name(bench->gpu) : NULL);
    put_count("dataset_rows", bench->dataset.rows);
    put_count("row_bytes", bench->dataset.row_bytes);
    put_count("batch_size", bench->options->loader.batch_size);
    put_text("shuffle", shuffle_name(bench->options->loader.shuffle));
    put_flag("cold", bench->options->cold);
    put_text("io", stl_io_name((stl_io)bench->choice.io));
    put_text("io_reason", bench->io_reason);
    put_text("strategy", bench->strategy);
}

static void put_throughput(const struct figures *figures)
{
    static const char *const kinds[] = {[CEILING_RANDOM] = "random",
                                        [CEILING_SEQUENTIAL] = "sequential",
                                        [CEILING_LINK] = "link",
                                        [CEILING_MEMCPY] = "memcpy"};
    const struct measurements *measured = figures->measured;
    const struct ceiling *ceiling = &measured->ceiling;
    put_flag("steady_state", !measured->from_creation);
    put_count("rows", measured->load.rows);
    put_real("seconds", measured->load.seconds);
    put_real("first_batch_seconds", measured->first_batch_seconds);
    put_real("rows_per_s", rows_per_second(measured));
    put_real("bytes_per_s", figures->bytes_per_s);
    put_real("ceiling_bytes_per_s", ceiling_rate(ceiling));
    put_real("ceiling_ratio", figures->ceiling_ratio);
    put_text("ceiling_kind", kinds[ceiling->kind]);
    put_text("ceiling_method", ceiling->method);
    put_real(
        "sequential_ceiling_bytes_per_s",
        ceiling_rate(ceiling->kind == CEILING_SEQUENTIAL ? ceiling : &measured->sweep_ceiling));
    put_real("read_amplification", figures->read_amplification);
    put_real("reads_per_s", (double)measured->load.read_requests / measured->load.seconds);
}

static void put_overlap(const struct figures *figures)
{
    const struct measurements *measured = figures->measured;
    const char *step = figures->bench->gpu ? "kernel" : "sleep";
    put_text("step", measured->pipeline.batches ? step : NULL);
    put_real("step_ms", figures->step_ms);
    put_real("load_ms", figures->load_ms);
    put_real("overlap", overlap_fraction(&measured->pipeline));
    put_runs("overlap_runs", &measured->pipeline);
    put_rounds("overlap_rounds", measured);
    put_real("serial_overlap", overlap_fraction(&measured->serial));
    put_runs("serial_overlap_runs", &measured->serial);
    put_real("stall_fraction", stall_fraction(&measured->pipeline));
}

void report_json(const struct figures *figures)
{
    const struct bench *bench = figures->bench;
    const char *reference = bench->dataset.plain ? "files" : "loader";
    printf("{\n  \"version\": %s", QUOTED(stl_version()));
    put_setting(figures);
    put_throughput(figures);
    put_overlap(figures);
    put_real("cpu_cores", figures->cpu_cores);
    put_count("peak_rss_bytes", figures->peak_rss_bytes);
    put_count("memory_budget_bytes", bench->choice.memory_budget);
    put_count("memory_used_bytes", bench->memory_used);
    put_count("batch_memory_bytes", bench->batch_memory);
    put_count("verified_rows", figures->verified->rows);
    put_count("verified_epochs", figures->verified->epochs);
    put_text("verified_against", figures->verified->rows ? reference : NULL);
    put_text("bottleneck", figures->bottleneck);
    put_text("advice", figures->finding);
    puts("\n}");
}
