"""`stloader.torch.HostEmbedding`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from stloader._host_rows import HostRows
from stloader._lookups import Lookup, as_indices


class HostEmbedding(HostRows):
    """Like `nn.Embedding`, with its weights in a `Table`. `HostOptimizer` trains it.

    Its one parameter, `anchor`, is empty. Through it `to()` sets the output's device and dtype, and
    `requires_grad_(False)` freezes the rows; the table itself never moves.

    Args:
        num_embeddings, dim: The table's shape.
        padding_idx: A row that starts as zeros and is never trained.
        dtype: Of the stored rows; PyTorch's default dtype by default.
        output_dtype: Of the result; `dtype` by default.
        init, location, device: As for `Table`.
        seed: Of the initial values; by default drawn from PyTorch's generator.
        persistent: Whether `state_dict()` holds a copy of the rows.
        gpu_memory: The size of a cache on the GPU, for hot rows and their optimizer state.
        stochastic_rounding: For 16-bit rows: round each new weight up or down at random, so that
            updates smaller than the dtype's spacing count on average.
        process_group: Its ranks train one table, whose rows are divided among them. "local" says
            that each process is meant to have a table of its own.
    """

    _trains_in_eval_mode = False

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: Any) -> Tensor:
        """The rows `ids`. Only in training mode, with gradients on, does the result need one."""
        ids = as_indices("row ids", ids, self._table_device)
        return self._look_up([Lookup(ids, self.num_embeddings, 0, self.padding_idx)])[0]
