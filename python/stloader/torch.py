"""Embeddings and optimizer state that outgrow the GPU. Importing this imports PyTorch."""

from stloader._arguments import require

require("torch", "stloader.torch")

from stloader._embedding import HostEmbedding  # noqa: E402
from stloader._optimizer import HostOptimizer  # noqa: E402

__all__ = ["HostEmbedding", "HostOptimizer"]
