/* Chunks that each have a file of their own, as in a Zarr array without shards. There may be
 * millions, so none is looked at before it is needed, and the thread that decodes it reads it. */
#ifndef STL_CHUNKS_CHUNK_FILES_H
#define STL_CHUNKS_CHUNK_FILES_H

#include "base/error.h"
#include "chunks/chunks.h"

/* Of the memory that a file is read into, and of its size. */
#define STL_CHUNK_FILE_ALIGNMENT 4096

struct stl_chunk_files;

/* `options` has been checked, and has a `remote` if it needs one. */
int stl_chunk_files_create(struct stl_chunk_files **out, const stl_chunk_options *options,
                           stl_error *err);
void stl_chunk_files_destroy(struct stl_chunk_files *files);

/* NULL if the files are local. */
const stl_remote *stl_chunk_files_remote(const struct stl_chunk_files *files);

/* The name of a chunk's file within its folder, for a message. */
struct stl_phrase stl_chunk_files_quote(const struct stl_chunk_files *files, uint64_t index);

/* Reads the file of the task's chunk into one of its halves. Returns 1, or 0 if there is none. */
int stl_chunk_files_read(const struct stl_chunk_files *files, struct stl_chunk_task *task,
                         uint8_t *out, uint64_t *bytes, stl_error *err);

#endif
