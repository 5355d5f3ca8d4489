ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir)/include -I$(srcdir)/lib -I$(srcdir)/kernels \
	$(URING_CFLAGS) $(JANSSON_CFLAGS) $(ZLIB_CFLAGS)
# Contraction would make conversions differ between the CPU and the GPU.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off -ftree-vectorize $(WARNINGS)

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
EXTRA_DIST = LICENSE run lib/stloader.map
CLEANFILES =

## The library. Its objects are also an archive, for the tests that reach inside.

include_HEADERS = include/stloader.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = stloader.pc

lib_LTLIBRARIES = libstloader.la
libstloader_la_SOURCES =
libstloader_la_LIBADD = libinternal.la
libstloader_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/lib/stloader.map
EXTRA_libstloader_la_DEPENDENCIES = lib/stloader.map

noinst_LTLIBRARIES = libinternal.la
libinternal_la_LIBADD = $(URING_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS)
libinternal_la_SOURCES = \
	kernels/element.h \
	kernels/gather.h \
	kernels/table_call.h \
	lib/array/array.c lib/array/array.h \
	lib/array/convert.c \
	lib/array/pattern.c lib/array/pattern.h \
	lib/array/reshape.c \
	lib/array/slice.c \
	lib/array/source.c lib/array/source.h \
	lib/array/type.c lib/array/type.h \
	lib/array/view.h \
	lib/base/available_memory.c \
	lib/base/crew.c lib/base/crew.h \
	lib/base/error.c lib/base/error.h \
	lib/base/ids.c lib/base/ids.h \
	lib/base/math.h \
	lib/base/random.h \
	lib/base/sized.c lib/base/sized.h \
	lib/base/system.c lib/base/system.h \
	lib/base/text.c \
	lib/base/vectorize.h \
	lib/batch/batch.c \
	lib/batch/pool.c lib/batch/pool.h \
	lib/batch/reaper.c lib/batch/reaper.h \
	lib/device/cpu.c \
	lib/device/cuda.c \
	lib/device/device.c lib/device/device.h \
	lib/device/driver.c lib/device/driver.h \
	lib/gather/host_gather.c lib/gather/host_gather.h \
	lib/gather/program.c lib/gather/program.h \
	lib/io/engine.h \
	lib/io/file.c lib/io/file.h \
	lib/io/pread.c \
	lib/io/probe.c \
	lib/io/queue.c lib/io/queue.h \
	lib/io/uring.c \
	lib/loader/gatherer.c \
	lib/loader/io_choice.c \
	lib/loader/loader.c lib/loader/loader.h \
	lib/loader/options.c \
	lib/loader/planner.c \
	lib/loader/position.c \
	lib/loader/reader.c \
	lib/loader/setup.c \
	lib/loader/submit.c \
	lib/loader/threads.c \
	lib/order/order.c lib/order/order.h \
	lib/order/permutation.c lib/order/permutation.h \
	lib/order/schedule.c lib/order/schedule.h \
	lib/order/state.c lib/order/state.h \
	lib/plan/read_plan.c lib/plan/read_plan.h \
	lib/plan/track.c lib/plan/track.h \
	lib/staging/budget.c lib/staging/budget.h \
	lib/staging/resident.c \
	lib/staging/ring.h \
	lib/staging/run_set.c lib/staging/run_set.h \
	lib/staging/store.h \
	lib/staging/sweep.c \
	lib/staging/windows.c \
	lib/table/call.c \
	lib/table/fill.c \
	lib/table/host_table.c lib/table/host_table.h \
	lib/table/packer.c lib/table/packer.h \
	lib/table/save.c \
	lib/table/table.c lib/table/table.h

## The kernels, embedded as an array so that libtool sees only C.

KERNEL_FILES = kernels/kernels.cu kernels/move.cuh kernels/table.cuh kernels/vector.cuh
nodist_libstloader_la_SOURCES = kernel_image.c
EXTRA_DIST += $(KERNEL_FILES) build-aux/embed.sh
CLEANFILES += kernel_image.c kernels.fatbin

if HAVE_NVCC
kernels.fatbin: $(KERNEL_FILES) kernels/element.h kernels/gather.h kernels/table_call.h
	$(AM_V_GEN)$(NVCC) -fatbin -Xfatbin -compress-all --fmad=false --threads 0 $(NVCC_WARNINGS) \
		$(NVCCFLAGS) -I$(srcdir)/include -o $@ $(srcdir)/kernels/kernels.cu
KERNEL_IMAGE = kernels.fatbin
endif

kernel_image.c: $(KERNEL_IMAGE) build-aux/embed.sh config.status
	$(AM_V_GEN)$(SHELL) $(srcdir)/build-aux/embed.sh $(CUDA_RELEASE) $(KERNEL_IMAGE) >$@.new
	$(AM_V_at)mv $@.new $@

## Tests. Each is a stand-alone program or script that prints TAP.

check_LTLIBRARIES += t/libtest.la
t_libtest_la_SOURCES = \
	t/lib/dataset.c t/lib/dataset.h \
	t/lib/gpu.c t/lib/gpu.h \
	t/lib/reference.c t/lib/reference.h \
	t/lib/tap.c t/lib/tap.h
if HAVE_NVCC
nodist_t_libtest_la_SOURCES = kernel_image.c
else
t_libtest_la_SOURCES += t/lib/no_kernels.c
endif
LDADD = t/libtest.la
t_libtest_la_LIBADD = libinternal.la

# The test driver is a plain program as far as automake knows, to give it the real one's name.
check_PROGRAMS += t/driver/libcuda.so.1
t_driver_libcuda_so_1_SOURCES = \
	t/driver/context.c t/driver/driver.h t/driver/kernel.c t/driver/memory.c t/driver/stream.c
t_driver_libcuda_so_1_CFLAGS = $(AM_CFLAGS) -fPIC -DT_DRIVER_INSIDE
t_driver_libcuda_so_1_LDFLAGS = -Xcompiler -shared -Wl,-soname,libcuda.so.1 \
	-Wl,-Bsymbolic -Wl,--exclude-libs,ALL
t_driver_libcuda_so_1_LDADD = libinternal.la

C_TESTS = \
	t/t0000-base.t \
	t/t0200-order.t \
	t/t0300-plan.t \
	t/t2000-loader.t \
	t/t2100-kernels.t \
	t/t2200-lifetimes.t \
	t/t2300-ranks.t \
	t/t2400-budget.t \
	t/t5000-table.t \
	t/t5100-table-files.t
check_PROGRAMS += $(C_TESTS)
TESTS += $(C_TESTS) t/t4035-python-order-reference.py
EXTRA_DIST += t/t4035-python-order-reference.py

TEST_EXTENSIONS = .t .sh .py
T_LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(srcdir)/build-aux/tap-driver.sh
SH_LOG_DRIVER = $(T_LOG_DRIVER)
PY_LOG_DRIVER = $(T_LOG_DRIVER)
AM_TESTS_ENVIRONMENT = export STL_BUILD_DIR='$(abs_builddir)';

# Builds what the tests need without running them, for prove.
.PHONY: test-programs
test-programs: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_DATA)

include formats.am
include bench.am
include python.am
include faults.am
include compare.am
