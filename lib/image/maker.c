#include "image/maker.h"

#include <stdlib.h>

#include "base/error.h"
#include "image/round.h"

/* A round on a GPU takes no more of its memory, unless a single row does. */
#define MOST_ROUND_BYTES (256 * STL_MIB)

/* On the CPU, a thread takes as many dense rows at once as have this size. */
#define TASK_BYTES (128 * STL_KIB)

int stl_image_maker_init(struct stl_image_maker *maker, struct stl_device *device,
                         stl_decoder decoder, uint64_t host_bytes, stl_error *err)
{
    maker->device = device;
    /* A buffer grows by a half, and in steps. */
    maker->most_staged_bytes =
        stl_align_down(host_bytes / STL_NVJPEG_SLOTS, STL_GROWTH_STEP) / 3 * 2;
    if (device->kind == STL_DEVICE_CPU)
        return decoder == STL_DECODER_GPU
                   ? stl_fail_value(err, "decoder=\"gpu\" needs a loader on a GPU, and this one is "
                                         "on the CPU: give decoder=\"auto\"")
                   : 0;
    int rc = 0;
    for (size_t i = 0; i < STL_NVJPEG_SLOTS && rc == 0; i++)
        rc = device->ops->event_create(device, &maker->workspaces[i].finished, false, err);
    if (rc < 0 || decoder == STL_DECODER_CPU ||
        stl_nvjpeg_create(&maker->nvjpeg, &maker->nvjpeg_refusal) == 0)
        return rc;
    const bool may_use_cpu =
        decoder == STL_DECODER_AUTO && maker->nvjpeg_refusal.kind == STL_ERROR_DEVICE;
    return may_use_cpu ? 0 : stl_fail_again(err, &maker->nvjpeg_refusal);
}

void stl_image_maker_clear(struct stl_image_maker *maker)
{
    struct stl_device *device = maker->device;
    stl_thread_pool_destroy(maker->threads);
    stl_nvjpeg_destroy(maker->nvjpeg);
    for (size_t i = 0; device && i < STL_NVJPEG_SLOTS; i++) {
        const struct stl_workspace *workspace = &maker->workspaces[i];
        device->ops->free(device, workspace->block.memory);
        if (workspace->staging)
            device->ops->unpin(device, workspace->staging, workspace->staging_bytes);
        device->ops->event_destroy(device, workspace->finished);
    }
}

/* stl_scratch_reserve, for memory that no work uses after the latest round's. */
static int reserve(struct stl_image_maker *maker, struct stl_scratch *scratch, uint64_t bytes,
                   stl_error *err)
{
    const uint64_t before = scratch->bytes;
    const int rc = stl_scratch_reserve(scratch, maker->device, bytes,
                                       maker->workspaces[maker->turn].finished, err);
    maker->device_bytes += scratch->bytes - before;
    return rc;
}

int stl_image_maker_reserve_input(struct stl_image_maker *maker, struct stl_image_stage *stage,
                                  uint64_t rows, stl_error *err)
{
    return reserve(maker, &stage->input,
                   stl_min(stl_mul_capped(rows, stage->input_row_bytes), INT64_MAX), err);
}

/* Starts run(context, 0) to run(context, count - 1) on the threads. */
static int begin_tasks(struct stl_image_maker *maker, void (*run)(void *, uint64_t), void *context,
                       uint64_t count, stl_error *err)
{
    const int rc = maker->threads ? 0 : stl_thread_pool_create(&maker->threads, "stl-decode", err);
    if (rc == 0)
        stl_thread_pool_begin(maker->threads, run, context, count, NULL);
    return rc;
}

struct job {
    const struct stl_image_maker *maker;
    void (*run)(void *, uint64_t);
    void *context;
};

static void run_unless_cancelled(void *context, uint64_t number)
{
    const struct job *job = context;
    if (!job->maker->is_cancelled)
        job->run(job->context, number);
}

/* Also waits for the tasks. Once the maker is cancelled, the rest of them are left out. */
static int run_on_threads(struct stl_image_maker *maker, void (*run)(void *, uint64_t),
                          void *context, uint64_t count, stl_error *err)
{
    struct job job = {maker, run, context};
    const int rc = begin_tasks(maker, run_unless_cancelled, &job, count, err);
    if (rc < 0)
        return rc;
    stl_thread_pool_await(maker->threads);
    return maker->is_cancelled ? stl_fail(err, STL_ERROR_STATE, ECANCELED, "the loader is stopping")
                               : 0;
}

/* The round that begins with the work's row `first`. */
static struct stl_round round_from(const struct stl_image_work *work, size_t first)
{
    return (struct stl_round){.stage = work->stage,
                              .faults = work->faults,
                              .inputs = work->inputs + first,
                              .out = work->out + first * work->stage->row_bytes};
}

/* Call it while no thread adds to the faults. */
static int check_faults(const struct stl_image_faults *faults, stl_error *err)
{
    return faults->is_fatal ? stl_fail_again(err, &faults->cause) : 0;
}

/* ---- On the CPU, each thread does whole rounds ---- */

struct tasks {
    struct stl_device *device;
    struct stl_image_work work;
    size_t rows; /* in each */
};

static int run_round_on_cpu(struct stl_round *round, size_t count, struct stl_device *device,
                            stl_error *err)
{
    void *memory;
    int rc = stl_round_plan(round, count, (struct stl_round_size){UINT64_MAX, UINT64_MAX}, err);
    if (rc < 0 ||
        (rc = device->ops->allocate(device, &memory, stl_round_measure(round).bytes, err)) < 0)
        return rc;
    stl_round_place(round, memory, memory);
    for (size_t i = 0; i < count; i++)
        stl_round_decode_row(round, i);
    rc = stl_round_launch(round, device, NULL, err);
    device->ops->free(device, memory);
    return rc;
}

static void run_task(void *context, uint64_t number)
{
    const struct tasks *tasks = context;
    const size_t first = number * tasks->rows;
    struct stl_round round = round_from(&tasks->work, first);
    stl_error failure;
    /* A bad image has been noted already. */
    if (run_round_on_cpu(&round, stl_min(tasks->rows, tasks->work.count - first), tasks->device,
                         &failure) == -ENOMEM)
        stl_image_stage_note_fault(round.stage, round.faults, round.inputs, &failure);
    free(round.rows);
}

static int run_on_cpu(struct stl_image_maker *maker, struct stl_image_work work, stl_error *err)
{
    const struct stl_image_stage *stage = work.stage;
    const bool decodes = stage->image->recipe.decodes;
    const uint64_t row_bytes = stl_max(stage->input_row_bytes, stage->picture_bytes);
    struct tasks tasks = {maker->device, work, decodes ? 1 : stl_div_up(TASK_BYTES, row_bytes)};
    const uint64_t count = stl_div_up(work.count, tasks.rows);
    maker->images_by_cpu += decodes ? work.count : 0;
    const int rc = run_on_threads(maker, run_task, &tasks, count, err);
    return rc < 0 ? rc : check_faults(work.faults, err);
}

/* ---- On a GPU, the threads only decode what nvJPEG does not ---- */

static int reserve_staging(struct stl_image_maker *maker, struct stl_workspace *workspace,
                           uint64_t bytes, stl_error *err)
{
    struct stl_device *device = maker->device;
    if (bytes <= workspace->staging_bytes)
        return 0;
    bytes = stl_regrown(workspace->staging_bytes, bytes);
    if (workspace->staging)
        device->ops->unpin(device, workspace->staging, workspace->staging_bytes);
    maker->pinned_bytes -= workspace->staging_bytes;
    void *memory = NULL;
    const int rc = device->ops->pin(device, &memory, bytes, err);
    workspace->staging = rc < 0 ? NULL : memory;
    workspace->staging_bytes = rc < 0 ? 0 : bytes;
    maker->pinned_bytes += workspace->staging_bytes;
    return rc;
}

/* Waits until the next workspace is idle, and places the round in it. */
static int take_workspace(struct stl_image_maker *maker, struct stl_round *round, void *stream,
                          stl_error *err)
{
    struct stl_device *device = maker->device;
    maker->turn = (maker->turn + 1) % STL_NVJPEG_SLOTS;
    struct stl_workspace *workspace = &maker->workspaces[maker->turn];
    const struct stl_round_size size = stl_round_measure(round);
    int rc = device->ops->event_finish(device, workspace->finished, err);
    if (rc == 0)
        rc = reserve_staging(maker, workspace, size.staged_bytes, err);
    const bool is_zeroed = workspace->is_zeroed && size.bytes <= workspace->block.bytes;
    workspace->is_zeroed = false;
    if (rc < 0 || (rc = reserve(maker, &workspace->block, size.bytes, err)) < 0)
        return rc;
    stl_round_place(round, workspace->staging, workspace->block.memory);
    if (!maker->nvjpeg || is_zeroed)
        return 0;
    rc = device->ops->zero(device, workspace->block.memory, workspace->block.bytes, stream, err);
    return rc < 0 ? rc : device->ops->stream_finish(device, stream, err);
}

/* Queues what follows a round's last launch. */
static int release_workspace(struct stl_image_maker *maker, const struct stl_round *round,
                             void *stream, stl_error *err)
{
    struct stl_device *device = maker->device;
    struct stl_workspace *workspace = &maker->workspaces[maker->turn];
    const uint64_t used = stl_round_measure(round).bytes;
    int rc = maker->nvjpeg ? device->ops->zero(device, round->memory, used, stream, err) : 0;
    if (rc == 0)
        rc = device->ops->event_record(device, workspace->finished, stream, err);
    workspace->is_zeroed = rc == 0 && maker->nvjpeg;
    return rc;
}

/* Gives nvJPEG its images among some of the round's rows. */
static int decode_on_gpu(struct stl_image_maker *maker, const struct stl_round *round, size_t first,
                         size_t end, void *stream, stl_error *err)
{
    struct stl_decoding images[STL_NVJPEG_IMAGES];
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        if (round->rows[i].decoded_by == STL_BY_NVJPEG)
            images[count++] = round->rows[i].decoding;
    return count ? stl_nvjpeg_decode(maker->nvjpeg, maker->turn, images, count,
                                     round->stage->planes, stream, err)
                 : 0;
}

/* For rows among which nvJPEG has refused some: finds those by halving, and gives them to the CPU.
 * The other rows stay nvJPEG's, so that a row's pixels do not depend on its neighbours. */
static int find_refused_rows(struct stl_image_maker *maker, struct stl_round *round, size_t first,
                             size_t end, void *stream, stl_error *err)
{
    if (end - first == 1) {
        round->rows[first].decoded_by = STL_BY_CPU;
        return 0;
    }
    const size_t bounds[] = {first, first + (end - first) / 2, end};
    int rc = 0;
    for (size_t half = 0; half < 2 && rc == 0; half++) {
        if ((rc = maker->device->ops->stream_finish(maker->device, stream, err)) == 0)
            rc = decode_on_gpu(maker, round, bounds[half], bounds[half + 1], stream, err);
        if (rc == -EINVAL)
            rc = find_refused_rows(maker, round, bounds[half], bounds[half + 1], stream, err);
    }
    return rc;
}

/* Places the round, and queues the decoding of the rows that nvJPEG takes. */
static int begin_round(struct stl_image_maker *maker, struct stl_round *round, void *stream,
                       stl_error *err)
{
    int rc = take_workspace(maker, round, stream, err);
    if (rc < 0 || (rc = decode_on_gpu(maker, round, 0, round->count, stream, err)) != -EINVAL)
        return rc;
    rc = find_refused_rows(maker, round, 0, round->count, stream, err);
    if (rc == 0)
        rc = maker->device->ops->stream_finish(maker->device, stream, err);
    if (rc < 0 || (rc = take_workspace(maker, round, stream, err)) < 0)
        return rc;
    rc = decode_on_gpu(maker, round, 0, round->count, stream, err);
    return rc == -EINVAL ? stl_fail(err, STL_ERROR_DEVICE, EIO,
                                    "nvJPEG refuses images together that it takes in smaller "
                                    "numbers: give decoder=\"cpu\"")
                         : rc;
}

static int decode_rest_on_cpu(struct stl_image_maker *maker, struct stl_round *round,
                              stl_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < round->count; i++) {
        count += round->rows[i].decoded_by == STL_BY_CPU;
        maker->images_by_nvjpeg += round->rows[i].decoded_by == STL_BY_NVJPEG;
    }
    maker->images_by_cpu += count;
    if (!count)
        return 0;
    const int rc = run_on_threads(maker, stl_round_decode_row, round, round->count, err);
    return rc < 0 ? rc : check_faults(round->faults, err);
}

static int run_round_on_gpu(struct stl_image_maker *maker, struct stl_round *round, size_t count,
                            void *stream, stl_error *err)
{
    struct stl_device *device = maker->device;
    const struct stl_round_size limit = {maker->most_staged_bytes, MOST_ROUND_BYTES};
    round->has_nvjpeg = maker->nvjpeg != NULL;
    int rc = stl_round_plan(round, stl_min(count, STL_NVJPEG_IMAGES), limit, err);
    if (rc == 0)
        rc = begin_round(maker, round, stream, err);
    if (rc == 0)
        rc = decode_rest_on_cpu(maker, round, err);
    if (rc == 0)
        rc = stl_round_launch(round, device, stream, err);
    return rc < 0 ? rc : release_workspace(maker, round, stream, err);
}

int stl_image_maker_run(struct stl_image_maker *maker, struct stl_image_work work, void *stream,
                        stl_error *err)
{
    if (!work.count || !work.stage->row_bytes)
        return 0;
    if (maker->device->kind == STL_DEVICE_CPU)
        return run_on_cpu(maker, work, err);
    int rc = 0;
    for (size_t done = 0; done < work.count && rc == 0;) {
        struct stl_round round = round_from(&work, done);
        rc = run_round_on_gpu(maker, &round, work.count - done, stream, err);
        done += round.count;
        free(round.rows);
    }
    return rc;
}
