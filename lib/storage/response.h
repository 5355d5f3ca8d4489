/* Parses what a server sends: the headers of an HTTP response, and S3's XML. None of it can be
 * trusted. */
#ifndef STL_STORAGE_RESPONSE_H
#define STL_STORAGE_RESPONSE_H

#include <stdbool.h>

#include "stloader.h"

#define STL_REGION_BYTES 64
#define STL_UNKNOWN_SIZE UINT64_MAX

/* The headers that matter here. */
struct stl_response {
    unsigned status;         /* 0 until a status line has come */
    uint64_t content_length; /* or STL_UNKNOWN_SIZE */
    /* From Content-Range: the body is the bytes from `range_start` up to `range_end` of an object
     * of `object_bytes`. That is STL_UNKNOWN_SIZE if the header is missing or malformed. */
    uint64_t range_start;
    uint64_t range_end;
    uint64_t object_bytes;
    uint64_t etag_hash; /* these two are 0 if the header is missing */
    uint64_t last_modified_hash;
    uint64_t retry_after_seconds;
    char bucket_region[STL_REGION_BYTES]; /* a plain name, or "" */
};

/* Takes in one line of the head. A status line starts a new response, as after a redirect. */
void stl_response_parse_line(struct stl_response *response, const char *line, size_t length);

/* Some bytes of a longer text. */
struct stl_text {
    const char *start;
    size_t length;
};

/* Finds the first <name>...</name> in `*xml`, sets `*content` to what lies between the tags, and
 * moves `*xml` past it. Returns false if there is none. S3's elements have no attributes, except
 * the outermost. */
bool stl_xml_next_element(struct stl_text *xml, const char *name, struct stl_text *content);

/* Writes the text of the first element `name` to `out`, with its entities decoded. Returns false,
 * leaving "", if there is none, if it is malformed, or if it does not fit. */
bool stl_xml_find_text(struct stl_text xml, const char *name, char *out, size_t capacity);

/* Decodes %XX and '+' in place, as S3 encodes the keys of a listing. Returns false if the text is
 * malformed or would contain NUL. */
bool stl_decode_listed_key(char *key);

#endif
