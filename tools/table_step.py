#!/usr/bin/env python3
"""Times a whole Adagrad step of HostEmbedding, over that of nn.Embedding(sparse=True) on the GPU.

A step is a lookup, a squared-error loss, its backward pass and the update. Each step has fresh ids,
which are drawn beforehand, so a cache gains only from the skew of their distribution. The hot rows
are spread over the whole table. Prints Markdown.
"""

import argparse
import statistics
import time

import torch
from compare.power_law import Ids

from stloader.torch import HostEmbedding, HostOptimizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAPS = 3


def now():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def take_step(model, ids, next_ids=None, other_layers=None):
    embedding, optimizer = model
    optimizer.zero_grad()
    rows = embedding(ids)
    if next_ids is not None:
        embedding.prefetch(next_ids)
    if other_layers:
        other_layers()
    (rows - 1).square().sum().backward()
    optimizer.step()


def step_milliseconds(model, source, count, steps, prefetch=False, other_layers=None):
    """The median of a few laps of `steps` steps. The host waits for the GPU after each lap."""
    laps, upcoming = [], source.draw(count)
    for length in 2, *[steps] * LAPS:  # the first lap takes memory, and does not count
        batches = [source.draw(count) for _ in range(length)]
        start = now()
        for next_ids in batches:
            take_step(model, upcoming, next_ids if prefetch else None, other_layers)
            upcoming = next_ids
        laps.append((now() - start) / length)
    return 1e3 * statistics.median(laps[1:])


def on_gpu(rows, dim):
    weights = torch.zeros(rows, dim, device=DEVICE)
    embedding = torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
    return embedding, torch.optim.Adagrad(embedding.parameters())


def on_host(rows, dim, cached_share):
    """The cache's budget is that share of the bytes of the weights and of Adagrad's state."""
    gpu_memory = int(cached_share * rows * dim * 4 * 2)
    embedding = HostEmbedding(rows, dim, init="zeros", gpu_memory=gpu_memory)
    return embedding, HostOptimizer(embedding, torch.optim.Adagrad)


def time_all(model, args, fills_cache=False):
    """Milliseconds for each distribution and number of ids."""
    times = {}
    for name, exponent in (f"power law {args.exponent}", args.exponent), ("uniform", 0):
        source = Ids(args.rows, exponent, DEVICE)
        for _ in range(args.warm_up if fills_cache else 0):
            take_step(model, source.draw(max(args.ids)))
        for count in args.ids:
            steps = min(max(args.lap_ids // count, 3), 50)
            times[name, count] = step_milliseconds(model, source, count, steps)
    return times


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--ids", type=int, nargs="+", default=[4096, 131_072, 1_048_576])
    parser.add_argument("--exponent", type=float, default=1.05, help="of the power law")
    parser.add_argument("--cached", type=float, default=0.1, help="the share of rows in the cache")
    parser.add_argument("--warm-up", type=int, default=20, help="largest steps, to fill the cache")
    parser.add_argument("--lap-ids", type=int, default=2_000_000, help="about this many in a lap")
    parser.add_argument("--matrix", type=int, default=4096, help="for the work beside a prefetch")
    return parser.parse_args()


def time_prefetch(model, args):
    """A sentence on what prefetch gains where matrix products stand for the rest of a model."""
    source, count = Ids(args.rows, args.exponent, DEVICE), statistics.median_low(args.ids)
    matrix = torch.randn(args.matrix, args.matrix, device=DEVICE)
    without, with_it = (
        step_milliseconds(model, source, count, 10, prefetch, lambda: matrix @ matrix @ matrix)
        for prefetch in (False, True)
    )
    return (
        f"With no gpu_memory, {count:,} power-law ids and two products of {args.matrix} x "
        f"{args.matrix} matrices, a step takes {without:.2f} ms; with prefetch, {with_it:.2f}"
    )


def main():
    args = parse_arguments()
    torch.sparse.check_sparse_tensor_invariants.disable()
    torch.manual_seed(0)
    baseline = time_all(on_gpu(args.rows, args.dim), args)
    model = on_host(args.rows, args.dim, 0)
    uncached, of_prefetch = time_all(model, args), time_prefetch(model, args)
    del model
    cached = time_all(on_host(args.rows, args.dim, args.cached), args, fills_cache=True)

    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU"
    print(f"{name}, PyTorch {torch.__version__}, {args.rows:,} x {args.dim} float32")
    print("Milliseconds a step, and the ratio to nn.Embedding\n")
    print(f"| Ids | nn.Embedding | No cache | {args.cached:.0%} cached |\n|---|---|---|---|")
    for (kind, count), theirs in baseline.items():
        ours = [times[kind, count] for times in (uncached, cached)]
        cells = [
            f"{count:,}, {kind}",
            f"{theirs:.2f}",
            *(f"{t:.2f} ({t / theirs:.2f})" for t in ours),
        ]
        print("|", " | ".join(cells), "|")
    print(f"\n{of_prefetch}")


if __name__ == "__main__":
    main()
