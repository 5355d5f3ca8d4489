#include "loader/resources.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "storage/tasks.h"

/* Lists a source, and those that its chunks lie in, from `count` on. Returns the new count. With
 * NULL for the list, it only counts. */
static size_t list_source(struct stl_source *source, struct stl_source **list, size_t count)
{
    if (list)
        list[count] = source;
    count++;
    for (size_t i = 0; source->chunks && i < source->chunks->file_count; i++)
        count = list_source(source->chunks->files[i], list, count);
    return count;
}

static size_t list_sources(const struct stl_config *config, struct stl_source **list)
{
    size_t count = 0;
    for (size_t i = 0; i < config->track_count; i++) {
        const stl_array *array = config->tracks[i].array;
        for (size_t k = 0; k < array->shard_count; k++)
            count = list_source(array->shards[k].source, list, count);
    }
    return count;
}

/* Has the loader decode files chunk by chunk: those that must be, or `all` that can be. Returns
 * whether that changed any. */
static bool use_chunks(const struct stl_files *files, bool all)
{
    bool changed = false;
    for (struct stl_file *file = files->all; file < files->all + files->count; file++) {
        const struct stl_chunks *chunks =
            all || stl_source_is_chunked(file->source) ? file->source->chunks : NULL;
        changed = changed || chunks != file->chunks;
        file->chunks = chunks;
        file->alignment = chunks ? chunks->alignment : file->alignment;
    }
    return changed;
}

int stl_resources_init(struct stl_resources *resources, struct stl_config *config, stl_error *err)
{
    const size_t count = list_sources(config, NULL);
    struct stl_source **sources = calloc(count + 1, sizeof(struct stl_source *));
    resources->budget.shares = calloc(config->track_count + 1, sizeof *resources->budget.shares);
    if (!sources || !resources->budget.shares) {
        free(sources);
        return stl_fail_memory(err);
    }
    int rc = stl_files_init(&resources->files, sources, list_sources(config, sources), err);
    free(sources);
    if (rc == 0)
        use_chunks(&resources->files, false);
    return rc;
}

void stl_resources_clear(struct stl_resources *resources)
{
    stl_files_clear(&resources->files);
    free(resources->budget.shares);
}

static int divide_budget(struct stl_resources *resources, struct stl_config *config,
                         const struct stl_sampler *sampler, bool on_cpu, stl_error *err)
{
    for (size_t i = 0; i < config->track_count; i++)
        stl_track_bind(&config->tracks[i], &resources->files);
    resources->shared.device = resources->device;
    const struct stl_demand demand = {
        .config = config,
        .schedule = sampler->schedule,
        .files = &resources->files,
        .available = config->options.memory ? 0 : stl_available_memory(""),
        .address_space = stl_available_address_space(),
        .shared = resources->device ? &resources->shared : NULL,
        .gpu_memory = resources->gpu_memory,
        .on_cpu = on_cpu,
        .cached = resources->io.cached,
    };
    /* Files that do not fit once they are decoded whole may still be read in chunks. */
    use_chunks(&resources->files, false);
    const int rc = stl_budget_divide(&resources->budget, &demand, err);
    if (rc == -EINVAL && use_chunks(&resources->files, true) &&
        stl_budget_divide(&resources->budget, &demand, NULL) == 0)
        return 0;
    return rc;
}

static int prepare_chunks(void *files, size_t index, stl_error *err)
{
    const struct stl_file *file = (struct stl_file *)files + index;
    return file->chunks ? stl_source_prepare_chunks(file->source, err) : 0;
}

/* Batches on a GPU take no host memory. While the device is undecided, a budget that would do
 * there passes. */
int stl_resources_check_budget(struct stl_resources *resources, struct stl_config *config,
                               const struct stl_sampler *sampler, stl_error *err)
{
    const stl_device_kind kind = config->options.device;
    if (kind == STL_DEVICE_AUTO && divide_budget(resources, config, sampler, false, NULL) == 0)
        return 0;
    return divide_budget(resources, config, sampler, kind != STL_DEVICE_CUDA, err);
}

/* The default is a hundredth of the GPU's memory, and less if the GPU is nearly full. */
static int choose_gpu_memory(struct stl_resources *resources, uint64_t asked, stl_error *err)
{
    struct stl_device *device = resources->device;
    if (device->kind != STL_DEVICE_CUDA || asked == STL_NO_GPU_MEMORY)
        return 0;
    struct stl_scope scope;
    uint64_t free_bytes = 0, total_bytes = 0;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    rc = device->ops->count_memory(device, &free_bytes, &total_bytes, err);
    device->ops->leave(device, &scope);
    if (rc == 0 && asked > free_bytes)
        return stl_fail(err, STL_ERROR_DEVICE, ENOMEM,
                        "`gpu_memory` is %s, but GPU %" PRIu32
                        " has only %s free, of %s: lower it, "
                        "or leave it out",
                        BYTES(asked), device->index, BYTES(free_bytes), BYTES(total_bytes));
    resources->gpu_memory = asked ? asked : stl_min(total_bytes / 100, free_bytes / 4);
    return rc;
}

/* Compiles the program that makes a dense field's filling, or copies a ragged one's offsets. */
static int compile_field_program(struct stl_resources *resources, const struct stl_config *config,
                                 size_t field, stl_error *err)
{
    const stl_array *filling = config->fields[field]->filling;
    struct stl_program_source source = {.dtype = STL_INT32};
    if (filling)
        source = (struct stl_program_source){.dtype = filling->stored_dtype,
                                             .within = filling->elements,
                                             .conversions = filling->conversions,
                                             .conversion_count = filling->conversion_count};
    if (filling && !stl_array_row_bytes(filling))
        return 0;
    return stl_program_compile(&resources->programs[stl_field_program(config, field)], &source,
                               resources->device, resources->streams[0], err);
}

static int compile_programs(struct stl_resources *resources, const struct stl_config *config,
                            stl_error *err)
{
    resources->programs = calloc(stl_program_count(config), sizeof *resources->programs);
    if (!resources->programs)
        return stl_fail_memory(err);
    int rc = 0;
    for (size_t i = 0; i < config->output_count && rc == 0; i++) {
        const struct stl_output *output = &config->outputs[i];
        const struct stl_program_source source = {
            .dtype = output->array->stored_dtype,
            .within = output->within,
            .shift = output->origin - config->tracks[output->track].low,
            .conversions = output->array->conversions,
            .conversion_count = output->array->conversion_count,
        };
        rc = stl_program_compile(&resources->programs[i], &source, resources->device,
                                 resources->streams[0], err);
    }
    for (size_t i = 0; i < config->spanned_count && rc == 0; i++)
        rc = compile_field_program(resources, config, config->spanned[i].field, err);
    const struct stl_program_source ids = {.dtype = STL_INT64};
    if (rc == 0 && config->options.with_index)
        rc = stl_program_compile(&resources->programs[stl_id_program(config)], &ids,
                                 resources->device, resources->streams[0], err);
    return rc;
}

static int set_up_device(struct stl_resources *resources, const struct stl_config *config,
                         stl_error *err)
{
    struct stl_device *device = resources->device;
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < STL_STREAMS && rc == 0; i++)
        rc = device->ops->stream_create(device, &resources->streams[i], err);
    if (rc == 0)
        rc = compile_programs(resources, config, err);
    if (rc == 0 && resources->budget.sort_rows)
        rc = stl_allocate_gpu_memory(device, (void **)&resources->sort_memory,
                                     STL_STREAMS *
                                         stl_sort_stream_bytes(resources->budget.sort_rows),
                                     config->options.gpu_memory != 0, err);
    device->ops->leave(device, &scope);
    return rc;
}

static int make_batch_pool(struct stl_resources *resources, const struct stl_config *config,
                           stl_error *err)
{
    int rc = stl_batch_pool_create(&resources->pool, resources->device, config->field_count,
                                   config->options.with_index, err);
    if (rc < 0)
        return rc;
    struct stl_batch_pool *pool = resources->pool;
    for (size_t i = 0; i < config->field_count; i++) {
        const stl_array *array = stl_delivered_array(config, i);
        pool->row_bytes[i] = array->sequences ? 0 : stl_array_row_bytes(array);
    }
    pool->least_rows = stl_min(config->options.batch_size, config->rows);
    /* With some to spare for the offsets and the alignment. */
    pool->least_spanned_bytes = stl_add_capped(
        stl_mul_capped(pool->least_rows, config->row_bytes - config->fixed_row_bytes),
        config->spanned_count *
            stl_align_up(pool->least_rows * sizeof(int32_t) + 2 * STL_COLUMN_ALIGNMENT,
                         STL_COLUMN_ALIGNMENT));
    /* On the CPU, idle batches are freed at once, because they count against the budget. On a GPU
     * they are kept unless there are very many, because freeing GPU memory stalls the GPU. */
    const size_t ready = resources->budget.ready_batches;
    pool->most_idle = resources->device->kind == STL_DEVICE_CPU ? 1 : 2 * ready + 8;
    pool->most_batches = ready + STL_HELD_BATCHES;
    return 0;
}

int stl_resources_acquire(struct stl_resources *resources, struct stl_config *config,
                          const struct stl_sampler *sampler, stl_error *err)
{
    const stl_loader_options *options = &config->options;
    int rc = stl_device_open(&resources->device, options->device, options->device_number, err);
    if (rc == 0)
        rc = choose_gpu_memory(resources, options->gpu_memory, err);
    if (rc == 0)
        rc = stl_choose_io(&resources->io, &resources->files, options->io, err);
    if (rc == 0)
        rc = divide_budget(resources, config, sampler, resources->device->kind == STL_DEVICE_CPU,
                           err);
    if (rc == 0)
        rc = stl_files_load(&resources->files, err);
    if (rc == 0 && resources->budget.decoder_bytes)
        rc = stl_run_tasks(prepare_chunks, resources->files.all, resources->files.count, err);
    if (rc == 0)
        rc = set_up_device(resources, config, err);
    return rc < 0 ? rc : make_batch_pool(resources, config, err);
}

void stl_resources_free_on_device(struct stl_resources *resources, const struct stl_config *config)
{
    struct stl_device *device = resources->device;
    for (size_t i = 0; resources->programs && i < stl_program_count(config); i++)
        device->ops->free(device, resources->programs[i].program);
    device->ops->free(device, resources->sort_memory);
    for (size_t i = 0; i < STL_STREAMS; i++)
        device->ops->stream_destroy(device, resources->streams[i]);
}

void stl_resources_release(struct stl_resources *resources)
{
    stl_shared_copies_close(resources->shared.copies);
    stl_batch_pool_close(resources->pool);
    stl_device_release(resources->device);
    free(resources->programs);
    *resources = (struct stl_resources){.files = resources->files,
                                        .budget.shares = resources->budget.shares};
}
