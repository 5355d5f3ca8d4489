#include "format/json.h"

#include <stdlib.h>

#include "base/error.h"
#include "format/bounds.h"

/* Counts the nesting and the values, to bound the parser's stack and memory before it runs. */
static int check_complexity(const char *label, const char *what, const char *text, uint64_t length,
                            stl_error *err)
{
    int64_t depth = 0;
    uint64_t values = 0;
    bool in_string = false;
    for (uint64_t i = 0; i < length; i++) {
        char c = text[i];
        if (in_string || c == '"') {
            in_string = in_string != (c == '"');
            i += c == '\\';
            continue;
        }
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
        values += c == '{' || c == '[' || c == ',';
        if (depth > STL_MAX_NESTING)
            return stl_fail_value(err, "%s nests its %s more than %d deep, the limit", label, what,
                                  STL_MAX_NESTING);
        if (values > STL_MAX_JSON_VALUES)
            return stl_fail_value(err, "%s has more than %" PRIu64 " values in its %s, the limit",
                                  label, STL_MAX_JSON_VALUES, what);
    }
    return 0;
}

/* Turns each \u0000 into \ufffd, the replacement character. JSON allows NUL in a string, but
 * jansson refuses it in a key, and a C string could not hold it. */
static void replace_escaped_nuls(char *text, uint64_t length)
{
    static const char nul[] = "\\u0000";
    for (uint64_t i = 0; i + strlen(nul) <= length; i += text[i] == '\\' ? 2 : 1)
        if (!memcmp(text + i, nul, strlen(nul)))
            memcpy(text + i, "\\ufffd", sizeof nul - 1);
}

static int parse_object(const char *label, const char *what, char *text, uint64_t length,
                        json_t **object, stl_error *err)
{
    const int rc = check_complexity(label, what, text, length, err);
    if (rc < 0)
        return rc;
    replace_escaped_nuls(text, length);
    json_error_t problem;
    *object = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    if (!json_is_object(*object))
        return stl_fail_value(err, "the %s of %s is not a valid JSON object: %s", what, label,
                              *object ? "it is a list" : QUOTED(problem.text));
    return 0;
}

int stl_read_json_object(struct stl_input *input, uint64_t offset, uint64_t length,
                         const char *what, json_t **object, stl_error *err)
{
    *object = NULL;
    if (length > STL_MAX_JSON_BYTES)
        return stl_fail_value(err, "%s claims a %s of %" PRIu64 " bytes; the limit is %s",
                              input->label, what, length, BYTES(STL_MAX_JSON_BYTES));
    int rc = stl_input_require(input, offset + length, err);
    if (rc < 0)
        return rc;
    char *text = malloc(length + 1);
    if (!text)
        return stl_fail_memory(err);
    rc = stl_input_read(input, offset, text, length, err);
    if (rc == 0)
        rc = parse_object(input->label, what, text, length, object, err);
    free(text);
    return rc;
}
