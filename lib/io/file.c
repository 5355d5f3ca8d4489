#include "io/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"

static int compare_pointed(const void *a, const void *b)
{
    return stl_source_compare(*(struct stl_source *const *)a, *(struct stl_source *const *)b);
}

static int compare_with_file(const void *source, const void *file)
{
    return stl_source_compare(source, ((const struct stl_file *)file)->source);
}

int stl_files_init(struct stl_files *files, struct stl_source **sources, size_t count,
                   stl_error *err)
{
    /* A share of the process's descriptors, which other loaders and the program need too. */
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    *files = (struct stl_files){.open_limit = stl_clamp(limit.rlim_cur / 16, 4, 16384)};
    files->all = calloc(count + 1, sizeof *files->all);
    files->open = calloc(stl_min(count, files->open_limit) + 1, sizeof(struct stl_file *));
    if (!files->all || !files->open)
        return stl_fail_memory(err);

    qsort(sources, count, sizeof(struct stl_source *), compare_pointed);
    for (size_t i = 0; i < count; i++)
        if (!i || stl_source_compare(sources[i - 1], sources[i]) != 0)
            files->all[files->count++] =
                (struct stl_file){.source = sources[i], .alignment = 1, .fd = -1};
    return 0;
}

void stl_files_clear(struct stl_files *files)
{
    for (size_t i = 0; i < files->open_count; i++)
        close(files->open[i]->fd);
    free(files->open);
    free(files->all);
    *files = (struct stl_files){0};
}

struct stl_file *stl_files_find(const struct stl_files *files, const struct stl_source *source)
{
    return bsearch(source, files->all, files->count, sizeof *files->all, compare_with_file);
}

static bool close_one_idle(struct stl_files *files)
{
    for (size_t tried = 0; tried < files->open_count; tried++) {
        struct stl_file **entry = &files->open[files->next_victim++ % files->open_count];
        if ((*entry)->users)
            continue;
        close((*entry)->fd);
        (*entry)->fd = -1;
        *entry = files->open[--files->open_count];
        return true;
    }
    return false;
}

int stl_files_acquire(struct stl_files *files, struct stl_file *file, stl_error *err)
{
    while (file->fd < 0) {
        if (files->open_count >= files->open_limit && !close_one_idle(files))
            return -EAGAIN;
        int fd = stl_source_reopen(file->source, file->direct ? O_DIRECT : 0, err);
        if ((fd == -EMFILE || fd == -ENFILE) && files->open_count) {
            files->open_limit = files->open_count;
            continue;
        }
        if (fd < 0)
            return fd == -EAGAIN ? -EIO : fd;
        /* The loader reads ahead itself; the kernel's guess would only add to each read. */
        if (!file->direct)
            posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
        file->fd = fd;
        files->open[files->open_count++] = file;
    }
    file->users++;
    return file->fd;
}
