/* Gives a new table its first values: zeros, random ones, or an array's. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/random.h"
#include "base/sized.h"
#include "gather/host_gather.h"
#include "table/table.h"

#define TASK_ELEMENTS (UINT64_C(1) << 19)
#define CHUNK 256
#define STRETCH_BYTES (32 * STL_MIB)

/* Elements `first` to `first + count` of a table, to be written at `out`. */
struct stretch {
    const stl_table_options *options;
    uint8_t *out;
    uint64_t first;
    uint64_t count;
};

/* A function of the seed and the index alone, so that any thread may draw any element. */
static double draw(const stl_table_options *options, uint64_t key, uint64_t index)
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

static void fill_part(void *argument, uint64_t task)
{
    const struct stretch *whole = argument;
    const stl_table_options *options = whole->options;
    const size_t bytes = stl_dtype_bytes(options->dtype);
    const uint64_t first = task * TASK_ELEMENTS;
    const uint64_t end = stl_min(first + TASK_ELEMENTS, whole->count);
    /* Zeros are written too, so that the memory is really taken. */
    if (options->init == STL_INIT_ZEROS) {
        memset(whole->out + first * bytes, 0, (end - first) * bytes);
        return;
    }
    const uint64_t key = stl_mix(options->seed);
    for (uint64_t at = first; at < end; at += CHUNK) {
        double values[CHUNK];
        const size_t count = stl_min(end - at, CHUNK);
        for (size_t i = 0; i < count; i++)
            values[i] = draw(options, key, whole->first + at + i);
        stl_host_cast(whole->out + at * bytes, (const uint8_t *)values, count, STL_FLOAT64,
                      options->dtype);
    }
}

static int fill(struct stretch whole, stl_error *err)
{
    struct stl_crew *crew;
    int rc = stl_crew_create(&crew, "stl-fill", err);
    if (rc < 0)
        return rc;
    stl_crew_begin(crew, fill_part, &whole, stl_div_up(whole.count, TASK_ELEMENTS), NULL);
    stl_crew_destroy(crew);
    return 0;
}

static int write_rows(stl_table *table, uint64_t offset, const void *data, uint64_t bytes,
                      stl_error *err)
{
    if (!table->on_device) {
        memcpy(table->data + offset, data, bytes);
        return 0;
    }
    struct stl_scope scope;
    int rc = stl_table_enter(table, &scope, err);
    if (rc < 0)
        return rc;
    rc = stl_device_copy_now(table->device, table->data + offset, data, bytes, table->stream, err);
    return stl_table_leave(table, &scope, rc);
}

static int initialise(stl_table *table, const stl_table_options *options, stl_error *err)
{
    const size_t item_bytes = stl_dtype_bytes(table->dtype);
    if (!table->on_device) {
        /* Pinning for a GPU has already taken the memory, zeroed. */
        if (options->init != STL_INIT_ZEROS || table->device->kind == STL_DEVICE_CPU)
            return fill((struct stretch){options, table->data, 0, table->bytes / item_bytes}, err);
        return 0;
    }
    uint8_t *buffer = malloc(stl_clamp(table->bytes, 1, STRETCH_BYTES));
    int rc = buffer ? 0 : stl_fail_memory(err);
    for (uint64_t at = 0; at < table->bytes && rc == 0; at += STRETCH_BYTES) {
        const uint64_t bytes = stl_min(table->bytes - at, STRETCH_BYTES);
        rc = fill((struct stretch){options, buffer, at / item_bytes, bytes / item_bytes}, err);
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

static int hand_out(stl_table **out, stl_table *table, int rc, stl_error *err)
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
    return hand_out(out, table, initialise(table, &options, err), err);
}

/* The array as numbers of `dtype`, or of its own if that is 0. A dtype that NumPy lacks is saved as
 * a record whose one member bears its name. */
static int as_numbers(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err)
{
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

static int copy_rows(stl_table *table, stl_array *array, stl_error *err)
{
    const uint64_t row_bytes = stl_array_row_bytes(array);
    /* Forcing the path keeps the loader from holding a second copy of a file. */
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
    if (rc < 0 || (rc = as_numbers(&numbers, array, options.dtype, err)) < 0)
        return rc;
    options.dtype = stl_array_dtype(numbers);
    options.shape = stl_array_shape(numbers);
    options.rank = stl_array_rank(numbers);
    rc = stl_table_allocate(&table, &options, err);
    if (rc == 0 && table->bytes)
        rc = copy_rows(table, numbers, err);
    stl_array_destroy(numbers);
    return hand_out(out, table, rc, err);
}
