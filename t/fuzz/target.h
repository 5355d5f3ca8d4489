/* What the files of the fuzz program share. */
#ifndef T_FUZZ_TARGET_H
#define T_FUZZ_TARGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Aborts, saying what was expected, unless it holds. */
void require(bool holds, const char *what);

/* Requires one line of text. */
void check_message(const char *message);

void try_image(uint8_t choice, const uint8_t *data, size_t size);
void try_server_text(const uint8_t *data, size_t size);
void try_state(uint8_t choice, const uint8_t *data, size_t size);

#endif
