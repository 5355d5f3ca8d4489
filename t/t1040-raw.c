/* Raw files, the options, and arrays in memory. */
#include <fcntl.h>
#include <unistd.h>

#include "lib/files.h"

#define ROW_SHAPE(...)                                                                             \
    .row_shape = (const uint64_t[]){__VA_ARGS__}, .row_rank = COUNT_OF(((uint64_t[]){__VA_ARGS__}))

static void test_raw(void)
{
    const char *path = tap_write("raw", LITERAL("abcdefghijkl"));
    check_file(path, OPTIONS(.dtype = STL_UINT16), "uint16 6", LITERAL("abcdefghijkl"),
               "scalar rows");
    check_file(path, OPTIONS(.dtype = STL_INT8, ROW_SHAPE(3, 2)), "int8 2 3 2",
               LITERAL("abcdefghijkl"), "a row shape");
    check_file(path, OPTIONS(.dtype = STL_INT8, .offset = 9), "int8 3", LITERAL("jkl"),
               "an offset");
    check_file(path, OPTIONS(.descr = ">u2", ROWS(2)), "uint16 2", LITERAL("badc"), "a bare descr");
    check_file(path, OPTIONS(.descr = "'>i4'", ROWS(1)), "int32 1", LITERAL("dcba"),
               "a quoted one");
    check_file(path, OPTIONS(.descr = "[('a', '|u1'), ('b', '<u2')]"), "record 4", NULL, 0,
               "a list");

    check_refused(path, NULL, "needs a dtype", "no dtype");
    check_refused(path, OPTIONS(.offset = 2), "needs a dtype", "an offset but no dtype");
    check_refused(path, OPTIONS(.dtype = STL_INT64), "12 bytes|multiple|8 bytes|rows=1",
                  "a size that is no multiple of the row");
    check_file(path, OPTIONS(.dtype = STL_INT64, ROWS(1)), "int64 1", LITERAL("abcdefgh"),
               "which `rows` explains");
    check_refused(path, OPTIONS(.dtype = STL_INT64, ROWS(2)), "is 2|only 1", "too many rows");
    check_refused(path, OPTIONS(.dtype = STL_INT8, .offset = 13), "13|past the end|12",
                  "a far offset");
    check_refused(path, OPTIONS(.dtype = STL_INT8, ROW_SHAPE(0)), "rows", "rows of no bytes");
    check_refused(path, OPTIONS(.dtype = STL_INT8, .key = "x"), "no keys", "a key for a raw file");
}

static void test_options_against_a_header(void)
{
    const char *path = save_npy("a.npy", "'|u1'", "(3, 2)", LITERAL("abcdef"));
    check_file(path, OPTIONS(.dtype = STL_UINT8, ROW_SHAPE(2)), "uint8 3 2", LITERAL("abcdef"),
               "options that agree with the header");
    check_refused(path, OPTIONS(ROW_SHAPE(3)), "(2,)|(3,)|reshape", "a row shape that does not");
    check_file(path, OPTIONS(ROWS(2)), "uint8 2 2", LITERAL("abcd"),
               "fewer rows than the header's");
    check_file(path, OPTIONS(ROWS(0)), "uint8 0 2", NULL, 0, "none of them");
    check_refused(path, OPTIONS(ROWS(4)), "is 4|only 3", "more");
}

static void check_options(const stl_open_options *options, const char *words)
{
    stl_array *array;
    stl_error err;
    tap_fails(stl_array_open(&array, tap_path("raw"), options, &err), &err, STL_ERROR_VALUE, words,
              "wrong options: %s", words);
}

static void test_wrong_options(void)
{
    static const uint64_t many[STL_MAX_RANK] = {1};
    check_options(OPTIONS(.format = "csv"), "\"csv\"|npy, npz");
    check_options(OPTIONS(.format = "npy", .has_offset = 1), "offset|npy");
    check_options(OPTIONS(.dtype = STL_INT8, .descr = "<u2"), "not both");
    check_options(OPTIONS(.dtype = STL_RECORD), "descr");
    check_options(OPTIONS(.dtype = 99), "99");
    check_options(OPTIONS(.descr = "<U4"), "strings");
    check_options(OPTIONS(.descr = ""), "unknown dtype");
    check_options(OPTIONS(.descr = "'<u2' x"), "the end");
    check_options(OPTIONS(.row_rank = 1), "NULL");
    check_options(OPTIONS(.row_shape = many, .row_rank = STL_MAX_RANK), "limit is 31");
    check_options(OPTIONS(ROW_SHAPE(UINT64_MAX, 2)), "too large");
    check_options(OPTIONS(.rows_count = 1), "rows_count");
    check_options(OPTIONS(.rows = many, .rows_count = 2), "2 numbers for 1 file");
    check_options(&(stl_open_options){0}, "size");
}

static void test_large_file(void)
{
    const char *path = tap_path("sparse");
    const uint64_t marks[] = {(UINT64_C(1) << 31) - 2, (UINT64_C(1) << 32) - 2};
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    TAP_MUST(fd, NULL);
    TAP_MUST(pwrite(fd, "abcdefg", 7, (off_t)marks[0]), NULL);
    TAP_MUST(pwrite(fd, "hijklmn", 7, (off_t)marks[1]), NULL);
    close(fd);
    stl_array *array = must_open(path, OPTIONS(.dtype = STL_UINT8));
    tap_equal(stl_array_rows(array), (UINT64_C(1) << 32) + 5, "2^32 + 5 rows");
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        stl_array *part;
        stl_error err;
        TAP_MUST(stl_array_slice(&part, array, 0, marks[i], 7, 1, &err), &err);
        check_array(part, "uint8 7", i ? "hijklmn" : "abcdefg", 7,
                    i ? "across 2^32" : "across 2^31");
    }
    stl_array_destroy(array);
}

static void test_memory(void)
{
    stl_memory_options options = {
        .size = sizeof options, .shape = (const uint64_t[]){2, 2}, .rank = 2};
    stl_array *array;
    stl_error err;
    tap_fails(stl_array_from_memory(&array, "abcdefgh", &options, &err), &err, STL_ERROR_VALUE,
              "dtype", "memory without a dtype");
    options.dtype = STL_INT16;
    TAP_MUST(stl_array_from_memory(&array, "abcdefgh", &options, &err), &err);
    check_array(array, "int16 2 2", LITERAL("abcdefgh"), "rows in memory");
    options.dtype = STL_DTYPE_NONE;
    options.descr = ">i2";
    options.strides = (const int64_t[]){2, 4};
    TAP_MUST(stl_array_from_memory(&array, "abcdefgh", &options, &err), &err);
    check_array(array, "int16 2 2", LITERAL("bafedchg"), "strided and big-endian");
}

int main(void)
{
    test_raw();
    test_options_against_a_header();
    test_wrong_options();
    test_large_file();
    test_memory();
    return tap_done();
}
