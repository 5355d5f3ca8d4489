#include "image/round.h"

#include <stdlib.h>

#include "base/error.h"
#include "image/nvjpeg.h"

#define ALIGNMENT 256

/* The blocks of threads that share one row's job. */
#define MOST_BLOCKS 64
#define COLOUR_BLOCKS 16

/* ---- Planning ---- */

/* Reads an input's header if it has one, and plans its passes. */
static int plan_row(const struct stl_round *round, struct stl_round_row *row,
                    const struct stl_image_input *input, stl_error *err)
{
    const struct stl_image *image = round->stage->image;
    const stl_decode_options *options = &image->recipe.decoding;
    if (!image->recipe.decodes) {
        const uint64_t *sides = image->input->shape + image->input->rank - 2;
        return stl_plan_passes(row->passes, &image->recipe,
                               (struct stl_picture_size){sides[0], sides[1]}, 1, input->key, err);
    }
    struct stl_image_header header;
    int rc = stl_image_read_header(&header, input->data, input->bytes, err);
    if (rc == 0 && options->indices && !header.index_bits)
        rc = stl_fail_value(
            err, "it has no indices: only a PNG with a palette has, or a grey one of up to 8 bits");
    if (rc == 0)
        rc = stl_plan_passes(
            row->passes, &image->recipe, (struct stl_picture_size){header.height, header.width},
            options->apply_exif_orientation ? header.orientation : 1, input->key, err);
    if (rc < 0)
        return rc;
    row->decoding =
        (struct stl_decoding){input->data, input->bytes, header, row->passes->region, NULL, NULL};
    row->decoded_by =
        round->has_nvjpeg && header.suits_nvjpeg && options->decoder != STL_DECODER_CPU
            ? STL_BY_NVJPEG
            : STL_BY_CPU;
    return 0;
}

/* Notes a row's fault. Returns 0 if that only makes the row zeros. */
static int give_up_row(const struct stl_round *round, size_t index, const stl_error *cause)
{
    stl_plan_zeros(round->rows[index].passes, &round->stage->image->recipe);
    return stl_image_stage_note_fault(round->stage, round->faults, &round->inputs[index], cause);
}

/* The jobs of each pass follow each other, and then come those for the colours. */
static uint64_t start_of_jobs(const struct stl_round *round, uint32_t pass)
{
    return pass * round->count * sizeof(struct stl_picture_job);
}

static uint64_t job_bytes(const struct stl_round *round, size_t rows)
{
    const uint64_t row_bytes = round->stage->passes.count * sizeof(struct stl_picture_job) +
                               (round->has_nvjpeg ? sizeof(struct stl_colour_job) : 0);
    return stl_align_up(rows * row_bytes, ALIGNMENT);
}

static uint64_t nvjpeg_bytes(const struct stl_image_stage *stage, const struct stl_round_row *row)
{
    uint64_t bytes = 0;
    if (row->decoded_by == STL_BY_NVJPEG)
        stl_nvjpeg_planes(&row->decoding, stage->planes, &bytes);
    return stl_align_up(bytes, ALIGNMENT);
}

static uint64_t region_bytes(const struct stl_image_stage *stage, const struct stl_round_row *row)
{
    const struct stl_rectangle region = row->decoding.region;
    return stl_align_up((uint64_t)region.height * region.width * stage->planes, ALIGNMENT);
}

static uint64_t plane_bytes(const struct stl_image_stage *stage, const struct stl_pass *pass)
{
    return (uint64_t)pass->y.count * (uint64_t)pass->x.count * stl_dtype_bytes(stage->dtype);
}

static uint64_t output_bytes(const struct stl_image_stage *stage, const struct stl_pass *pass)
{
    return stl_align_up(stage->planes * plane_bytes(stage, pass), ALIGNMENT);
}

/* Adds what a row takes, apart from its jobs. */
static void add_row_size(struct stl_round_size *size, const struct stl_image_stage *stage,
                         const struct stl_round_row *row)
{
    size->staged_bytes += row->decoded_by == STL_BY_CPU ? region_bytes(stage, row) : 0;
    size->bytes += nvjpeg_bytes(stage, row) + region_bytes(stage, row);
    for (uint32_t pass = 0; pass + 1 < stage->passes.count; pass++)
        size->bytes += output_bytes(stage, &row->passes[pass]);
    size->bytes += stage->views.program ? stl_align_up(stage->picture_bytes, ALIGNMENT) : 0;
}

int stl_round_plan(struct stl_round *round, size_t count, struct stl_round_size limit,
                   stl_error *err)
{
    const size_t passes = round->stage->passes.count;
    round->rows = calloc(count, sizeof *round->rows + passes * sizeof(struct stl_pass));
    if (!round->rows)
        return stl_fail_memory(err);
    struct stl_round_size size = {0};
    for (; round->count < count; round->count++) {
        struct stl_round_row *row = &round->rows[round->count];
        row->passes = (struct stl_pass *)(round->rows + count) + round->count * passes;
        const uint64_t jobs = job_bytes(round, round->count + 1);
        if (round->count && size.staged_bytes + jobs > limit.staged_bytes)
            break;
        stl_error cause;
        const bool is_bad = plan_row(round, row, &round->inputs[round->count], &cause) < 0;
        if (is_bad && give_up_row(round, round->count, &cause) < 0)
            return stl_fail_again(err, &cause);
        add_row_size(&size, round->stage, row);
        /* A bad row has been counted, so it must not be planned again in the next round. */
        if (round->count && !is_bad &&
            (size.staged_bytes + jobs > limit.staged_bytes || size.bytes > limit.bytes))
            break;
    }
    return 0;
}

struct stl_round_size stl_round_measure(const struct stl_round *round)
{
    const uint64_t jobs = job_bytes(round, round->count);
    struct stl_round_size size = {jobs, jobs};
    for (size_t i = 0; i < round->count; i++)
        add_row_size(&size, round->stage, &round->rows[i]);
    return size;
}

/* Places the regions of one decoder from `offset` of `block` on, and returns where they end. */
static uint64_t place_regions(struct stl_round *round, enum stl_decoded_by decoder, uint8_t *block,
                              uint64_t offset)
{
    for (struct stl_round_row *row = round->rows; row < round->rows + round->count; row++)
        if (row->decoded_by == decoder) {
            row->decoding.pixels = block + offset;
            offset += region_bytes(round->stage, row);
        }
    return offset;
}

void stl_round_place(struct stl_round *round, uint8_t *staging, uint8_t *memory)
{
    round->staging = staging;
    round->memory = memory;
    round->staged_bytes = round->planes_end =
        place_regions(round, STL_BY_CPU, staging, job_bytes(round, round->count));
    for (struct stl_round_row *row = round->rows; row < round->rows + round->count; row++) {
        row->decoding.planes = memory + round->planes_end;
        round->planes_end += nvjpeg_bytes(round->stage, row);
    }
    round->outputs_start = place_regions(round, STL_BY_NVJPEG, memory, round->planes_end);
}

void stl_round_decode_row(void *argument, uint64_t index)
{
    const struct stl_round *round = argument;
    const struct stl_round_row *row = &round->rows[index];
    if (row->decoded_by != STL_BY_CPU)
        return;
    stl_error cause;
    const int rc = round->stage->image->recipe.decoding.indices
                       ? stl_decode_indices(&row->decoding, &cause)
                       : stl_decode_on_cpu(&row->decoding, round->stage->planes, &cause);
    if (rc < 0)
        give_up_row(round, index, &cause);
}

/* ---- Launching ---- */

/* Where a region lies in a picture whose planes follow each other. */
static struct stl_region_place place_in_picture(const struct stl_image_stage *stage,
                                                uint64_t address, uint64_t height, uint64_t width,
                                                struct stl_rectangle region)
{
    const uint64_t bytes = stl_dtype_bytes(stage->dtype);
    return (struct stl_region_place){address + (region.top * width + region.left) * bytes,
                                     (int64_t)(height * width * bytes), (int64_t)(width * bytes),
                                     (int64_t)bytes};
}

static struct stl_region_place place_of_input(const struct stl_round *round, size_t index)
{
    const struct stl_image_stage *stage = round->stage;
    const struct stl_round_row *row = &round->rows[index];
    const stl_array *input = stage->image->input;
    if (!stage->image->recipe.decodes)
        return place_in_picture(stage, (uintptr_t)round->inputs[index].data,
                                input->shape[input->rank - 2], input->shape[input->rank - 1],
                                row->passes->region);
    const uint8_t *pixels = row->decoding.pixels;
    if (row->decoded_by == STL_BY_CPU)
        pixels = round->memory + (pixels - round->staging);
    const int64_t channels = (int64_t)stage->planes;
    return (struct stl_region_place){(uintptr_t)pixels, 1, channels * row->decoding.region.width,
                                     channels};
}

/* Writes a row's job for each pass. The last writes to `picture`, and the others from `*spare` on.
 */
static void write_jobs(const struct stl_round *round, size_t index, uint64_t picture,
                       uint64_t *spare)
{
    const struct stl_image_stage *stage = round->stage;
    struct stl_picture_job *job = (struct stl_picture_job *)round->staging + index;
    const struct stl_pass *pass = round->rows[index].passes, *last = pass + stage->passes.count - 1;
    struct stl_region_place source = place_of_input(round, index);
    for (; pass < last; pass++, job += round->count) {
        *job = stl_pass_job(pass, source, *spare);
        source = place_in_picture(stage, *spare, (uint64_t)pass->y.count, (uint64_t)pass->x.count,
                                  pass[1].region);
        *spare += output_bytes(stage, pass);
    }
    *job = stl_pass_job(last, source, picture);
}

static struct stl_colour_launch write_colour_jobs(const struct stl_round *round)
{
    const uint64_t start = start_of_jobs(round, round->stage->passes.count);
    struct stl_colour_job *jobs = (struct stl_colour_job *)(round->staging + start);
    struct stl_colour_launch launch = {.jobs = (uintptr_t)round->memory + start};
    uint64_t bytes;
    for (const struct stl_round_row *row = round->rows; row < round->rows + round->count; row++)
        if (row->decoded_by == STL_BY_NVJPEG)
            jobs[launch.job_count++] =
                stl_nvjpeg_planes(&row->decoding, round->stage->planes, &bytes);
    return launch;
}

static int launch_pass(const struct stl_round *round, uint32_t number, struct stl_device *device,
                       void *stream, stl_error *err)
{
    const struct stl_image_stage *stage = round->stage;
    struct stl_picture_launch launch = {
        .jobs = (uintptr_t)round->memory + start_of_jobs(round, number),
        .job_count = round->count,
        .planes = stage->planes,
        .dtype = stage->dtype,
        .blends = stage->passes.blends[number],
        .interleaves = stage->interleaves && number + 1 == stage->passes.count};
    uint64_t pixels = 1;
    for (size_t i = 0; i < round->count; i++) {
        const struct stl_pass *pass = &round->rows[i].passes[number];
        pixels = stl_max(pixels, (uint64_t)pass->y.count * (uint64_t)pass->x.count);
    }
    const uint64_t blocks = stl_min(stl_div_up(pixels, STL_PIXELS_IN_BLOCK), MOST_BLOCKS);
    return device->ops->launch(device, STL_KERNEL_MAKE_PICTURES, &launch, (uint32_t)blocks,
                               (uint32_t)round->count, stream, err);
}

static int launch_views(const struct stl_round *round, uint64_t pictures, uint64_t stride,
                        struct stl_device *device, void *stream, stl_error *err)
{
    struct stl_launcher launcher = {.device = device, .stream = stream, .batches = 1};
    const struct stl_compiled program =
        stl_program_widen(round->stage->views, device, round->count, round->count);
    const struct stl_gather_job job = {
        .packed = pictures, .stride = stride, .out = round->out, .pieces = round->count};
    const int rc = stl_launcher_add(&launcher, &program, job, err);
    return rc < 0 ? rc : stl_launcher_flush(&launcher, err);
}

int stl_round_launch(const struct stl_round *round, struct stl_device *device, void *stream,
                     stl_error *err)
{
    const struct stl_image_stage *stage = round->stage;
    uint64_t spare = (uintptr_t)round->memory + round->outputs_start;
    uint64_t pictures = round->out, stride = stage->picture_bytes;
    if (stage->views.program) {
        pictures = spare;
        stride = stl_align_up(stride, ALIGNMENT);
        spare += round->count * stride;
    }
    for (size_t i = 0; i < round->count; i++)
        write_jobs(round, i, pictures + i * stride, &spare);
    struct stl_colour_launch colours = write_colour_jobs(round);
    int rc = round->staging == round->memory
                 ? 0
                 : device->ops->copy(device, round->memory, round->staging, round->staged_bytes,
                                     stream, err);
    if (rc == 0 && colours.job_count)
        rc = device->ops->launch(device, STL_KERNEL_CONVERT_COLOURS, &colours, COLOUR_BLOCKS,
                                 (uint32_t)colours.job_count, stream, err);
    for (uint32_t pass = 0; pass < stage->passes.count && rc == 0; pass++)
        rc = launch_pass(round, pass, device, stream, err);
    return rc < 0 || !stage->views.program
               ? rc
               : launch_views(round, pictures, stride, device, stream, err);
}
