"""The C loader behind a `stloader.Loader`."""

from __future__ import annotations

import contextlib
import copy
import json
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from stloader import _core
from stloader._fields import Fields
from stloader._frameworks import FRAMEWORKS
from stloader._options import gpu_memory_number, io_number, share_number
from stloader._pipeline import Pipeline
from stloader._placement import Device, Ranks, settle_device
from stloader._warn import Warner
from stloader.errors import Error, InvalidValueError, StateError

# A method of the C loader that changes its position, and the method's argument.
Move: TypeAlias = tuple[Callable[[_core.Loader, Any], None], Any]


class NativeLoader:
    """Owns a C loader, which is fixed to one process, rank and device.

    Trainers choose all three after the user has made the loader. So until `start`, the C loader is
    made anew whenever one of them changes, and the moves so far are made again on the new one.
    """

    def __init__(
        self,
        fields: Fields,
        options: dict[str, Any],
        ranks: Ranks,
        framework: str,
        device: Device,
        jax_device: Any = None,
    ) -> None:
        """`options` are those of `_core.create_loader`. `jax_device` may be a sharding."""
        self.fields = fields
        self.options = options
        self.ranks = ranks
        self.framework = framework
        self.device = device
        self.jax_device = jax_device
        self.warner = Warner()
        self.moves: list[Move] = []
        self.pipeline: Pipeline | None = None  # once started
        self._handle: _core.Loader | None = None
        self._made_for: tuple[int, tuple[int, int], Device] | None = None  # process, ranks, device
        self._final_answers: dict[str, Any] | None = None  # to `ask`, once closed

    def __getstate__(self) -> dict[str, Any]:
        """A copy is open and has not started. Its position is that of `moves`."""
        dropped = dict.fromkeys(("pipeline", "_handle", "_made_for", "_final_answers"))
        return self.__dict__ | dropped | {"moves": self.moves.copy()}

    def copy_for_one_batch(self) -> NativeLoader:
        """A copy for `peek`. It keeps no cache, which would take long to fill, and never warns."""
        self.handle()
        other = copy.copy(self)
        other.options = self.options | {
            "io": io_number("pread"),
            "prefetch": 1,
            "gpu_memory": gpu_memory_number(0),
            "share": share_number(False),
        }
        other.warner = Warner(muted=True)
        if self.pipeline and self._made_for:
            other.ranks, other.device = Ranks(*self._made_for[1]), self._made_for[2]
        return other

    @property
    def is_closed(self) -> bool:
        return self._final_answers is not None

    def current_ranks(self) -> tuple[int, int]:
        """The rank and the world size: final once started, and a best guess before."""
        return self._made_for[1] if self.pipeline and self._made_for else self.ranks.expected()

    def _handle_for(self, ranks: tuple[int, int], device: Device) -> _core.Loader:
        """The C loader, made anew if the present one is for another process, rank or device."""
        wanted = os.getpid(), ranks, device
        if self._handle is None or wanted != self._made_for:
            arrays = tuple(array._sized()._handle for array in self.fields.arrays)
            options = self.options | device.options()
            if self.fields.draws:
                options["draws"] = self.fields.draws.handle
            try:
                handle = _core.create_loader(arrays, rank=ranks[0], world_size=ranks[1], **options)
            except InvalidValueError as error:
                error.args = (f"{error}{self.fields.explain_lengths()}",)
                raise
            for method, argument in self.moves:
                method(handle, argument)
            self._handle, self._made_for = handle, wanted
            self.warner.pass_on(handle.warning)
        return self._handle

    def handle(self) -> _core.Loader:
        """The C loader, which need not have started."""
        if self.is_closed:
            raise StateError("the loader is closed")
        if self.pipeline:
            return self.pipeline.handle
        return self._handle_for(self.ranks.expected(), self.device)

    def start(self) -> Pipeline:
        """Settles the rank and the device, and starts the C loader's threads, if not done yet."""
        self.handle()
        if self.pipeline is None:
            ranks, with_index = self.ranks.settled(), bool(self.options["with_index"])
            dtypes = [array.dtype for array in self.fields.arrays]
            dtypes += ["int32"] * len(self.fields.ragged_numbers)  # their offsets
            id_count = len(self.fields.arrays[0]) if with_index else None
            framework = FRAMEWORKS[self.framework](dtypes, id_count)
            framework.sharding = self.jax_device
            handle = self._handle_for(ranks, settle_device(self.device, framework))
            self._handle = None  # one that fails to start is not used again
            self.pipeline = Pipeline(handle, framework, self.fields, with_index, self.warner)
            self.warner.pass_on(handle.warning)
        return self.pipeline

    def _move(self, method: Callable[[_core.Loader, Any], None], argument: Any) -> None:
        handle = self.handle()
        if self.pipeline:
            self.pipeline.move(method, argument)
        else:
            method(handle, argument)
            self.moves.append((method, argument))

    def begin_epoch(self) -> None:
        """Leaves the epoch for the next one, if a batch of it was taken."""
        self.start().move(_core.Loader.begin_epoch)

    def set_epoch(self, epoch: int) -> None:
        self._move(_core.Loader.set_epoch, epoch)

    def load_state(self, state: dict[str, Any]) -> None:
        self._move(_core.Loader.load_state, json.dumps(state))

    def pass_on_warnings(self) -> None:
        self.warner.pass_on(self.handle().warning)

    def ask(self, method: str) -> Any:
        """Calls a method of the C loader that changes nothing. It works after `close` too."""
        if self._final_answers and method in self._final_answers:
            return self._final_answers[method]
        return getattr(self.handle(), method)()

    def close(self, reason: BaseException | None = None) -> None:
        """`reason` is the exception that ends a `with` block, if any."""
        if self.is_closed:
            return
        answers = {}
        for method in "batches", "save_state", "stats", "explain":
            with contextlib.suppress(Error):  # a forked child gets no answer
                answers[method] = self.ask(method)
        self._final_answers, self._handle = answers, None
        if self.pipeline:
            self.pipeline.close(reason)
