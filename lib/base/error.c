#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void fill_error(stl_error *err, stl_error_kind kind, int errno_value, const char *format,
                       va_list arguments) STL_PRINTF(4, 0);

static void fill_error(stl_error *err, stl_error_kind kind, int errno_value, const char *format,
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
    fill_error(err, kind, errno_value, format, arguments);
    va_end(arguments);
}

int stl_fail_errno(stl_error *err, int errno_value, const char *format, ...)
{
    if (errno_value <= 0)
        errno_value = EIO;
    /* Report a timeout as EIO, because -ETIMEDOUT from stl_loader_next means "try again". */
    const int code = errno_value == ETIMEDOUT ? EIO : errno_value;
    if (!err)
        return -code;
    va_list arguments;
    va_start(arguments, format);
    fill_error(err, errno_value == ENOMEM ? STL_ERROR_MEMORY : STL_ERROR_IO, code, format,
               arguments);
    va_end(arguments);

    char system_text[128];
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, ": %s",
             strerror_r(errno_value, system_text, sizeof system_text));
    return -code;
}

int stl_fail_again(stl_error *err, const stl_error *stored)
{
    if (err)
        *err = *stored;
    return stored->code;
}
