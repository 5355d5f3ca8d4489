libinternal_la_SOURCES += \
	lib/image/cpu_decode.c lib/image/cpu_decode.h \
	lib/image/geometry.c lib/image/geometry.h \
	lib/image/header.c lib/image/header.h \
	lib/image/maker.c lib/image/maker.h \
	lib/image/nvjpeg.c lib/image/nvjpeg.h lib/image/nvjpeg_calls.h \
	lib/image/round.c lib/image/round.h \
	lib/image/stage.c lib/image/stage.h

if HAVE_JPEG
libinternal_la_SOURCES += lib/image/jpeg.c
else
libinternal_la_SOURCES += lib/image/no_jpeg.c
endif

C_TESTS += t/t2700-images.t t/t6250-nth-images.t
t_t6250_nth_images_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)

SCRIPT_TESTS += \
	t/t4200-python-decoding.py t/t4210-python-crops.py t/t4220-python-image-sources.py \
	t/t4230-python-image-driver.py
