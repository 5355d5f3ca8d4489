/* In the portable wheel, the library's calls of dlopen come here, through the linker's --wrap.
 *
 * A process has one library for each soname. If the wheel's copy of zstd were loaded as
 * libzstd.so.1, it would stand in for another package's copy, or that one for it. So the wheel's
 * copies are asked for by names of their own, and any other library by its usual name. */
#include <stdio.h>

void *__real_dlopen(const char *name, int flags);
__attribute__((visibility("hidden"))) void *__wrap_dlopen(const char *name, int flags);

void *__wrap_dlopen(const char *name, int flags)
{
    char bundled[256];
    snprintf(bundled, sizeof bundled, "stloader-%s", name ? name : "");
    void *library = __real_dlopen(bundled, flags);
    return library ? library : __real_dlopen(name, flags);
}
