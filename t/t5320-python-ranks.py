#!/usr/bin/env python3
"""One table on several gloo ranks, against one process on the joined batches."""

import itertools
import os
import signal
import sys
from unittest import mock

from lib import support, tap, training
from lib.support import refused, stloader, warned
from lib.training import COUNT, DIM, HostEmbedding, HostOptimizer, agree, run_ranks, some_ids, torch

dist = torch.distributed
Bag, Collection = stloader.torch.HostEmbeddingBag, stloader.torch.HostEmbeddingBagCollection
torch.set_num_threads(1)


def on_ranks(count, function, *args):
    tap.equal(run_ranks(count, function, *args), [0] * count)


def train(module, optimizer, steps, ranks, inputs_of=lambda seed: [some_ids(seed)]):
    """Each of `ranks` has a batch of its own in each step, and the loss is their mean."""
    for step in steps:
        results = [module(*inputs_of(10 * step + rank)) for rank in ranks]
        rows = [torch.cat([*r.values()], 1) if isinstance(r, dict) else r for r in results]
        optimizer.zero_grad()
        (sum((each - 1).square().sum() for each in rows) / len(rows)).backward()
        optimizer.step()


def follows_one_process(rank, make, kind, arguments, inputs_of, device="cpu"):
    """make(**options) gives the module, which this rank trains both with the others and alone."""
    pairs = []
    for group, ranks in (dist.group.WORLD, [rank]), ("local", range(dist.get_world_size())):
        module = make(process_group=group, device=device, seed=5)
        pairs.append((module, HostOptimizer(module, kind, lr=0.05, **arguments)))
        with warned():
            train(*pairs[-1], range(8), ranks, inputs_of)
    agree(*pairs, 1e-4, kind)


def bags_of(seed):
    return some_ids(seed), torch.tensor([0, 0, 7, 20])


def every_kind_follows(rank, device="cpu"):
    def embedding(**options):
        return HostEmbedding(COUNT + 1, DIM, padding_idx=3, gpu_memory=2000, **options)

    def collection(**options):
        return Collection({"a": (37, 4), "b": (39, 4), "c": (COUNT, 2)}, **options)

    def weighted(seed):
        return *bags_of(seed), some_ids(seed + 1).float() / 20

    optimizers = torch.optim
    for case in [
        (embedding, optimizers.SGD, {"momentum": 0.5}, lambda seed: [some_ids(seed).view(5, 5)]),
        (embedding, optimizers.Adam, {}, lambda seed: [some_ids(seed, seed % 3) * 2 % COUNT]),
        (embedding, optimizers.RMSprop, {}, lambda seed: [some_ids(seed)]),
        (lambda **o: Bag(COUNT, DIM, padding_idx=3, **o), optimizers.Adagrad, {}, bags_of),
        (lambda **o: Bag(COUNT, DIM, "sum", **o), stloader.torch.RowWiseAdagrad, {}, weighted),
        (collection, optimizers.Adagrad, {}, lambda seed: [dict.fromkeys("abc", bags_of(seed))]),
    ]:
        follows_one_process(rank, *case, device)


@tap.test("two ranks end with the weights and state of one process on the joined batches")
def _():
    on_ranks(2, every_kind_follows)


@tap.test("inside DistributedDataParallel, with prefetch, the model follows nn.Embedding's")
def _():
    def run(rank):
        group, weights = dist.group.WORLD, training.weights()
        ours = HostEmbedding.from_pretrained(
            weights, False, device="cpu", process_group=group, gpu_memory=1000
        )
        tap.equal(len(ours.table), COUNT // 2)
        models = []
        for embedding in ours, torch.nn.Embedding.from_pretrained(weights, False):
            torch.manual_seed(0)
            models.append(torch.nn.Sequential(embedding, torch.nn.Linear(DIM, 1)))
            parallel = torch.nn.parallel.DistributedDataParallel(models[-1])
            optimizers = [torch.optim.SGD(parallel.parameters(), lr=0.1)]
            optimizers += [HostOptimizer(ours, torch.optim.SGD, lr=0.1)] * (embedding is ours)
            for step in range(5):
                loss = parallel(some_ids(10 * step + rank)).square().mean()
                ours.prefetch(some_ids(10 * step + rank + 10))
                loss.backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
        torch.testing.assert_close(*(model.state_dict() for model in models))

    on_ranks(2, run)


@tap.test("a collection prefetches the rows of the table that is named")
def _():
    def run(_rank):
        tables = Collection(
            {"a": (100, 4), "b": (100, 4)},
            device="cpu",
            process_group=dist.group.WORLD,
            gpu_memory=4096,
        )
        features = {"b": torch.tensor([[1, 2]])}
        tables.prefetch(features)
        tables(features)
        stats = tables.stats()
        tap.equal((stats["gpu_hits"] > 0, stats["misses"]), (True, 0))

    on_ranks(2, run)


def adam(group, seed=5, dtype="float32"):
    embedding = HostEmbedding(
        COUNT + 1, DIM, seed=seed, device="cpu", dtype=dtype, process_group=group
    )
    return embedding, HostOptimizer(embedding, torch.optim.Adam, lr=0.05)


@tap.test("a checkpoint that n ranks saved loads on m, from a folder and from state dicts")
def _():
    def load_then_save(rank, stage):
        group = dist.group.WORLD
        pair, from_dicts = (adam(group, seed, "bfloat16") for seed in (stage, 99))
        if stage:
            pair[1].load(tap.path("stages"))
            states = torch.load(tap.path(f"stage-{stage - 1}.pt"))
            for part, state in zip(from_dicts, states, strict=True):
                part.load_state_dict(state)
            torch.testing.assert_close(pair[0].state_dict(), states[0], rtol=0, atol=0)
            loaded = pair[1].state_dict()["state"]
            torch.testing.assert_close(loaded, states[1]["state"], rtol=0, atol=0)
            agree(from_dicts, pair, 0)
        train(*pair, [stage], [rank])
        pair[1].save(tap.path("stages"))
        states = [part.state_dict() for part in pair]
        if rank == 0:
            torch.save(states, tap.path(f"stage-{stage}.pt"))

    for stage, ranks in enumerate([1, 2, 2, 3, 2, 4, 1]):
        on_ranks(ranks, load_then_save, stage)
        tap.equal(len(os.listdir(tap.path("stages"))), 1 + 3 * ranks)


@tap.test("a collection's state dict loads on three ranks")
def _():
    def run(_rank):
        shapes = {"a": (7, 2), "b": (1, 2), "c": (5, 2)}
        state = Collection(shapes, device="cpu", seed=1).state_dict()
        divided = Collection(shapes, device="cpu", process_group=dist.group.WORLD)
        divided.load_state_dict(state)
        torch.testing.assert_close(divided.state_dict(), state, rtol=0, atol=0)

    on_ranks(3, run)


@tap.test("a bad id or a failed save on one rank raises on both, and they go on together")
def _():
    def run(rank):
        pair, alone = adam(dist.group.WORLD), adam("local")
        with refused(IndexError, "rank 1" if rank == 0 else "row id -1"):
            pair[0]([1, -rank])
        pair[1].save(tap.path("failing"))
        files = sorted(os.listdir(tap.path("failing")))
        rows = pair[0](some_ids(0))
        if rank == 0:  # the other rank has no gradient
            rows.sum().backward()
        (alone[0](some_ids(0)).sum() / 2).backward()
        for each in pair, alone:
            each[1].step()
        agree(pair, alone, 1e-6)
        with tap.raises(stloader.Error, "No such file"):
            pair[1].save(tap.path("failing" if rank == 0 else "another host's"))
        if rank == 0:
            tap.equal(sorted(os.listdir(tap.path("failing"))), files)

    on_ranks(2, run)


@tap.test("a kill of either rank, at each step of a save, leaves a whole checkpoint")
def _():
    folder = tap.path("killed")

    def save_and_die(rank, victim, fatal_call):
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (the survivor's error is expected)
        pair, calls = adam(dist.group.WORLD), itertools.count()
        train(*pair, [0], [0])
        pair[1].save(folder)
        train(*pair, [1], [0])

        def after_each(function):
            def call(*args, **keywords):
                result = function(*args, **keywords)
                if rank == victim and next(calls) == fatal_call:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            return call

        steps = (stloader.Table, "save"), (dist, "all_gather_object"), (os, "fsync"), (os, "unlink")
        for owner, name in steps:
            mock.patch.object(owner, name, after_each(getattr(owner, name))).start()
        pair[1].save(folder)

    def check(_rank):
        loaded, expected = adam(None, seed=9), adam(None)
        loaded[1].load(folder)
        train(*expected, range(int(loaded[1].scalars["step"])), [0])
        agree(loaded, expected, 1e-5)
        tap.path(f"seen-{int(loaded[1].scalars['step'])}").touch()

    for victim in 0, 1:
        for fatal_call in itertools.count():
            statuses = run_ranks(2, save_and_die, victim, fatal_call)
            on_ranks(1, check)
            if statuses[victim] != -signal.SIGKILL:
                break
        tap.equal((statuses, fatal_call > 6, len(os.listdir(folder))), ([0, 0], True, 7))
    assert tap.path("seen-1").exists() and tap.path("seen-2").exists()


@tap.test("on a GPU, two gloo ranks and one NCCL rank follow one process")
def _():
    statuses = run_ranks(
        2, lambda rank: torch.cuda.is_available() and every_kind_follows(rank, "cuda")
    )
    support.need_gpu()  # only now, since a process that has used CUDA cannot fork one that does
    tap.equal(statuses, [0, 0])
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("nccl", f"file://{tap.path('nccl')}", world_size=1, rank=0)
    try:
        every_kind_follows(0, "cuda")
    finally:
        dist.destroy_process_group()


tap.done()
