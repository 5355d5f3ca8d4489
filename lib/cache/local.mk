libinternal_la_SOURCES += \
	lib/cache/blocks.c \
	lib/cache/cache.c lib/cache/cache.h \
	lib/cache/chunks.c lib/cache/chunks.h \
	lib/cache/gpu_copy.c lib/cache/gpu_copy.h \
	lib/cache/hot_rows.c \
	lib/cache/in_place.c \
	lib/cache/look_ahead.c \
	lib/cache/read_ahead.c \
	lib/cache/resident.c lib/cache/resident.h \
	lib/cache/row_index.c lib/cache/row_index.h \
	lib/cache/run_set.c lib/cache/run_set.h \
	lib/cache/segments.c lib/cache/segments.h \
	lib/cache/shared.c \
	lib/cache/shared_copy.c lib/cache/shared_copy.h \
	lib/cache/shared_key.c \
	lib/cache/shared_layout.c lib/cache/shared_layout.h \
	lib/cache/shared_memory.c lib/cache/shared_memory.h \
	lib/cache/sweep.c \
	lib/cache/upcoming.c lib/cache/upcoming.h

C_TESTS += \
	t/t2410-caches.t

SCRIPT_TESTS += \
	t/t4033-python-caches.py
