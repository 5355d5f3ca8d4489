"""`stloader.torch.DataLoader`.

Trainers take a DataLoader apart and build another from its `dataset` and its `sampler`. The two
classes here stand in for those, so that each such copy still reads through the same loader.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import data

from stloader import _mistakes
from stloader._trainer_loader import TrainerLoader
from stloader.errors import InvalidTypeError

if TYPE_CHECKING:
    from typing_extensions import Self

_INSTEAD_OF = {
    "dataset": "its first argument is the fields, which are Arrays from stloader.open",
    "num_workers": "leave it out, since the loader has threads of its own",
    "persistent_workers": "leave it out, since the loader has threads of its own",
    "pin_memory": "leave it out, since batches arrive on the device",
    "prefetch_factor": "use prefetch",
    "collate_fn": "rows arrive stacked, and transform takes a function of each batch",
    "generator": "use seed",
}


class _Dataset(data.Dataset):
    """Has the number of rows, and the arguments from which the loader was made."""

    def __init__(self, loader: TrainerLoader, fields: Any, options: dict[str, Any]) -> None:
        self.loader = loader
        self.fields = fields
        self.options = options

    def __len__(self) -> int:
        return len(self.loader.dataset)

    def __getitems__(self, fetch: Callable[[], Any]) -> Any:
        """PyTorch calls this with each item of a `_Sampler`."""
        return fetch()


class _Sampler(data.BatchSampler, data.DistributedSampler):
    """Yields a function for each batch of an epoch, which fetches that batch.

    It is a DistributedSampler so that Lightning does not share the rows out a second time, and a
    BatchSampler so that accelerate's `skip_first_batches` skips whole batches of it.
    """

    def __init__(self, dataset: _Dataset) -> None:
        self.dataset = dataset

    def set_epoch(self, epoch: int) -> None:
        self.dataset.loader._set_trainer_epoch(epoch)

    def __len__(self) -> int:
        return len(self.dataset.loader)

    def __iter__(self) -> Iterator[Callable[[], Any]]:
        batches: Iterator[Any] | None = None

        def fetch(number: int) -> Any:
            """The first call begins the epoch at that batch. StopIteration ends PyTorch's loop."""
            nonlocal batches
            if batches is None:
                batches = self.dataset.loader.iterate_from(number)
            return next(batches)

        loader = self.dataset.loader
        for number in range(len(loader)) if loader._has_length() else itertools.count():
            yield functools.partial(fetch, number)


def _unchanged(batch: Any) -> Any:
    return batch


def _options_of_copy(arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    """The fields and options, if `arguments` are those with which Lightning copies a DataLoader."""
    sampler = arguments.get("sampler")
    if isinstance(sampler, _Sampler):  # for `predict`, which wants each row once
        return sampler.dataset.fields, sampler.dataset.options | {"drop_last": False, "pad": False}
    original = getattr(sampler, "data_source", None)
    if isinstance(sampler, data.SequentialSampler) and isinstance(original, _Dataset):
        # For `overfit_batches`, which wants the same batches in every epoch.
        random = "shuffle", "block_bytes", "shuffle_window", "sampler", "weights", "num_samples"
        options = {name: v for name, v in original.options.items() if name not in random}
        if options.get("batch_sampler") is None:
            options.pop("shard_sampler", None)
        return original.fields, options
    return None


def _refuse_worker_options(options: dict[str, Any]) -> None:
    """Explains the arguments that users bring along from PyTorch's DataLoader."""
    for name in options:
        if name in _INSTEAD_OF:
            raise InvalidTypeError(f"stloader's DataLoader takes no {name}: {_INSTEAD_OF[name]}")


def _is_distributed(sampler: Any) -> bool:
    inner = getattr(sampler, "sampler", None)
    return any(isinstance(each, data.DistributedSampler) for each in (sampler, inner))


class DataLoader(data.DataLoader):
    """A `stloader.Loader` for trainers that ask for a `torch.utils.data.DataLoader`.

    It takes the same arguments, and has the same methods.
    """

    use_stateful_dataloader = True  # makes accelerate's `save_state` include the position

    def __init__(self, fields: Any = None, batch_size: int | None = None, **options: Any) -> None:
        fields, options = _options_of_copy(options) or (
            fields,
            options | {"batch_size": batch_size},
        )
        _refuse_worker_options(options)
        self._loader = loader = TrainerLoader(fields, **options)
        dataset = _Dataset(loader, fields, options)
        super().__init__(
            dataset,
            batch_size=None,
            sampler=_Sampler(dataset),
            collate_fn=_unchanged,
            generator=torch.Generator(),  # or a trainer's copy would draw from the global one
        )
        # PyTorch forbids setting these now, and would have made batches of batches from them.
        self.__dict__.update(batch_size=loader.batch_size, drop_last=loader.drop_last)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this first. True keeps it from replacing this loader with its own."""
        self._loader.reports_to_accelerate = True
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._loader.reports_to_accelerate = value

    def __iter__(self) -> Iterator[Any]:
        sampled = self._loader._sampled
        # A trainer would have shared out an ordinary DataLoader's sampler.
        if (
            sampled is not None
            and self.dataset.options.get("shard_sampler") is None
            and not (sampled.same_on_all_ranks or _is_distributed(sampled.sampler))
        ):
            self._loader._native.warner.warn(_mistakes.UNSHARED_SAMPLER)
        return self._loader.iterate_from()

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._loader.__exit__(*exception)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Ends any iterator. The next one goes on from `state`."""
        self._loader.load_state_dict(state)

    def __getattr__(self, name: str) -> Any:
        """The loader's other public members, such as `set_epoch`, `peek`, `stats` and `close`."""
        if name.startswith("_"):
            raise AttributeError(f"'DataLoader' object has no attribute {name!r}")
        return getattr(self._loader, name)
