#include "tap.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct path {
    struct path *next;
    char text[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int points, failures;
static char folder[4096];
static pid_t folder_owner;
static struct path *paths;

static bool point(bool passed, const char *directive, const char *format, va_list arguments)
    TAP_PRINTF(3, 0);

static bool point(bool passed, const char *directive, const char *format, va_list arguments)
{
    pthread_mutex_lock(&lock);
    failures += !passed;
    printf("%sok %d %s", passed ? "" : "not ", ++points, directive);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
    pthread_mutex_unlock(&lock);
    return passed;
}

#define POINT(passed, directive)                                                                   \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        point(passed, directive, format, arguments);                                               \
        va_end(arguments);                                                                         \
    } while (0)

bool tap_ok(bool passed, const char *format, ...)
{
    POINT(passed, "- ");
    return passed;
}

bool tap_equal(uint64_t got, uint64_t expected, const char *format, ...)
{
    POINT(got == expected, "- ");
    if (got != expected)
        tap_note("got %" PRId64 ", expected %" PRId64, (int64_t)got, (int64_t)expected);
    return got == expected;
}

bool tap_text(const char *got, const char *expected, const char *format, ...)
{
    bool passed = got && !strcmp(got, expected);
    POINT(passed, "- ");
    if (!passed)
        tap_note("got <%s>, expected <%s>", got ? got : "NULL", expected);
    return passed;
}

bool tap_fails(int rc, const stl_error *err, stl_error_kind kind, const char *words,
               const char *format, ...)
{
    bool passed = rc < 0 && err->code == rc && err->kind == kind;
    for (const char *word = words; passed && *word;) {
        size_t length = strcspn(word, "|");
        passed = memmem(err->message, strlen(err->message), word, length) != NULL;
        word += length + (word[length] == '|');
    }
    POINT(passed, "- ");
    if (!passed)
        tap_note("got %d of kind %u <%s>, expected kind %d with <%s>", rc, rc < 0 ? err->kind : 0,
                 rc < 0 ? err->message : "", kind, words);
    return passed;
}

void tap_skip(const char *prerequisite, const char *format, ...)
{
    bool required = false;
    for (const char *word = getenv("STL_TEST_REQUIRE"); word && *word;) {
        size_t length = strcspn(word, ",");
        required |= length == strlen(prerequisite) && !strncmp(word, prerequisite, length);
        word += length + (word[length] == ',');
    }
    POINT(!required, required ? "- required: " : "# SKIP ");
}

void tap_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    fputs("# ", stdout);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
    pthread_mutex_unlock(&lock);
    va_end(arguments);
}

void tap_must(int64_t rc, const stl_error *err, const char *file, int line)
{
    if (rc >= 0)
        return;
    tap_ok(false, "%s:%d: %s", file, line, err ? err->message : strerror(errno));
    exit(tap_done());
}

void *must_allocate(size_t bytes)
{
    void *memory = calloc(bytes + 1, 1);
    if (!memory)
        abort();
    return memory;
}

int tap_done(void)
{
    printf("1..%d\n", points);
    fflush(stdout);
    return failures != 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    if (getpid() == folder_owner)
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *tap_path(const char *format, ...)
{
    char name[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    if (!folder_owner) {
        /* Not /tmp, which is often a tmpfs, where direct reads mean nothing. */
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/stloader-test-XXXXXX", parent ? parent : "/var/tmp");
        if (!mkdtemp(folder) || atexit(remove_folder) != 0)
            abort();
        folder_owner = getpid();
    }
    size_t bytes = strlen(folder) + strlen(name) + 2;
    struct path *path = malloc(sizeof *path + bytes);
    if (!path)
        abort();
    snprintf(path->text, bytes, "%s/%s", folder, name);
    path->next = paths;
    paths = path;
    pthread_mutex_unlock(&lock);
    return path->text;
}

const char *tap_write(const char *name, const void *data, size_t bytes)
{
    const char *path = tap_path("%s", name);
    FILE *file = fopen(path, "wb");
    bool written = file && (!bytes || fwrite(data, 1, bytes, file) == bytes);
    TAP_MUST(file && fclose(file) == 0 && written ? 0 : -1, NULL);
    return path;
}

void tap_put(const char *name, const char *text)
{
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        mkdir(tap_path("%.*s", (int)(slash - name), name), 0755);
    tap_write(name, text, strlen(text));
}
