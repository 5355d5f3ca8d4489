#include "format/literal.h"

#include <stdlib.h>
#include <string.h>

#include "base/math.h"
#include "format/format.h"

#define LAST_CODE_POINT 0x10ffff

int stl_literal_fail(const struct stl_literal *text, const char *expected)
{
    return stl_fail_value(text->err, "%s is malformed: expected %s at character %td", text->label,
                          expected, text->at - text->start);
}

static bool next_is_one_of(const struct stl_literal *text, const char *characters)
{
    return text->at < text->end && *text->at && strchr(characters, *text->at);
}

int stl_literal_peek(struct stl_literal *text)
{
    while (next_is_one_of(text, " \t\r\n"))
        text->at++;
    return text->at < text->end ? (unsigned char)*text->at : -1;
}

bool stl_literal_accept(struct stl_literal *text, const char *token)
{
    size_t length = strlen(token);
    stl_literal_peek(text);
    if ((size_t)(text->end - text->at) < length || memcmp(text->at, token, length) != 0)
        return false;
    text->at += length;
    return true;
}

int stl_literal_expect(struct stl_literal *text, const char *token)
{
    return stl_literal_accept(text, token) ? 0 : stl_literal_fail(text, QUOTED(token));
}

int stl_literal_next_entry(struct stl_literal *text, size_t index, const char *closer)
{
    if (index && !stl_literal_accept(text, ","))
        return stl_literal_expect(text, closer);
    return !stl_literal_accept(text, closer);
}

/* Steps past a prefix such as "np.int64(", and returns whether there was one. NumPy 2 writes its
 * scalars as such calls. */
static bool accept_scalar_call(struct stl_literal *text)
{
    const char *before = text->at;
    if (stl_literal_accept(text, "np.") || stl_literal_accept(text, "numpy.")) {
        while (next_is_one_of(text, "abcdefghijklmnopqrstuvwxyz0123456789_"))
            text->at++;
        if (stl_literal_accept(text, "("))
            return true;
    }
    text->at = before;
    return false;
}

/* Writes a code point as UTF-8, and returns the end of what it wrote. */
static char *put_utf8(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[following] | code >> (6 * following));
    while (following--)
        *out++ = (char)(0x80 | (code >> (6 * following) & 0x3f));
    return out;
}

/* Reads what follows a backslash, and returns its code point. Returns 0 for an escape that Python's
 * repr would not write. */
static uint32_t read_escape(struct stl_literal *text)
{
    static const char letters[] = "\\'\"nrt", meanings[] = "\\'\"\n\r\t";
    static const char digits[] = "0123456789abcdefABCDEF";
    if (next_is_one_of(text, letters))
        return (uint32_t)meanings[strchr(letters, *text->at++) - letters];
    if (!next_is_one_of(text, "xuU"))
        return 0;
    char form = *text->at++;
    uint32_t code = 0;
    for (int count = form == 'x' ? 2 : form == 'u' ? 4 : 8; count; count--) {
        if (!next_is_one_of(text, digits))
            return 0;
        uint32_t digit = (uint32_t)(strchr(digits, *text->at++) - digits);
        code = code << 4 | (digit < 16 ? digit : digit - 6);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code > LAST_CODE_POINT || surrogate ? 0 : code;
}

/* Decodes a string up to its closing quote, `close`, into UTF-8. `out` must hold twice the string's
 * bytes, and one more. */
static int unescape(struct stl_literal *text, const char *close, char *out)
{
    while (text->at < close) {
        uint32_t code = (unsigned char)*text->at++;
        bool escaped = code == '\\';
        if (escaped)
            code = read_escape(text);
        if (!code)
            return stl_literal_fail(text, "a valid character other than NUL");
        if (escaped || text->latin1)
            out = put_utf8(out, code);
        else
            *out++ = (char)code;
    }
    *out = '\0';
    text->at = close + 1;
    return 0;
}

int stl_literal_string(struct stl_literal *text, char **out)
{
    bool in_call = accept_scalar_call(text);
    stl_literal_accept(text, "u"); /* Python 2 writes u'text' */
    int quote = stl_literal_peek(text);
    if (quote != '\'' && quote != '"')
        return stl_literal_fail(text, "a string");
    const char *close = ++text->at;
    while (close < text->end && *close != quote)
        close += *close == '\\' && close + 1 < text->end ? 2 : 1;
    if (close == text->end)
        return stl_literal_fail(text, "a string that ends");

    char *string = malloc(2 * (size_t)(close - text->at) + 1);
    int rc = string ? unescape(text, close, string) : stl_fail_memory(text->err);
    if (rc == 0 && in_call)
        rc = stl_literal_expect(text, ")");
    if (rc < 0)
        free(string);
    else
        *out = string;
    return rc;
}

/* Parses the length of one axis, and appends it to the shape. */
static int append_length(struct stl_literal *text, uint64_t *shape, uint32_t *rank)
{
    if (*rank == STL_MAX_RANK)
        return stl_fail_too_many_axes(text->label, text->err);
    bool in_call = accept_scalar_call(text);
    stl_literal_peek(text);
    const char *first = text->at;
    uint64_t length = 0;
    for (; next_is_one_of(text, "0123456789"); text->at++)
        length = stl_add_capped(stl_mul_capped(length, 10), (uint64_t)(*text->at - '0'));
    if (text->at == first || length > INT64_MAX) {
        text->at = first;
        return stl_literal_fail(text, "a length from 0 to 2^63 - 1");
    }
    stl_literal_accept(text, "L"); /* Python 2 writes 3L */
    shape[(*rank)++] = length;
    return in_call ? stl_literal_expect(text, ")") : 0;
}

int stl_literal_shape(struct stl_literal *text, uint64_t *shape, uint32_t *rank)
{
    if (!stl_literal_accept(text, "("))
        return append_length(text, shape, rank);
    for (size_t i = 0;; i++) {
        int rc = stl_literal_next_entry(text, i, ")");
        if (rc <= 0)
            return rc;
        rc = append_length(text, shape, rank);
        if (rc < 0)
            return rc;
    }
}
