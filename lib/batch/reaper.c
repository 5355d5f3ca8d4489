#include "batch/reaper.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/system.h"

/* Exit is the process's, so this state is too: no thread may be in the driver while it shuts down.
 */
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pid_t process;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t none_running = PTHREAD_COND_INITIALIZER;
static unsigned running;
static bool exiting;

static void await_reapers(void)
{
    if (getpid() != process)
        return;
    pthread_mutex_lock(&lock);
    exiting = true;
    while (running)
        pthread_cond_wait(&none_running, &lock);
    pthread_mutex_unlock(&lock);
}

/* The driver registered its handlers earlier, so they run later. */
static void watch_exit(void)
{
    process = getpid();
    if (atexit(await_reapers) != 0)
        process = 0;
}

static void reap(void *pool)
{
    stl_pool_reap(pool);
    pthread_mutex_lock(&lock);
    if (--running == 0)
        pthread_cond_broadcast(&none_running);
    pthread_mutex_unlock(&lock);
}

void stl_reaper_start(struct stl_pool *pool)
{
    if (pool->device->kind == STL_DEVICE_CPU) {
        stl_pool_reap(pool);
        return;
    }
    pthread_once(&once, watch_exit);
    pthread_mutex_lock(&lock);
    const bool too_late = exiting;
    running += !too_late;
    pthread_mutex_unlock(&lock);
    if (too_late)
        return;
    pthread_t thread;
    if (getpid() == process && stl_thread_start(&thread, "stl-reap", reap, pool, NULL) == 0)
        pthread_detach(thread);
    else
        reap(pool);
}
