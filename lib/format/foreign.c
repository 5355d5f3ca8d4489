/* Formats that are recognised only to be refused by name. */
#include "base/math.h"
#include "format/format.h"

#define MAGIC(offset, literal) (offset), (literal), sizeof(literal) - 1

#define SAVE_COLUMN "read it with pyarrow, and write each column that you need with numpy.save"
#define SAVE_DATASET "read it with h5py, and write each dataset that you need with numpy.save"
#define SAVE_PICKLE                                                                                \
    "nothing is ever unpickled; if you trust it, load it in Python and write its arrays with "     \
    "numpy.save"
#define PYTORCH "a PyTorch file (.pt), which holds a pickle"
#define SAVE_TENSORS                                                                               \
    "load it with torch.load, and write its tensors with safetensors.torch.save_file"

struct foreign {
    size_t offset;
    const char *magic;
    size_t magic_bytes;
    /* A magic of under six bytes could be tokens. It is strong only in a file that has this
     * extension, or that passes this further test. */
    const char *extension;
    bool (*confirm)(struct stl_scan *scan);
    const char *what;
    const char *advice;
};

#define STRONG_BYTES 6

static bool ends_like_parquet(struct stl_scan *scan)
{
    const struct stl_extent *extent = &scan->stream.extent;
    char tail[4];
    return extent->packing == STL_PLAIN && extent->bytes > 2 * sizeof tail &&
           stl_stream_read(&scan->stream, extent->bytes - sizeof tail, tail, sizeof tail, NULL) ==
               0 &&
           !memcmp(tail, "PAR1", sizeof tail);
}

/* From protocol 4 on, a pickle begins with a frame and its length, and ends with a full stop. */
static bool is_framed_pickle(struct stl_scan *scan)
{
    const struct stl_extent *extent = &scan->stream.extent;
    uint64_t frame = stl_little(scan->head + 3, 8);
    char last;
    return extent->packing == STL_PLAIN && scan->head[2] == 0x95 && frame &&
           frame <= stl_sub_capped(extent->bytes, 11) &&
           stl_stream_read(&scan->stream, extent->bytes - 1, &last, 1, NULL) == 0 && last == '.';
}

/* Hugging Face's datasets store these, and name themselves in the schema. Without that, the magic
 * could be a label of -1. */
static bool is_hugging_face_stream(struct stl_scan *scan)
{
    return memmem(scan->head, scan->head_bytes, "huggingface", strlen("huggingface"));
}

static const struct foreign foreigners[] = {
    {MAGIC(0, "version https://git-lfs"), NULL, NULL, "a Git LFS pointer, not the data",
     "fetch the data with `git lfs pull`"},
    {MAGIC(0, "PAR1"), ".parquet", ends_like_parquet, "a Parquet file", SAVE_COLUMN},
    {MAGIC(0, "ARROW1"), NULL, NULL, "an Arrow (Feather) file", SAVE_COLUMN},
    {MAGIC(0, "FEA1"), ".feather", NULL, "an Arrow (Feather) file", SAVE_COLUMN},
    {MAGIC(0, "\xff\xff\xff\xff"), ".arrow", is_hugging_face_stream, "an Arrow stream",
     SAVE_COLUMN},
    {MAGIC(0, "\x89HDF\r\n\x1a\n"), NULL, NULL, "an HDF5 file", SAVE_DATASET},
    {MAGIC(512, "\x89HDF\r\n\x1a\n"), NULL, NULL, "an HDF5 file", SAVE_DATASET},
    {MAGIC(0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20"), NULL, NULL, PYTORCH, SAVE_TENSORS},
    {MAGIC(0, "\x80\x02"), ".pkl", NULL, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x80\x03"), ".pkl", NULL, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x80\x04"), ".pkl", is_framed_pickle, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x80\x05"), ".pkl", is_framed_pickle, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), ".zst", NULL, "compressed with zstd", "unpack it with zstd -d"},
    {MAGIC(0, "\xfd\x37zXZ\0"), NULL, NULL, "compressed with xz", "unpack it with xz -d"},
    {MAGIC(4, "1AY&SY"), NULL, NULL, "compressed with bzip2", "unpack it with bzip2 -d"},
    {MAGIC(0, "\x04\x22\x4d\x18"), ".lz4", NULL, "compressed with lz4", "unpack it with lz4 -d"},
    {MAGIC(257, "ustar\0\x30\x30"), NULL, NULL, "a tar archive", "unpack it with tar -xf"},
    {MAGIC(257, "ustar  \0"), NULL, NULL, "a tar archive", "unpack it with tar -xf"},
    {MAGIC(0, "GGUF"), ".gguf", NULL, "a GGUF model",
     "read it with the gguf package, and write the tensors that you need with numpy.save"},
    {MAGIC(0, "MMIDIDX\0"), NULL, NULL, "the index of a Megatron dataset",
     "open the .bin file beside it, with its `dtype`"},
};

static int refuse(const struct stl_scan *scan, const char *what, const char *advice, stl_error *err)
{
    return stl_fail_value(err, "%s is %s: %s", scan->label.text, what, advice);
}

int stl_refuse_pytorch(const struct stl_scan *scan, stl_error *err)
{
    return refuse(scan, PYTORCH, SAVE_TENSORS, err);
}

int stl_refuse_foreign(struct stl_scan *scan, enum stl_match least, stl_error *err)
{
    for (size_t i = 0; i < STL_COUNT_OF(foreigners); i++) {
        const struct foreign *kind = &foreigners[i];
        if (!stl_scan_has_bytes(scan, kind->offset, kind->magic, kind->magic_bytes))
            continue;
        if (kind->magic_bytes >= STRONG_BYTES || stl_scan_has_extension(scan, kind->extension) ||
            (kind->confirm && kind->confirm(scan)))
            return refuse(scan, kind->what, kind->advice, err);
        if (least == STL_MATCH_WEAK)
            return stl_fail_value(err, "%s seems to be %s: %s. If it is raw data, give its `dtype`",
                                  scan->label.text, kind->what, kind->advice);
    }
    /* The oldest pickles have no magic. */
    if (least == STL_MATCH_WEAK &&
        (stl_scan_has_extension(scan, ".pkl") || stl_scan_has_extension(scan, ".pickle")))
        return refuse(scan, "named as a pickle", SAVE_PICKLE, err);
    return 0;
}
