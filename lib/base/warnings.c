#include "base/warnings.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whether a warning may be added: the list is not full, and has none with this format yet. */
static bool may_add(const struct stl_warnings *warnings, const char *format)
{
    for (size_t i = 0; i < warnings->count; i++)
        if (warnings->formats[i] == format)
            return false;
    return warnings->count < STL_MAX_WARNINGS;
}

/* Adds a warning. `text` came from malloc, and the list now owns it. */
static void append(struct stl_warnings *warnings, const char *format, char *text)
{
    warnings->texts[warnings->count] = text;
    warnings->formats[warnings->count] = format;
    warnings->count++; /* last, so that a reader sees only whole entries */
}

int stl_warn(struct stl_warnings *warnings, stl_error *err, const char *format, ...)
{
    if (!may_add(warnings, format))
        return 0;
    char text[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *copy = strdup(text);
    if (!copy)
        return stl_fail_memory(err);
    append(warnings, format, copy);
    return 0;
}

void stl_warnings_take(struct stl_warnings *into, struct stl_warnings *from)
{
    for (size_t i = 0; i < from->count; i++)
        if (may_add(into, from->formats[i]))
            append(into, from->formats[i], from->texts[i]);
        else
            free(from->texts[i]);
    from->count = 0;
}

const char *stl_warning_at(const struct stl_warnings *warnings, size_t index)
{
    return index < warnings->count ? warnings->texts[index] : NULL;
}

void stl_warnings_clear(struct stl_warnings *warnings)
{
    while (warnings->count)
        free(warnings->texts[--warnings->count]);
}
