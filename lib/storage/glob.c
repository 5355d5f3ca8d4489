#include "storage/glob.h"

#include <dirent.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "storage/tasks.h"

#define DOUBLE_STAR_ADVICE                                                                         \
    "** matches exactly one name: write * if that is meant, or pass a sorted list of the "         \
    "paths at every depth"
#define BRACE_ADVICE                                                                               \
    "braces may hold only a range such as {000..127}: write * in their place, or pass a list of "  \
    "paths"

/* A search goes through the pattern one component at a time. Each step takes the paths that have
 * matched so far, and looks inside them for the next component. */
struct search {
    const char *pattern;
    struct stl_paths folders; /* matched so far; each ends with a slash, or is "" */
    char *component;          /* without slashes */
    const char *separator;    /* what follows the component: "/", or "" at the end */
    bool has_double_star;     /* as a component so far; other programs search all depths for it */

    pthread_mutex_t lock; /* guards the rest */
    struct stl_paths matches;
    size_t skipped_count;
    stl_error first_skipped; /* names a folder that was left out, and the cause */
};

static int add_match(struct search *search, const char *folder, const char *name, stl_error *err)
{
    char *path = stl_join_text(folder, strlen(folder), name);
    if (!path)
        return stl_fail_memory(err);
    pthread_mutex_lock(&search->lock);
    const int rc = stl_paths_add(&search->matches, path, search->separator, err);
    pthread_mutex_unlock(&search->lock);
    free(path);
    return rc;
}

/* Whether `folder`, which ends with a slash, is a symbolic link that leads nowhere. */
static bool is_dangling_link(char *folder)
{
    const size_t length = strlen(folder);
    if (!length)
        return false;
    struct stat status;
    folder[length - 1] = '\0';
    const bool dangling = stat(folder, &status) != 0 && lstat(folder, &status) == 0;
    folder[length - 1] = '/';
    return dangling;
}

/* Looking inside `folder` failed with `errno_value`. Counts the folder as left out, unless it
 * simply lacks the name or is no folder at all. */
static void note_if_skipped(struct search *search, char *folder, int errno_value)
{
    if (errno_value == ENOTDIR || (errno_value == ENOENT && !is_dangling_link(folder)))
        return;
    pthread_mutex_lock(&search->lock);
    if (!search->skipped_count++)
        stl_fail_errno(&search->first_skipped, errno_value, "%s %s", QUOTED(folder),
                       errno_value == ENOENT ? "is a dangling link" : "cannot be entered");
    pthread_mutex_unlock(&search->lock);
}

static int look_up_component(struct search *search, char *folder, stl_error *err)
{
    char *path = stl_join_text(folder, strlen(folder), search->component);
    if (!path)
        return stl_fail_memory(err);
    struct stat status;
    const int errno_value = lstat(path, &status) == 0 ? 0 : errno;
    free(path);
    if (!errno_value)
        return add_match(search, folder, search->component, err);
    note_if_skipped(search, folder, errno_value);
    return 0;
}

static int fail_to_list(const struct search *search, const char *folder, stl_error *err)
{
    const int errno_value = errno;
    return stl_fail_errno(err, errno_value, "cannot search the folder %s for the glob %s",
                          QUOTED(*folder ? folder : "."), QUOTED(search->pattern));
}

static bool entry_matches(const struct search *search, const struct dirent *entry)
{
    const bool needs_folder = *search->separator;
    return !(needs_folder && entry->d_type == DT_REG) &&
           fnmatch(search->component, entry->d_name, FNM_PERIOD | FNM_NOESCAPE) == 0;
}

static int list_folder(struct search *search, char *folder, stl_error *err)
{
    DIR *listing = opendir(*folder ? folder : ".");
    if (!listing && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return fail_to_list(search, folder, err);
    if (!listing) {
        note_if_skipped(search, folder, errno);
        return 0;
    }
    int rc = 0;
    while (rc == 0) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            rc = errno ? fail_to_list(search, folder, err) : 0;
            break;
        }
        if (entry_matches(search, entry))
            rc = add_match(search, folder, entry->d_name, err);
    }
    closedir(listing);
    return rc;
}

static int search_folder(void *context, size_t index, stl_error *err)
{
    struct search *search = context;
    char *folder = search->folders.names[index];
    return strpbrk(search->component, STL_WILDCARDS) ? list_folder(search, folder, err)
                                                     : look_up_component(search, folder, err);
}

/* Replaces search->folders by their entries that match the first component of `*rest`, and moves
 * `*rest` past that component. */
static int match_next_component(struct search *search, const char **rest, stl_error *err)
{
    const size_t length = strcspn(*rest, "/");
    search->component = stl_join_text(*rest, length, "");
    search->separator = (*rest)[length] ? "/" : "";
    search->has_double_star |= length == 2 && !strncmp(*rest, "**", 2);
    *rest += length + strspn(*rest + length, "/");
    const int rc = search->component
                       ? stl_run_tasks(search_folder, search, search->folders.count, err)
                       : stl_fail_memory(err);
    free(search->component);
    stl_paths_clear(&search->folders);
    search->folders = search->matches;
    search->matches = (struct stl_paths){0};
    return rc;
}

static int report_outcome(const struct search *search, struct stl_warnings *warnings,
                          stl_error *err)
{
    const stl_error *skipped = &search->first_skipped;
    if (!search->folders.count && search->skipped_count)
        return stl_fail(err, STL_ERROR_IO, ENOENT, "no file matches the glob %s, and %.1000s",
                        QUOTED(search->pattern), skipped->message);
    if (!search->folders.count)
        return stl_fail(err, STL_ERROR_IO, ENOENT, "no file matches the glob %s%s",
                        QUOTED(search->pattern),
                        search->has_double_star        ? ", in which " DOUBLE_STAR_ADVICE
                        : strchr(search->pattern, '{') ? ", in which " BRACE_ADVICE
                                                       : "");
    const int rc = search->has_double_star
                       ? stl_warn(warnings, err, "in the glob %s, " DOUBLE_STAR_ADVICE,
                                  QUOTED(search->pattern))
                       : 0;
    if (rc < 0 || !search->skipped_count)
        return rc;
    return stl_warn(warnings, err,
                    "the glob %s leaves out any shards in %zu folder%s, because %.1000s. Repair "
                    "that, or pass a narrower glob or a list of paths",
                    QUOTED(search->pattern), search->skipped_count,
                    search->skipped_count == 1 ? "" : "s", skipped->message);
}

int stl_glob(struct stl_paths *matches, const char *pattern, size_t literal_bytes,
             struct stl_warnings *warnings, stl_error *err)
{
    /* The search starts in the deepest folder that is named without a wildcard. */
    const char *rest = pattern + literal_bytes + strcspn(pattern + literal_bytes, STL_WILDCARDS);
    while (rest > pattern && rest[-1] != '/')
        rest--;
    struct search search = {.pattern = pattern, .lock = PTHREAD_MUTEX_INITIALIZER};
    char *start = stl_join_text(pattern, (size_t)(rest - pattern), "");
    int rc = start ? stl_paths_add(&search.folders, start, "", err) : stl_fail_memory(err);
    free(start);
    while (rc == 0 && *rest)
        rc = match_next_component(&search, &rest, err);
    if (rc == 0)
        rc = report_outcome(&search, warnings, err);
    *matches = search.folders;
    pthread_mutex_destroy(&search.lock);
    return rc;
}
