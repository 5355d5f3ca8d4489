#include "base/local_ranks.h"

#include <stdlib.h>
#include <string.h>

#include "base/math.h"

/* If no launcher says, a large job is taken to have this many ranks on a host, one for each GPU. */
#define USUAL_RANKS_PER_HOST 8
#define MOST_RANKS_PER_TASK 16

/* Parses the digits at `*text`, and moves past them. Returns 0 if they are no sensible count. */
static uint64_t parse_count(const char **text)
{
    char *end;
    const uint64_t count = strtoull(*text, &end, 10);
    *text = end;
    return count <= INT32_MAX ? count : 0;
}

/* The count in an environment variable, or 0. */
static uint64_t count_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? parse_count(&text) : 0;
}

/* Returns this host's entry in one of Slurm's lists of task counts, or 0 if the variable is not
 * set. "8(x2),4" means 8 tasks on each of the first two hosts, and 4 on the third. If the host's
 * number is unknown or is not in the list, returns the largest entry. */
static uint64_t slurm_tasks_on_host(const char *variable)
{
    const uint64_t this_host = getenv("SLURM_NODEID") ? count_in("SLURM_NODEID") : UINT64_MAX;
    uint64_t largest = 0, hosts_so_far = 0;
    for (const char *list = getenv(variable); list;) {
        const uint64_t tasks = parse_count(&list);
        uint64_t hosts = 1;
        if (!strncmp(list, "(x", 2)) {
            list += 2;
            hosts = parse_count(&list);
        }
        hosts_so_far += hosts;
        if (this_host < hosts_so_far)
            return tasks;
        largest = stl_max(largest, tasks);
        list = strchr(list, ',');
        list = list ? list + 1 : NULL;
    }
    return largest;
}

/* The processes that a launcher started. A count is 0 if it is unknown. */
struct tasks {
    uint64_t on_host;
    uint64_t in_job;
};

static struct tasks find_slurm_tasks(void)
{
    const struct tasks step = {slurm_tasks_on_host("SLURM_STEP_TASKS_PER_NODE"),
                               count_in("SLURM_STEP_NUM_TASKS")};
    /* The other variables count the tasks that were allocated. A batch script that does not call
     * srun has them too, although it is only one process. */
    const char *environment = getenv("ENVIRONMENT");
    if (step.on_host || (environment && !strcmp(environment, "BATCH")))
        return step;
    const uint64_t on_host = slurm_tasks_on_host("SLURM_TASKS_PER_NODE");
    return (struct tasks){on_host ? on_host : count_in("SLURM_NTASKS_PER_NODE"),
                          count_in("SLURM_NTASKS")};
}

/* Asks MPI before Slurm, because mpirun may itself run as one Slurm task on each host. */
static struct tasks find_tasks(void)
{
    static const char *const mpi_variables[][2] = {
        {"OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"},
        {"MPI_LOCALNRANKS", "PMI_SIZE"},
        {"MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_SIZE"},
    };
    for (size_t i = 0; i < STL_COUNT_OF(mpi_variables); i++)
        if (count_in(mpi_variables[i][0]))
            return (struct tasks){count_in(mpi_variables[i][0]), count_in(mpi_variables[i][1])};
    return find_slurm_tasks();
}

uint32_t stl_count_local_ranks(uint32_t world_size)
{
    const uint64_t from_torchrun = count_in("LOCAL_WORLD_SIZE");
    if (from_torchrun)
        return (uint32_t)from_torchrun;
    const uint64_t ranks = stl_max(world_size, count_in("WORLD_SIZE"));
    const struct tasks tasks = find_tasks();
    if (!tasks.on_host)
        return (uint32_t)stl_clamp(ranks, 1, USUAL_RANKS_PER_HOST);
    /* If the job has more ranks than tasks, each task has spawned several. */
    const uint64_t ranks_per_task = tasks.in_job ? stl_div_up(ranks, tasks.in_job) : 1;
    return (uint32_t)stl_min(tasks.on_host * stl_clamp(ranks_per_task, 1, MOST_RANKS_PER_TASK),
                             UINT32_MAX);
}
