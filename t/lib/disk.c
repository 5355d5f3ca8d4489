#include "disk.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "dataset.h"
#include "wrap.h"

#define MOST_ENTRIES 4096

struct disk disk;

uint64_t inode_of(const char *path)
{
    struct stat status;
    TAP_MUST(stat(path, &status), NULL);
    return status.st_ino;
}

static uint64_t inode_behind(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static struct disk_file rules_of(int fd)
{
    const uint64_t inode = disk.files[0].inode ? inode_behind(fd) : 0;
    for (size_t i = 0; inode && i < DISK_FILES; i++)
        if (disk.files[i].inode == inode)
            return disk.files[i];
    return (struct disk_file){0};
}

static uint64_t draw(uint64_t bound)
{
    static _Atomic uint64_t draws;
    uint64_t state = draws++;
    return random_below(&state, bound);
}

static int inject(int error)
{
    disk.injected++;
    return error;
}

/* As on ext4, which checks no alignment there. */
static bool is_hole(int fd, uint64_t offset, uint32_t length)
{
    return lseek(fd, (off_t)offset, SEEK_DATA) >= (off_t)(offset + length);
}

/* Returns the errno that a read must fail with, or 0 after perhaps shortening it. */
static int meddle(int fd, uint64_t address, uint64_t offset, uint32_t *length)
{
    const uint32_t alignment = rules_of(fd).alignment;
    if (alignment && fcntl(fd, F_GETFL) & O_DIRECT && (address | offset | *length) % alignment &&
        !is_hole(fd, offset, *length)) {
        disk.misaligned++;
        return EINVAL;
    }
    const int bad = disk.bad_errno;
    if (bad && disk.bad_offset - offset < *length && inode_behind(fd) == disk.bad_inode)
        return inject(bad);
    long left = disk.fail_in;
    while (left && !atomic_compare_exchange_weak(&disk.fail_in, &left, left - 1))
        continue;
    if (left == 1)
        return inject(EIO);
    if (disk.hiccup && !draw(3))
        return inject(disk.hiccup);
    /* A direct read can stop only at the end of a block. */
    const uint32_t unit = disk.short_reads && fcntl(fd, F_GETFL) & O_DIRECT ? 4096 : 1;
    if (disk.short_reads && *length > unit && draw(4)) {
        *length = unit * (1 + (uint32_t)draw((*length - 1) / unit));
        return inject(0);
    }
    return 0;
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

WRAP(int, open, (const char *path, int flags, ...))
{
    va_list arguments;
    va_start(arguments, flags);
    const int fd = REAL(open)(path, flags, flags & O_CREAT ? va_arg(arguments, int) : 0);
    va_end(arguments);
    const int refusal = fd >= 0 && flags & O_DIRECT ? rules_of(fd).open_refusal : 0;
    if (!refusal)
        return fd;
    close(fd);
    return fail_with(refusal);
}

WRAP(int, statx, (int fd, const char *path, int flags, unsigned mask, struct statx *status))
{
    const int rc = REAL(statx)(fd, path, flags, mask, status);
#ifdef STATX_DIOALIGN
    const struct disk_file rules = rules_of(fd);
    if (rc == 0 && rules.alignment) {
        status->stx_mask = rules.silent ? 0 : STATX_DIOALIGN;
        status->stx_dio_offset_align = rules.alignment == UINT32_MAX ? 0 : rules.alignment;
        status->stx_dio_mem_align = status->stx_dio_offset_align;
    }
#endif
    return rc;
}

/* The library asks these two whether a file is cached. */
WRAP(int, fstatfs, (int fd, struct statfs *system))
{
    const int rc = REAL(fstatfs)(fd, system);
    system->f_type = 0;
    return rc;
}

WRAP(ssize_t, preadv2, (int fd, const struct iovec *vector, int count, off_t offset, int flags))
{
    if (disk.refuses_nowait)
        return fail_with(EOPNOTSUPP);
    if (disk.cached)
        return (ssize_t)vector->iov_len;
    return disk.prompt ? REAL(preadv2)(fd, vector, count, offset, flags & ~RWF_NOWAIT)
                       : fail_with(EAGAIN);
}

WRAP(ssize_t, pread, (int fd, void *buffer, size_t bytes, off_t offset))
{
    uint32_t length = (uint32_t)bytes;
    const int error = meddle(fd, (uintptr_t)buffer, (uint64_t)offset, &length);
    return error ? fail_with(error) : REAL(pread)(fd, buffer, length, offset);
}

static int meddle_in_ring(struct io_uring_sqe *entry)
{
    if (!disk.cancelled)
        return meddle(entry->fd, entry->addr, entry->off, &entry->len);
    disk.cancelled--;
    return inject(ECANCELED);
}

struct verdict {
    uint64_t request;
    int error;
};

/* A read that must fail becomes a no-op, which has completed when the call returns, so that its
 * result can be changed before the library sees it. */
WRAP(int, io_uring_submit_and_wait, (struct io_uring * ring, unsigned wanted))
{
    const int refusal = disk.hiccup && *ring->sq.khead && !draw(3) ? disk.hiccup : disk.ring_errno;
    if (refusal)
        return -inject(refusal);

    struct verdict verdicts[MOST_ENTRIES];
    size_t count = 0;
    for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++) {
        struct io_uring_sqe *entry = &ring->sq.sqes[i & *ring->sq.kring_mask];
        const int error = entry->opcode == IORING_OP_NOP ? 0 : meddle_in_ring(entry);
        if (!error)
            continue;
        verdicts[count++] = (struct verdict){entry->user_data, error};
        *entry = (struct io_uring_sqe){.opcode = IORING_OP_NOP, .user_data = entry->user_data};
    }
    const int rc = REAL(io_uring_submit_and_wait)(ring, wanted);
    unsigned head;
    struct io_uring_cqe *completion;
    io_uring_for_each_cqe (ring, head, completion) {
        for (size_t i = 0; i < count; i++)
            if (verdicts[i].request == completion->user_data)
                completion->res = -verdicts[i].error;
    }
    return rc;
}

WRAP(void, io_uring_queue_exit, (struct io_uring * ring))
{
    disk.abandoned += *ring->sq.khead - *ring->cq.khead;
    REAL(io_uring_queue_exit)(ring);
}
