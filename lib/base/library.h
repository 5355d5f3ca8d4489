/* Shared libraries that only some users need. Each is loaded by its soname when it is first needed,
 * and is never unloaded. So neither the build nor any other user depends on it. */
#ifndef STL_BASE_LIBRARY_H
#define STL_BASE_LIBRARY_H

#include <stdatomic.h>

#include "stloader.h"

struct stl_symbol {
    const char *name;
    void *pointer; /* to the function pointer that receives its address */
};

/* For a struct of function pointers whose members are named as the library's functions are. */
// clang-format off
#define STL_SYMBOL(table, member) {#member, &(table).member}
// clang-format on

struct stl_library {
    const char *soname;
    const char *package;              /* on Debian and Ubuntu */
    const struct stl_symbol *symbols; /* ends with one whose name is NULL */
    atomic_bool loaded;
};

/* Fills in the function pointers, unless that has been done. Any thread may call it. If the library
 * is missing, it fails with -ENOSYS and a message that begins with `user`, such as "zstd data". */
int stl_library_load(struct stl_library *library, const char *user, stl_error *err);

#endif
