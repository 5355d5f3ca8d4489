#!/usr/bin/env python3
"""Crops, resizes and flips must be torchvision's, and the random ones follow the position."""

import itertools
import pickle

from lib import support, tap
from lib.images import Image, by_pillow, close, decoded_alike, encode, picture, pixels_of, rows_of
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices, to_host

RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(0, 256, (6, 3, 37, 52), np.uint8)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def need_torchvision():
    return tap.need("torch"), tap.need("torchvision.transforms.v2").functional


def by_torchvision(name, rows, *arguments, **options):
    torch, functional = need_torchvision()
    return getattr(functional, name)(torch.from_numpy(rows), *arguments, **options).numpy()


def coordinates(rows, height, width):
    """Pictures whose two planes hold each pixel's y and x, counted from 1."""
    planes = (np.indices((height, width)) + 1).astype(np.int16)
    return stloader.open(planes[None])[np.zeros(rows, int)]


def rectangle_of(planes):
    """The top, left, height and width of what was kept, if that was not shrunk."""
    low, high = planes.min((-2, -1)).astype(int), planes.max((-2, -1)).astype(int)
    return np.concatenate([low - 1, high - low + 1], -1)


def epoch_of(loader):
    return np.concatenate([to_host(batch) for batch in loader])


@test_on_devices("resize is torchvision's and Pillow's, within 1 for bytes")
def _(device):
    for size in (20, 31), (80, 111), (5, 200), (37, 52), (1, 1), 16, [64]:
        got = read(stloader.open(BYTES).resize(size), device)
        close(got, by_torchvision("resize", BYTES.astype("f"), size).round().astype("B"), 1, 0.01)
        for row, image in zip(got, BYTES, strict=True):
            resized = Image.fromarray(image.transpose(1, 2, 0)).resize(row.shape[:0:-1], 2)
            close(row, pixels_of(resized), 1)


@test_on_devices("rows of any dtype and any leading axes are resized")
def _(device):
    values = RANDOM.normal(0, 30, (3, 2, 4, 21, 17))
    for dtype, bound in ("float32", 1e-3), ("float64", 1e-3), ("float16", 0.07), ("int16", 1):
        for rows in values.astype(dtype), values[:, 0, 0].astype(dtype):
            for size in (9, 40), (30, 6):
                expected = by_torchvision("resize", rows.astype(float)[:, None], size)[:, 0]
                expected = expected.round() if dtype == "int16" else expected
                close(read(stloader.open(rows).resize(size), device), expected.astype(dtype), bound)


@test_on_devices("very wide rows, and a very strong reduction")
def _(device):
    rows = RANDOM.integers(0, 256, (2, 1, 6, 9000), np.uint8)
    for size in (3, 2), (4, 5000):
        close(
            read(stloader.open(rows).resize(size), device), by_torchvision("resize", rows, size), 1
        )


@test_on_devices("nearest takes the pixel under the centre, and keeps all bits")
def _(device):
    masks = RANDOM.integers(0, 2**62, (4, 37, 53))
    for size in (11, 23), (74, 107):
        places = Image.fromarray(np.arange(37 * 53, dtype=np.int32).reshape(37, 53))
        nearest = np.asarray(places.resize(size[::-1], Image.NEAREST))
        for rows in masks, masks % 2 == 0, masks + 1j, masks.astype(np.uint8):
            got = read(stloader.open(rows).resize(size, interpolation="nearest"), device)
            same(got, rows.reshape(4, -1)[:, nearest])
    named = tap.need("torchvision.transforms").InterpolationMode.NEAREST
    same(read(stloader.open(rows).resize(size, interpolation=named), device), got)


@test_on_devices("center_crop rounds and fills as torchvision does")
def _(device):
    for size in itertools.product((1, 34, 36, 37, 40), (49, 51, 52, 55)):
        same(
            read(stloader.open(BYTES).center_crop(size), device),
            by_torchvision("center_crop", BYTES, size),
        )


@test_on_devices("random chains of steps and views are torchvision's")
def _(device):
    random = np.random.default_rng(1)
    for _ in range(60):
        array, expected, resizes = stloader.open(BYTES), BYTES, 0
        for _ in range(random.integers(1, 7)):
            size = random.integers(5, 60, 2).tolist()
            kind = random.choice(["resize", "shorter", "center_crop", "flip", "slice", "turn"])
            if kind == "flip":
                array, expected = array.random_flip(1), expected[..., ::-1].copy()
            elif kind == "slice":
                array, expected = array[:, ::-1, ::2], expected[:, ::-1, ::2].copy()
            elif kind == "turn":
                array, expected = array.transpose(0, 1, 3, 2), expected.swapaxes(2, 3).copy()
            else:
                name, size = ("resize", size[0]) if kind == "shorter" else (kind, size)
                array, expected = getattr(array, name)(size), by_torchvision(name, expected, size)
                resizes += name == "resize"
        tap.equal(array.shape, expected.shape)
        close(read(array, device, 4), expected, resizes)


@test_on_devices("decoded images of any size get the crops and flips that their masks get")
def _(device):
    sizes = RANDOM.integers(40, 120, (24, 2))
    files = [encode(picture(seed, *size), quality=90) for seed, size in enumerate(sizes)]
    planes = [np.indices((*size, 3))[[0, 1, 0], ..., 0].transpose(1, 2, 0) + 1 for size in sizes]
    masks = rows_of([encode(Image.fromarray(each.astype(np.uint8)), "PNG") for each in planes])
    fields = (
        rows_of(files).decode_image().random_resized_crop((30, 34)).random_flip(),
        masks.decode_image().random_resized_crop(120, interpolation="nearest").random_flip(),
    )
    flips = 0
    for (images, kept), ids in loader_on(device, fields, 8, shuffle=True, with_index=True):
        for image, where, row in zip(images, to_host(kept), ids.tolist(), strict=True):
            part = rectangle_of(where[:2]).tolist()
            expected = by_torchvision("resized_crop", by_pillow(files[row]).copy(), *part, (30, 34))
            is_flipped = where[1, 0, 0] > where[1, 0, -1]
            decoded_alike(image, expected[..., ::-1] if is_flipped else expected, device, 1)
            flips += is_flipped
    assert 4 <= flips <= 20


@test_on_devices("resize to the shorter side and center_crop, as for validation")
def _(device):
    files = [encode(picture(0, *size), quality=90) for size in ((50, 90), (120, 47), (33, 33))]
    got = read(rows_of(files).decode_image().resize(40).center_crop(32), device)
    for image, file in zip(got, files, strict=True):
        resized = by_torchvision("resize", by_pillow(file).copy(), 40)
        decoded_alike(image, by_torchvision("center_crop", resized, 32), device, 1)


@test_on_devices("views of the pictures give the bits that they give on stored rows")
def _(device):
    pictures = stloader.open(BYTES).random_crop(30, 3).random_flip()
    stored = stloader.open(read(pictures, device))
    for view in [
        lambda a: a.normalize(MEAN, STD, scale=1 / 255, axis=1, dtype="float16"),
        lambda a: a.transpose(0, 2, 3, 1),
        lambda a: a.transpose(0, 2, 3, 1).normalize(MEAN, STD, axis=3),
        lambda a: a.normalize(MEAN, STD, axis=1).transpose(0, 2, 3, 1),
        lambda a: a[:, 1, 3:9, ::-2].astype("int64"),
        lambda a: a.reshape(6, -1),
        lambda a: a.view("uint16"),
        lambda a: a[:, :0],
    ]:
        same(read(view(pictures), device), read(view(stored)))


@test_on_devices("random_crop is a window of the padded picture, and all windows are as likely")
def _(device):
    rows = 6000
    got = read(coordinates(rows, 5, 6).random_crop((5, 6), (2, 1, 0, 2)), device)
    padded = np.pad(np.indices((5, 6)) + 1, ((0, 0), (1, 2), (2, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 6), (1, 2))
    counts = [
        (got == windows[:, top, left]).all((1, 2, 3)).sum() for top in range(4) for left in range(3)
    ]
    tap.equal(sum(counts), rows)
    # The chi-squared of 11 degrees of freedom passes 38 once in 10,000 times.
    assert sum((count - rows / 12) ** 2 / (rows / 12) for count in counts) < 38, counts


def distance_between(first, second):
    """Kolmogorov and Smirnov's, between two samples of one size."""
    values = np.union1d(first, second)
    below = [np.sort(sample).searchsorted(values, "right") for sample in (first, second)]
    return np.abs(below[0] - below[1]).max() / len(first)


@tap.test("random_resized_crop has torchvision's distribution, also where its attempts fail")
def _():
    torch, _ = need_torchvision()
    transform = tap.need("torchvision.transforms").RandomResizedCrop
    torch.manual_seed(0)
    rows = 4000
    for size, scale, ratio in [
        ((48, 64), (0.08, 1), (3 / 4, 4 / 3)),
        ((12, 64), (0.2, 1), (3 / 4, 4 / 3)),
        ((64, 9), (0.1, 0.6), (0.5, 3)),
    ]:
        cropped = coordinates(rows, *size).random_resized_crop(
            size, scale, ratio, interpolation="nearest"
        )
        ours = rectangle_of(cropped.read())
        image = torch.empty(size)
        theirs = np.array([transform.get_params(image, scale, ratio) for _ in range(rows)])
        for measure in [*(lambda r, i=i: r[:, i] for i in range(4)), lambda r: r[:, 2] / r[:, 3]]:
            # Two samples of one distribution are further apart once in 10,000 times.
            assert distance_between(measure(ours), measure(theirs)) < 2.23 * (2 / rows) ** 0.5


@tap.test("flips have their probability, and two flips or draws are independent")
def _():
    base = coordinates(8000, 1, 2)

    def flipped(array):
        return array.read()[:, 1, 0, 0] == 2

    for array, probability in [
        (base.random_flip(0), 0),
        (base.random_flip(1), 1),
        (base.random_flip(0.2), 0.2),
        (base.random_flip().random_flip(), 0.5),
        (base.random_flip().astype("int32").random_flip(), 0.5),
    ]:
        assert abs(flipped(array).mean() - probability) <= 0.025 * (0 < probability < 1)
    agree = flipped(base.random_flip()) == flipped(base.random_flip(draw=1))
    assert abs(agree.mean() - 0.5) < 0.025


CROPS = coordinates(48, 40, 40).random_crop(1).random_flip()


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def numbers_of(seed, epoch, position, draw, kind):
    """The random numbers of a step, as docs/order.md defines them."""
    key = mix(seed ^ 0x63726F7073)
    for index in epoch, position, draw, kind, 0:
        key = mix((key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64)
    for index in itertools.count(1):
        yield mix((key + index * 0x9E3779B97F4A7C15) % 2**64) / 2**64


@tap.test("the crops and flips of a seed never change")
def _():
    base = coordinates(30, 40, 50)
    resized = base.random_resized_crop(50, (0.1, 0.4), interpolation="nearest", draw=2)
    with loader_on("cpu", (base.random_crop(1), resized, base.random_flip()), 30, seed=5) as loader:
        loader.set_epoch(3)
        crops, parts, flips = next(iter(loader))
    for row in range(30):
        numbers = numbers_of(5, 3, row, 0, 0)
        tap.equal(crops[row].flatten().tolist(), [int(next(numbers) * n) + 1 for n in (40, 50)])
        numbers = numbers_of(5, 3, row, 2, 1)
        area, ratio = 2000 * (0.1 + 0.3 * next(numbers)), (4 / 3) ** (2 * next(numbers) - 1)
        height, width = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        corner = [int(next(numbers) * room) for room in (41 - height, 51 - width)]
        tap.equal(rectangle_of(parts[row]).tolist(), [*corner, height, width])
        tap.equal(flips[row, 1, 0, 0] == 50, next(numbers_of(5, 3, row, 0, 2)) < 0.5)


@test_on_devices("crops change with the seed and the epoch, and not with the batch size or device")
def _(device):
    first = read(CROPS, seed=1)
    with loader_on(device, CROPS, 5, seed=1) as loader:
        peeked = to_host(loader.peek())
        same(epoch_of(loader), first)
        same(peeked, first[:5])
        assert (epoch_of(loader) != first).mean() > 0.8
    assert (read(CROPS, seed=2) != first).mean() > 0.8
    repeated = read(CROPS, weights=np.arange(48) == 3)
    assert len(np.unique(repeated, axis=0)) > 40


@test_on_devices("a resume on another world size gives each row the crop that it would have had")
def _(device):
    def run(world_size, batch_size, state=None, batches=None, **options):
        crops = {}
        for rank in range(world_size):
            options |= {"rank": rank, "world_size": world_size, "with_index": True}
            with loader_on(device, CROPS, batch_size, **options) as loader:
                loader.load_state_dict(state) if state else loader.set_epoch(3)
                for batch, ids in itertools.islice(loader, batches):
                    crops |= zip(ids.tolist(), batch.tolist(), strict=True)
                saved = loader.state_dict()
        return crops, saved

    for order in {"shuffle": True}, {"shuffle": "block", "block_bytes": 12_800}:
        whole, _ = run(2, 6, seed=7, **order)
        before, state = run(2, 6, batches=1, seed=7, **order)
        after, _ = run(3, 4, state, **order)
        tap.equal(len(before) + len(after), 48)
        tap.equal(before | after, whole)


@tap.test("with a sampler, crops follow the batch's place through a resume, a peek and ranks")
def _():
    batches = [[0, 0, 1]] * 6

    def make(**options):
        return loader_on("cpu", CROPS, batch_sampler=batches, **options)

    with make() as loader:
        first = epoch_of(loader)
        peeked = loader.peek()
        second = iter(loader)
        same(next(second), peeked)
        state, rest = loader.state_dict(), epoch_of(second)
    assert len(np.unique(np.concatenate([first, rest]), axis=0)) > 30
    with make() as resumed:
        resumed.load_state_dict(state)
        same(epoch_of(resumed), rest)
    shares = [list(make(rank=rank, world_size=2, shard_sampler=True)) for rank in (0, 1)]
    same(np.concatenate([batch for step in zip(*shares, strict=True) for batch in step]), first)
    own = [epoch_of(make(rank=rank, world_size=2, shard_sampler=False)) for rank in (0, 1)]
    assert (own[0] != own[1]).mean() > 0.8


@test_on_devices("subsets, splits, concatenations, mixtures and padded rows compose with the steps")
def _(device):
    def steps(array):
        return array.center_crop(20).astype("int32")

    base, expected = stloader.open(BYTES), by_torchvision("center_crop", BYTES, 20).astype("i")
    images = steps(base)
    same(read(steps(base[[5, 4, 3, 2]])[[3, 0, 3]][1:], device), expected[[5, 2]])
    same(read(images[BYTES[:, 0, 0, 0] > 99], device), expected[BYTES[:, 0, 0, 0] > 99])
    part, ids = stloader.random_split((images, stloader.open(np.arange(6))), [4, 2])[0]
    same(read(part, device), expected[ids.read()])
    other = steps(stloader.open(support.saved(f"{device}.npy", BYTES))[3:])
    same(read(stloader.concatenate([images[:2], other]), device), expected[[0, 1, 3, 4, 5]])
    for batch, rows in loader_on(device, stloader.mix([images, other], [1, 1]), 3, with_index=True):
        same(batch, expected[np.array([*range(6), 3, 4, 5])[rows.tolist()]])
    frames = stloader.ragged(BYTES, lengths=[1, 3, 2]).pad(2)
    same(read(steps(frames), device), by_torchvision("center_crop", frames.read(), 20).astype("i"))
    same(pickle.loads(pickle.dumps(part)).read(), part.read())


@tap.test("a step on pictures whose channels come last says how to move them")
def _():
    last = stloader.open(np.zeros((2, 32, 32, 3), np.uint8))
    with support.warned("transpose(0, 3, 1, 2)"):
        last.random_flip().resize(8)
    with refused(ValueError, "32 x 3", "transpose(0, 3, 1, 2)"):
        last.random_crop(32, 4)
    with support.warned():
        last.transpose(0, 3, 1, 2).center_crop(2).astype("float32").random_flip()
        last[..., 0].random_flip()


@tap.test("steps that cannot work are refused when they are made")
def _():
    base = stloader.open(BYTES)
    crops = base.center_crop(4)
    for make, words in [
        (lambda: base.random_crop(40), ["37 x 52", "40 x 40"]),
        (lambda: base.resize(0), ["size"]),
        (lambda: base.resize((1, 2, 3)), ["size"]),
        (lambda: base.resize((2**20, 2**20)), ["pixels"]),
        (lambda: base.random_crop(4, (1, 2, 3)), ["padding"]),
        (lambda: base.random_flip(1.5), ["probability"]),
        (lambda: base.random_flip(float("nan")), ["probability"]),
        (lambda: base.random_resized_crop(4, scale=(1, 0.5)), ["scale"]),
        (lambda: base.random_resized_crop(4, scale=(0, 0)), ["scale"]),
        (lambda: base.random_resized_crop(4, ratio=(0, 1)), ["ratio"]),
        (lambda: base.resize(4, interpolation="bicubic"), ["interpolation"]),
        (lambda: base.astype("bool").resize(4), ["nearest"]),
        (base[:, 0, 0].random_flip, ["(6, 52)"]),
        (lambda: rows_of([b"x"]).resize(4), ["decode_image"]),
        (lambda: crops[1], ["a[i:i + 1]"]),
        (lambda: rows_of([b"x"]).decode_image()[0], ["a[i:i + 1]"]),
        (lambda: rows_of([b"x"]).decode_image().pad(3), ["(1, 3, None, None)"]),
        (lambda: crops.reshape(18, 16), ["split or join"]),
        (lambda: crops.reshape(3, -1), ["split or join"]),
        (lambda: crops.windows(2), ["split or join"]),
        (lambda: stloader.ragged(crops, lengths=[6]), ["split or join"]),
        (lambda: stloader.concatenate([crops, base.resize((4, 4))]), ["same steps"]),
        (lambda: stloader.concatenate([base[..., :4, :4], crops]), ["same steps"]),
        (lambda: stloader.concatenate([crops[:, 0], crops[:, 1]]), ["same steps"]),
    ]:
        with refused(ValueError, *words):
            make()
    small = rows_of([encode(picture(0, 9, 50))])
    with refused(ValueError, "row 0", "9 x 50", "random crop"):
        small.decode_image().random_crop(10).read()


tap.done()
