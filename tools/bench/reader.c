#include "reader.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int reader_open(struct reader *reader, const struct dataset *dataset, bool random, bool direct,
                bool cold)
{
    *reader = (struct reader){.dataset = dataset, .random = random, .direct = true};
    size_t count = MIN(dataset->shard_count, READER_FILES);
    for (size_t i = 0; i < count; i++) {
        struct file *file = &reader->files[i];
        if (file_open(file, &dataset->shards[i * dataset->shard_count / count], direct) < 0)
            return -1;
        reader->file_count++;
        const stl_shard_info *shard = file->shard;
        reader->spans[i] = file_extent(file, shard->offset,
                                       (shard->rows - 1) * shard->row_stride + dataset->row_bytes);
        reader->rows += shard->rows;
        reader->alignment = MAX(reader->alignment, file->alignment);
        reader->direct &= file->alignment > 1;
        posix_fadvise(file->fd, 0, 0, random ? POSIX_FADV_RANDOM : POSIX_FADV_SEQUENTIAL);
    }
    reader->evict = cold && !reader->direct;
    return 0;
}

void reader_close(struct reader *reader)
{
    while (reader->file_count)
        close(reader->files[--reader->file_count].fd);
}

static int open_ring(struct io_uring *ring, unsigned depth)
{
#ifdef IORING_SETUP_DEFER_TASKRUN
    if (!io_uring_queue_init(depth, ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN))
        return 0;
#endif
    return io_uring_queue_init(depth, ring, 0);
}

bool reader_has_io_uring(void)
{
    struct io_uring ring;
    if (open_ring(&ring, 1) < 0)
        return false;
    io_uring_queue_exit(&ring);
    return true;
}

uint64_t reader_slot_bytes(const struct reader *reader, uint64_t read_bytes)
{
    uint64_t padding = reader->random ? reader->alignment - 1 : 0;
    return round_up(read_bytes + padding, MAX(reader->alignment, 4 * KIB));
}

struct request {
    struct extent extent;
    uint64_t useful_bytes;
};

/* One thread's share of a run. */
struct worker {
    struct reader *reader;
    const struct reader_setting *setting;
    uint8_t *buffer;
    uint64_t slot_bytes;
    uint64_t pieces; /* sequential reads that cover the files once */
    uint64_t random;
    double count_from; /* what comes before is the lead-in */
    double deadline;
    double byte_limit;
    double begin, end, bytes; /* of what was counted */
    int rc;
};

static struct request random_request(struct worker *worker)
{
    const struct reader *reader = worker->reader;
    const struct file *file = reader->files;
    uint64_t row = next_random(&worker->random) % reader->rows;
    while (row >= file->shard->rows)
        row -= file++->shard->rows;
    /* A row longer than one read stands for all of its pieces. */
    uint64_t bytes = worker->setting->read_bytes;
    uint64_t piece = next_random(&worker->random) % (reader->dataset->row_bytes / bytes);
    uint64_t offset = file->shard->offset + row * file->shard->row_stride + piece * bytes;
    return (struct request){file_extent(file, offset, bytes), bytes};
}

static struct request sequential_request(struct worker *worker)
{
    struct reader *reader = worker->reader;
    uint64_t bytes = worker->setting->read_bytes;
    uint64_t piece = atomic_fetch_add(&reader->cursor, bytes) / bytes % worker->pieces;
    const struct extent *span = reader->spans;
    while (piece >= divide_up(span->needed, bytes))
        piece -= divide_up(span++->needed, bytes);
    uint64_t length = MIN(bytes, span->needed - piece * bytes);
    return (struct request){file_extent(span->file, span->offset + piece * bytes, length), length};
}

static struct request next_request(struct worker *worker)
{
    return worker->reader->random ? random_request(worker) : sequential_request(worker);
}

/* Counts bytes that have just come, and returns whether to go on. */
static bool count_bytes(struct worker *worker, uint64_t bytes)
{
    worker->end = now();
    if (worker->begin == 0) {
        if (worker->end >= worker->count_from)
            worker->begin = worker->end;
        return true;
    }
    worker->bytes += (double)bytes;
    return worker->bytes == 0 ||
           (worker->end < worker->deadline && worker->bytes < worker->byte_limit);
}

static int read_blocking(struct worker *worker)
{
    struct request request;
    do {
        request = next_request(worker);
        if (extent_read(&request.extent, worker->buffer, 0) < 0)
            return -1;
    } while (count_bytes(worker, request.useful_bytes));
    return 0;
}

struct queue {
    struct io_uring ring;
    struct request *requests;
    bool registered;
    unsigned in_flight;
};

static void queue_read(struct worker *worker, struct queue *queue, struct request *request)
{
    *request = next_request(worker);
    const struct extent *extent = &request->extent;
    uint8_t *slot = worker->buffer + (size_t)(request - queue->requests) * worker->slot_bytes;
    struct io_uring_sqe *sqe = io_uring_get_sqe(&queue->ring);
    io_uring_prep_read(sqe, extent->file->fd, slot, (unsigned)extent->bytes, extent->offset);
    if (queue->registered)
        sqe->opcode = IORING_OP_READ_FIXED;
    io_uring_sqe_set_data(sqe, request);
    queue->in_flight++;
}

/* Returns only when no read is in flight, unless the ring itself fails. */
static int keep_full(struct worker *worker, struct queue *queue)
{
    int rc = 0;
    bool going = true;
    for (unsigned i = 0; i < worker->setting->depth; i++)
        queue_read(worker, queue, &queue->requests[i]);
    while (queue->in_flight) {
        int result = io_uring_submit_and_wait(&queue->ring, 1);
        if (result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY)
            return FAIL("io_uring failed: %s", strerror(-result));
        uint64_t bytes = 0;
        struct io_uring_cqe *cqe;
        while (io_uring_peek_cqe(&queue->ring, &cqe) == 0) {
            struct request *request = io_uring_cqe_get_data(cqe);
            uint64_t done = (uint64_t)MAX(cqe->res, 0);
            io_uring_cqe_seen(&queue->ring, cqe);
            queue->in_flight--;
            /* pread finishes a short read, and repeats a failed one to name the cause. */
            size_t slot = (size_t)(request - queue->requests);
            if (rc == 0)
                rc =
                    extent_read(&request->extent, worker->buffer + slot * worker->slot_bytes, done);
            bytes += request->useful_bytes;
            if (going && rc == 0)
                queue_read(worker, queue, request);
        }
        going = going && rc == 0 && count_bytes(worker, bytes);
    }
    return rc;
}

static int read_queued(struct worker *worker)
{
    unsigned depth = worker->setting->depth;
    struct queue queue = {0};
    /* A ring too large for the locked-memory limit leaves this thread to pread. */
    if (open_ring(&queue.ring, depth) < 0)
        return read_blocking(worker);
    struct iovec memory = {worker->buffer, depth * worker->slot_bytes};
    queue.registered = io_uring_register_buffers(&queue.ring, &memory, 1) == 0;
    queue.requests = calloc(depth, sizeof *queue.requests);
    int rc = queue.requests ? keep_full(worker, &queue) : FAIL("out of memory");
    /* Closing the ring would unpin the memory only some time later. */
    if (queue.registered)
        io_uring_unregister_buffers(&queue.ring);
    io_uring_queue_exit(&queue.ring);
    free(queue.requests);
    return rc;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    worker->rc = worker->setting->depth ? read_queued(worker) : read_blocking(worker);
    return NULL;
}

int reader_time(struct reader *reader, const struct reader_setting *setting, double seconds,
                double *bytes_per_s)
{
    if (reader->evict && dataset_evict(reader->dataset) < 0)
        return -1;
    uint64_t slot_bytes = reader_slot_bytes(reader, setting->read_bytes);
    size_t share = MAX(setting->depth, 1) * slot_bytes;
    uint8_t *buffer = buffer_allocate(setting->threads * share);
    if (!buffer)
        return -1;

    uint64_t pieces = 0;
    for (size_t i = 0; i < reader->file_count; i++)
        pieces += divide_up(reader->spans[i].needed, setting->read_bytes);
    /* Cold reads through the page cache must end before they meet their own data again. */
    double all_bytes = (double)reader->rows * (double)reader->dataset->row_bytes;
    double cold_bytes = reader->random ? all_bytes / 8 : all_bytes;
    double start = now() + (reader->evict ? 0 : seconds / 8);
    struct worker workers[MAX_THREADS];
    for (unsigned i = 0; i < setting->threads; i++)
        workers[i] = (struct worker){
            .reader = reader,
            .setting = setting,
            .buffer = buffer + i * share,
            .slot_bytes = slot_bytes,
            .pieces = pieces,
            .random = next_random(&reader->seed),
            .count_from = start,
            .deadline = start + seconds,
            .byte_limit = reader->evict ? cold_bytes / setting->threads : INFINITY,
            .begin = reader->evict ? start : 0,
        };
    int rc = run_threads(work, workers, sizeof *workers, setting->threads);
    buffer_free(buffer, setting->threads * share);

    double begin = INFINITY, end = 0, bytes = 0;
    for (unsigned i = 0; i < setting->threads; i++) {
        rc = MIN(rc, workers[i].rc);
        begin = fmin(begin, workers[i].begin);
        end = fmax(end, workers[i].end);
        bytes += workers[i].bytes;
    }
    *bytes_per_s = bytes / (end - begin);
    return rc;
}
