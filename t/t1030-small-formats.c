/* llm.c shards, IDX, and the vector formats. */
#include "lib/files.h"

static const char *save_llmc(uint32_t magic, uint32_t version, uint32_t count, size_t data_bytes)
{
    struct bytes file = {0};
    put(&file, (uint32_t[256]){magic, version, count}, 1024);
    put(&file, noise(), data_bytes);
    return save("tokens.bin", &file);
}

static void test_llmc(void)
{
    check_file(save_llmc(20240520, 1, 5, 10), NULL, "uint16 5", noise(), 10, "GPT-2 tokens");
    check_file(save_llmc(20240801, 7, 5, 24), NULL, "uint32 5", noise(), 20, "Llama 3 tokens");
    check_file(save_llmc(20240520, 1, 5, 10), OPTIONS(.dtype = STL_UINT16), "uint16 5", noise(), 10,
               "a dtype does not make the header tokens");
    check_refused(save_llmc(20240801, 7, 5, 20), OPTIONS(.dtype = STL_UINT16), "uint32|uint16",
                  "a dtype that conflicts");
    check_refused(save_llmc(20240520, 2, 5, 10), OPTIONS(.dtype = STL_UINT16), "version 2",
                  "an unknown version");
    check_refused(save_llmc(20240520, 1, UINT32_MAX, 10), NULL, "negative", "a negative count");
    check_refused(save_llmc(20240520, 1, 6, 10), NULL, "cut short|1036|1034", "a cut shard");
}

static void test_idx(void)
{
    static const struct {
        const char *file;
        size_t size;
        const char *description;
        const char *rows;
    } cases[] = {
        {LITERAL("\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\4abcdefgh"), "uint8 2 1 4", "abcdefgh"},
        {LITERAL("\0\0\x09\1\0\0\0\10abcdefgh"), "int8 8", "abcdefgh"},
        {LITERAL("\0\0\x0b\1\0\0\0\4abcdefgh"), "int16 4", "badcfehg"},
        {LITERAL("\0\0\x0c\1\0\0\0\2abcdefgh"), "int32 2", "dcbahgfe"},
        {LITERAL("\0\0\x0d\1\0\0\0\2abcdefgh"), "float32 2", "dcbahgfe"},
        {LITERAL("\0\0\x0e\1\0\0\0\1abcdefgh"), "float64 1", "hgfedcba"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_file(tap_write("t10k-ubyte", cases[i].file, cases[i].size), NULL,
                   cases[i].description, cases[i].rows, 8, cases[i].description);
    check_refused(tap_write("t10k-ubyte", cases[0].file, 20), NULL, "cut short|24|20", "cut IDX");
    check_refused(tap_write("t10k-ubyte", cases[0].file, 9), NULL, "cut short|16|9",
                  "in its header");
    check_refused(tap_write("long.idx", cases[0].file, 25), NULL, "has 25|only 24", "spare bytes");
    check_refused(tap_write("rank.idx", LITERAL("\0\0\x08\x21")), NULL, "32 axes",
                  "IDX of 33 axes");
}

/* Five vectors of 12 bytes. */
static struct bytes *build_vecs(struct bytes *file, uint32_t dimension)
{
    for (size_t row = 0; row < 5; row++) {
        put_little(file, dimension, 4);
        put(file, noise() + row * 12, 12);
    }
    return file;
}

static void test_vecs(void)
{
    struct bytes file = {0};
    check_file(save("a.fvecs", build_vecs(&file, 3)), NULL, "float32 5 3", noise(), 60, ".fvecs");
    check_file(save("a.IVECS", build_vecs(&file, 3)), NULL, "int32 5 3", noise(), 60, ".IVECS");
    check_file(save("a.bvecs", build_vecs(&file, 12)), NULL, "uint8 5 12", noise(), 60, ".bvecs");
    check_file(save_gzipped("a.bvecs.gz", build_vecs(&file, 12)), NULL, "uint8 5 12", noise(), 60,
               ".bvecs.gz");
    put(&file, noise(), 60);
    put(&file, noise(), 60);
    check_file(tap_path("a.bvecs*"), NULL, "uint8 10 12", file.data, 120, "both as shards");
    file.size = 0;

    build_vecs(&file, 3)->data[64] = 4;
    check_refused(save("b.fvecs", &file), NULL, "vector 4 has 4", "a last vector of another size");
    check_refused(save("b.fvecs", build_vecs(&file, 0)), NULL, "dimension 0", "a dimension of 0");
    build_vecs(&file, 3)->size--;
    const char *cut = save("b.fvecs", &file);
    check_refused(cut, NULL, "79 bytes|16 bytes|rows=4", "a cut vector");
    check_file(cut, OPTIONS(ROWS(4)), "float32 4 3", noise(), 48, "the whole ones, by `rows`");
}

static const char *save_bin(const char *name, uint32_t count, uint32_t dimension)
{
    struct bytes file = {0};
    put(&file, (uint32_t[]){count, dimension}, 8);
    put(&file, noise(), 24);
    return save(name, &file);
}

static void test_bin(void)
{
    check_file(save_bin("a.fbin", 2, 3), NULL, "float32 2 3", noise(), 24, ".fbin");
    check_file(save_bin("a.ibin", 2, 3), NULL, "int32 2 3", noise(), 24, ".ibin");
    check_file(save_bin("a.u8bin", 4, 6), NULL, "uint8 4 6", noise(), 24, ".u8bin");
    check_file(save_bin("a.i8bin", 24, 1), NULL, "int8 24 1", noise(), 24, ".i8bin");
    check_file(save_bin("a.bin", 4, 6), OPTIONS(.format = "u8bin"), "uint8 4 6", noise(), 24,
               "a format by name");
    check_refused(save_bin("b.u8bin", 2, 3), NULL, "has 32|only 14", "floats named as bytes");
    const char *prefix = save_bin("b.fbin", 1000000000, 3);
    check_refused(prefix, NULL, "cut short|12000000008|32", "the start of a billion vectors");
    check_file(prefix, OPTIONS(ROWS(2)), "float32 2 3", noise(), 24, "which `rows` explains");
}

int main(void)
{
    test_llmc();
    test_idx();
    test_vecs();
    test_bin();
    return tap_done();
}
