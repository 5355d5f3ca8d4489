ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir)/include -I$(srcdir)/lib -I$(srcdir)/kernels \
	$(URING_CFLAGS) $(JANSSON_CFLAGS) $(ZLIB_CFLAGS) $(CURL_CFLAGS) $(JPEG_CFLAGS)
# Contraction would make conversions differ between the CPU and the GPU.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off -ftree-vectorize -fvisibility=hidden $(WARNINGS)

# The files that match some patterns, named from the top of the source tree.
source_files = $(sort $(patsubst $(srcdir)/%,%,$(wildcard $(addprefix $(srcdir)/,$(1)))))

## The library. Its objects are also an archive, for the tests that reach inside.

include_HEADERS = include/stloader.h
pkginclude_HEADERS = include/stloader/array.h include/stloader/base.h include/stloader/loader.h \
	include/stloader/draws.h include/stloader/open.h include/stloader/remote.h \
	include/stloader/image.h include/stloader/ragged.h include/stloader/table.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = stloader.pc

lib_LTLIBRARIES = libstloader.la
libstloader_la_SOURCES =
libstloader_la_LIBADD = libinternal.la
libstloader_la_LDFLAGS = -version-info 1:0:1 -Wl,--version-script=$(srcdir)/lib/stloader.map
EXTRA_libstloader_la_DEPENDENCIES = lib/stloader.map

noinst_LTLIBRARIES = libinternal.la
libinternal_la_LIBADD = $(URING_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS)

# Each folder lists its own sources, and the tests that belong to it alone.
libinternal_la_SOURCES =
C_TESTS =
SCRIPT_TESTS =
include lib/base/local.mk
include lib/device/local.mk
include lib/storage/local.mk
include lib/chunks/local.mk
include lib/array/local.mk
include lib/format/local.mk
include lib/sampler/local.mk
include lib/batch/local.mk
include lib/gather/local.mk
include lib/image/local.mk
include lib/cache/local.mk
include lib/loader/local.mk
include lib/table/local.mk

## The kernels, embedded as an array so that libtool sees only C.

KERNEL_FILES = $(call source_files,kernels/*)
nodist_libstloader_la_SOURCES = kernel_image.c
CLEANFILES = kernel_image.c kernels.fatbin

if HAVE_NVCC
kernels.fatbin: $(KERNEL_FILES)
	$(AM_V_GEN)$(NVCC) -fatbin -Xfatbin -compress-all --fmad=false --threads 0 $(NVCC_WARNINGS) \
		$(NVCCFLAGS) -I$(srcdir)/include -o $@ $(srcdir)/kernels/kernels.cu
KERNEL_IMAGE = kernels.fatbin
endif

kernel_image.c: $(KERNEL_IMAGE) build-aux/embed.sh config.status
	$(AM_V_GEN)$(SHELL) $(srcdir)/build-aux/embed.sh $(CUDA_RELEASE) $(KERNEL_IMAGE) >$@.new
	$(AM_V_at)mv $@.new $@

## The tools. stloader-bench is an archive too, so that a test can link it around a faulty loader.

bin_PROGRAMS = stloader-bench stloader-info
stloader_info_SOURCES = tools/info.c
stloader_info_LDADD = libstloader.la
stloader_bench_SOURCES = tools/bench/main.c
stloader_bench_LDADD = tools/libbench.la libstloader.la

noinst_LTLIBRARIES += tools/libbench.la
tools_libbench_la_LIBADD = $(URING_LIBS) -lm
tools_libbench_la_SOURCES = \
	tools/bench/bench.c tools/bench/bench.h \
	tools/bench/ceiling.c tools/bench/ceiling.h \
	tools/bench/common.c tools/bench/common.h \
	tools/bench/dataset.c tools/bench/dataset.h \
	tools/bench/figures.c tools/bench/figures.h \
	tools/bench/generate.c tools/bench/generate.h \
	tools/bench/gpu.c tools/bench/gpu.h \
	tools/bench/measure.c tools/bench/measure.h \
	tools/bench/options.c tools/bench/options.h \
	tools/bench/overlap.h \
	tools/bench/reader.c tools/bench/reader.h \
	tools/bench/reference.c tools/bench/reference.h \
	tools/bench/report.h \
	tools/bench/report_json.c \
	tools/bench/report_text.c \
	tools/bench/run.c tools/bench/run.h \
	tools/bench/serial.c tools/bench/serial.h \
	tools/bench/step.c tools/bench/step.h \
	tools/bench/trace.c tools/bench/trace.h \
	tools/bench/verify.c tools/bench/verify.h

## The Python package. pip installs it, through setup.py. `make python` and `make check` assemble a
## copy in python/site, linked to this folder's library, for the tests and for PYTHONPATH.

PYTHON = python3

python_extension_sources = $(call source_files,python/extension/*.c)
python_extension_headers = $(call source_files,python/extension/*.h)
python_modules = $(call source_files,python/stloader/*.py python/stloader/*.pyi) \
	python/stloader/py.typed

python_package = python/site/stloader
python_extension = $(python_package)/_core.abi3.so
python_include_query = import sys, sysconfig; \
	sys.version_info >= (3, 10) and print(sysconfig.get_path("include"))

$(python_extension): $(python_extension_sources) $(python_extension_headers) libstloader.la
	$(AM_V_CCLD)include=`$(PYTHON) -c '$(python_include_query)' 2>/dev/null`; \
	if test ! -f "$$include/Python.h"; then \
		echo "The Python tests need Python 3.10 or later with its headers (python3-dev)"; exit 0; \
	fi; \
	$(MKDIR_P) $(python_package) && \
	$(CC) -shared -fPIC -I$(srcdir)/include -isystem "$$include" $(CPPFLAGS) \
		$(AM_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ \
		`for file in $(python_extension_sources); do echo $(srcdir)/$$file; done` \
		-L.libs -lstloader -Wl,-rpath,'$$ORIGIN/../../../.libs'

$(python_package)/py.typed: $(python_modules)
	$(AM_V_GEN)$(MKDIR_P) $(python_package) && for file in $(python_modules); do \
		cp -f $(srcdir)/$$file $(python_package) || exit; done

check_DATA = $(python_extension) $(python_package)/py.typed

.PHONY: python clean-python
python: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_DATA)

clean-local: clean-python
clean-python:
	rm -rf python/site

## Tests. Each is a stand-alone program or script that prints TAP.

C_TESTS += \
	t/t2000-loader.t t/t2100-kernels.t t/t2200-lifetimes.t t/t2210-small-batches.t \
	t/t2300-ranks.t t/t2310-order-warnings.t \
	t/t2400-budget.t t/t2500-spans.t t/t6230-nth-spans.t \
	t/t6000-stress.t t/t6100-disk.t t/t6110-process.t \
	t/t6120-changed-files.t t/t6130-old-driver.t t/t6200-nth-loader.t t/t6210-nth-table.t \
	t/t6300-threads.t t/t6310-soak.t t/t6400-waits.t t/t6500-layouts.t
SCRIPT_TESTS += \
	t/t3000-bench.py t/t3100-info.sh t/t3200-install.sh t/t3300-compare.py \
	t/t4000-python-arguments.py t/t4030-python-order.py t/t4040-python-samplers.py \
	t/t4031-python-peek.py t/t4041-python-sampler-resume.py t/t4061-python-interrupts.py \
	t/t4092-python-trainers.py t/t4093-docs.py \
	t/t4050-python-lifetimes.py t/t4060-python-process.py t/t4070-python-torch.py \
	t/t4080-python-frameworks.py t/t4085-python-driver.py t/t4090-python-examples.py \
	t/t4091-python-distributed.py t/t4095-python-install.py t/t4096-python-wheel.py \
	t/t6510-symbols.sh t/t6520-released-files.py t/t6530-released-interface.py \
	t/t4032-python-order-warnings.py t/t6540-folder-order.py
TESTS = $(C_TESTS) $(SCRIPT_TESTS)
check_PROGRAMS = $(C_TESTS) t/driver/libcuda.so.1 t/faulty-bench

# Tests link the library's objects, so that they can reach inside and wrap what it calls.
LDADD = t/libtest.la
check_LTLIBRARIES = t/libtest.la
t_libtest_la_LIBADD = libinternal.la
t_libtest_la_SOURCES = \
	t/lib/chunked.c t/lib/chunked.h \
	t/lib/consumer.c t/lib/consumer.h \
	t/lib/course.c t/lib/course.h \
	t/lib/dataset.c t/lib/dataset.h \
	t/lib/disk.c t/lib/disk.h \
	t/lib/files.c t/lib/files.h \
	t/lib/gpu.c t/lib/gpu.h \
	t/lib/images.c t/lib/images.h \
	t/lib/indexed.c t/lib/indexed.h \
	t/lib/nth.c t/lib/nth.h \
	t/lib/rank.c t/lib/rank.h \
	t/lib/reference.c t/lib/reference.h \
	t/lib/sample.c t/lib/sample.h t/lib/sample_source.c \
	t/lib/spans.c t/lib/spans.h \
	t/lib/scarce.c t/lib/scarce.h \
	t/lib/tap.c t/lib/tap.h \
	t/lib/usage.c t/lib/usage.h \
	t/lib/watch.c t/lib/watch.h \
	t/lib/ways.c t/lib/ways.h \
	t/lib/web.c t/lib/web.h \
	t/lib/wrap.h
if HAVE_NVCC
nodist_t_libtest_la_SOURCES = kernel_image.c
else
t_libtest_la_SOURCES += t/lib/no_kernels.c
endif

DISK_WRAPS = -Wl,--wrap=open,--wrap=statx,--wrap=fstatfs,--wrap=pread,--wrap=preadv2 \
	-Wl,--wrap=io_uring_submit_and_wait,--wrap=io_uring_queue_exit
SCARCE_WRAPS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free \
	-Wl,--wrap=strdup,--wrap=realpath,--wrap=mmap,--wrap=munmap,--wrap=pthread_create
t_t6000_stress_t_LDFLAGS = $(DISK_WRAPS)
t_t6100_disk_t_LDFLAGS = $(DISK_WRAPS)
t_t6200_nth_loader_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)
t_t6210_nth_table_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)
t_t6230_nth_spans_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)
t_t6310_soak_t_LDFLAGS = $(SCARCE_WRAPS)

# The test driver is a plain program as far as automake knows, to give it the real one's name.
t_driver_libcuda_so_1_SOURCES = \
	t/driver/context.c t/driver/driver.h t/driver/kernel.c t/driver/memory.c t/driver/stream.c \
	t/driver/table_checks.h
t_driver_libcuda_so_1_CFLAGS = $(AM_CFLAGS) -fvisibility=default -fPIC -DT_DRIVER_INSIDE
t_driver_libcuda_so_1_LDFLAGS = -Xcompiler -shared -Wl,-soname,libcuda.so.1 \
	-Wl,-Bsymbolic -Wl,--exclude-libs,ALL
t_driver_libcuda_so_1_LDADD = libinternal.la

if HAVE_JPEG
check_PROGRAMS += t/driver/libnvjpeg.so.13
endif
t_driver_libnvjpeg_so_13_SOURCES = t/driver/nvjpeg.c
t_driver_libnvjpeg_so_13_CFLAGS = $(AM_CFLAGS) -fvisibility=default -fPIC
t_driver_libnvjpeg_so_13_LDFLAGS = -Xcompiler -shared -Wl,-soname,libnvjpeg.so.13 -Wl,-Bsymbolic
t_driver_libnvjpeg_so_13_LDADD = $(JPEG_LIBS)

t_faulty_bench_SOURCES = tools/bench/main.c t/lib/faulty_bench.c
t_faulty_bench_LDADD = $(stloader_bench_LDADD)
t_faulty_bench_LDFLAGS = -Wl,--wrap=stl_loader_next,--wrap=stl_batch_rows

TEST_EXTENSIONS = .t .sh .py
T_LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(srcdir)/build-aux/tap-driver.sh
SH_LOG_DRIVER = $(T_LOG_DRIVER)
PY_LOG_DRIVER = $(T_LOG_DRIVER)
AM_TESTS_ENVIRONMENT = export STL_BUILD_DIR='$(abs_builddir)';

# Builds what the tests need without running them, for prove.
.PHONY: test-programs
test-programs: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_DATA)

## The rest of a release.

EXTRA_DIST = $(KERNEL_FILES) $(SCRIPT_TESTS) $(python_extension_sources) \
	$(python_extension_headers) $(python_modules) \
	$(call source_files,examples/*.c examples/*.py t/*/*.py t/docs/*.in tools/*.py tools/*/*.py) \
	$(call source_files,tools/*/*/*.py) \
	$(call source_files,t/released/*.json t/released/*.md t/released/*.npz) \
	t/released/checkpoints t/released/data t/released/pickles t/released/tables \
	build-aux/portable_wheel.py build-aux/prefer_bundled.c build-aux/wheel-tools.yml CHANGELOG.md \
	LICENSE MANIFEST.in build-aux/embed.sh docs lib/stloader.map pyproject.toml run setup.py \
	t/fuzz/chunks.c t/fuzz/image.c \
	t/fuzz/remote.c t/fuzz/run t/fuzz/state.c t/fuzz/target.c t/fuzz/target.h t/lib/stall.c
