"""A DataLoader for trainers, and embeddings that outgrow the GPU. This imports PyTorch."""

from stloader._arguments import require

require("torch", "stloader.torch")

from stloader._bags import HostEmbeddingBag, HostEmbeddingBagCollection  # noqa: E402
from stloader._dataloader import DataLoader  # noqa: E402
from stloader._embedding import HostEmbedding  # noqa: E402
from stloader._optimizer import HostOptimizer  # noqa: E402
from stloader._rowwise import RowWiseAdagrad  # noqa: E402

__all__ = [
    "DataLoader",
    "HostEmbedding",
    "HostEmbeddingBag",
    "HostEmbeddingBagCollection",
    "HostOptimizer",
    "RowWiseAdagrad",
]
