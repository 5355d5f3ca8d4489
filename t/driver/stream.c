/* Streams, events and captures. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"

/* One recording of an event. */
struct moment {
    unsigned references;
    bool reached;
    struct timespec time;
};

struct event {
    struct moment *latest;
    unsigned flags;
    int device;
};

struct work {
    struct work *next;
    struct moment *awaits;
    struct moment *reaches;
    void (*run)(void *);
    max_align_t argument[];
};

struct stream {
    struct stream *next;
    pthread_t thread;
    pthread_cond_t queued;
    struct work *first; /* stays in the queue while it runs */
    struct work *last;
    int device;
    bool ending;
    bool capturing;
    bool spoiled;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* owns all of the above */
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static struct stream *streams;
static struct stream *default_streams[DEVICES];
static _Thread_local int capture_mode;

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        fake_abort("out of memory");
    return memory;
}

static struct moment *hold(struct moment *moment)
{
    if (moment)
        moment->references++;
    return moment;
}

static void drop(struct moment *moment)
{
    if (moment && --moment->references == 0)
        free(moment);
}

static void await(struct moment *moment)
{
    while (moment && !moment->reached)
        pthread_cond_wait(&progressed, &lock);
    drop(moment);
}

static void *serve(void *argument)
{
    struct stream *stream = argument;
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->ending) {
        struct work *work = stream->first;
        if (!work) {
            pthread_cond_wait(&stream->queued, &lock);
            continue;
        }
        await(work->awaits);
        if (work->run) {
            pthread_mutex_unlock(&lock);
            work->run(work->argument);
            pthread_mutex_lock(&lock);
        }
        if (work->reaches) {
            work->reaches->reached = true;
            clock_gettime(CLOCK_MONOTONIC, &work->reaches->time);
            drop(work->reaches);
            pthread_cond_broadcast(&progressed);
        }
        stream->first = work->next;
        free(work);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static struct stream *open_stream(void)
{
    struct stream *stream = allocate(sizeof *stream);
    stream->device = fake_current_device();
    pthread_cond_init(&stream->queued, NULL);
    if (pthread_create(&stream->thread, NULL, serve, stream) != 0)
        fake_abort("cannot start a stream's thread");
    stream->next = streams;
    streams = stream;
    return stream;
}

/* Takes the lock, and gives the stream behind a handle. The three lowest are default streams. */
static struct stream *lock_stream(void *handle)
{
    pthread_mutex_lock(&lock);
    if ((uintptr_t)handle > 2) {
        for (struct stream *stream = streams; stream; stream = stream->next)
            if (stream == handle)
                return stream;
        fake_abort("a stream was used after it was destroyed");
    }
    struct stream **stream = &default_streams[fake_current_device()];
    return *stream ? *stream : (*stream = open_stream());
}

static int unlock(int result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

static struct work *add_work(struct stream *stream, size_t argument_bytes)
{
    struct work *work = allocate(sizeof *work + argument_bytes);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    pthread_cond_signal(&stream->queued);
    return work;
}

static struct moment *add_moment(struct stream *stream)
{
    return hold(add_work(stream, 0)->reaches = hold(allocate(sizeof(struct moment))));
}

/* Nothing that stloader queues belongs in a caller's graph. */
static bool spoils_capture(struct stream *stream)
{
    stream->spoiled |= stream->capturing;
    return stream->capturing;
}

int fake_enqueue(void *handle, void (*run)(void *), const void *argument, size_t bytes)
{
    int result = fake_refusal();
    if (result)
        return result;
    struct stream *stream = lock_stream(handle);
    if (spoils_capture(stream))
        return unlock(CAPTURE_INVALIDATED);
    struct work *work = add_work(stream, bytes);
    work->run = run;
    memcpy(work->argument, argument, bytes);
    return unlock(0);
}

void fake_stall_device(void)
{
    fake_controls.device_stalls++;
    pthread_mutex_lock(&lock);
    size_t count = 0;
    for (struct stream *stream = streams; stream; stream = stream->next)
        count++;
    struct moment **moments = allocate((count + 1) * sizeof(struct moment *));
    count = 0;
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->first)
            moments[count++] = add_moment(stream);
    while (count)
        await(moments[--count]);
    pthread_mutex_unlock(&lock);
    free(moments);
}

void fake_note_unsafe_call(void)
{
    pthread_mutex_lock(&lock);
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (capture_mode != CUDA_CAPTURE_RELAXED)
            spoils_capture(stream);
    pthread_mutex_unlock(&lock);
}

int cuCtxSynchronize(void)
{
    int result = fake_refusal();
    if (result)
        return result;
    pthread_mutex_lock(&lock);
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (spoils_capture(stream))
            result = CAPTURE_INVALIDATED;
    pthread_mutex_unlock(&lock);
    fake_stall_device();
    return result;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    const int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

int cuStreamCreate(void **stream, unsigned flags)
{
    int result = flags == CUDA_STREAM_NON_BLOCKING ? fake_refusal() : INVALID_VALUE;
    if (result)
        return result;
    fake_controls.live++;
    pthread_mutex_lock(&lock);
    *stream = open_stream();
    return unlock(0);
}

int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority)
{
    return priority > 0 ? INVALID_VALUE : cuStreamCreate(stream, flags);
}

/* Gives the lock back. */
static void close_stream(struct stream *stream)
{
    struct stream **link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    stream->ending = true;
    pthread_cond_signal(&stream->queued);
    pthread_mutex_unlock(&lock);
    pthread_join(stream->thread, NULL);
    pthread_cond_destroy(&stream->queued);
    free(stream);
}

int cuStreamDestroy_v2(void *stream)
{
    close_stream(lock_stream(stream));
    fake_controls.live--;
    return 0;
}

void fake_destroy_default_stream(int device)
{
    pthread_mutex_lock(&lock);
    struct stream *stream = default_streams[device];
    default_streams[device] = NULL;
    if (stream)
        close_stream(stream);
    else
        pthread_mutex_unlock(&lock);
}

int cuStreamSynchronize(void *handle)
{
    int result = fake_refusal();
    if (result)
        return result;
    struct stream *stream = lock_stream(handle);
    if (spoils_capture(stream))
        return unlock(CAPTURE_INVALIDATED);
    await(stream->first ? add_moment(stream) : NULL);
    return unlock(0);
}

int cuStreamWaitEvent(void *handle, void *event, unsigned flags)
{
    int result = flags ? INVALID_VALUE : fake_refusal();
    if (result)
        return result;
    struct stream *stream = lock_stream(handle);
    if (spoils_capture(stream))
        return unlock(CAPTURE_INVALIDATED);
    add_work(stream, 0)->awaits = hold(((struct event *)event)->latest);
    return unlock(0);
}

int cuStreamIsCapturing(void *handle, int *status)
{
    int result = fake_refusal();
    if (result)
        return result;
    *status = lock_stream(handle)->capturing;
    return unlock(0);
}

int cuStreamBeginCapture_v2(void *handle, int mode)
{
    struct stream *stream = lock_stream(handle);
    stream->capturing = true;
    stream->spoiled = false;
    return unlock(mode ? INVALID_VALUE : 0);
}

int cuStreamEndCapture(void *handle, void **graph)
{
    struct stream *stream = lock_stream(handle);
    stream->capturing = false;
    *graph = stream;
    return unlock(stream->spoiled ? CAPTURE_INVALIDATED : 0);
}

int cuGraphDestroy(void *graph)
{
    return graph ? 0 : INVALID_VALUE;
}

int cuEventCreate(void **out, unsigned flags)
{
    int result = fake_refusal();
    if (result)
        return result;
    struct event *event = allocate(sizeof *event);
    event->flags = flags;
    event->device = fake_current_device();
    fake_controls.live++;
    *out = event;
    return 0;
}

int cuEventDestroy_v2(void *event)
{
    pthread_mutex_lock(&lock);
    drop(((struct event *)event)->latest);
    free(event);
    fake_controls.live--;
    return unlock(0);
}

int cuEventRecord(void *handle, void *stream_handle)
{
    int result = fake_refusal();
    if (result)
        return result;
    struct event *event = handle;
    struct stream *stream = lock_stream(stream_handle);
    if (spoils_capture(stream))
        return unlock(CAPTURE_INVALIDATED);
    if (event->device != stream->device)
        return unlock(INVALID_CONTEXT);
    drop(event->latest);
    event->latest = add_moment(stream);
    return unlock(0);
}

int cuEventQuery(void *handle)
{
    int result = fake_refusal();
    if (result)
        return result;
    const struct event *event = handle;
    fake_note_unsafe_call();
    pthread_mutex_lock(&lock);
    return unlock(event->latest && !event->latest->reached ? CUDA_NOT_READY : 0);
}

int cuEventSynchronize(void *handle)
{
    int result = fake_refusal();
    if (result)
        return result;
    const struct event *event = handle;
    if (!(event->flags & CUDA_EVENT_BLOCKING_SYNC))
        fake_abort("a wait for this event would spin");
    fake_note_unsafe_call();
    pthread_mutex_lock(&lock);
    await(hold(event->latest));
    return unlock(0);
}

int cuEventElapsedTime(float *milliseconds, void *from, void *to)
{
    const struct event *a = from;
    const struct event *b = to;
    pthread_mutex_lock(&lock);
    if ((a->flags | b->flags) & CUDA_EVENT_DISABLE_TIMING || !a->latest || !b->latest ||
        !a->latest->reached || !b->latest->reached)
        fake_abort("an interval needs two timed events that have happened");
    *milliseconds = (float)(b->latest->time.tv_sec - a->latest->time.tv_sec) * 1e3F +
                    (float)(b->latest->time.tv_nsec - a->latest->time.tv_nsec) / 1e6F;
    return unlock(0);
}

struct call {
    void (*function)(void *);
    void *argument;
};

static void run_call(void *argument)
{
    const struct call *call = argument;
    call->function(call->argument);
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument)
{
    const struct call call = {function, argument};
    return fake_enqueue(stream, run_call, &call, sizeof call);
}

struct value_wait {
    _Atomic uint32_t *address;
    uint32_t value;
};

static void run_value_wait(void *argument)
{
    const struct value_wait *wait = argument;
    if (!fake_can_reach((uintptr_t)wait->address, sizeof *wait->address))
        fake_abort("a stream waits on memory that the GPU cannot reach");
    while ((int32_t)(*wait->address - wait->value) < 0)
        sched_yield();
}

int cuStreamWaitValue32_v2(void *stream, void *address, uint32_t value, unsigned flags)
{
    const struct value_wait wait = {address, value};
    if (fake_controls.cannot_wait_for_values)
        return NOT_SUPPORTED;
    return flags ? INVALID_VALUE : fake_enqueue(stream, run_value_wait, &wait, sizeof wait);
}
