/* safetensors files. */
#include "lib/files.h"

#define TENSOR(key, dtype, shape, begin, end)                                                      \
    "\"" key "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" #begin         \
    "," #end "]}"

static struct bytes *build(struct bytes *file, const char *header, size_t data_bytes)
{
    put_little(file, strlen(header), 8);
    put_text(file, "%s", header);
    put(file, noise(), data_bytes);
    return file;
}

static const char *save_header(const char *header, size_t data_bytes)
{
    return save("file.safetensors", build(&(struct bytes){0}, header, data_bytes));
}

static void test_tensors(void)
{
    /* clang-format off */
    const char *header = "{\"__metadata__\":{\"note\":\"\\\"[[[[[[[[[[[[[[[[[[[[\"},"
        TENSOR("wide", "F32", "2,257", 3, 2059) ","
        TENSOR("odd", "U8", "1,3", 0, 3) ","
        TENSOR("none", "I64", "0,4", 3, 3) ","
        TENSOR("\\u6570", "BF16", "2,3", 2059, 2071) ","
        TENSOR("scalar", "F32", "", 2071, 2075) ","
        TENSOR("nibbles", "F4", "2", 2075, 2076) ","
        TENSOR("scales", "F8_E8M0", "2", 2076, 2078) "}   ";
    /* clang-format on */
    const char *path = save_header(header, 2078);
    check_file(path, OPTIONS(.key = "odd"), "uint8 1 3", noise(), 3, "rows of 3 bytes");
    check_file(path, OPTIONS(.key = "wide"), "float32 2 257", noise() + 3, 2056,
               "rows of 1028 bytes at an odd offset");
    check_file(path, OPTIONS(.key = "数"), "bfloat16 2 3", noise() + 2059, 12, "an escaped key");
    check_file(path, OPTIONS(.key = "none"), "int64 0 4", NULL, 0, "no rows");
    check_file(path, OPTIONS(.key = "scales"), "void 2", NULL, 0, "a rare 8-bit float is opaque");
    check_refused(path, OPTIONS(.key = "scalar"), "\"scalar\" in|0-d", "a scalar");
    check_refused(path, OPTIONS(.key = "nibbles"), "\"F4\"", "a dtype that we lack");
    check_refused(path, OPTIONS(.key = "__metadata__"), "no tensor", "the metadata is no tensor");
    check_refused(path, NULL, "7 tensors|\"odd\", \"none\", \"wide\"", "keys, in the file's order");

    path = save_gzipped("packed", build(&(struct bytes){0}, header, 2078));
    check_file(path, OPTIONS(.key = "wide"), "float32 2 257", noise() + 3, 2056, "inside gzip");
}

static void test_dtypes(void)
{
    static const char *const names[][2] = {
        {"BOOL", "bool 8"},           {"U8", "uint8 8"},      {"I8", "int8 8"},
        {"U16", "uint16 4"},          {"I16", "int16 4"},     {"U32", "uint32 2"},
        {"I32", "int32 2"},           {"U64", "uint64 1"},    {"I64", "int64 1"},
        {"F16", "float16 4"},         {"BF16", "bfloat16 4"}, {"F32", "float32 2"},
        {"F64", "float64 1"},         {"C64", "complex64 1"}, {"F8_E4M3", "float8_e4m3fn 8"},
        {"F8_E5M2", "float8_e5m2 8"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char header[128];
        snprintf(header, sizeof header, "{" TENSOR("t", "%s", "%s", 0, 8) "}", names[i][0],
                 strchr(names[i][1], ' '));
        check_file(save_header(header, 8), NULL, names[i][1], NULL, 0, names[i][0]);
    }
}

static void test_bad_headers(void)
{
    static const char *const cases[][2] = {
        {"{}", "no tensor"},
        {"{\"a\":", "JSON"},
        {"{\"a\":1}", "\"a\" in|dtype"},
        {"{" TENSOR("a", "U8", "4", 0, 4) "," TENSOR("a", "U8", "4", 4, 8) "}", "duplicate"},
        {"{" TENSOR("a", "U8", "4", 0, 4) "," TENSOR("b", "U8", "4", 3, 7) "}", "overlap"},
        {"{" TENSOR("a", "U8", "-4", 0, 4) "}", "shape"},
        {"{" TENSOR("a", "U8", "4.0", 0, 4) "}", "shape"},
        {"{" TENSOR("a", "U8", "4", 4, 0) "}", "data_offsets"},
        {"{" TENSOR("a", "F32", "4", 0, 8) "}", "needs 16 bytes|span 8"},
        {"{" TENSOR("a", "U8", "4294967296,4294967296", 0, 0) "}", "malformed"},
        {"{" TENSOR("a", "U8", "9", 0, 9) "}", "cut short|70|69"},
        {"{\"a\":[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]}", "16 deep"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_refused(save_header(cases[i][0], 8), NULL, cases[i][1], cases[i][0]);

    const char *two = "{" TENSOR("a", "U8", "4", 0, 4) "," TENSOR("b", "U8", "9", 4, 13) "}";
    check_refused(save_header(two, 8), OPTIONS(.key = "a"), "cut short", "cut in another tensor");
    check_refused(tap_write("huge.safetensors", LITERAL("\0\0\0\0\1\0\0\0{\"a\"")), NULL,
                  "4294967296|limit", "a header of 4 GiB");

    struct bytes header = {0};
    put_text(&header, "{\"a\":[%*s]}", 5000000, "");
    memset(header.data + 6, ',', 5000000);
    check_refused(save_header((char *)header.data, 0), NULL, "values|limit", "too many values");
    free(header.data);
}

int main(void)
{
    test_tensors();
    test_dtypes();
    test_bad_headers();
    return tap_done();
}
