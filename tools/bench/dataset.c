#include "dataset.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "generate.h"

static int open_array(stl_array **array, const struct options *options)
{
    stl_error err;
    if (options->file_count == 1)
        return checked(stl_array_open(array, options->files[0], &options->open, &err), &err);
    if (options->file_count)
        return checked(
            stl_array_open_shards(array, options->files, options->file_count, &options->open, &err),
            &err);

    const char *path = generate_dataset(options);
    if (!path)
        return -1;
    const stl_open_options *raw = strcmp(options->open.format, "raw") ? NULL : &options->open;
    return checked(stl_array_open(array, path, raw, &err), &err);
}

/* Records and opaque items cannot be loaded as they are, but their bytes can. */
static int view_as_bytes(stl_array **array)
{
    stl_error err;
    stl_array *column = NULL, *bytes = NULL;
    int rc = stl_array_reshape(&column, *array, (int64_t[]){(int64_t)stl_array_rows(*array), -1}, 2,
                               &err);
    if (rc == 0)
        rc = stl_array_view(&bytes, column, STL_UINT8, &err);
    stl_array_destroy(column);
    stl_array_destroy(*array);
    *array = bytes;
    return checked(rc, &err);
}

static int list_shards(struct dataset *dataset)
{
    stl_shard_info info = {.size = sizeof info};
    size_t count = 0;
    while (stl_array_shard(dataset->array, count, &info) > 0)
        count++;
    dataset->shards = calloc(count + 1, sizeof info);
    if (!dataset->shards)
        return FAIL("out of memory");
    dataset->plain = true;
    for (size_t i = 0; i < count; i++) {
        stl_array_shard(dataset->array, i, &info);
        if (!info.rows)
            continue;
        dataset->shards[dataset->shard_count++] = info;
        dataset->plain &= info.path && info.row_stride >= dataset->row_bytes;
    }
    return 0;
}

int dataset_open(struct dataset *dataset, const struct options *options)
{
    if (open_array(&dataset->array, options) < 0)
        return -1;
    dataset->rows = stl_array_rows(dataset->array);
    dataset->row_bytes = stl_array_row_bytes(dataset->array);
    dataset->bytes = (double)dataset->rows * (double)dataset->row_bytes;
    if (stl_array_is_ragged(dataset->array))
        return FAIL("%s has rows of different lengths, and only rows of one size can be measured",
                    QUOTED(options->files[0]));
    if (!dataset->rows || !dataset->row_bytes)
        return FAIL("%s holds no data, so there is nothing to measure", QUOTED(options->files[0]));
    if (!stl_dtype_bytes(stl_array_dtype(dataset->array)) && view_as_bytes(&dataset->array) < 0)
        return -1;
    return list_shards(dataset);
}

void dataset_close(struct dataset *dataset)
{
    free(dataset->shards);
    stl_array_destroy(dataset->array);
}

int dataset_evict(const struct dataset *dataset)
{
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const stl_shard_info *shard = &dataset->shards[i];
        struct file file;
        if (!shard->path)
            continue;
        if (file_open(&file, shard, false) < 0)
            return -1;
        /* Only clean pages can go. A read-only file system may refuse this, having no others. */
        fdatasync(file.fd);
        int error = posix_fadvise(file.fd, 0, 0, POSIX_FADV_DONTNEED);
        close(file.fd);
        if (error)
            return FAIL("cannot evict %s from the page cache: %s", QUOTED(shard->path),
                        strerror(error));
    }
    return 0;
}

/* Finds by trial the finest alignment at which direct reads work, or returns 0. */
static uint64_t direct_alignment(int fd)
{
    uint8_t *buffer = aligned_alloc(MAX_ALIGNMENT, 2 * MAX_ALIGNMENT);
    uint64_t found = 0;
    for (uint64_t trial = 512; buffer && !found && trial <= MAX_ALIGNMENT; trial *= 2)
        if (pread(fd, buffer + trial, trial, 0) > 0 && pread(fd, buffer, trial, (off_t)trial) >= 0)
            found = trial;
    free(buffer);
    return found;
}

int file_open(struct file *file, const stl_shard_info *shard, bool direct)
{
    *file = (struct file){.shard = shard};
    file->fd = direct ? open(shard->path, O_RDONLY | O_CLOEXEC | O_DIRECT) : -1;
    if (file->fd >= 0) {
        file->alignment = direct_alignment(file->fd);
        if (file->alignment)
            return 0;
        close(file->fd);
    }
    file->alignment = 1;
    file->fd = open(shard->path, O_RDONLY | O_CLOEXEC);
    return file->fd < 0 ? FAIL("cannot open %s: %s", QUOTED(shard->path), strerror(errno)) : 0;
}

struct extent file_extent(const struct file *file, uint64_t offset, uint64_t bytes)
{
    uint64_t padding = offset % file->alignment;
    return (struct extent){.file = file,
                           .offset = offset - padding,
                           .bytes = round_up(padding + bytes, file->alignment),
                           .needed = padding + bytes};
}

int extent_read(const struct extent *extent, uint8_t *buffer, uint64_t done)
{
    const struct file *file = extent->file;
    while (done < extent->needed) {
        uint64_t from = done - done % file->alignment;
        uint64_t offset = extent->offset + from;
        ssize_t got = pread(file->fd, buffer + from, extent->bytes - from, (off_t)offset);
        if (got < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (got < 0 || from + (uint64_t)got <= done)
            return FAIL("cannot read %s at byte %" PRIu64 ": %s", QUOTED(file->shard->path), offset,
                        got < 0 ? strerror(errno) : "the file has been cut short");
        done = from + (uint64_t)got;
    }
    return 0;
}
