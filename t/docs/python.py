"""What the snippets of python.md take for granted."""

from types import SimpleNamespace

import numpy as np
import torch

import stloader

np.save("activations-0.npy", np.zeros((4, 6, 5, 8), "f4"))
features = stloader.open(np.zeros((10, 4), "f4"))
neighbour_sampler = [SimpleNamespace(nodes=[1, 7, 7])]
side = torch.cuda.Stream() if torch.cuda.is_available() else None
