/* The messages of Arrow's IPC formats: a schema, and then dictionaries and record batches. Each is
 * metadata followed by a body. A stream is only its messages. A file also has a footer, which
 * lists them. */
#ifndef STL_FORMAT_ARROW_MESSAGE_H
#define STL_FORMAT_ARROW_MESSAGE_H

#include "base/error.h"
#include "format/flatbuffer.h"
#include "format/input.h"

#define STL_ARROW_MAGIC "ARROW1"

enum stl_arrow_message_kind {
    STL_ARROW_END = 0,
    STL_ARROW_SCHEMA = 1,
    STL_ARROW_DICTIONARY = 2,
    STL_ARROW_RECORD_BATCH = 3
};

/* It points into itself, so it must not be copied. A zeroed struct is empty. */
struct stl_arrow_message {
    struct stl_flatbuffer metadata; /* owned */
    enum stl_arrow_message_kind kind;
    struct stl_flat_table header;
    uint64_t offset; /* of the message, in the file */
    uint64_t body_offset;
    uint64_t body_bytes;
};

/* Replaces `message` with the one at `offset`, and checks that its body is within the file. */
int stl_arrow_read_message(struct stl_input *input, uint64_t offset,
                           struct stl_arrow_message *message, stl_error *err);
void stl_arrow_message_clear(struct stl_arrow_message *message);

/* An open file or stream. It must not be copied either. */
struct stl_arrow_file {
    struct stl_input *input;
    struct stl_arrow_message first; /* holds a stream's schema, or a file's footer */
    bool has_footer;
    bool unions_have_validity; /* as before Arrow 1.0 */
    struct stl_flat_table schema;
};

/* Reads the schema. The caller clears file->first, on failure too. */
int stl_arrow_open(struct stl_arrow_file *file, struct stl_input *input, stl_error *err);

/* How far a pass through the messages has come. It begins zeroed. */
struct stl_arrow_cursor {
    uint64_t entries; /* of a file's footer: first its dictionaries, then its batches */
    uint64_t bytes;   /* that the messages so far take up */
};

/* Reads the next dictionary or record batch, and returns 1, or 0 after the last. */
int stl_arrow_next_message(struct stl_arrow_file *file, struct stl_arrow_cursor *cursor,
                           struct stl_arrow_message *message, stl_error *err);

/* Whether these bytes, the start of a stream, hold the beginning of a schema message. */
bool stl_arrow_begins_stream(uint8_t *head, size_t bytes);

/* The value of `key` in a field's or a message's custom metadata; empty if it has none. */
struct stl_flat_vector stl_arrow_custom_value(struct stl_flat_vector pairs, const char *key);

static inline int stl_arrow_fail_damaged(const struct stl_input *input, uint64_t offset,
                                         stl_error *err)
{
    return stl_fail_value(err,
                          "%s is damaged: the Arrow metadata at offset %" PRIu64
                          " is not valid; fetch or write it again",
                          input->label, offset);
}

#endif
