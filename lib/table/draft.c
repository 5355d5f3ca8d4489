/* A saver holds an flock on its draft. The kernel drops that lock when the process dies, so a draft
 * that can be locked has been abandoned. */
#include "table/draft.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system.h"
#include "random.h"

#define MOST_LINKS 40

/* A draft's name is the prefix, 8 hex digits for the host, a dash, 16 random ones and ".tmp". The
 * pattern also matches the first release's names, which have no host. */
#define NAME_PREFIX ".stloader-"
#define NAME_PATTERN NAME_PREFIX "[0-9a-f]*[0-9a-f].tmp"
#define HOST_PART_BYTES (sizeof NAME_PREFIX + 8)

/* On some shared file systems, a host does not see the locks of other hosts. So another host's
 * draft is only deleted once nothing has been written to it for this long. */
#define OTHER_HOST_IDLE_SECONDS 600

static int fail(const struct stl_draft *draft, int error, stl_error *err)
{
    return stl_fail_errno(err, error, "cannot save %s", QUOTED(draft->path));
}

/* Writes to `target` the path at which a chain of symbolic links ends, whether or not a file is
 * there. The result always has a slash. Returns 0 or an errno. */
static int follow_links(char target[PATH_MAX], const char *path)
{
    if (snprintf(target, PATH_MAX, "%s%s", path[0] == '/' ? "/" : "./", path) >= PATH_MAX)
        return ENAMETOOLONG;
    for (int links = 0; links < MOST_LINKS; links++) {
        char link[PATH_MAX];
        const ssize_t length = readlink(target, link, sizeof link);
        if (length <= 0)
            return 0;
        char *end = link[0] == '/' ? target + 1 : strrchr(target, '/') + 1;
        if (end - target + length >= PATH_MAX)
            return ENAMETOOLONG;
        if (link[0] == '/')
            target[0] = '/';
        *(char *)mempcpy(end, link, (size_t)length) = '\0';
    }
    return ELOOP;
}

/* Opens the destination's folder. If the path is a symbolic link, the link stays, and its target is
 * the destination. */
static int open_folder(struct stl_draft *draft, stl_error *err)
{
    const int error = follow_links(draft->folder, draft->path);
    if (error)
        return fail(draft, error, err);
    char *slash = strrchr(draft->folder, '/');
    *slash = '\0';
    draft->destination = slash + 1;
    draft->folder_fd = open(draft->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return draft->folder_fd < 0 ? fail(draft, errno, err) : 0;
}

/* Refuses a destination that exists and is not a regular file in a folder. */
static int check_destination(struct stl_draft *draft, stl_error *err)
{
    const struct stat *replaced = &draft->replaced;
    draft->replaces_a_file =
        fstatat(draft->folder_fd, draft->destination, &draft->replaced, 0) == 0;
    if (!*draft->destination || (draft->replaces_a_file && !S_ISREG(replaced->st_mode)))
        return stl_fail_errno(err,
                              !*draft->destination || S_ISDIR(replaced->st_mode) ? EISDIR : EINVAL,
                              "cannot save %s, which is no regular file", QUOTED(draft->path));
    /* This is a link in /proc to a pipe or a memfd. */
    if (!draft->replaces_a_file && access(draft->path, F_OK) == 0)
        return stl_fail_errno(err, EINVAL, "cannot save %s, which is in no folder",
                              QUOTED(draft->path));
    return 0;
}

static void choose_name(struct stl_draft *draft)
{
    char host[HOST_NAME_MAX + 1] = "";
    uint64_t host_hash = 0;
    gethostname(host, sizeof host - 1);
    for (const char *letter = host; *letter; letter++)
        host_hash = stl_derive(host_hash, (unsigned char)*letter);
    snprintf(draft->name, sizeof draft->name, NAME_PREFIX "%08" PRIx32 "-%016" PRIx64 ".tmp",
             (uint32_t)host_hash,
             stl_derive(stl_now_ns(), (uint64_t)getpid() << 32 ^ (uintptr_t)draft));
}

/* Deletes the draft called `name` unless its saver may still be running. */
static void delete_if_abandoned(const struct stl_draft *own, const char *name)
{
    const int fd = openat(own->folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0)
        return;
    if (fstat(fd, &status) == 0) {
        const bool is_idle = time(NULL) - status.st_mtime > OTHER_HOST_IDLE_SECONDS;
        const bool is_of_this_host = !strncmp(name, own->name, HOST_PART_BYTES);
        /* Where the file system has no locks, flock fails with another error. */
        if (flock(fd, LOCK_SH | LOCK_NB) == 0 ? is_of_this_host || is_idle
                                              : errno != EWOULDBLOCK && is_idle)
            unlinkat(own->folder_fd, name, 0);
    }
    close(fd);
}

/* A failure here is ignored, because the save may succeed all the same. */
static void delete_abandoned_drafts(const struct stl_draft *own)
{
    DIR *listing = opendir(own->folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch(NAME_PATTERN, entry->d_name, 0) == 0)
            delete_if_abandoned(own, entry->d_name);
    closedir(listing);
}

/* Creates the file, without a name where the file system can: a crash then leaves nothing. */
static int create_file(struct stl_draft *draft)
{
    const int flags = O_WRONLY | O_CLOEXEC;
    const int fd = access("/proc/self/fd", X_OK) == 0
                       ? openat(draft->folder_fd, ".", flags | O_TMPFILE, 0666)
                       : -1;
    draft->has_name = fd < 0;
    return fd >= 0 ? fd : openat(draft->folder_fd, draft->name, flags | O_CREAT | O_EXCL, 0666);
}

/* Creates the file and locks it. Between those two steps another saver may take it for abandoned
 * and delete it, in which case this starts again. */
static int create_locked_file(struct stl_draft *draft, stl_error *err)
{
    while ((draft->fd = create_file(draft)) >= 0) {
        while (flock(draft->fd, LOCK_EX) != 0 && errno == EINTR)
            continue;
        if (!draft->has_name || faccessat(draft->folder_fd, draft->name, F_OK, 0) == 0 ||
            errno != ENOENT)
            return 0;
        close(draft->fd);
        choose_name(draft);
    }
    return fail(draft, errno, err);
}

int stl_draft_open(struct stl_draft *draft, const char *path, stl_error *err)
{
    draft->path = path;
    int rc = open_folder(draft, err);
    if (rc < 0)
        return rc;
    choose_name(draft);
    delete_abandoned_drafts(draft);
    if ((rc = check_destination(draft, err)) < 0 || (rc = create_locked_file(draft, err)) < 0)
        close(draft->folder_fd);
    else if (draft->replaces_a_file)
        fchmod(draft->fd, draft->replaced.st_mode & 0777);
    return rc;
}

/* Flushes the draft, renames it over the destination, and flushes the folder. Not every file system
 * can flush a folder, which is what EINVAL says. */
static bool publish(const struct stl_draft *draft)
{
    const int folder = draft->folder_fd;
    char handle[64];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", draft->fd);
    return fsync(draft->fd) == 0 &&
           (draft->has_name ||
            linkat(AT_FDCWD, handle, folder, draft->name, AT_SYMLINK_FOLLOW) == 0) &&
           renameat(folder, draft->name, folder, draft->destination) == 0 &&
           (fsync(folder) == 0 || errno == EINVAL);
}

/* Gives the new file the owner and group of the replaced one, as far as that is allowed: only root
 * may change the owner, but a member of the group may change the group. */
static void keep_owners(const struct stl_draft *draft)
{
    if (fchown(draft->fd, draft->replaced.st_uid, draft->replaced.st_gid) != 0)
        (void)!fchown(draft->fd, (uid_t)-1, draft->replaced.st_gid);
}

int stl_draft_close(struct stl_draft *draft, int rc, stl_error *err)
{
    if (rc == 0 && !publish(draft))
        rc = fail(draft, errno, err);
    if (rc == 0 && draft->replaces_a_file)
        keep_owners(draft);
    close(draft->fd);
    if (rc < 0)
        unlinkat(draft->folder_fd, draft->name, 0);
    close(draft->folder_fd);
    return rc;
}
