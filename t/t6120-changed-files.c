/* Files that change after opening, and file systems whose inode numbers cannot be trusted. Those
 * are played by changing the number that an array remembers. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "array/array.h"
#include "lib/files.h"

#define FILE_BYTES 6400
#define UNSIGNED "'|u1'"
#define SIGNED "'|i1'"
#define FILE_SHAPE "(100, 64)"

static stl_error err;

static const char *save_rows(const char *name, const char *descr, size_t seed)
{
    return save_npy(name, descr, FILE_SHAPE, noise() + seed, FILE_BYTES);
}

static struct stat status_of(const char *path)
{
    struct stat status;
    TAP_MUST(stat(path, &status), NULL);
    return status;
}

static void set_time(const char *path, struct timespec time)
{
    TAP_MUST(utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, 0), NULL);
}

/* Files get their times from a clock that moves every few milliseconds. */
static void let_clock_move(void)
{
    usleep(30000);
}

static struct stl_source *source_of(stl_array *array, size_t shard)
{
    return array->shards[shard].source;
}

static bool tells_birth(const char *path)
{
#ifdef STATX_BTIME
    struct statx status;
    if (statx(AT_FDCWD, path, 0, STATX_BTIME, &status) == 0 && status.stx_mask & STATX_BTIME)
        return true;
#endif
    tap_skip("birth_time", "the file system of %s does not tell when it was made", path);
    return false;
}

/* It has checked its files, and holds none open. */
static stl_loader *idle_loader(stl_array *array)
{
    const stl_loader_options options = {
        .size = sizeof options, .device = STL_DEVICE_CPU, .io = STL_IO_PREAD};
    stl_loader *loader;
    TAP_MUST(stl_loader_create(&loader, &array, 1, &options, &err), &err);
    return loader;
}

/* Reads row 0, expecting `row`, and destroys both. Returns 1 if it was right, and 0 if wrong. */
static int read_first(stl_loader *loader, stl_array *array, const uint8_t *row)
{
    const stl_buffer ids = {sizeof ids, STL_INT64, &(int64_t){0}, 1, false};
    stl_batch *batch;
    int rc = stl_loader_submit(loader, &ids, NULL, &err);
    if (rc == 0 && (rc = stl_loader_next(loader, &batch, NULL, -1, &err)) > 0) {
        rc = !memcmp(stl_batch_data(batch, 0), row, stl_array_row_bytes(array));
        stl_batch_release(batch, NULL);
    }
    stl_loader_destroy(loader);
    stl_array_destroy(array);
    return rc;
}

static void test_replaced(bool reuses_inode)
{
    const char *path = save_rows("replaced.npy", UNSIGNED, 1);
    if (reuses_inode && !tells_birth(path))
        return;
    stl_array *array = must_open(path, NULL);
    stl_loader *loader = idle_loader(array);
    let_clock_move();
    TAP_MUST(rename(save_rows("next.npy", UNSIGNED, 2), path), NULL);
    if (reuses_inode)
        source_of(array, 0)->version.inode = status_of(path).st_ino;
    tap_fails(read_first(loader, array, noise() + 1), &err, STL_ERROR_IO, "replaced.npy|another",
              "a file replaced under a running loader is refused, with %s inode number",
              reuses_inode ? "the same" : "another");
}

static void test_rewritten(void)
{
    stl_array *array = must_open(save_rows("rewritten.npy", UNSIGNED, 1), NULL);
    stl_loader *loader = idle_loader(array);
    let_clock_move();
    save_rows("rewritten.npy", SIGNED, 2);
    tap_fails(read_first(loader, array, noise() + 1), &err, STL_ERROR_IO,
              "rewritten.npy|open it again", "so is a file that has a new header");

    const char *path = save_rows("backdated.npy", UNSIGNED, 1);
    array = must_open(path, NULL);
    loader = idle_loader(array);
    let_clock_move();
    const struct timespec opened = status_of(source_of(array, 0)->path).st_mtim;
    set_time(save_rows("backdated.npy", SIGNED, 2), opened);
    tap_fails(read_first(loader, array, noise() + 1), &err, STL_ERROR_IO,
              "backdated.npy|open it again", "even with its old time");

    array = must_open(save_rows("touched.npy", UNSIGNED, 1), NULL);
    loader = idle_loader(array);
    set_time(tap_path("touched.npy"), (struct timespec){1, 0});
    tap_ok(read_first(loader, array, noise() + 1) == 1, "a new time alone does no harm");
}

static void test_old_and_new_fields(void)
{
    stl_array *old = must_open(save_rows("field.npy", UNSIGNED, 1), NULL);
    let_clock_move();
    stl_array *new = must_open(save_rows("field.npy", SIGNED, 2), NULL);
    const stl_loader_options options = {.size = sizeof options, .device = STL_DEVICE_CPU};
    for (size_t first = 0; first < 2; first++) {
        stl_array *fields[] = {old, new, old};
        stl_loader *loader;
        const int rc = stl_loader_create(&loader, fields + first, 2, &options, &err);
        tap_fails(rc, &err, STL_ERROR_IO, "field.npy|open it again",
                  "an outdated field is refused %s a current one", first ? "after" : "before");
        if (rc == 0)
            stl_loader_destroy(loader);
    }
    stl_array_destroy(old);
    stl_array_destroy(new);
}

static void test_equal_numbers(void)
{
    const char *paths[] = {save_rows("a.npy", UNSIGNED, 1), save_rows("b.npy", UNSIGNED, 2)};
    set_time(paths[1], status_of(paths[0]).st_mtim);
    stl_array *array;
    TAP_MUST(stl_array_open_shards(&array, paths, 2, NULL, &err), &err);
    source_of(array, 1)->version = source_of(array, 0)->version;
    struct bytes expected = {0};
    put(&expected, noise() + 1, FILE_BYTES);
    put(&expected, noise() + 2, FILE_BYTES);
    check_array(array, "uint8 200 64", expected.data, expected.size,
                "shards with one inode number, size and time stay apart");
    free(expected.data);
}

static void test_renumbered(void)
{
    const char *path = save_rows("renumbered.npy", UNSIGNED, 1);
    stl_array *array = must_open(path, NULL);
    stl_loader *loader = idle_loader(array);
    source_of(array, 0)->version.inode++;
    source_of(array, 0)->version.device++;
    tap_ok(read_first(loader, array, noise() + 1) == 1, "a file that only has new numbers is read");

    array = must_open(path, NULL);
    loader = idle_loader(array);
    source_of(array, 0)->version.birth_ns++;
    tap_ok(read_first(loader, array, noise() + 1) == 1, "so is one that an overlay has copied up");

    for (int keeps_time = 0; keeps_time < 2; keeps_time++) {
        array = must_open(path, NULL);
        loader = idle_loader(array);
        source_of(array, 0)->version.inode++;
        const struct timespec time = status_of(path).st_mtim;
        save_rows("renumbered.npy", UNSIGNED, 1 + (size_t)keeps_time);
        set_time(path, keeps_time ? time : (struct timespec){1, 0});
        tap_fails(read_first(loader, array, noise() + 1), &err, STL_ERROR_IO,
                  "renumbered.npy|another", "but not with %s too",
                  keeps_time ? "other first rows" : "another time");
    }
}

int main(void)
{
    test_replaced(false);
    test_replaced(true);
    test_rewritten();
    test_old_and_new_fields();
    test_equal_numbers();
    test_renumbered();
    return tap_done();
}
