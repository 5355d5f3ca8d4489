#!/usr/bin/env python3
"""Fused optimizers, the cache, prefetch and stochastic rounding, against PyTorch's optimizers."""

import copy
import os

from lib import support, tap, training
from lib.support import np, refused, stloader
from lib.training import HostEmbedding, HostOptimizer, agree, everything, torch

RowWiseAdagrad = stloader.torch.RowWiseAdagrad
STEPS = int(os.environ.get("STL_TEST_STEPS", "200"))
ROWS = 300
SMALL_CACHE = 6000  # bytes: a few dozen rows, so that every step evicts
FUSED = [
    ("SGD", {"lr": 0.01}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.01, "momentum": 0.5, "nesterov": True}),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.5, "lr_decay": 0.01}),
    ("Adagrad", {"lr": 0.1, "weight_decay": 0.1, "eps": 0.01, "maximize": True}),
    ("Adam", {"lr": 0.02, "weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 0.01}),
    ("Adam", {"lr": 0.02, "amsgrad": True, "betas": (0.9, 0.9)}),
    ("AdamW", {"lr": 0.02, "weight_decay": 0.1}),
    ("SparseAdam", {"lr": 0.02, "eps": 0.01}),
    (RowWiseAdagrad, {"lr": 0.1, "initial_accumulator_value": 0.1, "lr_decay": 0.01}),
    (RowWiseAdagrad, {"lr": 0.1, "weight_decay": 0.1, "maximize": True}),
]


def skewed_ids(step, count=80, rows=ROWS):
    """A few ids come many times, and most come seldom."""
    draws = torch.rand(count, generator=torch.Generator().manual_seed(step))
    return (rows**draws).long() * 7 % rows


def start_weights(dim, dtype=torch.float32, rows=ROWS):
    return torch.randn(rows, dim, generator=torch.Generator().manual_seed(1)).to(dtype)


def hosted(device, name, arguments, dim=6, dtype=torch.float32, rows=ROWS, **options):
    weights = start_weights(dim, dtype, rows)
    embedding = HostEmbedding.from_pretrained(weights, False, device=device, **options)
    return embedding, HostOptimizer(embedding, training.kind_of(name), **arguments)


def backward(rows):
    targets = torch.arange(rows.numel(), device=rows.device).view(rows.shape).cos()
    ((rows - targets).square() + 1).log().sum().backward()


def train(pair, device, steps, prefetch=False, ids_of=skewed_ids):
    embedding, optimizer = pair
    for step in steps:
        rows = embedding(ids_of(step).to(device))
        if prefetch:
            embedding.prefetch(ids_of(step + 1).to(device))
        backward(rows)
        optimizer.step()


def lazy_reference(device, name, arguments, steps):
    """PyTorch's class on an nn.Embedding, with the rows that a step does not touch put back."""
    embedding = torch.nn.Embedding.from_pretrained(
        start_weights(6).to(device), False, sparse=name == "SparseAdam"
    )
    optimizer = training.kind_of(name)(embedding.parameters(), **arguments)
    for step in range(steps):
        ids = skewed_ids(step).to(device)
        untouched = torch.ones(ROWS, dtype=torch.bool, device=device).index_fill_(0, ids, False)
        state = optimizer.state[embedding.weight]
        before = {key: v.clone() for key, v in state.items() if getattr(v, "ndim", 0)}
        weights = embedding.weight.detach().clone()
        optimizer.zero_grad()
        backward(embedding(ids))
        optimizer.step()
        embedding.weight.data[untouched] = weights[untouched]
        for key, value in state.items():
            if getattr(value, "ndim", 0):
                initial = torch.full_like(value, arguments.get("initial_accumulator_value", 0))
                value[untouched] = before.get(key, initial)[untouched]
    return embedding, optimizer


for optimizer in FUSED:
    label = f"{getattr(optimizer[0], '__name__', optimizer[0])} {optimizer[1]}"

    @support.test_on_devices(f"{label} follows PyTorch; the cache and prefetch change no bit")
    def _(device, optimizer=optimizer):
        bare = hosted(device, *optimizer)
        assert bare[1].fused
        train(bare, device, range(STEPS))
        agree(bare, lazy_reference(device, *optimizer, STEPS), 3e-4)
        for gpu_memory, prefetch in (SMALL_CACHE, False), (SMALL_CACHE, True), (0, True):
            pair = hosted(device, *optimizer, gpu_memory=gpu_memory)
            train(pair, device, range(STEPS), prefetch)
            if gpu_memory:
                stats = pair[0].stats()
                assert 0.7 * gpu_memory < stats["gpu_memory_used"] <= gpu_memory, stats
                assert stats["gpu_hits"] > STEPS and stats["misses"], stats
            agree(pair, bare, 0, (gpu_memory, prefetch))


@tap.test("RowWiseAdagrad keeps the sum of each row's mean square, for dense and sparse gradients")
def _():
    for convert in torch.Tensor.clone, lambda dense: dense.to_sparse(1):
        weights = torch.nn.Parameter(torch.zeros(3, 2))
        optimizer = RowWiseAdagrad([weights], lr=5, eps=0, initial_accumulator_value=11)
        weights.grad = convert(torch.tensor([[1.0, 3], [0, 0], [-7, 1]]))
        optimizer.step()
        tap.equal(optimizer.state[weights]["sum"].tolist(), [16, 11, 36])
        torch.testing.assert_close(
            weights.data, torch.tensor([[-5 / 4, -15 / 4], [0, 0], [35 / 6, -5 / 6]])
        )
    with refused(ValueError, "lr"):
        RowWiseAdagrad([weights], lr=-1)


@support.test_on_devices("large steps, of any width and dtype, sum every id's gradients")
def _(device):
    count = 100_000 if device == "cuda" else 5000
    for dim, dtype, options in [
        (128, torch.float32, {}),
        (128, torch.float32, {"gpu_memory": "1MB"}),
        (1, torch.float64, {"gpu_memory": "10kB"}),
        (7, torch.bfloat16, {"gpu_memory": "10kB"}),
        (200, torch.float16, {"location": "device"} if device == "cuda" else {}),
        (16, torch.bfloat16, {"output_dtype": "float32"}),
    ]:
        embedding, optimizer = hosted(device, "SGD", {"lr": 2**-6}, dim, dtype, 20_000, **options)
        expected = start_weights(dim, dtype, 20_000).to(device)
        for step in range(3):
            ids = skewed_ids(step, count, 20_000).to(device)
            given = torch.randint(-2, 3, (count, dim), device=device)  # whose sums are exact
            rows = embedding(ids)
            assert torch.equal(rows, expected[ids].to(rows.dtype)), (dim, step)
            rows.backward(given.to(rows.dtype))
            optimizer.step()
            sums = given.new_zeros(20_000, dim).index_add_(0, ids, given)
            expected = (expected.double() - sums / 64).to(dtype)
            got = embedding.table.gather(range(20_000))
            torch.testing.assert_close(got, expected, atol=0, rtol=torch.finfo(dtype).eps)
            expected = got


@support.test_on_devices("the general way gives the same bits with a cache and prefetch")
def _(device):
    bare, cached = (hosted(device, "RMSprop", {}, gpu_memory=size) for size in (0, SMALL_CACHE))
    train(bare, device, range(20))
    train(cached, device, range(20), prefetch=True)
    assert not bare[1].fused and cached[0].stats()["gpu_memory_used"] <= SMALL_CACHE
    agree(cached, bare, 0)


@support.test_on_devices("checkpoints move between the fused and the general way")
def _(device):
    for name, arguments in FUSED[1::2]:
        whole = hosted(device, name, arguments)
        train(whole, device, range(9))
        earlier = None
        for lap, fused in enumerate([True, False, True]):
            pair = hosted(device, name, {**arguments, "fused": fused}, gpu_memory=SMALL_CACHE)
            tap.equal(pair[1].fused, fused)
            if lap == 1:
                earlier[1].save(tap.path("moved"))
                pair[1].load(tap.path("moved"))
            elif lap == 2:
                for part, source in zip(pair, earlier, strict=True):
                    part.load_state_dict(source.state_dict())
            train(pair, device, range(3 * lap, 3 * lap + 3))
            earlier = pair
        agree(earlier, whole, 2e-5, name)


@support.test_on_devices("every way of reading a table sees its cached rows")
def _(device):
    def saved(table):
        table.save(tap.path("cached.npy"))
        return np.load(tap.path("cached.npy"))

    bare, cached = (hosted(device, "Adagrad", {}, gpu_memory=size) for size in (0, "1MB"))
    for step, read in enumerate(
        [
            saved,
            lambda table: table.gather(range(ROWS)),
            lambda table: table.numpy().copy(),
            lambda table: table.copy_to(np.empty((ROWS, 6), "float32")),
            lambda table: table.copy_to(torch.empty(ROWS, 6, device=device).double()).float(),
            lambda table: copy.deepcopy(table).numpy(),
            lambda table: setattr(table, "gpu_memory", 5000) or table.gather(range(ROWS)),
        ]
    ):
        for pair in bare, cached:
            train(pair, device, [step])
        support.same(read(cached[0].table), bare[0].table.numpy())
        support.same(read(cached[1].tables["sum"]), bare[1].tables["sum"].numpy())
    view = cached[0].table.numpy()[1:]
    for pair in bare, cached:
        train(pair, device, [9])
    cached[0].table.synchronize()
    support.same(view, bare[0].table.numpy()[1:])


@support.test_on_devices("every way of writing a table replaces its cached rows")
def _(device):
    table = stloader.Table((ROWS, 3), "int16", device=device, gpu_memory="1MB")
    ones = np.ones((ROWS, 3), "int16")
    for value, write in enumerate(
        [
            lambda: table.scatter(range(ROWS), ones),
            lambda: table.scatter_add(range(ROWS), ones),
            lambda: table.copy_from(3 * ones),
            lambda: table.copy_from(torch.full((ROWS, 3), 4, dtype=torch.int16)),
            lambda: table.copy_from(torch.full((ROWS, 3), 5.0, device=device)),
            lambda: table.numpy().fill(6),
        ],
        start=1,
    ):
        table.prefetch(range(ROWS))
        write()
        support.same(table.gather(range(ROWS)), value * ones)


@support.test_on_devices("the cache keeps the hot rows, and follows them when they change")
def _(device):
    table = stloader.Table((100_000, 4), device=device, gpu_memory=2000 * (16 + 17))
    for first in 0, 50_000:
        hot = torch.arange(first, first + 40_000, 64)
        for step in range(400):
            cold = torch.randint(100_000, (150,), generator=torch.Generator().manual_seed(step))
            table.gather(torch.cat([hot[step % 10 :: 10], cold]))
        table.synchronize()
        before = table.stats()
        table.gather(hot)
        hits = table.stats()["gpu_hits"] - before["gpu_hits"]
        tap.equal(hits + table.stats()["misses"] - before["misses"], len(hot))
        tap.note(f"{hits} of {len(hot)} hot rows were cached")
        assert hits > 0.6 * len(hot)


@support.test_on_devices("stochastic rounding keeps small updates, on average, and resumes exactly")
def _(device):
    def made(dtype, **options):
        weights = torch.tensor([[1.5], [-1.5]], dtype=dtype).repeat(1, 2000)
        fused = options.pop("fused", True)
        embedding = HostEmbedding.from_pretrained(weights, False, device=device, **options)
        return embedding, HostOptimizer(embedding, torch.optim.SGD, lr=1e-4, fused=fused)

    def moved(pair, steps):
        for _ in range(steps):
            pair[0]([0, 1]).sum().backward()
            pair[1].step()
        return everything(pair)["weight"].double().mean(1) - torch.tensor([1.5, -1.5])

    for dtype in torch.bfloat16, torch.float16:
        tap.equal(moved(made(dtype), 50).tolist(), [0, 0])
        for fused in True, False:
            pair = made(dtype, stochastic_rounding=True, fused=fused)
            # The standard error is at most 0.00014.
            assert (moved(pair, 50) + 0.005).abs().max() < 0.0007
            resumed = made(dtype, stochastic_rounding=True, fused=fused, gpu_memory="1MB")
            pair[1].save(tap.path("rounded"))
            resumed[1].load(tap.path("rounded"))
            assert torch.equal(moved(pair, 5), moved(resumed, 5))
            agree(resumed, pair, 0)
    with refused(ValueError, "stochastic_rounding", "float32"):
        HostEmbedding(4, 4, stochastic_rounding=True)


@support.test_on_devices("one optimizer trains all the embeddings in a module, and resumes")
def _(device):
    def made(seed):
        own = [HostEmbedding(ROWS, dim, seed=seed + dim, device=device) for dim in (4, 6)]
        return torch.nn.ModuleList(
            [own[0], torch.nn.Linear(1, 1), torch.nn.Sequential(own[1])]
        ), own

    (model, together), (_, apart), (other, resumed) = made(0), made(0), made(1)
    optimizer = HostOptimizer(model, torch.optim.Adam, lr=0.1)
    singles = [HostOptimizer(each, torch.optim.Adam, lr=0.1) for each in apart]
    for step in range(5):
        for embedding in together[: 1 + step % 2] + apart[: 1 + step % 2]:
            backward(embedding(skewed_ids(step)))
        for each in optimizer, *singles:
            each.step()
    optimizer.save(tap.path("several"))
    loaded, from_dict = (HostOptimizer(each, torch.optim.Adam) for each in (resumed, other))
    loaded.load(tap.path("several"))
    from_dict.load_state_dict(optimizer.state_dict())
    expected = {n: single.state_dict()["state"][0] for n, single in enumerate(singles)}
    for each in loaded, from_dict:
        torch.testing.assert_close(each.state_dict()["state"], expected, rtol=0, atol=0)
    for ours, theirs in zip(resumed, apart, strict=True):
        support.same(ours.table.numpy(), theirs.table.numpy())
    tap.equal(sorted(loaded.tables), ["1.exp_avg", "1.exp_avg_sq", "exp_avg", "exp_avg_sq"])
    with refused(ValueError, "one embedding"):
        singles[0].load(tap.path("several"))


@tap.test("a bad id on the GPU cancels its step, and a later call raises")
def _():
    support.need_gpu()
    pair = embedding, optimizer = hosted("cuda", "Adagrad", {}, gpu_memory=SMALL_CACHE)
    train(pair, "cuda", range(3))
    before, ids = everything(pair), torch.tensor([1, ROWS], device="cuda")
    torch.cuda._sleep(500_000_000)
    rows = embedding(ids)
    rows.backward(torch.ones_like(rows))
    with refused(IndexError, f"row id {ROWS}"):
        optimizer.step()
        embedding.table.synchronize()
    assert not rows.any()
    after = everything(pair)
    assert all(torch.equal(after[name], before[name]) for name in ("weight", "sum"))


@tap.test("no fused step waits for the GPU")
def _():
    support.need_gpu()
    ids, offsets = skewed_ids(0, 200_000).cuda(), torch.arange(0, 200_000, 5, device="cuda")
    plain, _ = hosted("cuda", "SGD", {})
    bag = stloader.torch.HostEmbeddingBag(ROWS, 8, gpu_memory=SMALL_CACHE)
    optimizer = HostOptimizer([plain, bag], torch.optim.Adam)
    for is_warm in False, False, True:  # the first steps make the state and take memory
        torch.cuda._sleep(1_000_000_000 if is_warm else 1)
        (asleep := torch.cuda.Event()).record()
        loss = plain(ids).sum() + bag(ids, offsets).sum()
        plain.prefetch(ids)
        loss.backward()
        optimizer.step()
    assert not asleep.query()


tap.done()
