/* What the files of the fuzz program share. */
#ifndef T_FUZZ_TARGET_H
#define T_FUZZ_TARGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "chunks/chunks.h"

_Noreturn void fail_requirement(const char *what);

/* Aborts, saying what was expected, unless it holds. */
static inline void require(bool holds, const char *what)
{
    if (!holds)
        fail_requirement(what);
}

/* Requires one line of text. */
void check_message(const char *message);

/* Decodes a chunk into `out`, directly or through the working memory. */
int decode_chunk(const struct stl_chunks *chunks, uint64_t index, const uint8_t *const *stored,
                 bool into_half, uint8_t *out, stl_error *err);

void try_chunk(const uint8_t *data, size_t size);
void try_image(uint8_t choice, const uint8_t *data, size_t size);
void try_server_text(const uint8_t *data, size_t size);
void try_state(uint8_t choice, const uint8_t *data, size_t size);

#endif
