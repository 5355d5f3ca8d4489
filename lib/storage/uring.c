/* The engine that reads with io_uring. */
#include <liburing.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "storage/engine.h"

struct uring {
    struct stl_engine engine;
    struct io_uring ring;
    uintptr_t registered; /* the start of the one registered buffer */
    uint64_t registered_bytes;

    /* What was submitted and the kernel has not taken yet, oldest first. */
    struct stl_transfer *waiting[STL_QUEUE_DEPTH];
    uint64_t submitted;
    uint64_t taken;
    int failure; /* 0, or the negative errno with which the kernel stopped taking transfers */
};

/* This counter exists for ThreadSanitizer. liburing maps and unmaps its rings with bare system
 * calls, which the sanitizer does not see, so it reports a race between a new ring and a closed one
 * at the same address. Closing releases the counter and opening acquires it, which orders the two.
 */
static atomic_uint rings_closed;

static void close_ring(struct io_uring *ring)
{
    atomic_fetch_add_explicit(&rings_closed, 1, memory_order_release);
    io_uring_queue_exit(ring);
}

static void uring_submit(struct stl_engine *engine, struct stl_transfer *transfer)
{
    struct uring *uring = (struct uring *)engine;
    uring->waiting[uring->submitted++ % STL_QUEUE_DEPTH] = transfer;
    if (uring->failure)
        return;
    struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);
    if ((uintptr_t)transfer->buffer - uring->registered < uring->registered_bytes)
        io_uring_prep_read_fixed(entry, transfer->fd, transfer->buffer, transfer->length,
                                 transfer->offset, 0);
    else
        io_uring_prep_read(entry, transfer->fd, transfer->buffer, transfer->length,
                           transfer->offset);
    io_uring_sqe_set_data(entry, transfer);
}

/* Hands the queued transfers to the kernel, and waits for `wanted` completions. An error that will
 * not pass is kept in uring->failure. */
static void submit_and_wait(struct uring *uring, size_t wanted)
{
    int rc =
        uring->failure ? uring->failure : io_uring_submit_and_wait(&uring->ring, (unsigned)wanted);
    if (!uring->failure)
        uring->taken = uring->submitted - io_uring_sq_ready(&uring->ring);
    if (rc >= 0 || rc == -EINTR)
        return;
    if (rc != -EAGAIN && rc != -EBUSY && rc != -ENOMEM)
        uring->failure = rc;
    /* Reads that the kernel has already taken will still finish, so wait a millisecond for them. */
    struct pollfd ring = {.fd = uring->ring.ring_fd, .events = POLLIN};
    poll(&ring, 1, 1);
}

static size_t uring_reap(struct stl_engine *engine, struct stl_transfer **finished, size_t wanted)
{
    struct uring *uring = (struct uring *)engine;
    submit_and_wait(uring, wanted);

    size_t count = 0;
    unsigned head;
    struct io_uring_cqe *completion;
    io_uring_for_each_cqe (&uring->ring, head, completion) {
        finished[count] = io_uring_cqe_get_data(completion);
        finished[count++]->result = completion->res;
    }
    io_uring_cq_advance(&uring->ring, (unsigned)count);
    /* A failed ring will never take the transfers that wait, so they end with its error. */
    while (uring->failure && uring->taken < uring->submitted) {
        finished[count] = uring->waiting[uring->taken++ % STL_QUEUE_DEPTH];
        finished[count++]->result = uring->failure;
    }
    return count;
}

static bool uring_offer(struct stl_engine *engine, void *memory, uint64_t bytes)
{
    struct uring *uring = (struct uring *)engine;
    const struct iovec vector = {memory, bytes};
    if (bytes > STL_GIB || io_uring_register_buffers(&uring->ring, &vector, 1) < 0)
        return false;
    uring->registered = (uintptr_t)memory;
    uring->registered_bytes = bytes;
    return true;
}

static void uring_destroy(struct stl_engine *engine)
{
    struct uring *uring = (struct uring *)engine;
    /* Unpin the buffer now. Closing the ring would do so only some time later. */
    if (uring->registered_bytes)
        io_uring_unregister_buffers(&uring->ring);
    close_ring(&uring->ring);
    free(uring);
}

/* Makes a ring and checks that it works. Returns 0 or a negative errno. */
static int open_ring(struct io_uring *ring)
{
    int rc = -EINVAL;
#ifdef IORING_SETUP_COOP_TASKRUN
    /* These flags spare an interrupt for each completion. Kernels before 5.19 refuse them. */
    rc = io_uring_queue_init(STL_QUEUE_DEPTH, ring,
                             IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG);
#endif
    if (rc == -EINVAL)
        rc = io_uring_queue_init(STL_QUEUE_DEPTH, ring, 0);
    if (rc < 0)
        return rc;
    (void)atomic_load_explicit(&rings_closed, memory_order_acquire);

    /* This feature flag came with IORING_OP_READ, in Linux 5.6. Then try an empty operation,
     * because a seccomp filter may allow making a ring but not using it. */
    rc = ring->features & IORING_FEAT_RW_CUR_POS ? 0 : -ENOSYS;
    if (rc == 0) {
        io_uring_prep_nop(io_uring_get_sqe(ring));
        rc = io_uring_submit_and_wait(ring, 1);
    }
    struct io_uring_cqe *completion;
    if (rc >= 0 && (rc = io_uring_peek_cqe(ring, &completion)) == 0)
        io_uring_cqe_seen(ring, completion);
    else
        close_ring(ring);
    return rc;
}

int stl_uring_create(struct stl_engine **out, stl_error *err)
{
    static const struct stl_engine_ops ops = {
        .submit = uring_submit, .reap = uring_reap, .offer = uring_offer, .destroy = uring_destroy};
    struct uring *uring = calloc(1, sizeof *uring);
    if (!uring)
        return stl_fail_memory(err);
    int rc = open_ring(&uring->ring);
    if (rc < 0) {
        free(uring);
        return stl_fail_errno(err, -rc, "io_uring is not available%s",
                              rc == -ENOMEM ? " (its rings count against `ulimit -l`)" : "");
    }
    uring->engine.ops = &ops;
    *out = &uring->engine;
    return 0;
}
