/* stl_array_from_chunks and stl_array_from_sparse: the rows, damage, and wrong descriptions. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "chunks/codec.h"
#include "lib/chunked.h"
#include "lib/sample.h"

#define RANDOM_ARRAYS 150

static stl_error err;

/* Loads all rows, and returns 0 if they are `expected`, 1 if they are not, or the error. */
static int compare(const stl_chunk_options *options, const void *expected, size_t bytes)
{
    stl_array *array = NULL;
    struct bytes rows = {0};
    int rc = stl_array_from_chunks(&array, options, &err);
    if (rc == 0)
        rc = load_all(array, &rows, &err);
    if (rc == 0)
        rc = rows.size != bytes || (bytes && memcmp(rows.data, expected, bytes) != 0);
    stl_array_destroy(array);
    free(rows.data);
    return rc;
}

static void test_random_arrays(void)
{
    uint64_t right = 0;
    for (uint64_t seed = 0, random = 1; seed < RANDOM_ARRAYS; seed++) {
        struct chunked chunked = {.name = "random", .descr = "<u2", .item_bytes = 2};
        for (size_t i = 0; i < CHUNKED_RANK; i++)
            chunked.shape[i] = random_size(&random, i ? 20 : 300);
        chunked_draw(&chunked, &random, 20000);
        chunked_write(&chunked, noise());
        const int rc = compare(&chunked.options, noise(),
                               2 * chunked.shape[0] * chunked.shape[1] * chunked.shape[2]);
        if (rc)
            tap_note("array %" PRIu64 ": %s", seed, rc < 0 ? err.message : "wrong rows");
        right += !rc;
        chunked_clear(&chunked);
    }
    tap_equal(right, RANDOM_ARRAYS, "random shapes, chunks, codecs and places");
}

static void write_small(struct chunked *chunked, uint32_t codec)
{
    *chunked = (struct chunked){.name = "small",
                                .descr = "<u4",
                                .item_bytes = 4,
                                .shape = {9, 10, 10},
                                .chunk_shape = {3, 10, 10},
                                .codecs = {codec},
                                .codec_count = codec != 0};
    chunked_write(chunked, noise());
}

static void test_codec(stl_codec codec)
{
    const char *name = stl_codec_name(codec);
    if (!codec_works(codec)) {
        tap_skip("codecs", "the library for %s is missing", name);
        return;
    }
    struct chunked chunked;
    write_small(&chunked, codec);
    tap_ok(compare(&chunked.options, noise(), 3600) == 0, "%s gives the rows", name);
    chunked.table[1].bytes--;
    tap_fails(compare(&chunked.options, NULL, 0), &err, STL_ERROR_VALUE,
              "chunk 1 of|small-0.bin|damaged", "%s: a chunk that is cut short", name);
    chunked.table[1].bytes++;
    for (uint64_t rows = 2; rows <= 4; rows += 2) {
        chunked.chunk_shape[0] = rows;
        chunked.shape[0] = 3 * rows;
        tap_fails(compare(&chunked.options, NULL, 0), &err, STL_ERROR_VALUE, "chunk|damaged",
                  "%s: chunks of 3 rows, where %" PRIu64 " are stated", name, rows);
    }
    chunked_clear(&chunked);
}

static void test_absent_and_unpacked(void)
{
    const uint8_t stored[] = {0, 0, 0, 100, 0x80, 1, 0xff, 0xfe}, fill[] = {0x80, 1};
    const char *path = tap_write("packed", stored, sizeof stored);
    const stl_chunk_place table[] = {{0, 4, 0, 0}, {0}, {4, 4, 0, 0}};
    stl_chunk_options options = {.size = sizeof options,
                                 .descr = ">i2",
                                 .shape = (uint64_t[]){6},
                                 .rank = 1,
                                 .chunk_shape = (uint64_t[]){2},
                                 .chunks = table,
                                 .chunk_count = 3,
                                 .paths = &path,
                                 .path_count = 1,
                                 .key = "t"};
    tap_fails(compare(&options, NULL, 0), &err, STL_ERROR_VALUE, "chunk 1 of \"t\" in|absent",
              "an absent chunk with no fill value");
    options.fill = fill;
    tap_ok(!compare(&options, (int16_t[]){0, 100, -32767, -32767, -32767, -2}, 12), "and with one");
    options.unpack =
        &(stl_unpack_options){sizeof *options.unpack, STL_FLOAT32, 0.5, 273, (double[]){-32767}, 1};
    tap_ok(!compare(&options, (float[]){273, 323, NAN, NAN, NAN, 272}, 24), "unpacked");
}

static int fail_to_read(void *context, uint64_t chunk, void *out, uint64_t bytes,
                        stl_error *failure)
{
    memset(out, 0, bytes);
    if (chunk == 2 && context)
        *failure = *(const stl_error *)context;
    return chunk == 2 ? -EBADMSG : 0;
}

static void test_failing_function(void)
{
    stl_chunk_options options = {.size = sizeof options,
                                 .dtype = STL_UINT8,
                                 .shape = (uint64_t[]){40},
                                 .rank = 1,
                                 .chunk_shape = (uint64_t[]){10},
                                 .read = fail_to_read,
                                 .name = "mine"};
    tap_fails(compare(&options, NULL, 0), &err, STL_ERROR_IO, "chunk 2|mine", "a function fails");
    options.context = &(stl_error){-EBADMSG, STL_ERROR_VALUE, "its own words"};
    tap_fails(compare(&options, NULL, 0), &err, STL_ERROR_VALUE, "its own words", "and says why");
}

#define REFUSED(words, change)                                                                     \
    do {                                                                                           \
        stl_chunk_options options = chunked.options;                                               \
        change;                                                                                    \
        tap_fails(compare(&options, NULL, 0), &err, STL_ERROR_VALUE, words, "%s", #change);        \
    } while (0)

static void test_wrong_descriptions(void)
{
    const uint64_t huge[] = {UINT64_C(1) << 40, 1 << 20, 1 << 20}, zero[] = {3, 0, 10};
    const uint64_t rows[] = {3, 3, 2};
    const uint32_t repeated[] = {0, 1, 1};
    const stl_unpack_options to_integers = {.size = sizeof to_integers, .dtype = STL_INT8};
    struct chunked chunked;
    write_small(&chunked, 0);
    REFUSED("dtype", options.descr = NULL);
    REFUSED("1 to 32 axes", options.rank = 33);
    REFUSED("too large", options.shape = huge);
    REFUSED("beyond 64", options.chunk_shape = huge);
    REFUSED("empty", options.chunk_shape = zero);
    REFUSED("either", options.chunk_rows = rows);
    REFUSED("9 rows|have 8", (options.chunk_rows = rows, options.chunk_shape = NULL));
    REFUSED("each axis", options.chunk_axes = repeated);
    REFUSED("3 chunks|has 2", options.chunk_count = 2);
    REFUSED("exactly one", options.read = fail_to_read);
    REFUSED("file 0 of 0", options.path_count = 0);
    REFUSED("NULL", options.paths = NULL);
    REFUSED("no stl_codec", options.codec_count = 1);
    REFUSED("at most 8", options.codec_count = 9);
    REFUSED("float32", options.unpack = &to_integers);
    REFUSED("separator", (options.chunks = NULL, options.prefix = "", options.separator = NULL));
    REFUSED("cut short|chunk 2", chunked.table[2].offset++);
    chunked_clear(&chunked);
}

static stl_array *in_memory(const void *data, stl_dtype dtype, uint64_t count)
{
    const stl_memory_options options = {
        .size = sizeof options, .dtype = dtype, .shape = &count, .rank = 1};
    stl_array *array;
    TAP_MUST(stl_array_from_memory(&array, data, &options, &err), &err);
    return array;
}

static void test_sparse(void)
{
    static const int16_t numbers[] = {5, -6, 7, 8};
    static const int64_t places[] = {2, 0, 1, 1};
    stl_array *values = in_memory(numbers, STL_INT16, 4),
              *columns = in_memory(places, STL_INT64, 4);
    stl_array *dense, *view;
    TAP_MUST(stl_array_from_sparse(&dense, values, columns, (int64_t[]){0, 2, 2, 4}, 3, 3, &err),
             &err);
    check_array(dense, "int16 3 3", (int16_t[]){-6, 0, 5, 0, 0, 0, 0, 15, 0}, 18,
                "a sparse matrix");
    tap_fails(stl_array_from_sparse(&dense, values, columns, (int64_t[]){0, 5}, 1, 3, &err), &err,
              STL_ERROR_VALUE, "offset 1 is 5", "offsets past the entries");
    tap_fails(stl_array_from_sparse(&dense, columns, values, (int64_t[]){0}, 0, 3, &err), &err,
              STL_ERROR_VALUE, "int16 columns", "columns of another dtype");
    TAP_MUST(stl_array_slice(&view, values, 0, 0, 2, 2, &err), &err);
    tap_fails(stl_array_from_sparse(&dense, view, columns, (int64_t[]){0}, 0, 3, &err), &err,
              STL_ERROR_VALUE, "plain list", "values that do not lie end to end");
    stl_array_destroy(view);
    stl_array_destroy(values);
    stl_array_destroy(columns);
}

static int note_path(void *context, const char *path)
{
    put_text(context, "%s ", strrchr(path, '/') + 1);
    return 0;
}

static void test_raw_files(void)
{
    const char *path = tap_write("raw-10", LITERAL("0123456789"));
    tap_write("raw-9", LITERAL("x"));
    struct bytes names = {0};
    TAP_MUST(stl_find_files(tap_path("raw-*"), NULL, note_path, &names, &err), &err);
    put(&names, NULL, 1);
    tap_text((char *)names.data, "raw-9 raw-10 ", "files are found in natural order");
    free(names.data);

    stl_raw_file *file;
    char text[4] = "";
    TAP_MUST(stl_raw_file_open(&file, path, NULL, &err), &err);
    TAP_MUST(stl_raw_file_read(file, 7, text, 3, &err), &err);
    tap_ok(!strcmp(text, "789") && stl_raw_file_bytes(file) == 10, "a raw file is read");
    tap_fails(stl_raw_file_read(file, 8, text, 3, &err), &err, STL_ERROR_VALUE, "raw-10|cut short",
              "but not past its end");
    rename(tap_write("other", LITERAL("another file")), path);
    tap_fails(stl_raw_file_read(file, 0, text, 3, &err), &err, STL_ERROR_IO, "replaced",
              "nor once it has been replaced");
    stl_raw_file_close(file);
}

int main(void)
{
    test_random_arrays();
    for (stl_codec codec = STL_CODEC_ZLIB; codec <= STL_CODEC_CRC32C; codec++)
        test_codec(codec);
    test_absent_and_unpacked();
    test_failing_function();
    test_wrong_descriptions();
    test_sparse();
    test_raw_files();
    return tap_done();
}
