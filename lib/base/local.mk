libinternal_la_SOURCES += \
	lib/base/capacity.c \
	lib/base/cgroup.c lib/base/cgroup.h \
	lib/base/error.c lib/base/error.h \
	lib/base/filling.c lib/base/filling.h \
	lib/base/grow.h \
	lib/base/hash.h \
	lib/base/ids.c lib/base/ids.h \
	lib/base/kernel_files.c lib/base/kernel_files.h \
	lib/base/library.c lib/base/library.h \
	lib/base/local_ranks.c lib/base/local_ranks.h \
	lib/base/math.h \
	lib/base/pages.c \
	lib/base/range.h \
	lib/base/sized.c lib/base/sized.h \
	lib/base/starts.c lib/base/starts.h \
	lib/base/system.c lib/base/system.h \
	lib/base/text.c \
	lib/base/thread_pool.c lib/base/thread_pool.h \
	lib/base/type.c lib/base/type.h \
	lib/base/uncached.h \
	lib/base/vectorize.h \
	lib/base/warnings.c lib/base/warnings.h

C_TESTS += \
	t/t0000-base.t \
	t/t2450-host-limits.t \
	t/t2460-sharing.t

SCRIPT_TESTS += \
	t/t4065-python-sharing.py
