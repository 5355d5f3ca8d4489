"""Trains a small GPT on a file of uint16 tokens, as nanoGPT and llm.c write them.

python examples/gpt.py [TOKENS]
"""

import argparse
import itertools
import tempfile

import numpy as np
import torch
from torch import nn

import stloader


class GPT(nn.Module):
    def __init__(self, vocabulary, context, width=64):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(context, width))
        block = nn.TransformerEncoderLayer(
            width, 4, 4 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(context))

    def forward(self, x):
        return self.head(self.blocks(self.tokens(x) + self.positions, self.mask, is_causal=True))


def train(path, vocabulary, context, steps):
    windows = stloader.open(path, dtype="uint16").windows(context + 1, stride=context)
    windows = windows.astype("int64")
    # Each window is read once, and gives both the inputs and the targets.
    loader = stloader.Loader((windows[:, :-1], windows[:, 1:]), 12, shuffle=True, repeat=True)

    torch.manual_seed(0)
    model = GPT(vocabulary, context).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for step, (x, y) in enumerate(itertools.islice(loader, steps), 1):
        loss = nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0 or step in (1, steps):
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tokens", nargs="?", help="a path or a glob; by default, made-up tokens")
    parser.add_argument("--vocabulary", type=int, default=50304, help="of the given tokens")
    parser.add_argument("--context", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    if args.tokens:
        train(args.tokens, args.vocabulary, args.context, args.steps)
    else:
        with tempfile.NamedTemporaryFile() as file:
            # Each token is the last plus 1 or 2, so the best possible loss is log 2 = 0.693.
            jumps = np.random.default_rng(0).integers(1, 3, size=100_000)
            (jumps.cumsum() % 256).astype(np.uint16).tofile(file.name)
            train(file.name, 256, args.context, args.steps)
