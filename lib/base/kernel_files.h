/* Reads the text files of /proc and /sys, any of which may be missing. */
#ifndef STL_BASE_KERNEL_FILES_H
#define STL_BASE_KERNEL_FILES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define STL_KERNEL_LINE_BYTES 256

/* Opens folder/name for reading. Returns NULL if it cannot. */
FILE *stl_open_in(const char *folder, const char *name);

/* Finds the first line of folder/name that begins with `key`, and returns whether there is one. The
 * key "" finds the file's first line. */
bool stl_read_line(const char *folder, const char *name, const char *key,
                   char line[STL_KERNEL_LINE_BYTES]);

/* Returns the number that follows `key` on that line, or `otherwise` if there is none. */
uint64_t stl_read_number(const char *folder, const char *name, const char *key, uint64_t otherwise);

#endif
