/* Most pictures are made pixel by pixel, as on the GPU. Bytes are blended in a quicker way: for
 * each row of the output, first the source's rows are blended into a line, and then its columns. */
#include "device/host_picture.h"

#include "base/math.h"
#include "base/vectorize.h"

/* The quicker way keeps its lists on the stack, so it takes no wider source or output. */
#define MOST_COLUMNS 4096

/* The three channels of a pixel, and a fourth number that is ignored. */
typedef float pixel_vector __attribute__((vector_size(4 * sizeof(float))));

/* How each column of the output is blended from the line. */
struct columns {
    int32_t first; /* the source's columns that any of them needs */
    int32_t end;
    struct {
        uint16_t first; /* counted from the `first` above */
        uint16_t count;
    } taps[MOST_COLUMNS];
    /* Of one column after another. A triangle covers at most one pixel more than its width. */
    float weights[3 * MOST_COLUMNS];
};

static void list_columns(struct columns *columns, const struct stl_picture_axis *axis)
{
    const bool ascends = axis->step > 0;
    columns->first = stl_taps_of(axis, ascends ? axis->begin : axis->end - 1).first;
    columns->end = stl_taps_of(axis, ascends ? axis->end - 1 : axis->begin).end;
    float *weights = columns->weights;
    for (int32_t x = axis->begin; x < axis->end; x++) {
        const struct stl_taps taps = stl_taps_of(axis, x);
        const int32_t count = taps.end - taps.first;
        columns->taps[x].first = (uint16_t)(taps.first - columns->first);
        columns->taps[x].count = (uint16_t)count;
        float total = 0;
        for (int32_t i = 0; i < count; i++)
            total += weights[i] = stl_tap_weight(taps, taps.first + i);
        for (int32_t i = 0; i < count; i++)
            *weights++ /= total;
    }
}

/* Blends the rows of the source that make output row `y`. The line gets `planes` planes,
 * interleaved. */
STL_LOOP void blend_rows(float *restrict line, const struct stl_picture_job *job,
                         const struct columns *columns, uint64_t source, int64_t planes, int32_t y)
{
    const struct stl_taps taps = stl_taps_of(&job->y, y);
    const int64_t width = columns->end - columns->first;
    float total = 0;
    for (int32_t row = taps.first; row < taps.end; row++)
        total += stl_tap_weight(taps, row);
    memset(line, 0, (size_t)(width * planes + 1) * sizeof *line);
    for (int32_t row = taps.first; row < taps.end; row++) {
        const uint8_t *restrict in = (const uint8_t *)(uintptr_t)source + row * job->y.stride +
                                     columns->first * job->x.stride;
        const float weight = stl_tap_weight(taps, row) / total;
        if (job->x.stride == planes)
            for (int64_t i = 0; i < width * planes; i++)
                line[i] += weight * (float)in[i];
        else
            for (int64_t x = 0; x < width; x++)
                for (int64_t plane = 0; plane < planes; plane++)
                    line[x * planes + plane] += weight * (float)in[x * job->x.stride + plane];
    }
}

/* Makes `planes` planes from `plane` on, which is either one, or three interleaved ones. */
STL_LOOP void blend_planes(const struct stl_picture_launch *launch,
                           const struct stl_picture_job *job, const struct columns *columns,
                           uint64_t plane, int64_t planes)
{
    float line[3 * MOST_COLUMNS + 1];
    const uint64_t out_step = launch->interleaves ? launch->planes : 1;
    const uint64_t out_plane = stl_output_address(launch, job, 1, 1, 0, 0) - job->out;
    const int32_t begin = job->x.begin, end = job->x.end;
    for (int32_t y = job->y.begin; y < job->y.end; y++) {
        blend_rows(line, job, columns, job->source + plane * (uint64_t)job->plane_stride, planes,
                   y);
        uint8_t *out = (uint8_t *)(uintptr_t)stl_output_address(launch, job, 1, plane, y, begin);
        const float *weight = columns->weights;
        for (int32_t x = begin; x < end; x++, out += out_step) {
            const float *in = line + columns->taps[x].first * planes;
            pixel_vector sum = {0.5F, 0.5F, 0.5F, 0.5F}; /* so that truncating rounds */
            for (uint32_t left = columns->taps[x].count; left; left--, in += planes) {
                pixel_vector value = {*in};
                if (planes > 1)
                    memcpy(&value, in, sizeof value);
                sum += value * *weight++;
            }
            for (int64_t i = 0; i < planes; i++)
                out[(uint64_t)i * out_plane] = (uint8_t)(int32_t)sum[i];
        }
    }
}

STL_LOOP void blend_bytes_loop(const struct stl_picture_launch *launch,
                               const struct stl_picture_job *job)
{
    const struct stl_picture_axis *y = &job->y, *x = &job->x;
    if (y->end - y->begin < y->count || x->end - x->begin < x->count)
        memset((void *)(uintptr_t)job->out, 0,
               launch->planes * (uint32_t)y->count * (uint32_t)x->count);
    if (y->begin >= y->end || x->begin >= x->end)
        return;
    struct columns columns;
    list_columns(&columns, x);
    if (launch->planes == 3 && job->plane_stride == 1)
        blend_planes(launch, job, &columns, 0, 3);
    else
        for (uint64_t plane = 0; plane < launch->planes; plane++)
            blend_planes(launch, job, &columns, plane, 1);
}

STL_VECTORIZED(blend_bytes, blend_bytes_loop,
               (const struct stl_picture_launch *launch, const struct stl_picture_job *job),
               (launch, job))

/* The arguments are copies, so that the compiler knows that no store changes them. */
STL_LOOP void make_pixels(struct stl_picture_launch launch, struct stl_picture_job job,
                          uint32_t dtype)
{
    for (int32_t y = 0; y < job.y.count; y++)
        for (int32_t x = 0; x < job.x.count; x++)
            stl_make_pixel(&launch, &job, dtype, y, x);
}

void stl_host_make_pictures(const struct stl_picture_launch *launch)
{
    const struct stl_picture_job *jobs = (const struct stl_picture_job *)(uintptr_t)launch->jobs;
    for (const struct stl_picture_job *job = jobs; job < jobs + launch->job_count; job++) {
        if (launch->dtype != STL_UINT8)
            make_pixels(*launch, *job, launch->dtype);
        else if (launch->blends && job->x.length <= MOST_COLUMNS && job->x.count <= MOST_COLUMNS)
            blend_bytes(launch, job);
        else
            make_pixels(*launch, *job, STL_UINT8);
    }
}

void stl_host_convert_colours(const struct stl_colour_launch *launch)
{
    const struct stl_colour_job *jobs = (const struct stl_colour_job *)(uintptr_t)launch->jobs;
    for (const struct stl_colour_job *job = jobs; job < jobs + launch->job_count; job++)
        for (uint32_t i = 0; i < job->region.height * job->region.width; i++)
            stl_convert_pixel(job, i);
}
