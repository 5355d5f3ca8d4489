/* Reads the Python literals of a .npy header, a token at a time. Nothing is evaluated. */
#ifndef STL_FORMAT_LITERAL_H
#define STL_FORMAT_LITERAL_H

#include <stdbool.h>

#include "stloader.h"

struct stl_literal {
    const char *start;
    const char *at;
    const char *end;
    bool latin1;       /* the text's encoding; else UTF-8 */
    const char *label; /* the file or option that it came from, for messages */
    stl_error *err;
};

/* Fails, saying what was expected at the current place. */
int stl_literal_fail(const struct stl_literal *text, const char *expected);

/* The next character that is not white space, or -1 at the end. */
int stl_literal_peek(struct stl_literal *text);

/* Steps past `token` if it is next. */
bool stl_literal_accept(struct stl_literal *text, const char *token);
/* The same, but fails if it is not. */
int stl_literal_expect(struct stl_literal *text, const char *token);

/* Steps to entry `index` of a list, tuple or dict, past the comma before it. Returns 1, or 0 if it
 * found and passed the closing bracket `closer` instead. */
int stl_literal_next_entry(struct stl_literal *text, size_t index, const char *closer);

/* Parses a string into UTF-8, for the caller to free. */
int stl_literal_string(struct stl_literal *text, char **out);

/* Appends a tuple of lengths, or a lone one, to a shape of up to STL_MAX_RANK axes. */
int stl_literal_shape(struct stl_literal *text, uint64_t *shape, uint32_t *rank);

#endif
