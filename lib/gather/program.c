/* Compiles programs for the gather kernel, and launches it. A program says where a field's elements
 * lie in a piece of a stored row, and which steps convert them.
 *
 * On the device, a program is one blob: the struct, then the mean and std of each channel of each
 * normalisation, and then the lookup table if it has one. */
#include "gather/program.h"

#include <fenv.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"

/* A lookup table has 256 results for each channel, so it suits only few channels. */
#define MOST_LOOKUP_CHANNELS 64

/* The thread blocks that a job gets. A few keep PCIe busy, and more would only take the GPU away
 * from the model. */
#define COPY_BLOCKS 4 /* for whole vectors, in runs of LONG_RUN_BYTES or more */
#define LIGHT_BLOCKS 8
#define SMALL_PIECE_BLOCKS 16 /* for pieces below SMALL_PIECE_BYTES, which take longer to find */
#define HEAVY_BLOCKS 32
#define SMALL_PIECE_BYTES 2048
#define LONG_RUN_BYTES (64 * STL_KIB)
#define MOST_GRID_BLOCKS 64 /* further jobs go in the next launch */

/* A pattern reads an element's index as digits, one for each axis. This keeps the digits from the
 * first to the last that affect the element's channel. `*repeat` gets the number of consecutive
 * elements that have the same channel. */
static struct stl_pattern channel_digits(const struct stl_conversion *conversion, uint64_t *repeat)
{
    const struct stl_pattern *all = &conversion->channels;
    uint32_t first = 0, end = all->depth;
    for (*repeat = 1; end > 0 && !all->dims[end - 1].stride; end--)
        *repeat *= all->dims[end - 1].count;
    while (first < end && !all->dims[first].stride)
        first++;
    struct stl_pattern digits = {0};
    for (; first < end; first++)
        digits.dims[digits.depth++] = all->dims[first];
    return digits;
}

/* Turns the conversions into steps, and sets the element sizes. Each step's `channels` is still an
 * offset in the blob. Returns the blob's size so far. */
static uint64_t describe_steps(struct stl_program *program, const struct stl_program_source *source)
{
    uint64_t bytes = sizeof *program;
    stl_dtype dtype = source->dtype;
    for (uint32_t i = 0; i < source->conversion_count; i++) {
        const struct stl_conversion *conversion = &source->conversions[i];
        struct stl_step step = {.kind = (uint8_t)conversion->kind,
                                .from = (uint8_t)dtype,
                                .to = (uint8_t)conversion->dtype,
                                .scale = conversion->scale};
        if (conversion->kind == STL_STEP_NORMALIZE) {
            const struct stl_pattern digits = channel_digits(conversion, &step.repeat);
            step.period = stl_pattern_count(&digits);
            step.channels = bytes;
            bytes += step.period * sizeof(struct stl_channel);
        }
        if (conversion->kind != STL_STEP_VIEW)
            program->steps[program->step_count++] = step;
        dtype = conversion->dtype;
    }
    program->in_bytes = stl_element_bytes(source->dtype);
    program->out_bytes = stl_element_bytes(dtype);
    program->swap_bytes = stl_element_bytes(stl_component_dtype(source->dtype));
    return bytes;
}

/* Describes a piece as runs of adjacent elements. If the innermost axis has no gaps, it is the run.
 * Otherwise each element is a run of its own. */
static void describe_runs(struct stl_program *program, const struct stl_program_source *source)
{
    struct stl_pattern runs = source->within;
    program->run_elements = 1;
    if (runs.depth && runs.dims[runs.depth - 1].stride == program->in_bytes)
        program->run_elements = runs.dims[--runs.depth].count;
    program->runs = stl_pattern_count(&runs);
    program->depth = runs.depth;
    memcpy(program->dims, runs.dims, runs.depth * sizeof *runs.dims);
    program->shift = source->shift;
}

/* Whether a table of precomputed results can replace the steps. That needs one-byte elements, and
 * normalisations that all have the same few channels. Also sets the table's period and repeat. */
static bool suits_lookup(struct stl_program *program)
{
    program->lookup_repeat = program->lookup_period = 1;
    for (const struct stl_step *step = program->steps; step < program->steps + program->step_count;
         step++) {
        if (step->period <= 1)
            continue;
        if (program->lookup_period > 1 &&
            (step->period != program->lookup_period || step->repeat != program->lookup_repeat))
            return false;
        program->lookup_period = step->period;
        program->lookup_repeat = step->repeat;
    }
    return program->in_bytes == 1 && program->out_bytes <= 8 &&
           program->lookup_period <= MOST_LOOKUP_CHANNELS && program->lookup_repeat <= UINT32_MAX;
}

/* Chooses among a plain copy, a lookup table and the general steps. A copy ignores the real
 * elements, and counts in the widest unit of up to 16 bytes that divides a run. */
static void choose_method(struct stl_program *program, const struct stl_program_source *source)
{
    if (program->step_count) {
        program->method = suits_lookup(program) ? STL_METHOD_LOOKUP : STL_METHOD_STEPS;
        return;
    }
    const uint64_t run_bytes = program->run_elements * program->in_bytes;
    program->method = STL_METHOD_COPY;
    if (source->foreign_output)
        return;
    program->in_bytes = program->out_bytes = (uint32_t)stl_gcd(run_bytes, STL_VECTOR_BYTES);
    program->run_elements = run_bytes / program->in_bytes;
}

/* Whether the kernel must go element by element, because the runs are very short or the conversion
 * has no fast loop. Its speed is then not limited by PCIe, so it needs more blocks. */
static bool goes_by_element(const struct stl_program *program)
{
    if (program->run_elements * program->in_bytes < STL_VECTOR_BYTES && program->runs > 1)
        return true;
    if (program->method != STL_METHOD_STEPS)
        return false;
    const uint32_t key = STL_CAST_KEY(program->steps[0].from, program->steps[0].to);
#define IS_FAST(from, to) key == STL_CAST_KEY(from, to) ||
    return program->step_count > 1 || !(STL_FAST_CASTS(IS_FAST) false);
#undef IS_FAST
}

/* The thread blocks that keep PCIe busy with this program. A piece takes `piece_items` loads. */
static uint32_t count_blocks(const struct stl_program *program, uint64_t piece_items)
{
    if (goes_by_element(program))
        return HEAVY_BLOCKS;
    if (piece_items < SMALL_PIECE_BYTES / STL_VECTOR_BYTES)
        return SMALL_PIECE_BLOCKS;
    const bool plain = program->method == STL_METHOD_COPY && program->in_bytes == STL_VECTOR_BYTES;
    return plain && program->run_elements >= LONG_RUN_BYTES / STL_VECTOR_BYTES ? COPY_BLOCKS
                                                                               : LIGHT_BLOCKS;
}

/* Writes the mean and std of each normalisation's channels, in the order in which a row meets them.
 */
static void fill_channels(uint8_t *blob, const struct stl_program_source *source)
{
    struct stl_channel *channel = (struct stl_channel *)(blob + sizeof(struct stl_program));
    for (uint32_t i = 0; i < source->conversion_count; i++) {
        const struct stl_conversion *conversion = &source->conversions[i];
        if (conversion->kind != STL_STEP_NORMALIZE)
            continue;
        uint64_t repeat;
        const struct stl_pattern digits = channel_digits(conversion, &repeat);
        for (uint64_t k = 0; k < stl_pattern_count(&digits); k++)
            *channel++ =
                conversion->table[conversion->first_channel + stl_pattern_offset(&digits, k)];
    }
}

/* Returns the program with its offsets turned into addresses, for a blob that lies at `blob`. */
static struct stl_program with_addresses(struct stl_program program, const void *blob)
{
    for (uint32_t i = 0; i < program.step_count; i++)
        program.steps[i].channels += (uintptr_t)blob;
    program.lookup += (uintptr_t)blob;
    return program;
}

/* Works out the result of the steps for each byte value in each channel. It uses the default
 * rounding mode, whatever the caller has set, so that the results match the GPU's. */
static void fill_lookup(uint8_t *blob, const struct stl_program *program)
{
    const struct stl_program on_host = with_addresses(*program, blob);
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    for (uint64_t entry = 0; entry < program->lookup_period * 256; entry++) {
        const struct stl_bits result =
            stl_steps_apply(on_host.steps, on_host.step_count, (struct stl_bits){entry % 256, 0},
                            entry / 256 * program->lookup_repeat);
        memcpy(blob + program->lookup + entry * program->out_bytes, &result, program->out_bytes);
    }
    fesetenv(&callers);
}

/* Builds the blob on the host, and copies it to the device. */
int stl_program_compile(struct stl_compiled *compiled, const struct stl_program_source *source,
                        struct stl_device *device, void *stream, stl_error *err)
{
    struct stl_program program = {0};
    uint64_t bytes = describe_steps(&program, source);
    describe_runs(&program, source);
    choose_method(&program, source);
    if (program.method == STL_METHOD_LOOKUP) {
        program.lookup = bytes;
        bytes += program.lookup_period * 256 * program.out_bytes;
    }
    compiled->piece_items =
        program.runs * stl_div_up(program.run_elements * program.in_bytes, STL_VECTOR_BYTES);
    /* A small GPU gives up no more than a quarter of its multiprocessors. */
    compiled->blocks = (uint32_t)stl_min(count_blocks(&program, compiled->piece_items),
                                         stl_max(device->multiprocessors / 4, COPY_BLOCKS));

    uint8_t *blob = calloc(1, bytes);
    if (!blob)
        return stl_fail_memory(err);
    fill_channels(blob, source);
    if (program.method == STL_METHOD_LOOKUP)
        fill_lookup(blob, &program);
    int rc = device->ops->allocate(device, &compiled->program, bytes, err);
    if (rc == 0) {
        program = with_addresses(program, compiled->program);
        memcpy(blob, &program, sizeof program);
        rc = stl_device_copy_now(device, compiled->program, blob, bytes, stream, err);
    }
    free(blob);
    return rc;
}

int stl_program_compile_copy(struct stl_compiled *compiled, uint64_t piece_bytes,
                             struct stl_device *device, void *stream, stl_error *err)
{
    struct stl_program_source source = {.dtype = STL_UINT8};
    stl_pattern_append(&source.within, piece_bytes, 1);
    return stl_program_compile(compiled, &source, device, stream, err);
}

/* Loads from the GPU's own memory return much sooner than those that cross the link. So it takes
 * more blocks to keep as many of the slow ones in flight. If none is slow, the job takes the whole
 * GPU for a moment, which costs the model no more than a few blocks for longer would. */
struct stl_compiled stl_program_widen(struct stl_compiled compiled, const struct stl_device *device,
                                      uint64_t pieces, uint64_t pieces_on_gpu)
{
    const uint64_t whole_gpu = 2 * (uint64_t)device->multiprocessors;
    if (pieces_on_gpu == pieces)
        compiled.blocks = (uint32_t)stl_max(whole_gpu, compiled.blocks);
    else if (pieces_on_gpu)
        compiled.blocks = (uint32_t)stl_clamp(compiled.blocks * pieces / (pieces - pieces_on_gpu),
                                              compiled.blocks, whole_gpu / 2);
    return compiled;
}

/* Adds a job to the next launch, and first sends that launch off if the job does not fit in it. A
 * job gets no more blocks than it has work for. */
int stl_launcher_add(struct stl_launcher *launcher, const struct stl_compiled *compiled,
                     struct stl_gather_job job, stl_error *err)
{
    if (!job.pieces)
        return 0;
    const uint64_t useful = stl_div_up(job.pieces * compiled->piece_items, STL_GATHER_THREADS);
    const uint64_t blocks = stl_min(useful, stl_div_up(compiled->blocks, launcher->batches));
    const uint64_t most_blocks = stl_max(MOST_GRID_BLOCKS, 2 * (uint64_t)compiled->blocks);
    const uint64_t jobs = launcher->launch.job_count + 1;
    if (jobs > STL_MAX_JOBS || jobs * stl_max(launcher->blocks, blocks) > most_blocks) {
        int rc = stl_launcher_flush(launcher, err);
        if (rc < 0)
            return rc;
    }
    launcher->blocks = (uint32_t)stl_max(launcher->blocks, blocks);
    job.program = (uintptr_t)compiled->program;
    launcher->launch.jobs[launcher->launch.job_count++] = job;
    return 0;
}

int stl_launcher_flush(struct stl_launcher *launcher, stl_error *err)
{
    struct stl_device *device = launcher->device;
    int rc = 0;
    if (launcher->launch.job_count)
        rc = device->ops->launch(device, STL_KERNEL_GATHER, &launcher->launch, launcher->blocks,
                                 (uint32_t)launcher->launch.job_count, launcher->stream, err);
    launcher->launch.job_count = launcher->blocks = 0;
    return rc;
}
