libinternal_la_SOURCES += \
	lib/array/array.c lib/array/array.h \
	lib/array/concatenate.c \
	lib/array/convert.c \
	lib/array/flatten.c \
	lib/array/id_list.c \
	lib/array/id_map.c lib/array/id_map.h \
	lib/array/id_segments.c \
	lib/array/id_split.c \
	lib/array/image.c lib/array/image.h \
	lib/array/image_steps.c \
	lib/array/item_sample.c lib/array/item_sample.h \
	lib/array/offsets.c \
	lib/array/pack.c \
	lib/array/padding.c \
	lib/array/parts.c lib/array/parts.h \
	lib/array/pattern.c lib/array/pattern.h \
	lib/array/ragged.c lib/array/ragged.h \
	lib/array/ragged_join.c \
	lib/array/ragged_views.c \
	lib/array/range_list.c lib/array/range_list.h \
	lib/array/reshape.c \
	lib/array/row_form.h \
	lib/array/row_origin.c lib/array/row_origin.h \
	lib/array/selection.c lib/array/selection.h \
	lib/array/sequence_choice.c \
	lib/array/sequences.c lib/array/sequences.h \
	lib/array/slice.c \
	lib/array/subset.c \
	lib/array/track.c lib/array/track.h \
	lib/array/transpose.c \
	lib/array/view.c lib/array/view.h \
	lib/array/windows.c

SCRIPT_TESTS += \
	t/t4020-python-views.py \
	t/t4021-python-array-values.py \
	t/t4022-python-subsets.py \
	t/t4023-python-ragged.py \
	t/t4024-python-padding.py \
	t/t4025-python-ragged-chains.py \
	t/t4027-python-ragged-frameworks.py \
	t/t4028-python-ragged-trainer.py \
	t/t4029-python-ragged-driver.py

C_TESTS += \
	t/t0220-selections.t
