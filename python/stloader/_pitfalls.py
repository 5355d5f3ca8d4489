"""Notices the training loops in which a host embedding differs from `nn.Embedding`, and warns."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn

from stloader._warn import Warner

NOT_DISCARDED = (
    "a parent module's zero_grad() does not discard a host embedding's gradients, so this step "
    "applies them: call zero_grad() on the HostOptimizer or on the embedding to discard them, and "
    "the parent's after the step to keep them"
)
NOT_ACCUMULATED = (
    "this step applies a gradient that torch.autograd.grad() or backward(inputs=...) left in a "
    "host embedding: leave the embedding's `anchor` out of their `inputs`, or call zero_grad() on "
    "the HostOptimizer after them"
)
IN_EVAL_MODE = (
    "a host embedding takes no gradients in eval() mode, so this step does not train it: call "
    "train() on it, or freeze it with requires_grad_(False), or look up under torch.no_grad()"
)
NO_OPTIMIZER = (
    "a HostEmbedding's gradients are piling up, and nothing trains it: give it a "
    "stloader.torch.HostOptimizer, or freeze it with requires_grad_(False)"
)
SEPARATE_TABLES = (
    "each rank trains a host embedding of its own, so the tables will drift apart, even inside "
    "DistributedDataParallel: pass process_group=torch.distributed.group.WORLD to train one "
    'table, or process_group="local" if each rank is meant to have its own'
)


class Pitfalls(Warner):
    """The warnings of one embedding. Each is given once."""

    def __init__(self) -> None:
        super().__init__()
        self._about_gradients: set[str] = set()
        self.looked_up_in_eval_mode = False

    def warn_if_applied(self, text: str) -> None:
        """Keeps a warning until the present gradients are used. Discarding them drops it."""
        self._about_gradients.add(text)

    def gradients_discarded(self) -> None:
        self._about_gradients.clear()

    def gradients_requested(self, has_gradients: bool, training: bool) -> None:
        """Gives the warnings that are due when a step, or the user, asks for the gradients."""
        in_eval_mode, self.looked_up_in_eval_mode = self.looked_up_in_eval_mode, False
        # Validation without no_grad is harmless if training has gone on since.
        if in_eval_mode and not (has_gradients and training):
            self.warn(IN_EVAL_MODE)
        for text in sorted(self._about_gradients):
            self.warn(text)


def called_from_zero_grad() -> bool:
    """Whether `nn.Module.zero_grad` is among the callers.

    It tells child modules nothing: it only lists their parameters, and clears each one's `grad`.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not nn.Module.zero_grad.__code__:
        frame = frame.f_back
    return frame is not None


def backward_accumulates(node: Any) -> bool:
    """Whether the running backward pass adds to the `grad` of an autograd node's first input."""
    try:
        return bool(torch._C._will_engine_execute_node(node.next_functions[0][0]))
    except RuntimeError:  # which is its answer for a leaf under torch.autograd.grad
        return False


def has_several_ranks() -> bool:
    distributed = torch.distributed
    return bool(
        distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )
