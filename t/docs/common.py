"""What the snippets of every page may take for granted: two imports, and some data files."""

import numpy as np

import stloader  # noqa: F401

rng = np.random.default_rng(0)
for shard in range(2):
    pixels = rng.integers(256, size=(300, 28, 28), dtype="u1")
    np.save(f"train-images-{shard}.npy", pixels)
    np.save(f"images-{shard}.npy", pixels)
np.save("train-labels.npy", rng.integers(10, size=600, dtype="u1"))
rng.integers(100, size=20_000, dtype="u2").tofile("train.bin")
