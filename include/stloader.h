/* stloader: rows from disk to the GPU, ready before they are asked for.
 * SPDX-License-Identifier: MIT
 *
 * Errors. A call that can fail returns a negative errno and, when `err` is not NULL, describes the
 * cause there. The library never prints, exits or installs a signal handler.
 *
 * Warnings. A call that works, but probably does not do what was meant, leaves a text for
 * stl_array_warning or stl_loader_warning. Each kind of warning comes once for each object.
 *
 * Structs. Those that begin with `size` only ever grow at the end. Zero the struct, set `size` to
 * its sizeof, and fill in what you need: zero always means the default.
 *
 * Streams. A `void *stream` is a cudaStream_t or CUstream of the device's primary context; NULL is
 * the legacy default stream. On the CPU it is ignored.
 *
 * Threads. Arrays are immutable, and different loaders, tables and batches are independent, so any
 * thread may use them. Calls on one loader or table may also run concurrently, except that its
 * destroy call must be the last. A loader, table or batch belongs to the process that made it: in a
 * forked child its calls fail with -ECHILD, and destroy and release do nothing.
 */
#ifndef STLOADER_H
#define STLOADER_H

#include "stloader/array.h"
#include "stloader/base.h"
#include "stloader/chunks.h"
#include "stloader/draws.h"
#include "stloader/image.h"
#include "stloader/loader.h"
#include "stloader/open.h"
#include "stloader/ragged.h"
#include "stloader/remote.h"
#include "stloader/table.h"

#endif
