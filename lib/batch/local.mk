libinternal_la_SOURCES += \
	lib/batch/batch.c \
	lib/batch/pool.c lib/batch/pool.h \
	lib/batch/cleanup.c lib/batch/cleanup.h
