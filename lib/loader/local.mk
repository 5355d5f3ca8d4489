libinternal_la_SOURCES += \
	lib/loader/batch_spans.c lib/loader/batch_spans.h \
	lib/loader/budget.c lib/loader/budget.h \
	lib/loader/cache_choice.c \
	lib/loader/chunk_budget.c lib/loader/chunk_budget.h \
	lib/loader/chunk_order.c lib/loader/chunk_order.h \
	lib/loader/chunk_warning.c \
	lib/loader/config.c lib/loader/config.h \
	lib/loader/encoded_rows.c lib/loader/encoded_rows.h \
	lib/loader/explain.c \
	lib/loader/gatherer.c lib/loader/gatherer.h \
	lib/loader/gpu_choice.c \
	lib/loader/image_fields.c lib/loader/image_fields.h \
	lib/loader/image_size.c \
	lib/loader/loader.c lib/loader/loader.h \
	lib/loader/move.c \
	lib/loader/order_options.c \
	lib/loader/pipeline.c lib/loader/pipeline.h \
	lib/loader/planner.c lib/loader/planner.h \
	lib/loader/reader.c lib/loader/reader.h \
	lib/loader/remote_warning.c \
	lib/loader/report.c \
	lib/loader/resident_choice.c \
	lib/loader/resources.c lib/loader/resources.h \
	lib/loader/ring.h \
	lib/loader/shard_digest.c \
	lib/loader/sharing.c lib/loader/sharing.h \
	lib/loader/span_planner.c lib/loader/span_planner.h \
	lib/loader/split.c \
	lib/loader/submit.c \
	lib/loader/threads.c \
	lib/loader/trace.c lib/loader/trace.h
