/* Undoes one step of a chunk's encoding. The steps keep no state, so any thread may call them. */
#ifndef STL_CHUNKS_CODEC_H
#define STL_CHUNKS_CODEC_H

#include <stdbool.h>

#include "stloader.h"

struct stl_codec_step {
    const uint8_t *in;
    uint64_t in_bytes;
    uint8_t *out; /* unused by a checksum, whose result is the start of `in` */
    uint64_t capacity;
    uint64_t shuffle_bytes;
};

/* Such as "zstd", or NULL for a value that is no stl_codec. */
const char *stl_codec_name(uint32_t codec);

/* Loads the codec's library, which stl_codec_undo needs. `label` names the data in a message. */
int stl_codec_load(stl_codec codec, const char *label, stl_error *err);

static inline bool stl_codec_is_checksum(stl_codec codec)
{
    return codec == STL_CODEC_FLETCHER32 || codec == STL_CODEC_CRC32C;
}

/* Returns the size of the result, -ENOMEM, or -EINVAL if the input is damaged or gives too much. */
int64_t stl_codec_undo(stl_codec codec, const struct stl_codec_step *step);

/* ---- filters.c: the steps that need no library ---- */

int64_t stl_unshuffle(const struct stl_codec_step *step);
int64_t stl_check_fletcher32(const struct stl_codec_step *step);
int64_t stl_check_crc32c(const struct stl_codec_step *step);

#endif
