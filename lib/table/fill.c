/* Fills a whole table: with zeros, random values, or an array's rows. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"
#include "device/host_gather.h"
#include "random.h"
#include "table/cache.h"

#define TASK_ELEMENTS (UINT64_C(1) << 19)
#define CHUNK 256
#define UPLOAD_BYTES (32 * STL_MIB)

/* Elements `first` to `first + count` of a table, to be written at `out`. */
struct fill_range {
    const stl_table_options *options;
    uint8_t *out;
    uint64_t first;
    uint64_t count;
};

/* The value of element `index`: uniform, or normal by the Box-Muller transform. It depends only on
 * the key and the index, so that any thread may compute any element. */
static double random_element(const stl_table_options *options, uint64_t key, uint64_t index)
{
    const double *parameters = options->parameters;
    const uint64_t bits = stl_derive(key, index);
    const double unit = (double)(bits >> 11) * 0x1p-53;
    if (options->init == STL_INIT_UNIFORM && parameters[0] == parameters[1])
        return parameters[0];
    if (options->init == STL_INIT_UNIFORM)
        return parameters[0] * (1 - unit) + parameters[1] * unit;
    const double angle = (double)(stl_mix(bits) >> 11) * 0x1p-53 * 2 * M_PI;
    return parameters[0] + parameters[1] * sqrt(-2 * log(1 - unit)) * cos(angle);
}

/* The index that an element would have in the larger table of which this one is a share. */
static uint64_t index_in_whole_table(const stl_table_options *options, uint64_t row_elements,
                                     uint64_t index)
{
    const uint64_t skipped_rows =
        options->init_row_step > 1 ? index / stl_max(row_elements, 1) * (options->init_row_step - 1)
                                   : 0;
    return index + (options->init_first_row + skipped_rows) * row_elements;
}

/* Fills the `task`th run of TASK_ELEMENTS elements of a struct fill_range. */
static void fill_task(void *argument, uint64_t task)
{
    const struct fill_range *range = argument;
    const stl_table_options *options = range->options;
    const size_t bytes = stl_dtype_bytes(options->dtype);
    const uint64_t first = task * TASK_ELEMENTS;
    const uint64_t end = stl_min(first + TASK_ELEMENTS, range->count);
    /* Zeros are written too, so that the memory is really taken. */
    if (options->init == STL_INIT_ZEROS) {
        memset(range->out + first * bytes, 0, (end - first) * bytes);
        return;
    }
    uint64_t row_elements;
    stl_product(options->shape + 1, options->rank - 1, &row_elements);
    const uint64_t key = stl_mix(options->seed);
    for (uint64_t at = first; at < end; at += CHUNK) {
        double values[CHUNK];
        const size_t count = stl_min(end - at, CHUNK);
        for (size_t i = 0; i < count; i++)
            values[i] = random_element(
                options, key, index_in_whole_table(options, row_elements, range->first + at + i));
        stl_host_cast(range->out + at * bytes, (const uint8_t *)values, count, STL_FLOAT64,
                      options->dtype);
    }
}

static int fill_with_threads(struct fill_range range, stl_error *err)
{
    struct stl_thread_pool *threads;
    int rc = stl_thread_pool_create(&threads, "stl-fill", err);
    if (rc < 0)
        return rc;
    stl_thread_pool_begin(threads, fill_task, &range, stl_div_up(range.count, TASK_ELEMENTS), NULL);
    stl_thread_pool_destroy(threads);
    return 0;
}

/* Copies host bytes into the table, and waits until they are there. The table is locked. */
static int write_rows(stl_table *table, uint64_t offset, const void *data, uint64_t bytes,
                      stl_error *err)
{
    if (table->on_device)
        return stl_device_copy_now(table->device, table->data + offset, data, bytes, table->stream,
                                   err);
    memcpy(table->data + offset, data, bytes);
    return 0;
}

/* Writes the values that `options` asks for. A table on the GPU gets them through a host buffer, so
 * that they are the same on every device. The table is locked. */
static int initialise(stl_table *table, const stl_table_options *options, stl_error *err)
{
    const size_t item_bytes = stl_dtype_bytes(table->dtype);
    if (!table->on_device) {
        /* Pinning for a GPU has already taken the memory, zeroed. */
        if (options->init != STL_INIT_ZEROS || table->device->kind == STL_DEVICE_CPU)
            return fill_with_threads(
                (struct fill_range){options, table->data, 0, table->bytes / item_bytes}, err);
        return 0;
    }
    uint8_t *buffer = malloc(stl_clamp(table->bytes, 1, UPLOAD_BYTES));
    int rc = buffer ? 0 : stl_fail_memory(err);
    for (uint64_t at = 0; at < table->bytes && rc == 0; at += UPLOAD_BYTES) {
        const uint64_t bytes = stl_min(table->bytes - at, UPLOAD_BYTES);
        rc = fill_with_threads(
            (struct fill_range){options, buffer, at / item_bytes, bytes / item_bytes}, err);
        if (rc == 0)
            rc = write_rows(table, at, buffer, bytes, err);
    }
    free(buffer);
    return rc;
}

static int check_init(const stl_table_options *options, stl_error *err)
{
    const double *parameters = options->parameters;
    if (options->init > STL_INIT_NORMAL)
        return stl_fail_value(err, "%" PRIu32 " is no stl_init", options->init);
    if (options->init == STL_INIT_ZEROS)
        return 0;
    if (stl_is_integer(options->dtype) || stl_is_complex(options->dtype))
        return stl_fail_value(err, "random values need a float dtype, not %s",
                              stl_dtype_name(options->dtype));
    const bool uniform = options->init == STL_INIT_UNIFORM;
    if (!isfinite(parameters[0]) || !isfinite(parameters[1]) ||
        parameters[1] < (uniform ? parameters[0] : 0))
        return stl_fail_value(err, "there are no %s %g %s %g",
                              uniform ? "uniform values from" : "normal values of mean",
                              parameters[0], uniform ? "to" : "and standard deviation",
                              parameters[1]);
    return 0;
}

/* Ends a constructor: gives the caller the table if `rc` is 0, and destroys it otherwise. */
static int return_or_destroy(stl_table **out, stl_table *table, int rc, stl_error *err)
{
    if (rc == 0 && !out)
        rc = stl_fail_value(err, "there is nowhere to return the table: `out` is NULL");
    if (rc < 0)
        stl_table_destroy(table);
    else
        *out = table;
    return rc;
}

int stl_table_create(stl_table **out, const stl_table_options *given, stl_error *err)
{
    stl_table_options options;
    stl_table *table;
    int rc = STL_READ_SIZED(stl_table_options, &options, given, err);
    if (!options.dtype)
        options.dtype = STL_FLOAT32;
    if (rc < 0 || (rc = check_init(&options, err)) < 0 ||
        (rc = stl_table_allocate(&table, &options, err)) < 0)
        return rc;
    struct stl_scope scope;
    if ((rc = stl_table_enter(table, &scope, err)) == 0)
        rc = stl_table_leave(table, &scope, initialise(table, &options, err));
    return return_or_destroy(out, table, rc, err);
}

/* Makes a view of the array as numbers of `dtype`, or of its own dtype if that is 0. A record with
 * one member that is named after a dtype counts as that dtype: it is how stl_table_save writes the
 * dtypes that NumPy lacks. */
static int view_as_numbers(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err)
{
    if (stl_array_rank(array) > 1 &&
        (stl_array_shape(array)[1] == STL_ANY_LENGTH ||
         stl_array_shape(array)[stl_array_rank(array) - 1] == STL_ANY_LENGTH))
        return stl_fail_value(err,
                              "a table's rows have one length: pad the array to a length first");
    stl_dtype stored = stl_array_dtype(array);
    const stl_dtype named = stl_dtype_from_name(stl_array_member_name(array, 0));
    if (named && stl_dtype_bytes(named) == stl_array_item_bytes(array) &&
        !stl_array_member_name(array, 1))
        stored = named;
    else if (stored == STL_VOID && dtype == STL_BFLOAT16 && stl_array_item_bytes(array) == 2)
        stored = dtype; /* as numpy.save writes it; a single opaque byte could be many types */
    if (!stl_dtype_is_loadable(stored))
        return stl_array_check_loadable(array, err);
    stl_array *numbers;
    int rc = stl_array_view(&numbers, array, stored, err);
    if (rc < 0)
        return rc;
    rc = stl_array_astype(out, numbers, dtype ? dtype : stored, err);
    stl_array_destroy(numbers);
    return rc;
}

/* Reads an array of the table's shape and dtype into it, 8 MiB at a time. The table is locked. */
static int copy_rows(stl_table *table, stl_array *array, stl_error *err)
{
    const uint64_t row_bytes = stl_array_row_bytes(array);
    /* With STL_IO_PREAD the loader never holds a second copy of the file in memory. */
    const stl_loader_options options = {.size = sizeof options,
                                        .batch_size = stl_div_up(8 * STL_MIB, row_bytes),
                                        .io = STL_IO_PREAD,
                                        .device = STL_DEVICE_CPU};
    stl_loader *loader;
    stl_batch *batch;
    int rc = stl_loader_create(&loader, &array, 1, &options, err);
    if (rc < 0)
        return rc;
    for (uint64_t at = 0; rc >= 0 && (rc = stl_loader_next(loader, &batch, NULL, -1, err)) > 0;) {
        const uint64_t bytes = stl_batch_rows(batch) * row_bytes;
        rc = write_rows(table, at, stl_batch_data(batch, 0), bytes, err);
        stl_batch_release(batch, NULL);
        at += bytes;
    }
    stl_loader_destroy(loader);
    return rc;
}

static int check_shape(const stl_table *table, const stl_array *array, stl_error *err)
{
    const uint32_t rank = stl_array_rank(array);
    if (rank == table->rank &&
        !memcmp(stl_array_shape(array), table->shape, rank * sizeof *table->shape))
        return 0;
    return stl_fail_value(err, "source has the shape %s, and the table %s",
                          SHAPE(stl_array_shape(array), rank), SHAPE(table->shape, table->rank));
}

int stl_table_copy_from_array(stl_table *table, const stl_array *array, stl_error *err)
{
    struct stl_scope scope;
    stl_array *numbers = NULL;
    int rc = array ? stl_table_enter(table, &scope, err) : stl_fail_value(err, "the array is NULL");
    if (rc < 0)
        return rc;
    if ((rc = view_as_numbers(&numbers, array, table->dtype, err)) == 0 &&
        (rc = check_shape(table, numbers, err)) == 0 &&
        (rc = stl_table_cache_write_back(table, true, err)) == 0 &&
        (rc = stl_table_report_bad_ids(table, err)) == 0 && table->bytes)
        rc = copy_rows(table, numbers, err);
    stl_array_destroy(numbers);
    return stl_table_leave(table, &scope, rc);
}

int stl_table_from_array(stl_table **out, const stl_array *array, const stl_table_options *given,
                         stl_error *err)
{
    stl_table_options options;
    stl_array *numbers = NULL;
    stl_table *table = NULL;
    int rc = STL_READ_SIZED(stl_table_options, &options, given, err);
    if (rc == 0 && (!array || options.shape || options.init))
        rc =
            stl_fail_value(err, "a table from an array needs an array, and takes no shape or init");
    if (rc < 0 || (rc = view_as_numbers(&numbers, array, options.dtype, err)) < 0)
        return rc;
    options.dtype = stl_array_dtype(numbers);
    options.shape = stl_array_shape(numbers);
    options.rank = stl_array_rank(numbers);
    rc = stl_table_allocate(&table, &options, err);
    if (rc == 0)
        rc = stl_table_copy_from_array(table, numbers, err);
    stl_array_destroy(numbers);
    return return_or_destroy(out, table, rc, err);
}
