/* Saves a table as a .npy file. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"
#include "table/cache.h"
#include "table/draft.h"
#include "table/table.h"

/* The header fills a page, so that the rows begin on a sector, as direct reads need. */
#define HEADER_BYTES 4096
#define PREAMBLE_BYTES 10
#define DOWNLOAD_BYTES (32 * STL_MIB)

/* Writes a .npy header of version 1.0. A dtype that NumPy lacks becomes a record with one member,
 * which is named after it. */
static void make_header(char *header, const stl_table *table)
{
    static const char *const codes[STL_DTYPES] = {
        [STL_BOOL] = "|b1",      [STL_UINT8] = "|u1",      [STL_INT8] = "|i1",
        [STL_UINT16] = "<u2",    [STL_INT16] = "<i2",      [STL_UINT32] = "<u4",
        [STL_INT32] = "<i4",     [STL_UINT64] = "<u8",     [STL_INT64] = "<i8",
        [STL_FLOAT16] = "<f2",   [STL_FLOAT32] = "<f4",    [STL_FLOAT64] = "<f8",
        [STL_COMPLEX64] = "<c8", [STL_COMPLEX128] = "<c16"};
    char descr[64];
    if (codes[table->dtype])
        snprintf(descr, sizeof descr, "'%s'", codes[table->dtype]);
    else
        snprintf(descr, sizeof descr, "[('%s', '|V%zu')]", stl_dtype_name(table->dtype),
                 stl_dtype_bytes(table->dtype));
    const int text_bytes = HEADER_BYTES - PREAMBLE_BYTES;
    const int used =
        snprintf(header, HEADER_BYTES,
                 "\x93NUMPY%c%c%c%c{'descr': %s, 'fortran_order': False, 'shape': %s, }", 1, 0,
                 text_bytes & 0xff, text_bytes >> 8, descr, SHAPE(table->shape, table->rank));
    memset(header + used, ' ', (size_t)(HEADER_BYTES - used));
    header[HEADER_BYTES - 1] = '\n';
}

static int write_all(int fd, const void *data, uint64_t bytes, const char *path, stl_error *err)
{
    for (uint64_t done = 0; done < bytes;) {
        const ssize_t written = write(fd, (const char *)data + done, bytes - done);
        if (written <= 0 && errno != EINTR)
            return stl_fail_errno(err, errno, "cannot save %s", QUOTED(path));
        done += written > 0 ? (uint64_t)written : 0;
    }
    return 0;
}

/* Writes the header and the rows. Rows on the GPU pass through a host buffer. */
static int write_table(stl_table *table, int fd, const char *path, stl_error *err)
{
    char header[HEADER_BYTES];
    make_header(header, table);
    int rc = write_all(fd, header, sizeof header, path, err);
    if (rc < 0 || !table->on_device)
        return rc < 0 ? rc : write_all(fd, table->data, table->bytes, path, err);

    uint8_t *buffer = malloc(stl_clamp(table->bytes, 1, DOWNLOAD_BYTES));
    rc = buffer ? 0 : stl_fail_memory(err);
    for (uint64_t at = 0; at < table->bytes && rc == 0; at += DOWNLOAD_BYTES) {
        const uint64_t bytes = stl_min(table->bytes - at, DOWNLOAD_BYTES);
        rc =
            stl_device_copy_now(table->device, buffer, table->data + at, bytes, table->stream, err);
        if (rc == 0)
            rc = write_all(fd, buffer, bytes, path, err);
    }
    free(buffer);
    return rc;
}

static int save(stl_table *table, const char *path, stl_error *err)
{
    struct stl_draft draft;
    const int rc = stl_draft_open(&draft, path, err);
    return rc < 0 ? rc : stl_draft_close(&draft, write_table(table, draft.fd, path, err), err);
}

int stl_table_save(stl_table *table, const char *path, stl_error *err)
{
    if (!path || !*path)
        return stl_fail_value(err, "saving needs a path");
    struct stl_scope scope;
    int rc = stl_table_enter(table, &scope, err);
    if (rc < 0)
        return rc;
    if ((rc = stl_table_cache_write_back(table, false, err)) == 0)
        rc = stl_table_report_bad_ids(table, err);
    return stl_table_leave(table, &scope, rc < 0 ? rc : save(table, path, err));
}
