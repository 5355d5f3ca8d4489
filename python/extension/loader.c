/* _core.Loader: an stl_loader that any thread may close at any time. */
#include "binding.h"

#include <errno.h>
#include <unistd.h>

/* How long a wait lasts before Python gets to run signal handlers and to notice a close. */
#define WAIT_SLICE_MS 50

/* The GIL guards every field. */
struct loader_object {
    PyObject ob_base;
    stl_loader *loader; /* NULL once closed */
    PyObject *fields;   /* a tuple of arrays, which keeps their memory alive */
    Py_ssize_t ragged_fields;
    size_t calls; /* in progress without the GIL */
    pid_t process;
    int32_t gpu; /* -1 on the CPU; known once started */
    bool with_index;
};

/* A library call that runs without the GIL, and that close waits for. */
struct call {
    struct loader_object *self;
    stl_loader *loader;
    PyThreadState *thread;
    stl_error err;
};

/* Raises an error if the loader is closed. */
static bool is_open(const struct loader_object *self)
{
    static const stl_error closed = {-EBADF, STL_ERROR_STATE, "the loader is closed"};
    if (!self->loader)
        raise_error(&closed);
    return self->loader != NULL;
}

/* Releases the GIL for a library call, unless the loader is closed. end_call takes it back. */
static bool begin_call(struct call *call, PyObject *self)
{
    call->self = (struct loader_object *)self;
    if (!is_open(call->self))
        return false;
    call->loader = call->self->loader;
    call->self->calls++;
    call->thread = PyEval_SaveThread();
    return true;
}

static void end_call(struct call *call)
{
    PyEval_RestoreThread(call->thread);
    call->self->calls--;
}

static PyObject *finish_call(struct call *call, int rc)
{
    end_call(call);
    return none_or_error(rc, &call->err);
}

/* Destroys the loader, once the calls that other threads have under way are finished. */
static void shut_down(struct loader_object *self)
{
    stl_loader *loader = self->loader;
    if (!loader)
        return;
    self->loader = NULL;
    /* In a forked child, the threads that were in a call no longer exist. */
    while (self->calls && self->process == getpid()) {
        PyThreadState *thread = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(thread);
    }
    PyThreadState *thread = PyEval_SaveThread();
    stl_loader_destroy(loader);
    PyEval_RestoreThread(thread);
    lease_collect();
}

static int close_on_main_thread(void *self)
{
    shut_down(self);
    Py_DECREF((PyObject *)self);
    return 0;
}

/* The garbage collector may run on one of this loader's own threads, which cannot wait for itself.
 * So the main thread closes it then. If Python's queue of such calls is full, it stays open. */
static PyObject *loader_close(PyObject *self, PyObject *Py_UNUSED(args))
{
    if (is_reading_chunk())
        Py_AddPendingCall(close_on_main_thread, Py_NewRef(self));
    else
        shut_down((struct loader_object *)self);
    return Py_NewRef(Py_None);
}

static void loader_dealloc(PyObject *self);

static int dealloc_on_main_thread(void *self)
{
    loader_dealloc(self);
    return 0;
}

static void loader_dealloc(PyObject *self)
{
    /* As in loader_close. */
    if (((struct loader_object *)self)->loader && is_reading_chunk()) {
        Py_AddPendingCall(dealloc_on_main_thread, self);
        return;
    }
    shut_down((struct loader_object *)self);
    Py_DECREF(((struct loader_object *)self)->fields);
    free_object(self);
}

static stl_array *field_at(PyObject *fields, Py_ssize_t index)
{
    return array_of(PyTuple_GetItem(fields, index));
}

/* Calls stl_loader_create on a tuple of arrays, and raises its error. */
static int create_over_tuple(stl_loader **out, PyObject *fields, const stl_loader_options *options)
{
    const Py_ssize_t count = PyTuple_Size(fields);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!Py_IS_TYPE(PyTuple_GetItem(fields, i), array_type)) {
            PyErr_SetString(PyExc_TypeError, "a field is not an array");
            return -1;
        }
    }
    stl_array **arrays = (stl_array **)PyMem_Malloc((size_t)count * sizeof(stl_array *));
    if (!arrays) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        arrays[i] = field_at(fields, i);
    stl_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_loader_create(out, arrays, (size_t)count, options, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)arrays);
    if (rc < 0)
        raise_error(&err);
    return rc;
}

PyObject *create_loader(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {
        "fields",     "batch_size", "seed",       "block_bytes", "shuffle_window", "memory",
        "shuffle",    "rank",       "world_size", "drop_last",   "no_pad",         "repeat",
        "with_index", "prefetch",   "io",         "device",      "device_number",  "draws",
        "gpu_memory", "share",      NULL};
    stl_loader_options options = {.size = sizeof options, .deferred = 1};
    PyObject *fields;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "O!|$KKKKKIIIIIIIIIIIO&KK", names, &PyTuple_Type, &fields,
            &options.batch_size, &options.seed, &options.block_bytes, &options.shuffle_window,
            &options.memory, &options.shuffle, &options.rank, &options.world_size,
            &options.drop_last, &options.no_pad, &options.repeat, &options.with_index,
            &options.prefetch, &options.io, &options.device, &options.device_number, convert_draws,
            &options.draws, &options.gpu_memory, &options.share))
        return NULL;
    stl_loader *loader;
    if (create_over_tuple(&loader, fields, &options) < 0)
        return NULL;
    struct loader_object *self = PyObject_New(struct loader_object, loader_type);
    if (!self) {
        stl_loader_destroy(loader);
        return NULL;
    }
    self->loader = loader;
    self->fields = Py_NewRef(fields);
    self->ragged_fields = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(fields); i++)
        self->ragged_fields += stl_array_is_ragged(field_at(fields, i)) != 0;
    self->calls = 0;
    self->process = getpid();
    self->gpu = -1;
    self->with_index = options.with_index;
    return (PyObject *)self;
}

/* Returns the index of the GPU, or None on the CPU. */
static PyObject *loader_start(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct call call;
    if (!begin_call(&call, self))
        return NULL;
    stl_loader_stats stats = {.size = sizeof stats};
    int rc = stl_loader_start(call.loader, &call.err);
    if (rc >= 0)
        rc = stl_loader_get_stats(call.loader, &stats, &call.err);
    end_call(&call);
    if (rc < 0 || stats.device != STL_DEVICE_CUDA)
        return none_or_error(rc, &call.err);
    call.self->gpu = (int32_t)stats.device_index;
    return PyLong_FromLong(call.self->gpu);
}

/* A ragged field's tensor is its values, which have one axis fewer than the array. */
static struct tensor_layout layout_of_field(const stl_batch *batch, size_t field,
                                            const stl_array *array)
{
    struct tensor_layout layout = {.data = stl_batch_data(batch, field),
                                   .dtype = stl_array_dtype(array),
                                   .rank = stl_array_rank(array)};
    const uint64_t *shape = stl_array_shape(array);
    if (stl_array_is_ragged(array)) {
        layout.rank--;
        memcpy(layout.shape, shape + 1, layout.rank * sizeof *shape);
        layout.shape[0] = stl_batch_items(batch, field);
        layout.longest_row = stl_batch_length(batch, field);
        return layout;
    }
    memcpy(layout.shape, shape, layout.rank * sizeof *shape);
    layout.shape[0] = stl_batch_rows(batch);
    if (layout.shape[1] == STL_ANY_LENGTH)
        layout.shape[1] = stl_batch_length(batch, field);
    return layout;
}

static struct tensor_layout layout_of_list(void *data, stl_dtype dtype, uint64_t count)
{
    return (struct tensor_layout){.data = data, .dtype = dtype, .rank = 1, .shape = {count}};
}

/* Puts a new tensor at `index` of the tuple. Returns false if that fails. */
static bool set_tensor(PyObject *tensors, Py_ssize_t index, struct lease *lease, int32_t gpu,
                       struct tensor_layout layout)
{
    uint64_t bytes = stl_dtype_bytes(layout.dtype);
    for (uint32_t axis = 0; axis < layout.rank; axis++)
        bytes *= layout.shape[axis];
    layout.gpu = gpu;
    lease_cover(lease, (size_t)index, layout.data, bytes);
    PyObject *tensor = tensor_create(lease, &layout);
    return tensor && PyTuple_SetItem(tensors, index, tensor) == 0;
}

/* A tuple of tensors: the batch's fields, the offsets of the ragged ones, and then the ids. */
static PyObject *wrap_batch(const struct loader_object *self, stl_batch *batch,
                            PyObject *stream_owner)
{
    const Py_ssize_t fields = PyTuple_Size(self->fields);
    const Py_ssize_t count = fields + self->ragged_fields + self->with_index;
    const uint64_t rows = stl_batch_rows(batch);
    struct lease *lease = lease_create(batch, (size_t)count, stream_owner);
    if (!lease)
        return NULL;
    PyObject *tensors = PyTuple_New(count);
    bool done = tensors != NULL;
    for (Py_ssize_t i = 0, next_offsets = fields; done && i < fields; i++) {
        const stl_array *array = field_at(self->fields, i);
        done = set_tensor(tensors, i, lease, self->gpu, layout_of_field(batch, (size_t)i, array));
        if (done && stl_array_is_ragged(array))
            done = set_tensor(
                tensors, next_offsets++, lease, self->gpu,
                layout_of_list(stl_batch_offsets(batch, (size_t)i), STL_INT32, rows + 1));
    }
    if (done && self->with_index)
        done = set_tensor(tensors, count - 1, lease, self->gpu,
                          layout_of_list(stl_batch_ids(batch), STL_INT64, rows));
    if (!done)
        Py_CLEAR(tensors);
    lease_release(lease);
    return tensors;
}

/* A read that timed out has the same code, but is a failure. */
static bool is_not_ready(int rc, const stl_error *err)
{
    return rc == -ETIMEDOUT && err->kind != STL_ERROR_IO;
}

/* Appends the next batch's tensors to `taken`, or an empty tuple at the end of an epoch. */
static PyObject *append_batch(const struct loader_object *self, stl_batch *batch,
                              PyObject *stream_owner, PyObject *taken)
{
    PyObject *tensors = batch ? wrap_batch(self, batch, stream_owner) : PyTuple_New(0);
    if (!tensors)
        return NULL;
    const int rc = PyList_Append(taken, tensors);
    Py_DECREF(tensors);
    if (rc < 0)
        return NULL;
    /* Only now, because stl_loader_next may still have needed the stream of a released batch. */
    lease_collect();
    return Py_NewRef(Py_None);
}

/* Takes a batch if one is ready, and otherwise waits a short time and takes nothing. The batch goes
 * into the caller's list, because Ctrl-C could drop a return value. */
static PyObject *loader_next(PyObject *object, PyObject *args)
{
    struct loader_object *self = (struct loader_object *)object;
    void *stream;
    PyObject *taken, *stream_owner;
    if (!PyArg_ParseTuple(args, "O!(O&O)", &PyList_Type, &taken, convert_pointer, &stream,
                          &stream_owner) ||
        !is_open(self))
        return NULL;
    struct call call;
    stl_batch *batch = NULL;
    int rc = stl_loader_next(self->loader, &batch, stream, 0, &call.err);
    if (rc >= 0)
        return append_batch(self, batch, stream_owner, taken);
    if (is_not_ready(rc, &call.err)) {
        if (!begin_call(&call, object))
            return NULL;
        rc = stl_loader_wait(call.loader, WAIT_SLICE_MS, &call.err);
        end_call(&call);
    }
    return rc == 0 || is_not_ready(rc, &call.err) ? Py_NewRef(Py_None) : raise_error(&call.err);
}

static PyObject *loader_batches(PyObject *object, PyObject *Py_UNUSED(args))
{
    const struct loader_object *self = (struct loader_object *)object;
    return is_open(self) ? PyLong_FromUnsignedLongLong(stl_loader_batches(self->loader)) : NULL;
}

static PyObject *loader_warning(PyObject *object, PyObject *position)
{
    const struct loader_object *self = (struct loader_object *)object;
    size_t index = PyLong_AsSize_t(position);
    if (PyErr_Occurred() || !is_open(self))
        return NULL;
    return Py_BuildValue("z", stl_loader_warning(self->loader, index));
}

static PyObject *loader_begin_epoch(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct call call;
    if (!begin_call(&call, self))
        return NULL;
    return finish_call(&call, stl_loader_begin_epoch(call.loader, &call.err));
}

static PyObject *loader_set_epoch(PyObject *self, PyObject *number)
{
    struct call call;
    uint64_t epoch = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred() || !begin_call(&call, self))
        return NULL;
    return finish_call(&call, stl_loader_set_epoch(call.loader, epoch, &call.err));
}

static PyObject *loader_save_state(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct call call;
    if (!begin_call(&call, self))
        return NULL;
    char json[STL_STATE_BYTES];
    int rc = stl_loader_save_state(call.loader, json, sizeof json, &call.err);
    end_call(&call);
    return rc < 0 ? raise_error(&call.err) : PyUnicode_FromString(json);
}

static PyObject *loader_load_state(PyObject *self, PyObject *text)
{
    struct call call;
    const char *json = PyUnicode_AsUTF8AndSize(text, NULL);
    if (!json || !begin_call(&call, self))
        return NULL;
    return finish_call(&call, stl_loader_load_state(call.loader, json, &call.err));
}

static PyObject *loader_submit(PyObject *self, PyObject *args)
{
    struct call call;
    stl_buffer ids;
    unsigned long long epoch, number;
    if (!PyArg_ParseTuple(args, "O&KK", convert_buffer, &ids, &epoch, &number) ||
        !begin_call(&call, self))
        return NULL;
    return finish_call(&call, stl_loader_submit_numbered(call.loader, &ids, epoch, number,
                                                         STL_NO_STREAM, &call.err));
}

static PyObject *loader_submit_end(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct call call;
    if (!begin_call(&call, self))
        return NULL;
    return finish_call(&call, stl_loader_submit_end(call.loader, &call.err));
}

#define COUNTER(name) #name, (unsigned long long)stats.name
#define FLAG(name) #name, stats.name ? Py_True : Py_False

static PyObject *loader_stats(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct call call;
    if (!begin_call(&call, self))
        return NULL;
    stl_loader_stats stats = {.size = sizeof stats};
    int rc = stl_loader_get_stats(call.loader, &stats, &call.err);
    /* The strings are the loader's, so a close must wait until they are copied. */
    PyEval_RestoreThread(call.thread);
    PyObject *result =
        rc < 0
            ? raise_error(&call.err)
            : Py_BuildValue(
                  "{sz sz sz sd sO sO sK sK sK sK sK sK sK sK sK sK sK sK sK sK sK sK sK sK sK sK}",
                  "io", stl_io_name((stl_io)stats.io), "io_reason", stats.io_reason, "strategy",
                  stats.strategy, "wait_seconds", (double)stats.wait_ns / 1e9, FLAG(uses_io_uring),
                  FLAG(registered_buffers), COUNTER(direct_files), COUNTER(buffered_files),
                  COUNTER(epoch), COUNTER(batches), COUNTER(rows), COUNTER(bytes_delivered),
                  COUNTER(bytes_read), COUNTER(read_requests), COUNTER(memory_budget),
                  COUNTER(memory_used), COUNTER(batch_memory), COUNTER(resident_bytes),
                  COUNTER(resident_filled), COUNTER(gpu_memory_used), COUNTER(gpu_hits),
                  COUNTER(host_hits), COUNTER(misses), COUNTER(bad_images), COUNTER(chunks_decoded),
                  COUNTER(bytes_decoded));
    call.self->calls--;
    return result;
}

static PyObject *loader_explain(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct call call;
    if (!begin_call(&call, self))
        return NULL;
    char text[STL_EXPLANATION_BYTES];
    int rc = stl_loader_explain(call.loader, text, sizeof text, &call.err);
    end_call(&call);
    return rc < 0 ? raise_error(&call.err) : PyUnicode_FromString(text);
}

static PyMethodDef methods[] = {
    {"batches", loader_batches, METH_NOARGS, NULL},
    {"begin_epoch", loader_begin_epoch, METH_NOARGS, NULL},
    {"close", loader_close, METH_NOARGS, NULL},
    {"explain", loader_explain, METH_NOARGS, NULL},
    {"load_state", loader_load_state, METH_O, NULL},
    {"next", loader_next, METH_VARARGS, NULL},
    {"save_state", loader_save_state, METH_NOARGS, NULL},
    {"set_epoch", loader_set_epoch, METH_O, NULL},
    {"start", loader_start, METH_NOARGS, NULL},
    {"stats", loader_stats, METH_NOARGS, NULL},
    {"submit", loader_submit, METH_VARARGS, NULL},
    {"submit_end", loader_submit_end, METH_NOARGS, NULL},
    {"warning", loader_warning, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, loader_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec loader_spec = {"stloader._core.Loader", sizeof(struct loader_object), 0, TYPE_FLAGS,
                           slots};
