/* Makes the key under which processes find a shared copy. It is a hash of the layout and of each
 * file's present version. So a process never gets a copy that was read before a file last changed.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system.h"
#include "cache/shared_layout.h"
#include "random.h"
#include "storage/file_set.h"
#include "storage/tasks.h"

/* Raise this whenever releases would disagree on what the memory holds or on how it is locked. */
#define COPY_FORMAT 1

/* File times advance in steps: by the kernel's tick, or by up to two seconds on some file systems.
 */
#define TIME_STEP_NS (STL_NS_PER_SECOND / 50)
#define COARSE_TIME_STEP_NS (2 * STL_NS_PER_SECOND)

/* The kernel writes dirty pages back within about half a minute. */
#define LONGEST_DIRTY_NS (300 * STL_NS_PER_SECOND)

static void hash_number(struct stl_shared_key *key, uint64_t number)
{
    key->words[0] = stl_derive(key->words[0], number);
    key->words[1] = stl_mix(key->words[1] + key->words[0]);
}

static void hash_text(struct stl_shared_key *key, const char *text)
{
    do
        hash_number(key, (uint8_t)*text);
    while (*text++);
}

/* Makes sure that any later write to a file will change its ctime, which is now `changed`. */
static void settle_file(int fd, struct timespec changed)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const uint64_t age_ns = stl_sub_capped(stl_time_ns(now), stl_time_ns(changed));
    /* A write within the same step of the clock would get the same ctime, so wait that step out. */
    const uint64_t step_ns = changed.tv_nsec ? TIME_STEP_NS : COARSE_TIME_STEP_NS;
    for (const uint64_t end_ns = stl_now_ns() + stl_sub_capped(step_ns, age_ns);
         stl_now_ns() < end_ns;)
        usleep(1000);
    /* A write through a mapping, such as np.memmap, changes the ctime only if the page was clean.
     */
    if (age_ns < LONGEST_DIRTY_NS)
        fdatasync(fd);
}

struct shard_versions {
    const struct stl_track *track;
    struct stl_shared_key *hashes; /* of each shard's file */
};

/* Hashes the version that a shard's file has now. It may have been overwritten since it was opened.
 */
static int hash_shard_version(void *context, size_t shard, stl_error *err)
{
    const struct shard_versions *versions = context;
    if (versions->track->array->shards[shard].continues)
        return 0; /* hash_spans uses the file's first shard */
    const struct stl_source *source = versions->track->files[shard]->source;
    if (source->set) {
        versions->hashes[shard].words[1] = source->set->version;
        return stl_file_set_version(source->set, versions->hashes[shard].words, err);
    }
    const int fd = stl_source_reopen(source, 0, err);
    if (fd < 0)
        return fd;
    struct stat status;
    int rc = 0;
    if (fstat(fd, &status) == 0) {
        settle_file(fd, status.st_ctim);
        const uint64_t version[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                                    stl_time_ns(status.st_mtim), stl_time_ns(status.st_ctim)};
        for (size_t i = 0; i < STL_COUNT_OF(version); i++)
            hash_number(&versions->hashes[shard], version[i]);
        /* Some file systems give two files the same inode number. */
        hash_text(&versions->hashes[shard], source->path);
    } else {
        rc = stl_fail_errno(err, errno, "cannot examine %s", QUOTED(source->name));
    }
    close(fd);
    return rc;
}

/* Hashes what each span holds and where. Spans follow the shards' order, so a span's file is that
 * of the same shard as the last span's, or of a later one. */
static void hash_spans(struct stl_shared_key *key, const struct stl_shared_layout *layout,
                       const struct shard_versions *versions)
{
    size_t shard = 0;
    for (size_t i = 0; i < layout->span_count; i++) {
        const struct stl_span *span = &layout->spans[i];
        while (versions->track->files[shard] != span->file)
            shard++;
        const uint64_t *file = versions->hashes[shard].words;
        const uint64_t numbers[] = {file[0], file[1], span->offset, span->bytes, span->position};
        for (size_t k = 0; k < STL_COUNT_OF(numbers); k++)
            hash_number(key, numbers[k]);
    }
}

int stl_shared_key_make(struct stl_shared_key *key, const struct stl_shared_layout *layout,
                        const struct stl_track *track, stl_error *err)
{
    const size_t shards = track->array->shard_count;
    struct shard_versions versions = {track, calloc(shards, sizeof *versions.hashes)};
    if (!versions.hashes)
        return stl_fail_memory(err);
    const int rc = stl_run_tasks(hash_shard_version, &versions, shards, err);
    *key = (struct stl_shared_key){{COPY_FORMAT, layout->segment_bytes}};
    if (rc == 0)
        hash_spans(key, layout, &versions);
    free(versions.hashes);
    return rc;
}
