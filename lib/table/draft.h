/* Replaces a file atomically. The new content goes into a draft: a temporary file in the same
 * folder, which is flushed and then renamed over the destination. A crash or a full disk therefore
 * leaves the earlier file whole. */
#ifndef STL_TABLE_DRAFT_H
#define STL_TABLE_DRAFT_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "stloader.h"

struct stl_draft {
    int fd; /* the caller writes the content here */

    const char *path;      /* as the caller gave it, for messages */
    char folder[PATH_MAX]; /* of the destination, after symbolic links have been followed */
    const char *destination;
    int folder_fd;
    char name[64];
    bool has_name; /* false for a file made with O_TMPFILE, until it is published */
    bool replaces_a_file;
    struct stat replaced;
};

/* Starts a draft for `path`. First deletes the drafts that killed processes left in its folder. */
int stl_draft_open(struct stl_draft *draft, const char *path, stl_error *err);

/* Puts the draft in the place of the destination if `rc` is 0, and deletes it otherwise. Returns
 * `rc`, or its own failure. */
int stl_draft_close(struct stl_draft *draft, int rc, stl_error *err);

#endif
