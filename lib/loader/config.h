/* What a loader was asked for, and what follows from that alone. It never changes after the loader
 * is made, so every thread may read it. */
#ifndef STL_LOADER_CONFIG_H
#define STL_LOADER_CONFIG_H

#include "array/track.h"
#include "sampler/sampler.h"

/* A ragged, padded or packed field. */
struct stl_spanned_field {
    size_t field;
    size_t list_field;   /* the first field whose rows have the same spans */
    size_t first_output; /* each part of its values has one, unless it reads nothing */
    uint64_t item_bytes; /* in a batch */
};

struct stl_config {
    stl_loader_options options; /* with the defaults filled in */
    bool has_default_window;
    struct stl_cuts *cuts; /* owned, or NULL; its tables belong to the reader thread */
    size_t field_count;
    stl_array **fields; /* what is read for each: of an image array, that is its innermost input */
    stl_array **images; /* of each field: the image array, or NULL */
    size_t image_count;
    bool decodes; /* some field has encoded images */
    size_t spanned_count;
    struct stl_spanned_field *spanned;
    size_t output_count;
    struct stl_output *outputs;
    size_t track_count;
    struct stl_track *tracks;
    size_t largest_track; /* has the most bytes in a row; the statistics describe it */
    size_t largest_field; /* one that uses that track */
    uint64_t rows;        /* of each field */
    uint64_t row_bytes;   /* that a typical row of all fields takes in a batch */

    /* These two leave the spanned fields out, though the first has those that become images. */
    uint64_t fixed_row_bytes;
    uint64_t row_units; /* the pieces of one row of all tracks: each has an address of its own */
};

/* The array whose rows a batch has in a field. */
static inline const stl_array *stl_delivered_array(const struct stl_config *config, size_t field)
{
    return config->images[field] ? config->images[field] : config->fields[field];
}

/* Whether a field's rows are read as encoded images, which only the host looks at. */
static inline bool stl_field_is_encoded(const struct stl_config *config, size_t field)
{
    return config->images[field] && stl_array_is_ragged(config->fields[field]);
}

/* A loader has a program for each output, and then one for each field and one for the ids. A
 * field's own program makes its filling or, if it is ragged, copies its offsets. */
static inline size_t stl_field_program(const struct stl_config *config, size_t field)
{
    return config->output_count + field;
}

static inline size_t stl_id_program(const struct stl_config *config)
{
    return config->output_count + config->field_count;
}

static inline size_t stl_program_count(const struct stl_config *config)
{
    return stl_id_program(config) + 1;
}

/* Checks the arguments, and fills in a zeroed config. Clear it afterwards, on failure too. */
int stl_config_init(struct stl_config *config, stl_array *const *fields, size_t count,
                    const stl_loader_options *options, stl_error *err);
void stl_config_clear(struct stl_config *config);

/* order_options.c: makes the sampler that the options ask for, and warns of orders that will
 * disappoint. */
int stl_config_make_sampler(struct stl_config *config, struct stl_sampler **out,
                            struct stl_warnings *warnings, stl_error *err);

/* shard_digest.c */
struct stl_shard_digest stl_config_digest_shards(const struct stl_config *config);

#endif
