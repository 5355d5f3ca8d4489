libinternal_la_SOURCES += \
	lib/device/cpu.c \
	lib/device/cuda.c \
	lib/device/device.c lib/device/device.h \
	lib/device/driver.c lib/device/driver.h \
	lib/device/host_gather.c lib/device/host_gather.h \
	lib/device/host_look_ahead.c lib/device/host_look_ahead.h \
	lib/device/host_picture.c lib/device/host_picture.h \
	lib/device/host_spans.c lib/device/host_spans.h \
	lib/device/host_table.c lib/device/host_table.h \
	lib/device/host_table_lookup.c
