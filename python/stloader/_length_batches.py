"""`stloader.length_batches`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stloader import _arguments, _core
from stloader._array import Array, copy_integers
from stloader._interruptible import call_interruptibly

if TYPE_CHECKING:
    from numpy.typing import NDArray


def length_batches(
    lengths: Any, max_elements: int, *, seed: int = 0, multiple: int = 1
) -> LengthBatches:
    """A `batch_sampler` that gives each row once an epoch, in shuffled batches of like lengths.

    Args:
        lengths: Of each row, or the ragged or padded Array itself.
        max_elements: The limit of a batch's rows times its longest row.
        seed: The same on every rank.
        multiple: As given to `pad`, so that the limit holds for the rounded width.
    """
    max_elements = _arguments.integer("max_elements", max_elements, 1)
    seed = _arguments.integer("seed", seed, 0, _arguments.UINT64_MAX)
    multiple = _arguments.integer("multiple", multiple, 1)
    if isinstance(lengths, Array) and lengths.ndim > 1:
        own = lengths.lengths
    else:
        own = copy_integers("lengths", lengths)
    if multiple > 1:
        own += -own % multiple * (own > 0)
    return LengthBatches(own, max_elements, seed)


class LengthBatches:
    """What `length_batches` returns. Each batch is a NumPy array of ids.

    A `Loader` reads the batches of its own epoch, unless `set_epoch` has been called here.
    """

    def __init__(self, lengths: NDArray[Any], max_elements: int, seed: int) -> None:
        self._lengths = lengths
        self.max_elements = max_elements
        self.seed = seed
        self.epoch: int | None = None
        self._count = len(self._group(0)[1])

    def set_epoch(self, epoch: int) -> None:
        self.epoch = _arguments.integer("epoch", epoch)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return self.batches_of(self.epoch or 0)

    def __repr__(self) -> str:
        return (
            f"stloader.length_batches(<{len(self._lengths)} lengths>, {self.max_elements}, "
            f"seed={self.seed})"
        )

    def batches_of(self, epoch: int) -> Iterator[NDArray[Any]]:
        """The batches of that epoch. This is no generator, which Ctrl-C would end for good."""
        ids, ends = call_interruptibly(self._group, _arguments.integer("epoch", epoch))
        return map(ids.__getitem__, map(slice, [0, *ends], ends))

    def _group(self, epoch: int) -> tuple[NDArray[Any], list[int]]:
        """The ids of an epoch, and where each of its batches ends."""
        import numpy as np

        rows = len(self._lengths)
        ids, ends = np.empty(rows, np.int64), np.empty(rows, np.int64)
        addresses = ids.ctypes.data, ends.ctypes.data, self._lengths.ctypes.data
        count = _core.length_batches(*addresses, rows, self.max_elements, self.seed, epoch)
        return ids, ends[:count].tolist()
