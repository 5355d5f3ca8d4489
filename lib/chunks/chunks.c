#include "chunks/chunks.h"

#include <stdlib.h>
#include <string.h>

#include "base/math.h"

void *stl_chunks_allocate(size_t bytes, const struct stl_chunks_ops *ops, const char *label)
{
    struct stl_chunks *chunks = calloc(1, bytes);
    char *copy = chunks ? strdup(label) : NULL;
    if (!copy) {
        free(chunks);
        return NULL;
    }
    chunks->ops = ops;
    chunks->label = copy;
    chunks->alignment = 1;
    chunks->index_bytes = bytes;
    return chunks;
}

void stl_chunks_destroy(struct stl_chunks *chunks)
{
    if (!chunks)
        return;
    if (chunks->ops->clear)
        chunks->ops->clear(chunks);
    for (size_t i = 0; i < chunks->file_count; i++)
        stl_source_release(chunks->files[i]);
    stl_grid_clear(&chunks->grid);
    free((void *)chunks->files);
    free(chunks->label);
    free(chunks->note);
    free(chunks);
}

void stl_source_set_chunks(struct stl_source *source, struct stl_chunks *chunks)
{
    source->chunks = chunks;
    source->destroy_chunks = stl_chunks_destroy;
}

int stl_source_from_chunks(struct stl_source **out, const char *name, struct stl_chunks *chunks,
                           stl_error *err)
{
    const int rc = stl_source_from_name(out, name, err);
    if (rc < 0) {
        stl_chunks_destroy(chunks);
        return rc;
    }
    stl_source_set_chunks(*out, chunks);
    (*out)->bytes = chunks->grid.bytes;
    (*out)->first_rows_crc = chunks->file_count ? chunks->files[0]->first_rows_crc : 0;
    if (chunks->grid.starts.values)
        chunks->index_bytes += 3 * sizeof(uint64_t) * chunks->grid.count;
    return 0;
}

uint64_t stl_chunks_typical_bytes(const struct stl_chunks *chunks)
{
    return stl_div_up(chunks->grid.bytes, stl_max(chunks->grid.count, 1));
}

int stl_source_prepare_chunks(struct stl_source *source, stl_error *err)
{
    if (!source->chunks->ops->prepare)
        return 0;
    stl_process_lock(&source->decode_lock);
    const int rc = source->chunks->ops->prepare(source->chunks, err);
    stl_process_unlock(&source->decode_lock);
    return rc;
}
