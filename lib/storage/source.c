#include "storage/source.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/error.h"
#include "base/math.h"
#include "storage/file_set.h"
#include "storage/object.h"

#define HEAD_BYTES 512

/* Allocates a source with its name and path behind it. If the name is the end of the path, as it
 * usually is, the two share their bytes. `path` may be NULL. */
static int create_source(struct stl_source **out, const char *name, const char *path,
                         stl_error *err)
{
    const size_t name_bytes = strlen(name) + 1, path_bytes = path ? strlen(path) + 1 : 0;
    const bool shared = path_bytes >= name_bytes && !strcmp(path + path_bytes - name_bytes, name);
    const size_t name_at = shared ? path_bytes - name_bytes : path_bytes;
    struct stl_source *source = calloc(1, sizeof *source + name_at + name_bytes);
    if (!source)
        return stl_fail_memory(err);
    char *text = (char *)(source + 1);
    source->path = path ? memcpy(text, path, path_bytes) : NULL;
    source->name = memcpy(text + name_at, name, name_bytes);
    atomic_init(&source->references, 1);
    *out = source;
    return 0;
}

static uint32_t crc_of(const uint8_t *bytes, size_t count)
{
    return (uint32_t)crc32(0, bytes, (uInt)count);
}

static int record_head(struct stl_source *source, struct stl_handle *file, uint64_t header_start,
                       uint64_t header_end, stl_error *err)
{
    uint8_t head[HEAD_BYTES];
    source->head_offset = header_start;
    source->head_bytes = (uint16_t)stl_min(sizeof head, source->bytes - header_start);
    source->header_bytes = (uint16_t)stl_min(source->head_bytes, header_end - header_start);
    const int rc =
        stl_handle_read(file, QUOTED(file->name), header_start, head, source->head_bytes, err);
    if (rc < 0)
        return rc;
    source->head_crc = crc_of(head, source->head_bytes);
    source->header_crc = crc_of(head, source->header_bytes);
    return 0;
}

/* Takes the CRC of the first bytes of the rows. A file that needs decoding has no rows that can be
 * read in place, so its head stands in for them. */
static int record_first_rows(struct stl_source *source, struct stl_handle *file,
                             uint64_t rows_start, stl_error *err)
{
    source->first_rows_crc = source->head_crc;
    if (rows_start >= source->bytes)
        return 0;
    uint8_t rows[HEAD_BYTES];
    const size_t bytes = stl_min(sizeof rows, source->bytes - rows_start);
    const int rc = stl_handle_read(file, QUOTED(file->name), rows_start, rows, bytes, err);
    if (rc == 0)
        source->first_rows_crc = crc_of(rows, bytes);
    return rc;
}

/* Stores an absolute path, because the file is opened again later, perhaps after a chdir. A file
 * that has no name, such as a memfd under /proc/self/fd, keeps the path that reached it. */
static int create_local_source(struct stl_source **out, const char *name, stl_error *err)
{
    char *absolute = realpath(name, NULL);
    if (!absolute && errno != ENOENT)
        return stl_fail_errno(err, errno, "cannot examine %s", QUOTED(name));
    const int rc = create_source(out, name, absolute ? absolute : name, err);
    free(absolute);
    return rc;
}

int stl_source_from_file(struct stl_source **out, struct stl_handle *file, uint64_t header_start,
                         uint64_t header_end, stl_error *err)
{
    struct stl_source *source = NULL;
    int rc = file->object ? create_source(&source, file->name, file->name, err)
                          : create_local_source(&source, file->name, err);
    if (!source)
        return rc;
    source->object = file->object ? stl_object_retain(file->object) : NULL;
    source->version = file->version;
    source->bytes = file->version.bytes;
    rc = record_head(source, file, header_start, header_end, err);
    if (rc == 0)
        rc = record_first_rows(source, file, header_end, err);
    if (rc < 0)
        stl_source_release(source);
    else
        *out = source;
    return rc;
}

int stl_source_from_memory(struct stl_source **out, const void *data, uint64_t bytes,
                           stl_error *err)
{
    int rc = create_source(out, "an array in memory", NULL, err);
    if (rc < 0)
        return rc;
    (*out)->data = data;
    (*out)->bytes = bytes;
    return 0;
}

int stl_source_from_files(struct stl_source **out, const char *name, struct stl_paths *paths,
                          stl_error *err)
{
    struct stl_source *source = NULL;
    int rc = create_source(&source, name, name, err);
    if (rc < 0 || (rc = stl_file_set_create(&source->set, paths, err)) < 0) {
        stl_paths_clear(paths);
        stl_source_release(source);
        return rc;
    }
    const struct stl_file_set *set = source->set;
    source->bytes = set->starts[set->paths.count];
    source->version = (struct stl_file_version){.inode = set->version, .bytes = source->bytes};
    source->type = (struct stl_type){.dtype = STL_UINT8, .bytes = 1};
    /* The files' sizes tell sets apart, and are the same in a copy of their folder. */
    source->first_rows_crc = (uint32_t)crc32_z(0, (const uint8_t *)set->starts,
                                               (set->paths.count + 1) * sizeof *set->starts);
    *out = source;
    return 0;
}

int stl_source_from_labels(struct stl_source **out, const char *name, int64_t *labels,
                           uint64_t count, stl_error *err)
{
    const int rc = labels ? create_source(out, name, NULL, err) : stl_fail_memory(err);
    if (rc < 0) {
        free(labels);
        return rc;
    }
    (*out)->data = (const uint8_t *)labels;
    (*out)->owns_data = true;
    (*out)->bytes = count * sizeof *labels;
    (*out)->type = (struct stl_type){.dtype = STL_INT64, .bytes = sizeof *labels};
    return 0;
}

int stl_source_from_name(struct stl_source **out, const char *name, stl_error *err)
{
    return create_source(out, name, NULL, err);
}

struct stl_source *stl_source_retain(struct stl_source *source)
{
    atomic_fetch_add(&source->references, 1);
    return source;
}

void stl_source_release(struct stl_source *source)
{
    if (!source || atomic_fetch_sub(&source->references, 1) != 1)
        return;
    if (source->decode || source->owns_data)
        free((void *)source->data);
    stl_file_set_destroy(source->set);
    if (source->chunks)
        source->destroy_chunks(source->chunks);
    stl_object_release(source->object);
    stl_type_clear(&source->type);
    free(source->decode_context);
    free(source->decode_advice);
    free(source);
}

uint64_t stl_source_memory_bytes(const struct stl_source *source)
{
    const uint64_t malloc_overhead = 16;
    /* The name is the last thing in the source's allocation. */
    const char *end = source->name + strlen(source->name) + 1;
    const uint64_t object_bytes = source->object
                                      ? sizeof *source->object + strlen(source->object->address) +
                                            strlen(source->name) + 2 * malloc_overhead
                                      : 0;
    return (uint64_t)(end - (const char *)source) + malloc_overhead + object_bytes +
           (source->set ? source->set->memory_bytes : 0) +
           source->type.member_count * sizeof *source->type.members;
}

int stl_source_compare(const struct stl_source *a, const struct stl_source *b)
{
    const bool a_is_file = a->path && !a->decode, b_is_file = b->path && !b->decode;
    if (a_is_file != b_is_file)
        return a_is_file ? 1 : -1;
    if (!a_is_file)
        return stl_compare((uintptr_t)a, (uintptr_t)b);
    const struct stl_file_version *x = &a->version, *y = &b->version;
    const uint64_t pairs[][2] = {{x->device, y->device},         {x->inode, y->inode},
                                 {x->birth_ns, y->birth_ns},     {x->modified_ns, y->modified_ns},
                                 {x->changed_ns, y->changed_ns}, {x->bytes, y->bytes}};
    for (size_t i = 0; i < STL_COUNT_OF(pairs); i++)
        if (pairs[i][0] != pairs[i][1])
            return stl_compare(pairs[i][0], pairs[i][1]);
    /* Some file systems give two files the same inode number. */
    return strcmp(a->path, b->path);
}

/* Whether the first `bytes` of the head no longer have this CRC. If they cannot be read the answer
 * is no, because the reads of the rows will report that failure with more detail. */
static bool head_has_changed(const struct stl_source *source, int fd, size_t bytes, uint32_t crc)
{
    if (!bytes)
        return false;
    const int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags & ~O_DIRECT);
    /* The kernel's read-ahead would make a cold file look cached. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    uint8_t head[HEAD_BYTES];
    struct stl_handle file = {.fd = fd};
    const int rc = stl_handle_read(&file, "", source->head_offset, head, bytes, NULL);
    posix_fadvise(fd, 0, 0, POSIX_FADV_NORMAL);
    fcntl(fd, F_SETFL, flags);
    return rc == 0 && crc_of(head, bytes) != crc;
}

/* Refuses a file that is no longer the one that was opened.
 *
 * The inode number alone cannot tell: ext4 gives a deleted file's number to the next new file, and
 * FUSE and SMB may renumber a file whenever it is not open. Nor can the birth time, because
 * overlayfs copies a file when it is opened for writing. So a file that seems new by either is
 * refused only if its size, its mtime or its first bytes differ too. */
static int check_unchanged(const struct stl_source *source, int fd,
                           const struct stl_file_version *now, stl_error *err)
{
    const struct stl_file_version *then = &source->version;
    const bool seems_new = now->device != then->device || now->inode != then->inode ||
                           (now->birth_ns && then->birth_ns && now->birth_ns != then->birth_ns);
    const bool written = now->bytes != then->bytes || now->modified_ns != then->modified_ns;
    const bool touched = written || now->changed_ns != then->changed_ns;
    if (seems_new &&
        (written || head_has_changed(source, fd, source->head_bytes, source->head_crc)))
        return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was replaced by another file after opening",
                        QUOTED(source->name));
    if (now->bytes < then->bytes)
        return stl_fail(err, STL_ERROR_IO, EIO,
                        "%s was truncated after opening: it had %" PRIu64
                        " bytes, and now ends at offset %" PRIu64,
                        QUOTED(source->name), then->bytes, now->bytes);
    if (touched && head_has_changed(source, fd, source->header_bytes, source->header_crc))
        return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was rewritten after opening: open it again",
                        QUOTED(source->name));
    return 0;
}

int stl_source_reopen(const struct stl_source *source, int flags, stl_error *err)
{
    struct stl_file_version now;
    const int fd = stl_open_regular_file(source->path, source->name, flags, &now, err);
    if (fd < 0)
        return fd;
    const int rc = check_unchanged(source, fd, &now, err);
    if (rc == 0)
        return fd;
    close(fd);
    return rc;
}

int stl_source_open_handle(const struct stl_source *source, struct stl_handle *handle,
                           stl_error *err)
{
    *handle = (struct stl_handle){.name = source->name, .version = source->version};
    if (source->object)
        handle->object = stl_object_retain(source->object);
    else
        handle->fd = stl_source_reopen(source, 0, err);
    return handle->fd < 0 ? handle->fd : 0;
}

static int decode_into_memory(struct stl_source *source, stl_error *err)
{
    struct stl_handle file;
    int rc = stl_source_open_handle(source, &file, err);
    if (rc < 0)
        return rc;
    uint8_t *rows = malloc(stl_max(source->bytes, 1));
    rc = rows ? source->decode(source, &file, rows, err) : stl_fail_memory(err);
    stl_handle_close(&file);
    if (rc < 0)
        free(rows);
    else
        source->data = rows;
    return rc;
}

int stl_source_load(struct stl_source *source, stl_error *err)
{
    if (!source->decode)
        return 0;
    stl_process_lock(&source->decode_lock);
    const int rc = source->data ? 0 : decode_into_memory(source, err);
    stl_process_unlock(&source->decode_lock);
    return rc;
}
