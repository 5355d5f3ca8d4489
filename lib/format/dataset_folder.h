/* Datasets that are several files of different kinds: the folders that Hugging Face's save_to_disk
 * writes, and tokens with an index beside them. These calls choose the files that are shards. */
#ifndef STL_FORMAT_DATASET_FOLDER_H
#define STL_FORMAT_DATASET_FOLDER_H

#include "storage/paths.h"

/* Whether a path is the address of a folder on a server. */
bool stl_is_remote_folder(const char *path);

/* Fills an empty list with the given paths, in which each folder from save_to_disk has become the
 * files that its state.json lists. The caller clears the list, on failure too. */
int stl_expand_dataset_folders(struct stl_paths *files, const char *const *paths, size_t count,
                               stl_remote *remote, stl_error *err);

/* Goes over the matches of a glob or an S3 folder. A folder from save_to_disk takes the place of
 * the files in it. If `keeps_indexes` is false, an index is left out where its tokens are there
 * too, because either name opens the pair. Warns of the cache files of Hugging Face's datasets. */
int stl_review_matches(struct stl_paths *matches, const char *pattern, bool keeps_indexes,
                       struct stl_warnings *warnings, stl_error *err);

#endif
