/* Reads the text files of /proc and /sys, any of which may be missing. */
#ifndef STL_BASE_KERNEL_FILES_H
#define STL_BASE_KERNEL_FILES_H

#include <stdint.h>
#include <stdio.h>

/* NULL if the file cannot be read. */
FILE *stl_open_in(const char *folder, const char *name);

/* The number after `key` at the start of a line, or `otherwise`. */
uint64_t stl_read_number(const char *folder, const char *name, const char *key, uint64_t otherwise);

#endif
