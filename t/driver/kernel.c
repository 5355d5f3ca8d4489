/* Modules and launches. The CPU's code stands in for each kernel. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "device/device.h"
#include "driver.h"
#include "gather/host_gather.h"
#include "table/host_table.h"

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
        reach(job->out, job->pieces * program->runs * program->run_elements * program->out_bytes);
        for (uint64_t piece = 0; piece < job->pieces; piece += job->pieces / 16 + 1)
            reach(stl_piece_address(job, program, piece),
                  program->run_elements * program->in_bytes);
    }
}

static void check_stl_table_call(const struct stl_table_call *call)
{
    reach(call->table,
          call->table_rows * call->row_elements * stl_element_bytes(call->table_dtype));
    reach(call->places, call->places ? call->count * sizeof(uint32_t) : 0);
    reach(call->rows,
          stl_call_callers_rows(call) * call->row_elements * stl_element_bytes(call->rows_dtype));
    reach(call->ids, call->count * call->id_bytes);
    reach(call->claims, call->claims ? (call->claim_mask + 1) * sizeof(uint32_t) : 0);
}

static void check_stl_table_sort(const struct stl_table_sort *sort)
{
    check_stl_table_call(&sort->call);
    reach(sort->buckets, sizeof(struct stl_buckets));
    reach(sort->ids, sort->call.count * sizeof(uint64_t));
    reach(sort->places, sort->call.count * sizeof(uint32_t));
}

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
