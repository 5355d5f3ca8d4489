/* Fails each allocation, thread start and read in turn, while remote files are opened and read,
 * with and without a cache on disk. The rows must come out right, and nothing may leak. */
#include <string.h>

#include "lib/dataset.h"
#include "lib/nth.h"
#include "lib/web.h"

#define ROWS 12
#define WIDTH 1000

static struct dataset dataset = {.rows = ROWS, .row_bytes = WIDTH, .shards = 2};
static uint8_t expected[ROWS][WIDTH];
static stl_error err;

/* Opens one shard through S3's signing, and the other by its URL. */
static stl_array *open_shards(const char *cache_dir)
{
    const stl_credentials keys = {sizeof keys, 0, "id", "secret", NULL};
    const stl_remote_options settings = {
        .size = sizeof settings, .credentials = &keys, .cache_dir = cache_dir, .connections = 2};
    stl_open_options raw = {
        .size = sizeof raw, .dtype = STL_UINT8, .row_shape = &dataset.row_bytes, .row_rank = 1};
    struct web_url addresses[] = {{"s3://bucket/"}, web_url_of(dataset.paths[1])};
    strncat(addresses[0].text, basename(dataset.paths[0]), 100);
    const char *paths[] = {addresses[0].text, addresses[1].text};
    stl_array *array;
    UNTIL_DONE(stl_remote_create(&raw.remote, &settings, &err), &err);
    UNTIL_DONE(stl_array_open_shards(&array, paths, 2, &raw, &err), &err);
    stl_remote_destroy(raw.remote);
    return array;
}

static bool script(const void *cache_dir)
{
    const stl_loader_options options = {
        .size = sizeof options, .batch_size = ROWS, .device = STL_DEVICE_CPU};
    stl_array *array = open_shards(cache_dir);
    stl_loader *loader;
    stl_batch *batch;
    UNTIL_DONE(stl_loader_create(&loader, &array, 1, &options, &err), &err);
    while (nth_failed(stl_loader_next(loader, &batch, NULL, -1, &err), &err))
        UNTIL_DONE(stl_loader_set_epoch(loader, 0, &err), &err);
    const bool right = !memcmp(stl_batch_data(batch, 0), expected, sizeof expected);
    stl_batch_release(batch, NULL);
    stl_loader_destroy(loader);
    stl_array_destroy(array);
    return right;
}

int main(void)
{
    if (!web_start(0))
        return tap_done();
    nth_open();
    nth_ignores_connections = true;
    dataset_write(&dataset);
    pattern_fill(expected, dataset.seed, 0, sizeof expected);
    nth_try(script, NULL, "remote files");
    nth_try(script, tap_path("cache"), "remote files with a cache");
    dataset_remove(&dataset);
    return tap_done();
}
