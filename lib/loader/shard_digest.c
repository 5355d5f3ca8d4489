/* Sums a loader's shards up for its saved state. States hold these values, so they never change. */
#include <string.h>
#include <zlib.h>

#include "loader/config.h"
#include "random.h"

#define SAMPLED_IDS 256

/* The CRC of the file's name without its folder, or 0 for an array in memory. */
static uint64_t hash_name(const struct stl_source *source)
{
    if (!source->path && !source->chunks)
        return 0;
    const char *slash = strrchr(source->name, '/');
    const char *name = slash ? slash + 1 : source->name;
    return crc32_z(0, (const uint8_t *)name, strlen(name));
}

static uint64_t hash_contents(const struct stl_shard *shard)
{
    return stl_derive(shard->source->first_rows_crc, shard->rows);
}

/* Hashes the rows of some ids, which tells one subset or split of the shards from another. */
static uint64_t hash_selection(const struct stl_selection *selection, uint64_t id_count)
{
    uint64_t rows[SAMPLED_IDS], hash = 0;
    for (size_t i = 0; i < SAMPLED_IDS; i++)
        rows[i] = stl_scale(stl_derive(0, i), id_count);
    stl_selection_apply(selection, rows, SAMPLED_IDS, rows);
    for (size_t i = 0; i < SAMPLED_IDS; i++)
        hash = stl_derive(hash, rows[i]);
    return hash;
}

/* The tracks' hashes are added up, so that the order of the fields does not matter. */
struct stl_shard_digest stl_config_digest_shards(const struct stl_config *config)
{
    struct stl_shard_digest digest = {0};
    for (size_t track = 0; track < config->track_count; track++) {
        const stl_array *array = config->tracks[track].array;
        const struct stl_selection *selection = config->tracks[track].selection;
        if (selection)
            digest.contents += (uint32_t)stl_derive(hash_selection(selection, config->rows),
                                                    hash_contents(array->shards));
        for (size_t i = 0; i < array->shard_count; i++) {
            const uint64_t contents = hash_contents(&array->shards[i]);
            const uint64_t named = stl_derive(contents, hash_name(array->shards[i].source));
            digest.count++;
            digest.contents += (uint32_t)stl_derive(contents, i);
            digest.names += (uint32_t)stl_derive(named, i);
            digest.name_set += (uint32_t)named;
        }
    }
    return digest;
}
