/* The warnings of one array or loader: texts about calls that work, but probably do not do what the
 * caller meant. One thread at a time may add to a list, while any thread reads it. */
#ifndef STL_BASE_WARNINGS_H
#define STL_BASE_WARNINGS_H

#include <stdatomic.h>

#include "base/error.h"

#define STL_MAX_WARNINGS 16

/* A zeroed struct is an empty list. */
struct stl_warnings {
    _Atomic size_t count;
    char *texts[STL_MAX_WARNINGS];
    const char *formats[STL_MAX_WARNINGS]; /* tell the kinds of warning apart */
};

/* Adds a warning, unless the list is full or already has one with this format. The text says what
 * will go wrong, and names the argument that avoids it. Fails only if memory runs out. */
int stl_warn(struct stl_warnings *warnings, stl_error *err, const char *format, ...)
    STL_PRINTF(3, 4);

/* Returns NULL past the last warning. A text stays valid until the list is cleared. */
const char *stl_warning_at(const struct stl_warnings *warnings, size_t index);

/* Moves the warnings of `from` to `into`, and drops those of a kind that `into` already has. */
void stl_warnings_take(struct stl_warnings *into, struct stl_warnings *from);

void stl_warnings_clear(struct stl_warnings *warnings);

#endif
