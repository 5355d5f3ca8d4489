/* The order of detection, and the formats that are refused by name. */
#include "lib/files.h"

struct sample {
    const char *name;
    size_t offset;
    const char *magic;
    size_t magic_bytes;
    const char *words; /* of the refusal */
};

#define SAMPLE_BYTES 2048

static uint8_t content[SAMPLE_BYTES];

static const char *save_sample(const struct sample *sample)
{
    memcpy(content, noise(), sizeof content);
    memcpy(content + sample->offset, sample->magic, sample->magic_bytes);
    return tap_write(sample->name, content, sizeof content);
}

static void test_order(void)
{
    const stl_open_options *bytes = OPTIONS(.dtype = STL_UINT8);
    const char *path = save_npy("x.bin", "'<u2'", "(2,)", LITERAL("abcd"));
    check_file(path, NULL, "uint16 2", LITERAL("abcd"), "a .npy named x.bin");
    check_refused(path, bytes, "uint16|uint8|astype", "a dtype that conflicts with a magic");
    check_file(path, OPTIONS(.dtype = STL_UINT8, .has_offset = 1, ROWS(6)), "uint8 6",
               LITERAL("\x93NUMPY"), "an offset, even of 0, means raw");
    check_file(path, OPTIONS(.dtype = STL_UINT8, .format = "raw"), "uint8 132", NULL, 0,
               "and so does the format");
    check_refused(path, OPTIONS(.format = "npz"), "does not begin like a .npz", "a wrong format");

    path = tap_write("x.npy", noise(), 100);
    check_file(path, bytes, "uint8 100", noise(), 100, "raw data named x.npy");
    check_refused(path, NULL, "does not begin like a .npy|dtype", "which needs its dtype");

    path = tap_write("x.fbin", LITERAL("\0\0\x08\1\0\0\0\2ab"));
    check_file(path, NULL, "uint8 2", LITERAL("ab"), "an IDX header outranks the extension");
    check_file(path, bytes, "uint8 10", NULL, 0, "and a dtype outranks both");

    struct bytes file = {0};
    put_little(&file, 640, 4);
    put(&file, noise(), 640);
    check_file(save("x.bvecs", &file), NULL, "uint8 1 640", noise(), 640,
               "the extension outranks what could be a pickle");
    put(&file, (uint32_t[]){0x088b1f, 1}, 8);
    put(&file, noise(), 0x088b1f);
    check_file(save("x.u8bin", &file), NULL, "uint8 559903 1", noise(), 559903, "or could be gzip");
}

static void test_strong_refusals(void)
{
    static const struct sample samples[] = {
        {"lfs.npy", 0, LITERAL("version https://git-lfs.github.com/spec/v1\n"),
         "Git LFS|git lfs pull"},
        {"arrow", 0, LITERAL("ARROW1\0\0"), "cut short|Arrow"},
        {"data.arrow", 0, LITERAL("\xff\xff\xff\xff"), "damaged|Arrow"},
        {"data.feather", 0, LITERAL("FEA1"), "Feather 1|pyarrow"},
        {"data.parquet", 0, LITERAL("PAR1"), "Parquet|Python"},
        {"hdf5", 0, LITERAL("\x89HDF\r\n\x1a\n"), "HDF5|stl_array_from_chunks"},
        {"matlab", 512, LITERAL("\x89HDF\r\n\x1a\n"), "HDF5|stl_array_from_chunks"},
        {"old-torch", 0, LITERAL("\x80\2\x8a\nl\xfc\x9c\x46\xf9 j\xa8P\x19."),
         "PyTorch|torch.load"},
        {"data.pkl", 0, LITERAL("\x80\3"), "pickle|unpickled"},
        {"data.zst", 0, LITERAL("\x28\xb5\x2f\xfd"), "zstd -d"},
        {"xz", 0,
         LITERAL("\xfd"
                 "7zXZ\0"),
         "xz -d"},
        {"bzip2", 0, LITERAL("BZh91AY&SY"), "bzip2 -d"},
        {"tar", 257, LITERAL("ustar  \0"), "no tar header"},
        {"model.gguf", 0, LITERAL("GGUF"), "GGUF"},
        {"megatron.index", 0, LITERAL("MMIDIDX\0\0"), "Megatron|.bin"},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        const char *path = save_sample(&samples[i]);
        check_refused(path, NULL, samples[i].words, samples[i].name);
        check_refused(path, OPTIONS(.dtype = STL_UINT16), samples[i].words, "with a dtype too");
    }
    check_refused(save_sample(samples), OPTIONS(.format = "fbin"), "Git LFS", "and with a format");
    check_refused(tap_write("table", LITERAL("PAR1 rows PAR1")), OPTIONS(.dtype = STL_UINT8),
                  "Parquet", "Parquet, by both its ends");
    check_refused(tap_write("object", LITERAL("\x80\4\x95\2\0\0\0\0\0\0\0N.")),
                  OPTIONS(.dtype = STL_UINT8), "pickle", "a pickle, by its frame");
    check_refused(tap_write("old.pkl", LITERAL("(lp0\n.")), NULL, "pickle", "one without a magic");
}

/* Tokens can begin with any two or four bytes. */
static void test_weak_magics(void)
{
    static const struct sample samples[] = {
        {"a.bin", 0, LITERAL("\x80\2"), "pickle|dtype"},
        {"b.bin", 0, LITERAL("\x80\4\x95"), "pickle|dtype"},
        {"c.bin", 0, LITERAL("PAR1"), "Parquet|dtype"},
        {"d.bin", 0, LITERAL("GGUF"), "GGUF|dtype"},
        {"e.bin", 0, LITERAL("\x28\xb5\x2f\xfd"), "zstd|dtype"},
        {"f.bin", 0, LITERAL("\x1f\x8b\x08\0"), "damaged"},
        {"g.bin", 0, LITERAL("PK\3\4"), "zip"},
        {"h.bin", 0, LITERAL("PK\5\6"), "zip"},
        {"i.bin", 0, LITERAL("\x88\xd8\x34\1"), "llm.c"},
        {"j.bin", 0, LITERAL("\0\0\x08\1\0\0\0\1"), "rows"},
        {"k.bin", 0, LITERAL("\xff\xff\xff\xff"), "Arrow|dtype"},
        {"l.bin", 0, LITERAL("\5\0\0\0\0\0\0\0{\"\0\0\0\0\0\0"), "needs a dtype"},
        {"m.bin", 0, LITERAL("\2\0\0\0\0\0\0\0{}"), "no tensor"},
        {"n.bin", 0, LITERAL("12345678{\"dtype\": 1}"), "needs a dtype"},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        const char *path = save_sample(&samples[i]);
        check_file(path, OPTIONS(.dtype = STL_UINT16), "uint16 1024", content, sizeof content,
                   samples[i].name);
        check_refused(path, NULL, samples[i].words, "which is refused without a dtype");
    }
}

int main(void)
{
    test_order();
    test_strong_refusals();
    test_weak_magics();
    return tap_done();
}
