/* A round is some rows of one stage that are decoded together, and share their launches. It works
 * in one block of the device's memory:
 *
 *     the jobs | the CPU's regions | nvJPEG's planes | their regions | the passes' outputs
 *
 * On a GPU, the host writes the first two into pinned memory, and one copy uploads them. */
#ifndef STL_IMAGE_ROUND_H
#define STL_IMAGE_ROUND_H

#include "image/cpu_decode.h"
#include "image/stage.h"

enum stl_decoded_by { STL_NOT_DECODED, STL_BY_CPU, STL_BY_NVJPEG };

struct stl_round_row {
    enum stl_decoded_by decoded_by;
    struct stl_decoding decoding;
    struct stl_pass *passes;
};

struct stl_round {
    /* The caller sets these, and zeroes the rest. */
    const struct stl_image_stage *stage;
    struct stl_image_faults *faults;
    const struct stl_image_input *inputs;
    uint64_t out; /* where the first row goes */
    bool has_nvjpeg;

    size_t count;
    struct stl_round_row *rows; /* owned, with their passes */
    uint8_t *staging;           /* where the host writes the start of the block */
    uint8_t *memory;
    uint64_t staged_bytes;
    uint64_t planes_end; /* in the block, as is the next */
    uint64_t outputs_start;
};

struct stl_round_size {
    uint64_t staged_bytes; /* that the host writes */
    uint64_t bytes;        /* in all */
};

/* Reads the headers and plans the passes of at least one input, and of further ones up to `count`
 * while the round stays within `limit`. Free `rows` afterwards, on failure too. */
int stl_round_plan(struct stl_round *round, size_t count, struct stl_round_size limit,
                   stl_error *err);

struct stl_round_size stl_round_measure(const struct stl_round *round);

/* Gives the round its memory, and each region its place. On the CPU, both blocks are one. */
void stl_round_place(struct stl_round *round, uint8_t *staging, uint8_t *memory);

/* Decodes a row, if it is the CPU's. Threads may call it for different rows at once. A failure goes
 * to the round's faults. */
void stl_round_decode_row(void *round, uint64_t index);

/* Once the CPU's rows are decoded: queues the upload, the colours of nvJPEG's, the passes and the
 * views. */
int stl_round_launch(const struct stl_round *round, struct stl_device *device, void *stream,
                     stl_error *err);

#endif
