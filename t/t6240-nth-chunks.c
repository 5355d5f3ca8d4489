/* Fails each request in turn while arrays of chunks are made and loaded. */
#include <string.h>

#include "array/array.h"
#include "chunks/chunks.h"
#include "lib/chunked.h"
#include "lib/nth.h"

#define ROWS_IN_ALL 48
#define ROW_BYTES 6000
#define BATCH 8
#define STEPS 8 /* into the second epoch */

static stl_error err;

struct plot {
    const stl_chunk_options *chunks; /* of the rows, or else of a sparse matrix's values */
    const stl_chunk_options *columns;
    const stl_array *deflated; /* in place of those two */
    const uint8_t *expected;
    stl_loader_options options;
};

static stl_array *make_list(const stl_chunk_options *options)
{
    stl_array *array, *list;
    UNTIL_DONE(stl_array_from_chunks(&array, options, &err), &err);
    UNTIL_DONE(stl_array_reshape(&list, array, (int64_t[]){-1}, 1, &err), &err);
    stl_array_destroy(array);
    return list;
}

/* A sparse matrix has two entries in each row. */
static stl_array *make_array(const struct plot *plot)
{
    stl_array *array;
    if (plot->deflated) {
        UNTIL_DONE(stl_array_copy(&array, plot->deflated, &err), &err);
    } else if (plot->columns) {
        int64_t offsets[ROWS_IN_ALL + 1];
        for (int64_t i = 0; i <= ROWS_IN_ALL; i++)
            offsets[i] = 2 * i;
        stl_array *values = make_list(plot->chunks), *columns = make_list(plot->columns);
        UNTIL_DONE(
            stl_array_from_sparse(&array, values, columns, offsets, ROWS_IN_ALL, ROW_BYTES, &err),
            &err);
        stl_array_destroy(values);
        stl_array_destroy(columns);
    } else {
        UNTIL_DONE(stl_array_from_chunks(&array, plot->chunks, &err), &err);
    }
    return array;
}

static bool script(const void *argument)
{
    const struct plot *plot = argument;
    stl_array *array = make_array(plot);
    stl_loader *loader;
    UNTIL_DONE(stl_loader_create(&loader, &array, 1, &plot->options, &err), &err);
    bool right = true;
    for (size_t step = 0; step < STEPS; step++) {
        char state[STL_STATE_BYTES];
        stl_batch *batch;
        UNTIL_DONE(stl_loader_save_state(loader, state, sizeof state, &err), &err);
        while (nth_failed(stl_loader_next(loader, &batch, NULL, -1, &err), &err))
            UNTIL_DONE(stl_loader_load_state(loader, state, &err), &err);
        for (size_t i = 0; i < BATCH; i++)
            right =
                right && !memcmp((uint8_t *)stl_batch_data(batch, 0) + i * ROW_BYTES,
                                 plot->expected + stl_batch_ids(batch)[i] * ROW_BYTES, ROW_BYTES);
        stl_batch_release(batch, NULL);
    }
    stl_loader_destroy(loader);
    if (plot->deflated) /* so that the next run makes its marks again */
        array->shards->source->chunks->ops->clear(array->shards->source->chunks);
    stl_array_destroy(array);
    return right;
}

static void try_plot(struct plot plot, stl_shuffle shuffle, const char *name)
{
    plot.options = (stl_loader_options){.size = sizeof plot.options,
                                        .shuffle = shuffle,
                                        .batch_size = BATCH,
                                        .block_bytes = 4 * (uint64_t)ROW_BYTES,
                                        .shuffle_window = 30 * (uint64_t)ROW_BYTES,
                                        .memory = plot.deflated ? 6 << 20 : 0,
                                        .repeat = 1,
                                        .with_index = 1,
                                        .io = STL_IO_PREAD,
                                        .device = STL_DEVICE_CPU};
    tap_ok(script(&plot), "%s: without a fault", name);
    nth_try(script, &plot, name);
}

static void try_dense(struct chunked chunked, stl_shuffle shuffle, const char *name)
{
    chunked.name = "dense";
    chunked.descr = "|u1";
    chunked.item_bytes = 1;
    memcpy(chunked.shape, (uint64_t[]){ROWS_IN_ALL, 2, ROW_BYTES / 2}, sizeof chunked.shape);
    chunked_write(&chunked, noise());
    try_plot((struct plot){&chunked.options, .expected = noise()}, shuffle, name);
    chunked_clear(&chunked);
}

static void try_codecs(uint32_t first, uint32_t last)
{
    struct chunked chunked = {.chunk_shape = {24, 2, ROW_BYTES / 2}};
    for (uint32_t codec = first; codec <= last; codec++)
        if (codec_works(codec))
            chunked.codecs[chunked.codec_count++] = codec;
    try_dense(chunked, STL_SHUFFLE_NONE, "large chunks, with five codecs");
}

static void try_sparse(void)
{
    static uint8_t dense[ROWS_IN_ALL][ROW_BYTES];
    int32_t places[2 * ROWS_IN_ALL];
    for (int32_t i = 0; i < 2 * ROWS_IN_ALL; i++)
        dense[i / 2][places[i] = i * 61] = noise()[i];
    struct chunked values = {
        "values", "|u1", 1, {2 * (uint64_t)ROWS_IN_ALL, 1, 1}, .chunk_shape = {40, 1, 1}};
    struct chunked columns = {
        "columns", "<i4", 4, {2 * (uint64_t)ROWS_IN_ALL, 1, 1}, .chunk_shape = {50, 1, 1}};
    chunked_write(&values, noise());
    chunked_write(&columns, (uint8_t *)places);
    try_plot((struct plot){&values.options, &columns.options, .expected = *dense}, STL_SHUFFLE_FULL,
             "a sparse matrix");
    chunked_clear(&values);
    chunked_clear(&columns);
}

static void try_deflated(void)
{
    static uint8_t rows[1100][ROW_BYTES];
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        memcpy(rows[i], noise() + i, 8);
    struct bytes content = {0};
    put_npy(&content, "'|u1'", "(1100, 6000)", false, rows, sizeof rows);
    stl_array *array = must_open(save_gzipped("deflated.bin", &content), NULL);
    try_plot((struct plot){.deflated = array, .expected = *rows}, STL_SHUFFLE_NONE,
             "a gzip file that does not fit");
    stl_array_destroy(array);
}

int main(void)
{
    nth_open();
    try_dense(
        (struct chunked){.chunk_shape = {5, 2, ROW_BYTES / 2}, .uneven = true, .file_count = 2},
        STL_SHUFFLE_BLOCK, "uneven chunks, by blocks");
    try_dense((struct chunked){.chunk_shape = {16, 1, ROW_BYTES / 2}, .home = IN_OWN_FILES},
              STL_SHUFFLE_FULL, "a file for each chunk");
    try_dense((struct chunked){.chunk_shape = {6, 2, ROW_BYTES / 2}, .home = FROM_FUNCTION},
              STL_SHUFFLE_NONE, "a function");
    try_codecs(STL_CODEC_ZLIB, STL_CODEC_LZ4_FRAME);
    try_codecs(STL_CODEC_LZ4_BLOCK, STL_CODEC_CRC32C);
    try_sparse();
    try_deflated();
    return tap_done();
}
