ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir)/include -I$(srcdir)/lib -I$(srcdir)/kernels \
	$(URING_CFLAGS) $(JANSSON_CFLAGS) $(ZLIB_CFLAGS)
# Contraction would make conversions differ between the CPU and the GPU.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off -ftree-vectorize $(WARNINGS)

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
	kernels/table_sort.h \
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
	lib/base/kernel_files.c lib/base/kernel_files.h \
	lib/base/math.h \
	lib/base/random.h \
	lib/base/sized.c lib/base/sized.h \
	lib/base/system.c lib/base/system.h \
	lib/base/text.c \
	lib/base/uncached.h \
	lib/base/vectorize.h \
	lib/batch/batch.c \
	lib/batch/pool.c lib/batch/pool.h \
	lib/batch/reaper.c lib/batch/reaper.h \
	lib/device/cpu.c \
	lib/device/cuda.c \
	lib/device/device.c lib/device/device.h \
	lib/device/driver.c lib/device/driver.h \
	lib/format/advice.c \
	lib/format/bin.c \
	lib/format/bounds.h \
	lib/format/check.c \
	lib/format/decode.c lib/format/decode.h \
	lib/format/descr.c lib/format/descr.h \
	lib/format/detect.c \
	lib/format/foreign.c \
	lib/format/format.h \
	lib/format/idx.c \
	lib/format/literal.c lib/format/literal.h \
	lib/format/llmc.c \
	lib/format/npy.c \
	lib/format/npz.c \
	lib/format/open.c \
	lib/format/paths.c lib/format/paths.h \
	lib/format/raw.c \
	lib/format/safetensors.c \
	lib/format/scan.c \
	lib/format/stream.c lib/format/stream.h \
	lib/format/vecs.c \
	lib/format/zip.c lib/format/zip.h \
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
	lib/table/pack_rows.c \
	lib/table/packer.c lib/table/packer.h \
	lib/table/save.c \
	lib/table/sorter.c lib/table/sorter.h \
	lib/table/table.c lib/table/table.h \
	lib/table/ways.c lib/table/ways.h

## The kernels, embedded as an array so that libtool sees only C.

KERNEL_FILES = kernels/kernels.cu kernels/move.cuh kernels/table.cuh kernels/vector.cuh
nodist_libstloader_la_SOURCES = kernel_image.c
CLEANFILES = kernel_image.c kernels.fatbin

if HAVE_NVCC
kernels.fatbin: $(KERNEL_FILES) kernels/element.h kernels/gather.h kernels/table_call.h \
		kernels/table_sort.h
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

python_extension_sources = \
	python/extension/array.c python/extension/lease.c python/extension/loader.c \
	python/extension/module.c python/extension/table.c python/extension/tensor.c
python_extension_headers = python/extension/binding.h python/extension/dlpack.h
python_modules = \
	python/stloader/__init__.py python/stloader/_arguments.py python/stloader/_array.py \
	python/stloader/_buffers.py python/stloader/_calls.py python/stloader/_checkpoint.py \
	python/stloader/_copying.py python/stloader/_core.pyi python/stloader/_dlpack.py \
	python/stloader/_dtypes.py python/stloader/_embedding.py python/stloader/_fields.py \
	python/stloader/_frameworks.py python/stloader/_ids.py python/stloader/_indexing.py \
	python/stloader/_iterators.py python/stloader/_loader.py python/stloader/_open.py \
	python/stloader/_optimizer.py python/stloader/_placement.py python/stloader/_probe.py \
	python/stloader/_programs.py python/stloader/_streams.py python/stloader/_table.py \
	python/stloader/_warn.py python/stloader/errors.py python/stloader/py.typed \
	python/stloader/torch.py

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
	$(CC) -shared -fPIC -fvisibility=hidden -I$(srcdir)/include -isystem "$$include" $(CPPFLAGS) \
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

C_TESTS = \
	t/t0000-base.t t/t0200-order.t t/t0300-plan.t t/t0310-queue.t \
	t/t1000-npy.t t/t1010-npz.t \
	t/t1020-safetensors.t t/t1030-small-formats.t t/t1040-raw.t t/t1050-detect.t \
	t/t1060-shards.t t/t1070-decode.t t/t1080-rewrite.t t/t1090-inspect.t t/t2000-loader.t \
	t/t2100-kernels.t t/t2200-lifetimes.t t/t2210-small-batches.t t/t2300-ranks.t \
	t/t2400-budget.t t/t5000-table.t t/t5050-table-ways.t t/t5060-table-large-calls.t \
	t/t5070-table-stages.t t/t5100-table-files.t t/t6000-stress.t t/t6100-disk.t \
	t/t6110-process.t t/t6120-changed-files.t t/t6130-old-driver.t \
	t/t6200-nth-loader.t t/t6210-nth-table.t t/t6300-threads.t t/t6310-soak.t \
	t/t6400-waits.t t/t6500-layouts.t
SCRIPT_TESTS = \
	t/t3000-bench.py t/t3100-info.sh t/t3200-install.sh t/t3300-compare.py \
	t/t4000-python-arguments.py t/t4010-python-files.py t/t4020-python-views.py \
	t/t4030-python-order.py t/t4035-python-order-reference.py t/t4040-python-samplers.py \
	t/t4050-python-lifetimes.py t/t4060-python-process.py t/t4070-python-torch.py \
	t/t4080-python-frameworks.py t/t4085-python-driver.py t/t4090-python-examples.py \
	t/t4091-python-distributed.py t/t4095-python-install.py t/t5200-python-table.py \
	t/t5210-python-table-frameworks.py t/t5220-python-table-driver.py \
	t/t5230-python-training.py t/t5240-python-checkpoints.py t/t6510-symbols.sh
TESTS = $(C_TESTS) $(SCRIPT_TESTS)
check_PROGRAMS = $(C_TESTS) t/driver/libcuda.so.1 t/faulty-bench

# Tests link the library's objects, so that they can reach inside and wrap what it calls.
LDADD = t/libtest.la
check_LTLIBRARIES = t/libtest.la
t_libtest_la_LIBADD = libinternal.la
t_libtest_la_SOURCES = \
	t/lib/consumer.c t/lib/consumer.h \
	t/lib/course.c t/lib/course.h \
	t/lib/dataset.c t/lib/dataset.h \
	t/lib/disk.c t/lib/disk.h \
	t/lib/files.c t/lib/files.h \
	t/lib/gpu.c t/lib/gpu.h \
	t/lib/nth.c t/lib/nth.h \
	t/lib/reference.c t/lib/reference.h \
	t/lib/sample.c t/lib/sample.h \
	t/lib/scarce.c t/lib/scarce.h \
	t/lib/tap.c t/lib/tap.h \
	t/lib/usage.c t/lib/usage.h \
	t/lib/watch.c t/lib/watch.h \
	t/lib/ways.c t/lib/ways.h \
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
t_t6310_soak_t_LDFLAGS = $(SCARCE_WRAPS)

# The test driver is a plain program as far as automake knows, to give it the real one's name.
t_driver_libcuda_so_1_SOURCES = \
	t/driver/context.c t/driver/driver.h t/driver/kernel.c t/driver/memory.c t/driver/stream.c
t_driver_libcuda_so_1_CFLAGS = $(AM_CFLAGS) -fPIC -DT_DRIVER_INSIDE
t_driver_libcuda_so_1_LDFLAGS = -Xcompiler -shared -Wl,-soname,libcuda.so.1 \
	-Wl,-Bsymbolic -Wl,--exclude-libs,ALL
t_driver_libcuda_so_1_LDADD = libinternal.la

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
	LICENSE MANIFEST.in build-aux/embed.sh docs examples/classify.py examples/distributed.py \
	examples/gpt.py examples/graph.py examples/train.c examples/word2vec.py lib/stloader.map \
	pyproject.toml run setup.py t/fuzz/run t/fuzz/seeds.py t/fuzz/target.c t/lib/driver.py \
	t/lib/support.py t/lib/tap.py t/lib/training.py t/mutations/run.py \
	tools/compare/__init__.py tools/compare/__main__.py tools/compare/cold.py \
	tools/compare/feeds.py tools/compare/machine.py tools/compare/ram.py \
	tools/compare/report.py tools/compare/results.py tools/compare/rows.py \
	tools/compare/runner.py tools/compare/tables.py tools/compare/timing.py \
	tools/compare/tokens.py tools/compare/training.py tools/compare_chart.py \
	tools/next_latency.py tools/shuffle_accuracy.py tools/table_crossover.py
