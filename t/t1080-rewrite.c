/* The command that a refusal suggests really rewrites the file, whatever its name. */
#include <unistd.h>

#include "array/array.h"
#include "lib/files.h"

static const char *const stems[] = {"plain", "-it's $(a) \"b\" `c` \\ @ é", "line\nbreak\xff'"};

/* bash, because a name with a control code is written as $'...'. */
static bool run(const char *command)
{
    TAP_MUST(setenv("COMMAND", command, 1), NULL);
    /* NOLINTNEXTLINE(cert-env33-c): running the command is the test. */
    return system("bash -c \"$COMMAND\" >&2") == 0;
}

/* `name` is relative, so that it can begin with a dash. */
static void check_rewrite(const char *name, const char *new_name, const char *key, const char *what)
{
    stl_array *array = must_open(name, OPTIONS(.key = key));
    const char *command = array->shards[0].source->decode_advice;
    tap_ok(command && !strchr(command, '\n') && run(command), "%s: one line, which runs", what);
    stl_array_destroy(array);
    array = must_open(new_name, OPTIONS(.key = key));
    tap_ok(!array->shards[0].source->decode, "then it is read in place");
    check_array(array, "uint8 2 3", LITERAL("abcdef"), "with the same rows");
}

static struct bytes *build(struct bytes *file, bool fortran)
{
    put_npy(file, "'|u1'", "(2, 3)", fortran, fortran ? "adbecf" : "abcdef", 6);
    return file;
}

static void test_gzip(const char *stem)
{
    struct bytes file = {0};
    char packed[64];
    snprintf(packed, sizeof packed, "%s.gz", stem);
    save_gzipped(packed, build(&file, false));
    check_rewrite(packed, stem, NULL, "gzip");
    save_gzipped(stem, build(&file, false));
    check_rewrite(stem, stem, NULL, "gzip without its extension");
}

static void test_numpy(const char *stem)
{
    struct bytes file = {0};
    save(stem, build(&file, true));
    check_rewrite(stem, stem, NULL, "column-major");
}

static void test_combinations(void)
{
    struct bytes file = {0};
    save_gzipped("both.npy.gz", build(&file, true));
    check_rewrite("both.npy.gz", "both.npy", NULL, "column-major inside gzip");
    TAP_MUST(run("python3 -c 'import numpy as np; x = np.arange(97, 103, dtype=\"u1\"); "
                 "np.savez_compressed(\"a.npz\", x=x.reshape(2, 3).copy(\"F\"), y=x)'") -
                 1,
             NULL);
    check_rewrite("a.npz", "a.npz", "x", "a deflated, column-major member");
    check_file("a.npz", OPTIONS(.key = "y"), "uint8 6", LITERAL("abcdef"), "the others are kept");
}

int main(void)
{
    TAP_MUST(chdir(tap_path(".")), NULL);
    const bool has_gzip = run("gzip --version >/dev/null");
    const bool has_numpy = run("python3 -c 'import numpy' 2>/dev/null");
    for (size_t i = 0; i < COUNT_OF(stems); i++) {
        if (has_gzip)
            test_gzip(stems[i]);
        if (has_numpy)
            test_numpy(stems[i]);
    }
    if (has_gzip && has_numpy)
        test_combinations();
    else
        tap_skip(has_gzip ? "numpy" : "gzip", "%s is missing", has_gzip ? "NumPy" : "gzip");
    return tap_done();
}
