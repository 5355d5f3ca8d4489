/* Where a table's values come from, and saving them. */
#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/dataset.h"

static stl_error err;

static int create(stl_table **table, stl_table_options options, uint64_t rows, uint64_t columns)
{
    options.size = sizeof options;
    options.shape = (uint64_t[]){rows, columns};
    options.rank = 2;
    return stl_table_create(table, &options, &err);
}

/* Destroys the table. */
static void *take_values(stl_table *table, stl_dtype dtype, size_t bytes)
{
    stl_table_info info = {.size = sizeof info};
    TAP_MUST(stl_table_get_info(table, &info, &err), &err);
    void *values =
        info.dtype == dtype && info.shape[0] * info.row_bytes == bytes
            ? device_read(info.on_device ? STL_DEVICE_CUDA : STL_DEVICE_CPU, info.data, bytes)
            : must_allocate(bytes);
    stl_table_destroy(table);
    return values;
}

static void test_random_values(stl_init init, double mean, double variance, double kurtosis)
{
    enum { ROWS = 1100, COLUMNS = 2000, COUNT = ROWS * COLUMNS };
    float *values[3];
    for (uint32_t i = 0; i < 3; i++) {
        stl_table *table;
        const stl_table_options options = {.init = init,
                                           .parameters = {1, 3},
                                           .seed = i / 2,
                                           .device = i ? STL_DEVICE_CUDA : STL_DEVICE_CPU,
                                           .on_device = i == 1};
        TAP_MUST(create(&table, options, ROWS, COLUMNS), &err);
        values[i] = take_values(table, STL_FLOAT32, COUNT * sizeof(float));
    }
    double first = 0, second = 0, fourth = 0, lagged = 0, crossed = 0;
    size_t differing = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const double z = (values[0][i] - mean) / sqrt(variance);
        first += z / COUNT;
        second += z * z / COUNT;
        fourth += z * z * z * z / COUNT;
        lagged += z * (values[0][(i + 1) % COUNT] - mean) / sqrt(variance) / COUNT;
        crossed += z * (values[2][i] - mean) / sqrt(variance) / COUNT;
        differing += values[0][i] != values[1][i];
    }
    /* Each bound is about six standard errors. */
    tap_ok(fabs(first) < 0.004 && fabs(second - 1) < 0.006 && fabs(fourth - kurtosis) < 0.04 &&
               fabs(lagged) < 0.004 && fabs(crossed) < 0.004,
           "init %d has its moments, with independent elements and seeds", init);
    tap_equal(differing, 0, "init %d is the same on every device", init);
    for (size_t i = 0; i < 3; i++)
        free(values[i]);
}

static stl_table *table_from(stl_array *array, bool on_device)
{
    const stl_table_options options = {.size = sizeof options,
                                       .on_device = on_device,
                                       .device = on_device ? STL_DEVICE_CUDA : STL_DEVICE_CPU};
    stl_table *table;
    TAP_MUST(stl_table_from_array(&table, array, &options, &err), &err);
    stl_array_destroy(array);
    return table;
}

static stl_table *table_of_pattern(stl_dtype dtype, uint64_t seed, uint64_t rows, bool on_device)
{
    const size_t bytes = rows * 3 * stl_dtype_bytes(dtype);
    void *data = must_allocate(bytes);
    pattern_fill(data, seed, 0, bytes);
    const stl_memory_options options = {
        .size = sizeof options, .dtype = dtype, .shape = (uint64_t[]){rows, 3}, .rank = 2};
    stl_array *array;
    TAP_MUST(stl_array_from_memory(&array, data, &options, &err), &err);
    stl_table *table = table_from(array, on_device);
    free(data);
    return table;
}

static bool file_holds(const char *path, stl_dtype dtype, uint64_t seed, uint64_t rows,
                       bool on_device)
{
    const size_t bytes = rows * 3 * stl_dtype_bytes(dtype);
    stl_array *array;
    TAP_MUST(stl_array_open(&array, path, NULL, &err), &err);
    void *values = take_values(table_from(array, on_device), dtype, bytes);
    void *expected = must_allocate(bytes);
    pattern_fill(expected, seed, 0, bytes);
    const bool same = !memcmp(values, expected, bytes);
    free(values);
    free(expected);
    return same;
}

static void test_round_trips(void)
{
    const char *path = tap_path("saved.npy");
    for (stl_dtype dtype = STL_BOOL; dtype <= STL_FLOAT8_E5M2; dtype++) {
        const uint64_t rows = dtype == STL_COMPLEX128 ? 750000 : 100 * (uint64_t)(dtype - 1);
        stl_table *table = table_of_pattern(dtype, dtype, rows, dtype % 2);
        TAP_MUST(stl_table_save(table, path, &err), &err);
        stl_table_destroy(table);
        tap_ok(file_holds(path, dtype, dtype, rows, dtype % 3 == 0), "%s comes back whole",
               stl_dtype_name(dtype));
    }
}

/* A file as the first release saved it must always load, so this is never changed. */
static void test_first_format(void)
{
    static const char head[] = "\x93NUMPY\x01\x00\xf6\x0f{'descr': [('bfloat16', '|V2')], "
                               "'fortran_order': False, 'shape': (2, 3), }";
    char content[4096 + 12];
    memset(content, ' ', sizeof content);
    memcpy(content, head, sizeof head - 1);
    content[4095] = '\n';
    pattern_fill(content + 4096, 9, 0, 12);
    tap_ok(file_holds(tap_write("first.npy", content, sizeof content), STL_BFLOAT16, 9, 2, false),
           "a bfloat16 table of the first release loads");
}

static size_t entries_in(const char *folder)
{
    size_t count = 0;
    DIR *listing = opendir(folder);
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count - 2;
}

/* A limit on the file size stands in for a full disk; its signal, unless ignored, for a crash. */
static int save_under_limit(const char *path, void (*on_signal)(int))
{
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        stl_table *table;
        signal(SIGXFSZ, on_signal);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, 10000});
        if (create(&table, (stl_table_options){.device = STL_DEVICE_CPU}, 5000, 3) < 0)
            _exit(2);
        _exit(stl_table_save(table, path, &err) < 0 && err.kind == STL_ERROR_IO &&
                      strstr(err.message, "table.npy")
                  ? 0
                  : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static void test_atomic_save(void)
{
    const char *folder = tap_path("atomic"), *path = tap_path("atomic/table.npy");
    const char *link = tap_path("link.npy");
    TAP_MUST(mkdir(folder, 0755), NULL);
    stl_table *table = table_of_pattern(STL_FLOAT32, 1, 5000, false);
    TAP_MUST(stl_table_save(table, path, &err), &err);
    tap_ok(save_under_limit(path, SIG_IGN) == 0 && entries_in(folder) == 1 &&
               file_holds(path, STL_FLOAT32, 1, 5000, false),
           "a full disk is an error, and leaves only the earlier file, whole");
    int status = save_under_limit(path, SIG_DFL);
    tap_ok(WIFSIGNALED(status) && file_holds(path, STL_FLOAT32, 1, 5000, false),
           "a crash leaves the earlier file whole");

    struct stat of_link, of_file;
    TAP_MUST(symlink(path, link) | chmod(path, 0640), NULL);
    stl_table_destroy(table);
    table = table_of_pattern(STL_FLOAT32, 2, 7, false);
    TAP_MUST(stl_table_save(table, link, &err), &err);
    TAP_MUST(lstat(link, &of_link) | stat(path, &of_file), NULL);
    tap_ok(S_ISLNK(of_link.st_mode) && (of_file.st_mode & 0777) == 0640 &&
               file_holds(path, STL_FLOAT32, 2, 7, false),
           "saving keeps a symbolic link and the file's mode");
    const char *dangling = tap_path("dangling.npy");
    TAP_MUST(symlink("onward.npy", dangling) | symlink("atomic/new.npy", tap_path("onward.npy")),
             NULL);
    TAP_MUST(stl_table_save(table, dangling, &err), &err);
    tap_ok(access(tap_path("atomic/new.npy"), F_OK) == 0 &&
               file_holds(dangling, STL_FLOAT32, 2, 7, false),
           "links are followed to a file that is not there yet");
    if (chown(path, 1234, 4321) == 0) {
        TAP_MUST(stl_table_save(table, path, &err), &err);
        TAP_MUST(stat(path, &of_file), NULL);
        tap_ok(of_file.st_uid == 1234 && of_file.st_gid == 4321, "the file keeps its owners");
    } else {
        tap_skip("root", "a file cannot be given away");
    }
    char handle[64];
    const int unnamed = open(dangling, O_RDONLY);
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", unnamed);
    TAP_MUST(unnamed | unlink(tap_path("atomic/new.npy")), NULL);
    tap_fails(stl_table_save(table, handle, &err), &err, STL_ERROR_IO, "cannot save",
              "a file without a name");
    close(unnamed);
    TAP_MUST(symlink("loop.npy", tap_path("loop.npy")), NULL);
    tap_fails(stl_table_save(table, tap_path("loop.npy"), &err), &err, STL_ERROR_IO,
              "loop.npy|symbolic links", "a link to itself");
    tap_fails(stl_table_save(table, tap_path("no\n/x.npy"), &err), &err, STL_ERROR_IO,
              "no\\n/x.npy|No such file", "a missing folder");
    tap_fails(stl_table_save(table, folder, &err), &err, STL_ERROR_IO, "no regular file",
              "a folder");
    stl_table_destroy(table);
}

static void test_refusals(void)
{
    stl_table *table;
    tap_fails(create(&table, (stl_table_options){0}, UINT64_C(1) << 40, 128), &err,
              STL_ERROR_MEMORY, "512.0 TiB|spared", "a table larger than memory");
    tap_fails(create(&table, (stl_table_options){0}, UINT64_C(1) << 62, 128), &err,
              STL_ERROR_MEMORY, "too large", "a table larger than 64 bits");
    tap_fails(
        create(&table, (stl_table_options){.init = STL_INIT_UNIFORM, .parameters = {2, 1}}, 1, 1),
        &err, STL_ERROR_VALUE, "from 2 to 1", "bounds in the wrong order");
    tap_fails(create(&table, (stl_table_options){.init = STL_INIT_NORMAL, .dtype = STL_INT8}, 1, 1),
              &err, STL_ERROR_VALUE, "int8", "random integers");
    tap_fails(create(&table, (stl_table_options){.device = STL_DEVICE_CPU, .on_device = 1}, 1, 1),
              &err, STL_ERROR_VALUE, "CPU", "rows on the GPU without one");
}

int main(void)
{
    test_atomic_save();
    gpu_open();
    test_random_values(STL_INIT_UNIFORM, 2, 1 / 3.0, 1.8);
    test_random_values(STL_INIT_NORMAL, 1, 9, 3);
    test_round_trips();
    test_first_format();
    test_refusals();
    return tap_done();
}
