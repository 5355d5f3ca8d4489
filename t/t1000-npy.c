/* .npy files: headers, dtypes, byte order and records. */
#include "lib/files.h"

static const int16_t six[] = {1, -2, 3, -4, 5, 600};

static const char *save_dict(int version, const char *dict, size_t data_at)
{
    struct bytes file = {0};
    put_npy_dict(&file, version, dict, data_at);
    put(&file, six, sizeof six);
    return save("header.npy", &file);
}

static void test_headers(void)
{
    static const struct {
        int version;
        size_t data_at;
        const char *dict;
    } cases[] = {
        {1, 80, "{'descr': '<i2', 'fortran_order': False, 'shape': (3L, 2L), }"},
        {1, 128, "{'descr': '<i2', 'fortran_order': False, 'shape': (np.int64(3), 2), }"},
        {1, 4096, "{'descr': '<i2', 'fortran_order': False, 'shape': (3, 2)}"},
        {2, 92096, "{'shape': (3, 2,), 'fortran_order': False, 'descr': '=i2'}"},
        {3, 128, "{\"descr\":\"<h\",\"fortran_order\":False,\"shape\":(3,2)}"},
        {1, 0, "{u'descr': u'i2', u'fortran_order': False, u'shape': ( 3 , 2 )}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_file(save_dict(cases[i].version, cases[i].dict, cases[i].data_at), NULL, "int16 3 2",
                   six, sizeof six, cases[i].dict);
}

static void test_bad_headers(void)
{
    static const char *const dicts[][2] = {
        {"{'descr': '<i2', 'shape': (6,)}", "malformed|fortran_order"},
        {"{'descr': '<i2', 'descr': '<i2', 'fortran_order': False, 'shape': (6,)}", "once"},
        {"{'descr': '<i2', 'fortran_order': 0, 'shape': (6,)}", "True or False"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (-6,)}", "a length"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (18446744073709551622,)}", "a length"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (4294967296, 4294967296)}",
         "too large"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (6,)} 1", "padding"},
        {"{'descr': '<i3', 'fortran_order': False, 'shape': (4,)}", "unknown dtype|<i3"},
        {"{'descr': '<i2", "a string that ends"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (7,)}", "cut short|142|140"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': ()}", "0-d scalar"},
    };
    for (size_t i = 0; i < COUNT_OF(dicts); i++)
        check_refused(save_dict(1, dicts[i][0], 128), NULL, dicts[i][1], dicts[i][0]);
    check_refused(save_dict(4, "{}", 128), NULL, "version 4.0", "a later version");
    check_refused(tap_write("cut.npy", LITERAL("\x93NUMPY\1\0\x76\0{'de")), NULL,
                  "cut short|128|14", "a file cut in its header");
    check_refused(tap_write("cut.npy", LITERAL("\x93NUM")), NULL, "cut short", "and in its magic");
}

static void test_limits(void)
{
    check_refused(tap_write("long.npy", LITERAL("\x93NUMPY\2\0\xff\xff\xff\xff{")), NULL,
                  "4294967295|limit", "a header of 4 GiB");
    struct bytes shape = {0}, description = {0}, descr = {0};
    put_text(&shape, "(6");
    put_text(&description, "int16 6");
    for (int axis = 1; axis < STL_MAX_RANK; axis++) {
        put_text(&shape, ", 1");
        put_text(&description, " 1");
    }
    put_text(&shape, ")");
    check_file(save_npy("rank.npy", "'<i2'", (char *)shape.data, six, sizeof six), NULL,
               (char *)description.data, six, sizeof six, "32 axes");
    shape.size--;
    put_text(&shape, ", 1)");
    check_refused(save_npy("rank.npy", "'<i2'", (char *)shape.data, six, sizeof six), NULL,
                  "32 axes", "33 axes");
    for (int i = 0; i < 100000; i++)
        put_text(&descr, "[('a', ");
    check_refused(save_npy("deep.npy", (char *)descr.data, "(1,)", six, 2), NULL, "16 deep",
                  "records nested 100,000 deep");
    free(shape.data);
    free(description.data);
    free(descr.data);
}

static void test_dtypes(void)
{
    static const struct {
        const char *code;
        const char *name;
        size_t item, word;
    } cases[] = {
        {"u1", "uint8", 1, 1},        {"i1", "int8", 1, 1},        {"u2", "uint16", 2, 2},
        {"i2", "int16", 2, 2},        {"u4", "uint32", 4, 4},      {"i4", "int32", 4, 4},
        {"u8", "uint64", 8, 8},       {"i8", "int64", 8, 8},       {"f2", "float16", 2, 2},
        {"f4", "float32", 4, 4},      {"f8", "float64", 8, 8},     {"c8", "complex64", 8, 4},
        {"c16", "complex128", 16, 8}, {"f1", "float8_e5m2", 1, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const size_t size = 3 * cases[i].item, word = cases[i].word;
        uint8_t reversed[48];
        for (size_t at = 0; at < size; at++)
            reversed[at] = noise()[size + at / word * word + (word - 1 - at % word)];
        char descr[16], description[32];
        snprintf(descr, sizeof descr, "'<%s'", cases[i].code);
        save_npy("order-1.npy", descr, "(3,)", noise(), size);
        descr[1] = '>';
        save_npy("order-2.npy", descr, "(3,)", reversed, size);
        snprintf(description, sizeof description, "%s 6", cases[i].name);
        check_file(tap_path("order-?.npy"), NULL, description, noise(), 2 * size, cases[i].name);
    }
    check_file(save_npy("bool.npy", "'|b1'", "(3,)", LITERAL("\1\0\1")), NULL, "bool 3",
               LITERAL("\1\0\1"), "bool");

    stl_array *opaque = must_open(save_npy("void.npy", "'<V2'", "(2, 3)", six, sizeof six), NULL);
    stl_array *view;
    stl_error err;
    TAP_MUST(stl_array_view(&view, opaque, STL_BFLOAT16, &err), &err);
    check_array(opaque, "void 2 3", NULL, 0, "V2 opens as opaque bytes");
    check_array(view, "bfloat16 2 3", six, sizeof six, "which a view gives a meaning");

    static const char *const refused[][2] = {
        {"'<U3'", "strings"},
        {"'|S12'", "strings"},
        {"'|O'", "pickle"},
        {"[('a', '<i2'), ('b', '|O')]", "pickle"},
        {"'<M8[ns]'", "datetime"},
        {"'<m8[25s]'", "timedelta"},
        {"'<f16'", "long double"},
        {"'<c32'", "long double"},
        {"'|V0'", "0 bytes"},
        {"[('a', '<i2'), ('a', '<i2')]", "two members|\"a\""},
        {"[('\\x00', '<i2')]", "NUL"},
        {"[('a', '<i8', (4611686018427387904,))]", "too large"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        check_refused(save_npy("other.npy", refused[i][0], "(1,)", noise(), 32), NULL,
                      refused[i][1], refused[i][0]);
}

static stl_array *member(const stl_array *record, const char *name)
{
    stl_array *array = NULL;
    stl_error err;
    TAP_MUST(stl_array_member(&array, record, name, &err), &err);
    return array;
}

static void test_records(void)
{
    const char *descr = "[(('a title', 'id'), '>u2'), ('', '|V3'), ('text', '<U2'), "
                        "('in', [('x', '|i1'), ('y', ('|u1', (3,)), (2,))]), ('when', '<M8[s]'), "
                        "('caf\xe9 \\u6570\\'', '|u1', 1)]";
    const char data[] = "\1\2...texttextAbcdefgwhenwhenH\3\4...texttextIjklmnowhenwhenP";
    stl_array *record = must_open(save_npy("record.npy", descr, "(2,)", LITERAL(data)), NULL);
    tap_equal(stl_array_item_bytes(record), 29, "a record's size counts padding and text");
    tap_text(stl_array_member_name(record, 1), "text", "padding is no member");
    check_array(member(record, "id"), "uint16 2", LITERAL("\2\1\4\3"), "a member with a title");
    stl_array *inner = member(record, "in");
    check_array(member(inner, "y"), "uint8 2 2 3", LITERAL("bcdefgjklmno"), "a nested sub-array");
    check_array(member(record, "café 数'"), "uint8 2 1", LITERAL("HP"), "Latin-1 and escapes");
    stl_array *text;
    stl_error err;
    tap_fails(stl_array_member(&text, record, "text", &err), &err, STL_ERROR_VALUE, "text",
              "a string member is refused");
    stl_array_destroy(inner);
    stl_array_destroy(record);

    record = must_open(
        save_dict(3, "{'descr': [('数据', '<i2')], 'fortran_order': False, 'shape': (6,)}", 0),
        NULL);
    check_array(member(record, "数据"), "int16 6", six, sizeof six, "UTF-8 in version 3");
    stl_array_destroy(record);
}

int main(void)
{
    test_headers();
    test_bad_headers();
    test_limits();
    test_dtypes();
    test_records();
    return tap_done();
}
