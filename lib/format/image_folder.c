/* A folder with a folder of images for each class. The order is torchvision's: by label, then by
 * the path of the file's folder, and then by its name. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/grow.h"
#include "format/files.h"
#include "storage/file_set.h"
#include "storage/tasks.h"
#include "storage/url.h"

struct stl_image_folder {
    struct stl_paths classes;
    stl_array *data;
    stl_array *labels;
    struct stl_warnings warnings;
};

/* torchvision's, so that the rows are the same. Not all of these can be decoded. */
static bool has_image_extension(const char *name)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".png",  ".webp", ".bmp",
                                             ".ppm", ".pgm",  ".tiff", ".tif"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < STL_COUNT_OF(extensions); i++)
        if (!strcasecmp(dot, extensions[i]))
            return true;
    return false;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int compare_by_folder(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    const size_t a_folder = (size_t)(strrchr(a, '/') - a), b_folder = (size_t)(strrchr(b, '/') - b);
    const int order = memcmp(a, b, stl_min(a_folder, b_folder));
    if (order)
        return order;
    return a_folder == b_folder ? strcmp(a + a_folder, b + b_folder)
                                : stl_compare(a_folder, b_folder);
}

static void sort(struct stl_paths *paths, int (*compare)(const void *, const void *))
{
    if (paths->count)
        qsort((void *)paths->names, paths->count, sizeof *paths->names, compare);
}

/* Returns 1 if an entry is a folder or a link to one, and else 0. A link that leads nowhere may
 * stand for a whole class, so it is an error. */
static int is_folder(DIR *listing, const struct dirent *entry, const char *folder, stl_error *err)
{
    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK)
        return entry->d_type == DT_DIR;
    struct stat status;
    if (fstatat(dirfd(listing), entry->d_name, &status, 0) == 0)
        return S_ISDIR(status.st_mode);
    return stl_fail_errno(err, errno, "cannot follow %s in %s", QUOTED(entry->d_name),
                          QUOTED(folder));
}

/* Adds the paths of the folders and the images in a folder, whose path ends with a slash. */
static int list_folder(const char *folder, struct stl_paths *folders, struct stl_paths *images,
                       stl_error *err)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return stl_fail_errno(err, errno, "cannot list %s", QUOTED(folder));
    int rc = 0;
    for (const struct dirent *entry; rc >= 0 && (errno = 0, entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (*name == '.' || stl_is_by_product(name, strlen(name)))
            continue;
        rc = is_folder(listing, entry, folder, err);
        if (rc > 0 || (rc == 0 && has_image_extension(name)))
            rc = stl_paths_add(rc ? folders : images, folder, name, err);
    }
    if (rc >= 0 && errno)
        rc = stl_fail_errno(err, errno, "cannot list %s", QUOTED(folder));
    closedir(listing);
    return rc;
}

/* The folders that a walk is in, from the innermost outwards. */
struct ancestor {
    const struct ancestor *parent;
    struct stat status;
};

/* Adds the images in a folder and in all below it. */
static int walk(const char *path, const struct ancestor *parent, struct stl_paths *images,
                stl_error *err)
{
    struct ancestor self = {.parent = parent};
    if (stat(path, &self.status) != 0)
        return stl_fail_errno(err, errno, "cannot list %s", QUOTED(path));
    for (; parent; parent = parent->parent)
        if (parent->status.st_dev == self.status.st_dev &&
            parent->status.st_ino == self.status.st_ino)
            return stl_fail_value(err, "%s leads back to a folder that it lies in", QUOTED(path));
    struct stl_paths folders = {0};
    char *folder = stl_join_text(path, strlen(path), "/");
    int rc = folder ? list_folder(folder, &folders, images, err) : stl_fail_memory(err);
    for (size_t i = 0; i < folders.count && rc == 0; i++)
        rc = walk(folders.names[i], &self, images, err);
    stl_paths_clear(&folders);
    free(folder);
    return rc;
}

struct listing {
    char *root;               /* with a final slash */
    struct stl_paths folders; /* in the root, sorted */
    const char **folder_of;   /* each label, or NULL */
    struct stl_paths *images; /* of each label */
};

static const char *folder_name(const struct listing *listing, size_t index)
{
    return listing->folders.names[index] + strlen(listing->root);
}

/* Whether every folder is named as a split is. "train" among other names is an ordinary class. */
static bool has_only_splits(const struct listing *listing)
{
    static const char *const splits[] = {"train", "test", "val", "valid", "validation"};
    size_t found = 0;
    for (size_t i = 0; i < listing->folders.count; i++)
        for (size_t k = 0; k < STL_COUNT_OF(splits); k++)
            found += !strcmp(folder_name(listing, i), splits[k]);
    return found == listing->folders.count;
}

static int list_root(struct listing *listing, const char *root, struct stl_warnings *warnings,
                     stl_error *err)
{
    if (stl_is_remote_address(root))
        return stl_fail_value(err, "image_folder lists local folders only: open remote images as "
                                   "tar shards, or with `files`");
    char *path = stl_expand_home(*root ? root : ".");
    if (path)
        listing->root = stl_join_text(path, strlen(path), path[strlen(path) - 1] == '/' ? "" : "/");
    free(path);
    if (!listing->root)
        return stl_fail_memory(err);
    struct stl_paths strays = {0};
    int rc = list_folder(listing->root, &listing->folders, &strays, err);
    sort(&listing->folders, compare_names);
    if (rc == 0 && !listing->folders.count)
        rc = stl_fail_value(err,
                            "%s has no folders, and image_folder needs one for each class: for "
                            "images without classes, use `files`",
                            QUOTED(root));
    if (rc == 0 && has_only_splits(listing))
        rc = stl_warn(warnings, err,
                      "the classes in %s are named like splits: open one of them, such as %s",
                      QUOTED(root), QUOTED(listing->folders.names[0]));
    if (rc == 0 && strays.count)
        rc =
            stl_warn(warnings, err,
                     "%zu images, such as %s, lie in no class's folder and are left out: move them",
                     strays.count, QUOTED(strays.names[0]));
    stl_paths_clear(&strays);
    return rc;
}

static int compare_with_folder(const void *name, const void *folder)
{
    return strcmp(name, strrchr(*(char *const *)folder, '/') + 1);
}

/* Finds the folder of each class. Every folder must be that of exactly one. */
static int match_classes(struct listing *listing, const struct stl_paths *classes, stl_error *err)
{
    const struct stl_paths *folders = &listing->folders;
    bool *is_used = calloc(folders->count + 1, sizeof *is_used);
    int rc = is_used ? 0 : stl_fail_memory(err);
    for (size_t label = 0; label < classes->count && rc == 0; label++) {
        char **found =
            (char **)bsearch(classes->names[label], (void *)folders->names, folders->count,
                             sizeof *folders->names, compare_with_folder);
        if (found && is_used[found - folders->names])
            rc = stl_fail_value(err, "`classes` has %s twice", QUOTED(classes->names[label]));
        if (found) {
            is_used[found - folders->names] = true;
            listing->folder_of[label] = *found;
        }
    }
    for (size_t i = 0; i < folders->count && rc == 0; i++)
        if (!is_used[i])
            rc = stl_fail_value(err,
                                "%s has the folder %s, which is none of the %zu `classes`: add it "
                                "to them, and choose rows by their labels to leave it out",
                                QUOTED(listing->root), QUOTED(folder_name(listing, i)),
                                classes->count);
    free(is_used);
    return rc;
}

static int list_class(void *context, size_t label, stl_error *err)
{
    const struct listing *listing = context;
    const char *folder = listing->folder_of[label];
    const int rc = folder ? walk(folder, NULL, &listing->images[label], err) : 0;
    sort(&listing->images[label], compare_by_folder);
    return rc;
}

/* Moves the images of all classes into the folder's arrays. */
static int make_arrays(stl_image_folder *folder, const struct listing *listing, const char *root,
                       stl_error *err)
{
    size_t rows = 0;
    int rc = 0;
    for (size_t label = 0; label < folder->classes.count && rc == 0; label++) {
        rows += listing->images[label].count;
        if (listing->folder_of[label] && !listing->images[label].count)
            rc = stl_warn(&folder->warnings, err,
                          "%s has no images, but counts as a class: remove it if it is none",
                          QUOTED(listing->folder_of[label]));
    }
    if (rc < 0)
        return rc;
    if (!rows)
        return stl_fail_value(err,
                              "the folders in %s hold no file named as an image is, such as "
                              "x.jpg or x.png: for other files, use `files`",
                              QUOTED(root));
    struct stl_paths all = {.names = (char **)calloc(rows, sizeof(char *)), .capacity = rows};
    int64_t *labels = calloc(rows, sizeof *labels);
    for (size_t label = 0; all.names && labels && label < folder->classes.count; label++) {
        struct stl_paths *images = &listing->images[label];
        for (size_t i = 0; i < images->count; i++) {
            labels[all.count] = (int64_t)label;
            all.names[all.count++] = images->names[i];
        }
        images->count = 0;
    }
    struct stl_stored stored = {.rank = 1, .shape = {rows}};
    rc = stl_source_from_labels(&stored.source, root, labels, rows, err);
    if (rc == 0)
        rc = all.names ? stl_array_from_stored(&folder->labels, &stored, 1, err)
                       : stl_fail_memory(err);
    if (rc == 0)
        rc = stl_array_from_local_files(&folder->data, root, &all, err);
    stl_source_release(stored.source);
    stl_paths_clear(&all);
    return rc;
}

static int fill_folder(stl_image_folder *folder, struct listing *listing, const char *root,
                       const char *const *classes, size_t class_count, stl_error *err)
{
    int rc = list_root(listing, root, &folder->warnings, err);
    const size_t count = classes ? class_count : listing->folders.count;
    for (size_t i = 0; i < count && rc == 0; i++) {
        const char *name = classes ? classes[i] : folder_name(listing, i);
        rc = name ? stl_paths_add(&folder->classes, name, "", err)
                  : stl_fail_value(err, "class %zu is NULL", i);
    }
    if (rc < 0)
        return rc;
    listing->folder_of = (const char **)calloc(count + 1, sizeof *listing->folder_of);
    listing->images = calloc(count + 1, sizeof *listing->images);
    if (!listing->folder_of || !listing->images)
        return stl_fail_memory(err);
    rc = match_classes(listing, &folder->classes, err);
    if (rc == 0)
        rc = stl_run_tasks(list_class, listing, count, err);
    return rc < 0 ? rc : make_arrays(folder, listing, root, err);
}

int stl_image_folder_open(stl_image_folder **out, const char *root, const char *const *classes,
                          size_t class_count, stl_error *err)
{
    if (!out || !root)
        return stl_fail_value(err, "`%s` is NULL", out ? "root" : "out");
    stl_image_folder *folder = calloc(1, sizeof *folder);
    if (!folder)
        return stl_fail_memory(err);
    struct listing listing = {0};
    const int rc = fill_folder(folder, &listing, root, classes, class_count, err);
    for (size_t label = 0; listing.images && label < folder->classes.count; label++)
        stl_paths_clear(&listing.images[label]);
    free(listing.images);
    free((void *)listing.folder_of);
    stl_paths_clear(&listing.folders);
    free(listing.root);
    if (rc < 0)
        stl_image_folder_destroy(folder);
    else
        *out = folder;
    return rc;
}

void stl_image_folder_destroy(stl_image_folder *folder)
{
    if (!folder)
        return;
    stl_paths_clear(&folder->classes);
    stl_array_destroy(folder->data);
    stl_array_destroy(folder->labels);
    stl_warnings_clear(&folder->warnings);
    free(folder);
}

static int check_given(stl_array **out, const stl_image_folder *folder, stl_error *err)
{
    return out && folder ? 0 : stl_fail_value(err, "`%s` is NULL", out ? "folder" : "out");
}

int stl_image_folder_data(stl_array **out, const stl_image_folder *folder, stl_error *err)
{
    int rc = check_given(out, folder, err);
    return rc < 0 ? rc : stl_array_copy(out, folder->data, err);
}

int stl_image_folder_labels(stl_array **out, const stl_image_folder *folder, stl_error *err)
{
    int rc = check_given(out, folder, err);
    return rc < 0 ? rc : stl_array_copy(out, folder->labels, err);
}

const char *stl_image_folder_class(const stl_image_folder *folder, size_t label)
{
    return label < folder->classes.count ? folder->classes.names[label] : NULL;
}

const char *stl_image_folder_path(const stl_image_folder *folder, size_t row)
{
    const struct stl_paths *paths = &stl_array_part(folder->data, 0)->shards->source->set->paths;
    return row < paths->count ? paths->names[row] : NULL;
}

const char *stl_image_folder_warning(const stl_image_folder *folder, size_t index)
{
    return stl_warning_at(&folder->warnings, index);
}
