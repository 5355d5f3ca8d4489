/* A disk that misbehaves on request, under pread and io_uring alike. A test that uses it links with
 * DISK_WRAPS. */
#ifndef T_DISK_H
#define T_DISK_H

#include <stdatomic.h>

#include "tap.h"

#define DISK_FILES 12

/* How one file's file system treats direct reads. */
struct disk_file {
    uint64_t inode;
    int open_refusal;   /* the errno for O_DIRECT */
    uint32_t alignment; /* that direct reads must have; UINT32_MAX refuses them all */
    bool silent;        /* statx does not tell */
};

struct disk {
    /* Set while no loader runs. */
    struct disk_file files[DISK_FILES];
    bool cached;         /* what the page cache seems to say of every file */
    bool prompt;         /* otherwise: a read is done before RWF_NOWAIT can give up on it */
    bool refuses_nowait; /* RWF_NOWAIT gives EOPNOTSUPP */
    bool short_reads;    /* most reads bring only a part */
    int hiccup;          /* an errno for a third of the reads, and of the entries into the ring */
    int cancelled;       /* how many of the ring's next reads give ECANCELED */

    /* Reads that cover this byte of this file fail with `bad_errno`, unless that is 0. */
    uint64_t bad_inode;
    uint64_t bad_offset;
    atomic_int bad_errno;
    atomic_int ring_errno; /* every entry into a ring fails */
    atomic_long fail_in;   /* if above 0: the read, counted from now, that gives EIO */

    atomic_long injected;   /* reads that were cut short or failed */
    atomic_long misaligned; /* reads refused for their alignment */
    atomic_long abandoned;  /* reads whose ring was closed before they were reaped */
};

extern struct disk disk;

uint64_t inode_of(const char *path);

#endif
