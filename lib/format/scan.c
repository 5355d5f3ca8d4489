/* One pass over one file: open it, have its format describe it, and choose among its keys. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/format.h"

#define LISTED_KEYS 12

struct stl_label stl_label_tensor(const char *name, const char *key)
{
    struct stl_label label;
    snprintf(label.text, sizeof label.text, "%s%s%s", key ? QUOTED(key) : "", key ? " in " : "",
             QUOTED(name));
    return label;
}

static void list_key(struct stl_scan *scan, const char *key)
{
    static const char more[] = ", ...";
    char *list = scan->keys.text;
    if (stl_ends_with(list, more + 2))
        return;
    size_t used = strlen(list);
    size_t room = sizeof scan->keys.text - used;
    size_t separator = used ? 2 : 0;
    if (scan->key_count >= LISTED_KEYS ||
        separator + stl_quote(NULL, 0, key) + sizeof more > room) {
        snprintf(list + used, room, "%s", more + 2 - separator);
        return;
    }
    memcpy(list + used, more, separator);
    stl_quote(list + used + separator, room - separator, key);
}

bool stl_scan_wants(struct stl_scan *scan, const char *key)
{
    const char *wanted = scan->request->options.key;
    list_key(scan, key);
    scan->key_count++;
    return wanted ? !strcmp(wanted, key) : scan->lists_all || scan->key_count == 1;
}

int stl_scan_emit(struct stl_scan *scan, struct stl_stream *stream, struct stl_tensor *tensor,
                  stl_error *err)
{
    if (!tensor->refusal.code)
        stl_tensor_check(tensor, stream, scan->request, &tensor->refusal);
    tensor->layout.extent = stream->extent;
    scan->emitted++;
    /* Only a fault of the content belongs to one tensor. */
    int rc = tensor->refusal.code && tensor->refusal.kind != STL_ERROR_VALUE
                 ? stl_fail_again(err, &tensor->refusal)
                 : scan->sink(scan->context, scan, tensor, err);
    stl_type_clear(&tensor->type);
    return rc;
}

static int check_keys(const struct stl_scan *scan, stl_error *err)
{
    const char *wanted = scan->request->options.key;
    if (!scan->key_count)
        return stl_fail_value(err, "%s holds no tensor", scan->label.text);
    if (wanted && !scan->emitted)
        return stl_fail_value(err, "%s has no tensor %s; its keys are %s", scan->label.text,
                              QUOTED(wanted), scan->keys.text);
    if (!wanted && !scan->lists_all && scan->key_count > 1)
        return stl_fail_value(err, "%s holds %" PRIu64 " tensors: choose one with `key`, from %s",
                              scan->label.text, scan->key_count, scan->keys.text);
    return 0;
}

static int describe(struct stl_scan *scan, stl_error *err)
{
    int rc = stl_detect(scan, err);
    if (rc < 0)
        return rc;
    if (scan->request->options.key && !scan->format->has_keys)
        return stl_fail_value(err, "%s is read as %s, which has no keys: leave out `key`",
                              scan->label.text, scan->format->name);
    rc = scan->format->describe(scan, err);
    return rc == 0 && scan->format->has_keys ? check_keys(scan, err) : rc;
}

static int check_regular(struct stl_scan *scan, stl_error *err)
{
    struct stat status;
    if (fstat(scan->stream.fd, &status) != 0)
        return stl_fail_errno(err, errno, "cannot examine %s", scan->label.text);
    if (S_ISDIR(status.st_mode))
        return stl_fail(err, STL_ERROR_IO, EISDIR,
                        "%s is a directory: name the files in it, with a glob such as *.npy",
                        scan->label.text);
    if (!S_ISREG(status.st_mode))
        return stl_fail_value(err,
                              "%s is a %s, not a regular file: rows are read at any offset, so "
                              "save the data to a file first",
                              scan->label.text, S_ISFIFO(status.st_mode) ? "pipe" : "device");
    scan->stream.extent = stl_extent_plain(0, (uint64_t)status.st_size);
    return 0;
}

int stl_scan_file(struct stl_scan *scan, stl_error *err)
{
    scan->label = stl_phrase_quote(scan->name);
    /* Without O_NONBLOCK, opening a FIFO waits for a writer. */
    int fd;
    do
        fd = open(scan->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    while (fd < 0 && errno == EINTR);
    if (fd < 0 && errno == ENOENT && strstr(scan->name, "://"))
        return stl_fail(err, STL_ERROR_IO, ENOENT,
                        "cannot open %s: only local files are read, so download or mount it first",
                        scan->label.text);
    if (fd < 0)
        return stl_fail_errno(err, errno, "cannot open %s", scan->label.text);

    scan->stream = (struct stl_stream){.label = scan->label.text, .fd = fd};
    int rc = check_regular(scan, err);
    if (rc == 0)
        rc = describe(scan, err);
    stl_stream_close(&scan->stream);
    close(fd);
    return rc;
}
