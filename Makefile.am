ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir)/include
# Contraction would make conversions differ between the CPU and the GPU.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off $(WARNINGS)
INTERNAL_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/lib -I$(srcdir)/kernels \
	$(URING_CFLAGS) $(JANSSON_CFLAGS) $(ZLIB_CFLAGS)

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
EXTRA_DIST = LICENSE lib/stloader.map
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
libinternal_la_CPPFLAGS = $(INTERNAL_CPPFLAGS)
libinternal_la_LIBADD = $(URING_LIBS) $(JANSSON_LIBS) $(ZLIB_LIBS)
libinternal_la_SOURCES = \
	kernels/element.h kernels/gather.h \
	lib/array/array.c lib/array/array.h \
	lib/array/pattern.c lib/array/pattern.h \
	lib/array/source.c lib/array/source.h \
	lib/array/type.c lib/array/type.h \
	lib/base/error.c lib/base/error.h \
	lib/base/math.h \
	lib/base/sized.c lib/base/sized.h \
	lib/base/text.c

## Tests. Each is a stand-alone program or script that prints TAP.

check_LTLIBRARIES += t/libtest.la
t_libtest_la_SOURCES = t/lib/tap.c t/lib/tap.h
LDADD = t/libtest.la libstloader.la

TEST_EXTENSIONS = .t .sh .py
T_LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(srcdir)/build-aux/tap-driver.sh
SH_LOG_DRIVER = $(T_LOG_DRIVER)
PY_LOG_DRIVER = $(T_LOG_DRIVER)
AM_TESTS_ENVIRONMENT = export STL_BUILD_DIR='$(abs_builddir)';

include formats.am
include bench.am
include python.am
