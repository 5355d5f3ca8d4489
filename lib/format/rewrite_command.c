/* Builds the shell command that an error suggests for a file too large to decode into memory. The
 * command rewrites the file so that its rows can be read in place. No command can lose data: each
 * writes a new file, and replaces the old one, if at all, only when that is complete. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "format/decode.h"

#define PYTHON "python3 -c 'import os, sys, numpy as np; p = sys.argv[1]; "

/* This one maps both files, so that the array need not fit in memory. */
static const char rewrite_npy[] =
    PYTHON "a = np.load(p, mmap_mode=\"r\"); "
           "b = np.lib.format.open_memmap(p + \".tmp\", \"w+\", a.dtype, a.shape); "
           "b[:] = a; b.flush(); os.replace(p + \".tmp\", p)' ";

static const char rewrite_npz[] =
    PYTHON "np.savez(p + \".tmp.npz\", **{k: v.copy(\"C\") for k, v in np.load(p).items()}); "
           "os.replace(p + \".tmp.npz\", p)' ";

/* Whether the name has a control code or invalid UTF-8, which a message may not contain. */
static bool needs_escapes(const char *name)
{
    size_t plain = strlen(name) + 2;
    for (const char *s = name; *s; s++)
        plain += *s == '"' || *s == '\\';
    return stl_quote(NULL, 0, name) != plain;
}

/* Writes the first `length` bytes of a path as one word of the shell. */
static void write_shell_word(FILE *out, const char *name, size_t length)
{
    bool escapes = needs_escapes(name);
    fputs(escapes ? "$'" : "'", out);
    if (*name == '-')
        fputs("./", out);
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)name[i];
        if (escapes && (c < ' ' || c > '~' || c == '\'' || c == '\\'))
            fprintf(out, "\\%03o", c);
        else if (c == '\'')
            fputs("'\\''", out);
        else
            fputc(c, out);
    }
    fputc('\'', out);
}

/* Writes `pattern` with the path in place of each '@'. */
static void write_command(FILE *out, const char *pattern, const char *name, size_t length)
{
    for (; *pattern; pattern++)
        if (*pattern == '@')
            write_shell_word(out, name, length);
        else
            fputc(*pattern, out);
}

char *stl_rewrite_command(const char *name, const struct stl_tensor *tensor)
{
    char *command = NULL;
    size_t command_bytes, length = strlen(name);
    FILE *out = open_memstream(&command, &command_bytes);
    if (!out)
        return NULL;
    const bool gzipped = tensor->layout.region.compression == STL_GZIP;
    /* `gzip -dk` works only on a regular file whose name ends in ".gz". */
    struct stat status;
    if (gzipped && stl_ends_with(name, ".gz") && lstat(name, &status) == 0 &&
        S_ISREG(status.st_mode)) {
        write_command(out, "gzip -dk @", name, length);
        length -= strlen(".gz");
    } else if (gzipped) {
        write_command(out, "gzip -dc < @ > @.tmp && mv @.tmp @", name, length);
    }
    if (!gzipped || tensor->layout.column_major) {
        fprintf(out, "%s%s", gzipped ? " && " : "", tensor->key ? rewrite_npz : rewrite_npy);
        write_shell_word(out, name, length);
    }
    bool failed = ferror(out);
    if (fclose(out) != 0 || failed) {
        free(command);
        return NULL;
    }
    return command;
}
