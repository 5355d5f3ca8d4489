#include "image/geometry.h"

#include <math.h>

#include "random.h"

/* torchvision's: after this many random parts that do not fit, it takes the middle one. */
#define CROP_ATTEMPTS 10

static bool resizes(const struct stl_image_step *step)
{
    return step->kind == STL_RESIZE || step->kind == STL_RANDOM_RESIZED_CROP;
}

/* Whether a step begins a new pass. `*is_begun` says that the present one has done more than flip,
 * and is kept up to date. */
static bool begins_pass(const struct stl_image_step *step, bool *is_begun)
{
    const bool begins = *is_begun && resizes(step);
    *is_begun |= step->kind != STL_RANDOM_FLIP && step->kind != STL_EXPECT_SIZE;
    return begins;
}

struct stl_passes stl_passes_of(const struct stl_image_recipe *recipe)
{
    struct stl_passes passes = {.count = 1};
    bool is_begun = false;
    for (const struct stl_image_step *step = recipe->steps;
         step < recipe->steps + recipe->step_count; step++) {
        passes.count += begins_pass(step, &is_begun);
        passes.blends[passes.count - 1] |= resizes(step) && !step->options.nearest;
    }
    return passes;
}

/* ---- Random numbers. A resumed run must draw the same ones, so they never change. ---- */

struct dice {
    uint64_t key;
    uint64_t throws;
};

static struct dice dice_for(const struct stl_image_step *step, uint64_t row_key)
{
    const uint64_t key = stl_derive(stl_derive(row_key, step->options.draw), step->kind);
    return (struct dice){stl_derive(key, step->repeat), 0};
}

static double draw_between(struct dice *dice, double low, double high)
{
    return low + (high - low) * (double)(stl_derive(dice->key, dice->throws++) >> 11) * 0x1p-53;
}

/* From 0 to `most`, which is included. */
static int32_t draw_up_to(struct dice *dice, int64_t most)
{
    return (int32_t)stl_scale(stl_derive(dice->key, dice->throws++), (uint64_t)most + 1);
}

/* The part of a picture that a random resized crop keeps. */
static struct stl_rectangle draw_part(struct dice *dice, const stl_image_options *options,
                                      uint32_t height, uint32_t width)
{
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        const double area =
            draw_between(dice, options->scale[0], options->scale[1]) * height * width;
        const double ratio =
            exp(draw_between(dice, log(options->ratio[0]), log(options->ratio[1])));
        const double rows = rint(sqrt(area / ratio)), columns = rint(sqrt(area * ratio));
        if (rows < 1 || rows > height || columns < 1 || columns > width)
            continue;
        const uint32_t top = (uint32_t)draw_up_to(dice, height - (uint32_t)rows);
        const uint32_t left = (uint32_t)draw_up_to(dice, width - (uint32_t)columns);
        return (struct stl_rectangle){top, left, (uint32_t)rows, (uint32_t)columns};
    }
    uint32_t rows = height, columns = width;
    if ((double)width / height < options->ratio[0])
        rows = (uint32_t)fmax(rint(width / options->ratio[0]), 1);
    else if ((double)width / height > options->ratio[1])
        columns = (uint32_t)fmax(rint(height * options->ratio[1]), 1);
    return (struct stl_rectangle){(height - rows) / 2, (width - columns) / 2, rows, columns};
}

/* ---- One axis of the pass that is being planned ---- */

struct axis {
    struct stl_picture_axis map;
    int32_t start; /* of the source's rectangle */
};

static struct axis whole_axis(uint64_t length)
{
    const int32_t count = (int32_t)length;
    return (struct axis){.map = {1, count, count, count, .step = 1, .end = count}};
}

static void flip(struct axis *axis)
{
    struct stl_picture_axis *map = &axis->map;
    const int32_t begin = map->begin;
    map->first += map->step * (map->count - 1);
    map->step = -map->step;
    map->begin = map->count - map->end;
    map->end = map->count - begin;
}

static int32_t limit(int32_t value, int32_t most)
{
    return value < 0 ? 0 : value < most ? value : most;
}

/* Keeps `count` pixels from `offset` on, which may reach beyond either end. */
static void crop(struct axis *axis, int32_t offset, uint64_t count)
{
    struct stl_picture_axis *map = &axis->map;
    map->first += map->step * offset;
    map->count = (int32_t)count;
    map->begin = limit(map->begin - offset, map->count);
    map->end = limit(map->end - offset, map->count);
}

/* Half of an odd margin is rounded to the even number, and half of an odd lack is rounded down. */
static void crop_middle(struct axis *axis, uint64_t count)
{
    const int32_t margin = axis->map.count - (int32_t)count;
    crop(axis, margin < 0 ? margin / 2 : (int32_t)rint(margin / 2.0), count);
}

/* For an axis that is not resized: narrows the source to the pixels that the output has. */
static void narrow(struct axis *axis)
{
    struct stl_picture_axis *map = &axis->map;
    if (map->begin >= map->end) {
        map->length = map->resized = 1;
        return;
    }
    const int32_t lowest = map->first + map->step * (map->step > 0 ? map->begin : map->end - 1);
    axis->start += lowest;
    map->first -= lowest;
    map->length = map->resized = map->end - map->begin;
}

/* For an axis that has at most been flipped: resizes `length` pixels from `offset` on. */
static void resize(struct axis *axis, uint32_t offset, uint32_t length, uint64_t count)
{
    crop(axis, (int32_t)offset, length);
    narrow(axis);
    const struct stl_picture_axis source = axis->map;
    axis->map = whole_axis(count).map;
    axis->map.stride = source.step;
    axis->map.length = source.length;
}

/* ---- Passes ---- */

struct plan {
    struct axis y;
    struct axis x;
    bool transposed;
    bool is_resized;
};

/* Orientations 5 to 8 exchange the axes. Then each flips none, one or both. */
static struct plan begin_pass(struct stl_picture_size stored, uint32_t orientation)
{
    const bool transposed = orientation > 4;
    struct plan plan = {whole_axis(transposed ? stored.width : stored.height),
                        whole_axis(transposed ? stored.height : stored.width), transposed, false};
    if ((orientation - 1) % 4 >= 2)
        flip(&plan.y);
    if (orientation % 4 >= 2)
        flip(&plan.x);
    return plan;
}

static struct stl_pass finish_pass(struct plan plan)
{
    if (!plan.is_resized) {
        narrow(&plan.y);
        narrow(&plan.x);
    }
    const struct axis *down = plan.transposed ? &plan.x : &plan.y;
    const struct axis *across = plan.transposed ? &plan.y : &plan.x;
    const struct stl_rectangle region = {(uint32_t)down->start, (uint32_t)across->start,
                                         (uint32_t)down->map.length, (uint32_t)across->map.length};
    return (struct stl_pass){region, plan.transposed, plan.y.map, plan.x.map};
}

static void crop_at_random(struct axis *axis, struct dice *dice, uint64_t before, uint64_t after,
                           uint64_t count)
{
    const int64_t margin = axis->map.count + (int64_t)(before + after) - (int64_t)count;
    crop(axis, draw_up_to(dice, margin) - (int32_t)before, count);
}

/* `size` is the picture's after the step. */
static void apply_step(struct plan *plan, const struct stl_image_step *step,
                       struct stl_picture_size size, uint64_t key)
{
    const stl_image_options *options = &step->options;
    struct dice dice = dice_for(step, key);
    if (resizes(step)) {
        struct stl_rectangle part = {0, 0, (uint32_t)plan->y.map.count,
                                     (uint32_t)plan->x.map.count};
        if (step->kind == STL_RANDOM_RESIZED_CROP)
            part = draw_part(&dice, options, part.height, part.width);
        resize(&plan->y, part.top, part.height, size.height);
        resize(&plan->x, part.left, part.width, size.width);
        plan->is_resized = true;
    } else if (step->kind == STL_CENTER_CROP) {
        crop_middle(&plan->y, size.height);
        crop_middle(&plan->x, size.width);
    } else if (step->kind == STL_RANDOM_CROP) {
        crop_at_random(&plan->y, &dice, options->padding[1], options->padding[3], size.height);
        crop_at_random(&plan->x, &dice, options->padding[0], options->padding[2], size.width);
    } else if (step->kind == STL_RANDOM_FLIP && draw_between(&dice, 0, 1) < options->probability) {
        flip(&plan->x);
    }
}

int stl_plan_passes(struct stl_pass *passes, const struct stl_image_recipe *recipe,
                    struct stl_picture_size stored, uint32_t orientation, uint64_t key,
                    stl_error *err)
{
    struct plan plan = begin_pass(stored, orientation);
    struct stl_picture_size size = {(uint64_t)plan.y.map.count, (uint64_t)plan.x.map.count};
    bool is_begun = false;
    for (const struct stl_image_step *step = recipe->steps;
         step < recipe->steps + recipe->step_count; step++) {
        if (begins_pass(step, &is_begun)) {
            *passes++ = finish_pass(plan);
            plan = begin_pass(size, 1);
        }
        const int rc = stl_image_step_size(step, &size, err);
        if (rc < 0)
            return rc;
        apply_step(&plan, step, size, key);
    }
    *passes = finish_pass(plan);
    return 0;
}

void stl_plan_zeros(struct stl_pass *passes, const struct stl_image_recipe *recipe)
{
    const uint32_t count = stl_passes_of(recipe).count;
    memset(passes, 0, count * sizeof *passes);
    passes[count - 1].y.count = (int32_t)recipe->size.height;
    passes[count - 1].x.count = (int32_t)recipe->size.width;
}

struct stl_picture_job stl_pass_job(const struct stl_pass *pass, struct stl_region_place source,
                                    uint64_t out)
{
    struct stl_picture_job job = {source.address, out, source.plane_stride, pass->y, pass->x};
    job.y.stride *= pass->transposed ? source.pixel_stride : source.row_stride;
    job.x.stride *= pass->transposed ? source.row_stride : source.pixel_stride;
    /* A flipped axis begins at the region's far end. */
    if (job.y.stride < 0)
        job.source -= (uint64_t)(job.y.stride * (job.y.length - 1));
    if (job.x.stride < 0)
        job.source -= (uint64_t)(job.x.stride * (job.x.length - 1));
    return job;
}
