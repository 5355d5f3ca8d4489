/* Frees the batches of a closed pool on a thread of its own. Freeing GPU memory waits for the GPU,
 * and stl_batch_release promises not to. */
#include "batch/cleanup.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/system.h"

/* These count the cleanup threads of the whole process. It must wait for them when it exits,
 * because no thread may be inside the CUDA driver while that shuts down. */
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pid_t process; /* whose exit waits for the threads; 0 if that could not be arranged */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t none_running = PTHREAD_COND_INITIALIZER;
static unsigned running;
static bool exiting;

/* Runs at exit: waits for the cleanup threads, and lets no more start. A forked child has none. */
static void wait_for_cleanups(void)
{
    if (getpid() != process)
        return;
    pthread_mutex_lock(&lock);
    exiting = true;
    while (running)
        pthread_cond_wait(&none_running, &lock);
    pthread_mutex_unlock(&lock);
}

/* Exit handlers run in reverse order, so this one runs before those of the CUDA driver. */
static void register_exit_handler(void)
{
    process = getpid();
    if (atexit(wait_for_cleanups) != 0)
        process = 0;
}

/* Frees the pool's returned batches, and then tells an exiting process that it is done. */
static void clean_up(void *pool)
{
    stl_batch_pool_free_returned(pool);
    pthread_mutex_lock(&lock);
    if (--running == 0)
        pthread_cond_broadcast(&none_running);
    pthread_mutex_unlock(&lock);
}

/* On the CPU, where freeing waits for nothing, this frees the batches itself. So it does if no
 * thread can be started. A process that is exiting leaves them to the operating system. */
void stl_batch_pool_start_cleanup(struct stl_batch_pool *pool)
{
    if (pool->device->kind == STL_DEVICE_CPU) {
        stl_batch_pool_free_returned(pool);
        return;
    }
    pthread_once(&once, register_exit_handler);
    pthread_mutex_lock(&lock);
    const bool too_late = exiting;
    running += !too_late;
    pthread_mutex_unlock(&lock);
    if (too_late)
        return;
    pthread_t thread;
    if (getpid() == process && stl_thread_start(&thread, "stl-clean", clean_up, pool, NULL) == 0)
        pthread_detach(thread);
    else
        clean_up(pool);
}
