/* What is decoded into memory: column-major arrays and gzip. */
#include <unistd.h>

#include "array/array.h"
#include "lib/files.h"

#define LARGE 300000

static const stl_open_options bytes = {.size = sizeof bytes, .dtype = STL_UINT8};

static struct bytes *build_turned(struct bytes *file, const size_t shape[3], size_t item)
{
    char descr[32], text[64];
    snprintf(descr, sizeof descr, "'|V%zu'", item);
    snprintf(text, sizeof text, "(%zu, %zu, %zu)", shape[0], shape[1], shape[2]);
    put_npy(file, descr, text, true, NULL, 0);
    put_column_major(file, noise(), shape, item);
    return file;
}

static void check_turned(const char *path, const size_t shape[3], size_t item, uint64_t rows)
{
    stl_array *opaque = must_open(path, OPTIONS(ROWS(rows))), *view;
    stl_error err;
    TAP_MUST(stl_array_view(&view, opaque, STL_UINT8, &err), &err);
    stl_array_destroy(opaque);
    char description[64];
    snprintf(description, sizeof description, "uint8 %zu %zu %zu", (size_t)rows, shape[1],
             shape[2] * item);
    check_array(view, description, noise(), rows * shape[1] * shape[2] * item, description);
}

static void test_column_major(void)
{
    /* Small; then several tiles across, down and both; then items larger than a tile. */
    static const size_t cases[][4] = {{4, 3, 1, 8},       {5, 3, 7, 3},      {3, 700, 300, 4},
                                      {1100000, 2, 1, 2}, {40000, 10, 7, 1}, {2, 1, 2, 2097160},
                                      {1, 2, 2, 100000}};
    struct bytes file = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const size_t *shape = cases[i], item = cases[i][3];
        const char *paths[] = {save("turned.npy", build_turned(&file, shape, item)),
                               save_gzipped("turned.npy.gz", build_turned(&file, shape, item))};
        for (size_t p = 0; p < COUNT_OF(paths); p++) {
            check_turned(paths[p], shape, item, shape[0]);
            if (shape[0] > 1)
                check_turned(paths[p], shape, item, shape[0] - 1);
        }
    }

    put_npy(&file, "'|u1'", "(1, 5, 1)", true, LITERAL("abcde"));
    stl_array *array = must_open(save("line.npy", &file), NULL);
    stl_shard_info shard = {.size = sizeof shard};
    stl_array_shard(array, 0, &shard);
    tap_ok(shard.path && shard.offset == 128, "one that is row-major too is read in place");
    check_array(array, "uint8 1 5 1", LITERAL("abcde"), "with the same values");

    put_npy(&file, "'|u1'", "(3, 2)", true, LITERAL("abcde"));
    check_refused(save("cut.npy", &file), OPTIONS(ROWS(1)), "cut short|134|133",
                  "`rows` does not explain a cut column-major file");
}

static struct bytes *build_npy(struct bytes *file, const char *shape, size_t size)
{
    put_npy(file, "'|u1'", shape, false, noise(), size);
    return file;
}

static struct bytes *build_packed(struct bytes *file)
{
    struct bytes npy = {0};
    build_npy(&npy, "(300000,)", LARGE);
    put_deflated(file, true, npy.data, npy.size);
    free(npy.data);
    return file;
}

static void test_gzip(void)
{
    struct bytes file = {0}, npy = {0};
    check_file(save("no-extension", build_packed(&file)), NULL, "uint8 300000", noise(), LARGE,
               "a .npy inside gzip");
    put(&file, LITERAL("\0\0\x08\1\0\4\x93\xe0"));
    put(&file, noise(), LARGE);
    const char *path = save_gzipped("labels-idx1-ubyte.gz", &file);
    check_file(path, NULL, "uint8 300000", noise(), LARGE, "IDX");
    check_file(path, OPTIONS(.dtype = STL_UINT8, .offset = 8), "uint8 300000", noise(), LARGE,
               "an offset counts inflated bytes");
    check_file(path, OPTIONS(.dtype = STL_UINT8, .format = "raw", ROWS(2)), "uint8 2",
               LITERAL("\x1f\x8b"), "the format \"raw\" reads the bytes as they lie");

    /* The trailer counts only the last member. */
    put_deflated(&file, true, noise(), LARGE - 7);
    put_deflated(&file, true, "", 0);
    put_deflated(&file, true, noise() + LARGE - 7, 7);
    put(&file, NULL, 512);
    path = save("members.gz", &file);
    check_file(path, &bytes, "uint8 300000", noise(), LARGE, "raw rows in members, then padding");
    check_file(path, OPTIONS(.dtype = STL_UINT8, ROWS(9)), "uint8 9", noise(), 9, "some of them");
    check_refused(path, OPTIONS(.dtype = STL_UINT8, ROWS(LARGE + 1)), "300001|300000", "too many");

    build_npy(&npy, "(300000,)", LARGE);
    put_deflated(&file, true, npy.data, 20);
    put_deflated(&file, true, npy.data + 20, npy.size - 20);
    free(npy.data);
    check_file(save("split.gz", &file), NULL, "uint8 300000", noise(), LARGE,
               "a header in members");
}

static void test_damage(void)
{
    struct bytes file = {0};
    build_packed(&file)->size = 200000;
    check_refused(save("cut.gz", &file), NULL, "cut short|200000", "a cut gzip file");
    build_packed(&file)->size = 100;
    check_refused(save("cut.gz", &file), &bytes, "cut short", "even near its start, with a dtype");
    check_refused(save_gzipped("short.gz", build_npy(&file, "(300001,)", LARGE)), NULL,
                  "cut short|300129|300128", "a whole gzip of a cut file");
    check_refused(save_gzipped("claim.gz", build_npy(&file, "(1000000000000,)", LARGE)), NULL,
                  "1000000000128|cannot give", "a shape that its compressed bytes cannot give");
    build_packed(&file)->data[200000] ^= 1;
    const char *path = save("flipped.gz", &file);
    check_load_fails(path, NULL, "damaged", "a flipped bit");
    check_load_fails(path, OPTIONS(ROWS(5)), "damaged", "is found even beyond the rows in use");

    put_npy(&file, "'|u1'", "(1099511627777, 2)", true, NULL, 0);
    path = save("vast.npy", &file);
    if (truncate(path, 128 + 2 * 1099511627777) == 0)
        check_refused(path, NULL, "limit is 1.0 TiB|python3", "past the limit on decoded size");
    else
        tap_skip("sparse-files", "the file system has no sparse file of 2 TiB");
}

static void test_budget(void)
{
    struct bytes file = {0};
    put_npy(&file, "'|u1'", "(8192, 1024)", false, NULL, 8 << 20);
    stl_array *array = must_open(save_gzipped("it's.npy.gz", &file), NULL);
    const stl_loader_options options = {
        .size = sizeof options, .batch_size = 1, .memory = 2 << 20, .device = STL_DEVICE_CPU};
    stl_loader *loader = NULL;
    stl_error err;
    int rc = stl_loader_create(&loader, &array, 1, &options, &err);
    tap_ok(rc < 0 && strstr(err.message, "gzip -dk '") && strstr(err.message, "it'\\''s.npy.gz'"),
           "if not even its chunks fit, the refusal has the command");
    stl_loader_destroy(loader);
    stl_array_destroy(array);
}

static atomic_int decodings;
static atomic_bool may_finish;

static int decode_when_allowed(const struct stl_source *source, struct stl_handle *file,
                               uint8_t *out, stl_error *err)
{
    (void)source, (void)file, (void)out, (void)err;
    decodings++;
    while (!may_finish)
        usleep(100);
    return 0;
}

static void *load_source(void *source)
{
    TAP_MUST(stl_source_load(source, NULL), NULL);
    return NULL;
}

/* Returns whether eight threads, which all want the rows, decode them exactly once. */
static bool threads_decode_once(struct stl_source *source)
{
    pthread_t threads[8];
    decodings = 0;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, load_source, source);
    usleep(2000);
    may_finish = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    return decodings == 1;
}

static void test_fork_while_decoding(void)
{
    stl_array *array = must_open(save_npy("forked.npy", "'|u1'", "(1,)", noise(), 1), NULL);
    struct stl_source *source = array->shards[0].source;
    source->decode = decode_when_allowed;
    /* What a child finds if it was forked while a thread of its parent was decoding. */
    source->decode_lock.owner = getppid();
    tap_ok(threads_decode_once(source), "after a fork in mid-decoding, threads decode once");
    stl_array_destroy(array);
}

int main(void)
{
    test_fork_while_decoding();
    test_column_major();
    test_gzip();
    test_damage();
    test_budget();
    return tap_done();
}
