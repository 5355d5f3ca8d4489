"""What the snippets of guide.md take for granted: data, small models and a training step."""

import copy
import os
import warnings

import lightning
import numpy as np
import torch

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# The trainers' advice about their own settings, and their own use of old PyTorch calls.
warnings.filterwarnings("ignore", module="lightning")

np.save("images.npy", np.load("images-0.npy"))
np.save("labels.npy", np.load("train-labels.npy")[:300])

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def train_step(x, y):
    torch.nn.functional.cross_entropy(model(x), y).backward()


class LanguageModel(torch.nn.Embedding):
    def forward(self, input_ids, labels):
        logits = super().forward(input_ids)
        return {"loss": torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels)}


language_model = LanguageModel(100, 100)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = copy.deepcopy(model)  # Lightning moves it to the CPU afterwards

    def training_step(self, batch, _index):
        return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
