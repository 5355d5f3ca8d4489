libinternal_la_SOURCES += \
	lib/format/arrow.c \
	lib/format/arrow_buffers.c lib/format/arrow_buffers.h \
	lib/format/arrow_chunks.c lib/format/arrow_chunks.h \
	lib/format/arrow_message.c lib/format/arrow_message.h \
	lib/format/arrow_rows.c lib/format/arrow_rows.h \
	lib/format/arrow_schema.c lib/format/arrow_schema.h \
	lib/format/arrow_survey.c lib/format/arrow_survey.h \
	lib/format/beside.c lib/format/beside.h \
	lib/format/bin.c \
	lib/format/bounds.h \
	lib/format/check.c \
	lib/format/dataset_folder.c lib/format/dataset_folder.h \
	lib/format/decode.c lib/format/decode.h \
	lib/format/descr.c lib/format/descr.h \
	lib/format/detect.c \
	lib/format/files.c lib/format/files.h \
	lib/format/fill.c lib/format/fill.h \
	lib/format/flatbuffer.c lib/format/flatbuffer.h \
	lib/format/foreign.c \
	lib/format/format.h \
	lib/format/from_chunks.c \
	lib/format/idx.c \
	lib/format/image_folder.c \
	lib/format/inflated_chunks.c lib/format/inflated_chunks.h \
	lib/format/input.c lib/format/input.h \
	lib/format/json.c lib/format/json.h \
	lib/format/literal.c lib/format/literal.h \
	lib/format/llmc.c \
	lib/format/npy.c \
	lib/format/npz.c \
	lib/format/open.c \
	lib/format/raw.c \
	lib/format/raw_file.c lib/format/raw_file.h \
	lib/format/rewrite_command.c \
	lib/format/row_places.c lib/format/row_places.h \
	lib/format/safetensors.c \
	lib/format/safetensors_index.c \
	lib/format/scan.c \
	lib/format/sidecar.c \
	lib/format/tar.c \
	lib/format/tar_members.c lib/format/tar_members.h \
	lib/format/token_index.c \
	lib/format/unread_header.c \
	lib/format/vecs.c \
	lib/format/zip.c lib/format/zip.h

C_TESTS += \
	t/t1000-npy.t t/t1010-npz.t t/t1020-safetensors.t t/t1030-small-formats.t t/t1040-raw.t \
	t/t1050-detect.t t/t1060-shards.t t/t1070-decode.t t/t1080-rewrite.t t/t1090-inspect.t \
	t/t1100-token-index.t t/t1110-arrow.t t/t1120-nth-formats.t
t_t1120_nth_formats_t_LDFLAGS = $(DISK_WRAPS) $(SCARCE_WRAPS)

SCRIPT_TESTS += \
	t/t4010-python-files.py t/t4011-python-open-faults.py t/t4015-python-arrow.py \
	t/t4016-python-datasets.py t/t4017-python-indexed-tokens.py
