#!/usr/bin/env python3
"""Decoded images must be Pillow's, and a bad one must name its file and spoil no other."""

import io
import pickle
import struct
import time
import warnings
import zlib

from lib import support, tap
from lib.images import (
    Image,
    by_pillow,
    decoded_alike,
    encode,
    picture,
    pixels_of,
    rows_of,
    written,
)
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices, warned

ImageOps = tap.need_for_all(lambda: tap.need("PIL.ImageOps"))
BASE = picture(0)
PLAIN = encode(BASE, quality=90)


def with_alpha(image):
    copy = image.copy()
    copy.putalpha(picture(1).convert("L"))
    return copy


def before_scan(file, extra):
    at = file.index(b"\xff\xda")
    return file[:at] + extra + file[at:]


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_declaring(height, width):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(b"\0" * 100))


KINDS = {
    "4:2:0": PLAIN,
    "4:2:2": encode(BASE, subsampling=1),
    "4:4:4": encode(BASE, subsampling=0),
    "progressive": encode(BASE, progressive=True),
    "own tables": encode(BASE, optimize=True),
    "restart markers": encode(BASE, restart_marker_blocks=3),
    "stored as RGB": encode(BASE, keep_rgb=True, subsampling=0),
    "grey": encode(BASE.convert("L")),
    "CMYK": encode(Image.merge("CMYK", [*BASE.split(), picture(2).convert("L")])),
    "stray bytes": before_scan(PLAIN, b"\0\1\2"),
    "bytes behind the end": PLAIN + bytes(100),
    "an end marker in a comment": before_scan(PLAIN, b"\xff\xfe\0\4\xff\xd9"),
    "PNG": encode(BASE, "PNG"),
    "PNG with alpha": encode(with_alpha(BASE), "PNG"),
    "grey PNG with alpha": encode(with_alpha(BASE.convert("L")), "PNG"),
    "palette": encode(BASE.convert("P"), "PNG", transparency=3),
    "one bit": encode(BASE.convert("1"), "PNG"),
    "WebP": encode(BASE, "WEBP"),
    "lossless WebP": encode(BASE, "WEBP", lossless=True),
    "WebP with alpha": encode(with_alpha(BASE), "WEBP"),
}

BAD = {
    "empty (0 bytes)": b"",
    "JPEG file that is cut short after 900 bytes": PLAIN[:900],
    "JPEG file that is cut short after 100 bytes": PLAIN[:100],
    "cut short after 1000 bytes": KINDS["an end marker in a comment"][:1000],
    "premature end of data segment": KINDS["progressive"][:-400] + b"\xff\xd9",
    "without pixels": b"\xff\xd8\xff\xd9",
    "PNG file that is cut short": KINDS["PNG"][:3000],
    "libspng says": KINDS["PNG"][:3000] + b"oops" + KINDS["PNG"][3004:],
    "WebP file that is cut short": KINDS["WebP"][:200],
    "animated": encode(BASE, "WEBP", save_all=True, append_images=[picture(1)]),
    "60000 x 60000 pixels, and the limit is 134217728": png_declaring(60_000, 60_000),
    "gives no size": png_declaring(0, 5),
    "a GIF image": encode(BASE, "GIF"),
    "a BMP image": encode(BASE, "BMP"),
    "a web page": b"<!DOCTYPE html>",
    "does not begin like": b"cat",
}


@test_on_devices("every kind of file is Pillow's RGB, all in one batch, whatever its name")
def _(device):
    files = stloader.files(written(f"kinds-{device}", list(KINDS.values())))
    got = read(files.decode_image(), device)
    for file, image in zip(KINDS.values(), got, strict=True):
        decoded_alike(image, by_pillow(file), device)


@test_on_devices('with decoder="cpu", the bits are Pillow\'s on any device')
def _(device):
    got = read(rows_of(KINDS.values()).decode_image(decoder="cpu"), device)
    same(got, np.stack([by_pillow(file) for file in KINDS.values()]))


@test_on_devices("GRAY is a JPEG's own luma, and Pillow's grey of any other image")
def _(device):
    got = read(rows_of(KINDS.values()).decode_image("GRAY"), device)
    for (name, file), image in zip(KINDS.items(), got, strict=True):
        opened = Image.open(io.BytesIO(file))
        if name != "stored as RGB":
            opened.draft("L", opened.size)
        decoded_alike(image, pixels_of(opened.convert("RGB").convert("L")), device)


@test_on_devices("INDEX gives the numbers of a mask, whatever its palette and its bits")
def _(device):
    rng, files = np.random.default_rng(0), []
    for bits in 1, 2, 4, 8:
        mask = Image.fromarray(rng.integers(0, 2**bits, (21, 35), np.uint8))
        mask.putpalette(rng.bytes(3 << bits))
        files.append(encode(mask, "PNG", bits=bits, transparency=0))
    grey = rng.integers(0, 256, (21, 35), np.uint8)
    files += [encode(Image.fromarray(values), "PNG") for values in (grey, grey > 99)]
    expected = np.stack([np.asarray(Image.open(io.BytesIO(file)))[None] for file in files])
    masks = rows_of(files).decode_image("INDEX")
    same(read(masks, device), expected)
    same(
        read(pickle.loads(pickle.dumps(masks)).center_crop((5, 9)), device),
        expected[..., 8:13, 13:22],
    )
    for other in PLAIN, encode(BASE, "PNG"), encode(Image.fromarray(grey.astype("u2")), "PNG"):
        with refused(ValueError, "no indices", "palette"):
            read(rows_of([other]).decode_image("INDEX"), device)


@test_on_devices("images of odd and tiny sizes")
def _(device):
    for height, width in (1, 1), (8, 16), (33, 47), (32, 700), (257, 35):
        file = encode(picture(3, height, width), quality=90)
        decoded_alike(read(rows_of([file]).decode_image(), device)[0], by_pillow(file), device)


@test_on_devices("any region of a JPEG has the whole image's pixels, at sharp colour edges too")
def _(device):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (75, 91, 3), np.uint8))
    places = stloader.open(np.arange(75 * 91).reshape(1, 75, 91))[[0] * 60]
    for options in [*({"subsampling": number} for number in range(3)), {"progressive": True}]:
        file = encode(noise, quality=90, **options)
        images = rows_of([file] * 60).decode_image()
        for size in (1, 1), (2, 3), (17, 40), (70, 88):
            expected = by_pillow(file).reshape(3, -1)[:, read(places.random_crop(size))]
            decoded_alike(read(images.random_crop(size), device), expected.swapaxes(0, 1), device)


@tap.test("a 16-bit PNG keeps its high byte")
def _():
    file = encode(Image.fromarray(np.array([[40000, 255, 65535]], np.uint16)), "PNG")
    tap.equal(rows_of([file]).decode_image().read().tolist(), [[[[156, 0, 255]]] * 3])


@test_on_devices("the EXIF orientation counts only if asked for, also before crops and resizes")
def _(device):
    for kind in "JPEG", "PNG", "WEBP":
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif[0x112] = orientation
            file = encode(BASE, kind, exif=exif)
            turned = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
            oriented = rows_of([file]).decode_image(apply_exif_orientation=True)
            fields = rows_of([file]).decode_image(), oriented, oriented.center_crop(40)
            with loader_on(device, (*fields, oriented.resize((25, 31))), 1) as loader:
                stored, whole, middle, small = (field[0] for field in next(iter(loader)))
            decoded_alike(stored, by_pillow(file), device)
            decoded_alike(whole, pixels_of(turned), device)
            top, left = (turned.height - 40) // 2, (turned.width - 40) // 2
            decoded_alike(middle, pixels_of(turned)[:, top : top + 40, left : left + 40], device)
            decoded_alike(small, pixels_of(turned.resize((31, 25), Image.BILINEAR)), device, 1)


@test_on_devices("a bad image fails its own batch, with the row, the file and the cause")
def _(device):
    for number, (cause, file) in enumerate(BAD.items()):
        paths = written(f"bad-{device}-{number}", [PLAIN] * 5 + [file, PLAIN])
        images = stloader.files(paths).decode_image().center_crop(8)
        with loader_on(device, images, 2) as loader:
            batches = iter(loader)
            tap.equal([len(next(batches)) for _ in range(2)], [2, 2])
            with refused(ValueError, "row 5", str(paths[5]), cause, 'errors="zeros"'):
                next(batches)


@test_on_devices('with errors="zeros", bad images are zeros, counted and warned of once')
def _(device):
    files = [file for bad in BAD.values() for file in (PLAIN, bad)]
    decoded = stloader.files(written(f"zeros-{device}", files)).decode_image(errors="zeros")
    images = decoded.resize(50).resize((30, 42))
    expected = Image.open(io.BytesIO(PLAIN)).resize((70, 50), 2).resize((42, 30), 2)
    with loader_on(device, images, 10) as loader, warned('1.jpg"): it is empty'):
        for epoch in 1, 2:
            got = np.concatenate([support.to_host(batch) for batch in loader])
            tap.equal(loader.stats()["bad_images"], epoch * len(BAD))
            assert not got[1::2].any()
            decoded_alike(got[::2], np.stack([pixels_of(expected)] * len(BAD)), device, 2)


@test_on_devices("damage inside a JPEG's pixels changes no other image")
def _(device):
    random = np.random.default_rng(0)
    good = [encode(picture(seed, 120, 160), quality=90) for seed in range(8)]
    damaged = [
        good[0][:3000] + b"\xff\xd9",
        good[1][:2000] + b"\xff\xc4\xff\xd3" + good[1][2004:],
        good[2][:2000] + random.bytes(500) + good[2][2500:],
        good[3][:640] + b"\xff\xd9",
    ]
    files = [file for pair in zip(good, damaged * 2, strict=True) for file in pair]
    clean = read(rows_of(good).decode_image(), device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        same(read(rows_of(files).decode_image(errors="zeros"), device)[::2], clean)


@tap.test("a bad image of the next epoch does not fail this one, and a move tries again")
def _():
    images = rows_of([b"bad", PLAIN, PLAIN]).decode_image().center_crop(4)
    with loader_on("cpu", images, 1) as loader:
        loader.load_state_dict(loader.state_dict() | {"position": 1})
        tap.equal(len(list(loader)), 2)
        for _ in range(2):
            with refused(ValueError, "row 0"):
                list(loader)


@test_on_devices("a move and a close do not wait for the images of an unwanted batch")
def _(device):
    slow = encode(Image.new("1", (3000, 3000)), "PNG")
    count = 100_000  # which would take a core about an hour, so waiting shows as a hang
    images = rows_of([slow, PLAIN])[[0] * count + [1]].decode_image().center_crop(2)
    with loader_on(device, images, count) as loader:
        iter(loader)
        time.sleep(0.2)
        loader.load_state_dict(loader.state_dict() | {"position": count})
        (batch,) = loader
        decoded_alike(batch, by_pillow(PLAIN)[None, :, 29:31, 41:43], device)
        time.sleep(0.2)


@tap.test("an empty file is named wherever it lies")
def _():
    paths = written("empty", [b"", PLAIN, b""])
    other = stloader.files(written("other", [PLAIN]))
    for files, row, name in [
        (stloader.files(paths), 0, paths[0]),
        (stloader.files(paths)[1:], 1, paths[2]),
        (stloader.files(paths[2:]), 0, paths[2]),
        (stloader.concatenate([stloader.files(paths[1:]), other]), 1, paths[2]),
    ]:
        with refused(ValueError, f'row {row} (the file "{name}")'):
            files.decode_image().center_crop(4).read()
    for row, listed in enumerate([paths[::2], [paths[1], *paths[::2], paths[1]]]):
        with refused(ValueError, f'row {row} (among the empty files "{paths[0]}" to "{paths[2]}")'):
            stloader.files(listed).decode_image().center_crop(4).read()


@tap.test("images of one size need no crop, and others are refused with both sizes")
def _():
    small = encode(picture(1, 20, 30))
    images = rows_of([PLAIN] * 40 + [small]).decode_image()
    tap.equal((images.shape, images.dtype, images.is_ragged), ((41, 3, None, None), "uint8", False))
    tap.equal(images.resize(10).shape, images.shape)
    same(images[40:].read(), by_pillow(small)[None])
    same(images[:2].astype("float32")[:, 1].read(), np.stack([by_pillow(PLAIN)[1]] * 2).astype("f"))
    tap.equal(images[:2].size, 2 * 3 * 60 * 84)
    for errors in "raise", "zeros":
        with refused(ValueError, "row 40", "20 x 30", "60 x 84", "crop"):
            rows_of([PLAIN] * 40 + [small]).decode_image(errors=errors).read()
    with refused(ValueError, "row 1", "20 x 30", "60 x 84"):
        stloader.Loader(images[39:], 2)
    with refused(ValueError, "no image"):
        images[:0].read()
    with refused(ValueError, "row 0", "empty"):
        rows_of([b""]).decode_image().read()


@test_on_devices("no budget, order or way of reading changes an image")
def _(device):
    random = np.random.default_rng(1)
    noise = Image.fromarray(random.integers(0, 256, (500, 600, 3), np.uint8))
    files = [encode(picture(seed, 40 + seed, 90), quality=95) for seed in range(60)]
    files[7], files[30] = encode(noise, "PNG"), encode(noise, quality=100, subsampling=0)
    stored = stloader.files(written(f"ways-{device}", files))
    parts = stloader.concatenate([stored[:20], rows_of(files[20:40]), stored[40:]])
    expected = read(stored.decode_image().resize((16, 16)), device)
    least = 3 << 20
    for source in stored, parts:
        fields = source.decode_image().resize((16, 16)), source[:, :2].pad(2)
        for options in [
            {"memory": least, "io": "pread"},
            {"memory": least, "shuffle": True},
            {"memory": 2 * least, "shuffle": "block", "block_bytes": 20_000},
            {"io": "resident", "shuffle": True, "gpu_memory": "64MiB"},
            {"share": source is stored, "shuffle": True},
        ]:
            with loader_on(device, fields, 16, with_index=True, **options) as loader:
                for _epoch in range(2):
                    for (images, starts), ids in loader:
                        same(images, expected[ids.tolist()])
                        tap.equal(starts.tolist(), [list(files[row][:2]) for row in ids.tolist()])


@tap.test("what cannot be decoded is refused when it is made")
def _():
    files = rows_of([PLAIN])
    with refused(ValueError, "ragged"):
        stloader.open(np.zeros((2, 5), np.uint8)).decode_image()
    with refused(ValueError, "uint8", "int16"):
        files.astype("int16").decode_image()
    with refused(ValueError, "view"):
        files.astype("int8").astype("uint8").decode_image()
    for wrong in {"mode": "CMYK"}, {"errors": "skip"}, {"decoder": "dali"}:
        with refused(ValueError, *wrong):
            files.decode_image(**wrong)
    with refused(ValueError, 'decoder="gpu"', "CPU"):
        read(files.decode_image(decoder="gpu"))


@tap.test("a copy decodes the same, and explain names the decoder")
def _():
    images = stloader.files(written("copied", [PLAIN] * 3)).decode_image()[1:].random_crop(20, 2)
    same(pickle.loads(pickle.dumps(images)).read(), images.read())
    with loader_on("cpu", images, 1) as loader:
        list(loader)
        assert "The CPU decodes" in loader.explain()


@tap.test("on a GPU, nvJPEG takes the usual JPEGs")
def _():
    support.need_gpu()
    files = [PLAIN, KINDS["grey"], KINDS["progressive"], KINDS["PNG"], KINDS["4:4:4"]]
    images = rows_of(files).decode_image(decoder="gpu")
    with loader_on("cuda", images, batch_sampler=[range(5)]) as loader:
        list(loader)
        assert "decoded 3 images" in loader.explain(), loader.explain()


@test_on_devices("other programs' images are Pillow's")
def _(device):
    paths = [
        path
        for path in sorted(support.corpus().rglob("*"))
        if path.suffix in {".jpg", ".png", ".webp"}
    ]
    assert paths
    for path in paths:
        image = Image.open(path)
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        expected = pixels_of(ImageOps.exif_transpose(image).convert("RGB"))
        got = read(stloader.files([path]).decode_image(apply_exif_orientation=True), device)
        decoded_alike(got[0], expected, device)


tap.done()
