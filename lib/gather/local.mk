libinternal_la_SOURCES += \
	lib/gather/program.c lib/gather/program.h \
	lib/gather/row_sort.c lib/gather/row_sort.h \
	lib/gather/span_launcher.c lib/gather/span_launcher.h
