#include "storage/descriptors.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"
#include "storage/tasks.h"

#define MOST_DESCRIPTORS 32768

/* Every file of the process that has a descriptor. No system call that could block on a disk is
 * made under the lock, so a stalled disk holds up only its own loader. */
static struct {
    pthread_mutex_t lock;
    size_t count;
    size_t next_to_close;
    struct stl_file *files[2 * MOST_DESCRIPTORS]; /* with room for those beyond the limit */
} open_files;

/* A forked child cannot use its parent's loaders, and may have inherited a held lock. */
static void forget_open_files(void)
{
    pthread_mutex_init(&open_files.lock, NULL);
    open_files.count = 0;
}

__attribute__((constructor)) static void init_open_files(void)
{
    forget_open_files();
    pthread_atfork(NULL, NULL, forget_open_files);
}

size_t stl_descriptor_limit(void)
{
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    return stl_clamp(limit.rlim_cur / 3, 4, MOST_DESCRIPTORS);
}

static bool limit_is_reached(void)
{
    const size_t limit = stl_descriptor_limit();
    pthread_mutex_lock(&open_files.lock);
    const bool reached = open_files.count >= limit;
    pthread_mutex_unlock(&open_files.lock);
    return reached;
}

/* With the lock held: takes a file's descriptor away, unless a read is using it. Returns the
 * descriptor for the caller to close, or -1. */
static int take_idle_descriptor(struct stl_file *file)
{
    const int fd = file->fd;
    const uint32_t slot = file->slot;
    uint32_t idle = 1;
    if (!atomic_compare_exchange_strong(&file->references, &idle, 0))
        return -1;
    if (slot != --open_files.count) {
        open_files.files[slot] = open_files.files[open_files.count];
        open_files.files[slot]->slot = slot;
    }
    return fd;
}

/* Closes one descriptor, of any loader, that no read is using. Returns whether there was one. */
static bool close_one_idle_descriptor(void)
{
    int fd = -1;
    pthread_mutex_lock(&open_files.lock);
    for (size_t tried = 0; fd < 0 && tried < open_files.count; tried++)
        fd = take_idle_descriptor(open_files.files[open_files.next_to_close++ % open_files.count]);
    pthread_mutex_unlock(&open_files.lock);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

/* Lists the file as open at `fd`, and in use by one read. If the list is full, it closes `fd` and
 * returns false. */
static bool add_open_file(struct stl_file *file, int fd)
{
    /* The loader reads ahead by itself, so the kernel's read-ahead would only lengthen each read.
     */
    if (!file->direct)
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    pthread_mutex_lock(&open_files.lock);
    const bool has_room = open_files.count < STL_COUNT_OF(open_files.files);
    if (has_room) {
        file->fd = fd;
        file->slot = (uint32_t)open_files.count;
        file->references = 2;
        open_files.files[open_files.count++] = file;
    }
    pthread_mutex_unlock(&open_files.lock);
    if (!has_room)
        close(fd);
    return has_room;
}

/* Adds a reference if the file has a descriptor. It takes no lock, since every read comes here. */
static bool use_if_open(struct stl_file *file)
{
    uint32_t references = atomic_load(&file->references);
    while (references &&
           !atomic_compare_exchange_weak(&file->references, &references, references + 1))
        continue;
    return references;
}

static bool is_out_of_descriptors(int rc)
{
    return rc == -EMFILE || rc == -ENFILE;
}

int stl_descriptor_acquire(struct stl_file *file, bool can_wait, stl_error *err)
{
    if (use_if_open(file))
        return 1;
    if (limit_is_reached() && !close_one_idle_descriptor() && can_wait)
        return 0;
    int fd;
    do
        fd = stl_source_reopen(file->source, file->direct ? O_DIRECT : 0, err);
    while (is_out_of_descriptors(fd) && close_one_idle_descriptor());
    if (fd < 0)
        return is_out_of_descriptors(fd) && can_wait ? 0 : fd;
    if (!add_open_file(file, fd))
        return stl_fail_errno(err, EMFILE, "cannot open %s", QUOTED(file->source->name));
    return 1;
}

void stl_descriptor_release(struct stl_file *file)
{
    atomic_fetch_sub(&file->references, 1);
}

static int open_in_advance(void *files, size_t index, stl_error *err)
{
    struct stl_file *file = ((struct stl_file **)files)[index];
    const int rc = stl_descriptor_acquire(file, true, err);
    if (rc > 0)
        stl_descriptor_release(file);
    return rc;
}

void stl_descriptors_open(struct stl_file **files, size_t count)
{
    /* Any more, and the last ones would close the first before they are read. */
    stl_run_tasks(open_in_advance, files, stl_min(count, stl_descriptor_limit() / 4), NULL);
}

void stl_descriptors_close(struct stl_file *files, size_t count)
{
    for (struct stl_file *file = files; file < files + count; file++) {
        pthread_mutex_lock(&open_files.lock);
        const int fd = take_idle_descriptor(file);
        pthread_mutex_unlock(&open_files.lock);
        if (fd >= 0)
            close(fd);
    }
}
