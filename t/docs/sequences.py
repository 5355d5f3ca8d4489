"""A tokenised dataset, and frames with the offsets of their clips."""

import datasets
import numpy as np

datasets.disable_progress_bars()
rng = np.random.default_rng(0)
texts = [rng.integers(100, size=length).tolist() for length in rng.integers(1, 1200, 100)]
datasets.Dataset.from_dict({"input_ids": texts, "labels": texts}).save_to_disk("tokenized")
offsets = np.append(0, rng.integers(1, 30, 50).cumsum())
np.save("clip-offsets.npy", offsets)
np.save("frames.npy", rng.random((offsets[-1], 80), "f4"))
