"""The package under test, and ways to compare its batches with NumPy's rows."""

import contextlib
import functools
import os
import socket
import subprocess
import sys
import textwrap
import warnings

from lib import tap

SITE = tap.BUILD / "python" / "site"


def _import_package():
    if not (SITE / "stloader" / "_core.abi3.so").exists():
        raise tap.Missing("python", f"the package is not in {SITE}: run `make python`")
    sys.path.insert(0, str(SITE))
    import stloader

    return stloader


stloader = tap.need_for_all(_import_package)
np = tap.need_for_all(lambda: tap.need("numpy"))

for _name in "WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE":
    os.environ.pop(_name, None)
# JAX would take most of the GPU from the tests that run beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@functools.cache
def _why_no_gpu():
    try:
        stloader.Loader(stloader.open(np.zeros(1)), 1, device="cuda")
    except stloader.DeviceError as error:
        return str(error)
    return None if tap.need("torch").cuda.is_available() else "PyTorch sees no GPU"


def need_gpu():
    """Returns torch."""
    if reason := _why_no_gpu():
        raise tap.Missing("cuda", reason)
    return tap.need("torch")


def test_on_devices(name):
    """Runs a test with "cpu", and again with "cuda"."""

    def on_gpu(function):
        need_gpu()
        function("cuda")

    def decorate(function):
        tap.run(f"{name} (cpu)", function, "cpu")
        tap.run(f"{name} (cuda)", on_gpu, function)

    return decorate


def loader_on(device, fields, batch_size=None, **options):
    """A loader of NumPy arrays on the CPU, or of PyTorch tensors on the GPU."""
    framework = "numpy" if device == "cpu" else "torch"
    return stloader.Loader(fields, batch_size, device=device, framework=framework, **options)


def numpy_dtype(name):
    if name == "bfloat16" or name.startswith("float8"):
        return np.dtype(getattr(tap.need("ml_dtypes"), name))
    return np.dtype(name)


def to_host(tensor):
    """A NumPy copy, bit for bit."""
    if not hasattr(tensor, "is_cuda"):
        return np.array(tensor.get() if hasattr(tensor, "get") else tensor)
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), dtype)
    raw = tensor.contiguous().flatten().view(sys.modules["torch"].uint8).cpu().numpy()
    return raw.view(dtype).reshape(tuple(tensor.shape)).copy()


def read(array, device="cpu", batch_size=1024, **options):
    """All the rows of an Array, through a loader."""
    with loader_on(device, array, batch_size, **options) as loader:
        batches = [to_host(batch) for batch in loader]
    return np.concatenate(batches) if batches else np.empty(array.shape, numpy_dtype(array.dtype))


def same(got, expected, any_nan=False):
    """Asserts the same dtype, shape and bits. With `any_nan`, one NaN is as good as another."""
    got, expected = to_host(got), np.asarray(expected)
    expected = (
        expected.astype(expected.dtype.newbyteorder("="))
        if not expected.dtype.isnative
        else expected
    )
    tap.equal((got.dtype, got.shape), (expected.dtype, expected.shape))
    got, expected = got.flatten(), expected.flatten()
    if got.dtype.kind == "c":
        got, expected = got.view(got.real.dtype), expected.view(got.real.dtype)
    bits = f"u{got.itemsize}"
    wrong = got.view(bits) != expected.view(bits)
    if any_nan:
        with np.errstate(all="ignore"):
            wrong &= (got == got) | (expected == expected)
    where = np.flatnonzero(wrong)[:5]
    assert not where.size, (
        f"{wrong.sum()} of {wrong.size} differ, first at {where}: got {got[where]} "
        f"({got.view(bits)[where]}), expected {expected[where]} ({expected.view(bits)[where]})"
    )


def refused(builtin, *words):
    return tap.raises((stloader.Error, builtin), *words)


@contextlib.contextmanager
def warned(*phrases):
    """Expects one warning for each phrase, which points at the caller's own code, and no other."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert len(caught) == len(phrases), [str(warning.message) for warning in caught]
    for warning, phrase in zip(caught, phrases, strict=True):
        assert phrase in str(warning.message), warning.message
        assert not warning.filename.startswith(str(SITE)), warning.filename


def numbered(rows, width=8):
    """Rows in which every element differs."""
    return np.arange(rows * width, dtype=np.int32).reshape(rows, width)


def saved(name, array):
    """Writes a .npy file, and returns its path."""
    with tap.path(name).open("wb") as file:
        np.save(file, array)
    return tap.path(name)


def run(command, timeout=240, cwd=None, **environment):
    """Runs a command that must succeed, with the package on its path."""
    path = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, "PYTHONPATH": path, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert result.returncode == 0, (
        f"exit status {result.returncode}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    )
    return result


def run_python(source, *args, **options):
    return run([sys.executable, "-c", textwrap.dedent(source), *args], **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def corpus():
    folder = os.environ.get("STL_TEST_CORPUS")
    if not folder or not os.path.isdir(folder):
        raise tap.Missing("corpus", "STL_TEST_CORPUS names no folder")
    return tap.Path(folder)
