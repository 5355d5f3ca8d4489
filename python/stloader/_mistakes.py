"""Uses of a loader that lose rows, which only its Python side can notice."""

from __future__ import annotations

import inspect

IGNORED_RANKS = (
    "the sampler's batches are not shared out, so rank and world_size are ignored: pass "
    "shard_sampler=True to share them out, or shard_sampler=False if the sampler is this rank's own"
)
UNSHARED_SAMPLER = (
    "every rank will load all of this sampler's batches, because trainers leave stloader's loaders "
    "as they are: pass shard_sampler=True to share them out, or shard_sampler=False if the sampler "
    "is this rank's own"
)
LOOKED_AFTER_LOADING = (
    "one batch was taken after load_state_dict() and the epoch was then left, so the loaded "
    "position is lost: to look at a batch, call peek() instead of next(iter(loader))"
)
LOOKED_ON_ONE_RANK = (
    "one batch was taken and the epoch was then left, so this rank is now an epoch ahead of any "
    "rank that did not do the same, and they would repeat some rows and miss others: to look at a "
    "batch, call peek() instead of next(iter(loader)), or call set_epoch() before each epoch"
)
SHARDED_TWICE = (
    "this loader gives only its rank's share of the rows, and accelerate shares those out again, "
    "so most rows are lost: pass rank=0 and world_size=1, or use stloader.torch.DataLoader or "
    "stloader.transformers.Trainer instead of an IterableDataset"
)


def is_read_by_accelerate() -> bool:
    """Whether the caller is one of accelerate's wrappers that divide an iterable among ranks."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            wrapper = type(frame.f_locals.get("self")).__name__
            if wrapper in ("IterableDatasetShard", "DataLoaderDispatcher"):
                return True
        frame = frame.f_back
    return False
