AC_PREREQ([2.69])
AC_INIT([stloader], [0.2.0])
AC_CONFIG_SRCDIR([include/stloader.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AC_PROG_AWK
AM_PROG_AR
LT_INIT([disable-static])

AC_CHECK_SIZEOF([void *])
AC_C_BIGENDIAN([AC_MSG_ERROR([stloader needs a little-endian machine])], [:])
AS_IF([test "$ac_cv_sizeof_void_p" != 8], [AC_MSG_ERROR([stloader needs a 64-bit machine])])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing: install pkg-config])])
PKG_CHECK_MODULES([URING], [liburing >= 2.0], [],
    [AC_MSG_ERROR([liburing 2.0 or later is missing: install liburing-dev])])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11], [],
    [AC_MSG_ERROR([jansson is missing: install libjansson-dev])])
PKG_CHECK_MODULES([ZLIB], [zlib], [], [AC_MSG_ERROR([zlib is missing: install zlib1g-dev])])
dnl Remote files need only libcurl's headers here. The library itself is loaded through dlopen.
AC_ARG_WITH([curl], [AS_HELP_STRING([--without-curl],
    [read no remote files (default: read them if libcurl's headers are found)])], [], [with_curl=auto])
have_curl=no
AS_IF([test "$with_curl" != no], [PKG_CHECK_MODULES([CURL], [libcurl >= 7.42], [have_curl=yes],
    [AS_IF([test "$with_curl" = yes],
        [AC_MSG_ERROR([libcurl is missing: install libcurl4-openssl-dev])])])])
AM_CONDITIONAL([HAVE_CURL], [test "$have_curl" = yes])
dnl The same holds for JPEG and libjpeg-turbo, whose versions begin below those of IJG's libjpeg.
AC_ARG_WITH([jpeg], [AS_HELP_STRING([--without-jpeg],
    [decode no JPEG on the CPU (default: do if libjpeg-turbo's headers are found)])], [], [with_jpeg=auto])
have_jpeg=no
AS_IF([test "$with_jpeg" != no], [PKG_CHECK_MODULES([JPEG], [libjpeg >= 2.0 libjpeg < 6], [have_jpeg=yes],
    [AS_IF([test "$with_jpeg" = yes], [AC_MSG_ERROR([libjpeg-turbo is missing: install libjpeg-dev])])])])
AM_CONDITIONAL([HAVE_JPEG], [test "$have_jpeg" = yes])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([fesetenv], [m])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Wundef"
WARNINGS="$WARNINGS -Wstrict-prototypes -Wmissing-prototypes"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror" NVCC_WARNINGS="-Werror all-warnings"])
AC_SUBST([WARNINGS])
AC_SUBST([NVCC_WARNINGS])

dnl Only the kernels need the CUDA Toolkit. The host code reaches the driver through dlopen.
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [its flags; the default builds every major architecture, and PTX])
AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda],
    [build no GPU kernels (default: build them if nvcc is found)])], [], [with_cuda=auto])
AS_IF([test "$with_cuda" = no], [NVCC=],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:$CUDA_HOME/bin:/usr/local/cuda/bin])])
AS_IF([test -n "$NVCC"], [
    cuda_release=`$NVCC --version | sed -n 's/.*release \([[0-9]]*\.[[0-9]]*\).*/\1/p'`
    AS_IF([test -z "$cuda_release"], [AC_MSG_ERROR([$NVCC does not run])])
    : ${NVCCFLAGS:=-arch=all-major}
    AC_SUBST([CUDA_RELEASE], [$cuda_release])
    kernels="CUDA $cuda_release ($NVCCFLAGS)"
], [test "$with_cuda" = yes], [
    AC_MSG_ERROR([nvcc is missing: install the CUDA Toolkit, or set NVCC])
], [kernels="none, so batches are delivered on the CPU only"])
AM_CONDITIONAL([HAVE_NVCC], [test -n "$NVCC"])

AC_CONFIG_FILES([Makefile stloader.pc])
AC_OUTPUT
AC_MSG_NOTICE([Remote files, through libcurl: $have_curl])
AC_MSG_NOTICE([JPEG on the CPU, through libjpeg-turbo: $have_jpeg])
AC_MSG_NOTICE([GPU kernels: $kernels])
