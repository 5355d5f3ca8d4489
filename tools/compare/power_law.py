"""Row ids that are skewed, as those of graphs and of click logs are."""

import torch

SPREADING_PRIME = 2_147_483_647


class Ids:
    """Draws ids whose chance falls with a power of their rank. An exponent of 0 is uniform.

    The hot rows are spread over the whole table.
    """

    def __init__(self, rows: int, exponent: float, device: str) -> None:
        ranks = torch.arange(1, rows + 1, device=device, dtype=torch.float64)
        self.bounds = ranks.pow_(-exponent).cumsum_(0)

    def draw(self, count: int) -> torch.Tensor:
        points = torch.rand(count, device=self.bounds.device, dtype=torch.float64) * self.bounds[-1]
        return torch.searchsorted(self.bounds, points) * SPREADING_PRIME % len(self.bounds)
