/* Recognises formats that stloader does not read, to say what a file is and how to convert it. */
#include "base/math.h"
#include "format/format.h"

#define MAGIC(offset, literal) (offset), (literal), sizeof(literal) - 1
#define NO_MAGIC 0, "", 0

/* Tokens can begin with any few bytes, so a shorter magic than this proves nothing by itself. */
#define STRONG_MAGIC_BYTES 6

#define WRITE_ARROW "read it with pyarrow, and write it as an Arrow file"
#define USE_CHUNKS                                                                                 \
    "open it with stloader.open in Python, or describe its chunks to stl_array_from_chunks"
#define SAVE_PICKLE                                                                                \
    "nothing is ever unpickled; if you trust it, load it in Python and write its arrays with "     \
    "numpy.save"
#define PYTORCH "a PyTorch file (.pt), which holds a pickle"
#define SAVE_TENSORS                                                                               \
    "load it with torch.load, and write its tensors with safetensors.torch.save_file"
#define DECODE_IMAGE "open such files with `files` or `image_folder`, and call decode_image"
#define SAVE_PIXELS "decode your images with Pillow, and write their pixels with numpy.save"
#define SAVE_SOUND "decode it with soundfile, and write its samples with numpy.save"
#define SAVE_VARIABLE                                                                              \
    "read it with scipy.io.netcdf_file or netCDF4, and write each variable that you need with "    \
    "numpy.save"
#define SAVE_MDS                                                                                   \
    "read the dataset with streaming.StreamingDataset, and write each column with numpy.save"
#define SAVE_LITDATA                                                                               \
    "read the dataset with litdata.StreamingDataset, and write each field with numpy.save"
#define SAVE_TEXT "parse or tokenize it, and write the numbers with numpy.save"

struct foreign_format {
    size_t magic_offset;
    const char *magic;
    size_t magic_bytes;
    /* A short magic is confirmed by this extension, or by this further test of the content. */
    const char *extension;
    bool (*confirm)(struct stl_scan *scan);
    const char *description;
    const char *advice;
};

/* Whether the file's last `count` bytes, at most 8, are these. */
static bool ends_with_bytes(struct stl_scan *scan, const char *bytes, size_t count)
{
    const struct stl_file_region *region = &scan->input.region;
    char tail[8];
    return region->compression == STL_UNCOMPRESSED && region->bytes > 2 * count &&
           stl_input_read(&scan->input, region->bytes - count, tail, count, NULL) == 0 &&
           !memcmp(tail, bytes, count);
}

static bool head_contains(const struct stl_scan *scan, const char *text)
{
    return memmem(scan->head, scan->head_bytes, text, strlen(text));
}

static bool ends_like_parquet(struct stl_scan *scan)
{
    return ends_with_bytes(scan, "PAR1", 4);
}

/* From protocol 4 on, a pickle begins with a frame and its length, and ends with a full stop. */
static bool is_framed_pickle(struct stl_scan *scan)
{
    const uint64_t frame = stl_little_endian(scan->head + 3, 8);
    return scan->head[2] == 0x95 && frame &&
           frame <= stl_sub_capped(scan->input.region.bytes, 11) && ends_with_bytes(scan, ".", 1);
}

static bool is_jpeg(struct stl_scan *scan)
{
    return stl_scan_has_bytes(scan, 6, "JFIF", 4) || stl_scan_has_bytes(scan, 6, "Exif", 4) ||
           stl_scan_has_extension(scan, ".jpeg") || ends_with_bytes(scan, "\xff\xd9", 2);
}

static bool is_riff(struct stl_scan *scan)
{
    return STL_BEGINS_WITH(scan, "RIFF") || STL_BEGINS_WITH(scan, "RF64");
}

/* After the magic and a count of records, NetCDF 3 has the tag of its list of dimensions. */
static bool has_netcdf_dimensions(struct stl_scan *scan)
{
    return stl_scan_has_bytes(scan, scan->head[3] == 5 ? 12 : 8, "\0\0\0\x0a", 4);
}

/* MDS shards and litdata chunks begin with a uint32 count n and n + 1 uint32 offsets. Returns how
 * many bytes lie between that table and the first sample, or -1 if there is no such table. */
static int64_t gap_after_offset_table(struct stl_scan *scan)
{
    const struct stl_file_region *region = &scan->input.region;
    const uint64_t count = stl_little_endian(scan->head, 4), table_end = 4 * (count + 2);
    const uint64_t first = stl_little_endian(scan->head + 4, 4);
    uint32_t last = 0;
    if (region->compression != STL_UNCOMPRESSED || !count || first < table_end ||
        first > region->bytes ||
        stl_input_read(&scan->input, table_end - sizeof last, &last, sizeof last, NULL) < 0)
        return -1;
    return last == region->bytes ? (int64_t)(first - table_end) : -1;
}

/* MDS puts a JSON description of its columns after the table. */
static bool is_mds_shard(struct stl_scan *scan)
{
    return gap_after_offset_table(scan) > 0;
}

/* Some litdata chunks have a footer after their samples, and are known by their name instead. */
static bool is_litdata_chunk(struct stl_scan *scan)
{
    const uint64_t count = stl_little_endian(scan->head, 4);
    return count && stl_little_endian(scan->head + 4, 4) == 4 * (count + 2) &&
           (strstr(scan->input.file->name, "chunk-") || gap_after_offset_table(scan) == 0);
}

static bool is_mds_index(struct stl_scan *scan)
{
    return *scan->head == '{' && head_contains(scan, "\"shards\"") &&
           head_contains(scan, "\"column_");
}

static bool is_litdata_index(struct stl_scan *scan)
{
    return *scan->head == '{' && head_contains(scan, "\"chunks\"") &&
           head_contains(scan, "\"chunk_bytes\"");
}

/* These are refused even if the caller gives a dtype. */
static const struct foreign_format refused_formats[] = {
    {MAGIC(0, "version https://git-lfs"), NULL, NULL, "a Git LFS pointer, not the data",
     "fetch the data with `git lfs pull`"},
    {MAGIC(0, "PAR1"), ".parquet", ends_like_parquet, "a Parquet file", USE_CHUNKS},
    {MAGIC(0, "FEA1"), ".feather", NULL, "a Feather 1 file", WRITE_ARROW},
    {MAGIC(0, "\xff\xff\xff\xff"), NULL, NULL, "an Arrow stream with a damaged schema",
     "fetch or write it again"},
    {MAGIC(0, "\x89HDF\r\n\x1a\n"), NULL, NULL, "an HDF5 file", USE_CHUNKS},
    {MAGIC(512, "\x89HDF\r\n\x1a\n"), NULL, NULL, "an HDF5 file", USE_CHUNKS},
    {MAGIC(0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20"), NULL, NULL, PYTORCH, SAVE_TENSORS},
    {MAGIC(0, "\x80\x02"), ".pkl", NULL, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x80\x03"), ".pkl", NULL, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x80\x04"), ".pkl", is_framed_pickle, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x80\x05"), ".pkl", is_framed_pickle, "a pickle", SAVE_PICKLE},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), ".zst", NULL, "compressed with zstd", "unpack it with zstd -d"},
    {MAGIC(0, "\xfd\x37zXZ\0"), NULL, NULL, "compressed with xz", "unpack it with xz -d"},
    {MAGIC(4, "1AY&SY"), NULL, NULL, "compressed with bzip2", "unpack it with bzip2 -d"},
    {MAGIC(0, "\x04\x22\x4d\x18"), ".lz4", NULL, "compressed with lz4", "unpack it with lz4 -d"},
    {MAGIC(0, "GGUF"), ".gguf", NULL, "a GGUF model",
     "read it with the gguf package, and write the tensors that you need with numpy.save"},
};

/* With a dtype these open as raw data, with a warning, because programs may rely on that. */
static const struct foreign_format tolerated_formats[] = {
    {MAGIC(0, "\xff\xd8\xff"), ".jpg", is_jpeg, "a JPEG image", DECODE_IMAGE},
    {MAGIC(0, "\x89PNG\r\n\x1a\n"), NULL, NULL, "a PNG image", DECODE_IMAGE},
    {MAGIC(0, "GIF87a"), NULL, NULL, "a GIF image", SAVE_PIXELS},
    {MAGIC(0, "GIF89a"), NULL, NULL, "a GIF image", SAVE_PIXELS},
    {MAGIC(8, "WEBP"), ".webp", is_riff, "a WebP image", DECODE_IMAGE},
    {MAGIC(0, "II*\0"), ".tif", NULL, "a TIFF image", SAVE_PIXELS},
    {MAGIC(0, "MM\0*"), ".tif", NULL, "a TIFF image", SAVE_PIXELS},
    {MAGIC(8, "WAVE"), ".wav", is_riff, "a WAV sound file", SAVE_SOUND},
    {MAGIC(0, "fLaC"), ".flac", NULL, "a FLAC sound file", SAVE_SOUND},
    {MAGIC(0, "OggS"), ".ogg", NULL, "an Ogg sound file", SAVE_SOUND},
    {MAGIC(0, "ID3"), ".mp3", NULL, "an MP3 sound file", SAVE_SOUND},
    {MAGIC(4, "ftyp"), ".mp4", NULL, "an MP4 video",
     "decode it with PyAV, and write its frames with numpy.save"},
    {MAGIC(0, "CDF\1"), ".nc", has_netcdf_dimensions, "a NetCDF 3 file", SAVE_VARIABLE},
    {MAGIC(0, "CDF\2"), ".nc", has_netcdf_dimensions, "a NetCDF 3 file", SAVE_VARIABLE},
    {MAGIC(0, "CDF\5"), ".nc", has_netcdf_dimensions, "a NetCDF 3 file", SAVE_VARIABLE},
    {MAGIC(0, "MATLAB 5.0"), NULL, NULL, "a MATLAB file",
     "read it with scipy.io.loadmat, and write each variable that you need with numpy.save"},
    {NO_MAGIC, ".mds", is_mds_shard, "a shard of a Mosaic MDS dataset", SAVE_MDS},
    {NO_MAGIC, NULL, is_mds_index, "the index of a Mosaic MDS dataset", SAVE_MDS},
    {NO_MAGIC, NULL, is_litdata_chunk, "a chunk of a litdata dataset", SAVE_LITDATA},
    {NO_MAGIC, NULL, is_litdata_index, "the index of a litdata dataset", SAVE_LITDATA},
};

/* These are known by their extension alone, which counts only if the caller gives no dtype. Text
 * may be meant as bytes, and the oldest pickles have no magic. */
static const struct foreign_format named_formats[] = {
    {NO_MAGIC, ".pkl", NULL, "a pickle", SAVE_PICKLE},
    {NO_MAGIC, ".pickle", NULL, "a pickle", SAVE_PICKLE},
    {NO_MAGIC, ".csv", NULL, "CSV text", SAVE_TEXT},
    {NO_MAGIC, ".jsonl", NULL, "JSON text", SAVE_TEXT},
    {NO_MAGIC, ".tfrecord", NULL, "a TFRecord file",
     "read it with TensorFlow, and write each feature with numpy.save"},
};

/* The first format in a table that the file matches at least as well as `least`, or NULL. */
static const struct foreign_format *find_format(struct stl_scan *scan,
                                                const struct foreign_format *table, size_t count,
                                                enum stl_match least)
{
    for (const struct foreign_format *format = table; format < table + count; format++) {
        if (!stl_scan_has_bytes(scan, format->magic_offset, format->magic, format->magic_bytes))
            continue;
        if (format->magic_bytes >= STRONG_MAGIC_BYTES ||
            (format->magic_bytes && least == STL_MATCH_WEAK) ||
            stl_scan_has_extension(scan, format->extension) ||
            (format->confirm && format->confirm(scan)))
            return format;
    }
    return NULL;
}

#define FIND_FORMAT(scan, table, least) find_format(scan, table, STL_COUNT_OF(table), least)

static int refuse(const struct stl_scan *scan, const char *description, const char *advice,
                  stl_error *err)
{
    return stl_fail_value(err, "%s is %s: %s", scan->label.text, description, advice);
}

int stl_refuse_pytorch(const struct stl_scan *scan, stl_error *err)
{
    return refuse(scan, PYTORCH, SAVE_TENSORS, err);
}

int stl_refuse_foreign(struct stl_scan *scan, stl_error *err)
{
    const struct foreign_format *format = FIND_FORMAT(scan, refused_formats, STL_MATCH_STRONG);
    return format ? refuse(scan, format->description, format->advice, err) : 0;
}

int stl_explain_unknown_file(struct stl_scan *scan, stl_error *err)
{
    const struct foreign_format *format = FIND_FORMAT(scan, tolerated_formats, STL_MATCH_STRONG);
    if (format)
        return refuse(scan, format->description, format->advice, err);
    format = FIND_FORMAT(scan, refused_formats, STL_MATCH_WEAK);
    if (!format)
        format = FIND_FORMAT(scan, tolerated_formats, STL_MATCH_WEAK);
    if (!format)
        format = FIND_FORMAT(scan, named_formats, STL_MATCH_STRONG);
    if (!format)
        return 0;
    return stl_fail_value(err, "%s seems to be %s: %s. If it is raw data, give its `dtype`",
                          scan->label.text, format->description, format->advice);
}

int stl_warn_of_foreign(struct stl_scan *scan, stl_error *err)
{
    const struct foreign_format *format = FIND_FORMAT(scan, refused_formats, STL_MATCH_STRONG);
    if (!format)
        format = FIND_FORMAT(scan, tolerated_formats, STL_MATCH_STRONG);
    if (!format)
        return 0;
    return stl_warn(&scan->warnings, err,
                    "%s is %s, and its bytes will be read as rows, header and all: %s; or give "
                    "format=\"raw\" if that is meant",
                    scan->label.text, format->description, format->advice);
}
