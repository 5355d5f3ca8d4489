/* .npz archives: keys, zip64, deflate and damage. */
#include <zlib.h>

#include "lib/files.h"

/* How an archive is written, or miswritten. */
struct style {
    bool zip64;
    unsigned method;
    unsigned flags;
    uint32_t crc_error;
    const char *comment;
    int64_t size_error;
};

struct archive {
    struct style style;
    struct bytes file;
    struct bytes directory;
    uint64_t count;
};

/* Frees the content. */
static void add(struct archive *zip, const char *name, struct bytes *content)
{
    const struct style *style = &zip->style;
    const uint64_t offset = zip->file.size, size = content->size + (uint64_t)style->size_error;
    struct bytes stored = {0}, shared = {0};
    if (style->method == 8)
        put_deflated(&stored, false, content->data, content->size);
    else
        put(&stored, content->data, content->size);
    put_little(&shared, 45, 2);
    put_little(&shared, style->flags, 2);
    put_little(&shared, style->method, 6);
    put_little(&shared, crc32(0, content->data, (uInt)content->size) ^ style->crc_error, 4);
    put_little(&shared, style->zip64 ? UINT32_MAX : stored.size, 4);
    put_little(&shared, style->zip64 ? UINT32_MAX : size, 4);
    put_little(&shared, strlen(name), 2);

    /* The two headers have extra fields of different lengths, as NumPy's do. */
    put(&zip->file, LITERAL("PK\3\4"));
    put(&zip->file, shared.data, shared.size);
    put_little(&zip->file, 20, 2);
    put_text(&zip->file, "%s", name);
    put(&zip->file, LITERAL("\1\0\x10\0"));
    put_little(&zip->file, size, 8);
    put_little(&zip->file, stored.size, 8);
    put(&zip->file, stored.data, stored.size);

    put(&zip->directory, LITERAL("PK\1\2\x2d\3"));
    put(&zip->directory, shared.data, shared.size);
    put_little(&zip->directory, style->zip64 ? 33 : 0, 2);
    put(&zip->directory, NULL, 10);
    put_little(&zip->directory, style->zip64 ? UINT32_MAX : offset, 4);
    put_text(&zip->directory, "%s", name);
    if (style->zip64) {
        put(&zip->directory, LITERAL("UT\1\0\0\1\0\x18\0"));
        put_little(&zip->directory, size, 8);
        put_little(&zip->directory, stored.size, 8);
        put_little(&zip->directory, offset, 8);
    }
    zip->count++;
    free(stored.data);
    free(shared.data);
    free(content->data);
}

static void add_npy(struct archive *zip, const char *name, const char *descr, const char *shape,
                    bool fortran, const void *data, size_t size)
{
    struct bytes npy = {0};
    put_npy(&npy, descr, shape, fortran, data, size);
    add(zip, name, &npy);
}

static void put_totals(struct archive *zip, uint64_t offset, size_t count_bytes, uint64_t mask)
{
    put_little(&zip->file, zip->count | mask, count_bytes);
    put_little(&zip->file, zip->count | mask, count_bytes);
    put_little(&zip->file, zip->directory.size | mask, count_bytes == 2 ? 4 : 8);
    put_little(&zip->file, offset | mask, count_bytes == 2 ? 4 : 8);
}

static struct bytes *finish(struct archive *zip)
{
    const uint64_t offset = zip->file.size;
    const char *comment = zip->style.comment ? zip->style.comment : "";
    put(&zip->file, zip->directory.data, zip->directory.size);
    if (zip->style.zip64) {
        put(&zip->file, LITERAL("PK\6\6\x2c\0\0\0\0\0\0\0\x2d\0\x2d\0\0\0\0\0\0\0\0\0"));
        put_totals(zip, offset, 8, 0);
        put(&zip->file, LITERAL("PK\6\7\0\0\0\0"));
        put_little(&zip->file, offset + zip->directory.size, 8);
        put_little(&zip->file, 1, 4);
    }
    put(&zip->file, LITERAL("PK\5\6\0\0\0\0"));
    put_totals(zip, offset, 2, zip->style.zip64 ? UINT64_MAX : 0);
    put_little(&zip->file, strlen(comment), 2);
    put_text(&zip->file, "%s", comment);
    free(zip->directory.data);
    return &zip->file;
}

static const char *save_three(struct style style)
{
    struct archive zip = {.style = style};
    add_npy(&zip, "names.npy", "'|S2'", "(1,)", false, LITERAL("ab"));
    add_npy(&zip, "x.npy", "'<u2'", "(50000, 3)", false, noise(), 300000);
    add_npy(&zip, "turned.npy", "'|u1'", "(2, 3)", true, LITERAL("adbecf"));
    return save("three.npz", finish(&zip));
}

static void test_members(void)
{
    static const struct style styles[] = {
        {0},
        {.method = 8},
        {.zip64 = true},
        {.zip64 = true, .method = 8, .comment = "PK\5\6 is a magic"}};
    for (size_t i = 0; i < COUNT_OF(styles); i++) {
        tap_note("method %u, zip64 %d", styles[i].method, styles[i].zip64);
        const char *path = save_three(styles[i]);
        stl_array *array = must_open(path, OPTIONS(.key = "x"));
        stl_shard_info shard = {.size = sizeof shard};
        stl_array_shard(array, 0, &shard);
        tap_equal(shard.path != NULL, !styles[i].method, "only a stored member is read in place");
        check_array(array, "uint16 50000 3", noise(), 300000, "a member");
        check_file(path, OPTIONS(.key = "turned"), "uint8 2 3", LITERAL("abcdef"),
                   "a column-major one");
    }
}

static void test_keys(void)
{
    const char *path = save_three((struct style){0});
    check_refused(path, NULL, "3 tensors|key|\"names\", \"x\", \"turned\"", "no key among several");
    check_refused(path, OPTIONS(.key = "y\n"), "no tensor \"y\\n\"|\"turned\"", "an unknown key");
    check_refused(path, OPTIONS(.key = "names"), "\"names\" in|strings", "a member of strings");

    struct archive zip = {0};
    add_npy(&zip, "a/b.npy", "'|u1'", "(2,)", false, LITERAL("ab"));
    add_npy(&zip, "README", "'|u1'", "(2,)", false, LITERAL("cd"));
    check_file(save("one.npz", finish(&zip)), NULL, "uint8 2", LITERAL("ab"), "one needs no key");

    zip = (struct archive){0};
    add_npy(&zip, "a.npy", "'|u1'", "(2,)", false, LITERAL("ab"));
    add_npy(&zip, "a.npy", "'|u1'", "(3,)", false, LITERAL("cde"));
    check_file(save("twice.npz", finish(&zip)), OPTIONS(.key = "a"), "uint8 3", LITERAL("cde"),
               "of two with one name, the last counts");
    zip = (struct archive){0};
    check_refused(save("none.npz", finish(&zip)), NULL, "no tensor", "an empty archive");
}

static void test_other_archives(void)
{
    static const char *const cases[][2] = {{"archive/data.pkl", "PyTorch|torch.load"},
                                           {"cat.jpg", "zip archive|unzip"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct archive zip = {0};
        struct bytes content = {0};
        put(&content, noise(), 10);
        add(&zip, cases[i][0], &content);
        check_refused(save("other", finish(&zip)), OPTIONS(.dtype = STL_UINT8), cases[i][1],
                      cases[i][0]);
    }
}

static void test_damage(void)
{
    const stl_open_options *x = OPTIONS(.key = "x");
    check_refused(save_three((struct style){.method = 12}), x, "method 12", "bzip2");
    check_refused(save_three((struct style){.flags = 1}), x, "encrypted", "encryption");
    check_refused(save_three((struct style){.zip64 = true, .method = 8, .size_error = 1LL << 40}),
                  x, "cannot give", "a size that deflate cannot give");
    check_refused(save_three((struct style){.method = 8, .size_error = -1}), x,
                  "cut short|300128|300127", "a member shorter than its shape");
    check_load_fails(save_three((struct style){.method = 8, .size_error = 1}), x, "stated 300129",
                     "a member shorter than the directory says");
    check_load_fails(save_three((struct style){.method = 8, .crc_error = 1}), x, "CRC",
                     "a bad CRC");
    check_load_fails(save_three((struct style){.crc_error = 1}), OPTIONS(.key = "turned"), "CRC",
                     "a bad CRC of a stored member that is decoded");

    struct archive zip = {.style.zip64 = true};
    add_npy(&zip, "x.npy", "'|u1'", "(1000,)", false, noise(), 1000);
    struct bytes *file = finish(&zip);
    check_refused(tap_write("cut.npz", file->data, 500), NULL, "cut short|1183|500",
                  "a cut archive");
    /* The directory's size, in the zip64 end record. */
    file->data[file->size - 22 - 20 - 16 + 4] = 1;
    check_refused(save("huge.npz", file), NULL, "zip directory|limit", "a directory of 4 GiB");
}

int main(void)
{
    test_members();
    test_keys();
    test_other_archives();
    test_damage();
    return tap_done();
}
