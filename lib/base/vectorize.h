/* Builds a hot loop twice, and picks the wider one at run time. The target_clones attribute would
 * do this, but its resolver runs before the sanitizers are ready, and musl has none. */
#ifndef STL_BASE_VECTORIZE_H
#define STL_BASE_VECTORIZE_H

#define STL_LOOP static inline __attribute__((always_inline))

/* Defines `name`, which calls the STL_LOOP function `body`. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#ifdef __x86_64__
#define STL_VECTORIZED(name, body, parameters, arguments)                                          \
    __attribute__((target("avx2"))) static void name##_avx2 parameters                             \
    {                                                                                              \
        body arguments;                                                                            \
    }                                                                                              \
    static void name parameters                                                                    \
    {                                                                                              \
        if (__builtin_cpu_supports("avx2"))                                                        \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            body arguments;                                                                        \
    }
#else
#define STL_VECTORIZED(name, body, parameters, arguments)                                          \
    static void name parameters                                                                    \
    {                                                                                              \
        body arguments;                                                                            \
    }
#endif
// NOLINTEND(bugprone-macro-parentheses)

#endif
