#include "format/arrow_message.h"

#include <stdlib.h>

#include "base/error.h"
#include "format/bounds.h"

/* The fields of the tables in Arrow's Message.fbs and File.fbs. */
enum { MESSAGE_VERSION, MESSAGE_KIND, MESSAGE_HEADER, MESSAGE_BODY_BYTES, MESSAGE_CUSTOM };
enum { FOOTER_VERSION, FOOTER_SCHEMA, FOOTER_DICTIONARIES, FOOTER_BATCHES };
enum { PAIR_KEY, PAIR_VALUE };
enum { VERSION_4 = 3, VERSION_5 = 4 };

#define BLOCK_BYTES 24
#define MAGIC_BYTES (sizeof STL_ARROW_MAGIC - 1)
#define MOST_CUSTOM_PAIRS 256

struct stl_flat_vector stl_arrow_custom_value(struct stl_flat_vector pairs, const char *key)
{
    for (uint64_t i = 0; i < stl_min(pairs.count, MOST_CUSTOM_PAIRS); i++) {
        const struct stl_flat_table pair = stl_flat_table_at(pairs, i);
        const struct stl_flat_vector name = stl_flat_string(pair, PAIR_KEY);
        if (name.count == strlen(key) && !memcmp(stl_flat_text(name), key, name.count))
            return stl_flat_string(pair, PAIR_VALUE);
    }
    return (struct stl_flat_vector){.buffer = pairs.buffer};
}

/* A message begins with the 32-bit size of its metadata. Since Arrow 0.15, a marker of -1 comes
 * before that. Returns how many bytes the two take. */
static size_t prefix_bytes(const uint8_t *start)
{
    return stl_little_endian(start, 4) == UINT32_MAX ? 8 : 4;
}

bool stl_arrow_begins_stream(uint8_t *head, size_t bytes)
{
    if (bytes < 8)
        return false;
    const size_t prefix = prefix_bytes(head);
    const uint64_t stated = stl_little_endian(head + prefix - 4, 4);
    struct stl_flatbuffer metadata = {head + prefix, stl_min(stated, bytes - prefix), false};
    const struct stl_flat_table message = stl_flat_root(&metadata);
    const uint64_t version = stl_flat_number(message, MESSAGE_VERSION, 2);
    const uint64_t schema_at = stl_flat_child(message, MESSAGE_HEADER).at;
    return stated <= STL_MAX_ARROW_METADATA && (version == VERSION_4 || version == VERSION_5) &&
           stl_flat_number(message, MESSAGE_KIND, 1) == STL_ARROW_SCHEMA && schema_at &&
           schema_at < stated && !stl_flat_number(message, MESSAGE_BODY_BYTES, 8) &&
           !metadata.damaged;
}

void stl_arrow_message_clear(struct stl_arrow_message *message)
{
    free(message->metadata.data);
    memset(message, 0, sizeof *message);
}

static int read_metadata(struct stl_input *input, uint64_t offset, uint64_t bytes,
                         struct stl_flatbuffer *metadata, stl_error *err)
{
    if (bytes > STL_MAX_ARROW_METADATA)
        return stl_fail_value(err,
                              "%s is damaged: it claims %" PRIu64 " bytes of Arrow metadata at "
                              "offset %" PRIu64 ", and the limit is %s",
                              input->label, bytes, offset, BYTES(STL_MAX_ARROW_METADATA));
    const int rc = stl_input_require(input, offset + bytes, err);
    if (rc < 0)
        return rc;
    *metadata = (struct stl_flatbuffer){.data = malloc(bytes + 1), .bytes = bytes};
    return metadata->data ? stl_input_read(input, offset, metadata->data, bytes, err)
                          : stl_fail_memory(err);
}

static int parse_message(struct stl_input *input, struct stl_arrow_message *message, stl_error *err)
{
    const struct stl_flat_table root = stl_flat_root(&message->metadata);
    const uint64_t kind = stl_flat_number(root, MESSAGE_KIND, 1);
    const uint64_t version = stl_flat_number(root, MESSAGE_VERSION, 2);
    const struct stl_flat_vector old_codec = stl_arrow_custom_value(
        stl_flat_tables(root, MESSAGE_CUSTOM), "ARROW:experimental_compression");
    message->header = stl_flat_child(root, MESSAGE_HEADER);
    message->body_bytes = stl_flat_number(root, MESSAGE_BODY_BYTES, 8);
    if (message->metadata.damaged || !message->header.at || kind < STL_ARROW_SCHEMA ||
        kind > STL_ARROW_RECORD_BATCH || message->body_bytes > INT64_MAX)
        return stl_arrow_fail_damaged(input, message->offset, err);
    if (version < VERSION_4 || version > VERSION_5 || old_codec.count)
        return stl_fail_value(err,
                              "%s is in a version of Arrow's format that is not read: read it with "
                              "pyarrow, and write it again",
                              input->label);
    message->kind = (enum stl_arrow_message_kind)kind;
    return stl_input_require(input, message->body_offset + message->body_bytes, err);
}

int stl_arrow_read_message(struct stl_input *input, uint64_t offset,
                           struct stl_arrow_message *message, stl_error *err)
{
    stl_arrow_message_clear(message);
    message->offset = offset;
    uint8_t start[8] = {0};
    const int64_t got = stl_input_read_some(input, offset, start, sizeof start, err);
    if (got < 0)
        return (int)got;
    const size_t prefix = prefix_bytes(start);
    const uint64_t bytes = stl_little_endian(start + prefix - 4, 4);
    int rc = stl_input_require(input, stl_add_capped(offset, prefix), err);
    message->body_offset = offset + prefix + bytes;
    if (rc < 0 || !bytes)
        return rc;
    rc = read_metadata(input, offset + prefix, bytes, &message->metadata, err);
    return rc < 0 ? rc : parse_message(input, message, err);
}

/* A file ends with its footer, the footer's 32-bit size, and the magic. */
static int read_footer(struct stl_arrow_file *file, stl_error *err)
{
    struct stl_input *input = file->input;
    uint8_t tail[4 + MAGIC_BYTES];
    const uint64_t tail_at = stl_sub_capped(input->region.bytes, sizeof tail);
    int rc = stl_input_read(input, tail_at, tail, sizeof tail, err);
    if (rc < 0)
        return rc;
    const uint64_t bytes = stl_little_endian(tail, 4);
    if (memcmp(tail + 4, STL_ARROW_MAGIC, MAGIC_BYTES) != 0 || bytes > tail_at)
        return stl_fail_value(err,
                              "%s is cut short, or its writer was not closed: its %" PRIu64
                              " bytes do not end in Arrow's footer; fetch or write it again",
                              input->label, input->region.bytes);
    file->first.offset = tail_at - bytes;
    rc = read_metadata(input, file->first.offset, bytes, &file->first.metadata, err);
    if (rc == 0)
        file->schema = stl_flat_child(stl_flat_root(&file->first.metadata), FOOTER_SCHEMA);
    return rc;
}

int stl_arrow_open(struct stl_arrow_file *file, struct stl_input *input, stl_error *err)
{
    *file = (struct stl_arrow_file){.input = input};
    char magic[MAGIC_BYTES];
    int rc = stl_input_read(input, 0, magic, sizeof magic, err);
    if (rc < 0)
        return rc;
    file->has_footer = !memcmp(magic, STL_ARROW_MAGIC, sizeof magic);
    rc = file->has_footer ? read_footer(file, err)
                          : stl_arrow_read_message(input, 0, &file->first, err);
    if (rc < 0)
        return rc;
    if (file->first.kind == STL_ARROW_SCHEMA)
        file->schema = file->first.header;
    if (!file->schema.at)
        return stl_arrow_fail_damaged(input, file->first.offset, err);
    /* A footer and a message both have the version as their first field. */
    file->unions_have_validity =
        stl_flat_number(stl_flat_root(&file->first.metadata), MESSAGE_VERSION, 2) < VERSION_5;
    return 0;
}

static int next_listed_message(struct stl_arrow_file *file, struct stl_arrow_cursor *cursor,
                               struct stl_arrow_message *message, stl_error *err)
{
    const struct stl_flat_table footer = stl_flat_root(&file->first.metadata);
    const struct stl_flat_vector dictionaries =
        stl_flat_structs(footer, FOOTER_DICTIONARIES, BLOCK_BYTES);
    const struct stl_flat_vector batches = stl_flat_structs(footer, FOOTER_BATCHES, BLOCK_BYTES);
    if (file->first.metadata.damaged)
        return stl_arrow_fail_damaged(file->input, file->first.offset, err);
    const uint64_t index = cursor->entries++;
    if (index >= dictionaries.count + batches.count)
        return 0;
    const bool is_dictionary = index < dictionaries.count;
    const uint64_t offset = is_dictionary ? stl_flat_member(dictionaries, index, 0)
                                          : stl_flat_member(batches, index - dictionaries.count, 0);
    const int rc = stl_arrow_read_message(file->input, offset, message, err);
    if (rc < 0)
        return rc;
    /* Messages that overlap could make a small file take any time to open. */
    cursor->bytes += message->body_offset + message->body_bytes - offset;
    if (message->kind != (is_dictionary ? STL_ARROW_DICTIONARY : STL_ARROW_RECORD_BATCH) ||
        cursor->bytes > file->input->region.bytes)
        return stl_arrow_fail_damaged(file->input, offset, err);
    return 1;
}

/* A stream may end without the message that says so. */
static int next_streamed_message(struct stl_arrow_file *file, struct stl_arrow_cursor *cursor,
                                 struct stl_arrow_message *message, stl_error *err)
{
    const uint64_t offset = file->first.body_offset + cursor->bytes;
    const uint64_t file_bytes = file->input->region.bytes;
    if (offset == file_bytes)
        return 0;
    const int rc = stl_arrow_read_message(file->input, offset, message, err);
    if (rc < 0)
        return rc;
    const uint64_t end = message->body_offset + message->body_bytes;
    cursor->bytes += end - offset;
    if (message->kind == STL_ARROW_SCHEMA)
        return stl_arrow_fail_damaged(file->input, offset, err);
    if (message->kind == STL_ARROW_END && end < file_bytes)
        return stl_fail_value(err,
                              "%s has %" PRIu64 " bytes after the end of its Arrow stream: it is "
                              "damaged, or several streams were written to one file",
                              file->input->label, file_bytes - end);
    return message->kind != STL_ARROW_END;
}

int stl_arrow_next_message(struct stl_arrow_file *file, struct stl_arrow_cursor *cursor,
                           struct stl_arrow_message *message, stl_error *err)
{
    return file->has_footer ? next_listed_message(file, cursor, message, err)
                            : next_streamed_message(file, cursor, message, err);
}
