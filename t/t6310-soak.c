/* Long runs end with what they held after their warm-up. STL_SOAK_BATCHES is the length of each. */
#include <inttypes.h>
#include <stdlib.h>

#include "lib/scarce.h"
#include "lib/usage.h"
#include "lib/watch.h"
#include "lib/ways.h"

#define DEFAULT_BATCHES 2500
#define WARM_UP_BATCHES 1100 /* two epochs, and twice round the loader's ring of parts */
#define MOVES 1000
#define ROWS 4 /* in a batch */

static struct dataset dataset = WAYS_DATASET;
static stl_error err;

enum { THREADS, DESCRIPTORS, BLOCKS, HEAP, MAPPED, RESIDENT, IN_DRIVER, MEASURES };

static const struct {
    const char *name;
    long allowance; /* for what is on its way at the moment, and for pools that are not yet full */
} measures[MEASURES] = {{"threads", 0},
                        {"descriptors", 0},
                        {"heap blocks", 600},
                        {"heap bytes", 256 << 10},
                        {"mapped bytes", 512 << 10},
                        {"resident bytes", 2 << 20},
                        {"objects in the driver", 600}};

struct holdings {
    long of[MEASURES];
};

static struct holdings holdings(void)
{
    return (struct holdings){{usage_threads(), usage_descriptors(), scarce.blocks,
                              scarce.heap_bytes, scarce.mapped_bytes,
                              SANITIZED ? 0 : usage_resident_bytes(),
                              gpu.fake ? gpu.fake->live : 0}};
}

static bool is_flat(struct holdings warm)
{
    const struct holdings now = holdings();
    bool flat = true;
    for (size_t i = 0; i < MEASURES; i++) {
        if (now.of[i] != warm.of[i])
            tap_note("%s: from %ld to %ld", measures[i].name, warm.of[i], now.of[i]);
        flat = flat && now.of[i] <= warm.of[i] + measures[i].allowance;
    }
    return flat;
}

static bool takes(stl_loader *loader, stl_device_kind device, uint64_t batches)
{
    bool right = true;
    while (batches && right) {
        stl_batch *batch;
        if (batches % 4096 == 0)
            watch("a soak on %s, %" PRIu64 " batches before its end", device_name(device), batches);
        const int rc = stl_loader_next(loader, &batch, NULL, -1, &err);
        TAP_MUST(rc, &err);
        right = rc ? batch_is_right(batch, device, &dataset, NULL)
                   : !stl_loader_begin_epoch(loader, &err);
        batches -= (uint64_t)rc;
    }
    return right;
}

static bool takes_and_moves(stl_loader *loader, stl_device_kind device, uint64_t times)
{
    bool right = true;
    for (uint64_t i = 0; i < times && right; i++)
        right = takes(loader, device, 1) && !(i % 2 ? stl_loader_begin_epoch(loader, &err)
                                                    : stl_loader_set_epoch(loader, i % 7, &err));
    /* A thread takes its name, and opens its files, only once it runs. */
    return right && takes(loader, device, WARM_UP_BATCHES / 2);
}

static void soak_loader(enum way way, stl_io io, stl_device_kind device, uint64_t batches)
{
    stl_loader_options options = way_options(way, io, device);
    options.batch_size = ROWS;
    stl_loader *loader = loader_over(dataset.array, options);
    watch("a soak on %s, %s", device_name(device), way_names[way]);
    bool right = takes(loader, device, WARM_UP_BATCHES);
    const struct holdings warm = holdings();
    right = right && takes(loader, device, batches);
    tap_ok(is_flat(warm) && right, "%s, %s, %s: nothing grows in %" PRIu64 " batches",
           device_name(device), stl_io_name(options.io), way_names[way], batches);
    const uint64_t moves = way == WAY_BLOCKS || batches > DEFAULT_BATCHES ? MOVES : MOVES / 20;
    right = takes_and_moves(loader, device, moves);
    tap_ok(is_flat(warm) && right, "%s, %s, %s: nor in %" PRIu64 " moves after a batch",
           device_name(device), stl_io_name(options.io), way_names[way], moves);
    stl_loader_destroy(loader);
}

/* Writes rows back as they are fetched, so that they stay the dataset's. */
static bool fetches(stl_table *table, stl_device_kind device, uint64_t calls)
{
    bool right = true;
    for (uint64_t random = calls; calls && right; calls--) {
        int64_t ids[2 * ROWS];
        const stl_buffer wanted = {sizeof wanted, STL_INT64, ids, 1 + calls % (2UL * ROWS), 0};
        for (size_t i = 0; i < wanted.count; i++)
            ids[i] = (int64_t)random_below(&random, WAYS_ROWS);
        if (calls % 4096 == 0)
            watch("a table's soak, %" PRIu64 " calls before its end", calls);
        stl_batch *batch;
        TAP_MUST(stl_table_fetch(table, &wanted, 0, &batch, NULL, &err), &err);
        const stl_buffer rows = {sizeof rows, STL_UINT8, stl_batch_data(batch, 0),
                                 wanted.count * WAYS_ROW_BYTES, device == STL_DEVICE_CUDA};
        TAP_MUST(stl_table_scatter(table, &wanted, &rows, NULL, &err), &err);
        void *copy = device_read(device, rows.data, rows.count);
        stl_batch_release(batch, NULL);
        right = dataset_matches(&dataset, copy, ids, wanted.count);
        free(copy);
    }
    return right;
}

static void soak_table(stl_device_kind device, uint64_t calls)
{
    const stl_table_options options = {.size = sizeof options, .device = device};
    stl_table *table;
    TAP_MUST(stl_table_from_array(&table, dataset.array, &options, &err), &err);
    bool right = fetches(table, device, 100);
    const struct holdings warm = holdings();
    right = right && fetches(table, device, calls);
    tap_ok(is_flat(warm) && right, "%s: nothing grows in %" PRIu64 " fetches and scatters",
           device_name(device), calls);
    stl_table_destroy(table);
}

int main(void)
{
    static const stl_io paths[WAYS] = {STL_IO_BUFFERED, STL_IO_DIRECT, STL_IO_BUFFERED,
                                       STL_IO_PREAD, STL_IO_RESIDENT};
    const uint64_t batches = setting("STL_SOAK_BATCHES", DEFAULT_BATCHES);
    gpu_open();
    if (gpu.fake)
        gpu.fake->kernel_delay_us = 0;
    dataset_write(&dataset);
    FOR_EACH_DEVICE (device) {
        FOR_EACH_WAY(way)
        soak_loader(way, io_works(paths[way]) ? paths[way] : STL_IO_PREAD, device, batches);
        soak_table(device, batches);
    }
    dataset_remove(&dataset);
    return tap_done();
}
