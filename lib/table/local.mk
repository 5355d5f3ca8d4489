libinternal_la_SOURCES += \
	lib/table/cache.c lib/table/cache.h \
	lib/table/draft.c lib/table/draft.h \
	lib/table/fill.c \
	lib/table/gather.c \
	lib/table/lookup.c \
	lib/table/lookup_call.c lib/table/lookup_call.h \
	lib/table/lookup_check.c \
	lib/table/pack_rows.c \
	lib/table/packer.c lib/table/packer.h \
	lib/table/prefetch.c \
	lib/table/request.c lib/table/request.h \
	lib/table/row_move.c lib/table/row_move.h \
	lib/table/save.c \
	lib/table/scatter.c \
	lib/table/scatter_add.c \
	lib/table/sorter.c lib/table/sorter.h \
	lib/table/staging.c lib/table/staging.h \
	lib/table/table.c lib/table/table.h \
	lib/table/transfer_method.c lib/table/transfer_method.h \
	lib/table/update.c

C_TESTS += \
	t/t5000-table.t t/t5050-table-methods.t t/t5060-table-large-calls.t t/t5070-table-stages.t \
	t/t5080-table-training.t t/t5100-table-files.t

SCRIPT_TESTS += \
	t/t5200-python-table.py t/t5210-python-table-frameworks.py t/t5220-python-table-driver.py \
	t/t5230-python-training.py t/t5240-python-checkpoints.py \
	t/t5250-python-crashes.py t/t5260-python-pitfalls.py t/t5300-python-fused.py \
	t/t5310-python-bags.py t/t5320-python-ranks.py
