/* Reads a JSON object from a file that cannot be trusted, within the limits of bounds.h. */
#ifndef STL_FORMAT_JSON_H
#define STL_FORMAT_JSON_H

#include <jansson.h>

#include "format/input.h"

/* Parses `length` bytes at `offset`. Messages call them `what`, such as "safetensors header". The
 * caller passes `*object` to json_decref, on failure too. */
int stl_read_json_object(struct stl_input *input, uint64_t offset, uint64_t length,
                         const char *what, json_t **object, stl_error *err);

/* The first character of `text` that is not JSON's white space, or 0 if there is none. */
static inline char stl_first_json_character(const uint8_t *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] != ' ' && text[i] != '\t' && text[i] != '\n' && text[i] != '\r')
            return (char)text[i];
    return 0;
}

#endif
