/* Modules and launches. The CPU's code stands in for each kernel. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "device/device.h"
#include "device/host_gather.h"
#include "device/host_look_ahead.h"
#include "device/host_picture.h"
#include "device/host_spans.h"
#include "device/host_table.h"
#include "driver.h"

static void sleep_ns(uint64_t ns)
{
    const struct timespec time = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    if (ns)
        nanosleep(&time, NULL);
}

static void reach(uint64_t address, uint64_t bytes)
{
    if (bytes && !fake_can_reach(address & ~STL_ADDRESS_SWAPPED, bytes))
        fake_abort("a kernel would touch memory that is neither the GPU's nor pinned");
}

static void check_stl_gather_launch(const struct stl_gather_launch *launch)
{
    for (const struct stl_gather_job *job = launch->jobs; job < launch->jobs + launch->job_count;
         job++) {
        const struct stl_program *program = (const struct stl_program *)(uintptr_t)job->program;
        reach(job->program, sizeof *program);
        reach(job->addresses, job->addresses ? job->pieces * sizeof(uint64_t) : 0);
        const uint64_t piece_bytes = program->runs * program->run_elements * program->out_bytes;
        const uint32_t *places = (const uint32_t *)(uintptr_t)job->places;
        reach(job->places, places ? job->pieces * sizeof *places : 0);
        reach(job->out, places ? 0 : job->pieces * piece_bytes);
        for (uint64_t piece = 0; places && piece < job->pieces; piece += job->pieces / 16 + 1)
            reach(job->out + places[piece] * piece_bytes, piece_bytes);
        for (uint64_t piece = 0; piece < job->pieces; piece += job->pieces / 16 + 1)
            if (stl_piece_address(job, program, piece))
                reach(stl_piece_address(job, program, piece),
                      program->run_elements * program->in_bytes);
    }
}

static void check_stl_span_launch(const struct stl_span_launch *launch)
{
    for (const struct stl_span_job *job = launch->jobs; job < launch->jobs + launch->job_count;
         job++) {
        const struct stl_program *program = (const struct stl_program *)(uintptr_t)job->program;
        const struct stl_span_move *moves = (const struct stl_span_move *)(uintptr_t)job->moves;
        reach(job->program, sizeof *program);
        reach(job->moves, job->move_count * sizeof *moves);
        const uint64_t piece_bytes = program->runs * program->run_elements * program->out_bytes;
        for (uint64_t i = 0; i < job->move_count; i += job->move_count / 16 + 1) {
            reach(job->out + moves[i].place * piece_bytes, moves[i].pieces * piece_bytes);
            if (!job->makes)
                reach(moves[i].source + (uint64_t)program->shift,
                      (moves[i].pieces - 1) * job->stride + program->in_bytes);
        }
    }
}

static void check_stl_colour_launch(const struct stl_colour_launch *launch)
{
    const struct stl_colour_job *jobs = (const struct stl_colour_job *)(uintptr_t)launch->jobs;
    reach(launch->jobs, launch->job_count * sizeof *jobs);
    for (const struct stl_colour_job *job = jobs; job < jobs + launch->job_count; job++) {
        reach(job->planes[0], (uint64_t)(job->region.top + job->region.height) * job->luma_pitch);
        reach(job->planes[2], job->chroma ? (uint64_t)job->chroma_height * job->chroma_pitch : 0);
        reach(job->out, (uint64_t)job->region.height * job->region.width * job->channels);
    }
}

static void check_stl_picture_launch(const struct stl_picture_launch *launch)
{
    const struct stl_picture_job *jobs = (const struct stl_picture_job *)(uintptr_t)launch->jobs;
    const uint64_t bytes = stl_element_bytes(launch->dtype);
    reach(launch->jobs, launch->job_count * sizeof *jobs);
    for (const struct stl_picture_job *job = jobs; job < jobs + launch->job_count; job++) {
        reach(job->out, launch->planes * (uint32_t)job->y.count * (uint32_t)job->x.count * bytes);
        if (job->y.begin >= job->y.end || job->x.begin >= job->x.end)
            continue;
        const int64_t last = (job->y.length - 1) * job->y.stride +
                             (job->x.length - 1) * job->x.stride +
                             (int64_t)(launch->planes - 1) * job->plane_stride;
        reach(job->source, bytes);
        reach(job->source + (uint64_t)last, bytes);
    }
}

static void check_stl_look_ahead_job(const struct stl_look_ahead_job *job)
{
    const struct stl_run_table *table = &job->table;
    reach(job->listed_rows, job->listed_rows ? job->count * sizeof(uint64_t) : 0);
    reach((uintptr_t)table->runs, table->run_count * sizeof *table->runs);
    reach((uintptr_t)table->buckets,
          table->buckets ? (table->bucket_count + 1) * sizeof *table->buckets : 0);
    reach(job->addresses, job->count * sizeof(uint64_t));
    if (!job->buckets)
        return;
    reach(job->buckets, sizeof(struct stl_buckets));
    reach(job->rows, job->count * sizeof(uint64_t));
    reach(job->places, job->count * sizeof(uint32_t));
}

#include "table_checks.h"

#define DEFINE_RUN(number, name, on_host, type)                                                    \
    static void run_##name(void *argument)                                                         \
    {                                                                                              \
        sleep_ns((uint64_t)fake_controls.kernel_delay_us * 1000);                                  \
        check_##type(argument);                                                                    \
        on_host(argument);                                                                         \
    }
STL_KERNEL_LIST(DEFINE_RUN)

static void run_step(void *ns)
{
    sleep_ns(*(uint64_t *)ns);
}

static const struct kernel {
    const char *name;
    void (*run)(void *);
    size_t argument_bytes;
} kernels[] = {{"bench_step", run_step, 0},
#define ENTRY(number, name, on_host, type) {#name, run_##name, sizeof(struct type)},
               STL_KERNEL_LIST(ENTRY)};

int cuModuleLoadData(void **module, const void *image)
{
    int result = fake_refusal();
    if (!result) {
        fake_controls.live++;
        *module = (void *)image;
    }
    return result;
}

int cuModuleUnload(void *module)
{
    fake_controls.live--;
    return module ? 0 : INVALID_VALUE;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    for (size_t i = 0; module && i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(kernels[i].name, name)) {
            *function = (void *)&kernels[i];
            return fake_refusal();
        }
    return INVALID_VALUE;
}

int cuFuncGetAttribute(int *value, int attribute, void *function)
{
    *value = STL_GATHER_THREADS;
    return function && attribute == CUDA_FUNCTION_MAX_THREADS ? fake_refusal() : INVALID_VALUE;
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **arguments, void **extra)
{
    const struct kernel *kernel = function;
    if (!grid_x || !grid_y || !grid_z || !block_x || !block_y || !block_z || shared_bytes || extra)
        return INVALID_VALUE;
    fake_controls.launches++;
    if (kernel->argument_bytes)
        return fake_enqueue(stream, kernel->run, arguments[0], kernel->argument_bytes);
    /* A step takes a nanosecond for each iteration of each wave of 32 blocks. */
    const uint64_t ns = (uint64_t) * (const uint32_t *)arguments[0] * grid_x / 32;
    return fake_enqueue(stream, kernel->run, &ns, sizeof ns);
}
