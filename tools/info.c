/* stloader-info: says what files hold, and how to open them. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stloader.h>

#define PROGRAM "stloader-info"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: " PROGRAM " [--json] FILE...\n"
    "Prints each file's format and tensors: the dtype, the shape, the data's offset, and the\n"
    "Python call that opens it.\n"
    "\n"
    "  --json      print one JSON list, with an object for each file\n"
    "  -h, --help  print this help\n"
    "  --version   print the version\n"
    "\n"
    "Exit status: 0; 1 if a file cannot be read or holds nothing that can be opened; 2 for wrong\n"
    "usage.\n";

struct report {
    bool json;
    const char *path;
    size_t tensors;
    size_t usable; /* tensors that can be opened */
};

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory) {
        fputs(PROGRAM ": out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

/* Returns `text` as a string literal that is valid in both JSON and Python, for the caller to free.
 */
static char *quote(const char *text)
{
    size_t bytes = stl_quote(NULL, 0, text) + 1;
    char *quoted = allocate(bytes);
    stl_quote(quoted, bytes, text);
    return quoted;
}

static void print_quoted(FILE *out, const char *text)
{
    char *quoted = text ? quote(text) : NULL;
    fputs(quoted ? quoted : "null", out);
    free(quoted);
}

static bool needs_dtype(const stl_tensor_info *tensor)
{
    return !strcmp(tensor->format, "raw") && tensor->rank == 0;
}

/* For a file with no header: the dtype that a file beside it states, or else an example. */
static const char *suggested_dtype(const stl_tensor_info *tensor)
{
    return tensor->dtype ? stl_dtype_name(tensor->dtype) : "uint16";
}

/* Returns the Python call that opens a tensor, for the caller to free, or NULL if no call would
 * work. */
static char *opening_call(const char *path, const stl_tensor_info *tensor)
{
    if (tensor->refusal && !needs_dtype(tensor))
        return NULL;
    const char *keyword = needs_dtype(tensor) ? ", dtype=" : tensor->key ? ", key=" : "";
    char *quoted_path = quote(path);
    char *value = quote(needs_dtype(tensor) ? suggested_dtype(tensor) : tensor->key);
    size_t bytes = sizeof "stloader.open()" + strlen(quoted_path) + strlen(keyword) + strlen(value);
    char *call = allocate(bytes);
    snprintf(call, bytes, "stloader.open(%s%s%s)", quoted_path, keyword, *keyword ? value : "");
    free(quoted_path);
    free(value);
    return call;
}

/* `ragged` is printed for an axis of any length. */
static void print_lengths(const stl_tensor_info *tensor, const char *ragged)
{
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (axis && tensor->shape[axis] == STL_ANY_LENGTH && !tensor->refusal)
            printf(", %s", ragged);
        else
            printf("%s%" PRIu64, axis ? ", " : "", tensor->shape[axis]);
}

/* Opens a tensor of records, because only an array can list the members. Returns NULL on failure.
 */
static stl_array *open_record(const char *path, const stl_tensor_info *tensor)
{
    const stl_open_options options = {.size = sizeof options, .key = tensor->key};
    stl_array *array;
    return stl_array_open(&array, path, &options, NULL) < 0 ? NULL : array;
}

/* Tables save a dtype that NumPy lacks as a record with one member, named for the dtype. For such a
 * tensor this prints the view that restores it, and returns true. */
static bool print_named_dtype(const char *path, const stl_tensor_info *tensor)
{
    stl_array *array = open_record(path, tensor);
    const char *name = array ? stl_array_member_name(array, 0) : NULL;
    const bool is_dtype = stl_dtype_from_name(name) && !stl_array_member_name(array, 1);
    if (is_dtype)
        printf("    then .view(\"%s\")\n", name);
    stl_array_destroy(array);
    return is_dtype;
}

static void print_members(const char *path, const stl_tensor_info *tensor)
{
    stl_array *array = open_record(path, tensor);
    if (!array)
        return;
    const char *name;
    for (size_t i = 0; (name = stl_array_member_name(array, i)); i++) {
        fputs(i ? ", " : "", stdout);
        print_quoted(stdout, name);
    }
    stl_array_destroy(array);
}

static void print_text(const struct report *report, const stl_tensor_info *tensor, const char *call)
{
    if (!report->tensors) {
        print_quoted(stdout, report->path);
        printf(": %s\n", tensor->format);
    }
    if (needs_dtype(tensor)) {
        printf("  no known header%s, so it needs a dtype (and a row_shape, unless rows are single "
               "values), as in\n    %s\n",
               tensor->compressed ? " inside gzip" : "", call);
        return;
    }
    fputs("  ", stdout);
    if (tensor->key) {
        print_quoted(stdout, tensor->key);
        fputs(": ", stdout);
    }
    printf("%s", tensor->dtype ? stl_dtype_name(tensor->dtype) : "unsupported");
    if (tensor->dtype == STL_VOID || tensor->dtype == STL_RECORD)
        printf(" of %" PRIu64 " bytes", tensor->item_bytes);
    if (tensor->refusal && !strcmp(tensor->format, "arrow")) { /* its rows were not counted */
        printf("\n    cannot be opened: %s\n", tensor->refusal);
        return;
    }
    fputs(", shape (", stdout);
    print_lengths(tensor, "None");
    printf("%s), offset %" PRIu64 "%s%s%s\n", tensor->rank == 1 ? "," : "", tensor->offset,
           tensor->byte_swapped ? ", big-endian" : "", tensor->column_major ? ", column-major" : "",
           tensor->compressed ? ", compressed" : "");
    if (!call) {
        printf("    cannot be opened: %s\n", tensor->refusal);
        return;
    }
    printf("    %s\n", call);
    if (tensor->dtype == STL_RECORD && !print_named_dtype(report->path, tensor)) {
        fputs("    then choose a member with [name]: ", stdout);
        print_members(report->path, tensor);
        putchar('\n');
    }
    if (tensor->dtype == STL_VOID)
        puts("    then say what the bytes mean with .view(dtype)");
    if (tensor->decoded)
        puts("    not read in place: it is decoded into memory first");
}

static const char *json_bool(uint64_t value)
{
    return value ? "true" : "false";
}

static void print_json(const struct report *report, const stl_tensor_info *tensor, const char *call)
{
    if (!report->tensors)
        printf(", \"format\": \"%s\", \"tensors\": [", tensor->format);
    printf("%s\n    {\"key\": ", report->tensors ? "," : "");
    print_quoted(stdout, tensor->key);
    fputs(", \"dtype\": ", stdout);
    print_quoted(stdout, stl_dtype_name(tensor->dtype));
    if (needs_dtype(tensor)) {
        fputs(", \"shape\": null", stdout);
    } else {
        fputs(", \"shape\": [", stdout);
        print_lengths(tensor, "null");
        putchar(']');
    }
    printf(", \"offset\": %" PRIu64 ", \"item_bytes\": %" PRIu64 ", \"big_endian\": %s, "
           "\"column_major\": %s, \"compressed\": %s, \"decoded\": %s, \"members\": [",
           tensor->offset, tensor->item_bytes, json_bool(tensor->byte_swapped),
           json_bool(tensor->column_major), json_bool(tensor->compressed),
           json_bool(tensor->decoded));
    if (tensor->dtype == STL_RECORD)
        print_members(report->path, tensor);
    fputs("], \"open\": ", stdout);
    print_quoted(stdout, call);
    fputs(", \"refusal\": ", stdout);
    print_quoted(stdout, tensor->refusal);
    putchar('}');
}

static int print_tensor(void *context, const stl_tensor_info *tensor)
{
    struct report *report = context;
    char *call = opening_call(report->path, tensor);
    (report->json ? print_json : print_text)(report, tensor, call);
    report->tensors++;
    report->usable += call != NULL;
    free(call);
    return 0;
}

/* Prints one file's tensors, and returns whether any of them can be opened. */
static bool report_file(const char *path, bool json)
{
    struct report report = {.json = json, .path = path};
    if (json) {
        fputs("\n  {\"path\": ", stdout);
        print_quoted(stdout, path);
    }
    stl_error err;
    bool failed = stl_inspect(path, NULL, print_tensor, &report, &err) < 0;
    if (!failed && !report.usable) {
        char *quoted = quote(path);
        snprintf(err.message, sizeof err.message, "nothing in %s can be opened",
                 strlen(quoted) < sizeof err.message / 2 ? quoted : "the file");
        free(quoted);
        failed = true;
    }
    if (json) {
        printf("%s], \"error\": ", report.tensors ? "" : ", \"format\": null, \"tensors\": [");
        print_quoted(stdout, failed ? err.message : NULL);
        putchar('}');
    }
    if (failed) {
        fflush(stdout);
        fprintf(stderr, PROGRAM ": %s\n", err.message);
    }
    return !failed;
}

static int fail_usage(const char *problem, const char *argument)
{
    fprintf(stderr, PROGRAM ": %s", problem);
    if (argument)
        print_quoted(stderr, argument);
    fputs("\nUsage: " PROGRAM " [--json] FILE...\n", stderr);
    return EXIT_USAGE;
}

/* Flushes the output, and returns `status`, or a failure if the output could not be written. */
static int flush_output(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    fprintf(stderr, PROGRAM ": cannot write the output: %s\n", strerror(errno));
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    enum { OPTION_JSON = 256, OPTION_VERSION, OPTION_HELP };
    static const struct option options[] = {
        {"json", no_argument, NULL, OPTION_JSON},
        {"help", no_argument, NULL, OPTION_HELP},
        {"version", no_argument, NULL, OPTION_VERSION},
        {0},
    };
    bool json = false;
    opterr = 0; /* getopt would print the argument unescaped */
    for (int option, index = -1; (option = getopt_long(argc, argv, "h", options, &index)) != -1;) {
        /* A later release's options could make an abbreviation ambiguous. */
        if (option >= OPTION_JSON && strcmp(argv[optind - 1] + 2, options[index].name) != 0)
            return fail_usage("unknown option ", argv[optind - 1]);
        if (option == OPTION_JSON) {
            json = true;
        } else if (option == 'h' || option == OPTION_HELP) {
            fputs(usage, stdout);
            return flush_output(EXIT_SUCCESS);
        } else if (option == OPTION_VERSION) {
            printf(PROGRAM " %s\n", stl_version());
            return flush_output(EXIT_SUCCESS);
        } else {
            const char letter[] = {'-', (char)optopt, '\0'};
            bool is_short = optopt && optopt < OPTION_JSON;
            return fail_usage("unknown option ", is_short ? letter : argv[optind - 1]);
        }
    }
    if (optind == argc)
        return fail_usage("name at least one file", NULL);

    int status = EXIT_SUCCESS;
    for (int i = optind; i < argc; i++) {
        if (json)
            putchar(i == optind ? '[' : ',');
        if (!report_file(argv[i], json))
            status = EXIT_FAILURE;
    }
    if (json)
        puts("\n]");
    return flush_output(status);
}
