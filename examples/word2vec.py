"""Trains word2vec (skip-gram, negative sampling) with the vectors and Adagrad's state on the host.

python examples/word2vec.py [TEXT] [--save vectors.npy]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import logsigmoid, normalize

import stloader
from stloader.torch import HostEmbedding, HostOptimizer

DIM, REACH, NEGATIVES, TOPICS = 64, 2, 5, 20


def made_up_text():
    """Sentences that each keep to one topic. A word such as "7/12" is word 12 of topic 7."""
    rng = np.random.default_rng(0)
    return [
        f"{t}/{w}" for t in rng.integers(TOPICS, size=10_000) for w in rng.integers(50, size=20)
    ]


def train(tokens, counts, steps):
    torch.manual_seed(0)
    centres = HostEmbedding(len(counts), DIM, init=("uniform", -0.5 / DIM, 0.5 / DIM))
    contexts = HostEmbedding(len(counts), DIM, init="zeros")
    optimizers = [HostOptimizer(e, torch.optim.Adagrad, lr=0.1) for e in (centres, contexts)]
    noise = torch.tensor(counts**0.75, device=centres.table.device)

    windows = stloader.open(tokens).windows(2 * REACH + 1, stride=1)
    loader = stloader.Loader(windows, batch_size=512, shuffle=True, repeat=True)
    for step, window in zip(range(1, steps + 1), loader, strict=False):
        near = torch.cat([window[:, :REACH], window[:, REACH + 1 :]], 1)
        far = torch.multinomial(noise, near.numel() * NEGATIVES, True).view(len(near), -1)
        centre = centres(window[:, REACH])[:, :, None]
        loss = (
            -logsigmoid(contexts(near) @ centre).sum() - logsigmoid(-contexts(far) @ centre).sum()
        )
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item() / near.numel():.3f}")
    return centres.table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path, help="words between spaces; default: made up")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--save", help="a .npy file for the vectors, in the words' sorted order")
    args = parser.parse_args()
    text = args.text.read_text(errors="replace").split() if args.text else made_up_text()
    words, tokens, counts = np.unique(
        np.array(text, object), return_inverse=True, return_counts=True
    )
    table = train(tokens, counts, args.steps)
    if args.save:
        table.save(args.save)

    common = np.argsort(-counts)[:2000]
    vectors = normalize(table.gather(common))
    nearest = common[(vectors @ vectors.T).fill_diagonal_(-1).argmax(1).cpu().numpy()]
    pairs = list(zip(words[common], words[nearest], strict=True))
    print("nearest words:", *pairs[::100])
    if not args.text:
        share = np.mean([word.split("/")[0] == other.split("/")[0] for word, other in pairs])
        print(f"share of nearest words that are of the same topic: {share:.3f}")
