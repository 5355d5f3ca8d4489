/* Compiles a hot loop with and without AVX2, and picks one at run time. The target_clones attribute
 * would do this, but its resolver runs before the sanitizers are ready, and musl has none. */
#ifndef STL_BASE_VECTORIZE_H
#define STL_BASE_VECTORIZE_H

/* Marks a function that is always inlined, and so is compiled anew for each caller's instructions
 * and constant arguments. */
#define STL_LOOP static inline __attribute__((always_inline))

/* Defines the function `name`, which calls the best build of the STL_LOOP function `body`.
 * `parameters` and `arguments` are lists in parentheses. */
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
