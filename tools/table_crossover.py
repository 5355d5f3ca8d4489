#!/usr/bin/env python3
"""Times an Adagrad step of HostEmbedding beside sparse nn.Embedding, on the GPU and on the CPU.

The ids start, and the loss is computed, on the GPU if there is one. Prints Markdown.
"""

import argparse
import statistics
import time

import torch

from stloader.torch import HostEmbedding, HostOptimizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def now():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def hosted(rows, dim):
    embedding = HostEmbedding(rows, dim, init="zeros")
    return embedding, HostOptimizer(embedding, torch.optim.Adagrad)


def plain(rows, dim, device):
    weights = torch.zeros(rows, dim, device=device)
    embedding = torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(embedding.parameters())
    return lambda ids: embedding(ids.to(device)).to(DEVICE), optimizer


def step_milliseconds(look_up, optimizer, rows, count, seconds):
    """The median over `seconds`, and at least 5 steps, after 2 that take memory."""
    times = []
    while len(times) < 7 or sum(times[2:]) < seconds:
        ids = torch.randint(rows, (count,), device=DEVICE)
        start = now()
        optimizer.zero_grad()
        (look_up(ids) - 1).square().sum().backward()
        optimizer.step()
        times.append(now() - start)
    return 1e3 * statistics.median(times[2:])


def gather_microseconds(dim):
    """The host's time alone, in bursts that are too short to fill the GPU's queue."""
    table, ids = hosted(4096, dim)[0].table, torch.randint(4096, (1024,), device=DEVICE)
    times = []
    for _ in range(30):
        start = now()
        for _ in range(50):
            table.gather(ids)
        times.append((time.perf_counter() - start) / 50)
    return 1e6 * statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 250_000, 2_000_000])
    parser.add_argument("--ids", type=int, nargs="+", default=[128, 1024, 16_384, 131_072])
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each figure")
    args = parser.parse_args()
    torch.sparse.check_sparse_tensor_invariants.disable()

    makers = {"HostEmbedding": hosted}
    for device in dict.fromkeys([DEVICE, "cpu"]):
        makers[f"nn.Embedding, {device}"] = lambda *shape, device=device: plain(*shape, device)
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU"
    print(f"{name}, {torch.get_num_threads()} CPU threads, PyTorch {torch.__version__}")
    print(f"Milliseconds a step, with rows of {args.dim} float32 and uniform ids\n")
    print("| Rows | Ids |", " | ".join(makers), "|\n|" + "---|" * (2 + len(makers)))
    for rows in args.rows:
        models = [make(rows, args.dim) for make in makers.values()]
        for count in args.ids:
            times = [step_milliseconds(*model, rows, count, args.seconds) for model in models]
            cells = [f"{rows:,}", f"{count:,}", *(f"{ms:.2f}" for ms in times)]
            print("|", " | ".join(cells), "|", flush=True)
        del models
    print(f"\nHost microseconds a gather of 1,024 rows: {gather_microseconds(args.dim):.1f}")


if __name__ == "__main__":
    main()
