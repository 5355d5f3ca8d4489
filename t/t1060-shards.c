/* Paths, globs and shards. */
#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/files.h"

static const stl_open_options bytes = {.size = sizeof bytes, .dtype = STL_UINT8};

static void test_globs(void)
{
    static const char *const names[] = {"p-01",   "p-1",     "p-2",  "p-010",
                                        "p-10x2", "p-10x11", "p-99", "p-18446744073709551616",
                                        "p-a"};
    for (size_t i = COUNT_OF(names); i--;)
        tap_write(names[i], &"abcdefghi"[i], 1);
    check_file(tap_path("p-*"), &bytes, "uint8 9", LITERAL("abcdefghi"), "natural order");
    check_file(tap_path("p-[12]"), &bytes, "uint8 2", LITERAL("bc"), "a class of characters");
    check_file(tap_write("p-[12]", LITERAL("xyz")), &bytes, "uint8 3", LITERAL("xyz"),
               "an existing path is no glob");

    const char *paths[] = {tap_path("p-a"), tap_path("p-1"), tap_path("p-a")};
    stl_array *array;
    stl_error err;
    TAP_MUST(stl_array_open_shards(&array, paths, 3, &bytes, &err), &err);
    check_array(array, "uint8 3", LITERAL("ibi"), "a list keeps its order");
    tap_fails(stl_array_open_shards(&array, paths, 0, &bytes, &err), &err, STL_ERROR_VALUE, "empty",
              "an empty list");
    tap_fails(stl_array_open(&array, NULL, &bytes, &err), &err, STL_ERROR_VALUE, "NULL", "no path");
}

static void test_joining(void)
{
    static const size_t rows[] = {5, 0, 1, 7};
    for (size_t i = 0, at = 0; i < COUNT_OF(rows); at += 2 * rows[i++]) {
        char name[16], shape[16];
        snprintf(shape, sizeof shape, "(%zu, 2)", rows[i]);
        snprintf(name, sizeof name, "s%zu.npy", i);
        save_npy(name, "'|u1'", shape, noise() + at, 2 * rows[i]);
        snprintf(name, sizeof name, "s%zu.raw", i);
        tap_write(name, noise() + at, 2 * rows[i]);
    }
    check_file(tap_path("s?.npy"), NULL, "uint8 13 2", noise(), 26, "shards of 5, 0, 1 and 7 rows");
    check_file(tap_path("s?.raw"), &bytes, "uint8 26", noise(), 26, "raw ones, one of no bytes");

    tap_write("r1", LITERAL("abc"));
    tap_write("r2", LITERAL("def"));
    check_file(tap_path("r?"), OPTIONS(.dtype = STL_UINT8, ROWS(2)), "uint8 4", LITERAL("abde"),
               "one row count for all");
    check_file(tap_path("r?"),
               OPTIONS(.dtype = STL_UINT8, .rows = (uint64_t[]){1, 3}, .rows_count = 2), "uint8 4",
               LITERAL("adef"), "one for each");

    stl_array *array;
    stl_error err;
    save_npy("s4.npy", "'|u1'", "(1, 3)", noise(), 3);
    tap_fails(stl_array_open(&array, tap_path("s?.npy"), NULL, &err), &err, STL_ERROR_VALUE,
              "row shape|s4.npy|(3,)|(2,)", "shards of different row shapes");
    save_npy("s4.npy", "'|i1'", "(1, 2)", noise(), 2);
    tap_fails(stl_array_open(&array, tap_path("s?.npy"), NULL, &err), &err, STL_ERROR_VALUE,
              "dtype|s4.npy|int8|uint8", "and of different dtypes");
}

static void check_io_error(const char *path, int errno_value, const char *words, const char *name)
{
    stl_array *array;
    stl_error err;
    int rc = stl_array_open(&array, path, &bytes, &err);
    tap_fails(rc == -errno_value ? rc : 0, &err, STL_ERROR_IO, words, "%s", name);
}

static void test_no_file(void)
{
    check_io_error(tap_path("missing\n"), ENOENT, "missing\\n", "a missing file");
    check_io_error(tap_path("none/*.npy"), ENOENT, "no file matches|none/*.npy", "no match");
    check_io_error("gs://bucket/a.npy", ENOENT, "local files", "an address of another kind");
    TAP_MUST(mkdir(tap_path("folder"), 0700), NULL);
    check_io_error(tap_path("folder"), EISDIR, "folder|directory|glob", "a directory");
    TAP_MUST(symlink("nowhere", tap_path("r3")), NULL);
    check_io_error(tap_path("r?"), ENOENT, "r3", "a broken link among shards");
    TAP_MUST(mkfifo(tap_path("fifo"), 0600), NULL);
    check_refused(tap_path("fifo"), &bytes, "pipe", "a FIFO with no writer");
    check_refused(tap_write("empty.npy", "", 0), NULL, "is empty", "an empty file");
}

static void test_many_shards(void)
{
    enum { SHARDS = 5000 };
    for (int i = 0; i < SHARDS; i++) {
        char name[32];
        snprintf(name, sizeof name, "many-%d.npy", i);
        save_npy(name, "'|u1'", "(1,)", noise() + i, 1);
    }
    TAP_MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}), NULL);
    check_file(tap_path("many-*.npy"), NULL, "uint8 5000", noise(), SHARDS,
               "5,000 shards with 256 descriptors");
}

int main(void)
{
    test_globs();
    test_joining();
    test_no_file();
    test_many_shards();
    return tap_done();
}
