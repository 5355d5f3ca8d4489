#include "storage/tasks.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"
#include "storage/descriptors.h"

#define MOST_THREADS 64

/* Tasks count as slow once they have taken this long in all, and this long on average. Quick tasks
 * get no threads, because each thread reserves tens of MiB of address space for stack and heap. */
#define SLOW_TOTAL_NS 2000000
#define SLOW_TASK_NS 200000

struct task_list {
    stl_task task;
    void *context;
    size_t count;
    atomic_size_t next;

    pthread_mutex_t lock; /* guards the rest */
    size_t failed_index;  /* `count` while no task has failed */
    stl_error failure;
};

/* Runs the next task that no thread has taken. Returns false if there is none. */
static bool run_next_task(struct task_list *list)
{
    const size_t index = atomic_fetch_add(&list->next, 1);
    if (index >= list->count)
        return false;
    stl_error failure;
    if (list->task(list->context, index, &failure) >= 0)
        return true;
    atomic_store(&list->next, list->count);
    pthread_mutex_lock(&list->lock);
    if (index < list->failed_index) {
        list->failed_index = index;
        list->failure = failure;
    }
    pthread_mutex_unlock(&list->lock);
    return true;
}

static void run_remaining_tasks(void *list)
{
    while (run_next_task(list))
        continue;
}

static void run_tasks_while_quick(struct task_list *list)
{
    const uint64_t start_ns = stl_now_ns();
    while (run_next_task(list))
        if (stl_now_ns() - start_ns > stl_max(SLOW_TOTAL_NS, list->next * SLOW_TASK_NS))
            return;
}

static void run_tasks_on_threads(struct task_list *list)
{
    /* A task may hold two descriptors. The calling thread takes tasks too. */
    const size_t wanted = stl_min(stl_min(MOST_THREADS, stl_descriptor_limit() / 4),
                                  stl_sub_capped(list->count, list->next + 1));
    pthread_t threads[MOST_THREADS];
    size_t started = 0;
    /* A thread that cannot start only makes the work slower. */
    while (started < wanted &&
           stl_thread_start(&threads[started], "stl-open", run_remaining_tasks, list, NULL) == 0)
        started++;
    run_remaining_tasks(list);
    while (started)
        pthread_join(threads[--started], NULL);
}

int stl_run_tasks(stl_task task, void *context, size_t count, stl_error *err)
{
    struct task_list list = {.task = task,
                             .context = context,
                             .count = count,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .failed_index = count};
    run_tasks_while_quick(&list);
    run_tasks_on_threads(&list);
    pthread_mutex_destroy(&list.lock);
    return list.failed_index < count ? stl_fail_again(err, &list.failure) : 0;
}
