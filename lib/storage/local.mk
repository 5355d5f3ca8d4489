libinternal_la_SOURCES += \
	lib/storage/attempt.c lib/storage/attempt.h \
	lib/storage/chunk_decoder.h \
	lib/storage/braces.c lib/storage/braces.h \
	lib/storage/descriptors.c lib/storage/descriptors.h \
	lib/storage/disk_cache.c lib/storage/disk_cache.h \
	lib/storage/engine.h \
	lib/storage/fetch.c lib/storage/fetch.h \
	lib/storage/file.c lib/storage/file.h \
	lib/storage/file_set.c lib/storage/file_set.h \
	lib/storage/glob.c lib/storage/glob.h \
	lib/storage/handle.c lib/storage/handle.h \
	lib/storage/http.h \
	lib/storage/io_choice.c lib/storage/io_choice.h \
	lib/storage/listing.c lib/storage/listing.h \
	lib/storage/object.c lib/storage/object.h \
	lib/storage/paths.c lib/storage/paths.h \
	lib/storage/probe.c \
	lib/storage/process_lock.h \
	lib/storage/queue.c lib/storage/queue.h \
	lib/storage/read_plan.c lib/storage/read_plan.h \
	lib/storage/read_threads.c \
	lib/storage/remote.c lib/storage/remote.h \
	lib/storage/response.c lib/storage/response.h \
	lib/storage/signature.c lib/storage/signature.h \
	lib/storage/source.c lib/storage/source.h \
	lib/storage/tasks.c lib/storage/tasks.h \
	lib/storage/uring.c \
	lib/storage/url.c lib/storage/url.h

if HAVE_CURL
libinternal_la_SOURCES += lib/storage/http.c
else
libinternal_la_SOURCES += lib/storage/no_http.c
endif

C_TESTS += \
	t/t0300-plan.t t/t0310-queue.t t/t0320-remote.t t/t6220-nth-remote.t
t_t6220_nth_remote_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)

SCRIPT_TESTS += \
	t/t4012-python-s3.py t/t4013-python-remote-faults.py t/t4014-python-disk-cache.py
