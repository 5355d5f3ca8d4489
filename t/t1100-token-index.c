/* Megatron's and datatrove's tokens with an index: the rows, and indexes that are wrong. */
#include "lib/indexed.h"

enum { ROW_COUNT = 4, TOKENS = 10, UINT16_CODE = 8, LENGTHS_AT = 34, STARTS_AT = 50 };
static const int32_t lengths[ROW_COUNT] = {3, 0, 5, 2};

static const char *save_tokens(const char *name, size_t count, size_t bytes)
{
    struct bytes file = {0};
    put_counting_tokens(&file, count, bytes);
    return save(name, &file);
}

/* Two test points: the file has the first `rows` of `lengths`, and their tokens. */
static void check_rows(const char *path, const stl_open_options *options, size_t rows,
                       stl_dtype dtype, const char *name)
{
    stl_array *array = must_open(path, options), *flat;
    int64_t found[ROW_COUNT];
    stl_error err;
    bool right = stl_array_rows(array) == rows && stl_array_lengths(array, found, &err) == 0;
    size_t tokens = 0;
    for (size_t row = 0; row < rows; tokens += (size_t)lengths[row++])
        right = right && found[row] == lengths[row];
    tap_ok(right, "%s: the lengths", name);
    TAP_MUST(stl_array_flatten(&flat, array, &err), &err);
    struct bytes expected = {0};
    char description[32];
    put_counting_tokens(&expected, tokens, stl_dtype_bytes(dtype));
    snprintf(description, sizeof description, "%s %zu", stl_dtype_name(dtype), tokens);
    check_array(flat, description, expected.data, expected.size, "and the tokens");
    free(expected.data);
    stl_array_destroy(array);
}

/* Writes m.idx for uint16 tokens, with `value` in the `size` bytes at `offset`. */
static const char *save_index(size_t offset, int64_t value, size_t size)
{
    struct bytes file = {0};
    put_megatron_index(&file, lengths, ROW_COUNT, UINT16_CODE, 2);
    memcpy(file.data + offset, &value, size);
    return save("m.idx", &file);
}

static void test_megatron(void)
{
    const char *index = save_index(0, 0, 0), *tokens = save_tokens("m.bin", TOKENS, 2);
    check_rows(index, NULL, ROW_COUNT, STL_UINT16, "Megatron by its index");
    check_rows(tokens, NULL, ROW_COUNT, STL_UINT16, "by its tokens");
    check_refused(index, OPTIONS(.dtype = STL_INT32), "uint16|int32", "a dtype must agree");
    check_refused(index, OPTIONS(ROWS(5)), "`rows` is 5|only 4", "and so must `rows`");

    save_tokens("m.bin", TOKENS - 3, 2);
    check_refused(index, NULL, "m.bin|row 2|20|14", "tokens that are cut short");
    check_rows(index, OPTIONS(ROWS(2)), 2, STL_UINT16, "whose first rows can be had");
    save_tokens("m.bin", TOKENS + 1, 2);
    check_refused(index, NULL, "m.bin|20|22|rows=4", "tokens beyond the index");

    tap_write("m.bin", LITERAL("\x1f\x8b\x08 are tokens, too."));
    stl_array *array = must_open(tokens, NULL);
    tap_equal(stl_array_rows(array), ROW_COUNT, "tokens that begin like gzip");
    stl_array_destroy(array);

    check_refused(save_index(LENGTHS_AT + 4, -1, 4), NULL, "row 1|-1", "a negative length");
    check_refused(save_index(STARTS_AT + 16, 2, 8), NULL, "row 2|byte 2|byte 6",
                  "a row that begins too early");
    check_refused(save_index(18, INT64_MAX, 8), NULL, "cut short", "a count beyond the file");
    check_refused(save_index(17, 99, 1), NULL, "code 99", "an unknown dtype");
    check_refused(save_index(9, 2, 8), NULL, "version 1", "an unknown version");

    stl_error err;
    remove(tokens);
    tap_fails(stl_array_open(&array, index, NULL, &err), &err, STL_ERROR_IO, "m.idx|m.bin|Megatron",
              "an index without its tokens");
}

static void test_fairseq(void)
{
    struct bytes megatron = {0}, file = {0};
    put_megatron_index(&megatron, lengths, ROW_COUNT, UINT16_CODE, 2);
    put(&file, megatron.data, LENGTHS_AT - 8);
    put(&file, megatron.data + LENGTHS_AT, ROW_COUNT * (sizeof(int32_t) + sizeof(int64_t)));
    free(megatron.data);
    save("f.idx", &file);
    check_rows(save_tokens("f.bin", TOKENS, 2), NULL, ROW_COUNT, STL_UINT16, "fairseq's index");
}

static void test_datatrove(void)
{
    const char *index = tap_write("d.ds.index", (const uint64_t[]){3, 3, 8, 10}, 32);
    check_rows(save_tokens("d.ds", TOKENS, 2), NULL, ROW_COUNT, STL_UINT16, "datatrove");
    save_tokens("d.ds", TOKENS, 4);
    check_rows(index, NULL, ROW_COUNT, STL_UINT32, "with wide tokens, by its index");
    tap_write("d.ds.metadata", LITERAL("gpt2|2\n"));
    check_refused(index, NULL, "d.ds|20|40", "whose metadata says otherwise");
    tap_write("d.ds.index", (const uint64_t[]){3, 2}, 16);
    check_refused(index, NULL, "row 1|backwards", "ends that run backwards");
    tap_write("d.ds.index", (const uint64_t[]){3, UINT64_MAX}, 16);
    check_refused(index, NULL, "row 1|40", "an end past the tokens");
    tap_write("d.ds.index", (const uint64_t[]){3, 20}, 15);
    check_refused(index, NULL, "cut short", "an index that ends within a number");
}

int main(void)
{
    test_megatron();
    test_fairseq();
    test_datatrove();
    return tap_done();
}
