libinternal_la_SOURCES += \
	lib/chunks/buffers.c lib/chunks/buffers.h \
	lib/chunks/chunk_files.c lib/chunks/chunk_files.h \
	lib/chunks/chunks.c lib/chunks/chunks.h \
	lib/chunks/codec.c lib/chunks/codec.h \
	lib/chunks/decoder.c lib/chunks/decoder.h \
	lib/chunks/encoded.c lib/chunks/encoded.h \
	lib/chunks/entries.c lib/chunks/entries.h \
	lib/chunks/filters.c \
	lib/chunks/grid.c lib/chunks/grid.h \
	lib/chunks/jobs.c lib/chunks/jobs.h \
	lib/chunks/list.h \
	lib/chunks/needs.c lib/chunks/needs.h \
	lib/chunks/prefetch.c lib/chunks/prefetch.h \
	lib/chunks/sparse.c lib/chunks/sparse.h \
	lib/chunks/unpack.c lib/chunks/unpack.h \
	lib/chunks/workers.c lib/chunks/workers.h

C_TESTS += t/t1200-chunks.t t/t6240-nth-chunks.t
t_t6240_nth_chunks_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)

SCRIPT_TESTS += \
	t/t4100-python-hdf5.py t/t4101-python-zarr.py t/t4102-python-parquet.py \
	t/t4103-python-from-chunks.py t/t4104-python-chunk-orders.py t/t4105-python-chunk-sources.py

pkginclude_HEADERS += include/stloader/chunks.h
