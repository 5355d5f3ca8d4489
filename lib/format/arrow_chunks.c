#include "format/arrow_chunks.h"

#include <stdlib.h>

#include "chunks/encoded.h"

/* Fills in the table and the grid. */
static int list_buffers(struct stl_encoded_chunks *chunks, const struct stl_arrow_survey *survey,
                        stl_error *err)
{
    const size_t count = survey->places->batch_count;
    uint64_t *sizes = calloc(count, sizeof *sizes);
    chunks->table = calloc(count, sizeof *chunks->table);
    int rc = sizes && chunks->table ? 0 : stl_fail_memory(err);
    uint64_t total = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        const struct stl_arrow_place *buffer = &survey->buffers[i];
        chunks->table[i] = (stl_chunk_place){buffer->offset, buffer->stored_bytes, 0,
                                             buffer->codec != *chunks->codecs};
        survey->places->batches[i].offset += total - buffer->offset;
        total += sizes[i] = buffer->bytes;
        if ((buffer->codec && buffer->codec != *chunks->codecs) || total > INT64_MAX)
            rc = stl_fail_value(err, "%s is damaged: its batches differ in codec, or are too large",
                                survey->label);
    }
    if (rc == 0)
        rc = stl_grid_init_uneven(&chunks->base.grid, sizes, count, 1, err);
    free(sizes);
    return rc;
}

static int describe(struct stl_encoded_chunks *chunks, struct stl_source *file,
                    const struct stl_arrow_survey *survey, stl_error *err)
{
    chunks->base.files = (struct stl_source **)malloc(sizeof(struct stl_source *));
    if (!chunks->base.files)
        return stl_fail_memory(err);
    chunks->base.files[chunks->base.file_count++] = stl_source_retain(file);
    const int rc = list_buffers(chunks, survey, err);
    return rc < 0 ? rc : stl_encoded_chunks_finish(chunks, err);
}

int stl_arrow_use_chunks(struct stl_source **source, const struct stl_arrow_survey *survey,
                         stl_error *err)
{
    uint32_t codec = 0;
    for (size_t i = 0; i < survey->places->batch_count && !codec; i++)
        codec = survey->buffers[i].codec;
    if (!codec)
        return 0;
    struct stl_encoded_chunks *chunks = stl_encoded_chunks_create(survey->label);
    if (!chunks)
        return stl_fail_memory(err);
    chunks->codecs[chunks->codec_count++] = codec;
    chunks->item_bytes = 1;
    struct stl_source *file = *source;
    int rc = describe(chunks, file, survey, err);
    if (rc < 0) {
        stl_chunks_destroy(&chunks->base);
        return rc;
    }
    if ((rc = stl_source_from_chunks(source, file->name, &chunks->base, err)) < 0)
        return rc;
    (*source)->type = file->type;
    stl_source_release(file);
    return 0;
}
