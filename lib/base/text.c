/* Formats paths, sizes and shapes for messages, and parses sizes such as "4GiB". */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/math.h"

/* The length of the well-formed UTF-8 sequence at `s`, or 0. */
static size_t utf8_length(const unsigned char *s)
{
    if (s[0] < 0x80)
        return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4)
        return 0;
    size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    /* The second byte's range excludes overlong forms, surrogates and values past U+10FFFF. */
    unsigned low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
    if (s[1] < low || s[1] > high)
        return 0;
    for (size_t i = 2; i < length; i++)
        if ((s[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

#define ESCAPE_BYTES 8

/* Writes the character at `*text` as it would stand in a JSON string, moves `*text` past it, and
 * returns the length written. Control characters are escaped, so that a file's name cannot steer a
 * terminal. A byte that is not UTF-8 becomes \udcXX, as in Python's file names. */
static size_t escape_next_character(const char **text, char escaped[ESCAPE_BYTES])
{
    const unsigned char *s = (const unsigned char *)*text;
    size_t length = utf8_length(s);
    *text += length ? length : 1;
    if (!length)
        return (size_t)snprintf(escaped, ESCAPE_BYTES, "\\udc%02x", s[0]);
    if (s[0] == '"' || s[0] == '\\' || s[0] == '\n' || s[0] == '\t')
        return (size_t)snprintf(escaped, ESCAPE_BYTES, "\\%c",
                                s[0] == '\n'   ? 'n'
                                : s[0] == '\t' ? 't'
                                               : s[0]);
    bool c1_control = s[0] == 0xc2 && s[1] < 0xa0;
    if (s[0] < 0x20 || s[0] == 0x7f || c1_control)
        return (size_t)snprintf(escaped, ESCAPE_BYTES, "\\u%04x", s[length - 1]);
    memcpy(escaped, s, length);
    return length;
}

/* Appends a piece if all of it fits. `*used` grows either way, so it ends as the length needed. */
static void append(char *out, size_t capacity, size_t *used, const char *piece, size_t length)
{
    if (*used + length < capacity) {
        memcpy(out + *used, piece, length);
        out[*used + length] = '\0';
    }
    *used += length;
}

size_t stl_quote(char *out, size_t capacity, const char *text)
{
    size_t used = 0;
    char escaped[ESCAPE_BYTES];
    if (capacity)
        out[0] = '\0';
    append(out, capacity, &used, "\"", 1);
    while (text && *text) {
        size_t length = escape_next_character(&text, escaped);
        append(out, capacity, &used, escaped, length);
    }
    append(out, capacity, &used, "\"", 1);
    return used;
}

struct stl_phrase stl_phrase_quote(const char *text)
{
    struct stl_phrase phrase;
    size_t whole = stl_quote(phrase.text, sizeof phrase.text, text);
    if (whole < sizeof phrase.text)
        return phrase;

    /* It is too long. Keep the opening quote and about `keep` bytes of each end, with "..."
     * between. */
    const size_t keep = sizeof phrase.text / 2 - 2 * (size_t)ESCAPE_BYTES;
    size_t used = 1;
    bool elided = false;
    char escaped[ESCAPE_BYTES];
    for (size_t at = 1; *text;) {
        size_t length = escape_next_character(&text, escaped);
        if (at < keep || at >= whole - keep) {
            append(phrase.text, sizeof phrase.text, &used, escaped, length);
        } else if (!elided) {
            append(phrase.text, sizeof phrase.text, &used, "...", 3);
            elided = true;
        }
        at += length;
    }
    append(phrase.text, sizeof phrase.text, &used, "\"", 1);
    return phrase;
}

struct stl_phrase stl_phrase_bytes(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct stl_phrase phrase;
    if (bytes < 1024) {
        snprintf(phrase.text, sizeof phrase.text, "%" PRIu64 " bytes", bytes);
        return phrase;
    }
    size_t unit = 0;
    /* Round up, so that a user who gives the size that a message asks for gives enough. */
    for (; bytes >= STL_MIB; bytes = stl_div_up(bytes, 1024))
        unit++;
    uint64_t tenths = stl_div_up(bytes * 10, 1024);
    snprintf(phrase.text, sizeof phrase.text, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10,
             tenths % 10, units[unit]);
    return phrase;
}

struct stl_phrase stl_phrase_shape(const uint64_t *shape, uint32_t rank)
{
    struct stl_phrase phrase = {"("};
    size_t used = 1;
    for (uint32_t i = 0; i < rank; i++) {
        char length[32];
        const int written =
            shape[i] == STL_ANY_LENGTH && i > 0
                ? snprintf(length, sizeof length, ", None")
                : snprintf(length, sizeof length, "%s%" PRIu64, i ? ", " : "", shape[i]);
        append(phrase.text, sizeof phrase.text, &used, length, (size_t)written);
    }
    append(phrase.text, sizeof phrase.text, &used, rank == 1 ? ",)" : ")", rank == 1 ? 2 : 1);
    return phrase;
}

/* The bytes that a unit such as "", "B", "k", "MiB" or "GB" stands for, or 0 if it is no
 * unit. "GB" is a power of 1000, and "G" and "GiB" are powers of 1024. */
static uint64_t unit_bytes(const char *unit)
{
    static const char prefixes[] = "kmgtp";
    if (!*unit || !strcasecmp(unit, "b"))
        return 1;
    const char *prefix = strchr(prefixes, unit[0] | 0x20); /* in lower case */
    bool decimal = !strcasecmp(unit + 1, "b");
    if (!prefix || !(decimal || !unit[1] || !strcasecmp(unit + 1, "ib")))
        return 0;
    uint64_t bytes = 1;
    for (const char *p = prefixes; p <= prefix; p++)
        bytes *= decimal ? 1000 : 1024;
    return bytes;
}

int stl_parse_bytes(const char *text, uint64_t *bytes, stl_error *err)
{
    /* Parse the number by hand, because strtod follows the locale and accepts signs, "inf" and
     * hexadecimal. */
    const char *s = text ? text + strspn(text, " ") : "";
    uint64_t whole = 0;
    bool fits = true;
    bool has_digit = false;
    for (; *s >= '0' && *s <= '9'; s++, has_digit = true)
        fits = fits && stl_mul(whole, 10, &whole) && stl_add(whole, (uint64_t)(*s - '0'), &whole);
    double fraction = 0;
    double place = 1;
    if (*s == '.')
        for (s++; *s >= '0' && *s <= '9'; s++, has_digit = true) {
            place /= 10;
            fraction += (*s - '0') * place;
        }
    uint64_t unit = unit_bytes(s + strspn(s, " "));
    if (!has_digit || !unit || (unit == 1 && fraction > 0))
        return stl_fail_value(err, "%s is not a size: write it like 4096, 512KiB, 1.5GB or 4GiB",
                              QUOTED(text));
    if (!fits || !stl_mul(whole, unit, &whole) ||
        !stl_add(whole, (uint64_t)(fraction * (double)unit + 0.5), bytes))
        return stl_fail_value(err, "the size %s does not fit in 64 bits", QUOTED(text));
    return 0;
}

const char *stl_version(void)
{
    return PACKAGE_VERSION;
}
