#include "storage/response.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/math.h"
#include "storage/url.h"

/* Longer header lines are cut to this. None that matters comes near it. */
#define LINE_BYTES 1024

/* Reads a decimal number and then the character `after`, and moves `*text` past both. */
static bool parse_number(const char **text, char after, uint64_t *number)
{
    const char *at = *text;
    uint64_t value = 0;
    for (; *at >= '0' && *at <= '9'; at++)
        value = stl_add_capped(stl_mul_capped(value, 10), (uint64_t)(*at - '0'));
    if (at == *text || *at != after || value > INT64_MAX)
        return false;
    *number = value;
    *text = at + 1;
    return true;
}

/* Parses "bytes FIRST-LAST/SIZE". */
static void parse_content_range(struct stl_response *response, const char *value)
{
    uint64_t first, last, size;
    if (strncasecmp(value, "bytes ", strlen("bytes ")) != 0)
        return;
    value += strlen("bytes ");
    if (parse_number(&value, '-', &first) && parse_number(&value, '/', &last) &&
        parse_number(&value, '\0', &size) && first <= last && last < size) {
        response->range_start = first;
        response->range_end = last + 1;
        response->object_bytes = size;
    }
}

static void parse_header(struct stl_response *response, const char *name, const char *value)
{
    const size_t length = strlen(value);
    if (!strcasecmp(name, "content-length"))
        parse_number(&value, '\0', &response->content_length);
    else if (!strcasecmp(name, "content-range"))
        parse_content_range(response, value);
    else if (!strcasecmp(name, "etag"))
        response->etag_hash = stl_hash_text(value, length);
    else if (!strcasecmp(name, "last-modified"))
        response->last_modified_hash = stl_hash_text(value, length);
    else if (!strcasecmp(name, "retry-after"))
        parse_number(&value, '\0', &response->retry_after_seconds);
    else if (!strcasecmp(name, "x-amz-bucket-region") && length < STL_REGION_BYTES &&
             stl_is_plain_name(value, length))
        memcpy(response->bucket_region, value, length + 1);
}

void stl_response_parse_line(struct stl_response *response, const char *line, size_t length)
{
    char text[LINE_BYTES];
    length = stl_min(length, sizeof text - 1);
    while (length && isspace((unsigned char)line[length - 1]))
        length--;
    memcpy(text, line, length);
    text[length] = '\0';

    char *colon = strchr(text, ':');
    if (!strncmp(text, "HTTP/", strlen("HTTP/"))) {
        *response =
            (struct stl_response){.status = (unsigned)strtoul(strchrnul(text, ' '), NULL, 10),
                                  .content_length = STL_UNKNOWN_SIZE,
                                  .object_bytes = STL_UNKNOWN_SIZE};
    } else if (colon) {
        *colon = '\0';
        parse_header(response, text, colon + 1 + strspn(colon + 1, " \t"));
    }
}

/* Moves `*xml` past the first tag that is `name` between `opening` and ">". Returns where that tag
 * starts, or NULL. */
static const char *skip_past_tag(struct stl_text *xml, const char *opening, const char *name)
{
    char tag[64];
    const size_t length = (size_t)snprintf(tag, sizeof tag, "%s%s>", opening, name);
    const char *found = memmem(xml->start, xml->length, tag, length);
    if (found) {
        xml->length -= (size_t)(found + length - xml->start);
        xml->start = found + length;
    }
    return found;
}

bool stl_xml_next_element(struct stl_text *xml, const char *name, struct stl_text *content)
{
    if (!skip_past_tag(xml, "<", name))
        return false;
    const char *start = xml->start, *end = skip_past_tag(xml, "</", name);
    if (end)
        *content = (struct stl_text){start, (size_t)(end - start)};
    return end;
}

/* Decodes the entity that `*text` starts with, and moves past it. Returns its character, or 0 if it
 * is malformed or not ASCII. Servers write other characters as UTF-8. */
static char decode_entity(struct stl_text *text)
{
    static const char *const names[] = {"amp", "lt", "gt", "quot", "apos"};
    char name[12] = "";
    const char *end = memchr(text->start, ';', stl_min(text->length, sizeof name));
    if (!end)
        return 0;
    memcpy(name, text->start + 1, (size_t)(end - text->start - 1));
    text->length -= (size_t)(end + 1 - text->start);
    text->start = end + 1;
    for (size_t i = 0; i < STL_COUNT_OF(names); i++)
        if (!strcmp(name, names[i]))
            return "&<>\"'"[i];
    const bool is_hex = name[1] == 'x';
    char *rest;
    const unsigned long code = strtoul(name + 1 + is_hex, &rest, is_hex ? 16 : 10);
    return (char)(*name == '#' && !*rest && code < 0x80 ? code : 0);
}

bool stl_xml_find_text(struct stl_text xml, const char *name, char *out, size_t capacity)
{
    struct stl_text text;
    bool valid = stl_xml_next_element(&xml, name, &text);
    size_t used = 0;
    while (valid && text.length) {
        char c = *text.start;
        if (c == '&')
            c = decode_entity(&text);
        else
            text = (struct stl_text){text.start + 1, text.length - 1};
        out[used++] = c;
        valid = c && used < capacity;
    }
    out[valid ? used : 0] = '\0';
    return valid;
}

bool stl_decode_listed_key(char *key)
{
    char *out = key;
    for (const char *in = key; *in; in++, out++) {
        if (*in != '%') {
            *out = (char)(*in == '+' ? ' ' : *in);
            continue;
        }
        if (!isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2]))
            return false;
        const char digits[] = {in[1], in[2], '\0'};
        in += 2;
        *out = (char)strtoul(digits, NULL, 16);
        if (!*out)
            return false;
    }
    *out = '\0';
    return true;
}
