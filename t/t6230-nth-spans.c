/* Fails each request in turn while ragged, padded and packed arrays are made and loaded. The
 * batches must be those of a run without faults, whose bytes the stress test checks. */
#include <stdio.h>
#include <string.h>

#include "lib/nth.h"
#include "lib/ways.h"

#define FIELDS 4
#define STEPS 3
#define MOST_BYTES 32768 /* of a field in a batch */

struct copy {
    uint8_t data[FIELDS][MOST_BYTES];
    int32_t offsets[5];
};

static struct dataset dataset = {.rows = 60000, .row_bytes = 1, .header = 80, .shards = 2};
static struct copy expected[STEPS], *copies; /* the second is pinned */
static stl_error err;

/* Makes a ragged, a padded and a packed field and a companion, through every kind of view. */
static void make_fields(stl_array **fields)
{
    const stl_pad_options longest = {sizeof longest, .multiple = 1};
    const stl_pad_options fixed = {sizeof fixed, .length = 300};
    int64_t offsets[] = {0, 5, 5, 700}, ids[] = {4, 0, 1, 2, 3, 9, 8, 7, 6, 5, 20, 30, 40, 50};
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, sizeof ids / sizeof *ids, 0};
    stl_array *made[10];
    UNTIL_DONE(stl_array_select(&made[0], dataset.array, 1, 0, &err), &err);
    UNTIL_DONE(stl_array_split(&made[1], made[0], 7, STL_SPLIT_AFTER, &err), &err);
    UNTIL_DONE(stl_array_ragged(&made[2], made[0], offsets, 3, &err), &err);
    UNTIL_DONE(stl_array_concatenate(&made[3], (stl_array *[]){made[2], made[1]}, 2, &err), &err);
    UNTIL_DONE(stl_array_take(&fields[0], made[3], &buffer, &err), &err);
    UNTIL_DONE(stl_array_slice_each(&made[4], fields[0], 1, -1, &err), &err);
    UNTIL_DONE(stl_array_pad(&made[5], made[4], &longest, &err), &err);
    UNTIL_DONE(stl_array_astype(&fields[1], made[5], STL_INT16, &err), &err);
    UNTIL_DONE(stl_array_pack(&made[6], made[1], &fixed, &err), &err);
    UNTIL_DONE(stl_array_take(&fields[2], made[6], &buffer, &err), &err);
    UNTIL_DONE(stl_array_companion(&fields[3], fields[2], STL_POSITIONS, &err), &err);

    /* These are only made. */
    int64_t lengths[sizeof ids / sizeof *ids];
    UNTIL_DONE(stl_array_lengths(fields[0], lengths, &err), &err);
    UNTIL_DONE(stl_array_flatten(&made[7], fields[0], &err), &err);
    UNTIL_DONE(stl_array_windows(&made[8], made[7], 16, 8, &err), &err);
    UNTIL_DONE(stl_array_slice(&made[9], made[8], 1, 1, 15, 1, &err), &err);
    for (size_t i = 0; i < sizeof made / sizeof(stl_array *); i++)
        stl_array_destroy(made[i]);
}

static void copy_bytes(void *to, const void *from, size_t bytes, stl_device_kind device)
{
    if (device == STL_DEVICE_CPU)
        memcpy(to, from, bytes);
    else
        NTH_GPU(cuMemcpyAsync(to, from, bytes, NULL));
}

static void copy_batch(struct copy *copy, stl_batch *batch, stl_array *const *fields,
                       stl_device_kind device)
{
    for (size_t i = 0; i < FIELDS; i++)
        copy_bytes(copy->data[i], stl_batch_data(batch, i),
                   stl_batch_items(batch, i) * stl_array_item_bytes(fields[i]), device);
    copy_bytes(copy->offsets, stl_batch_offsets(batch, 0), sizeof copy->offsets, device);
    if (device == STL_DEVICE_CUDA)
        NTH_GPU(cuStreamSynchronize(NULL));
}

struct plot {
    stl_loader_options options;
    stl_array **fields; /* NULL: the script makes them */
};

static bool script(const void *argument)
{
    const struct plot *plot = argument;
    stl_array *own[FIELDS] = {NULL}, **fields = plot->fields ? plot->fields : own;
    if (!plot->fields)
        make_fields(own);
    stl_loader *loader;
    UNTIL_DONE(stl_loader_create(&loader, fields, FIELDS, &plot->options, &err), &err);
    memset(copies, 0, sizeof expected);
    for (size_t step = 0; step < STEPS; step++) {
        char state[STL_STATE_BYTES];
        stl_batch *batch;
        UNTIL_DONE(stl_loader_save_state(loader, state, sizeof state, &err), &err);
        while (nth_failed(stl_loader_next(loader, &batch, NULL, -1, &err), &err))
            UNTIL_DONE(stl_loader_load_state(loader, state, &err), &err);
        copy_batch(&copies[step], batch, fields, plot->options.device);
        stl_batch_release(batch, NULL);
    }
    stl_loader_destroy(loader);
    for (size_t i = 0; i < FIELDS; i++)
        stl_array_destroy(own[i]);
    return !memcmp(copies, expected, sizeof expected);
}

static void try_way(enum way way, stl_device_kind device, stl_array **fields)
{
    struct plot plot = {way_options(way, STL_IO_PREAD, device), fields};
    plot.options.batch_size = 4;
    char name[80];
    snprintf(name, sizeof name, "%s, %s%s", device_name(device), way_names[way],
             fields ? "" : ", with the views");
    script(&plot);
    memcpy(expected, copies, sizeof expected);
    tap_ok(expected[STEPS - 1].offsets[4] > 0, "%s: without a fault", name);
    nth_try(script, &plot, name);
}

int main(void)
{
    nth_open();
    dataset_write(&dataset);
    copies = pinned_allocate(STL_DEVICE_CUDA, sizeof expected);
    stl_array *fields[FIELDS];
    make_fields(fields);
    try_way(WAY_RANDOM, STL_DEVICE_CPU, NULL);
    try_way(WAY_BLOCKS, STL_DEVICE_CUDA, fields);
    try_way(WAY_RESIDENT, STL_DEVICE_CUDA, fields);
    for (size_t i = 0; i < FIELDS; i++)
        stl_array_destroy(fields[i]);
    pinned_free(STL_DEVICE_CUDA, copies);
    dataset_remove(&dataset);
    return tap_done();
}
