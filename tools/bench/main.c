/* stloader-bench: measures a loader beside what the machine can do. See docs/bench.md. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "report.h"

enum { EXIT_USAGE = 2 };

static int write_trace(const struct trace *trace, const char *path)
{
    FILE *out = fopen(path, "we");
    if (out) {
        trace_write_chrome(trace, out);
        bool failed = ferror(out);
        if (fclose(out) == 0 && !failed)
            return 0;
    }
    return FAIL("cannot write the trace to %s: %s", QUOTED(path), strerror(errno));
}

/* In `--trace shard-*.npy`, the shell would make a shard the trace's name. */
static int check_trace_path(const char *path)
{
    struct stat status;
    char head[sizeof TRACE_OPENING] = "";
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return 0;
    FILE *file = fopen(path, "re");
    const bool is_trace = file && fgets(head, sizeof head, file) && !strcmp(head, TRACE_OPENING);
    if (file)
        fclose(file);
    return is_trace ? 0
                    : FAIL("--trace would overwrite %s, which is no earlier trace", QUOTED(path));
}

static int run(const struct options *options)
{
    struct bench bench = {0};
    struct measurements measured = {0};
    struct verified verified = {0};
    struct trace *trace = NULL;
    int rc = -1;
    if (check_trace_path(options->trace_path) < 0)
        return -1;
    if (bench_open(&bench, options) < 0 || measure(&bench, &measured) < 0)
        goto done;
    if (options->trace_path || !options->json) {
        trace = trace_create();
        if (!trace || measure_trace(&bench, &measured, trace) < 0)
            goto done;
    }
    if (options->verify && verify(&bench, rows_per_second(&measured), &verified) < 0)
        goto done;

    struct figures figures;
    figures_derive(&figures, &bench, &measured, &verified);
    progress_clear();
    if (options->json) {
        report_json(&figures);
    } else {
        report_text(&figures);
        trace_print_timeline(trace);
    }
    rc = options->trace_path ? write_trace(trace, options->trace_path) : 0;
done:
    trace_destroy(trace);
    bench_close(&bench);
    return rc;
}

int main(int argc, char **argv)
{
    struct options options;
    enum parsed parsed = options_parse(&options, argc, argv);
    if (parsed == PARSED_WRONG)
        return EXIT_USAGE;
    int rc = parsed == PARSED_RUN ? run(&options) : 0;
    if (fflush(stdout) != 0 || ferror(stdout))
        rc = FAIL("cannot write to standard output: %s", strerror(errno));
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
