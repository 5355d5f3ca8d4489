/* Batches whose ids come from the caller. */
#include <stdlib.h>

#include "base/error.h"
#include "base/ids.h"
#include "loader/loader.h"

static void push(struct stl_submissions *list, struct stl_submission *submission)
{
    submission->next = NULL;
    *(list->first ? &list->last->next : &list->first) = submission;
    list->last = submission;
}

struct stl_submission *stl_submissions_pop(struct stl_submissions *list)
{
    struct stl_submission *first = list->first;
    if (first)
        list->first = first->next;
    return first;
}

void stl_submissions_clear(struct stl_submissions *list)
{
    while (list->first)
        free(stl_submissions_pop(list));
}

static int make_submission(stl_loader *loader, uint64_t count, struct stl_submission **out,
                           stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc == 0 && loader->options.batch_size)
        rc = stl_fail_value(err, "only a loader with a batch_size of 0 takes ids from the caller");
    if (rc < 0 || (rc = stl_loader_start(loader, err)) < 0)
        return rc;
    *out = malloc(sizeof **out + count * sizeof *(*out)->ids);
    if (!*out)
        return stl_fail_memory(err);
    (*out)->count = count;
    return 0;
}

static int fetch_ids(struct stl_device *device, void *out, const stl_buffer *ids, void *stream,
                     stl_error *err)
{
    if (device->kind != STL_DEVICE_CUDA)
        return stl_fail_value(err, "the row ids are on a GPU, but the loader is on the CPU");
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    rc = stl_device_copy_now(device, out, ids->data, ids->count * stl_dtype_bytes(ids->dtype),
                             stream == STL_NO_STREAM ? NULL : stream, err);
    device->ops->leave(device, &scope);
    return rc;
}

int stl_loader_submit(stl_loader *loader, const stl_buffer *given, void *stream, stl_error *err)
{
    stl_buffer ids;
    struct stl_submission *submission;
    int rc = stl_ids_describe(&ids, given, err);
    if (rc < 0 || (rc = make_submission(loader, ids.count, &submission, err)) < 0)
        return rc;
    if (ids.on_device && ids.count) {
        rc = fetch_ids(loader->device, submission->ids, &ids, stream, err);
        ids.data = submission->ids;
    }
    if (rc == 0)
        rc = stl_ids_widen(submission->ids, ids.data, ids.count, ids.dtype,
                           loader->fields[0]->shape[0], err);
    if (rc < 0) {
        free(submission);
        return rc;
    }
    pthread_mutex_lock(&loader->lock);
    push(&loader->submitted, submission);
    loader->submitted_count++;
    stl_loader_tell_reader(loader);
    pthread_mutex_unlock(&loader->lock);
    return 0;
}

int stl_loader_submit_end(stl_loader *loader, stl_error *err)
{
    struct stl_submission *end;
    int rc = make_submission(loader, 0, &end, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&loader->lock);
    end->count = loader->submitted_count;
    push(&loader->ends, end);
    pthread_cond_broadcast(&loader->for_consumer);
    pthread_mutex_unlock(&loader->lock);
    return 0;
}
