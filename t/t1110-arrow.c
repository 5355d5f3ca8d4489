/* Arrow through the C interface, and streams that are damaged. t4015 compares with pyarrow. */
#include "lib/indexed.h"

enum { ROW_COUNT = 5, TOKENS = 11 };
static const int32_t lengths[ROW_COUNT] = {3, 2, 0, 5, 1};
static const int32_t tokens[TOKENS] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
static const double one = 1;
#define FILL .fill = &one, .fill_dtype = STL_FLOAT64

static void test_columns(const char *path)
{
    stl_array *array = must_open(path, OPTIONS(.key = "ids")), *flat;
    stl_error err;
    TAP_MUST(stl_array_flatten(&flat, array, &err), &err);
    check_array(flat, "int32 11", tokens, sizeof tokens, "a list column, in three batches");
    stl_array_destroy(array);
    check_refused(path, OPTIONS(.key = "odd"), "row 2|null|`fill`", "a null");
    check_file(path, OPTIONS(.key = "odd", FILL), "bool 5", LITERAL("\1\0\1\1\1"), "with a fill");
    tap_fails(stl_array_open(&array, path, OPTIONS(.fill = &one), &err), &err, STL_ERROR_VALUE,
              "fill_dtype", "which needs its dtype");
}

/* Opens and loads a column. Returns the number of rows, or -1 if it is refused for its content. */
static int64_t count_loaded_rows(const char *path, const char *key)
{
    stl_array *array = NULL, *flat = NULL;
    struct bytes rows = {0};
    stl_error err;
    int rc = stl_array_open(&array, path, OPTIONS(.key = key, .format = "arrow", FILL), &err);
    if (rc < 0 && err.kind == STL_ERROR_VALUE)
        return -1;
    if (rc == 0 && stl_array_is_ragged(array))
        rc = stl_array_flatten(&flat, array, &err);
    if (rc == 0 && stl_array_rows(flat ? flat : array))
        rc = load_all(flat ? flat : array, &rows, &err);
    TAP_MUST(rc, &err);
    const int64_t count = (int64_t)stl_array_rows(array);
    free(rows.data);
    stl_array_destroy(flat);
    stl_array_destroy(array);
    return count;
}

static void test_damage(struct bytes *stream)
{
    /* A stream may end after any message: its schema, one of three batches, or its end marker. */
    size_t opened = 0;
    for (size_t size = 0; size <= stream->size; size++)
        opened += count_loaded_rows(tap_write("cut", stream->data, size), "ids") >= 0;
    tap_equal(opened, 5, "a stream that is cut within a message is refused");

    bool within = true;
    for (size_t at = 0; at < stream->size; at++) {
        stream->data[at] ^= 0x81;
        const char *path = tap_write("changed", stream->data, stream->size);
        within = within && count_loaded_rows(path, "ids") <= ROW_COUNT &&
                 count_loaded_rows(path, "odd") <= ROW_COUNT;
        stream->data[at] ^= 0x81;
    }
    tap_ok(within, "with any byte changed, it is refused at open or can be loaded");
}

int main(void)
{
    struct bytes stream = {0};
    put_arrow_stream(&stream, lengths, ROW_COUNT, 2);
    const char *path = tap_write("rows.arrow", stream.data, stream.size);
    test_columns(path);
    test_damage(&stream);
    check_refused(save_gzipped("rows.gz", &stream), NULL, "Arrow|gzip -d", "Arrow inside gzip");
    return tap_done();
}
