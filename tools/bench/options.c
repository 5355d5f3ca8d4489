#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generate.h"

static const char help[] =
    "Usage: " PROGRAM " [OPTION]... [FILE]...\n"
    "Measure a loader on FILEs, the shards of one array, beside what the machine can do.\n"
    "With no FILE, make a dataset, measure it cold and remove it.\n"
    "\n"
    "Data:\n"
    "  --dtype NAME           element type of raw or generated data, such as uint8\n"
    "  --row-shape N,...      shape of one such row (generated: 3,224,224)\n"
    "  --offset SIZE          where a raw file's rows begin\n"
    "  --rows N               read only the first N rows of each FILE\n"
    "  --key NAME             the tensor in a safetensors or .npz file\n"
    "  --format NAME          format of the FILEs (detected); to generate, raw or npy (raw)\n"
    "  --size SIZE            how much to generate (2GiB)\n"
    "  --dir FOLDER           where to generate it (a temporary folder on a disk)\n"
    "\n"
    "Loader:\n"
    "  --batch N              rows in a batch (256)\n"
    "  --shuffle ORDER        none, full or block (full)\n"
    "  --block-bytes SIZE     read size of the block shuffle\n"
    "  --shuffle-window SIZE  bytes that the block shuffle mixes at once\n"
    "  --seed N               seed of the shuffle (0)\n"
    "  --io PATH              auto, direct, buffered, pread or resident (auto)\n"
    "  --memory SIZE          host memory budget\n"
    "  --prefetch N           batches kept ready (2)\n"
    "  --no-sweep             never serve the full shuffle by sweeping the file\n"
    "  --device DEVICE        auto, cpu, cuda or cuda:N (auto)\n"
    "\n"
    "Measurement:\n"
    "  --step-ms MS           length of the training step; auto is one batch's load,\n"
    "                         and 0 skips the overlap runs (auto)\n"
    "  --seconds S            time given to each kind of run (3)\n"
    "  --epochs N             instead, time N whole epochs from the loader's creation\n"
    "  --cold                 evict the FILEs from the page cache before each run\n"
    "  --verify               compare delivered rows with independent reads\n"
    "  --trace FILE           write a timeline for https://ui.perfetto.dev\n"
    "  --json                 print one JSON object\n"
    "  -h, --help             print this text\n"
    "  --version              print the version\n"
    "\n"
    "A SIZE is a byte count such as 4096, 512KiB or 1.5GB.\n"
    "Exit status: 0, 1 for a failure, 2 for wrong usage.\n";

enum flag {
    FLAG_HELP = 'h',
    FLAG_DTYPE = 256,
    FLAG_ROW_SHAPE,
    FLAG_OFFSET,
    FLAG_ROWS,
    FLAG_KEY,
    FLAG_FORMAT,
    FLAG_SIZE,
    FLAG_DIR,
    FLAG_BATCH,
    FLAG_SHUFFLE,
    FLAG_BLOCK_BYTES,
    FLAG_SHUFFLE_WINDOW,
    FLAG_SEED,
    FLAG_IO,
    FLAG_MEMORY,
    FLAG_PREFETCH,
    FLAG_NO_SWEEP,
    FLAG_DEVICE,
    FLAG_STEP_MS,
    FLAG_SECONDS,
    FLAG_EPOCHS,
    FLAG_COLD,
    FLAG_VERIFY,
    FLAG_TRACE,
    FLAG_JSON,
    FLAG_VERSION
};

static const struct option flags[] = {
    {"dtype", required_argument, NULL, FLAG_DTYPE},
    {"row-shape", required_argument, NULL, FLAG_ROW_SHAPE},
    {"offset", required_argument, NULL, FLAG_OFFSET},
    {"rows", required_argument, NULL, FLAG_ROWS},
    {"key", required_argument, NULL, FLAG_KEY},
    {"format", required_argument, NULL, FLAG_FORMAT},
    {"size", required_argument, NULL, FLAG_SIZE},
    {"dir", required_argument, NULL, FLAG_DIR},
    {"batch", required_argument, NULL, FLAG_BATCH},
    {"shuffle", required_argument, NULL, FLAG_SHUFFLE},
    {"block-bytes", required_argument, NULL, FLAG_BLOCK_BYTES},
    {"shuffle-window", required_argument, NULL, FLAG_SHUFFLE_WINDOW},
    {"seed", required_argument, NULL, FLAG_SEED},
    {"io", required_argument, NULL, FLAG_IO},
    {"memory", required_argument, NULL, FLAG_MEMORY},
    {"prefetch", required_argument, NULL, FLAG_PREFETCH},
    {"no-sweep", no_argument, NULL, FLAG_NO_SWEEP},
    {"device", required_argument, NULL, FLAG_DEVICE},
    {"step-ms", required_argument, NULL, FLAG_STEP_MS},
    {"seconds", required_argument, NULL, FLAG_SECONDS},
    {"epochs", required_argument, NULL, FLAG_EPOCHS},
    {"cold", no_argument, NULL, FLAG_COLD},
    {"verify", no_argument, NULL, FLAG_VERIFY},
    {"trace", required_argument, NULL, FLAG_TRACE},
    {"json", no_argument, NULL, FLAG_JSON},
    {"help", no_argument, NULL, FLAG_HELP},
    {"version", no_argument, NULL, FLAG_VERSION},
    {0},
};

const char *shuffle_name(uint32_t shuffle)
{
    static const char *const names[] = {
        [STL_SHUFFLE_NONE] = "none", [STL_SHUFFLE_FULL] = "full", [STL_SHUFFLE_BLOCK] = "block"};
    return shuffle < COUNT_OF(names) ? names[shuffle] : NULL;
}

static const char *io_name(uint32_t io)
{
    return stl_io_name((stl_io)io);
}

static bool parse_name(const char *text, const char *(*name_of)(uint32_t), uint32_t *value)
{
    for (*value = 0; name_of(*value); ++*value)
        if (strcmp(text, name_of(*value)) == 0)
            return true;
    return false;
}

/* Returns where the digits end, or NULL. */
static const char *parse_digits(const char *text, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !errno ? end : NULL;
}

static bool parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
    const char *end = parse_digits(text, value);
    return end && !*end && *value >= least && *value <= most;
}

static bool parse_real(const char *text, double most, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && *value >= 0 && *value <= most;
}

static bool parse_shape(const char *text, struct options *options)
{
    options->open.row_shape = options->row_shape;
    options->open.row_rank = 0;
    while (options->open.row_rank < COUNT_OF(options->row_shape)) {
        uint64_t *length = &options->row_shape[options->open.row_rank++];
        text = parse_digits(text, length);
        if (!text || !*length)
            return false;
        if (!*text)
            return true;
        if (!strchr(",x", *text++))
            return false;
    }
    return false;
}

static bool parse_device(const char *text, stl_loader_options *loader)
{
    uint64_t index;
    loader->device_number = 0;
    if (strcmp(text, "auto") == 0) {
        loader->device = STL_DEVICE_AUTO;
    } else if (strcmp(text, "cpu") == 0) {
        loader->device = STL_DEVICE_CPU;
    } else if (strcmp(text, "cuda") == 0) {
        loader->device = STL_DEVICE_CUDA;
    } else if (strncmp(text, "cuda:", 5) == 0 && parse_count(text + 5, 0, INT32_MAX - 1, &index)) {
        loader->device = STL_DEVICE_CUDA;
        loader->device_number = (uint32_t)index + 1;
    } else {
        return false;
    }
    return true;
}

static bool parse_step(const char *text, double *seconds)
{
    *seconds = STEP_AUTO;
    if (strcmp(text, "auto") == 0)
        return true;
    bool valid = parse_real(text, 60000, seconds);
    *seconds /= 1000;
    return valid;
}

static const char *unless(bool valid, const char *wanted)
{
    return valid ? NULL : wanted;
}

static const char *take_size(const char *text, uint64_t *bytes)
{
    return unless(stl_parse_bytes(text, bytes, NULL) == 0 && *bytes,
                  "a size above 0, such as 4096 or 512MiB");
}

static const char *take_count(const char *text, uint64_t *count)
{
    return unless(parse_count(text, 1, INT32_MAX, count), "a whole number from 1 to 2147483647");
}

/* Returns NULL, or what the flag wants instead of `text`. */
static const char *take(struct options *options, int flag, const char *text)
{
    stl_loader_options *loader = &options->loader;
    switch (flag) {
    case FLAG_DTYPE:
        options->open.dtype = stl_dtype_from_name(text);
        return unless(options->open.dtype, "a dtype such as uint8, int64 or bfloat16");
    case FLAG_ROW_SHAPE:
        return unless(parse_shape(text, options), "lengths above 0, such as 784 or 3,224,224");
    case FLAG_OFFSET:
        options->open.has_offset = 1;
        return unless(stl_parse_bytes(text, &options->open.offset, NULL) == 0,
                      "a size such as 16 or 4KiB");
    case FLAG_ROWS:
        options->open.rows = &options->rows;
        options->open.rows_count = 1;
        return unless(parse_count(text, 1, INT64_MAX, &options->rows), "a whole number above 0");
    case FLAG_KEY:
        options->open.key = text;
        break;
    case FLAG_FORMAT:
        options->open.format = text;
        break;
    case FLAG_SIZE:
        return take_size(text, &options->generated_bytes);
    case FLAG_DIR:
        options->folder = text;
        return unless(*text, "a folder");
    case FLAG_BATCH:
        return take_count(text, &loader->batch_size);
    case FLAG_SHUFFLE:
        return unless(parse_name(text, shuffle_name, &loader->shuffle), "none, full or block");
    case FLAG_BLOCK_BYTES:
        return take_size(text, &loader->block_bytes);
    case FLAG_SHUFFLE_WINDOW:
        return take_size(text, &loader->shuffle_window);
    case FLAG_SEED:
        return unless(parse_count(text, 0, UINT64_MAX, &loader->seed), "a whole number");
    case FLAG_IO:
        return unless(parse_name(text, io_name, &loader->io),
                      "auto, direct, buffered, pread or resident");
    case FLAG_MEMORY:
        return take_size(text, &loader->memory);
    case FLAG_PREFETCH: {
        uint64_t count;
        const char *wanted = take_count(text, &count);
        loader->prefetch = (uint32_t)count;
        return wanted;
    }
    case FLAG_NO_SWEEP:
        loader->no_sweep = 1;
        break;
    case FLAG_DEVICE:
        return unless(parse_device(text, loader), "auto, cpu, cuda or cuda:N");
    case FLAG_STEP_MS:
        return unless(parse_step(text, &options->step_seconds),
                      "auto, or milliseconds from 0 to 60000");
    case FLAG_SECONDS:
        return unless(parse_real(text, 1e6, &options->seconds) && options->seconds > 0,
                      "seconds above 0, and at most 1000000");
    case FLAG_EPOCHS:
        return take_count(text, &options->epochs);
    case FLAG_COLD:
        options->cold = true;
        break;
    case FLAG_VERIFY:
        options->verify = true;
        break;
    case FLAG_TRACE:
        options->trace_path = text;
        break;
    case FLAG_JSON:
        options->json = true;
        break;
    default:
        break;
    }
    return NULL;
}

static int settle_generated(struct options *options)
{
    static const uint64_t image[] = {3, 224, 224};
    stl_open_options *open = &options->open;
    if (open->key || open->rows)
        return FAIL("--%s needs a FILE", open->key ? "key" : "rows");
    if (!open->dtype)
        open->dtype = STL_UINT8;
    if (!open->row_shape) {
        open->row_shape = image;
        open->row_rank = COUNT_OF(image);
    }
    if (!open->format)
        open->format = "raw";
    if (!options->generated_bytes)
        options->generated_bytes = 2 * GIB;
    /* Left to itself, the loader would keep the dataset in memory and show nothing of the disk. */
    if (!options->loader.memory && options->loader.io == STL_IO_AUTO)
        options->loader.memory = MAX(options->generated_bytes / 4, 512 * MIB);
    options->cold = true;
    return generate_check(options);
}

/* Checks the flags against each other, and fills in the defaults. */
static int settle(struct options *options)
{
    if (options->epochs && options->seconds > 0)
        return FAIL("give --seconds or --epochs, not both");
    if (options->seconds == 0)
        options->seconds = 3;
    if (!options->file_count)
        return settle_generated(options);
    if (options->generated_bytes || options->folder)
        return FAIL("--size and --dir describe a generated dataset: leave them out with a FILE");
    return 0;
}

static const char *flag_name(int flag)
{
    const struct option *entry = flags;
    while (entry->name && entry->val != flag)
        entry++;
    return entry->name;
}

static enum parsed wrong_usage(void)
{
    fputs("Try '" PROGRAM " --help'.\n", stderr);
    return PARSED_WRONG;
}

/* getopt_long, but for abbreviations, which a later release's flags could make ambiguous. Sets
 * `word` to the argument that named the flag. */
static int next_flag(int argc, char **argv, const char **word)
{
    int index = -1;
    int flag = getopt_long(argc, argv, ":h", flags, &index);
    *word = argv[optind - 1 - (index >= 0 && optarg == argv[optind - 1])];
    if (index < 0 || strcspn(*word + 2, "=") == strlen(flags[index].name))
        return flag;
    optopt = 0;
    return '?';
}

enum parsed options_parse(struct options *options, int argc, char **argv)
{
    *options = (struct options){
        .open = {.size = sizeof options->open},
        .loader = {.size = sizeof options->loader, .shuffle = STL_SHUFFLE_FULL, .batch_size = 256},
        .step_seconds = STEP_AUTO,
    };
    const char *word;
    for (int flag; (flag = next_flag(argc, argv, &word)) != -1;) {
        const char *wanted;
        if (flag == FLAG_HELP) {
            fputs(help, stdout);
            return PARSED_DONE;
        }
        if (flag == FLAG_VERSION) {
            printf(PROGRAM " %s\n", stl_version());
            return PARSED_DONE;
        }
        if (flag == ':')
            complain("--%s needs a value", flag_name(optopt));
        else if (flag == '?' && flag_name(optopt))
            complain("--%s takes no value", flag_name(optopt));
        else if (flag == '?')
            complain("unknown option %s", QUOTED((optopt ? (char[]){'-', (char)optopt, 0} : word)));
        else if ((wanted = take(options, flag, optarg)))
            complain("--%s takes %s, not %s", flag_name(flag), wanted, QUOTED(optarg));
        else
            continue;
        return wrong_usage();
    }
    options->files = (const char *const *)argv + optind;
    options->file_count = (size_t)(argc - optind);
    return settle(options) < 0 ? wrong_usage() : PARSED_RUN;
}
