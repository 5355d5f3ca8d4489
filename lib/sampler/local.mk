libinternal_la_SOURCES += \
	lib/sampler/alias_table.c lib/sampler/alias_table.h \
	lib/sampler/block_sequence.c lib/sampler/block_sequence.h \
	lib/sampler/cuts.c lib/sampler/cuts.h \
	lib/sampler/draws.c lib/sampler/draws.h \
	lib/sampler/epoch_sampler.c \
	lib/sampler/length_batches.c \
	lib/sampler/mixture.c lib/sampler/mixture.h \
	lib/sampler/mixture_blocks.c \
	lib/sampler/order.c lib/sampler/order.h \
	lib/sampler/permutation.c lib/sampler/permutation.h \
	lib/sampler/sampler.h \
	lib/sampler/schedule.c lib/sampler/schedule.h \
	lib/sampler/state.c lib/sampler/state.h \
	lib/sampler/submitted_sampler.c

C_TESTS += \
	t/t0200-order.t \
	t/t0210-draws.t \
	t/t0230-length-batches.t

t_t0230_length_batches_t_LDFLAGS = $(SCARCE_WRAPS)

SCRIPT_TESTS += \
	t/t4026-python-length-batches.py \
	t/t4035-python-order-reference.py \
	t/t4036-python-draws.py
