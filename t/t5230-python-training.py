#!/usr/bin/env python3
"""HostEmbedding and HostOptimizer against nn.Embedding and PyTorch's own optimizers."""

import copy
import weakref

from lib import support, tap, training
from lib.support import refused
from lib.training import (
    COUNT,
    DIM,
    HostEmbedding,
    HostOptimizer,
    agree,
    all_ids,
    hosted,
    loss_of,
    plain,
    some_ids,
    torch,
    train,
)

ROUNDING = 2e-5


def compare(device, name, arguments, ids_of, sparse=False, **options):
    ours = hosted(device, name, arguments, **options)
    options.pop("location", None)
    theirs = plain(device, name, arguments, sparse=sparse, **options)
    for pair in ours, theirs:
        train(pair, device, range(8), ids_of)
    assert not torch.equal(theirs[0].weight.cpu(), training.weights(theirs[0].weight.dtype))
    agree(ours, theirs, 1e-10 if "dtype" in options else ROUNDING, (name, arguments))


for optimizer in training.OPTIMIZERS:

    @support.test_on_devices(f"with all rows touched, {optimizer} matches")
    def _(device, optimizer=optimizer):
        compare(device, *optimizer, all_ids)


@support.test_on_devices("with a GradScaler, steps match and an overflow is skipped")
def _(device):
    embedding, optimizer = ours = hosted(device, "SGD", {"lr": 0.1})
    scaler = torch.amp.GradScaler(device, init_scale=1024)
    for step, factor in (0, 1), (0, float("inf")), (1, 1):
        scaler.scale(factor * loss_of(embedding, some_ids(step).to(device))).backward()
        _, sums = embedding.gradient()
        scale = scaler.get_scale()
        finite = sums.div_(scale).isfinite().all()
        if finite:
            optimizer.step()
        optimizer.zero_grad()
        scaler.update(scale if finite else scale / 2)
    theirs = plain(device, "SGD", {"lr": 0.1})
    train(theirs, device, range(2), some_ids)
    agree(ours, theirs, ROUNDING)
    tap.equal(scaler.get_scale(), 512)


@support.test_on_devices("with sparse, repeated ids, SGD, Adagrad and SparseAdam match")
def _(device):
    for name, arguments in [
        ("SGD", {"lr": 0.1}),
        ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.3}),
        ("SparseAdam", {"lr": 0.05}),
    ]:
        compare(device, name, arguments, some_ids, sparse=True)
        compare(device, name, arguments, some_ids, sparse=True, dtype=torch.float64)
        compare(
            device,
            name,
            arguments,
            lambda s: some_ids(s).view(5, 5).T.int(),
            padding_idx=3,
            sparse=True,
        )
        if device == "cuda":
            compare(device, name, arguments, some_ids, sparse=True, location="device")


class Anchored(torch.optim.Optimizer):
    """Its state starts as a copy of the weights."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        (parameter,) = self.param_groups[0]["params"]
        position = self.state[parameter].setdefault("position", parameter.clone())
        parameter.copy_(position.sub_(parameter.grad, alpha=0.1))


@support.test_on_devices("a row first touched late starts from the optimizer's initial state")
def _(device):
    def halves(step):
        return torch.arange(COUNT if step else COUNT // 2)

    for name, arguments in [
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
        ("Rprop", {"lr": 0.03}),
        ("Adam", {"lr": 0.05}),
        (Anchored, {}),
    ]:
        compare(device, name, arguments, halves)


@support.test_on_devices("rows that a step does not touch keep their weights and their state")
def _(device):
    pair = hosted(device, "AdamW", {"lr": 0.1, "weight_decay": 0.5})
    train(pair, device, range(2), all_ids)
    before = training.everything(pair)
    train(pair, device, range(2), lambda _: torch.arange(5))
    after = training.everything(pair)
    tap.equal(float(after.pop("step")), 4)
    for name, rows in after.items():
        tap.equal(
            (name, (rows != before[name]).any(1).nonzero().flatten().tolist()),
            (name, [0, 1, 2, 3, 4]),
        )


@support.test_on_devices("several forward and backward calls are summed; zero_grad discards")
def _(device):
    pairs = hosted(device, "Adagrad", {"lr": 0.1}), plain(device, "Adagrad", {"lr": 0.1})
    for embedding, optimizer in pairs:
        ids = torch.empty(25, dtype=torch.int64, device=device)
        for step in range(3):
            loss_of(embedding, some_ids(99).to(device)).backward()
            optimizer.zero_grad()
            embedding(some_ids(98).to(device))
            for part in range(3):
                ids.copy_(some_ids(3 * step + part))
                (loss_of(embedding, ids) + loss_of(embedding, ids[:7] + 1)).backward()
            optimizer.step()
    agree(*pairs, ROUNDING)


@support.test_on_devices("gradients are summed the same way each time, and may be clipped")
def _(device):
    embedding = HostEmbedding(COUNT, 64, init="zeros", device=device)
    ids, given = some_ids(0, 50_000).to(device), torch.randn(50_000, 64, device=device)
    sums = []
    for _ in range(4):
        embedding.zero_grad()
        embedding(ids).backward(given)
        sums.append(embedding.gradient()[1])
    assert all(torch.equal(sums[0], other) for other in sums)
    exact = torch.zeros(COUNT - 4, 64).double().index_add_(0, ids.cpu(), given.cpu().double())
    torch.testing.assert_close(sums[0].cpu().double(), exact, rtol=0, atol=2e-3)
    sums[-1].clamp_(-1, 1)
    HostOptimizer(embedding, torch.optim.SGD, lr=1).step()
    torch.testing.assert_close(embedding.table.gather(range(COUNT - 4)), -sums[0].clamp(-1, 1))


@support.test_on_devices("schedulers work, on the rate and on the momentum")
def _(device):
    schedulers = torch.optim.lr_scheduler
    for name, schedule in [
        ("SGD", lambda optimizer: schedulers.OneCycleLR(optimizer, 0.2, total_steps=9)),
        ("Adam", lambda optimizer: schedulers.OneCycleLR(optimizer, 0.2, total_steps=9)),
        ("Rprop", lambda optimizer: schedulers.LinearLR(optimizer, 0.1)),
        ("Adagrad", lambda optimizer: schedulers.StepLR(optimizer, 2, 0.5)),
    ]:
        pairs = hosted(device, name, {"lr": 0.1}), plain(device, name, {"lr": 0.1})
        for pair in pairs:
            train(pair, device, range(8), all_ids, schedule(pair[1]))
        agree(*pairs, ROUNDING, name)


@support.test_on_devices("steps with no gradient, no ids or only padding change no row")
def _(device):
    for name in "Adam", "SparseAdam":
        pair = embedding, optimizer = hosted(device, name, {}, padding_idx=-1)
        tap.equal(optimizer.step(lambda: 7), 7)
        train(pair, device, range(3), lambda count: torch.full((count,), COUNT - 1))
        assert torch.equal(embedding.state_dict()["weight"], training.weights())


@support.test_on_devices("a bad id raises by the step, changes nothing, and training goes on")
def _(device):
    # A fused step does not wait for the GPU, so there the error may come later.
    pairs = [hosted(device, "Adam", {"fused": device == "cpu"}) for _ in range(2)]
    for step in range(3):
        with refused(IndexError, f"row id {COUNT}"):
            train(pairs[0], device, [0], lambda _: torch.tensor([1, COUNT]))
        for pair in pairs:
            train(pair, device, [step], some_ids)
    agree(*pairs, 0)


@support.test_on_devices("eval, no_grad and frozen lookups keep nothing")
def _(device):
    embedding = HostEmbedding(COUNT, DIM, device=device)

    def is_kept():
        ids = some_ids(0).to(device)
        rows, alive = embedding(ids), weakref.ref(ids)
        del ids
        return rows.requires_grad or alive() is not None or embedding.gradient() is not None

    assert is_kept()
    with torch.no_grad():
        assert not is_kept()
    with torch.inference_mode():
        assert not is_kept()
    embedding.eval()
    with support.warned("eval()"):
        assert not is_kept()
    torch.nn.Sequential(embedding).train().requires_grad_(False)
    assert not is_kept()
    assert not HostEmbedding.from_pretrained(training.weights())([1]).requires_grad


@support.test_on_devices("the default values are nn.Embedding's, and follow manual_seed")
def _(device):
    torch.manual_seed(3)
    first, second = (HostEmbedding(1000, 100, 2, device=device).table.numpy() for _ in range(2))
    torch.manual_seed(3)
    support.same(HostEmbedding(1000, 100, 2, device=device).table.numpy(), first)
    assert abs(first.mean()) < 0.02 and abs(first.std() - 1) < 0.02
    assert not first[2].any() and (first != second).mean() > 0.99


@support.test_on_devices("the output's dtype and device follow the options and to()")
def _(device):
    embedding, optimizer = hosted(device, "SGD", {"lr": 1e-4}, output_dtype="bfloat16")
    rows = embedding([1, 1])
    assert torch.equal(rows.cpu(), training.weights()[[1, 1]].bfloat16())
    rows.sum().backward()
    optimizer.step()
    moved = copy.deepcopy(embedding).to("cpu", torch.float64)
    embedding.table.close()
    rows = moved(torch.tensor(1, device=device))
    torch.testing.assert_close(rows, training.weights()[1].double() - 2e-4, rtol=0, atol=1e-6)
    rows.sum().backward()
    tap.equal((moved.table.dtype, moved.gradient()[1].tolist()), ("float32", [[1] * DIM]))

    pair = embedding, optimizer = hosted(device, "Adam", {"lr": 0.1}, dtype=torch.float16)
    reference = plain(device, "Adam", {"lr": 0.1})
    reference[0].load_state_dict(embedding.state_dict())
    for each in pair, reference:
        train(each, device, [0], all_ids)
    tap.equal((embedding.table.dtype, optimizer.tables["exp_avg"].dtype), ("float16", "float32"))
    torch.testing.assert_close(embedding.state_dict()["weight"], reference[0].weight.cpu().half())


@tap.test("optimizers that are not element-wise, and other misuse, are refused")
def _():
    class Normalised(torch.optim.SGD):
        def step(self):
            gradient = self.param_groups[0]["params"][0].grad
            gradient /= gradient.norm()
            super().step()

    embedding = HostEmbedding(COUNT, DIM)
    named = [getattr(torch.optim, name, None) for name in ("LBFGS", "Adafactor", "Muon")]
    for kind in *filter(None, named), Normalised:
        with refused(ValueError, kind.__name__, "element-wise"):
            HostOptimizer(embedding, kind)
    with refused(TypeError, "HostEmbedding"):
        HostOptimizer(embedding.parameters(), torch.optim.SGD)
    with refused(TypeError, "class"):
        HostOptimizer(embedding, torch.optim.SGD(embedding.parameters()))
    with refused(ValueError, "one embedding"):
        HostOptimizer(embedding, torch.optim.SGD).add_param_group({"params": [torch.zeros(1)]})
    with refused(ValueError, "padding_idx"):
        HostEmbedding(COUNT, DIM, COUNT)
    with refused(ValueError, "float"):
        HostEmbedding.from_pretrained([[1]])
    with refused(ValueError, "2-D"):
        HostEmbedding.from_pretrained([1.0])


@tap.test("a step waits for a backward pass on another stream")
def _():
    support.need_gpu()
    pairs = hosted("cuda", "Adagrad", {"lr": 0.1}), plain("cuda", "Adagrad", {"lr": 0.1})
    train(pairs[1], "cuda", range(3), some_ids)
    (embedding, optimizer), side = pairs[0], torch.cuda.Stream()
    for step in range(3):
        with torch.cuda.stream(side):
            loss = loss_of(embedding, some_ids(step).cuda())
            torch.cuda._sleep(50_000_000)
            loss.backward()
        optimizer.step()
    agree(*pairs, ROUNDING)


@tap.test("GPU memory does not grow with the table")
def _():
    support.need_gpu()

    def used(count):
        """PyTorch's peak, and whatever else the GPU has lost."""
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_allocated()
        others = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        embedding = HostEmbedding(count, 128, init="zeros")
        pair = embedding, HostOptimizer(embedding, torch.optim.Adam)
        train(pair, "cuda", range(3), lambda _: torch.arange(4096) * (count // 4096))
        torch.cuda.synchronize()
        others -= torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        return torch.cuda.max_memory_allocated() - start, others

    used(8192)
    small, large = used(8192), used(2**19)  # three tables of 256 MiB
    # Other processes may take GPU memory at the same moment, but not every time.
    for _ in range(4):
        if large[1] > 64 << 20:
            large = used(2**19)
    tap.note(f"bytes of PyTorch and of the rest: {small} for 4 MiB tables, {large} for 256 MiB")
    assert large[0] <= small[0] + (1 << 20) and large[1] <= 64 << 20


tap.done()
