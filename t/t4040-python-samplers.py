#!/usr/bin/env python3
"""Batches whose ids come from the caller: batch_sampler and stloader.prefetch."""

import collections.abc
import contextlib
import itertools
import threading

from lib import support, tap
from lib.support import loader_on, np, refused, same, stloader, test_on_devices

ROWS = support.numbered(1000)
rows = stloader.open(support.saved("rows.npy", ROWS))


@test_on_devices("ids of any count and type")
def _(device):
    many = np.random.default_rng(0).integers(1000, size=300_000)
    odd = np.uint8([9, 200]), np.arange(20)[::-3], np.array([1, 2], ">i8")
    sampler = [[3], [], (5, 5, 5), range(990, 1000), many, np.int32([7, 0]), *odd, []]
    for io in "auto", "pread":
        loader = loader_on(device, rows, batch_sampler=sampler, with_index=True, io=io)
        tap.equal((len(loader), loader.batch_size), (len(sampler), None))
        for _ in range(2):
            for (batch, ids), wanted in zip(loader, sampler, strict=True):
                same(ids, np.array(wanted, "i8"))
                same(batch, ROWS[np.array(wanted, "i8")])


@test_on_devices("PyTorch's samplers, and ids in tensors")
def _(device):
    torch = tap.need("torch")
    sampler = torch.utils.data.BatchSampler(range(10), 4, drop_last=False)
    tensors = [torch.arange(9, 30, dtype=t, device=device)[::3] for t in (torch.int32, torch.int64)]
    for batches in sampler, [*tensors, tensors[0][:0]]:
        for target in {device, "cpu"}:
            loader = stloader.Loader(rows, batch_sampler=batches, device=target)
            for batch, ids in zip(loader, batches, strict=True):
                same(batch, ROWS[[int(i) for i in ids]])


@tap.test("ids on the GPU are read after the kernels that write them")
def _():
    torch = support.need_gpu()

    def late_ids():
        for start in range(4):
            ids = torch.zeros(5, dtype=torch.int64, device="cuda")
            torch.cuda._sleep(20_000_000)
            yield ids.add_(start + 1)

    with torch.cuda.stream(torch.cuda.Stream()):
        for start, batch in enumerate(stloader.Loader(rows, batch_sampler=late_ids())):
            same(batch, ROWS[[start + 1] * 5])


@test_on_devices("a bad id is raised after the batches before it, and the loader survives")
def _(device):
    cases = [(IndexError, [4, n], n) for n in (-1, 1000, 2**63, 2**70)]
    cases += [(ValueError, ids, "ids") for ids in ([1.5], [[1]], [True], 3, "ab", [[1], [2, 3]])]
    if device == "cuda":
        torch = tap.need("torch")
        cases += [(IndexError, torch.tensor([n], device="cuda"), n) for n in (-1, 1000)]
    sampler = [[1], [2], None, [3]]
    loader = loader_on(device, rows, batch_sampler=sampler)
    for builtin, sampler[2], word in cases:
        batches = iter(loader)
        same(next(batches), ROWS[[1]])
        same(next(batches), ROWS[[2]])
        with refused(builtin, word):
            next(batches)
        tap.equal(list(batches), [])


@test_on_devices("the sampler's own exception reaches the loop, in its turn")
def _(device):
    def failing():
        yield from ([1], [2])
        raise KeyError("mine")

    got = []
    with tap.raises(KeyError, "mine"):
        got.extend(int(batch[0, 0]) for batch in loader_on(device, rows, batch_sampler=failing()))
    tap.equal(got, [8, 16])


@tap.test("an endless sampler is pulled a few items ahead, on the caller's thread")
def _():
    pulls, reused = [], np.zeros(2, "i8")

    def endless():
        for number in itertools.count():
            pulls.append(threading.current_thread())
            reused[:] = number
            yield reused

    loader = loader_on("cpu", rows, batch_sampler=endless(), prefetch=3)
    for number, batch in enumerate(itertools.islice(loader, 20)):
        same(batch, ROWS[[number, number]])
        assert number + 3 < len(pulls) <= number + 6
    tap.equal(set(pulls), {threading.current_thread()})
    with refused(TypeError, "len"):
        len(loader)


@test_on_devices("a break discards the ids that were waiting")
def _(device):
    loader = loader_on(device, rows, batch_sampler=[[n] for n in range(3)])
    for _ in range(20):
        same(next(iter(loader)), ROWS[[0]])
    tap.equal(len(list(loader)), 3)


@tap.test("a rank's own sampler is not shared out, gets set_epoch, and may repeat")
def _():
    class Sampler(list):
        def set_epoch(self, epoch):
            self[:] = [[epoch], [epoch + 1]]

    options = {"rank": 1, "world_size": 4, "shard_sampler": False, "repeat": True}
    loader = loader_on("cpu", rows[:, 0], batch_sampler=Sampler(), **options)
    with refused(ValueError, "repeat"):
        next(iter(loader))
    loader.set_epoch(2)
    tap.equal([batch.tolist() for batch in itertools.islice(loader, 3)], [[16], [24], [16]])


@test_on_devices("prefetch pairs each item with its rows")
def _(device):
    options = {"device": device, "framework": "numpy" if device == "cpu" else "torch"}
    items = [{"nodes": np.arange(n) * 7} for n in (3, 0, 100, 1)]
    pairs = stloader.prefetch({"x": rows}, iter(items), ids=lambda item: item["nodes"], **options)
    for (item, batch), wanted in zip(pairs, items, strict=True):
        assert item is wanted
        same(batch["x"], ROWS[item["nodes"]])
    pairs = stloader.prefetch(rows, [1, 0], ids=lambda item: [8 // item], **options)
    same(next(pairs)[1], ROWS[[8]])
    with tap.raises(ZeroDivisionError):
        next(pairs)
    with refused(ValueError, "ids"):
        stloader.prefetch(rows, items, ids="nodes")


@tap.test("a second loop over prefetch goes through the items again, without loading again")
def _():
    items = [[5, 1], [2], [999]]
    pairs = stloader.prefetch(rows, items, framework="numpy", io="resident")
    for _ in range(3):
        got = list(pairs)
        tap.equal([item for item, _ in got], items)
        same(np.concatenate([batch for _, batch in got]), ROWS[[5, 1, 2, 999]])
        tap.equal(next(pairs, "exhausted"), "exhausted")
    assert pairs.loader.stats()["bytes_read"] < 2 * ROWS.nbytes, pairs.loader.stats()


@tap.test("prefetch still acts as a generator")
def _():
    def make(kind=list):
        return stloader.prefetch(rows, kind([[0], [1], [2], [3]]), framework="numpy")

    pairs = make()
    assert isinstance(pairs, collections.abc.Generator) and iter(pairs) is pairs
    tap.equal((next(pairs)[0], pairs.send(None)[0]), ([0], [1]))
    tap.equal([item for item, _ in pairs], [[2], [3]])
    pairs = make(iter)
    tap.equal((len(list(pairs)), list(pairs)), (4, []))
    with contextlib.closing(make()) as pairs:
        _, held = next(pairs)
    tap.equal(list(pairs), [])
    same(held, ROWS[[0]])
    pairs = make()
    with tap.raises(KeyError, "mine"):
        pairs.throw(KeyError("mine"))
    tap.equal(list(pairs), [])


@test_on_devices("large batches, which a GPU sorts by address, keep their order under any view")
def _(device):
    rng = np.random.default_rng(0)
    data = rng.integers(-999, 999, (150_000, 4, 6), np.int16)
    a = stloader.open(
        [
            support.saved("little.npy", data[:70_000]),
            support.saved("big.npy", data[70_000:].astype(">i2")),
        ]
    )
    means = np.float32([1, 2, 3, 4])
    batches = [rng.integers(len(data), size=size) for size in (9000, 40_001, 20_000)]
    options = {"batch_sampler": batches, "gpu_memory": "2MiB", "io": "resident"}
    for view, expected in [
        (a[:, 1:, ::2], data[:, 1:, ::2]),
        (a.transpose(0, 2, 1).astype("int64"), data.transpose(0, 2, 1).astype("int64")),
        (a.normalize(means, 2, axis=1), (data - means[:, None]) / 2),
        (stloader.concatenate([a[1::2], a[:-1]]), np.concatenate([data[1::2], data[:-1]])),
    ]:
        with loader_on(device, view, **options) as loader:
            for ids, batch in zip(2 * batches, [*loader, *loader], strict=True):
                same(support.to_host(batch), expected[ids])
            assert device == "cpu" or "sorts large batches" in loader.explain()


tap.done()
