#include "base/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A forked child may have inherited the lock from a thread that it lacks. */
static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void reset_lock_at_fork(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

static int find_symbols(struct stl_library *library, const char *user, stl_error *err)
{
    void *handle = dlopen(library->soname, RTLD_NOW | RTLD_LOCAL);
    const char *problem = handle ? NULL : dlerror();
    for (const struct stl_symbol *symbol = library->symbols; !problem && symbol->name; symbol++) {
        void *function = dlsym(handle, symbol->name);
        problem = function ? NULL : dlerror();
        memcpy(symbol->pointer, (const void *)&function, sizeof function);
    }
    library->loaded = !problem;
    return problem ? stl_fail(err, STL_ERROR_IO, ENOSYS,
                              "%s needs %s, so install it with `apt install %s`: %s", user,
                              library->soname, library->package, QUOTED(problem))
                   : 0;
}

int stl_library_load(struct stl_library *library, const char *user, stl_error *err)
{
    if (library->loaded)
        return 0;
    pthread_mutex_lock(&lock);
    const int rc = library->loaded ? 0 : find_symbols(library, user, err);
    pthread_mutex_unlock(&lock);
    return rc;
}
