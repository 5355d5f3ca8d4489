/* Definitions for the linker's --wrap. */
#ifndef T_WRAP_H
#define T_WRAP_H

#define REAL(name) __real_##name

// NOLINTBEGIN(*-macro-parentheses)
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters
// NOLINTEND(*-macro-parentheses)

#endif
