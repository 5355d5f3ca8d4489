/* Trains a logistic regression on shuffled batches from a file that it makes and removes.
 *
 *     cc train.c $(pkg-config --cflags --libs stloader) -lm -o train && ./train
 *
 * The step here runs on the CPU, so that this works anywhere. The three comments marked GPU show
 * all that changes for a step made of CUDA kernels.
 */
#define _XOPEN_SOURCE 700
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <stloader.h>

enum { ROWS = 20000, FEATURES = 16, EPOCHS = 5 };

/* A row is its features, then a label that says on which side of a plane they lie. */
static int write_dataset(char *path)
{
    int fd = mkstemp(path);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "wb");
    if (!file)
        return -1;
    for (int i = 0; i < ROWS; i++) {
        float row[FEATURES + 1], side = 0;
        for (int j = 0; j < FEATURES; j++) {
            row[j] = (float)(2 * drand48() - 1);
            side += row[j] * (float)(j % 5 - 2);
        }
        row[FEATURES] = side > 0 ? 1.0F : 0.0F;
        fwrite(row, sizeof row, 1, file);
    }
    int failed = ferror(file);
    return fclose(file) || failed ? -1 : 0;
}

/* Two fields from one file. They share its reads, and arrive as two contiguous tensors. */
static int open_loader(stl_loader **loader, const char *path, stl_error *err)
{
    const stl_open_options layout = {.size = sizeof layout,
                                     .dtype = STL_FLOAT32,
                                     .row_shape = (uint64_t[]){FEATURES + 1},
                                     .row_rank = 1};
    const stl_loader_options options = {.size = sizeof options,
                                        .batch_size = 100,
                                        .shuffle = STL_SHUFFLE_FULL,
                                        .device = STL_DEVICE_CPU}; /* GPU: STL_DEVICE_CUDA */
    stl_array *rows = NULL, *fields[2] = {NULL, NULL};
    int rc = stl_array_open(&rows, path, &layout, err);
    if (rc == 0)
        rc = stl_array_slice(&fields[0], rows, 1, 0, FEATURES, 1, err);
    if (rc == 0)
        rc = stl_array_select(&fields[1], rows, 1, FEATURES, err);
    if (rc == 0)
        rc = stl_loader_create(loader, fields, 2, &options, err);
    stl_array_destroy(fields[1]);
    stl_array_destroy(fields[0]);
    stl_array_destroy(rows);
    return rc;
}

/* One step of gradient descent. Returns how many rows the model got right before it. */
static int train_step(float *weights, const float *x, const float *y, uint64_t rows)
{
    float gradient[FEATURES] = {0};
    int right = 0;
    for (uint64_t i = 0; i < rows; i++, x += FEATURES) {
        float logit = 0;
        for (int j = 0; j < FEATURES; j++)
            logit += weights[j] * x[j];
        right += (logit > 0) == (y[i] > 0);
        float error = 1 / (1 + expf(-logit)) - y[i];
        for (int j = 0; j < FEATURES; j++)
            gradient[j] += error * x[j];
    }
    for (int j = 0; j < FEATURES; j++)
        weights[j] -= gradient[j] / (float)rows;
    return right;
}

int main(void)
{
    char path[] = "/tmp/stloader-train-XXXXXX";
    if (write_dataset(path) < 0) {
        perror(path);
        unlink(path);
        return EXIT_FAILURE;
    }

    void *stream = NULL; /* GPU: your cudaStream_t */
    float weights[FEATURES] = {0};
    stl_loader *loader = NULL;
    stl_error err;
    int rc = open_loader(&loader, path, &err);
    for (int epoch = 0; epoch < EPOCHS && rc == 0; epoch++) {
        stl_batch *batch;
        int right = 0;
        while ((rc = stl_loader_next(loader, &batch, stream, -1, &err)) > 0) {
            /* GPU: these are device pointers, and `stream` already waits for the batch. Launch the
             * step on it and release at once: the memory is reused only after that work. */
            right += train_step(weights, stl_batch_data(batch, 0), stl_batch_data(batch, 1),
                                stl_batch_rows(batch));
            stl_batch_release(batch, stream);
        }
        if (rc == 0)
            printf("epoch %d: accuracy %.3f\n", epoch, (double)right / ROWS);
    }
    if (rc < 0)
        fprintf(stderr, "%s\n", err.message);
    stl_loader_destroy(loader);
    unlink(path);
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
