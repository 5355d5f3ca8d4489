#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void describe(stl_error *err, stl_error_kind kind, int errno_value, const char *format,
                     va_list arguments) STL_PRINTF(4, 0);

static void describe(stl_error *err, stl_error_kind kind, int errno_value, const char *format,
                     va_list arguments)
{
    err->code = -errno_value;
    err->kind = kind;
    vsnprintf(err->message, sizeof err->message, format, arguments);
}

void stl_error_set(stl_error *err, stl_error_kind kind, int errno_value, const char *format, ...)
{
    if (!err)
        return;
    va_list arguments;
    va_start(arguments, format);
    describe(err, kind, errno_value, format, arguments);
    va_end(arguments);
}

int stl_fail_errno(stl_error *err, int errno_value, const char *format, ...)
{
    if (errno_value <= 0)
        errno_value = EIO;
    if (!err)
        return -errno_value;
    va_list arguments;
    va_start(arguments, format);
    describe(err, errno_value == ENOMEM ? STL_ERROR_MEMORY : STL_ERROR_IO, errno_value, format,
             arguments);
    va_end(arguments);

    char words[128];
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, ": %s",
             strerror_r(errno_value, words, sizeof words));
    return -errno_value;
}

int stl_fail_again(stl_error *err, const stl_error *stored)
{
    if (err)
        *err = *stored;
    return stored->code;
}
