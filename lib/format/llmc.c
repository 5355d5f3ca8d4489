/* llm.c's token shards: 256 int32, of which the first three are a magic, a version and a count. */
#include "base/math.h"
#include "format/format.h"

#define HEADER_BYTES 1024

struct variant {
    uint32_t magic;
    uint32_t version;
    stl_dtype dtype;
};

static const struct variant variants[] = {{20240520, 1, STL_UINT16}, {20240801, 7, STL_UINT32}};

static uint32_t header_word(const struct stl_scan *scan, size_t index)
{
    return (uint32_t)stl_little_endian(scan->head + 4 * index, 4);
}

static const struct variant *find_variant(const struct stl_scan *scan)
{
    for (size_t i = 0; i < STL_COUNT_OF(variants); i++)
        if (variants[i].magic == header_word(scan, 0))
            return &variants[i];
    return NULL;
}

static enum stl_match match_llmc(struct stl_scan *scan)
{
    const struct variant *variant = find_variant(scan);
    if (!variant)
        return STL_MATCH_NONE;
    /* The zeros that pad the header show that this is no raw data, even if the version is unknown.
     */
    bool padded = scan->head_bytes >= HEADER_BYTES;
    for (size_t i = 3; padded && i < HEADER_BYTES / 4; i++)
        padded = !header_word(scan, i);
    return variant->version == header_word(scan, 1) || padded ? STL_MATCH_STRONG : STL_MATCH_WEAK;
}

static int describe_llmc(struct stl_scan *scan, stl_error *err)
{
    const struct variant *variant = find_variant(scan);
    if (!variant)
        return stl_fail_not_format(scan->label.text, "an llm.c token shard", err);
    int rc = stl_input_require(&scan->input, HEADER_BYTES, err);
    if (rc < 0)
        return rc;
    if (header_word(scan, 1) != variant->version)
        return stl_fail_value(
            err,
            "%s is an llm.c shard of version %" PRIu32 ", but only version %" PRIu32
            " is known for its magic: read it as raw data, with `offset` and `dtype`",
            scan->label.text, header_word(scan, 1), variant->version);
    if (header_word(scan, 2) > INT32_MAX)
        return stl_fail_value(err, "%s is damaged: its llm.c header has a negative token count",
                              scan->label.text);
    struct stl_tensor tensor = {
        .type = stl_type_of(variant->dtype),
        .layout = {.offset = HEADER_BYTES, .rank = 1, .shape = {header_word(scan, 2)}},
    };
    return stl_scan_emit(scan, &scan->input, &tensor, err);
}

const struct stl_format stl_format_llmc = {
    .name = "llmc", .match = match_llmc, .describe = describe_llmc};
