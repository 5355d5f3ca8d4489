"""Images for the tests, and what Pillow makes of them."""

import functools
import io

from lib import support, tap
from lib.support import np, stloader

Image = tap.need_for_all(lambda: tap.need("PIL.Image"))

# How far the pixels of nvJPEG's kernels may be from Pillow's: each one, and on average.
# docs/images.md states these. The hardware decoders and the CPU give Pillow's own.
NVJPEG_BOUND = 4, 0.2


def picture(seed, height=60, width=84):
    """Smooth colours with some edges and some grain, like a photograph's."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (4, 5, 3), np.uint8))
    pixels = np.array(coarse.resize((width, height), Image.BICUBIC), float)
    pixels[height // 3 : height // 2, width // 4 :] *= 0.4
    grainy = pixels + random.normal(0, 6, (height, width, 1))
    return Image.fromarray(grainy.clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels_of(image):
    """As (channels, height, width)."""
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def by_pillow(file, mode="RGB"):
    return pixels_of(Image.open(io.BytesIO(file)).convert(mode))


def rows_of(files):
    """The ragged array of some files' bytes."""
    joined = np.frombuffer(b"".join(files), np.uint8)
    return stloader.ragged(joined, lengths=[len(file) for file in files])


def written(name, files):
    """Writes files into a new folder, and returns their paths."""
    folder = tap.path(name)
    folder.mkdir()
    paths = [folder / f"{number}.jpg" for number in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    return paths


def close(got, expected, most=0, mean=None):
    """Asserts the same shape, and that no element is off by more than `most`."""
    got, expected = support.to_host(got), np.asarray(expected)
    tap.equal((got.shape, got.dtype), (expected.shape, expected.dtype))
    errors = np.abs(got.astype(float) - expected.astype(float))
    assert errors.max() <= most, f"off by {errors.max()}, and {errors.mean():.3f} on average"
    assert mean is None or errors.mean() <= mean, f"off by {errors.mean():.3f} on average"


@functools.cache
def has_hardware_decoders():
    with support.loader_on("cuda", rows_of([b""]).decode_image().center_crop(1), 1) as loader:
        iter(loader)
        return "hardware" in loader.explain()


def decoded_alike(got, expected, device, resizes=0):
    """Each resize may round the other way."""
    most, mean = NVJPEG_BOUND if device == "cuda" and not has_hardware_decoders() else (0, 0)
    close(got, expected, most + resizes, mean + resizes * 0.3)
