#include "verify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference.h"

#define QUICK_EPOCH_SECONDS 15.0
#define FETCH_BYTES (4 * MIB)

/* A loader, and where its rows go: into a tally, or one by one against the reference. */
struct pass {
    struct bench *bench;
    stl_loader *loader;
    bool on_gpu;
    uint64_t fetch_rows; /* copied from the GPU at once */
    int64_t *fetched;    /* their ids, then the rows */
    size_t fetched_bytes;
    struct tally *tally;
    struct reference *reference;
    double deadline;
    uint64_t rows;
};

static int pass_open(struct pass *pass, struct bench *bench, stl_loader_options options)
{
    uint64_t row_and_id = bench->dataset.row_bytes + sizeof(int64_t);
    *pass = (struct pass){.bench = bench,
                          .on_gpu = bench->gpu && options.device != STL_DEVICE_CPU,
                          .fetch_rows = MAX(FETCH_BYTES / row_and_id, 1),
                          .deadline = INFINITY};
    if (pass->on_gpu) {
        pass->fetched_bytes = pass->fetch_rows * row_and_id;
        pass->fetched = buffer_allocate(pass->fetched_bytes);
        if (!pass->fetched)
            return -1;
    }
    options.with_index = 1;
    return bench_cool(bench) < 0 ? -1 : bench_create_loader(bench, &options, &pass->loader);
}

static void pass_close(struct pass *pass)
{
    if (pass->loader)
        stl_loader_destroy(pass->loader);
    buffer_free(pass->fetched, pass->fetched_bytes);
}

static bool time_is_up(const struct pass *pass)
{
    return pass->reference && pass->rows && now() >= pass->deadline;
}

static int check_row(struct pass *pass, int64_t given_id, const uint8_t *row)
{
    const struct dataset *dataset = &pass->bench->dataset;
    uint64_t id = (uint64_t)given_id, expected;
    if (id >= dataset->rows)
        return FAIL("verification failed: the loader gave row id %" PRId64 ", of %" PRIu64 " rows",
                    given_id, dataset->rows);
    uint64_t hash = hash_row(id, row, dataset->row_bytes);
    pass->rows++;
    if (pass->tally) {
        tally_add(pass->tally, id, hash);
        return 0;
    }
    if (reference_hash(pass->reference, id, &expected) < 0)
        return -1;
    return hash == expected ? 0 : FAIL("verification failed: wrong bytes in row %" PRIu64, id);
}

/* The copies wait only as a trainer's kernels would: on the stream that the batch was given. */
static int check_batch(struct pass *pass, const stl_batch *batch)
{
    struct gpu *gpu = pass->bench->gpu;
    uint64_t row_bytes = pass->bench->dataset.row_bytes, total = stl_batch_rows(batch);
    for (uint64_t first = 0; first < total && !time_is_up(pass); first += pass->fetch_rows) {
        uint64_t count = MIN(pass->fetch_rows, total - first);
        const int64_t *ids = stl_batch_ids(batch) + first;
        const uint8_t *rows = (const uint8_t *)stl_batch_data(batch, 0) + first * row_bytes;
        if (pass->on_gpu) {
            uint8_t *copy = (uint8_t *)(pass->fetched + pass->fetch_rows);
            if (gpu_fetch(gpu, copy, rows, count * row_bytes) < 0 ||
                gpu_fetch(gpu, pass->fetched, ids, count * sizeof *ids) < 0)
                return -1;
            ids = pass->fetched;
            rows = copy;
        }
        for (uint64_t i = 0; i < count && !time_is_up(pass); i++)
            if (check_row(pass, ids[i], rows + i * row_bytes) < 0)
                return -1;
    }
    return 0;
}

static int check_epoch(struct pass *pass)
{
    pass->rows = 0;
    while (!time_is_up(pass)) {
        stl_batch *batch;
        progress("verifying", (double)pass->rows / (double)pass->bench->dataset.rows);
        int rc = bench_next(pass->bench, pass->loader, &batch);
        if (rc <= 0)
            return rc;
        rc = check_batch(pass, batch);
        bench_release(pass->bench, &batch);
        if (rc < 0)
            return -1;
    }
    return 0;
}

static int compare(const struct tally *got, const struct tally *expected, uint64_t rows)
{
    for (uint64_t range = 0; range < TALLY_RANGES; range++) {
        const char *fault;
        if (got->ranges[range].ids != expected->ranges[range].ids)
            fault = "a missing or repeated id";
        else if (got->ranges[range].hashes != expected->ranges[range].hashes)
            fault = "wrong bytes";
        else
            continue;
        uint64_t first = range * got->range_rows, last = MIN(first + got->range_rows, rows) - 1;
        if (first == last)
            return FAIL("verification failed: %s in row %" PRIu64, fault, first);
        return FAIL("verification failed: %s in rows %" PRIu64 " to %" PRIu64, fault, first, last);
    }
    return 0;
}

/* Rows that were inflated or transposed lie in no file to be read again. The next best reference is
 * the loader's simplest path, in order on the CPU, which checks the shuffle and the device. */
static int tally_in_order(struct bench *bench, struct tally *tally)
{
    const stl_loader_options *given = &bench->options->loader;
    struct pass pass;
    int rc = pass_open(&pass, bench,
                       (stl_loader_options){.size = sizeof *given,
                                            .batch_size = given->batch_size,
                                            .memory = given->memory,
                                            .device = STL_DEVICE_CPU});
    pass.tally = tally;
    if (rc == 0)
        rc = check_epoch(&pass);
    pass_close(&pass);
    for (uint64_t range = 0; range < TALLY_RANGES; range++)
        tally->ranges[range].ids = 0;
    /* The ids, at least, are known without the loader. */
    for (uint64_t id = 0; id < bench->dataset.rows; id++)
        tally_add(tally, id, 0);
    return rc;
}

static int verify_epochs(struct bench *bench, uint64_t epochs, struct verified *verified)
{
    const struct dataset *dataset = &bench->dataset;
    struct tally *expected = tally_create(dataset->rows), *got = tally_create(dataset->rows);
    struct pass pass = {0};
    int rc = -1;
    if (expected && got)
        rc = dataset->plain ? reference_tally(dataset, expected) : tally_in_order(bench, expected);
    if (rc == 0)
        rc = pass_open(&pass, bench, bench->options->loader);
    pass.tally = got;
    for (; rc == 0 && verified->epochs < epochs; verified->epochs++) {
        memset(got->ranges, 0, sizeof got->ranges);
        rc = check_epoch(&pass) < 0 ? -1 : compare(got, expected, dataset->rows);
        verified->rows += pass.rows;
    }
    pass_close(&pass);
    free(expected);
    free(got);
    return rc;
}

static int verify_first_rows(struct bench *bench, struct verified *verified)
{
    struct reference reference;
    struct pass pass = {0};
    int rc = reference_open(&reference, &bench->dataset);
    if (rc == 0)
        rc = pass_open(&pass, bench, bench->options->loader);
    pass.reference = &reference;
    pass.deadline = now() + bench->options->seconds;
    if (rc == 0)
        rc = check_epoch(&pass);
    verified->rows = pass.rows;
    pass_close(&pass);
    reference_close(&reference);
    return rc;
}

int verify(struct bench *bench, double rows_per_s, struct verified *verified)
{
    uint64_t epochs = bench->options->epochs;
    bool quick = (double)bench->dataset.rows <= QUICK_EPOCH_SECONDS * rows_per_s;
    if (epochs || quick || !bench->dataset.plain)
        return verify_epochs(bench, MAX(epochs, 1), verified);
    return verify_first_rows(bench, verified);
}
