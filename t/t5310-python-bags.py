#!/usr/bin/env python3
"""HostEmbeddingBag and its collection, against nn.EmbeddingBag."""

import copy
import itertools

from lib import support, tap, training
from lib.support import refused, stloader
from lib.training import COUNT, HostOptimizer, agree, some_ids, torch

Bag, Collection = stloader.torch.HostEmbeddingBag, stloader.torch.HostEmbeddingBagCollection
SHAPES = {f"t{n}": (5 + n, 4 if n % 8 else 3) for n in range(26)}


def bags(step, device, rows=COUNT, count=60):
    """Ids and offsets, with empty bags first and last."""
    cuts = some_ids(step + 1000, 8).sort().values
    offsets = torch.cat([torch.tensor([0, 0]), cuts, torch.tensor([count])])
    return (some_ids(step, count) % rows).to(device), offsets.to(device)


def loss_of(rows):
    return (
        (rows - torch.arange(rows.numel(), device=rows.device).view(rows.shape).cos())
        .square()
        .sum()
    )


def pairs_of(device, fused=True, gpu_memory=0, dtype=torch.float32, **options):
    weights = training.weights(dtype)
    ours = Bag.from_pretrained(weights, False, device=device, gpu_memory=gpu_memory, **options)
    theirs = torch.nn.EmbeddingBag.from_pretrained(weights.to(device), False, **options)
    settings = {"lr": 0.1, "initial_accumulator_value": 0.1}
    return (
        (ours, HostOptimizer(ours, torch.optim.Adagrad, fused=fused, **settings)),
        (theirs, torch.optim.Adagrad(theirs.parameters(), **settings)),
    )


def train_alike(pairs, inputs_of, tolerance=2e-5):
    """Two passes a step. Compares each result, each per-sample weight's gradient, and the end."""
    for step in range(0, 10, 2):
        seen = []
        for bag, optimizer in pairs:
            optimizer.zero_grad()
            seen.append([])
            for inputs in inputs_of(step), inputs_of(step + 1):
                rows = bag(*inputs)
                loss_of(rows).backward()
                seen[-1] += [rows, *(each.grad for each in inputs if each.requires_grad)]
            optimizer.step()
        torch.testing.assert_close(*seen, rtol=tolerance, atol=tolerance)
    agree(*pairs, tolerance)


@support.test_on_devices("sums and means train as nn.EmbeddingBag's do")
def _(device):
    ways = {}, {"fused": False}, {"gpu_memory": 1500}
    for mode, padding_idx, way in itertools.product(["sum", "mean"], [None, 3], ways):
        pairs = pairs_of(device, mode=mode, padding_idx=padding_idx, **way)
        train_alike(pairs, lambda step: bags(step, device))


@support.test_on_devices("2-D ids, int32, a last offset and float64 work")
def _(device):
    train_alike(pairs_of(device), lambda step: [bags(step, device)[0].view(6, 10).T])
    train_alike(pairs_of(device), lambda step: [each.int() for each in bags(step, device)])
    train_alike(pairs_of(device, include_last_offset=True), lambda step: bags(step, device))
    train_alike(pairs_of(device, dtype=torch.float64), lambda step: bags(step, device), 1e-11)


@support.test_on_devices("per-sample weights scale the rows, and get their own gradients")
def _(device):
    def inputs_of(step):
        return *bags(step, device), (some_ids(step + 7, 60).to(device) / 20 - 1).requires_grad_()

    for options in {}, {"fused": False}, {"padding_idx": 3, "gpu_memory": 1500}:
        train_alike(pairs_of(device, mode="sum", **options), inputs_of, 1e-4)
    (frozen, _), (theirs, _) = pairs_of(device, mode="sum")
    ours, expected = inputs_of(0), inputs_of(0)
    loss_of(frozen.requires_grad_(False)(*ours)).backward()
    loss_of(theirs(*expected)).backward()
    torch.testing.assert_close(ours[2].grad, expected[2].grad)
    assert frozen.gradient() is None


@support.test_on_devices("a Ragged, lists and the host's tensors are taken, and may be refilled")
def _(device):
    pairs = (ours, optimizer), (theirs, _) = pairs_of(device)
    ids, offsets = bags(0, device)
    expected = theirs(ids, offsets)
    torch.testing.assert_close(ours(stloader.Ragged(ids, offsets.int(), 60)), expected[:-1])
    torch.testing.assert_close(ours(ids.tolist(), offsets.tolist()), expected)
    tap.equal(ours(ids[:0], offsets[:0]).shape, (0, training.DIM))
    assert not ours(ids[:0], offsets[:2]).any()
    refilled = ids.cpu().clone(), offsets.cpu().clone()
    loss = loss_of(ours.eval()(*refilled))
    for each in refilled:
        each.zero_()
    (loss + loss_of(expected)).backward()
    optimizer.step()
    pairs[1][1].step()
    agree(*pairs, 2e-5)


def collection_and_reference(device, **options):
    ours = Collection(SHAPES, "sum", device=device, **options)
    theirs = {name: torch.nn.EmbeddingBag(*shape, mode="sum") for name, shape in SHAPES.items()}
    theirs = torch.nn.ModuleDict(theirs).to(device)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def features_of(step, device):
    """Every step leaves one table out, and has another number of ids for each."""
    names = [name for name in reversed(SHAPES) if name != f"t{step}"]
    return {n: bags(step + i, device, SHAPES[n][0], 40 + i) for i, n in enumerate(names)}


@support.test_on_devices("a collection of 26 tables trains as 26 nn.EmbeddingBags do")
def _(device):
    for fused, gpu_memory in (True, 0), (True, 8000), (False, 0):
        ours, theirs = collection_and_reference(device, gpu_memory=gpu_memory)
        settings = {"lr": 0.1, "initial_accumulator_value": 0.1}
        optimizer = HostOptimizer(ours, torch.optim.Adagrad, fused=fused, **settings)
        reference = torch.optim.Adagrad(theirs.parameters(), **settings)
        for step in range(4):
            features = features_of(step, device)
            got, expected = ours(features), {n: theirs[n](*f) for n, f in features.items()}
            ours.prefetch(features_of(step + 1, device))
            tap.equal(list(got), list(features))
            torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
            reference.zero_grad()
            for results, each in (got, optimizer), (expected, reference):
                sum(loss_of(rows) for name, rows in results.items() if name != "t9").backward()
                each.step()
        torch.testing.assert_close(
            ours.state_dict(), theirs.cpu().state_dict(), rtol=1e-4, atol=1e-4
        )
        assert gpu_memory == 0 or 0 < ours.stats()["gpu_memory_used"] <= gpu_memory


@tap.test("a collection's state dict is checked, and is found by torch.distributed.checkpoint")
def _():
    ours, theirs = collection_and_reference("cpu")
    state = theirs.state_dict()
    states = tap.need("torch.distributed.checkpoint.state_dict")
    found = states.get_model_state_dict(torch.nn.Sequential(copy.deepcopy(ours)))
    torch.testing.assert_close(found, {f"0.{key}": value for key, value in state.items()})
    for wrong, word in ({"t1.weight": state["t2.weight"]}, "(7, 4)"), ({"x": 1}, "Unexpected"):
        with tap.raises(RuntimeError, word):
            ours.load_state_dict(state | wrong)
    with tap.raises(RuntimeError, "Missing", "t25.weight"):
        ours.load_state_dict({})
    torch.testing.assert_close(ours.state_dict(), state)


@support.test_on_devices("bad ids and offsets raise, and change no row of any table")
def _(device):
    ours, theirs = collection_and_reference(device, gpu_memory=8000)
    for fused, (ids, offsets, kind, words) in itertools.product(
        [True, False],
        [
            ([1, 6], [0], IndexError, "6"),  # which would be the next table's first row
            ([1, -1], [0], IndexError, "-1"),
            ([1, 2], [1], ValueError, "offset 1, at index 0"),
            ([1, 2], [0, 2, 1], ValueError, "offset 1, at index 2"),
            ([1, 2], [0, 3], ValueError, "offset 3, at index 1"),
            ([1, 2], [0, -1, 2], ValueError, "offset -1, at index 1"),
        ],
    ):
        optimizer = HostOptimizer(ours, torch.optim.SGD, lr=1, fused=fused)
        feature = [torch.tensor(each, device=device) for each in (ids, offsets)]
        with refused(kind, words):
            ours({"t1": feature, "t2": bags(0, device, 7)})["t1"].sum().backward()
            optimizer.step()
            ours.by_dim["4"].table.synchronize()
        torch.testing.assert_close(ours.state_dict(), theirs.cpu().state_dict(), rtol=0, atol=0)


@tap.test("other misuse is refused")
def _():
    bag, ids = Bag(4, 2, device="cpu", include_last_offset=True), torch.tensor([1, 2])
    for kind, words, call in [
        (ValueError, "'max'", lambda: Bag(4, 2, "max")),
        (ValueError, "1-D ids with no offsets", lambda: bag(ids)),
        (ValueError, "2-D ids with 1-D offsets", lambda: bag(ids[None], [0])),
        (ValueError, "too few", lambda: bag(ids, [0])),
        (ValueError, "offset 1, at index 1", lambda: bag(ids, [0, 1])),
        (TypeError, "offsets must be integers", lambda: bag(ids, torch.zeros(2))),
        (ValueError, 'mode="sum"', lambda: bag(ids, [0, 2], torch.ones(2))),
        (ValueError, "shape (3,)", lambda: Bag(4, 2, "sum")(ids, [0], torch.ones(3))),
        (ValueError, "'b'", lambda: Collection({"a": (4, 2)})({"b": (ids, [0])})),
        (ValueError, "at least 1", lambda: Collection({"a": (0, 2)})),
        (TypeError, "dot", lambda: Collection({"a.b": (4, 2)})),
        (ValueError, "padding_idx", lambda: Collection({"a": (4, 2)}, padding_idx=0)),
    ]:
        with refused(kind, words):
            call()


tap.done()
